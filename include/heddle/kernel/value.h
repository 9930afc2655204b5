// Traced values, variables and their operators.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <heddle/kernel/mistakes.h>
#include <heddle/kernel/traits.h>

namespace heddle::kernel {

namespace detail {

/// Names a value, a variable or some memory of the kernel being traced.
struct Handle {
  std::uint64_t trace = 0;
  std::int32_t id = -1;
};

/// A value or a host number, with the place where it was written.
struct Input {
  enum class Form : std::uint8_t { absent, traced, integer, real };

  Form form = Form::absent;
  Handle handle{};
  DType host_type = DType::i32;
  std::int64_t integer = 0;
  double real = 0;
  Location where;
};

/// The value itself, or what the variable holds now.
Handle read(Handle handle, Location where);
Type type_of(Handle handle);
/// Converts as operators do. Without a type, a host number keeps its own.
Handle convert(const Input& input, std::optional<Type> type);
/// Traces the lane-by-lane operation of that name, on its inputs brought to one type. A shift has
/// the type that `Shifted` describes.
Handle apply(std::string_view operation, std::initializer_list<Input> inputs);
Handle logical_not(const Input& input);
Handle make_variable(const Input& initial, std::optional<Type> type);
void assign(Handle variable, const Input& value);

}  // namespace detail

/// Whatever can stand where a `T` is needed. Being converted to this is how an operator learns its
/// source line.
template <class T = Dynamic>
struct Operand : detail::Input {
  /// No operand, for optional ones.
  Operand() = default;

  template <class U>
    requires(detail::converts<U, T>())
  Operand(const Expression<U>& value, Location at = {})
      : Input{.form = Form::traced, .handle = detail::read(value.handle(), at), .where = at} {}

  template <Element Host>
    requires(detail::takes_host<Host, T>())
  Operand(Host number, Location at = {}) : Input{.host_type = dtype_of<Host>, .where = at} {
    if constexpr (std::is_integral_v<Host>) {
      form = Form::integer;
      integer = static_cast<std::int64_t>(number);  // NOLINT(bugprone-signed-char-misuse)
    } else {
      form = Form::real;
      real = number;
    }
  }

  // These two are here for their messages.
  template <class U>
    requires detail::Unmixable<U, T>
  Operand(const Expression<U>& /*value*/, Location /*at*/ = {}) {
    detail::Mismatch<U, T>();
  }
  template <Element Host>
    requires(!detail::takes_host<Host, T>())
  Operand(Host /*number*/, Location /*at*/ = {}) {
    static_assert(detail::takes_host<Host, T>(),
                  "a host float cannot become a traced integer: write an integer, or cast the "
                  "traced value to a float");
  }
};

/// What can be assigned to a variable or an element of type `T`: an `Operand<T>`, or a `Value`,
/// whose type is checked while tracing.
template <class T>
struct Assigned : Operand<> {
  template <class U>
  Assigned(const Expression<U>& value, Location at = {}) : Operand<>(value, at) {
    static_assert(detail::converts<U, T>() || std::is_same_v<U, Dynamic>,
                  "this value's type is not that of its destination: only signed integers widen by "
                  "themselves, so convert it with cast<T>");
  }
  template <Element Host>
  Assigned(Host number, Location at = {}) : Assigned(Operand<T>(number, at)) {}
  template <class U>
    requires(std::is_same_v<U, T> || std::is_same_v<U, Dynamic>)
  Assigned(const Operand<U>& operand) {
    static_cast<detail::Input&>(*this) = operand;
  }
};

namespace detail {

template <class A, class C>
auto shift(std::string_view operation, const Operand<>& value, const Operand<>& count) {
  return Val<Shifted<A, C>>(apply(operation, {value, count}));
}

}  // namespace detail

/// What `Val`, `Var` and elements share. The operators work lane by lane and evaluate every
/// operand. Integers wrap, and integer division truncates.
template <class T>
class Expression {
  using In = const Operand<T>&;
  using Mask = Val<detail::WithElement<T, bool>>;

  /// An operand of exactly this type.
  struct Own : Operand<> {
    Own(const Expression& value, Location at = {}) : Operand<>(value, at) {}
  };

 public:
  Type type() const { return detail::type_of(handle_); }
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
  detail::Handle handle() const { return handle_; }

  template <class Never = void>
  explicit operator bool() const {
    static_assert(!std::is_void_v<Never>,
                  "a traced value is not known while the kernel is built: use if_ in place of if, "
                  "select in place of ?:, and & or | in place of && or ||");
    return false;
  }

  friend Val<T> operator+(In a, In b) { return Val<T>(detail::apply("add", {a, b})); }
  friend Val<T> operator-(In a, In b) { return Val<T>(detail::apply("subtract", {a, b})); }
  friend Val<T> operator*(In a, In b) { return Val<T>(detail::apply("multiply", {a, b})); }
  friend Val<T> operator/(In a, In b) { return Val<T>(detail::apply("divide", {a, b})); }
  friend Val<T> operator%(In a, In b) { return Val<T>(detail::apply("remainder", {a, b})); }
  friend Val<T> operator&(In a, In b) { return Val<T>(detail::apply("bit_and", {a, b})); }
  friend Val<T> operator|(In a, In b) { return Val<T>(detail::apply("bit_or", {a, b})); }
  friend Val<T> operator^(In a, In b) { return Val<T>(detail::apply("bit_xor", {a, b})); }
  // A shift has the type of its left side, and takes any integer as its count, modulo the width.
  template <detail::ShiftCount C>
  friend auto operator<<(const Own& a, const C& count) {
    return detail::shift<Expression, C>("shift_left", a, {count, a.where});
  }
  template <detail::ShiftCount C>
  friend auto operator>>(const Own& a, const C& count) {
    return detail::shift<Expression, C>("shift_right", a, {count, a.where});
  }
  template <std::integral Host>
  friend auto operator<<(Host a, const Own& count) {
    return detail::shift<Host, Expression>("shift_left", {a, count.where}, count);
  }
  template <std::integral Host>
  friend auto operator>>(Host a, const Own& count) {
    return detail::shift<Host, Expression>("shift_right", {a, count.where}, count);
  }
  friend Val<T> operator-(In a) { return Val<T>(detail::apply("negate", {a})); }
  friend Val<T> operator~(In a) { return Val<T>(detail::apply("bit_not", {a})); }
  // A member, or the built-in `!` on `operator bool` would match as well.
  Mask operator!() const { return Mask(detail::logical_not(Operand<T>(*this))); }
  friend Mask operator==(In a, In b) { return Mask(detail::apply("equal", {a, b})); }
  friend Mask operator!=(In a, In b) { return Mask(detail::apply("not_equal", {a, b})); }
  friend Mask operator<(In a, In b) { return Mask(detail::apply("less", {a, b})); }
  friend Mask operator<=(In a, In b) { return Mask(detail::apply("less_equal", {a, b})); }
  friend Mask operator>(In a, In b) { return Mask(detail::apply("less", {b, a})); }
  friend Mask operator>=(In a, In b) { return Mask(detail::apply("less_equal", {b, a})); }

 protected:
  explicit Expression(detail::Handle handle) : handle_(handle) {}

 private:
  detail::Handle handle_;
};

/// An immutable device value. It can be used only within the kernel and the branch that made it.
template <class T>
class Val : public Expression<T> {
 public:
  explicit Val(detail::Handle handle) : Expression<T>(handle) {}

  /// Takes a snapshot of a variable. From a `Value`, it is explicit and checks the type.
  template <class U>
    requires(detail::converts<U, T>() || std::is_same_v<U, Dynamic>)
  explicit(!detail::converts<U, T>()) Val(const Expression<U>& value, Location where = {})
      : Val(detail::convert(Operand<>(value, where), detail::Traits<T>::type)) {}

  template <Element Host>
    requires(detail::takes_host<Host, T>())
  Val(Host number, Location where = {})
      : Val(detail::convert(Operand<>(number, where), detail::Traits<T>::type)) {}

  Val(const Val&) = default;
  /// Rebinding a name would not change what the device computes in a loop: use `Var`.
  Val& operator=(const volatile Val&) volatile = delete;
  template <class X>
  void operator=(const X& /*value*/) {  // NOLINT(misc-unconventional-assign-operator)
    static_assert(
        std::is_void_v<X>,
        "a Val cannot be assigned: declare a Var, and write to buffers through InOut or Out");
  }
};

/// A device variable. Assigning writes it, copying makes a new one, and reading takes a snapshot.
template <class T>
class Var : public Expression<T> {
  using In = const Assigned<T>&;

 public:
  /// Zero.
  Var()
    requires(!std::is_same_v<T, Dynamic>)
      : Var(0) {}
  template <class X>
    requires(Traced<X> || Element<X>)
  Var(const X& initial, Location where = {})
      : Expression<T>(detail::make_variable(Assigned<T>(initial, where), detail::Traits<T>::type)) {
  }
  Var(const Var& other)
      : Expression<T>(detail::make_variable(Operand<T>(other), detail::Traits<T>::type)) {}

  Var& operator=(In value) {
    detail::assign(this->handle(), value);
    return *this;
  }
  // Volatile, or any operand could also get here by way of a new variable.
  Var& operator=(const volatile Var& other) {  // NOLINT(misc-unconventional-assign-operator)
    detail::assign(this->handle(), Operand<T>(const_cast<const Var&>(other)));
    return *this;
  }
  Var& operator+=(In value) { return update("add", value); }
  Var& operator-=(In value) { return update("subtract", value); }
  Var& operator*=(In value) { return update("multiply", value); }
  Var& operator/=(In value) { return update("divide", value); }
  Var& operator%=(In value) { return update("remainder", value); }
  Var& operator&=(In value) { return update("bit_and", value); }
  Var& operator|=(In value) { return update("bit_or", value); }
  Var& operator^=(In value) { return update("bit_xor", value); }
  Var& operator<<=(const Operand<>& count) { return update("shift_left", count); }
  Var& operator>>=(const Operand<>& count) { return update("shift_right", count); }
  // With no result, so that there is no question of which value they give.
  void operator++() { *this += 1; }
  void operator++(int) { *this += 1; }
  void operator--() { *this -= 1; }
  void operator--(int) { *this -= 1; }

 private:
  Var& update(std::string_view operation, const Operand<>& value) {
    const Val<Dynamic> next(detail::apply(operation, {Operand<T>(*this, value.where), value}));
    return *this = Assigned<T>(next, value.where);
  }
};

using Value = Val<Dynamic>;
using Variable = Var<Dynamic>;

/// `number` in every lane of `type`. Throws `ValueError` where it does not fit.
inline Value constant(Type type, const Operand<>& number) {
  return Value(detail::convert(number, type));
}

}  // namespace heddle::kernel
