// What every family shares: the checks on a caller's tokens, and the two ways of running them.
#include <heddle/llm/model.h>

#include <cmath>

#include "base/fail.h"
#include "llm/generator.h"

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

std::string_view to_string(FinishReason reason) {
  return reason == FinishReason::stop ? "stop" : "length";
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

Tensor Model::logits(const Tensor& ids) const {
  HEDDLE_REQUIRE(ids.dim() == 2 && (ids.dtype() == DType::i32 || ids.dtype() == DType::i64),
                 "logits: the ids must be i32 or i64 [batch, tokens], not {} {}", ids.dtype(),
                 heddle::to_string(ids.shape()));
  const std::int64_t sequences = ids.size(0);
  const std::int64_t length = ids.size(1);
  HEDDLE_REQUIRE(length <= info_.context_length,
                 "logits: {} tokens are past the model's context length of {}", length,
                 info_.context_length);
  const Shape shape{sequences, length, info_.vocabulary_size};
  if (ids.numel() == 0) return empty(shape, {DType::f32, device_});
  const auto values = ids.to_vector<std::int64_t>();
  check_ids("logits", values, info_);
  KvCache cache = make_cache();
  cache.reset(sequences, length);
  return head(hidden_states(Batch::upload(cache, {values.begin(), values.end()}, sequences, 0)))
      .view(shape);
}

Generation Model::generate(const std::vector<std::int32_t>& prompt_ids,
                           const GenerateOptions& options) {
  HEDDLE_REQUIRE(!prompt_ids.empty(), "generate: the prompt has no tokens");
  HEDDLE_REQUIRE(std::ssize(prompt_ids) < info_.context_length,
                 "generate: a prompt of {} tokens leaves no room in the model's context length of "
                 "{}; shorten it",
                 prompt_ids.size(), info_.context_length);
  check_ids("generate", prompt_ids, info_);
  HEDDLE_REQUIRE(options.max_tokens >= 0,
                 "generate: the number of tokens must be 0 or more, not {}", options.max_tokens);
  const float temperature = options.temperature.value_or(0);
  HEDDLE_REQUIRE(std::isfinite(temperature) && temperature >= 0,
                 "generate: the temperature must be finite and 0 or more, not {}", temperature);

  const std::scoped_lock lock(mutex_);
  HEDDLE_REQUIRE(!generating_, "generate: on_token cannot generate with the model that called it");
  const ScopedFlag busy(generating_);
  const NoGrad untaped;
  if (!generator_ || !generator_->has_current_weights())
    generator_ = std::make_unique<Generator>(*this);
  return generator_->run(prompt_ids, options);
}

}  // namespace heddle::llm
