#include "tensor/autograd/placement.h"

#include <heddle/tensor/reductions.h>

#include "base/fail.h"
#include "tensor/autograd/history.h"

namespace heddle::tensors {

Placement::Placement(Region base, Region view) : base_(std::move(base)), view_(std::move(view)) {
  for (Region* region : {&base_, &view_}) {
    region->seen_as = region->dtype();
    region->storage = nullptr;
  }
  // An even shift keeps a complex view of a real base on whole elements.
  const std::int64_t shift = base_.offset - base_.offset % 2;
  base_.offset -= shift;
  view_.offset -= shift * size_of(*base_.seen_as) / size_of(*view_.seen_as);
}

Tensor Placement::make_base(Queue& queue) const {
  if (base_.repeats_elements()) {
    fail<UnsupportedError>(
        "backward: a view's base repeats its elements (shape {}, strides {}); clone the base first",
        to_string(base_.shape), to_string(base_.strides));
  }
  Region region = base_;
  region.storage = std::make_shared<Storage>(queue, *base_.seen_as, base_.offset + base_.extent());
  return Access::tensor(std::move(region));
}

Tensor Placement::see(const Tensor& base, Region view) {
  view.storage = region_of(base).storage;
  return alias_of(base, std::move(view));
}

Tensor Placement::embed(const Tensor& grad) const {
  Region distinct = view_;
  Dims repeated;
  for (int axis = 0; axis < view_.rank(); ++axis) {
    if (view_.strides[axis] != 0 || view_.shape[axis] <= 1) continue;
    repeated.push_back(axis);
    distinct.shape[axis] = 1;
  }
  const Tensor values = repeated.empty() ? grad : sum(grad, repeated, /*keepdim=*/true);
  Tensor base = make_base(queue_of(grad)).zero_();
  see(base, std::move(distinct)).copy_(values);
  return base;
}

std::pair<Tensor, Tensor> Placement::separate(const Tensor& grad) const {
  const Tensor outside = make_base(queue_of(grad)).copy_(grad);
  const Tensor place = see(outside, view_);
  const Tensor inside = place.clone();
  place.zero_();
  return {outside, inside};
}

}  // namespace heddle::tensors
