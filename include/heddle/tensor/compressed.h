// The parts of compressed and sparse attention, for a batch of B sequences of T tokens.
// docs/hybrid.md has the mathematics and the schedules.
//
// They take f32, f16 and bf16, and compute in f32. Their memory is linear in the tokens, and none
// waits for a GPU. There are no second derivatives.
#pragma once

#include <heddle/libs/schedule.h>
#include <heddle/tensor/tensor.h>

namespace heddle {

struct CompressOptions {
  /// Whether entry `i` pools the first D channels of block `i - 1` with the last D of block `i`.
  bool overlap = false;
  /// bool [B, T]: false for padding, which is left out.
  Tensor mask = {};
};

struct CompressedEntries {
  /// [B, T / ratio, D].
  Tensor entries;
  /// bool [B, T / ratio], where the tokens have a mask: false for an entry that pooled none of
  /// them, and is zeros.
  Tensor mask = {};
};

/// Pools each whole block of `ratio` tokens: each channel of `values` by the softmax of that of
/// `gates` plus `position_bias`. The first two are [B, T, D], and the last is [ratio, D]; with
/// overlap, they have 2 * D channels.
CompressedEntries compress(const Tensor& values, const Tensor& gates, const Tensor& position_bias,
                           const CompressOptions& options = {});

/// Which of its sequence's S entries a query sees. All that is given applies together.
struct Visibility {
  /// Entry `i` ends at position `i * ratio + ratio - 1`, and is seen from there on. With 0, every
  /// position sees it.
  std::int64_t ratio = 1;
  /// That of each sequence's first query.
  std::int64_t first_position = 0;
  /// bool [B, T]: false for padding, which sees nothing, and whose local rows are not seen.
  Tensor mask = {};
  /// bool [B, S]: false for entries that are not seen. With a `mask` it is needed, unless the ratio
  /// is 1 and the entries are the queries' own tokens: it is then `mask` by default.
  Tensor entry_mask = {};
};

/// An indexer scores a key as `sum(weights[j] * relu(queries[j] . key))`, over its heads.
struct IndexerInputs {
  Tensor queries;  ///< [B, T, heads, E].
  Tensor keys;     ///< [B, S, E], of the same dtype.
  Tensor weights;  ///< [B, T, heads].
};

/// i32 [B, T, count]: the entries with the best scores, of those that each query sees. The best
/// comes first, and among equals the lower index; -1 fills the rest. A NaN is the best of all.
/// `count` is from 1 to 8,192. It has no gradient.
Tensor select_entries(const IndexerInputs& indexer, std::int64_t count,
                      const Visibility& visibility = {}, Schedule schedule = Schedule::automatic);

struct SparseAttentionOptions {
  /// i32 or i64 [B, T, K]: the entries that each query attends to, if it sees them; -1 is none. One
  /// that is listed twice counts twice, and one outside the entries makes the next wait throw
  /// `KernelError`. Without them, it attends to all that it sees.
  Tensor indices = {};
  Visibility visibility = {};
  /// [B, T, D]: a further key for each token, of which a query sees its own and the `window - 1`
  /// before. They need a `first_position` of 0.
  Tensor local = {};
  std::int64_t window = 128;
  /// [H]: for each head, a further score that takes weight and has no value.
  Tensor sinks = {};
  /// Of the scores, above 0: `1 / sqrt(D)` where it is left out.
  std::optional<double> scale = {};
  /// How many of a key's first channels are its value: all, where it is left out.
  std::optional<std::int64_t> value_size = {};
  Schedule schedule = Schedule::automatic;
};

/// [B, T, H, value size] for `queries` [B, T, H, D] and `entries` [B, S, D], each of which is the
/// key and the value of every head. D is at most 1,024. A query that sees nothing gives zeros. On a
/// GPU, the gradients of the keys and of an indexer's weights are summed by atomics, so their last
/// bits vary from run to run.
Tensor sparse_attention(const Tensor& queries, const Tensor& entries,
                        const SparseAttentionOptions& options = {});

struct IndexedAttention {
  Tensor output;
  /// An f32 scalar: the mean of `KL(p || softmax(the indexer's scores))` over the queries that give
  /// their entries any weight. `p` is that weight, summed over the heads and normalised. Only the
  /// indexer's inputs have gradients from it.
  Tensor indexer_loss;
};

/// The same, with the loss that teaches an indexer where the attention went, among the entries that
/// it attended to.
IndexedAttention sparse_attention_with_loss(const Tensor& queries, const Tensor& entries,
                                            const IndexerInputs& indexer,
                                            const SparseAttentionOptions& options = {});

}  // namespace heddle
