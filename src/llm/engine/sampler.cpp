#include "llm/engine/sampler.h"

#include <heddle/rng.h>

#include <algorithm>

#include "base/math.h"
#include "libs/decoding/decoding.h"

namespace heddle::llm {
namespace {

template <class T>
std::span<const T> values_of(const Readback& results, std::size_t index) {
  const std::span<const std::byte> bytes = results.bytes(index);
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace

void Draws::add(std::int64_t row, const Sequence* sequence) {
  static const Sampling kGreedy;
  const Sampling& sampling = sequence != nullptr ? sequence->sampling() : kGreedy;
  const auto mask = sequence != nullptr ? sequence->mask() : std::span<const std::uint32_t>();
  rows_.push_back(static_cast<std::int32_t>(row));
  temperatures_.push_back(sampling.temperature);
  seeds_.push_back(static_cast<std::int64_t>(sampling.seed));
  // The position numbers the draw, so a seed fixes each token's random numbers.
  numbers_.push_back(sequence != nullptr ? static_cast<std::int32_t>(sequence->length() - 1) : 0);
  top_k_.push_back(static_cast<std::int32_t>(sampling.top_k));
  top_p_.push_back(sampling.top_p);
  min_p_.push_back(sampling.min_p);
  seats_.push_back(sequence != nullptr && sampling.has_penalties() ? sequence->seat : -1);
  repetition_.push_back(sampling.repetition_penalty);
  presence_.push_back(sampling.presence_penalty);
  frequency_.push_back(sampling.frequency_penalty);
  masks_.push_back(mask.empty() ? -1 : static_cast<std::int32_t>(mask_bits_.size() / mask.size()));
  mask_bits_.insert(mask_bits_.end(), mask.begin(), mask.end());
  needs_.penalties |= sampling.has_penalties();
  needs_.masks |= !mask.empty();
  needs_.truncation |= sampling.truncates();
  needs_.logprobs |= sampling.logprobs.has_value();
}

void Draws::pack(Packet& packet) const {
  packet.add("draw_rows", rows_);
  packet.add("temperatures", temperatures_);
  packet.add("seeds", seeds_);
  packet.add("draw_numbers", numbers_);
  packet.add("top_k", top_k_);
  packet.add("top_p", top_p_);
  packet.add("min_p", min_p_);
  packet.add("seats", seats_);
  packet.add("repetition", repetition_);
  packet.add("presence", presence_);
  packet.add("frequency", frequency_);
  packet.add("masks", masks_);
}

Sampler::Sampler(const Device& device, std::int64_t rows, std::int64_t vocabulary_size)
    : device_(device),
      vocabulary_size_(vocabulary_size),
      chosen_(tensor(std::vector<std::int32_t>(rows), {.device = device})) {}

void Sampler::make_penalty_tables() {
  const Shape shape{chosen_.size(0), vocabulary_size_};
  if (!counts_.defined()) counts_ = empty(shape, {DType::i32, device_});
  if (!biases_.defined()) biases_ = empty(shape, {DType::f32, device_});
}

void Sampler::seat(const Sequence& sequence) {
  if (!sequence.sampling().has_penalties()) return;
  make_penalty_tables();
  std::vector<std::int32_t> counts(vocabulary_size_);
  for (std::int64_t i = 0; const std::int32_t id : sequence.input.ids)
    counts[id] = i++ < sequence.prompt_length() ? 1 : counts[id] + 2;
  std::vector<float> biases(vocabulary_size_);
  for (const auto& [id, bias] : sequence.sampling().logit_bias) biases[id] = bias;
  counts_[sequence.seat].copy_from_host(counts.data());
  biases_[sequence.seat].copy_from_host(biases.data());
}

void Sampler::prepare(const Draws& draws) {
  if (draws.needs().penalties) make_penalty_tables();
  if (!draws.needs().masks) return;
  if (!mask_bits_.defined())
    mask_bits_ = empty({chosen_.size(0), ceil_div(vocabulary_size_, 32)}, {DType::i32, device_});
  const std::vector<std::uint32_t>& bits = draws.mask_bits();
  if (!bits.empty())
    mask_bits_.flatten().narrow(0, 0, std::ssize(bits)).copy_from_host(bits.data());
}

std::vector<AnyBuffer> Sampler::draw(const Tensor& logits, const Packet& packet,
                                     const Draws::Needs& needs) const {
  const Stream stream = device_.stream();
  const auto field = [&](std::string_view name) { return packet[name].buffer_view(); };
  const Tensor logprobs = needs.logprobs ? log_softmax(logits, -1) : Tensor();
  const View scores = logits.buffer_view();
  libs::Penalties penalties;
  if (needs.penalties) {
    penalties = {field("seats"),      counts_.buffer_view(), biases_.buffer_view(),
                 field("repetition"), field("presence"),     field("frequency")};
  }
  libs::TokenMasks masks;
  if (needs.masks) masks = {field("masks"), mask_bits_.buffer_view()};
  if (needs.penalties || needs.masks) libs::adjust_logits(stream, scores, penalties, masks);
  if (needs.truncation) {
    libs::truncate_logits(stream, scores,
                          {field("temperatures"), field("top_k"), field("top_p"), field("min_p")});
  }
  const Tensor tokens = chosen_.narrow(0, 0, logits.size(0));
  rng::sample(stream, tokens.buffer_view(), scores,
              {field("temperatures"), field("seeds"), field("draw_numbers")});
  if (needs.penalties) libs::count_tokens(stream, penalties, tokens.buffer_view());

  std::vector<Tensor> results{tokens};
  if (needs.logprobs) {
    const auto [values, ids] =
        topk(logprobs, std::min<std::int64_t>(kMostAlternatives, vocabulary_size_));
    const Tensor places = maximum(tokens, 0).to(DType::i64).unsqueeze(1);
    results.insert(results.end(), {gather(logprobs, 1, places), values, ids});
  }
  std::vector<AnyBuffer> buffers;
  buffers.reserve(results.size());
  for (const Tensor& result : results)
    buffers.push_back(result.contiguous().buffer_view().buffer());
  return buffers;
}

Token Sampler::read_token(const Readback& results, std::int64_t draw, std::optional<int> logprobs) {
  const std::span tokens = values_of<std::int32_t>(results, 0);
  Token token{.id = tokens[draw]};
  if (!logprobs) return token;
  token.logprob = values_of<float>(results, 1)[draw];
  const std::span values = values_of<float>(results, 2);
  const std::span ids = values_of<std::int64_t>(results, 3);
  const std::int64_t each = std::ssize(values) / std::ssize(tokens);
  for (std::int64_t i = 0; i < std::min<std::int64_t>(*logprobs, each); ++i) {
    token.alternatives.push_back(
        {static_cast<std::int32_t>(ids[draw * each + i]), values[draw * each + i]});
  }
  return token;
}

}  // namespace heddle::llm
