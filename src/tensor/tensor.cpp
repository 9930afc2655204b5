// What a tensor says about itself.
#include <heddle/tensor/tensor.h>

#include "base/fail.h"
#include "tensor/autograd/memo.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/queue.h"

namespace heddle {

using namespace tensors;

Device Tensor::device() const { return queue_of(*this).device(); }
DType Tensor::dtype() const { return region_of(*this).dtype(); }
const Shape& Tensor::shape() const { return region_of(*this).shape; }
const Strides& Tensor::strides() const { return region_of(*this).strides; }
int Tensor::dim() const { return region_of(*this).rank(); }
std::int64_t Tensor::size(int dim) const { return shape()[existing_axis("size", *this, dim)]; }
std::int64_t Tensor::stride(int dim) const {
  return strides()[existing_axis("stride", *this, dim)];
}
std::int64_t Tensor::numel() const { return region_of(*this).count(); }
std::int64_t Tensor::storage_offset() const { return region_of(*this).offset; }
bool Tensor::is_contiguous() const { return region_of(*this).is_contiguous(); }
std::int64_t Tensor::version() const { return region_of(*this).storage->version; }

bool Tensor::shares_storage_with(const Tensor& other) const {
  return region_of(*this).storage == region_of(other).storage;
}

View Tensor::buffer_view() const {
  if (would_record({*this})) {
    fail<Error>(
        "buffer_view: the tensor requires a gradient, which would not reach it through a kernel; "
        "launch the kernel in an autograd::Function, or call detach first");
  }
  const Region& region = region_of(*this);
  region.storage->unwatched = true;
  Memo::before_write(region.storage);
  return queue_of(*this).memory(region);
}

void* Tensor::data_ptr() const {
  const Region& region = region_of(*this);
  Memo::before_write(region.storage);
  region.storage->exposed = true;
  const AnyBuffer buffer = queue_of(*this).memory(region).buffer();
  runtime::note_use(queue_of(*this).stream(), buffer);
  return buffer.address();
}

}  // namespace heddle
