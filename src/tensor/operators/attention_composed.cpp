#include "tensor/operators/attention_composed.h"

#include <limits>

#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/operators/matmul.h"
#include "tensor/promotion.h"

namespace heddle::tensors {
namespace {

constexpr double kUnseen = -std::numeric_limits<double>::infinity();

/// For each place along an axis: its sequence, and how far it is from the end that is paired.
struct Places {
  Tensor sequence;
  Tensor distance;
};

Places places_of(const AttentionCall& call, const Tensor& offsets, std::int64_t first,
                 std::int64_t count, std::int64_t length) {
  const Tensor places = arange(first, first + count, 1, {.device = call.query.device()});
  const bool from_end = call.options.lower_right;
  if (!offsets.defined()) return {{}, from_end ? places - length : places};
  const Tensor sequence = sum(places.unsqueeze(1) >= offsets.slice(0, 1), {1});
  const Tensor edge = clamp_max(from_end ? sequence + 1 : sequence, offsets.size(0) - 1);
  return {sequence, places - index_select(offsets, 0, edge)};
}

/// `rows` of queries or of their gradients, times the keys or values of their groups.
Tensor grouped_product(const Tensor& rows, const Tensor& matrices) {
  const std::int64_t heads = matrices.size(1);
  const DType wide = computed_dtype(rows.dtype());
  const Tensor groups =
      rows.to(wide).unflatten(1, {heads, rows.size(1) / std::max<std::int64_t>(heads, 1)});
  return multiply(kAttention, groups, matrices.to(wide).unsqueeze(2)).flatten(1, 2);
}

Tensor some_queries(const Tensor& matrices, std::int64_t first, std::int64_t count) {
  return matrices.size(2) == 1 ? matrices : matrices.narrow(2, first, count);
}

Tensor composed_scores(const AttentionCall& call, std::int64_t first, std::int64_t count) {
  const AttentionOptions& options = call.options;
  Tensor scores = grouped_product(call.query.narrow(2, first, count), call.key.transpose(2, 3)) *
                  options.scale.value();
  if (options.mask.defined()) {
    const Tensor mask = some_queries(options.mask, first, count);
    scores = mask.dtype() == DType::boolean ? where(mask, scores, kUnseen) : scores + mask;
  }
  const Tensor& offsets = options.query_offsets;
  const std::int64_t length = call.key.size(2);
  const Places queries = places_of(call, offsets, first, count, call.query.size(2));
  const Places keys = places_of(call, options.key_offsets.defined() ? options.key_offsets : offsets,
                                0, length, length);
  const Tensor ahead = keys.distance - queries.distance.unsqueeze(1);
  if (options.causal) scores = where(ahead <= 0, scores, kUnseen);
  if (options.window) scores = where(abs(ahead) < *options.window, scores, kUnseen);
  if (!offsets.defined()) return scores;
  const Tensor own = queries.sequence.unsqueeze(1);
  return where((keys.sequence == own) & (own < offsets.size(0) - 1), scores, kUnseen);
}

void require_rising(const Tensor& offsets, std::int64_t length) {
  if (!offsets.defined()) return;
  const std::vector<std::int64_t> all = offsets.to_vector<std::int64_t>();
  HEDDLE_REQUIRE(all[0] == 0 && std::ranges::is_sorted(all) && all.back() <= length,
                 "{}: the offsets of packed sequences must rise from 0 to at most {}", kAttention,
                 length);
}

}  // namespace

Tensor composed_attention(const AttentionCall& call) {
  const AttentionOptions& options = call.options;
  const std::int64_t keys = call.key.size(2);
  require_rising(options.query_offsets, call.query.size(2));
  require_rising(options.key_offsets.defined() ? options.key_offsets : options.query_offsets, keys);
  Tensor scores = composed_scores(call, 0, call.query.size(2));
  if (options.sinks.defined()) {
    const Tensor sinks = options.sinks.to(scores.dtype()).view({1, scores.size(1), 1, 1});
    scores = cat({scores, sinks.expand({scores.size(0), -1, scores.size(2), 1})}, 3);
  }
  const Tensor blind = all(scores == kUnseen, {3}, true);
  Tensor weights = where(blind, 0, softmax(where(blind, 0, scores), 3)).narrow(3, 0, keys);
  weights = dropout(weights, options.dropout);
  return grouped_product(weights, call.value).to(call.query.dtype());
}

Tensor mask_gradient(const AttentionCall& call, const Tensor& grad, const Tensor& log_totals,
                     const Tensor& means) {
  constexpr std::int64_t kScoresAtOnce = 1 << 24;
  const Tensor& mask = call.options.mask;
  const std::int64_t queries = grad.size(2);
  const std::int64_t step =
      std::max<std::int64_t>(1, kScoresAtOnce / (grad.size(0) * grad.size(1) * call.key.size(2)));
  Dims repeated;
  for (int axis = 0; axis < 4; ++axis) {
    if (mask.size(axis) == 1) repeated.push_back(axis);
  }
  const Tensor total = zeros(mask.shape(), {DType::f32, mask.device()});
  for (std::int64_t first = 0; first < queries; first += step) {
    const std::int64_t count = std::min(step, queries - first);
    const Tensor scores = composed_scores(call, first, count);
    const Tensor terms = log_totals.narrow(2, first, count);
    // The tensor cores may have rounded a score the other way, and beside a huge mask that counts.
    const Tensor below_peak = clamp_max(scores - terms.narrow(3, 0, 1), 0);
    const Tensor weights = where(scores == kUnseen, 0, exp(below_peak - terms.narrow(3, 1, 1)));
    const Tensor slopes =
        weights * (grouped_product(grad.narrow(2, first, count), call.value.transpose(2, 3)) -
                   means.narrow(2, first, count));
    some_queries(total, first, count).add_(repeated.empty() ? slopes : sum(slopes, repeated, true));
  }
  return total;
}

}  // namespace heddle::tensors
