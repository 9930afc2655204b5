// The elementary functions, lane by lane, for every floating type. They are within a few units in
// the last place over the whole range, and treat zeros, infinities and NaN as C does. docs/math.md
// has the bounds.
#pragma once

#include <heddle/kernel/math.h>

namespace heddle::kernel {

namespace detail {

/// Traces the function of that name, which is several operations, on its inputs brought to one
/// type.
Handle formula(std::string_view function, std::initializer_list<Input> inputs);

template <class T, class... X>
Val<T> compose(std::string_view function, Location where, const X&... x) {
  return Val<T>(formula(function, {Operand<T>(x, where)...}));
}

}  // namespace detail

template <class T>
Val<T> sqrt(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("sqrt", at, x);
}
template <class T>
Val<T> rsqrt(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("rsqrt", at, x);
}
template <class T>
Val<T> cbrt(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("cbrt", at, x);
}
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto hypot(const A& a, const B& b, Location at = {}) {
  return detail::compose<detail::Common<A, B>>("hypot", at, a, b);
}
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto pow(const A& a, const B& b, Location at = {}) {
  return detail::call<detail::Common<A, B>>("pow", at, a, b);
}

template <class T>
Val<T> exp(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("exp", at, x);
}
template <class T>
Val<T> exp2(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("exp2", at, x);
}
template <class T>
Val<T> expm1(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("expm1", at, x);
}
template <class T>
Val<T> log(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("log", at, x);
}
template <class T>
Val<T> log2(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("log2", at, x);
}
template <class T>
Val<T> log10(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("log10", at, x);
}
template <class T>
Val<T> log1p(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("log1p", at, x);
}

template <class T>
Val<T> sin(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("sin", at, x);
}
template <class T>
Val<T> cos(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("cos", at, x);
}
template <class T>
Val<T> tan(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("tan", at, x);
}
template <class T>
Val<T> asin(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("asin", at, x);
}
template <class T>
Val<T> acos(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("acos", at, x);
}
template <class T>
Val<T> atan(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("atan", at, x);
}
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto atan2(const A& y, const B& x, Location at = {}) {
  return detail::compose<detail::Common<A, B>>("atan2", at, y, x);
}

template <class T>
Val<T> sinh(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("sinh", at, x);
}
template <class T>
Val<T> cosh(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("cosh", at, x);
}
template <class T>
Val<T> tanh(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("tanh", at, x);
}
template <class T>
Val<T> asinh(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("asinh", at, x);
}
template <class T>
Val<T> acosh(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("acosh", at, x);
}
template <class T>
Val<T> atanh(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("atanh", at, x);
}

template <class T>
Val<T> erf(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("erf", at, x);
}
template <class T>
Val<T> erfc(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("erfc", at, x);
}

template <class T>
Val<T> trunc(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("trunc", at, x);
}
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto copysign(const A& size, const B& sign, Location at = {}) {
  return detail::compose<detail::Common<A, B>>("copysign", at, size, sign);
}
template <class T>
auto signbit(const Expression<T>& x, Location at = {}) {
  return Val<detail::WithElement<T, bool>>(detail::formula("signbit", {Operand<T>(x, at)}));
}
template <class T>
auto isnan(const Expression<T>& x, Location at = {}) {
  return Val<detail::WithElement<T, bool>>(detail::formula("isnan", {Operand<T>(x, at)}));
}
template <class T>
auto isinf(const Expression<T>& x, Location at = {}) {
  return Val<detail::WithElement<T, bool>>(detail::formula("isinf", {Operand<T>(x, at)}));
}
template <class T>
auto isfinite(const Expression<T>& x, Location at = {}) {
  return Val<detail::WithElement<T, bool>>(detail::formula("isfinite", {Operand<T>(x, at)}));
}

/// For integers too. A NaN stays a NaN, and `high` wins if it is below `low`.
template <class T, class A, class B>
auto clamp(const Expression<T>& x, const A& low, const B& high, Location at = {}) {
  return detail::compose<detail::Common<Val<T>, A, B>>("clamp", at, x, low, high);
}

/// A GPU's own approximations, of one to three instructions. They are good to about 21 bits (`tanh`
/// to 11) on moderate arguments, and may take subnormal operands and results as zero. An f64 gets
/// the exact function.
namespace fast {

template <class T>
Val<T> sqrt(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::sqrt", at, x);
}
template <class T>
Val<T> rsqrt(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::rsqrt", at, x);
}
template <class T>
Val<T> reciprocal(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::reciprocal", at, x);
}
template <class T>
Val<T> exp(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::exp", at, x);
}
template <class T>
Val<T> exp2(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::exp2", at, x);
}
template <class T>
Val<T> log(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::log", at, x);
}
template <class T>
Val<T> log2(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::log2", at, x);
}
template <class T>
Val<T> sin(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::sin", at, x);
}
template <class T>
Val<T> cos(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::cos", at, x);
}
template <class T>
Val<T> tanh(const Expression<T>& x, Location at = {}) {
  return detail::compose<T>("fast::tanh", at, x);
}
/// For a `b` whose size is from 2^-126 to 2^126.
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto divide(const A& a, const B& b, Location at = {}) {
  return detail::compose<detail::Common<A, B>>("fast::divide", at, a, b);
}
/// For a positive `a`.
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto pow(const A& a, const B& b, Location at = {}) {
  return detail::compose<detail::Common<A, B>>("fast::pow", at, a, b);
}

}  // namespace fast

}  // namespace heddle::kernel
