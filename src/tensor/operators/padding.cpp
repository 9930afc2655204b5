#include <heddle/tensor.h>

#include <algorithm>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/parts.h"
#include "tensor/pointwise.h"

namespace heddle {

using namespace tensors;

namespace {

/// What is added before and after one axis.
struct Margins {
  int axis;
  std::int64_t before;
  std::int64_t after;

  Margins added() const {
    return {axis, std::max<std::int64_t>(before, 0), std::max<std::int64_t>(after, 0)};
  }
  Margins reversed() const { return {axis, -before, -after}; }
};

/// The view without what the negative margins remove.
Tensor cropped(const Tensor& x, const Margins& margins) {
  const auto [axis, before, after] = margins.reversed().added();
  HEDDLE_REQUIRE(before <= x.size(axis) - after,
                 "pad: cannot remove {} and {} from an axis of size {}", before, after,
                 x.size(axis));
  return x.narrow(axis, before, x.size(axis) - before - after);
}

Tensor pad_constant(const Tensor& x, const std::vector<Margins>& all, const Scalar& value) {
  Primitive call("pad", {x});
  Tensor kept = x;
  Shape shape = x.shape();
  std::vector<Margins> inverse;
  for (const Margins& margins : all) {
    kept = cropped(kept, margins);
    shape[margins.axis] += margins.before + margins.after;
    inverse.push_back(margins.reversed());
  }
  const Tensor out = full(shape, value, {x.dtype(), x.device()});
  Tensor inside = out;
  for (const Margins& margins : inverse) inside = cropped(inside, margins);
  apply_into(inside, kCopy, {kept});
  return call.result(out, [inverse](const Backward& back) -> Gradients {
    return {pad_constant(back.grad(), inverse, 0)};
  });
}

/// Adds margins that are not negative.
Tensor extend_axis(const Tensor& x, const Margins& margins, PadMode mode) {
  const int axis = margins.axis;
  const std::int64_t size = x.size(axis);
  const auto margin = [&](std::int64_t width, bool is_before) {
    if (width == 0) return x.narrow(axis, 0, 0);
    const bool fits =
        mode == PadMode::replicate ? size > 0 : width <= size - (mode == PadMode::reflect ? 1 : 0);
    HEDDLE_REQUIRE(fits, "pad: an axis of size {} is too short for a width of {} in this mode",
                   size, width);
    if (mode == PadMode::circular) return x.narrow(axis, is_before ? size - width : 0, width);
    if (mode == PadMode::reflect)
      return flip(x.narrow(axis, is_before ? 1 : size - 1 - width, width), {axis});
    Shape shape = x.shape();
    shape[axis] = width;
    return x.narrow(axis, is_before ? 0 : size - 1, 1).expand(shape);
  };
  return cat({margin(margins.before, true), x, margin(margins.after, false)}, axis);
}

/// PyTorch's name for the operator, which autocast goes by.
const char* torch_name(PadMode mode, std::size_t axes) {
  constexpr std::array kReflect{"reflection_pad1d", "reflection_pad2d", "reflection_pad3d"};
  constexpr std::array kReplicate{"replication_pad1d", "replication_pad2d", "replication_pad3d"};
  if (mode == PadMode::circular || axes > kReflect.size()) return "pad";
  return (mode == PadMode::reflect ? kReflect : kReplicate).at(axes - 1);
}

}  // namespace

Tensor pad(const Tensor& x, const Shape& widths, PadMode mode, Scalar value) {
  HEDDLE_REQUIRE(widths.size() % 2 == 0 && std::ssize(widths) <= 2 * x.dim(),
                 "pad: the widths {} are not pairs for the last axes of the shape {}",
                 to_string(widths), to_string(x.shape()));
  for (const std::int64_t width : widths) {
    constexpr std::int64_t kWidest = std::int64_t{1} << 60;  // No sum of sizes overflows.
    HEDDLE_REQUIRE(width > -kWidest && width < kWidest, "pad: the width {} is too large", width);
  }
  std::vector<Margins> all;
  for (int pair = 0; 2 * pair < std::ssize(widths); ++pair)
    all.push_back({x.dim() - 1 - pair, widths[2 * pair], widths[2 * pair + 1]});
  if (mode == PadMode::constant || all.empty()) return pad_constant(x, all, value);
  HEDDLE_REQUIRE(is_exactly(value, 0), "pad: only the constant mode takes a value");

  Tensor out = autocast(torch_name(mode, all.size()), x);
  const Composition call("pad", {out});
  for (const Margins& margins : all) {
    // As in PyTorch, only the circle is made of what is left after cropping.
    out = mode == PadMode::circular ? extend_axis(cropped(out, margins), margins.added(), mode)
                                    : cropped(extend_axis(out, margins.added(), mode), margins);
  }
  return call.result(out.contiguous());
}

}  // namespace heddle
