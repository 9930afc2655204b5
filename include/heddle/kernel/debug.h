// Printing and asserting on the device.
//
// A format has a `{}` for each value, with the options of `std::format`, such as `{:.3f}` or
// `{:#x}`. A vector prints as its lanes. One message takes at most 64 lanes in all.
#pragma once

#include <concepts>

#include <heddle/kernel/value.h>

namespace heddle::kernel {

/// Text, with the place where it was written.
struct Format {
  template <std::convertible_to<std::string_view> Text>
  Format(const Text& text, Location at = {}) : text(text), where(at) {}

  std::string_view text;
  Location where;
};

namespace detail {
void print(const Format& format, std::initializer_list<Input> values);
void assert_that(const Input& condition, const Format& format, std::initializer_list<Input> values);
}  // namespace detail

/// Writes a line to standard output, the next time that the host waits for the stream. A thread's
/// lines keep their order. A stream holds 1 MiB of values between waits, and says if more were
/// lost.
template <class... Values>
void print(const Format& format, const Values&... values) {
  detail::print(format, {Operand<>(values, format.where)...});
}

/// Where the condition is false, the next wait for the stream throws `KernelError` with the line,
/// the thread and the message. The thread goes on; so that it stays within its buffers, a kernel
/// that asserts has its indices checked too.
template <class... Values>
void assert_(const Operand<>& condition, const Format& format, const Values&... values) {
  detail::assert_that(condition, format, {Operand<>(values, format.where)...});
}
inline void assert_(const Operand<>& condition) { detail::assert_that(condition, "", {}); }

}  // namespace heddle::kernel
