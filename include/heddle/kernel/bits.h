// Operations on the bits of integers, lane by lane. Each works in the width of its operand's type,
// signed or not, and gives that type.
#pragma once

#include <heddle/kernel/math.h>

namespace heddle::kernel {

namespace detail {
Handle rotate(const Input& value, const Input& count, bool left);
}  // namespace detail

template <class T>
Val<T> popcount(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("count_ones", at, x);
}
/// The zeros above the highest one: for 0, all the bits.
template <class T>
Val<T> countl_zero(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("leading_zeros", at, x);
}
/// The zeros below the lowest one: for 0, all the bits.
template <class T>
Val<T> countr_zero(const Expression<T>& x, Location at = {}) {
  const Val<T> below = x - 1;
  return popcount(~x & below, at);
}
template <class T>
Val<T> reverse_bits(const Expression<T>& x, Location at = {}) {
  return detail::call<T>("reverse_bits", at, x);
}

/// The count is any integer, taken modulo the width.
template <class T>
Val<T> rotl(const Expression<T>& x, const Operand<>& count) {
  return Val<T>(detail::rotate(Operand<>(x, count.where), count, true));
}
template <class T>
Val<T> rotr(const Expression<T>& x, const Operand<>& count) {
  return Val<T>(detail::rotate(Operand<>(x, count.where), count, false));
}

/// The upper half of the product in twice the width.
template <class A, class B>
  requires(Traced<A> || Traced<B>)
auto multiply_high(const A& a, const B& b, Location at = {}) {
  return detail::call<detail::Common<A, B>>("multiply_high", at, a, b);
}

}  // namespace heddle::kernel
