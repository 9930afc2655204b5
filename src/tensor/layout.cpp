#include "tensor/layout.h"

#include <algorithm>
#include <numeric>

namespace heddle::tensors {
namespace {

/// Unordered where every region is broadcast along one of the two.
std::partial_ordering compare_axes(std::span<const Region> regions, int a, int b) {
  for (const Region& region : regions) {
    if (region.strides[a] == 0 || region.strides[b] == 0) continue;
    if (region.strides[a] != region.strides[b]) return region.strides[a] <=> region.strides[b];
    if (region.shape[a] > region.shape[b]) return std::partial_ordering::greater;
  }
  return std::partial_ordering::unordered;
}

}  // namespace

Strides dense_strides_like(const Region& region) { return dense_strides_like({&region, 1}); }

Strides dense_strides_like(std::span<const Region> regions) {
  const Shape& shape = regions[0].shape;
  if (std::ranges::all_of(regions, &Region::is_contiguous)) return contiguous_strides(shape);
  std::vector<int> order(shape.size());  // The innermost first.
  std::iota(order.rbegin(), order.rend(), 0);
  // An insertion sort, which can step over the axes that are unordered.
  for (int next = 1; next < std::ssize(order); ++next) {
    for (int moving = next, other = next - 1; other >= 0; --other) {
      const std::partial_ordering found = compare_axes(regions, order[other], order[moving]);
      if (found < 0) break;
      if (found > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  Strides strides(order.size());
  std::int64_t step = 1;
  for (const int axis : order) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

}  // namespace heddle::tensors
