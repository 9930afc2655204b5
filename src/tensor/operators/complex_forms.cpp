// The pointwise operators that take complex numbers, each under its real twin's name.
#include <algorithm>
#include <numbers>

#include "tensor/complex_pointwise.h"
#include "tensor/operators/complex_number.h"

namespace heddle::tensors {
namespace complex_math {
namespace {

using Parts = std::span<const kernel::Value>;

template <class Function, class Result, class... Parameters>
Result evaluate(Result (Function::*)(Parameters...) const, Parts parts) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return Function{}(Complex{parts[2 * I], parts[2 * I + 1]}...);
  }(std::index_sequence_for<Parameters...>{});
}

template <class Function>
constexpr ComplexForm form(const char* name, Function /*expression*/) {
  return {
      {name, Typing::promoted, [](Parts p) { return evaluate(&Function::operator(), p).re; }},
      {{name, Typing::promoted, [](Parts p) { return evaluate(&Function::operator(), p).im; }}}};
}

template <class Function>
constexpr ComplexForm real_form(const char* name, Typing typing, Function /*expression*/) {
  return {
      {name, typing, [](Parts p) { return kernel::Value(evaluate(&Function::operator(), p)); }}};
}

template <class Function>
constexpr ComplexForm test(const char* name, Function expression) {
  return real_form(name, Typing::predicate, expression);
}

Complex sign(Z z) {
  const kernel::Value size = hypot(z.re, z.im);
  return choose(size == 0, number(z, 0), {z.re / size, z.im / size});
}

constexpr std::array kComplexForms{
    form("copy", [](Z z) { return z; }),
    form("where", [](Z condition, Z a, Z b) { return choose(condition.re != 0, a, b); }),
    form("masked_fill", [](Z z, Z mask, Z value) { return choose(mask.re != 0, value, z); }),

    form("neg", [](Z z) { return -z; }),
    form("conj_physical", [](Z z) { return Complex{z.re, -z.im}; }),
    form("sgn", [](Z z) { return sign(z); }),
    real_form("abs", Typing::promoted, [](Z z) { return hypot(z.re, z.im); }),
    real_form("angle", Typing::promoted, [](Z z) { return atan2(z.im, z.re); }),

    form("add", [](Z a, Z b) { return a + b; }),
    form("sub", [](Z a, Z b) { return a - b; }),
    form("mul", [](Z a, Z b) { return a * b; }),
    form("div", [](Z a, Z b) { return a / b; }),
    form("add_scaled", [](Z a, Z b, Z alpha) { return a + alpha * b; }),
    form("addcmul", [](Z z, Z a, Z b, Z value) { return z + value * a * b; }),
    form("addcdiv", [](Z z, Z a, Z b, Z value) { return z + value * (a / b); }),
    form("lerp", [](Z start, Z end, Z weight) { return start + weight * (end - start); }),
    form("pow", [](Z a, Z b) { return pow(a, b); }),
    form("square", [](Z z) { return z * z; }),
    form("cube", [](Z z) { return z * z * z; }),
    form("reciprocal", [](Z z) { return number(z, 1) / z; }),
    form("sqrt", [](Z z) { return sqrt(z); }),
    form("rsqrt", [](Z z) { return number(z, 1) / sqrt(z); }),

    form("exp", [](Z z) { return exp(z); }),
    form("exp2", [](Z z) { return exp(z * std::numbers::ln2); }),
    form("expm1", [](Z z) { return expm1(z); }),
    form("log", [](Z z) { return log(z); }),
    form("log2", [](Z z) { return log(z) * std::numbers::log2e; }),
    form("log10", [](Z z) { return log(z) * std::numbers::log10e; }),
    form("log1p", [](Z z) { return log1p(z); }),
    form("logaddexp",
         [](Z a, Z b) {
           const Complex larger = choose(a.re > b.re, a, b);
           return larger + log1p(exp(choose(a.re > b.re, b, a) - larger));
         }),
    form("sigmoid", [](Z z) { return number(z, 1) / (1 + exp(-z)); }),
    form("silu", [](Z z) { return z / (1 + exp(-z)); }),
    form("sin", [](Z z) { return over_i(sinh(times_i(z))); }),
    form("cos", [](Z z) { return cosh(times_i(z)); }),
    form("tan", [](Z z) { return over_i(tanh(times_i(z))); }),
    form("asin", [](Z z) { return asin(z); }),
    form("acos", [](Z z) { return acos(z); }),
    form("atan", [](Z z) { return over_i(atanh(times_i(z))); }),
    form("sinh", [](Z z) { return sinh(z); }),
    form("cosh", [](Z z) { return cosh(z); }),
    form("tanh", [](Z z) { return tanh(z); }),
    form("asinh", [](Z z) { return over_i(asin(times_i(z))); }),
    form("acosh", [](Z z) { return acosh(z); }),
    form("atanh", [](Z z) { return atanh(z); }),

    test("eq", [](Z a, Z b) { return (a.re == b.re) & (a.im == b.im); }),
    test("ne", [](Z a, Z b) { return (a.re != b.re) | (a.im != b.im); }),
    test("isnan", [](Z z) { return isnan(z.re) | isnan(z.im); }),
    test("isinf", [](Z z) { return isinf(z.re) | isinf(z.im); }),
    test("isfinite", [](Z z) { return isfinite(z.re) & isfinite(z.im); }),
    test("logical_not", [](Z z) { return !is_nonzero(z); }),
    test("logical_and", [](Z a, Z b) { return is_nonzero(a) & is_nonzero(b); }),
    test("logical_or", [](Z a, Z b) { return is_nonzero(a) | is_nonzero(b); }),
    test("logical_xor", [](Z a, Z b) { return is_nonzero(a) ^ is_nonzero(b); }),
};

}  // namespace
}  // namespace complex_math

const ComplexForm* find_complex_form(std::string_view name) {
  const auto& forms = complex_math::kComplexForms;
  const auto* found = std::ranges::find_if(forms, [&](auto& f) { return f.real.name == name; });
  return found == forms.end() ? nullptr : found;
}

}  // namespace heddle::tensors
