#include "libs/views.h"

#include <algorithm>
#include <numeric>

#include "libs/nest.h"

namespace heddle::libs {

Shape resized(Shape shape, int axis, std::int64_t size) {
  shape.at(axis < 0 ? axis + shape.size() : axis) = size;
  return shape;
}

View permuted(const View& view, const SmallVector<int>& order) {
  if (!view.defined()) return view;
  Shape shape;
  Strides strides;
  for (const int axis : order) {
    shape.push_back(view.size(axis));
    strides.push_back(view.stride(axis));
  }
  return {view.buffer(), shape, strides};
}

View moved_last(const View& view, int axis) {
  if (!view.defined()) return view;
  SmallVector<int> order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return permuted(view, order);
}

View with_axis(const View& view, int axis, std::int64_t size) {
  if (!view.defined()) return view;
  Shape shape = view.shape();
  Strides strides = view.strides();
  shape.insert(shape.begin() + axis, size);
  strides.insert(strides.begin() + axis, 0);
  return {view.buffer(), shape, strides};
}

View split_axis(const View& view, int axis, std::int64_t outer, std::int64_t inner) {
  if (!view.defined()) return view;
  Shape shape = resized(view.shape(), axis, inner);
  Strides strides = view.strides();
  shape.insert(shape.begin() + axis, outer);
  strides.insert(strides.begin() + axis, view.stride(axis) * inner);
  return {view.buffer(), shape, strides};
}

View stepped(const View& view, int axis, std::int64_t first, std::int64_t count,
             std::int64_t step) {
  if (!view.defined()) return view;
  const View rest = view.narrow(axis, first, view.size(axis) - first);
  return {rest.buffer(), resized(view.shape(), axis, count),
          resized(view.strides(), axis, view.stride(axis) * (count > 1 ? step : 1))};
}

View seen_as(const View& view, DType dtype) {
  if (!view.defined()) return view;
  Shape shape = view.shape();
  Strides strides = view.strides();
  if (size_of(dtype) < size_of(view.dtype())) {
    for (std::int64_t& stride : strides) stride *= 2;
    shape.push_back(2);
    strides.push_back(1);
  }
  return {view.buffer().reinterpret(dtype), shape, strides};
}

void merge_axes(const SmallVector<View*>& views, int trailing, int fewest) {
  SmallVector<View*> given = views;
  erase_if(given, [](const View* view) { return !view->defined(); });
  std::vector<Strides> strides;
  strides.reserve(given.size());
  for (const View* view : given) strides.push_back(view->strides());
  const Shape& all = given[0]->shape();
  Nest nest = Nest::over({all.begin(), all.end() - trailing}, strides);
  while (std::ssize(nest.loops) < fewest) nest.loops.push_back({1, Strides(given.size())});
  for (std::size_t i = 0; i < given.size(); ++i) {
    Shape shape;
    Strides steps;
    for (const Loop& loop : nest.loops) {
      shape.push_back(loop.size);
      steps.push_back(loop.strides[i]);
    }
    View& view = *given[i];
    shape.insert(shape.end(), view.shape().end() - trailing, view.shape().end());
    steps.insert(steps.end(), view.strides().end() - trailing, view.strides().end());
    view = View(view.buffer(), shape, steps);
  }
}

}  // namespace heddle::libs
