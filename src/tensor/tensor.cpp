// What a tensor says about itself.
#include <heddle/tensor/tensor.h>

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

View Tensor::buffer_view() const { return queue_of(*this).memory(region_of(*this)); }

void* Tensor::data_ptr() const {
  region_of(*this).storage->exposed = true;
  const AnyBuffer buffer = buffer_view().buffer();
  runtime::note_use(queue_of(*this).stream(), buffer);
  return buffer.address();
}

}  // namespace heddle
