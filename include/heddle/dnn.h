// Neural-network operators on views of buffers. Each queues its work on the stream, computes in f32
// on views of f32, f16 or bf16 with any strides, and throws `ValueError` where shapes do not fit.
#pragma once

#include <heddle/runtime.h>

namespace heddle::dnn {

/// `out = x / sqrt(mean(x^2) + epsilon) * weight` for each row of `x` [M, K]. `weight` [K] is
/// optional, and `out` may be `x`.
void rms_norm(const Stream& stream, const View& out, const View& x, const View& weight,
              float epsilon);

/// `out[m] = table[ids[m]]`, for `table` [V, K] and i32 or i64 `ids` [M]. An id outside the table
/// gives a row of NaN.
void embedding(const Stream& stream, const View& out, const View& table, const View& ids);

/// Fills f32 `out` [M, D] with the cosines and then the sines of `positions[m] * frequencies[i]`,
/// for i32 or i64 `positions` [M] and f32 `frequencies` [D / 2].
void rotary_angles(const Stream& stream, const View& out, const View& positions,
                   const View& frequencies);

/// RoPE: turns elements `i` and `i + D / 2` of each head of `x` [M, H, D] by `angles` [M, D].
/// `out` may be `x`.
void rotate(const Stream& stream, const View& out, const View& x, const View& angles);

/// Where each query's keys and values are.
struct PagedKeys {
  /// [pages, 2 * KV, page size, D]: in each page, KV heads of keys and then their values. D has
  /// stride 1, and the page size is a power of two.
  View cache;
  /// i32 [sequences, pages a sequence]: the pages of each sequence in order.
  View page_table;
  /// i32 [M]: each query's row of the page table.
  View sequences;
  /// i32 [M]: each query attends to positions 0 to this one, and nothing past it is read.
  View positions;
};

/// Causal grouped-query attention for `queries` and `out` [M, H, D], where KV divides H and D is at
/// most 256. The queries' own keys are already in the cache. A query with a negative position gives
/// zeros; one whose sequence, position or pages lie outside their tables gives NaN.
void paged_attention(const Stream& stream, const View& out, const View& queries,
                     const PagedKeys& keys, float scale);

/// Fills i32 `slots` [M] with the place in the cache of each query's own key, as `blas::Heads`
/// takes it; -1 where that lies outside the page table.
void cache_slots(const Stream& stream, const View& slots, const PagedKeys& keys);

}  // namespace heddle::dnn
