// Attention, on the kernels of `dnn`. docs/attention.md has the schedules and the limits.
#pragma once

#include <cstdint>
#include <optional>

#include <heddle/libs/schedule.h>
#include <heddle/tensor/tensor.h>

namespace heddle {

/// Which keys a query sees, and how they are weighed. What is given applies together.
struct AttentionOptions {
  /// It broadcasts to [..., H, queries, keys]. A bool is true where a query sees a key, and a float
  /// is added to the score.
  Tensor mask = {};
  /// The chance that a weight is dropped. Above 0, every score is stored.
  double dropout = 0;
  /// A query sees no key past its own.
  bool causal = false;
  /// Of the scores: `1 / sqrt(D)` where it is left out.
  std::optional<double> scale = {};
  /// Whether the keys and values may have fewer heads than the queries, each shared by a group.
  bool enable_gqa = false;
  /// A query sees only the keys nearer to its own than this.
  std::optional<std::int64_t> window = {};
  /// Pairs the last query with the last key, as for a cache, and not the first with the first.
  bool lower_right = false;
  /// [H]: for each head, a further score that takes weight and has no value.
  Tensor sinks = {};
  /// i32 [sequences + 1], rising from 0: packed sequences start and end there, and a query sees
  /// only its own. `key_offsets` are the same where they are left out.
  Tensor query_offsets = {};
  Tensor key_offsets = {};
  /// Whether the gradients are the same bits in every run. The result always is.
  bool deterministic = false;
  Schedule schedule = Schedule::automatic;
};

/// `softmax(query * key^T * scale) * value` for `query` [..., H, queries, D], `key` [..., H, keys,
/// D] and `value` [..., H, keys, Dv], whose leading axes broadcast. A query that sees no key gives
/// zeros. For f32, f16 and bf16 and head sizes up to 256, memory is linear in the lengths.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// Where each query's keys and values are.
struct PagedKeys {
  /// [pages, 2 * KV, page size, D]: in each page, KV heads of keys and then their values. The page
  /// size is a power of two.
  Tensor cache = {};
  /// i32 [sequences, pages a sequence]: the pages of each sequence in order.
  Tensor page_table = {};
  /// i32 [...]: each query's row of the page table.
  Tensor sequences = {};
  /// i32 [...]: each query attends to positions 0 to this one.
  Tensor positions = {};
};

/// See `dnn::PagedOptions`.
struct PagedOptions {
  std::optional<double> scale = {};
  std::optional<std::int64_t> window = {};
  bool validate = true;
  Schedule schedule = Schedule::automatic;
};

// These three have no gradient, and never wait for a GPU.

/// Causal grouped-query attention for `queries` [..., H, D], whose own keys are already in the
/// cache. See `dnn::paged_attention`.
Tensor paged_attention(const Tensor& queries, const PagedKeys& keys,
                       const PagedOptions& options = {});

/// The same with a cache [pages, 1, page size, D] of latents, which are every head's keys. Their
/// first `value_size` elements are the values, so the result is [..., H, value_size].
Tensor latent_attention(const Tensor& queries, const PagedKeys& keys, std::int64_t value_size,
                        const PagedOptions& options = {});

/// i32 [...]: the place in the cache of each query's own key, or -1 outside the page table.
Tensor cache_slots(const PagedKeys& keys);

}  // namespace heddle
