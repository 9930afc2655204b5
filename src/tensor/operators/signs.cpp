// Signs and rounding.
#include <numbers>

#include "tensor/operators/declare.h"

namespace heddle::tensors {
namespace {

kernel::Value sign_of(X x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }

}  // namespace

constexpr Pointwise neg_op =
    Pointwise{"neg", Typing::numeric, [](X x) { return -x; }, kMinusOne}.plain();
constexpr Pointwise abs_op = Pointwise{
    "abs", Typing::numeric, [](X x) { return abs(x); },
    [](Grad grad, First x) {
      return grad * conj(sgn(x));
    }}.plain();
constexpr Pointwise sign_op{"sign", Typing::promoted, [](X x) { return sign_of(x); }, kZero};
constexpr Pointwise sgn_op{"sgn", Typing::promoted, [](X x) { return sign_of(x); },
                           [](Grad grad, First x) {
                             if (!is_complex(x.dtype())) return zeros_like(grad);
                             const Tensor across = grad - conj(grad * square(sgn(x)));
                             return where(x == 0, 0, across / (2 * abs(x)));
                           }};
constexpr Pointwise angle_op{
    "angle", Typing::floating,
    [](X x) { return select(x < 0, std::numbers::pi, select(x != x, x, 0)); },
    [](Grad grad, First x) {
      if (!is_complex(x.dtype())) return zeros_like(grad);
      return where(x == 0, 0, grad * std::complex(0.0, -1.0) / x);
    }};
constexpr Pointwise conj_physical_op = Pointwise{
    "conj_physical", Typing::promoted, [](X x) { return x; },
    [](Grad grad) { return conj(grad); }}.plain();
constexpr Pointwise copysign_op =
    Pointwise{"copysign", Typing::floating, [](X size, X sign) { return copysign(size, sign); },
              [](Grad grad, First x, Output y) { return grad * (sign(x) * sign(y)); }, kZero}
        .plain();

constexpr Pointwise floor_op{"floor", Typing::numeric,
                             [](X x) { return is_float(x) ? floor(x) : x; }, kZero};
constexpr Pointwise ceil_op{"ceil", Typing::numeric, [](X x) { return is_float(x) ? ceil(x) : x; },
                            kZero};
constexpr Pointwise round_op{"round", Typing::numeric,
                             [](X x) { return is_float(x) ? round(x) : x; }, kZero};
constexpr Pointwise trunc_op{"trunc", Typing::numeric,
                             [](X x) { return is_float(x) ? trunc(x) : x; }, kZero};
constexpr Pointwise frac_op{"frac", Typing::floating, [](X x) { return x - trunc(x); }, kOne};

}  // namespace heddle::tensors
