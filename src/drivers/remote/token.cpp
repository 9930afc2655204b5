#include "drivers/remote/token.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <system_error>

#include "base/fail.h"
#include "base/settings.h"

namespace heddle::drivers::remote {
namespace {

/// More than any token and no more, as the path may be a device that never ends.
std::string start_of_file(const std::string& path, std::string_view origin) {
  std::string text(4 << 10, '\0');
  std::ifstream file(path, std::ios::binary);
  if (file) file.read(text.data(), std::ssize(text));
  // The path is not shown, as it may be the token, given here by mistake.
  if (!file.is_open() || file.bad())
    fail<IoError>("cannot read {}: {}", origin, std::generic_category().message(errno));
  text.resize(file.gcount());
  return text;
}

}  // namespace

std::string checked_token(std::string_view text, std::string_view origin) {
  constexpr std::size_t kShortest = 16;
  constexpr std::size_t kLongest = 1024;
  constexpr std::string_view kSpace = " \t\r\n";
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  HEDDLE_REQUIRE(
      text.size() >= kShortest && text.size() <= kLongest &&
          std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; }),
      "{} must be one word of {} to {} ASCII characters; `openssl rand -hex 32` makes one", origin,
      kShortest, kLongest);
  return std::string(text);
}

std::string find_token(const std::string& file) {
  const auto from_file = [](const std::string& path, std::string_view origin) {
    return checked_token(start_of_file(path, origin), "the token in " + path);
  };
  if (!file.empty()) return from_file(file, "the token's file");
  const auto token = setting("HEDDLE_REMOTE_TOKEN");
  const auto path = setting("HEDDLE_REMOTE_TOKEN_FILE");
  HEDDLE_REQUIRE(token || path,
                 "a token is needed; set HEDDLE_REMOTE_TOKEN_FILE or HEDDLE_REMOTE_TOKEN, the same "
                 "for the worker and its clients");
  HEDDLE_REQUIRE(!token || !path,
                 "HEDDLE_REMOTE_TOKEN and HEDDLE_REMOTE_TOKEN_FILE are both set; unset one");
  return token ? checked_token(*token, "HEDDLE_REMOTE_TOKEN")
               : from_file(*path, "the file that HEDDLE_REMOTE_TOKEN_FILE names");
}

bool same_token(std::string_view a, std::string_view b) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    if (!SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data()))
      fail<InternalError>("OpenSSL has no SHA-256");
    return bytes;
  };
  return CRYPTO_memcmp(digest(a).data(), digest(b).data(), SHA256_DIGEST_LENGTH) == 0;
}

}  // namespace heddle::drivers::remote
