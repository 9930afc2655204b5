#pragma once

#include <vector>

#include <heddle/tensor.h>

namespace heddle::llm {

/// Positions in a page of the cache.
inline constexpr std::int64_t kPageSize = 32;

/// The sizes that decide a model's memory, which its settings alone give.
struct Geometry {
  std::int64_t vocabulary_size = 0;
  std::int64_t context_length = 0;
  std::int64_t width = 0;
  /// The most columns that one token has in any product of a layer.
  std::int64_t widest = 0;
  /// Those that keep keys and values.
  std::int64_t attention_layers = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_size = 0;
  /// One sequence's part of each of the recurrent layers' f32 states.
  std::vector<Shape> states = {};
  /// Compressed layers' tables, in the model's dtype: one page's part of each that has pages, and
  /// one sequence's part of each of the others.
  std::vector<Shape> tables = {};
  std::vector<Shape> rings = {};
  /// The largest image's area, which is 0 for a model without images; and what encoding takes for
  /// each of its pixels.
  std::int64_t image_pixels = 0;
  std::int64_t pixel_bytes = 0;

  /// One page's part of each attention layer's tensor, and then of each table.
  std::vector<Shape> page_shapes() const;
  /// Whether a sequence has anything beside its pages.
  bool is_recurrent() const { return !states.empty() || !rings.empty(); }
};

/// What a model remembers of its sequences: pages of keys and values, and a set of recurrent states
/// for each sequence. Neither is ever cleared, so a sequence reads only what it has written.
class KvCache {
 public:
  /// It starts with no pages.
  KvCache(const Geometry& geometry, std::int64_t sequences, const TensorOptions& options);

  std::int64_t pages() const { return pages_; }
  /// Keeps the content. Where memory runs out, `pages()` stays as it was.
  void grow(std::int64_t pages);

  /// [pages or more, 2 * KV, page size, D].
  const Tensor& layer(std::size_t index) const { return layers_.at(index); }
  /// f32 [sequences, ...].
  const Tensor& state(std::size_t index) const { return states_.at(index); }
  /// [pages or more, ...].
  const Tensor& table(std::size_t index) const { return layers_.at(attention_layers_ + index); }
  /// [sequences, ...].
  const Tensor& ring(std::size_t index) const { return rings_.at(index); }

 private:
  std::vector<Shape> page_shapes_;
  std::size_t attention_layers_;
  TensorOptions options_;
  std::int64_t pages_ = 0;
  std::vector<Tensor> layers_;
  std::vector<Tensor> states_;
  std::vector<Tensor> rings_;
};

}  // namespace heddle::llm
