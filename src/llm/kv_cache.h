#pragma once

#include <vector>

#include <heddle/tensor.h>

namespace heddle::llm {

/// The keys and values of some sequences: one [pages, 2 * KV, page size, D] tensor a layer. It
/// starts with no pages.
class KvCache {
 public:
  static constexpr std::int64_t kPageSize = 32;

  KvCache(std::int64_t layers, std::int64_t key_heads, std::int64_t head_size,
          const TensorOptions& options);

  /// The positions that each sequence has room for.
  std::int64_t capacity() const { return pages_a_sequence_ * kPageSize; }

  /// Forgets the content, and makes room for that many sequences of that many positions.
  void reset(std::int64_t sequences, std::int64_t positions);
  /// Makes room for more positions than `capacity()`, and keeps the content.
  void grow(std::int64_t positions);

  const Tensor& layer(std::size_t index) const { return layers_.at(index); }
  const Tensor& page_table() const { return page_table_; }

 private:
  std::int64_t key_heads_;
  std::int64_t head_size_;
  TensorOptions options_;
  std::int64_t sequences_ = 0;
  std::int64_t pages_a_sequence_ = 0;
  std::vector<Tensor> layers_;
  Tensor page_table_;
};

/// Tokens for one pass through a model. Each tensor is i32 [rows], on the model's device.
struct Batch {
  const KvCache& cache;
  Tensor ids;
  Tensor sequences;
  Tensor positions;

  /// Each of `sequences` rows of `ids`, starting at position `first`.
  static Batch upload(const KvCache& cache, const std::vector<std::int32_t>& ids,
                      std::int64_t sequences, std::int64_t first);

  PagedKeys keys(std::size_t layer) const {
    return {cache.layer(layer), cache.page_table(), sequences, positions};
  }
};

}  // namespace heddle::llm
