// Rounding that gradients pass through, with the learned step size of Esser et al. (LSQ).
#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/operators/quantized.h"

namespace heddle {

using namespace tensors;

namespace {

/// For a `scale` that broadcasts to `x`.
Tensor round_to_steps(const Tensor& x, const Tensor& scale, std::pair<int, int> range,
                      double gradient_factor) {
  const DType wide = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  // As PyTorch's, which a quotient would differ from at some ties.
  const auto steps_in = [wide](const Tensor& values, const Tensor& step) {
    return values.to(wide) * reciprocal(step.to(wide));
  };
  Primitive call("fake_quantize", {x, scale});
  call.save(x);
  call.save(scale);
  const Tensor codes = clamp(round(steps_in(x, scale)), range.first, range.second);
  return call.result((codes * scale.to(wide)).to(x.dtype()), [=](const Backward& back) {
    const Tensor steps = steps_in(back.saved(0), back.saved(1));
    const Tensor nearest = round(steps);
    const Tensor code = clamp(nearest, range.first, range.second);
    const Tensor inside = code == nearest;
    Gradients gradients(2);
    if (back.wants(0)) gradients[0] = where(inside, back.grad(), 0);
    if (back.wants(1))
      gradients[1] = back.grad().to(wide) * where(inside, code - steps, code) * gradient_factor;
    return gradients;
  });
}

}  // namespace

std::pair<int, int> tensors::code_range(const char* operation, int bits, bool is_signed) {
  HEDDLE_REQUIRE(bits >= 2 && bits <= 8, "{}: bits is {}, and must be from 2 to 8", operation,
                 bits);
  const int least = is_signed ? -(1 << (bits - 1)) : 0;
  return {least, least + (1 << bits) - 1};
}

Tensor fake_quantize(const Tensor& x, const Tensor& scale, int bits, bool is_signed,
                     double gradient_factor) {
  const char* name = "fake_quantize";
  const std::pair range = code_range(name, bits, is_signed);
  HEDDLE_REQUIRE(is_floating(x.dtype()) && is_floating(scale.dtype()),
                 "{}: the input and the scale hold {} and {}, and must hold floats", name,
                 x.dtype(), scale.dtype());
  require_same_device(name, x, scale);
  bool fits = scale.dim() <= x.dim();
  for (int axis = -1; fits && axis >= -scale.dim(); --axis) {
    const std::int64_t size = scale.size(axis);
    fits = size == 1 || size == x.size(axis) || (axis == -1 && size > 0 && x.size(-1) % size == 0);
  }
  HEDDLE_REQUIRE(fits, "{}: scales of {} neither broadcast to {} nor cut its last axis into groups",
                 name, to_string(scale.shape()), to_string(x.shape()));
  const std::int64_t groups = scale.dim() > 0 ? scale.size(-1) : 1;
  if (groups == 1 || groups == x.size(-1)) return round_to_steps(x, scale, range, gradient_factor);
  const Tensor grouped = x.unflatten(-1, {groups, x.size(-1) / groups});
  return round_to_steps(grouped, scale.unsqueeze(-1), range, gradient_factor).flatten(-2);
}

}  // namespace heddle
