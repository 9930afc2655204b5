#include <heddle/tensor/rearrange.h>

#include "base/fail.h"
#include "tensor/checks.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

Tensor cat(const std::vector<Tensor>& tensors, int dim) {
  HEDDLE_REQUIRE(!tensors.empty(), "cat: there are no tensors to join");
  const Tensor& first = tensors.front();
  const int axis = existing_axis("cat", first, dim);
  Shape shape = first.shape();
  shape[axis] = 0;
  DType dtype = first.dtype();
  for (const Tensor& part : tensors) {
    require_same_device("cat", first, part);
    Shape others = part.shape();
    if (part.dim() == first.dim()) others[axis] = first.size(axis);
    HEDDLE_REQUIRE(others == first.shape(), "cat: the shapes {} and {} differ outside axis {}",
                   to_string(first.shape()), to_string(part.shape()), axis);
    HEDDLE_REQUIRE(!__builtin_add_overflow(shape[axis], part.size(axis), &shape[axis]),
                   "cat: the joined size of axis {} overflows", axis);
    if (part.dtype() == dtype) continue;
    for (const DType mixed : {dtype, part.dtype()}) require_arithmetic("cat", mixed);
    dtype = promote(dtype, part.dtype());
  }
  Tensor out = make_result(queue_of(first), dtype, shape);
  std::int64_t start = 0;
  for (const Tensor& part : tensors) {
    apply_into(out.narrow(axis, start, part.size(axis)), kCopy, {part});
    start += part.size(axis);
  }
  return out;
}

}  // namespace heddle
