// The elementary functions.
#include <numbers>

#include "tensor/operators/declare.h"

namespace heddle::tensors {

using std::numbers::inv_sqrtpi;
using std::numbers::ln2;
using std::numbers::log10e;
using std::numbers::log2e;

constexpr Pointwise reciprocal_op{"reciprocal", Typing::floating, [](X x) { return 1 / x; },
                                  [](Grad grad, Output y) { return -grad * (y * y); }};
constexpr Pointwise sqrt_op{"sqrt", Typing::floating, [](X x) { return sqrt(x); },
                            [](Grad grad, Output y) { return grad / (2 * y); }};
constexpr Pointwise rsqrt_op{"rsqrt", Typing::floating, [](X x) { return rsqrt(x); },
                             [](Grad grad, Output y) { return -0.5 * grad * pow(y, 3); }};

constexpr Pointwise exp_op{"exp", Typing::floating, [](X x) { return exp(x); },
                           [](Grad grad, Output y) { return grad * y; }};
constexpr Pointwise exp2_op{"exp2", Typing::floating, [](X x) { return exp2(x); },
                            [](Grad grad, Output y) { return grad * y * ln2; }};
constexpr Pointwise expm1_op{"expm1", Typing::floating, [](X x) { return expm1(x); },
                             [](Grad grad, Output y) { return grad * (y + 1); }};
constexpr Pointwise log_op{"log", Typing::floating, [](X x) { return log(x); },
                           [](Grad grad, First x) { return grad / x; }};
constexpr Pointwise log2_op{"log2", Typing::floating, [](X x) { return log2(x); },
                            [](Grad grad, First x) { return grad / x * log2e; }};
constexpr Pointwise log10_op{"log10", Typing::floating, [](X x) { return log10(x); },
                             [](Grad grad, First x) { return grad / x * log10e; }};
constexpr Pointwise log1p_op{"log1p", Typing::floating, [](X x) { return log1p(x); },
                             [](Grad grad, First x) { return grad / (x + 1); }};
constexpr Pointwise logaddexp_op{
    "logaddexp", Typing::floating,
    [](X a, X b) { return select((a == b) & isinf(a), a, max(a, b) + log1p(exp(-abs(a - b)))); },
    [](Grad grad, First a, Second b) { return grad * sigmoid(a - b); },
    [](Grad grad, First a, Second b) { return grad * sigmoid(b - a); }};

constexpr Pointwise sin_op{"sin", Typing::floating, [](X x) { return sin(x); },
                           [](Grad grad, First x) { return grad * cos(x); }};
constexpr Pointwise cos_op{"cos", Typing::floating, [](X x) { return cos(x); },
                           [](Grad grad, First x) { return grad * -sin(x); }};
constexpr Pointwise tan_op{"tan", Typing::floating, [](X x) { return tan(x); },
                           [](Grad grad, Output y) { return grad * (1 + y * y); }};
constexpr Pointwise asin_op{"asin", Typing::floating, [](X x) { return asin(x); },
                            [](Grad grad, First x) { return grad * rsqrt(1 - x * x); }};
constexpr Pointwise acos_op{"acos", Typing::floating, [](X x) { return acos(x); },
                            [](Grad grad, First x) { return grad * -rsqrt(1 - x * x); }};
constexpr Pointwise atan_op{"atan", Typing::floating, [](X x) { return atan(x); },
                            [](Grad grad, First x) { return grad / (1 + x * x); }};
constexpr Pointwise atan2_op{"atan2", Typing::floating, [](X y, X x) { return atan2(y, x); },
                             [](Grad grad, First y, Second x) {
                               const Tensor size = x * x + y * y;
                               return grad * x / where(size == 0, 1, size);
                             },
                             [](Grad grad, First y, Second x) {
                               const Tensor size = x * x + y * y;
                               return grad * -y / where(size == 0, 1, size);
                             }};
constexpr Pointwise hypot_op{"hypot", Typing::floating, [](X a, X b) { return hypot(a, b); },
                             [](Grad grad, First a, Output y) { return grad * (a / y); },
                             [](Grad grad, Second b, Output y) { return grad * (b / y); }};

constexpr Pointwise sinh_op{"sinh", Typing::floating, [](X x) { return sinh(x); },
                            [](Grad grad, First x) { return grad * cosh(x); }};
constexpr Pointwise cosh_op{"cosh", Typing::floating, [](X x) { return cosh(x); },
                            [](Grad grad, First x) { return grad * sinh(x); }};
constexpr Pointwise tanh_op{"tanh", Typing::floating, [](X x) { return tanh(x); },
                            [](Grad grad, Output y) { return grad * (1 - y * y); }};
constexpr Pointwise asinh_op{"asinh", Typing::floating, [](X x) { return asinh(x); },
                             [](Grad grad, First x) { return grad * rsqrt(x * x + 1); }};
constexpr Pointwise acosh_op{"acosh", Typing::floating, [](X x) { return acosh(x); },
                             [](Grad grad, First x) {
                               if (!is_complex(x.dtype())) return grad * rsqrt(x * x - 1);
                               return grad * rsqrt(x + 1) * rsqrt(x - 1);  // The right branch.
                             }};
constexpr Pointwise atanh_op{"atanh", Typing::floating, [](X x) { return atanh(x); },
                             [](Grad grad, First x) { return grad / (1 - x * x); }};

constexpr Pointwise erf_op{
    "erf", Typing::floating, [](X x) { return erf(x); },
    [](Grad grad, First x) { return grad * exp(-x * x) * (2 * inv_sqrtpi); }};
constexpr Pointwise erfc_op{
    "erfc", Typing::floating, [](X x) { return erfc(x); },
    [](Grad grad, First x) { return grad * exp(-x * x) * (-2 * inv_sqrtpi); }};

}  // namespace heddle::tensors
