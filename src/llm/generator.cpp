#include "llm/generator.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <random>

#include "base/fail.h"
#include "base/math.h"
#include "libs/dnn/advance.h"
#include "nn/ties.h"

namespace heddle::llm {
namespace {

using Clock = std::chrono::steady_clock;

// Room for this much of the answer is made at the start. After that, the cache doubles.
constexpr std::int64_t kFirstAnswerTokens = 512;
// The step whose token is being read, and the one that keeps the device busy meanwhile.
constexpr int kStepsInFlight = 2;

std::uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

NamedTensors all_tensors(const Model& model) {
  NamedTensors all = model.state_dict();
  for (const auto& [name, buffer] : model.named_buffers()) all.emplace_back(name, buffer.detach());
  return all;
}

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Generator::Generator(const Model& model)
    : model_(model),
      weights_(all_tensors(model)),
      stream_(model.device().stream()),
      reader_(model.device()),
      cache_(model.make_cache()),
      token_(empty({1}, {DType::i32, model.device()})),
      sequence_(tensor({0}, {.device = model.device()})),
      position_(empty({1}, {DType::i32, model.device()})),
      temperature_(empty({1}, {DType::f32, model.device()})),
      seed_(empty({1}, {DType::i64, model.device()})),
      recent_(model.device().allocate<std::int32_t>(kStepsInFlight)) {}

bool Generator::has_current_weights() const {
  const auto elements = [](const auto& named) { return nn::elements_of(named.second); };
  return std::ranges::equal(weights_, all_tensors(model_), {}, elements, elements);
}

void Generator::start(std::int64_t prompt_length, std::int64_t most_tokens,
                      const GenerateOptions& options) {
  const std::int64_t positions = prompt_length + std::min(most_tokens, kFirstAnswerTokens);
  if (cache_.capacity() < positions) {
    step_.reset();
    cache_.reset(1, positions);
  }
  if (!step_) capture_step();
  const auto last = static_cast<std::int32_t>(prompt_length - 1);
  const float temperature = options.temperature.value_or(model_.info().temperature);
  const std::uint64_t seed = options.seed ? *options.seed : fresh_seed();
  position_.copy_from_host(&last);
  temperature_.copy_from_host(&temperature);
  seed_.copy_from_host(&seed);
}

void Generator::capture_step() {
  step_ = Graph::capture(
      stream_, [&] { choose_token(model_.hidden_states({cache_, token_, sequence_, position_})); });
}

void Generator::prefill(const std::vector<std::int32_t>& prompt) {
  // Chunks of equal length, as a last one of a few tokens would need kernels of its own.
  const std::int64_t length = std::ssize(prompt);
  const std::int64_t chunks = ceil_div(length, kChunkTokens);
  Tensor hidden;
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::int64_t first = chunk * length / chunks;
    const std::int64_t end = (chunk + 1) * length / chunks;
    hidden = model_.hidden_states(
        Batch::upload(cache_, {prompt.begin() + first, prompt.begin() + end}, 1, first));
  }
  choose_token(hidden.narrow(0, hidden.size(0) - 1, 1));
}

void Generator::choose_token(const Tensor& hidden) const {
  // The position numbers the draw, so a seed fixes each token's random numbers.
  const Tensor chosen = sample(model_.head(hidden), temperature_, seed_, position_);
  libs::advance(stream_, token_.buffer_view(), position_.buffer_view(),
                View(recent_, {kStepsInFlight}), chosen.buffer_view());
}

void Generator::decode(std::int64_t position, std::int64_t end) {
  if (position >= cache_.capacity()) {
    step_.reset();
    cache_.grow(std::min(2 * position, end));
  }
  if (!step_) capture_step();
  step_->launch(stream_);
}

std::int32_t Generator::read_token(std::int64_t position, const Event& chosen) const {
  std::int32_t token = 0;
  reader_.wait(chosen);
  reader_.read(&token, recent_.slice(position % kStepsInFlight, 1));
  HEDDLE_REQUIRE(token >= 0, "generate: the logits after position {} are NaN; {}", position,
                 model_.dtype() == DType::f16 ? "the model may overflow in f16, so try bf16 or f32"
                                              : "the weights may be damaged");
  return token;
}

Generation Generator::run(const std::vector<std::int32_t>& prompt, const GenerateOptions& options) {
  const ModelInfo& info = model_.info();
  const std::int64_t length = std::ssize(prompt);
  const std::int64_t most_tokens = std::min(options.max_tokens, info.context_length - length);
  Generation result;
  if (most_tokens == 0) return result;

  const Clock::time_point called = Clock::now();
  start(length, most_tokens, options);
  prefill(prompt);
  std::deque<Event> in_flight{stream_.record()};
  const std::int64_t end = length - 1 + most_tokens;
  std::int64_t next = length;
  const auto queue_step = [&] {
    decode(next++, end);
    in_flight.push_back(stream_.record());
  };
  for (std::int64_t position = length - 1; position < end; ++position) {
    if (in_flight.empty()) queue_step();
    // A step queued ahead is wasted if this token stops the answer, so a device that has already
    // finished, as a CPU always has, is given none.
    if (next < end && !in_flight.front().done()) queue_step();
    const std::int32_t token = read_token(position, in_flight.front());
    in_flight.pop_front();

    const double elapsed = seconds(Clock::now() - called);
    if (result.token_ids.empty()) result.prefill_seconds = elapsed;
    result.decode_seconds = elapsed - result.prefill_seconds;
    result.token_ids.push_back(token);
    const bool wanted = !options.on_token || options.on_token(token);
    if (!wanted || (!options.ignore_eos && std::ranges::count(info.stop_ids, token) > 0)) {
      result.finish_reason = FinishReason::stop;
      break;
    }
  }
  return result;
}

}  // namespace heddle::llm
