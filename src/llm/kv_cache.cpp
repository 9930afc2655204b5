#include "llm/kv_cache.h"

#include "tensor/operators/library.h"

namespace heddle::llm {

KvCache::KvCache(const Geometry& geometry, std::int64_t sequences, const TensorOptions& options)
    : page_shape_(geometry.page_shape()), options_(options), layers_(geometry.attention_layers) {
  for (const Shape& shape : geometry.states)
    states_.push_back(empty(tensors::joined({sequences}, shape), {DType::f32, options.device}));
}

void KvCache::grow(std::int64_t pages) {
  for (Tensor& layer : layers_) {
    if (layer.defined() && layer.size(0) >= pages) continue;
    const Tensor larger = empty(tensors::joined({pages}, page_shape_), options_);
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
