// Throwing with a formatted message.
#pragma once

#include <fmt/format.h>

#include <heddle/base.h>

template <>
struct fmt::formatter<heddle::DType> : fmt::formatter<fmt::string_view> {
  auto format(heddle::DType dtype, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(heddle::to_string(dtype), context);
  }
};

namespace heddle {

template <class E = ValueError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace heddle

/// Throws `ValueError` unless `condition` holds. A macro, so that the message's arguments cost
/// nothing when it does.
#define HEDDLE_REQUIRE(condition, ...)             \
  do {                                             \
    if (!(condition)) ::heddle::fail(__VA_ARGS__); \
  } while (false)
