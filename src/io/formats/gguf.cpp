#include "io/formats/gguf.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/math.h"
#include "io/formats/ggml_types.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

using ValueType = GgufValueType;

struct GgufTensor {
  std::string name;
  Shape shape;
  const GgmlType* type;
  std::uint64_t offset;  ///< From the start of the data.
};

template <class Real>
std::string real_as_json(Real number) {
  if (std::isfinite(number)) return fmt::to_string(number);
  return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
}

/// Keeps bytes that are not UTF-8, which some vocabularies have.
std::string text_as_json(std::string_view text) {
  std::string json = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
  return json + '"';
}

/// Reads the fields before the data, in order. No count is trusted to reserve memory.
class GgufHeader : public Cursor {
 public:
  using Cursor::Cursor;

  std::string_view text() {
    const std::string_view text = counted<std::uint64_t>();
    check_length();
    return text;
  }

  /// As `Checkpoint::metadata` gives it.
  std::string value(ValueType type, int depth = 0) {
    check_length();
    switch (type) {
      case ValueType::u8:
        return fmt::to_string(read<std::uint8_t>());
      case ValueType::i8:
        return fmt::to_string(read<std::int8_t>());
      case ValueType::u16:
        return fmt::to_string(read<std::uint16_t>());
      case ValueType::i16:
        return fmt::to_string(read<std::int16_t>());
      case ValueType::u32:
        return fmt::to_string(read<std::uint32_t>());
      case ValueType::i32:
        return fmt::to_string(read<std::int32_t>());
      case ValueType::u64:
        return fmt::to_string(read<std::uint64_t>());
      case ValueType::i64:
        return fmt::to_string(read<std::int64_t>());
      case ValueType::f32:
        return real_as_json(read<float>());
      case ValueType::f64:
        return real_as_json(read<double>());
      case ValueType::boolean:
        return read<std::uint8_t>() != 0 ? "true" : "false";
      case ValueType::string:
        return depth == 0 ? std::string(text()) : text_as_json(text());
      case ValueType::array:
        return array(depth + 1);
    }
    fail("the value type {} is unknown", static_cast<std::uint32_t>(type));
  }

  GgufTensor tensor() {
    GgufTensor tensor{std::string(text())};
    reading("tensor " + quote(tensor.name), [&] {
      const auto rank = read<std::uint32_t>();
      HEDDLE_REQUIRE(rank <= kMaxStoredRank, "it has more than {} axes", kMaxStoredRank);
      tensor.shape.resize(rank);
      for (std::size_t axis = rank; axis-- > 0;) tensor.shape[axis] = read<std::int64_t>();
      tensor.type = &ggml_type(read<std::uint32_t>());
      tensor.offset = read<std::uint64_t>();
    });
    return tensor;
  }

 private:
  std::string array(int depth) {
    HEDDLE_REQUIRE(depth <= kMaxJsonDepth, "arrays are nested more than {} deep", kMaxJsonDepth);
    const auto type = read<ValueType>();
    const auto count = read<std::uint64_t>();
    HEDDLE_REQUIRE(count <= std::min<std::uint64_t>(rest().size(), kMaxHeaderBytes),
                   "the file is truncated or damaged: an array claims {} items", count);
    std::string json = "[";
    for (std::uint64_t i = 0; i < count; ++i) {
      if (i > 0) json += ',';
      json += value(type, depth);
    }
    return json + ']';
  }

  void check_length() const {
    HEDDLE_REQUIRE(position() <= kMaxHeaderBytes, "the header is longer than the limit of {} bytes",
                   kMaxHeaderBytes);
  }
};

void check_gguf_version(std::uint32_t version) {
  if (version == 2 || version == 3) return;
  if (version == 3 << 24) fail<UnsupportedError>("big-endian GGUF is not supported");
  fail<UnsupportedError>("version {} of GGUF is not supported, only 2 and 3", version);
}

std::int64_t data_alignment(const Metadata& metadata) {
  const auto found = metadata.find("general.alignment");
  if (found == metadata.end()) return kGgufAlignment;
  for (std::int64_t alignment = 1; alignment <= UINT32_MAX; alignment *= 2) {
    if (found->second == std::to_string(alignment)) return alignment;
  }
  fail("general.alignment is {}, and must be a power of two", quote(found->second));
}

/// The tensor's shape, with the bytes of a row as the last size.
Shape shape_in_bytes(const GgufTensor& tensor) {
  Shape shape = tensor.shape.empty() ? Shape{1} : tensor.shape;
  element_count(shape);
  const GgmlType& type = *tensor.type;
  HEDDLE_REQUIRE(shape.back() % type.block_elements == 0,
                 "a row of {} elements is not whole {} blocks of {}", shape.back(), type.name,
                 type.block_elements);
  shape.back() = checked_product(shape.back() / type.block_elements, type.block_bytes);
  return shape;
}

Entry gguf_entry(const GgufTensor& tensor, const Entry::Blocks& blocks) {
  const GgmlType* type = tensor.type;
  if (const auto dtype = dtype_stored_as(type->name))
    return {plain_info(*dtype, tensor.shape), [bytes = blocks.bytes] { return bytes; }};
  const bool readable = type->dequantize_block != nullptr;
  Entry entry{{DType::f32, tensor.shape, std::string(type->name), readable}, {}, blocks};
  if (readable)
    entry.decode = [type, bytes = blocks.bytes] { return dequantize_blocks(*type, bytes.view); };
  return entry;
}

void add_gguf_tensors(Contents& contents, std::vector<GgufTensor> tensors, const Bytes& data,
                      std::int64_t alignment) {
  std::ranges::sort(tensors, {}, &GgufTensor::offset);
  std::uint64_t used = 0;
  for (const GgufTensor& tensor : tensors) {
    const auto locate = [&] {
      const Shape shape = shape_in_bytes(tensor);
      const std::int64_t size = element_count(shape);
      if (size == 0) return Entry::Blocks{shape};
      HEDDLE_REQUIRE(tensor.offset % alignment == 0, "its offset {} is not a multiple of {}",
                     tensor.offset, alignment);
      HEDDLE_REQUIRE(tensor.offset >= used, "it overlaps another at offset {}", tensor.offset);
      HEDDLE_REQUIRE(size <= data.size() && tensor.offset <= data.view.size() - size,
                     "the file is truncated: the tensor ends past it; download it again");
      used = tensor.offset + size;
      return Entry::Blocks{shape, data.part(tensor.offset, size)};
    };
    contents.add(tensor.name, gguf_entry(tensor, reading("tensor " + quote(tensor.name), locate)));
  }
}

}  // namespace

Contents read_gguf(const Bytes& file) {
  GgufHeader header(file.view);
  header.take(kGgufSignature.size());
  check_gguf_version(header.read<std::uint32_t>());
  const auto tensor_count = header.read<std::uint64_t>();
  const auto key_count = header.read<std::uint64_t>();
  Contents contents;
  for (std::uint64_t i = 0; i < key_count; ++i) {
    const std::string key(header.text());
    require_utf8(key);
    HEDDLE_REQUIRE(!contents.metadata.contains(key), "the key {} appears twice", quote(key));
    contents.metadata[key] =
        reading("key " + quote(key), [&] { return header.value(header.read<ValueType>()); });
  }
  // Zeros would parse as millions of empty tensors, so a repeated name ends it here.
  std::set<std::string> names;
  std::vector<GgufTensor> tensors;
  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    const std::string& name = tensors.emplace_back(header.tensor()).name;
    HEDDLE_REQUIRE(names.insert(name).second, "two tensors have the name {}", quote(name));
  }
  const std::int64_t alignment = data_alignment(contents.metadata);
  const std::int64_t start = std::min(round_up(header.position(), alignment), file.size());
  add_gguf_tensors(contents, std::move(tensors), file.part(start, file.size() - start), alignment);
  return contents;
}

}  // namespace heddle::io
