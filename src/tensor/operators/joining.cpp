// Tensors end to end: `cat`, and the operators that join pieces of one tensor.
#include <heddle/tensor.h>

#include <algorithm>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

/// As in PyTorch, such a tensor takes part in promotion and in nothing else.
bool is_placeholder(const Tensor& part) { return part.dim() == 1 && part.numel() == 0; }

DType joined_dtype(const char* name, const std::vector<Tensor>& parts) {
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) {
    require_same_device(name, parts[0], part);
    if (part.dtype() == dtype) continue;
    for (const DType mixed : {dtype, part.dtype()}) require_arithmetic(name, mixed);
    dtype = promote(dtype, part.dtype());
  }
  return dtype;
}

Tensor join_parts(const char* name, const std::vector<Tensor>& parts, int dim) {
  Primitive call(name, std::vector<TensorOrScalar>(parts.begin(), parts.end()));
  const auto real = std::ranges::find_if_not(parts, is_placeholder);
  const Tensor& model = real == parts.end() ? parts[0] : *real;
  const int axis = real == parts.end() ? 0 : existing_axis(name, model, dim);
  Shape shape = model.shape();
  shape[axis] = 0;
  Shape lengths;
  for (const Tensor& part : parts) {
    Shape others = part.shape();
    if (part.dim() == model.dim()) others[axis] = model.size(axis);
    HEDDLE_REQUIRE(others == model.shape() || is_placeholder(part),
                   "{}: the shapes {} and {} differ outside axis {}", name,
                   to_string(model.shape()), to_string(part.shape()), axis);
    lengths.push_back(is_placeholder(part) ? 0 : part.size(axis));
    HEDDLE_REQUIRE(!__builtin_add_overflow(shape[axis], lengths.back(), &shape[axis]),
                   "{}: the joined size of axis {} overflows", name, axis);
  }
  const Tensor out = make_result(queue_of(model), joined_dtype(name, parts), shape);
  const std::vector<Tensor> places = out.split_with_sizes(lengths, axis);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (lengths[i] > 0) apply_into(places[i], kCopy, {parts[i]});
  }
  return call.result(out, [lengths, axis](const Backward& back) {
    Gradients gradients = back.grad().split_with_sizes(lengths, axis);
    for (int i = 0; i < std::ssize(lengths); ++i) {
      // A placeholder has a shape of its own.
      if (lengths[i] == 0 && back.wants(i))
        gradients[i] = gradients[i].reshape(back.input(i).shape);
    }
    return gradients;
  });
}

Tensor roll_axis(const Tensor& x, std::int64_t shift, int dim) {
  const std::int64_t size = x.size(existing_axis("roll", x, dim));
  const std::int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  return cat({x.narrow(dim, size - moved, moved), x.narrow(dim, 0, size - moved)}, dim);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, int dim) {
  HEDDLE_REQUIRE(!tensors.empty(), "cat: there are no tensors to join");
  return join_parts("cat", autocast("cat", tensors), dim);
}

Tensor stack(const std::vector<Tensor>& tensors, int dim) {
  HEDDLE_REQUIRE(!tensors.empty(), "stack: there are no tensors to join");
  const int axis = checked_axis("stack", dim, tensors[0].dim() + 1);
  std::vector<Tensor> parts = autocast("stack", tensors);
  for (Tensor& part : parts) {
    HEDDLE_REQUIRE(part.shape() == tensors[0].shape(), "stack: the shapes {} and {} differ",
                   to_string(tensors[0].shape()), to_string(part.shape()));
    part = part.unsqueeze(axis);
  }
  return join_parts("stack", parts, axis);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Dims& dims) {
  const Composition call("roll", {x});
  HEDDLE_REQUIRE(shifts.size() == std::max<std::size_t>(dims.size(), 1),
                 "roll: there are {} shifts for {} axes; give one for each, or one and no axis",
                 shifts.size(), dims.size());
  if (dims.empty()) return call.result(roll_axis(x.flatten(), shifts[0], 0).view(x.shape()));
  Tensor out = x;
  for (std::size_t i = 0; i < dims.size(); ++i) out = roll_axis(out, shifts[i], dims[i]);
  return call.result(out);
}

}  // namespace heddle
