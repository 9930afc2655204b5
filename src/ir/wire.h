// Numbers and text as bytes, for another process to read. Every integer is a zigzag LEB128, and a
// text or a list is its length and then its content.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace heddle::ir {

class Writer {
 public:
  /// Appends integers, bools, enumerators and texts.
  template <class... Values>
  Writer& operator()(const Values&... values) {
    (put(values), ...);
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <class Value>
  void put(const Value& value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      put_number(static_cast<std::int64_t>(value));
    } else {
      put_text(value);
    }
  }
  void put_number(std::int64_t number);
  void put_text(std::string_view text);

  std::string bytes_;
};

/// Reads what a `Writer` wrote, and trusts none of it: whatever is cut short or out of range throws
/// `ValueError`. The bytes must outlive it.
class Reader {
 public:
  /// `subject` opens each message.
  Reader(const char* subject, std::string_view bytes) : subject_(subject), rest_(bytes) {}

  /// `what` names the number in the message.
  std::int64_t number(const char* what, std::int64_t low, std::int64_t high);
  /// Any value of the type.
  template <class Integer>
  Integer number() {
    using Limits =
        std::numeric_limits<std::conditional_t<sizeof(Integer) == 8, long long, Integer>>;
    return static_cast<Integer>(number("a number", Limits::min(), Limits::max()));
  }
  template <class Enum>
  Enum choice(const char* what, Enum last) {
    return static_cast<Enum>(number(what, 0, static_cast<std::int64_t>(last)));
  }
  /// The length of a list whose entries take a byte or more each.
  std::size_t length(const char* what, std::int64_t most = std::numeric_limits<int>::max());
  std::string_view text(std::int64_t most = std::numeric_limits<int>::max());
  /// Throws unless all has been read.
  void end() const;

  std::size_t remaining() const { return rest_.size(); }

 private:
  const char* subject_;
  std::string_view rest_;
};

}  // namespace heddle::ir
