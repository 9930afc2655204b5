// Runs of bytes, and reading fields from them without passing their end.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "base/fail.h"

namespace heddle::io {

static_assert(std::endian::native == std::endian::little, "numbers are used as they are stored");

/// Part of a mapped file, or of the heap.
struct Bytes {
  /// New bytes, all of which `fill(char*)` must write.
  template <class Fill>
  static Bytes make(std::int64_t size, const Fill& fill) {
    const std::shared_ptr<char[]> memory = std::make_unique_for_overwrite<char[]>(size);
    fill(memory.get());
    return {{memory.get(), static_cast<std::size_t>(size)}, memory};
  }

  std::int64_t size() const { return std::ssize(view); }
  Bytes part(std::int64_t offset, std::int64_t count) const {
    return {view.substr(offset, count), owner};
  }

  std::string_view view;
  std::shared_ptr<const void> owner;
};

/// A little-endian number at any alignment.
template <class Number>
Number number_at(const void* address) {
  Number number;
  std::memcpy(&number, address, sizeof number);
  return number;
}

template <class Number>
std::string bytes_of_number(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Reads from the front. Throws `ValueError` where too little is left.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  std::int64_t position() const { return static_cast<std::int64_t>(position_); }
  std::string_view rest() const { return bytes_.substr(position_); }

  std::string_view take(std::uint64_t count) {
    HEDDLE_REQUIRE(count <= bytes_.size() - position_,
                   "the file is truncated or damaged: {} bytes should follow offset {}, and {} do",
                   count, position_, bytes_.size() - position_);
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  template <class Number>
  Number read() {
    return number_at<Number>(take(sizeof(Number)).data());
  }

  /// Bytes that follow their count.
  template <class Count>
  std::string_view counted() {
    return take(read<Count>());
  }

 private:
  std::string_view bytes_;
  std::size_t position_ = 0;
};

}  // namespace heddle::io
