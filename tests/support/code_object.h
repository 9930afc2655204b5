// What an AMD code object of one kernel says about itself.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::test {

/// Looks keys up in the metadata, which is MessagePack: a short string is its length and its bytes.
class CodeObject {
 public:
  explicit CodeObject(std::string bytes) : bytes_(std::move(bytes)) {}

  /// One for each time that the key occurs, as those of arguments do.
  std::vector<std::int64_t> numbers(std::string_view key) const {
    std::vector<std::int64_t> all;
    for (const std::string_view rest : after(key)) {
      const std::uint8_t tag = rest[0];
      std::int64_t value = tag < 0x80 ? tag : 0;
      for (int i = 0; tag >= 0xcc && i < 1 << (tag - 0xcc); ++i)
        value = value << 8 | static_cast<std::uint8_t>(rest[1 + i]);
      all.push_back(value);
    }
    return all;
  }
  std::vector<std::string> texts(std::string_view key) const {
    std::vector<std::string> all;
    for (const std::string_view rest : after(key)) {
      all.emplace_back(rest[0] == '\xd9' ? rest.substr(2, static_cast<std::uint8_t>(rest[1]))
                                         : rest.substr(1, rest[0] & 0x1f));
    }
    return all;
  }
  std::int64_t number(std::string_view key) const { return numbers(key).front(); }
  std::string text(std::string_view key) const { return texts(key).front(); }

 private:
  std::vector<std::string_view> after(std::string_view key) const {
    const std::string encoded = static_cast<char>(0xa0 | key.size()) + std::string(key);
    std::vector<std::string_view> places;
    for (auto at = bytes_.find(encoded); at != std::string::npos; at = bytes_.find(encoded, at + 1))
      places.push_back(std::string_view(bytes_).substr(at + encoded.size()));
    if (places.empty()) throw std::runtime_error("the code object has no " + std::string(key));
    return places;
  }

  std::string bytes_;
};

}  // namespace heddle::test
