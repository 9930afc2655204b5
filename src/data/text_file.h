// Text files, and places in them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/fail.h"
#include "base/files.h"

namespace heddle::data {

/// The start of a line, which LF, CRLF or CR ends.
struct Place {
  std::size_t offset = 0;
  std::int64_t line = 1;
};

/// A file's text as valid UTF-8, with no byte order mark and no null character.
class TextFile {
 public:
  /// A byte order mark decides the encoding; otherwise `encoding`, or UTF-8 if that is empty. Leave
  /// it out where the user cannot give one.
  explicit TextFile(std::string path, const std::optional<std::string>& encoding = {});

  const std::string& path() const { return path_; }
  std::string_view text() const { return text_; }

  /// The line at `place` without its end. `place` moves to the next.
  std::string_view take_line(Place& place) const;
  /// "line 7 of a.csv".
  std::string name_line(std::int64_t line) const;

  /// Throws `ValueError` with the path and the line.
  template <class... Args>
  [[noreturn]] void refuse(std::int64_t line, fmt::format_string<Args...> format,
                           Args&&... args) const {
    fail("{}: line {}: {}", path_, line, fmt::vformat(format, fmt::make_format_args(args...)));
  }

 private:
  void convert_from(const std::string& encoding);
  std::int64_t line_at(std::size_t offset) const;

  std::string path_;
  std::optional<MappedFile> mapping_;
  std::string content_;
  std::string_view text_;
};

/// How many bytes at its start are valid UTF-8.
std::size_t valid_utf8_bytes(std::string_view bytes);

/// Without the spaces and tabs at its ends.
std::string_view trimmed(std::string_view text);

}  // namespace heddle::data
