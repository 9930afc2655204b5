#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace heddle::io {

/// Text from a file or a server, made fit for a one-line message: quoted, short and escaped.
inline std::string quote(std::string_view text) {
  constexpr std::size_t kMaxBytes = 200;
  const std::string escaped = fmt::format("{:?}", text.substr(0, kMaxBytes));
  return "'" + escaped.substr(1, escaped.size() - 2) + (text.size() > kMaxBytes ? "...'" : "'");
}

}  // namespace heddle::io
