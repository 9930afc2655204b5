#include "runtime/tuning/placement.h"

#include <algorithm>

namespace heddle::autotune {
namespace {

struct PlacedAxis {
  std::int64_t size;
  std::int64_t step;      ///< In bytes.
  std::int64_t elements;  ///< How many one step passes in row-major order.
};

/// Those that move through memory, the longest step first.
std::vector<PlacedAxis> axes_by_step(const View& view) {
  std::vector<PlacedAxis> axes;
  std::int64_t elements = 1;
  for (int axis = view.rank(); axis-- > 0; elements *= view.size(axis)) {
    if (view.size(axis) > 1 && view.stride(axis) > 0)
      axes.push_back({view.size(axis), view.stride(axis) * size_of(view.dtype()), elements});
  }
  std::ranges::sort(axes, std::greater(), &PlacedAxis::step);
  return axes;
}

}  // namespace

void Placement::for_each_run(const std::function<bool(std::int64_t, std::int64_t)>& visit) const {
  if (element_count(view.shape()) == 0) return;
  std::vector<PlacedAxis> axes = axes_by_step(view);
  std::int64_t run = size_of(view.dtype());
  for (; !axes.empty() && axes.back().step == run; axes.pop_back()) run *= axes.back().size;
  std::vector<std::int64_t> position(axes.size());
  for (std::int64_t at = start; visit(at, at + run);) {
    auto axis = std::ssize(axes) - 1;
    for (; axis >= 0 && ++position[axis] == axes[axis].size; --axis) {
      position[axis] = 0;
      at -= axes[axis].step * (axes[axis].size - 1);
    }
    if (axis < 0) return;
    at += axes[axis].step;
  }
}

std::int64_t Placement::element_at(std::int64_t at) const {
  std::int64_t element = 0;
  for (const PlacedAxis& axis : axes_by_step(view)) {
    const std::int64_t position = std::min((at - start) / axis.step, axis.size - 1);
    at -= position * axis.step;
    element += position * axis.elements;
  }
  return element;
}

}  // namespace heddle::autotune
