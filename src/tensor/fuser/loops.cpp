#include "tensor/fuser/loops.h"

#include <algorithm>

namespace heddle::tensors {

using kernel::Value;

std::vector<Axis> collapse(const std::vector<Axis>& axes, std::size_t arrays) {
  std::vector<Axis> result;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    const auto continues = [&](std::int64_t outer, std::int64_t inner) {
      return outer == inner * axis.size;
    };
    if (!result.empty() && std::ranges::equal(result.back().strides, axis.strides, continues)) {
      result.back() = {result.back().size * axis.size, axis.strides};
    } else {
      result.push_back(axis);
    }
  }
  // Unit strides put a single element in the class of every other dense array.
  if (result.empty()) result.push_back({1, Strides(arrays, 1)});
  return result;
}

void order_by(std::vector<Axis>& axes, std::size_t array) {
  std::ranges::stable_sort(axes, std::greater(), [&](const Axis& a) { return a.strides[array]; });
}

DType index_dtype(std::int64_t largest) {
  return largest < std::int64_t{1} << 30 ? DType::i32 : DType::i64;
}

std::vector<Value> unflatten(const Value& flat, std::span<const Value> sizes) {
  if (sizes.empty()) return {};
  if (sizes.size() == 1) return {flat};
  const Value outer = flat / sizes.back();
  std::vector<Value> coordinates = unflatten(outer, sizes.first(sizes.size() - 1));
  coordinates.push_back(flat - outer * sizes.back());
  return coordinates;
}

Value offset_of(std::span<const Value> coordinates, std::span<const Value> strides, DType index) {
  std::vector<Value> sums{kernel::constant(index, 0)};
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
    sums.push_back(sums.back() + coordinates[axis] * strides[axis]);
  return sums.back();
}

kernel::Argument buffer_argument(const AnyBuffer& buffer, bool writable) {
  return kernel::Argument::buffer(
      buffer.dtype() == DType::boolean ? buffer.reinterpret(DType::u8) : buffer, writable);
}

std::vector<Value> ParameterReader::scalars(std::size_t count) {
  std::vector<Value> values;
  values.reserve(count);
  for (std::size_t i = 0; i < count; ++i) values.push_back(scalar());
  return values;
}

}  // namespace heddle::tensors
