// What every family shares: the checks on a caller's tokens, and the two ways of running them.
#include <heddle/llm/model.h>

#include <limits>
#include <numeric>

#include "base/fail.h"
#include "base/math.h"
#include "llm/causal_model.h"
#include "llm/engine/scheduler.h"
#include "nn/ties.h"

namespace heddle::llm {
namespace {

template <class Id>
void check_ids(std::string_view operation, const std::vector<Id>& ids, const ModelInfo& info) {
  for (const Id id : ids) {
    if (id < 0 || id >= info.vocabulary_size) {
      fail<IndexError>("{}: the token id {} is outside the vocabulary of {}", operation, id,
                       info.vocabulary_size);
    }
  }
}

void check_length(std::int64_t length, const ModelInfo& info) {
  HEDDLE_REQUIRE(length <= info.context_length,
                 "logits: {} tokens are past the model's context length of {}", length,
                 info.context_length);
}

/// [rows, vocabulary] for inputs of one length, in one pass with a cache of their own.
Tensor all_logits(const CausalModel& model, const std::vector<Input>& inputs) {
  const std::int64_t length = std::ssize(inputs[0].ids);
  const std::int64_t each = ceil_div(length, kPageSize);
  std::vector<std::int32_t> pages(inputs.size() * each);
  std::iota(pages.begin(), pages.end(), 0);
  KvCache cache(model.geometry(), std::ssize(inputs), {model.dtype(), model.device()});
  cache.grow(std::ssize(pages));
  BatchRows rows;
  for (std::int32_t i = 0; i < std::ssize(inputs); ++i)
    rows.add(inputs[i], 0, length, std::span(pages).subspan(i * each), i);
  Packet packet;
  rows.pack(packet, each);
  Tensor place;
  packet.send(place, model.device());
  return model.head(model.hidden_states(rows.unpack(packet, cache)));
}

NamedTensors all_tensors(const Model& model) {
  NamedTensors all = model.state_dict();
  for (const auto& [name, buffer] : model.named_buffers()) all.emplace_back(name, buffer.detach());
  return all;
}

class ScopedFlag {
 public:
  explicit ScopedFlag(bool& flag) : flag_(flag) { flag_ = true; }
  ScopedFlag(const ScopedFlag&) = delete;
  ScopedFlag& operator=(const ScopedFlag&) = delete;
  ~ScopedFlag() { flag_ = false; }

 private:
  bool& flag_;
};

}  // namespace

/// A scheduler for one sequence. It shares no prefix, as the weights may be written between calls.
struct Model::Generator {
  explicit Generator(const CausalModel& model)
      : weights(all_tensors(model)),
        limits(Limits::for_one_sequence(model.geometry(), model.device())),
        scheduler(model, limits) {}

  /// False once one of the model's tensors has been replaced, which a captured step would miss.
  bool suits(const Model& model) const {
    const auto elements = [](const auto& named) { return nn::elements_of(named.second); };
    return std::ranges::equal(weights, all_tensors(model), {}, elements, elements);
  }

  NamedTensors weights;
  Limits limits;
  Scheduler scheduler;
};

std::string_view to_string(FinishReason reason) {
  constexpr std::array kNames{"stop", "length", "cancelled"};
  return kNames.at(static_cast<int>(reason));
}

Model::Model(ModelInfo info, const Device& device, DType dtype)
    : info_(std::move(info)), device_(device), dtype_(dtype) {}

Model::~Model() = default;

void Model::check_conversion(const nn::Conversion& conversion) const {
  if (conversion.dtype || conversion.device.value_or(device_) != device_) {
    fail<UnsupportedError>(
        "to: a language model keeps its device and dtypes; give those when it is loaded");
  }
}

Input CausalModel::read(std::string_view operation, const Prompt& prompt,
                        const PromptLimits& limits) const {
  HEDDLE_REQUIRE(!prompt.ids.empty(), "{}: the prompt has no tokens", operation);
  check_ids(operation, prompt.ids, info());
  return prompt.images.empty() ? Input{prompt.ids} : expand_images(operation, prompt, limits);
}

Input CausalModel::expand_images(std::string_view operation, const Prompt& /*prompt*/,
                                 const PromptLimits& /*limits*/) const {
  fail("{}: this model takes no images", operation);
}

std::unique_ptr<ImageEncoding> CausalModel::start_encoding(
    const data::images::Planes& /*pixels*/) const {
  fail<InternalError>("encode: this model takes no images");
}

bool CausalModel::encode(const Input& input, double work) const {
  for (const ImageInput& each : input.images) {
    Image& image = *each.image;
    if (image.embeddings.defined()) continue;
    if (work <= 0) return false;
    // After a failure it starts afresh.
    auto encoding = image.encoding ? std::move(image.encoding) : start_encoding(image.pixels);
    image.embeddings = encoding->advance(work);
    if (!image.embeddings.defined()) {
      image.encoding = std::move(encoding);
      return false;
    }
    image.pixels = {};
  }
  return true;
}

Tensor Model::logits(const Tensor& ids) const {
  HEDDLE_REQUIRE(ids.dim() == 2 && (ids.dtype() == DType::i32 || ids.dtype() == DType::i64),
                 "logits: the ids must be i32 or i64 [batch, tokens], not {} {}", ids.dtype(),
                 heddle::to_string(ids.shape()));
  const std::int64_t length = ids.size(1);
  check_length(length, info_);
  const Shape shape{ids.size(0), length, info_.vocabulary_size};
  if (ids.numel() == 0) return empty(shape, {DType::f32, device_});
  const auto values = ids.to_vector<std::int64_t>();
  check_ids("logits", values, info_);
  std::vector<Input> inputs;
  for (auto first = values.begin(); first != values.end(); first += length)
    inputs.push_back({{first, first + length}});
  return all_logits(CausalModel::of(*this), inputs).view(shape);
}

Tensor Model::prompt_logits(const Prompt& prompt) const {
  const CausalModel& model = CausalModel::of(*this);
  const Input input =
      model.read("logits", prompt, {info_.context_length, model.geometry().image_pixels});
  check_length(std::ssize(input.ids), info_);
  model.encode(input, std::numeric_limits<double>::infinity());
  return all_logits(model, {input});
}

Generation Model::generate(const std::vector<std::int32_t>& prompt_ids,
                           const GenerateOptions& options,
                           const std::function<bool(std::int32_t)>& on_token) {
  const CausalModel& model = CausalModel::of(*this);
  const std::scoped_lock lock(mutex_);
  HEDDLE_REQUIRE(!generating_, "generate: on_token cannot generate with the model that called it");
  const ScopedFlag busy(generating_);
  if (!generator_ || !generator_->suits(*this)) {
    generator_.reset();
    generator_ = std::make_unique<Generator>(model);
  }
  Scheduler& scheduler = generator_->scheduler;
  const auto answer = std::make_shared<Answer>();
  const PromptLimits& limits = generator_->limits;
  scheduler.add(std::make_shared<Sequence>(model, limits.context_length, nullptr,
                                           model.read("generate", {prompt_ids}, limits), options,
                                           answer));
  // A step may bring two tokens, and the caller may want only the first.
  std::optional<std::size_t> wanted;
  try {
    for (std::size_t given = 0; !scheduler.is_idle();) {
      scheduler.step();
      while (on_token && !wanted && answer->has_token()) {
        ++given;
        if (on_token(answer->next().value().id)) continue;
        wanted = given;
        answer->cancel();
      }
    }
  } catch (...) {
    answer->cancel();
    while (!scheduler.is_idle()) scheduler.step();
    throw;
  }
  Generation result = answer->result();
  if (wanted) {
    result.finish_reason = FinishReason::cancelled;
    result.token_ids.resize(*wanted);
    result.logprobs.resize(std::min(*wanted, result.logprobs.size()));
  }
  return result;
}

}  // namespace heddle::llm
