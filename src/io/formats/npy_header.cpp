#include "io/formats/npy_header.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/math.h"
#include "io/formats/contents.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

// Only the fields of records make a header longer than version 1 allows.
constexpr std::int64_t kMaxNpyHeaderBytes = 65'535;

constexpr std::pair<std::string_view, DType> kNumpyTypes[] = {
    {"b1", DType::boolean},   {"i1", DType::i8},         {"i2", DType::i16}, {"i4", DType::i32},
    {"i8", DType::i64},       {"u1", DType::u8},         {"u2", DType::u16}, {"u4", DType::u32},
    {"u8", DType::u64},       {"f2", DType::f16},        {"f4", DType::f32}, {"f8", DType::f64},
    {"c8", DType::complex64}, {"c16", DType::complex128}};

/// The few Python literals that a header holds.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) { require(accept(token), quote(token)); }

  void expect_end() {
    skip_spaces();
    require(rest_.empty(), "its end");
  }

  /// Calls `item` for each one up to `close`.
  template <class Item>
  void items(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  /// With any escapes left as they are.
  std::string_view string() {
    skip_spaces();
    require(rest_.starts_with('\'') || rest_.starts_with('"'), "a string");
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    require(end < rest_.size(), "a whole string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    require(accept("False"), "True or False");
    return false;
  }

  std::int64_t size() {
    skip_spaces();
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    require(error == std::errc() && size >= 0, "a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // From Python 2.
    return size;
  }

  /// Passes over a list whose bracket has been read.
  void skip_list() {
    for (int depth = 1; depth > 0;) {
      require(!rest_.empty(), "']'");
      if (rest_[0] == '\'' || rest_[0] == '"') {
        string();
      } else {
        depth += (rest_[0] == '[') - (rest_[0] == ']');
        rest_.remove_prefix(1);
      }
    }
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  void require(bool found, std::string_view wanted) const {
    HEDDLE_REQUIRE(found, "the header has {} in place of {}", quote(rest_.substr(0, 20)), wanted);
  }

  std::string_view rest_;
};

void read_npy_type(Literals& text, NpyHeader& header) {
  if (text.accept("[")) {
    text.skip_list();
    header.type = "record";
    return;
  }
  std::string_view type = text.string();
  header.type = type;
  require_utf8(header.type);
  header.big_endian = type.starts_with('>');
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  for (const auto& [code, dtype] : kNumpyTypes) {
    if (code == type) header.dtype = dtype;
  }
}

void read_npy_fields(Literals text, NpyHeader& header) {
  std::set<std::string_view> keys;
  text.expect("{");
  text.items("}", [&] {
    const std::string_view key = text.string();
    HEDDLE_REQUIRE(keys.insert(key).second, "the header has the key {} twice", quote(key));
    text.expect(":");
    if (key == "descr") {
      read_npy_type(text, header);
    } else if (key == "fortran_order") {
      header.fortran_order = text.boolean();
    } else {
      HEDDLE_REQUIRE(key == "shape", "the header has the unknown key {}", quote(key));
      text.expect("(");
      text.items(")", [&] { header.shape.push_back(text.size()); });
    }
  });
  text.expect_end();
  HEDDLE_REQUIRE(keys.size() == 3, "the header lacks one of 'descr', 'fortran_order' and 'shape'");
  HEDDLE_REQUIRE(std::ssize(header.shape) <= kMaxStoredRank, "the array has more than {} axes",
                 kMaxStoredRank);
}

}  // namespace

NpyHeader read_npy_header(const Source& file) {
  const Bytes start = file.peek(std::min<std::int64_t>(file.size(), 12));
  Cursor cursor(start.view);
  HEDDLE_REQUIRE(cursor.take(kNpySignature.size()) == kNpySignature, "it is not a NumPy array");
  const int major = cursor.read<std::uint8_t>();
  const int minor = cursor.read<std::uint8_t>();
  if (major < 1 || major > 3 || minor != 0)
    fail<UnsupportedError>("version {}.{} of .npy is not supported", major, minor);
  const std::int64_t length =
      major == 1 ? cursor.read<std::uint16_t>() : cursor.read<std::uint32_t>();
  HEDDLE_REQUIRE(length <= kMaxNpyHeaderBytes, "the header has {} bytes, and the limit is {}",
                 length, kMaxNpyHeaderBytes);
  NpyHeader header{.size = cursor.position() + length};
  HEDDLE_REQUIRE(header.size <= file.size(), "the file is truncated: it ends inside its header");
  const Bytes text = file.peek(header.size);
  read_npy_fields(Literals(text.view.substr(cursor.position())), header);
  return header;
}

std::string format_npy_header(DType dtype, const Shape& shape) {
  const auto* type =
      std::ranges::find(kNumpyTypes, dtype, [](const auto& row) { return row.second; });
  HEDDLE_REQUIRE(type != std::end(kNumpyTypes),
                 "NumPy has no {}; convert it to f32, or use .safetensors", dtype);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(dtype) == 1 ? '|' : '<', type->first,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  constexpr std::int64_t kPrefix = 10;
  text.resize(round_up(kPrefix + std::ssize(text) + 1, 64) - kPrefix, ' ');
  text.back() = '\n';
  return std::string(kNpySignature) + '\1' + '\0' + bytes_of_number<std::uint16_t>(text.size()) +
         text;
}

}  // namespace heddle::io
