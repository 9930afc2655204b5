// What every family shares: the checks on a caller's tokens, and the two ways of running them.
#include <heddle/llm/model.h>

#include <limits>
#include <numeric>

#include "base/fail.h"
#include "base/math.h"
#include "llm/causal_model.h"
#include "llm/engine/scheduler.h"
#include "llm/weight_watch.h"
#include "nn/lora.h"
#include "tensor/indexing/embedding.h"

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

void check_length(std::string_view operation, std::int64_t length, const ModelInfo& info) {
  HEDDLE_REQUIRE(length <= info.context_length,
                 "{}: {} tokens are past the model's context length of {}", operation, length,
                 info.context_length);
}

bool wants_gradients(const Model& model) {
  return is_grad_enabled() && std::ranges::any_of(model.parameters(), &Tensor::requires_grad);
}

/// [rows, vocabulary] for inputs of one length, in one pass. Text that needs gradients has no
/// cache, and the rest has one of its own.
Tensor all_logits(const CausalModel& model, const std::vector<Input>& inputs) {
  if (inputs[0].images.empty() && wants_gradients(model)) {
    std::vector<std::span<const std::int32_t>> sequences;
    sequences.reserve(inputs.size());
    for (const Input& input : inputs) sequences.emplace_back(input.ids);
    return model.head(model.hidden_states(Batch::without_cache(sequences, model.device())));
  }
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

/// The layers' own losses are found only where `dense` is given.
Losses find_losses(const CausalModel& model, const std::vector<Example>& examples,
                   const LossOptions& options, std::optional<bool> dense) {
  HEDDLE_REQUIRE(
      options.reduction == LossReduction::mean || options.reduction == LossReduction::sum,
      "loss: the reduction must be the mean or the sum");
  std::vector<std::span<const std::int32_t>> sequences;
  // Only the rows before a supervised token go through the output layer.
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> targets;
  std::int64_t first = 0;
  for (const Example& example : examples) {
    const std::vector<std::int32_t>& labels = example.labels.empty() ? example.ids : example.labels;
    const std::int64_t length = std::ssize(example.ids);
    HEDDLE_REQUIRE(std::ssize(labels) == length, "loss: an example has {} labels for {} ids",
                   labels.size(), length);
    HEDDLE_REQUIRE(first + length <= std::numeric_limits<std::int32_t>::max(),
                   "loss: the examples have more than 2^31 tokens together");
    check_length("loss", length, model.info());
    check_ids("loss", example.ids, model.info());
    for (std::int64_t i = 1; i < length; ++i) {
      if (labels[i] == kUnsupervised) continue;
      rows.push_back(static_cast<std::int32_t>(first + i - 1));
      targets.push_back(labels[i]);
    }
    if (length > 0) sequences.emplace_back(example.ids);
    first += length;
  }
  HEDDLE_REQUIRE(!sequences.empty(), "loss: the examples have no tokens");
  check_ids("loss", targets, model.info());
  Batch batch = Batch::without_cache(sequences, model.device());
  batch.recomputes = options.checkpoint_activations && wants_gradients(model);
  const auto [all, indexer, balance] = dense ? model.hidden_states_with_losses(batch, *dense)
                                             : CausalModel::Learning{model.hidden_states(batch)};
  const Tensor hidden = tensors::embed_tokens(tensor(rows, {.device = model.device()}), all);
  const Tensor total = model.head_loss(hidden, tensor(targets, {.device = model.device()}));
  const bool sums = options.reduction == LossReduction::sum || rows.empty();
  const auto weighed = [&](const Tensor& mean) {
    return mean.defined() && options.reduction == LossReduction::sum ? mean * std::ssize(rows)
                                                                     : mean;
  };
  return {sums ? total : total / std::ssize(rows), weighed(indexer), weighed(balance)};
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
      : weights(model),
        limits(Limits::for_one_sequence(model.geometry(), model.device())),
        scheduler(model, limits) {}

  WeightWatch weights;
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

Tensor CausalModel::head(const Tensor& hidden) const {
  Head parts = prepare_head(hidden);
  parts.norm.dtype = DType::f32;
  return parts.layer.forward(parts.input, parts.norm);
}

Tensor CausalModel::head_loss(const Tensor& hidden, const Tensor& targets) const {
  auto [layer, x, fusion] = prepare_head(hidden);
  if (fusion.norm_weight.defined())
    x = rms_norm(x, std::exchange(fusion.norm_weight, {}), fusion.norm_epsilon);
  x = nn::apply_lora(std::array{&layer}, x, fusion);
  const LinearLoss loss{
      .bias = layer.bias(), .low_rank = fusion.low_rank, .reduction = LossReduction::sum};
  const std::optional<QuantizedWeight> quantized = layer.quantized_weight();
  return quantized ? linear_cross_entropy(x, *quantized, targets, loss)
                   : linear_cross_entropy(x, layer.weight(), targets, loss);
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
  check_length("logits", length, info_);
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
  check_length("logits", std::ssize(input.ids), info_);
  model.encode(input, std::numeric_limits<double>::infinity());
  return all_logits(model, {input});
}

std::int64_t Example::supervised_tokens() const {
  const std::vector<std::int32_t>& targets = labels.empty() ? ids : labels;
  const auto counts = [](std::int32_t label) { return label != kUnsupervised; };
  return targets.empty() ? 0 : std::count_if(targets.begin() + 1, targets.end(), counts);
}

Tensor Model::loss(const std::vector<Example>& examples, const LossOptions& options) const {
  return find_losses(CausalModel::of(*this), examples, options, std::nullopt).language;
}

Losses Model::losses(const std::vector<Example>& examples, const LossOptions& options,
                     bool dense) const {
  Losses all = find_losses(CausalModel::of(*this), examples, options, dense);
  for (Tensor* own : {&all.indexer, &all.balance}) {
    if (!own->defined()) *own = zeros({}, {DType::f32, device_});
  }
  return all;
}

Generation Model::generate(const std::vector<std::int32_t>& prompt_ids,
                           const GenerateOptions& options,
                           const std::function<bool(std::int32_t)>& on_token) {
  const CausalModel& model = CausalModel::of(*this);
  const std::scoped_lock lock(mutex_);
  HEDDLE_REQUIRE(!generating_, "generate: on_token cannot generate with the model that called it");
  const ScopedFlag busy(generating_);
  if (!generator_ || generator_->weights.sees_replacement()) {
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
