// Functions of traced values: arithmetic, conversions and vectors.
#pragma once

#include <vector>

#include <heddle/kernel/value.h>

namespace heddle::kernel {

/// How a reduction combines values. The order is unspecified.
enum class Combine : std::uint8_t { add, multiply, min, max, bit_and, bit_or, bit_xor };

namespace detail {

Handle select(const Input& condition, const Input& if_true, const Input& if_false,
              std::optional<Type> type);
Handle cast(const Input& input, DType dtype);
Handle bitcast(const Input& input, Type type);
Handle splat(const Input& input, int lanes);
Handle pick_lanes(const Input& input, const std::vector<int>& lanes);
Handle reduce_lanes(const Input& input, Combine how);
Value replace_lane(const Input& vector, int index, const Input& scalar);

template <class T, class... X>
Val<T> call(std::string_view operation, Location where, const X&... x) {
  return Val<T>(apply(operation, {Operand<T>(x, where)...}));
}

}  // namespace detail

template <class T>
Val<T> abs(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("abs", at, x);
}
template <class T>
Val<T> floor(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("floor", at, x);
}
template <class T>
Val<T> ceil(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("ceil", at, x);
}
/// Ties go to even.
template <class T>
Val<T> round(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("round", at, x);
}

/// Of a NaN and a number, `min` and `max` give the number.
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto min(const A& a, const B& b, Location at = {}) {
  return detail::call<detail::Common<A, B>>("min", at, a, b);
}
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto max(const A& a, const B& b, Location at = {}) {
  return detail::call<detail::Common<A, B>>("max", at, a, b);
}
/// `a * b + c`, rounded once.
template <class A, class B, class C>
  requires(Traced<A> || Traced<B> || Traced<C>)
auto fma(const A& a, const B& b, const C& c, Location at = {}) {
  return detail::call<detail::Common<A, B, C>>("fma", at, a, b, c);
}

/// Both sides are evaluated: guard a read with `if_` or `load_or`.
template <class M, class A, class B>
auto select(const Expression<M>& condition, const A& if_true, const B& if_false, Location at = {}) {
  using Sides = detail::Common<A, B>;
  using T =
      std::conditional_t<Element<Sides> && !Element<M>,
                         detail::WithElement<M, std::conditional_t<Element<Sides>, Sides, bool>>,
                         Sides>;
  return Val<T>(detail::select(Operand<>(condition, at), Operand<T>(if_true, at),
                               Operand<T>(if_false, at), detail::Traits<T>::type));
}

/// Converts each lane. Floats round to nearest, and truncate on the way to an integer; a float out
/// of an integer's range gives some value.
template <Element To, class T>
auto cast(const Expression<T>& x, Location at = {}) {
  return Val<detail::WithElement<T, To>>(detail::cast(Operand<>(x, at), dtype_of<To>));
}
inline Value cast(const Operand<>& x, DType dtype) { return Value(detail::cast(x, dtype)); }

/// The same bytes as another type of that size.
template <class To>
Val<To> bitcast(const Operand<>& x) {
  return Val<To>(detail::bitcast(x, *detail::Traits<To>::type));
}
inline Value bitcast(const Operand<>& x, Type type) { return Value(detail::bitcast(x, type)); }

/// The scalar in every lane.
template <int N, Element T>
Val<Vec<T, N>> splat(const Expression<T>& x, Location at = {}) {
  return Val<Vec<T, N>>(detail::splat(Operand<>(x, at), N));
}
inline Value splat(const Operand<>& x, int lanes) { return Value(detail::splat(x, lanes)); }

/// Scalars or vectors of one dtype, end to end. They must have a power of two lanes in all.
Value concatenate(const std::vector<Value>& parts, Location at = {});

/// A vector of these scalars: `make_vector<float>({x, y, 0, 1})`.
template <Element T, int N>
// NOLINTNEXTLINE(modernize-avoid-c-arrays): only an array's length is deduced from a list.
Val<Vec<T, N>> make_vector(const Assigned<T> (&lanes)[N]) {
  std::vector<Value> parts;
  parts.reserve(N);
  for (const Assigned<T>& part : lanes) parts.emplace_back(detail::convert(part, dtype_of<T>));
  return Val<Vec<T, N>>(concatenate(parts, lanes[0].where));
}

/// 0, 1, ... `lanes - 1`.
Value iota(DType dtype, int lanes, Location at = {});

template <class T>
auto lane(const Expression<T>& x, int index, Location at = {}) {
  return Val<detail::ScalarOf<T>>(detail::pick_lanes(Operand<>(x, at), {index}));
}
/// `x` with `scalar` in place of that lane.
template <class T>
Val<T> with_lane(const Expression<T>& x, int index, const Operand<>& scalar) {
  return Val<T>(detail::replace_lane(Operand<>(x, scalar.where), index, scalar));
}
/// A vector of the given lanes of `x`, in that order.
inline Value pick_lanes(const Operand<>& x, const std::vector<int>& lanes) {
  return Value(detail::pick_lanes(x, lanes));
}
/// `count` lanes: `first`, `first + step` and so on.
Value slice_lanes(const Operand<>& x, int first, int count, int step = 1);

template <class T>
auto reduce_lanes(const Expression<T>& x, Combine how = Combine::add, Location at = {}) {
  return Val<detail::ScalarOf<T>>(detail::reduce_lanes(Operand<>(x, at), how));
}

}  // namespace heddle::kernel
