// Operators that exist only to explain, in a compile error, why they cannot be used.
#pragma once

#include <heddle/kernel/traits.h>

namespace heddle::kernel {

template <class T>
class Val;

namespace detail {

template <class A, class B>
struct Mismatch {
  static_assert(!Unmixable<A, B>,
                "these traced types do not mix: only signed integers widen by themselves, so "
                "convert one of them with cast<T>");
};

/// Whether `a += b` would change a `Val`, or give a host number a traced value.
template <class A, class B>
concept Unchangeable =
    (Traced<A> && std::is_base_of_v<Val<TracedType<A>>, A>) || (Element<A> && Traced<B>);

template <class A, class B>
struct NeedsVar {
  static_assert(
      !Unchangeable<A, B>,
      "only a Var, or x[i] of an InOut or Out, can change on the device: a Val, `auto v = "
      "x[i]` and a host number cannot, so declare a Var");
};

}  // namespace detail

template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator+(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator-(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator*(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator/(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator%(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator&(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator|(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator^(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator==(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator!=(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator<(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator<=(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator>(const Expression<A>&, const Expression<B>&);
template <class A, detail::Unmixable<A> B>
detail::Mismatch<A, B> operator>=(const Expression<A>&, const Expression<B>&);

template <class A, class B>
  requires detail::Unchangeable<A, B>
detail::NeedsVar<A, B> operator+=(A&, const B&);
template <class A, class B>
  requires detail::Unchangeable<A, B>
detail::NeedsVar<A, B> operator-=(A&, const B&);
template <class A, class B>
  requires detail::Unchangeable<A, B>
detail::NeedsVar<A, B> operator*=(A&, const B&);
template <class A, class B>
  requires detail::Unchangeable<A, B>
detail::NeedsVar<A, B> operator/=(A&, const B&);

}  // namespace heddle::kernel
