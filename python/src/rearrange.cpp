// The operators that put elements in other places.
#include <algorithm>

#include "operators.h"

namespace heddle::python {
namespace {

PadMode to_pad_mode(std::string_view name) {
  if (name == "constant") return PadMode::constant;
  if (name == "reflect") return PadMode::reflect;
  if (name == "replicate") return PadMode::replicate;
  if (name == "circular") return PadMode::circular;
  throw ValueError("pad: the mode is '" + std::string(name) +
                   "', and must be constant, reflect, replicate or circular");
}

/// A method that takes its integers one by one too.
template <class Function>
void bind_spread(Operators& bind, const char* name, Function function) {
  bind.tensor.def(name, [function](Self x, const nb::args& given) {
    const Shape numbers = to_shape(given);
    return without_gil([&] { return function(x, numbers); });
  });
}

}  // namespace

void bind_rearranging(Operators& bind) {
  for (const char* name : {"cat", "concat"}) bind.function(name, cat, "tensors"_a, "dim"_a = 0);
  bind.function("stack", stack, "tensors"_a, "dim"_a = 0);
  bind.layer(
      "pad",
      [](Self x, const Shape& widths, std::string_view mode, const std::optional<Scalar>& value) {
        return pad(x, widths, to_pad_mode(mode), value.value_or(0));
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none());
  bind.both("flip", [](Self x, const Axes& axes) { return flip(x, axes.dims); }, "dims"_a);
  bind_spread(bind, "flip", [](Self x, const Shape& axes) {
    Dims dims;
    for (const std::int64_t axis : axes)
      dims.push_back(static_cast<int>(std::clamp<std::int64_t>(axis, INT_MIN, INT_MAX)));
    return flip(x, dims);
  });
  bind.both(
      "roll",
      [](Self x, std::int64_t shift, const Axes& axes) { return roll(x, {shift}, axes.dims); },
      "shifts"_a, "dims"_a = nb::none());
  bind.both(
      "roll",
      [](Self x, const Shape& shifts, const Axes& axes) { return roll(x, shifts, axes.dims); },
      "shifts"_a, "dims"_a = nb::none());
  bind.method("repeat", repeat, "repeats"_a);
  bind_spread(bind, "repeat", repeat);
  bind.both("tile", tile, "dims"_a);
  bind_spread(bind, "tile", tile);
  bind.both("repeat_interleave", repeat_interleave, "repeats"_a.noconvert(), "dim"_a = nb::none());
  const auto diagonal = "diagonal"_a = 0;
  bind.both("tril", tril, diagonal);
  bind.method("tril_", tril_, diagonal);
  bind.both("triu", triu, diagonal);
  bind.method("triu_", triu_, diagonal);
  bind.both("diag", diag, diagonal);
}

}  // namespace heddle::python
