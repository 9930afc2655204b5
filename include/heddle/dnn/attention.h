// Attention and rotary positions. They compute in f32 on views of f32, f16 or bf16.
#pragma once

#include <optional>

#include <heddle/libs/schedule.h>
#include <heddle/runtime.h>

namespace heddle::dnn {

/// Fills f32 `out` [M, D] with the cosines and then the sines of `positions[m] * frequencies[i]`,
/// for i32 or i64 `positions` [M] and f32 `frequencies` [D / 2].
void rotary_angles(const Stream& stream, const View& out, const View& positions,
                   const View& frequencies);

/// RoPE: turns elements `i` and `i + D / 2` of each head of `x` [M, H, D] by `angles` [M, D].
/// `out` may be `x`.
void rotate(const Stream& stream, const View& out, const View& x, const View& angles);

/// The largest head of `attention` and `paged_attention`.
inline constexpr int kLargestHead = 256;

/// They hold one dtype, and KV divides H. No length is 0.
struct AttentionInputs {
  View queries;  ///< [B, H, queries, D].
  View keys;     ///< [B, KV, keys, D].
  View values;   ///< [B, KV, keys, Dv].
};

/// Which keys a query sees, and how they are weighed. What is given applies together.
struct AttentionOptions {
  /// Of the scores: `1 / sqrt(D)` where it is left out.
  std::optional<float> scale = {};
  /// A query sees no key past its own.
  bool causal = false;
  /// A query sees only the keys nearer to its own than this.
  std::optional<std::int64_t> window = {};
  /// Pairs the last query with the last key, and not the first with the first.
  bool lower_right = false;
  /// [B, H, queries, keys], with strides of 0 to repeat. A bool is true where a query sees a key,
  /// and a float is added to the score.
  View mask;
  /// [H]: for each head, a further score that takes weight and has no value.
  View sinks;
  /// i32 [sequences + 1], rising from 0: packed sequences start and end there, and a query sees
  /// only its own. One past the last offset sees nothing. `key_offsets` are the same where they are
  /// left out. If they do not rise, or pass the length, the next wait for the stream throws
  /// `KernelError`.
  View query_offsets;
  View key_offsets;
  /// Whether the gradients are the same bits in every run. The result always is.
  bool deterministic = false;
  Schedule schedule = Schedule::automatic;
};

/// Flash attention, into `out` [B, H, queries, Dv]. A query that sees no key gives zeros. The
/// optional f32 `log_totals` [B, H, queries, 2] take the logarithm of each softmax's denominator,
/// as two terms to add: its largest score, and the rest, which a huge score would swallow.
void attention(const Stream& stream, const View& out, const View& log_totals,
               const AttentionInputs& inputs, const AttentionOptions& attention = {});

/// Writes those of the `gradients` that are given, from the results of `attention`.
void attention_backward(const Stream& stream, const AttentionInputs& gradients,
                        const View& out_gradient, const View& out, const View& log_totals,
                        const AttentionInputs& inputs, const AttentionOptions& attention = {});

/// Where each query's keys and values are.
struct PagedKeys {
  /// [pages, 2 * KV, page size, D]: in each page, KV heads of keys and then their values. D has
  /// stride 1, and the page size is a power of two.
  View cache;
  /// i32 [sequences, pages a sequence]: the pages of each sequence in order.
  View page_table;
  /// i32 [M]: each query's row of the page table.
  View sequences;
  /// i32 [M]: each query attends to positions 0 to this one. A slot that no query sees is not read.
  View positions;
};

struct PagedOptions {
  /// Of the scores: `1 / sqrt(D)` where it is left out.
  std::optional<float> scale = {};
  /// A query sees only this many positions, ending with its own. Earlier pages are not looked up.
  std::optional<std::int64_t> window = {};
  /// Whether a further small kernel makes the next wait for the stream throw `KernelError` where a
  /// query's sequence, position or pages lie outside their tables. Such a query gives NaN either
  /// way, and so may others of its sequence.
  bool validate = true;
  Schedule schedule = Schedule::automatic;
};

/// Causal grouped-query attention for `queries` and `out` [M, H, D], where KV divides H. The
/// queries' own keys are already in the cache. A query with a negative position gives zeros. Any
/// mix of prefill and decoding is right; it is quickest with each sequence's queries in order, one
/// after another.
void paged_attention(const Stream& stream, const View& out, const View& queries,
                     const PagedKeys& keys, const PagedOptions& options = {});

/// The same for multi-head latent attention. The cache is [pages, 1, page size, D], and every head
/// has those keys. Their first Dv elements are the values, so `out` is [M, H, Dv]. D is at most
/// 576, and Dv 512.
void latent_attention(const Stream& stream, const View& out, const View& queries,
                      const PagedKeys& keys, const PagedOptions& options = {});

/// Fills i32 `slots` [M] with the place in the cache of each query's own key, as `blas::Heads`
/// takes it; -1 where that lies outside the page table.
void cache_slots(const Stream& stream, const View& slots, const PagedKeys& keys);

}  // namespace heddle::dnn
