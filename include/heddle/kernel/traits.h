// The element types of traced values, and the rules for mixing them.
#pragma once

#include <concepts>
#include <optional>
#include <type_traits>

#include <heddle/ir.h>

namespace heddle::kernel {

/// Names a vector of `N` lanes, as in `Val<Vec<float, 4>>`.
template <Element T, int N>
struct Vec {};

/// Names a type that is known only when the kernel is traced. The same rules hold, and are checked
/// then, so one piece of code serves every dtype and width.
struct Dynamic {};

template <class T>
class Expression;

namespace detail {

template <class T>
struct Traits {
  using Scalar = T;
  template <class U>
  using With = U;
  static constexpr std::optional<Type> type = Type(dtype_of<T>);
};
template <class T, int N>
struct Traits<Vec<T, N>> {
  using Scalar = T;
  template <class U>
  using With = Vec<U, N>;
  static constexpr std::optional<Type> type = Type(dtype_of<T>, N);
};
template <>
struct Traits<Dynamic> {
  using Scalar = Dynamic;
  template <class U>
  using With = Dynamic;
  static constexpr std::optional<Type> type = std::nullopt;
};

template <class T>
using ScalarOf = typename Traits<T>::Scalar;
/// `T`'s lanes, of the element type `U`.
template <class T, class U>
using WithElement = typename Traits<T>::template With<U>;

/// Whether a traced `From` becomes a `To` without a cast: signed integers widen, and scalars
/// spread.
template <class From, class To>
consteval bool converts() {
  constexpr auto from = Traits<From>::type;
  constexpr auto to = Traits<To>::type;
  if (!to || !from) return !to;
  const bool widens =
      is_signed_integer(from->dtype) && is_signed_integer(to->dtype) && from->dtype < to->dtype;
  // NOLINTNEXTLINE(misc-redundant-expression): the sides are alike only where `To` has one lane.
  return (from->dtype == to->dtype || widens) && (from->lanes == to->lanes || from->lanes == 1);
}

template <class A, class B>
concept Unmixable = !converts<A, B>() && !converts<B, A>();

/// Whether a host number can take the type `To`: a float never becomes an integer.
template <class Host, class To>
consteval bool takes_host() {
  constexpr auto to = Traits<To>::type;
  return !to || is_floating(to->dtype) || !is_floating(dtype_of<Host>);
}

template <class T>
T* traced_type(const Expression<T>*);
void* traced_type(const void*);
/// `T` for a `Val<T>`, a `Var<T>` or an element; void for a host number.
template <class X>
using TracedType = std::remove_pointer_t<decltype(traced_type(static_cast<const X*>(nullptr)))>;

template <class A, class B>
consteval auto* common_pointer() {
  if constexpr (std::is_void_v<A> || std::is_void_v<B>) {
    return static_cast<std::conditional_t<std::is_void_v<A>, B, A>*>(nullptr);
  } else {
    return static_cast<std::conditional_t<converts<A, B>(), B, A>*>(nullptr);
  }
}
template <class A, class B>
using Common2 = std::remove_pointer_t<decltype(common_pointer<A, B>())>;

/// The type that a mix of traced values and host numbers is computed in.
template <class A, class B, class C = B>
struct Mix {
  using Traced = Common2<Common2<TracedType<A>, TracedType<B>>, TracedType<C>>;
  using Result = typename std::conditional_t<std::is_void_v<Traced>, std::common_type<A, B, C>,
                                             std::type_identity<Traced>>::type;
};
template <class A, class B, class C = B>
using Common = typename Mix<A, B, C>::Result;

template <class A, class C>
consteval auto* shifted_pointer() {
  using Left = TracedType<A>;
  using Count = TracedType<C>;
  if constexpr (std::is_void_v<Count> || std::is_same_v<Left, Dynamic>) {
    return static_cast<Left*>(nullptr);
  } else if constexpr (std::is_same_v<Count, Dynamic>) {
    return static_cast<Dynamic*>(nullptr);
  } else if constexpr (std::is_void_v<Left>) {
    using Own = std::conditional_t<sizeof(A) < 4, std::int32_t, A>;
    constexpr bool follows = dtype_of<Own> == DType::i32 && sizeof(ScalarOf<Count>) >= 4;
    using Wide = std::conditional_t<std::is_signed_v<Own>, std::int64_t, std::uint64_t>;
    using Fixed = WithElement<Count, std::conditional_t<sizeof(Own) == 8, Wide, Own>>;
    return static_cast<std::conditional_t<follows, Count, Fixed>*>(nullptr);
  } else {
    using Spread = WithElement<Count, ScalarOf<Left>>;
    return static_cast<std::conditional_t<Element<Count>, Left, Spread>*>(nullptr);
  }
}
/// The type of `A << C`: that of the left side. A host number there keeps its own, so that
/// `1ULL << n` is u64; but an `int` takes that of a count of 32 bits or more.
template <class A, class C>
using Shifted = std::remove_pointer_t<decltype(shifted_pointer<A, C>())>;

template <class X>
concept ShiftCount = std::integral<X> || !std::is_void_v<TracedType<X>>;

}  // namespace detail

/// A `Val`, a `Var` or an element of memory.
template <class X>
concept Traced = !std::is_void_v<detail::TracedType<X>>;

}  // namespace heddle::kernel
