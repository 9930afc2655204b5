#include "tensor/storage.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/queue.h"

namespace heddle::tensors {

std::int64_t Region::extent() const {
  if (count() == 0) return 0;
  std::int64_t total = 1;
  for (int axis = 0; axis < rank(); ++axis) total += (shape[axis] - 1) * strides[axis];
  return total;
}

bool Region::is_contiguous() const {
  if (count() == 0) return true;
  std::int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool Region::repeats_elements() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return count() > 0;
  }
  return false;
}

bool Region::coincides_with(const Region& other) const {
  if (storage != other.storage || offset != other.offset || shape != other.shape) return false;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool Region::may_overlap(const Region& other) const {
  return storage == other.storage && std::max(offset, other.offset) <
                                         std::min(offset + extent(), other.offset + other.extent());
}

const Region& Access::region(const Tensor& tensor) {
  HEDDLE_REQUIRE(tensor.defined(), "tensor: it is undefined; assign a tensor to it first");
  return tensor.state_->region;
}

Tensor Access::tensor(Region region) {
  if (region.rank() > kMaxRank) {
    fail<UnsupportedError>("tensor: {} axes are too many; the most is {}", region.rank(), kMaxRank);
  }
  Tensor tensor;
  tensor.state_ = std::make_shared<TensorState>(std::move(region));
  return tensor;
}

Tensor make_result(Queue& queue, DType dtype, const Shape& shape, std::optional<Strides> strides) {
  auto storage = std::make_shared<Storage>(queue, dtype, element_count(shape));
  return Access::tensor(
      {std::move(storage), 0, shape, strides ? std::move(*strides) : contiguous_strides(shape)});
}

Tensor wrap(const View& view) {
  const AnyBuffer& buffer = view.buffer();
  auto storage =
      std::make_shared<Storage>(Queue::of(buffer.device()), buffer.dtype(), buffer.size());
  storage->buffer = buffer;
  return Access::tensor({std::move(storage), 0, view.shape(), view.strides()});
}

}  // namespace heddle::tensors
