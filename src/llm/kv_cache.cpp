#include "llm/kv_cache.h"

#include "tensor/operators/library.h"

namespace heddle::llm {

std::vector<Shape> Geometry::page_shapes() const {
  std::vector<Shape> shapes(attention_layers, {2 * key_heads, kPageSize, head_size});
  shapes.insert(shapes.end(), tables.begin(), tables.end());
  return shapes;
}

KvCache::KvCache(const Geometry& geometry, std::int64_t sequences, const TensorOptions& options)
    : page_shapes_(geometry.page_shapes()),
      attention_layers_(geometry.attention_layers),
      options_(options),
      layers_(page_shapes_.size()) {
  for (const Shape& shape : geometry.rings)
    rings_.push_back(empty(tensors::joined({sequences}, shape), options));
  for (const Shape& shape : geometry.states)
    states_.push_back(empty(tensors::joined({sequences}, shape), {DType::f32, options.device}));
}

void KvCache::grow(std::int64_t pages) {
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    Tensor& layer = layers_[i];
    if (layer.defined() && layer.size(0) >= pages) continue;
    const Tensor larger = empty(tensors::joined({pages}, page_shapes_[i]), options_);
    if (layer.defined()) {
      // A plain copy, as `copy_` might compile a kernel in the middle of a generation.
      const AnyBuffer old = layer.buffer_view().buffer();
      larger.device().stream().copy(larger.buffer_view().buffer().slice(0, old.size()), old);
    }
    layer = larger;
  }
  pages_ = pages;
}

}  // namespace heddle::llm
