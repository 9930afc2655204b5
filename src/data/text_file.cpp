#include "data/text_file.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>

#include "io/quote.h"

namespace heddle::data {
namespace {

using namespace std::string_view_literals;

// A smaller file is read, so that saving over it does not harm a run.
constexpr std::uintmax_t kMostBytesRead = 64 << 20;

struct Signature {
  std::string_view bytes;
  const char* meaning;
};

// UTF-32's little-endian mark starts with UTF-16's.
constexpr std::array<Signature, 5> kByteOrderMarks{{{"\xEF\xBB\xBF", "UTF-8"},
                                                    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                    {"\xFF\xFE", "UTF-16LE"},
                                                    {"\xFE\xFF", "UTF-16BE"}}};

constexpr std::array<Signature, 6> kOtherFormats{
    {{"\x1F\x8B", "compressed with gzip; unpack it first"},
     {"\x28\xB5\x2F\xFD", "compressed with Zstandard; unpack it first"},
     {"PK\x03\x04", "a workbook or a zip archive; export or unpack it first"},
     {"\xD0\xCF\x11\xE0", "a workbook; export it as CSV"},
     {"PAR1\x15", "Parquet; convert it first"},
     {"version https://git-lfs", "only a Git LFS pointer; run `git lfs pull`"}}};

}  // namespace

TextFile::TextFile(std::string path, const std::optional<std::string>& encoding)
    : path_(std::move(path)) {
  std::error_code is_no_file;
  if (std::filesystem::file_size(path_, is_no_file) > kMostBytesRead && !is_no_file) {
    mapping_.emplace(path_);
    text_ = {reinterpret_cast<const char*>(mapping_->data()), mapping_->size()};
  } else {
    text_ = content_ = read_file(path_);
  }
  const auto starts = [&](const Signature& signature) {
    return text_.starts_with(signature.bytes);
  };
  if (const auto* other = std::ranges::find_if(kOtherFormats, starts); other != kOtherFormats.end())
    fail("{}: the file is {}", path_, other->meaning);

  const auto* mark = std::ranges::find_if(kByteOrderMarks, starts);
  if (mark != kByteOrderMarks.end()) text_.remove_prefix(mark->bytes.size());
  const std::string stored = mark != kByteOrderMarks.end() ? mark->meaning : encoding.value_or("");
  if (!stored.empty() && stored != "UTF-8") convert_from(stored);

  if (const std::size_t null = text_.find('\0'); null != std::string_view::npos)
    refuse(line_at(null), "there is a null byte; remove it, or if this is UTF-16, save as UTF-8");
  if (const std::size_t valid = valid_utf8_bytes(text_); valid < text_.size()) {
    refuse(line_at(valid), "the byte {:#x} is not UTF-8; save as UTF-8{}",
           static_cast<unsigned char>(text_[valid]), encoding ? ", or give its encoding" : "");
  }
  if (text_.ends_with('\x1A')) text_.remove_suffix(1);  // The end of a file that `copy` has joined.
}

void TextFile::convert_from(const std::string& encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  HEDDLE_REQUIRE(reinterpret_cast<std::intptr_t>(opened) != -1,
                 "{}: the encoding {} is unknown; `iconv -l` lists them", path_,
                 io::quote(encoding));
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string converted;
  std::array<char, 1 << 16> piece{};
  char* input = const_cast<char*>(text_.data());
  std::size_t left = text_.size();
  bool is_valid = true;
  // The last call, with no input, gives a character that was held back for a possible accent.
  for (bool is_last = false; is_valid && !is_last;) {
    is_last = left == 0;
    char* output = piece.data();
    std::size_t room = piece.size();
    const std::size_t result = iconv(opened, is_last ? nullptr : &input, &left, &output, &room);
    is_valid = result != static_cast<std::size_t>(-1) || errno == E2BIG;
    converted.append(piece.data(), output);
  }
  text_ = content_ = std::move(converted);
  mapping_.reset();
  if (!is_valid) refuse(line_at(text_.size()), "the text is not valid {}", encoding);
}

std::string_view TextFile::take_line(Place& place) const {
  const std::string_view rest = text_.substr(place.offset);
  const auto* end = std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
  const std::size_t length = end - rest.begin();
  place.offset += std::min(rest.size(), length + (rest.substr(length).starts_with("\r\n") ? 2 : 1));
  ++place.line;
  return rest.substr(0, length);
}

std::string TextFile::name_line(std::int64_t line) const {
  return fmt::format("line {} of {}", line, path_);
}

std::int64_t TextFile::line_at(std::size_t offset) const {
  std::int64_t line = 1;
  for (std::size_t i = 0; i < offset; ++i)
    line += text_[i] == '\n' || (text_[i] == '\r' && text_.substr(i, 2) != "\r\n") ? 1 : 0;
  return line;
}

std::size_t valid_utf8_bytes(std::string_view bytes) {
  const auto* start = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  std::size_t valid = 0;
  while (valid < bytes.size()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length =
        start[valid] < 0x80 ? 1 : utf8proc_iterate(start + valid, bytes.size() - valid, &character);
    if (length < 0) break;
    valid += length;
  }
  return valid;
}

std::string_view trimmed(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace heddle::data
