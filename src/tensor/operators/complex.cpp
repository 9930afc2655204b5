#include <algorithm>

#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/autograd/history.h"
#include "tensor/call.h"
#include "tensor/checks.h"
#include "tensor/pointwise.h"
#include "tensor/promotion.h"

namespace heddle {

using namespace tensors;

namespace {

void require_parts(const char* operation, const Tensor& a, const Tensor& b) {
  HEDDLE_REQUIRE(a.dtype() == b.dtype() && (a.dtype() == DType::f32 || a.dtype() == DType::f64),
                 "{}: the parts hold {} and {}, and must both hold f32 or f64", operation,
                 a.dtype(), b.dtype());
}

Region complex_part(const char* operation, const Tensor& x, int which) {
  HEDDLE_REQUIRE(is_complex(x.dtype()), "{}: the tensor holds {}, which is not complex", operation,
                 x.dtype());
  return region_of(x).part(which);
}

}  // namespace

Tensor complex(const Tensor& real, const Tensor& imag) {
  require_parts("complex", real, imag);
  Primitive call("complex", {real, imag});
  const Tensor out = make_result(queue_of(real), complex_dtype(real.dtype()),
                                 broadcast_shapes("complex", real.shape(), imag.shape()));
  apply_into(heddle::real(out), kCopy, {real});
  apply_into(heddle::imag(out), kCopy, {imag});
  return call.result(out, [](const Backward& back) -> Gradients {
    return {heddle::real(back.grad()), heddle::imag(back.grad())};
  });
}

Tensor polar(const Tensor& given_abs, const Tensor& given_angle) {
  const Tensor abs = autocast("polar", given_abs);
  const Tensor angle = autocast("polar", given_angle);
  require_parts("polar", abs, angle);
  const Composition call("polar", {abs, angle});
  return call.result(complex(abs * cos(angle), abs * sin(angle)));
}

Tensor conj(const Tensor& x) { return is_complex(x.dtype()) ? conj_physical(x) : x; }

Tensor real(const Tensor& x) {
  if (!is_complex(x.dtype())) return x;
  return make_view("real", x, complex_part("real", x, 0),
                   [](const Backward& back) { return back.grad(); });
}

Tensor imag(const Tensor& x) {
  return make_view("imag", x, complex_part("imag", x, 1), [](const Backward& back) {
    return complex(zeros_like(back.grad()), back.grad());
  });
}

Tensor view_as_real(const Tensor& x) {
  Region region = complex_part("view_as_real", x, 0);
  region.shape.push_back(2);
  region.strides.push_back(1);
  return make_view("view_as_real", x, std::move(region), [](const Backward& back) {
    return complex(back.grad().select(-1, 0), back.grad().select(-1, 1));
  });
}

Tensor view_as_complex(const Tensor& input) {
  const Tensor x = autocast("view_as_complex", input);
  require_parts("view_as_complex", x, x);
  HEDDLE_REQUIRE(x.dim() > 0 && x.size(-1) == 2,
                 "view_as_complex: the shape {} does not end with 2", to_string(x.shape()));
  Region region = reinterpreted("view_as_complex", region_of(x), complex_dtype(x.dtype()));
  region.shape.pop_back();
  region.strides.pop_back();
  return make_view("view_as_complex", x, std::move(region),
                   [](const Backward& back) { return view_as_real(back.grad()); });
}

}  // namespace heddle
