#include "llm/kv_cache.h"

#include <algorithm>

#include "base/math.h"

namespace heddle::llm {

KvCache::KvCache(std::int64_t layers, std::int64_t key_heads, std::int64_t head_size,
                 const TensorOptions& options)
    : key_heads_(key_heads), head_size_(head_size), options_(options), layers_(layers) {}

void KvCache::reset(std::int64_t sequences, std::int64_t positions) {
  std::ranges::fill(layers_, Tensor());
  sequences_ = sequences;
  pages_a_sequence_ = 0;
  grow(positions);
}

void KvCache::grow(std::int64_t positions) {
  // The table's rows stay multiples of 16 bytes, so every size is in one argument class.
  const std::int64_t pages = round_up(ceil_div(positions, kPageSize), 4);
  // The sequences take pages in turn, so new pages always come after the old ones.
  std::vector<std::int32_t> table;
  table.reserve(sequences_ * pages);
  for (std::int64_t i = 0; i < sequences_ * pages; ++i)
    table.push_back(static_cast<std::int32_t>(i % pages * sequences_ + i / pages));
  // Should memory run out half way, the next user finds no room and resets.
  pages_a_sequence_ = 0;
  for (Tensor& layer : layers_) {
    const Tensor larger =
        empty({sequences_ * pages, 2 * key_heads_, kPageSize, head_size_}, options_);
    if (layer.defined()) {
      // A plain copy, as `copy_` might compile a kernel in the middle of a generation.
      const AnyBuffer old = layer.buffer_view().buffer();
      larger.device().stream().copy(larger.buffer_view().buffer().slice(0, old.size()), old);
    }
    layer = larger;
  }
  page_table_ = tensor(table, {.device = options_.device}).view({sequences_, pages});
  pages_a_sequence_ = pages;
}

Batch Batch::upload(const KvCache& cache, const std::vector<std::int32_t>& ids,
                    std::int64_t sequences, std::int64_t first) {
  const std::int64_t length = std::ssize(ids) / sequences;
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> positions;
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
    rows.push_back(static_cast<std::int32_t>(i / length));
    positions.push_back(static_cast<std::int32_t>(first + i % length));
  }
  const TensorOptions place{.device = cache.page_table().device()};
  return {cache, tensor(ids, place), tensor(rows, place), tensor(positions, place)};
}

}  // namespace heddle::llm
