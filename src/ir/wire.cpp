#include "ir/wire.h"

#include "base/fail.h"

namespace heddle::ir {

void Writer::put_number(std::int64_t number) {
  std::uint64_t bits = (static_cast<std::uint64_t>(number) << 1) ^ (number < 0 ? ~0ULL : 0);
  for (; bits >= 0x80; bits >>= 7) bytes_ += static_cast<char>(bits | 0x80);
  bytes_ += static_cast<char>(bits);
}

void Writer::put_text(std::string_view text) {
  put_number(std::ssize(text));
  bytes_ += text;
}

std::int64_t Reader::number(const char* what, std::int64_t low, std::int64_t high) {
  std::uint64_t bits = 0;
  for (int shift = 0;; shift += 7) {
    HEDDLE_REQUIRE(!rest_.empty(), "{}: it ends where {} should be", subject_, what);
    const auto byte = static_cast<std::uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    HEDDLE_REQUIRE(shift < 63 || byte <= 1, "{}: {} has more than 64 bits", subject_, what);
    bits |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  const auto value = static_cast<std::int64_t>((bits >> 1) ^ (0 - (bits & 1)));
  HEDDLE_REQUIRE(value >= low && value <= high, "{}: {} is {}, which is not from {} to {}",
                 subject_, what, value, low, high);
  return value;
}

std::size_t Reader::length(const char* what, std::int64_t most) {
  const std::int64_t count = number(what, 0, most);
  HEDDLE_REQUIRE(count <= std::ssize(rest_), "{}: {} is {}, but it ends after {} more bytes",
                 subject_, what, count, rest_.size());
  return count;
}

std::string_view Reader::text(std::int64_t most) {
  const std::size_t size = length("a text's length", most);
  const std::string_view content = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return content;
}

void Reader::end() const {
  HEDDLE_REQUIRE(rest_.empty(), "{}: {} bytes follow its end", subject_, rest_.size());
}

}  // namespace heddle::ir
