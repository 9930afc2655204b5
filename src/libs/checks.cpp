#include "libs/checks.h"

#include <algorithm>

#include "base/fail.h"
#include "base/one_of.h"

namespace heddle::libs {
namespace {

bool may_overlap_itself(const View& view) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.size(axis) == 0) return false;
    if (view.size(axis) > 1) axes.emplace_back(view.stride(axis), view.size(axis));
  }
  std::ranges::sort(axes);
  std::int64_t span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < span) return true;
    span += stride * (size - 1);
  }
  return false;
}

bool is_same(const View& a, const View& b) {
  // Ranges of one length start together if their first elements overlap.
  return a.dtype() == b.dtype() && a.shape() == b.shape() && a.strides() == b.strides() &&
         a.buffer().slice(0, 1).overlaps(b.buffer().slice(0, 1));
}

}  // namespace

void Checks::present(std::string_view name, const View& view) const {
  HEDDLE_REQUIRE(view.defined(), "{}: {} is missing", operation_, name);
  HEDDLE_REQUIRE(!view.buffer().defined() || view.buffer().device() == device_,
                 "{}: {} is on {} but the stream is on {}; copy it there first", operation_, name,
                 view.buffer().device().name(), device_.name());
}

void Checks::reals(std::string_view name, const View& view) const {
  present(name, view);
  HEDDLE_REQUIRE(!is_complex(view.dtype()), "{}: {} cannot hold {}; pass a view of the real parts",
                 operation_, name, view.dtype());
}

void Checks::array(std::string_view name, const View& view, const Shape& shape,
                   std::initializer_list<DType> dtypes) const {
  present(name, view);
  if (!std::ranges::equal(shape, view.shape(), [](std::int64_t wanted, std::int64_t size) {
        return wanted == kAny || wanted == size;
      })) {
    std::vector<std::string> sizes;
    for (const std::int64_t size : shape)
      sizes.push_back(size == kAny ? "any" : std::to_string(size));
    fail("{}: {} has shape {}, and must have [{}]", operation_, name, to_string(view.shape()),
         fmt::join(sizes, ", "));
  }
  HEDDLE_REQUIRE(std::ranges::count(dtypes, view.dtype()) > 0, "{}: {} holds {}, and must hold {}",
                 operation_, name, view.dtype(), one_of(dtypes));
}

void Checks::numbers(std::string_view name, const View& view, const Shape& shape) const {
  reals(name, view);
  array(name, view, shape, {view.dtype()});
  HEDDLE_REQUIRE(!is_floating(view.dtype()) || size_of(view.dtype()) > 1,
                 "{}: {} holds {}, which has no arithmetic; convert it", operation_, name,
                 view.dtype());
}

int Checks::axis(const View& view, int axis) const {
  if (axis < -view.rank() || axis >= view.rank())
    fail<IndexError>("{}: the shape {} has no axis {}", operation_, to_string(view.shape()), axis);
  return axis < 0 ? axis + view.rank() : axis;
}

void Checks::writable(std::string_view name, const View& out,
                      std::initializer_list<const View*> inputs, const View& in_place) const {
  if (!out.defined()) return;
  HEDDLE_REQUIRE(!may_overlap_itself(out),
                 "{}: the elements of {} overlap one another (shape {}, strides {})", operation_,
                 name, to_string(out.shape()), to_string(out.strides()));
  const auto overlaps = [&](const View* input) {
    return input->defined() && out.buffer().overlaps(input->buffer());
  };
  HEDDLE_REQUIRE(
      std::ranges::none_of(inputs, overlaps) && (!overlaps(&in_place) || is_same(out, in_place)),
      "{}: {} overlaps an input; write to other memory", operation_, name);
}

}  // namespace heddle::libs
