#include "tensor/fuser/work.h"

#include <algorithm>
#include <limits>

#include "tensor/pointwise.h"

namespace heddle::tensors {

int Work::add_array(DType dtype, Array array) {
  expression.arrays.push_back({.dtype = dtype});
  arrays.push_back(std::move(array));
  return static_cast<int>(arrays.size()) - 1;
}

void Work::load_instead(int step, int array) {
  const DType dtype = expression.arrays[array].dtype;
  expression.steps[step] = {.op = &kCopy,
                            .operands = {{Expression::Use::Source::array, array, dtype, dtype}},
                            .result = dtype,
                            .written = dtype};
}

Work Work::only(const std::vector<bool>& roots) const {
  using Source = Expression::Use::Source;
  constexpr int kNone = Expression::kNone;
  Work part{.space = space};
  part.arrays.reserve(arrays.size());
  part.expression.arrays.reserve(arrays.size());
  part.expression.steps.reserve(directions.size());
  SmallVector<int> new_arrays(arrays.size(), kNone);
  SmallVector<int> new_scalars(scalars.size(), kNone);
  SmallVector<int> new_steps(directions.size(), kNone);
  const auto keep_array = [&](int i) {
    if (new_arrays[i] != kNone) return new_arrays[i];
    new_arrays[i] = part.add_array(expression.arrays[i].dtype, arrays[i]);
    part.expression.arrays.back().kind = expression.arrays[i].kind;
    return new_arrays[i];
  };
  const auto keep_scalar = [&](int i) {
    if (new_scalars[i] != kNone) return new_scalars[i];
    part.expression.scalars.push_back(expression.scalars[i]);
    part.scalars.push_back(scalars[i]);
    return new_scalars[i] = static_cast<int>(part.scalars.size()) - 1;
  };

  const std::vector<bool> needed = expression.needed_by(roots);
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    Expression::Step step = expression.steps[i];
    for (Expression::Use& use : step.operands) {
      use.index = use.source == Source::step     ? new_steps[use.index]
                  : use.source == Source::scalar ? keep_scalar(use.index)
                                                 : keep_array(use.index);
      if (use.source == Source::array) part.expression.arrays[use.index].loaded = true;
    }
    if (step.pin != kNone) step.pin = keep_scalar(step.pin);
    new_steps[i] = static_cast<int>(part.directions.size());
    part.expression.steps.push_back(std::move(step));
    part.directions.push_back(directions[i]);
  }
  for (int i = 0; i < std::ssize(arrays); ++i) {
    const int step = expression.arrays[i].stored;
    if (step == kNone || !roots[step]) continue;
    const int array = keep_array(i);
    part.expression.arrays[array].stored = new_steps[step];
  }
  return part;
}

bool Work::has_reductions() const {
  return std::ranges::any_of(expression.steps, &Expression::Step::reduction);
}

Dims Work::memory_order(AxisSet axes, bool follow_stores) const {
  Dims order;
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    if ((axes & axis_bit(axis)) != 0) order.push_back(axis);
  }
  if (order.size() < 2 || arrays.empty()) return order;
  const auto merit = [&](std::size_t i) {
    return std::tuple(arrays[i].buffer.defined(),
                      count_along(space, axes & varying_axes(arrays[i].strides)),
                      expression.arrays[i].is_stored() == follow_stores);
  };
  std::size_t leader = 0;
  for (std::size_t i = 1; i < arrays.size(); ++i) leader = merit(i) > merit(leader) ? i : leader;
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    const std::int64_t stride = arrays[leader].strides[axis];
    return stride == 0 ? std::numeric_limits<std::int64_t>::max() : stride;
  });
  return order;
}

}  // namespace heddle::tensors
