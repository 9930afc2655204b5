#include "io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/files.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as they are stored");

// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::size_t kMaxRank = 64;

DType parse_stored_dtype(const std::string& name) {
  static constexpr std::pair<std::string_view, DType> kNames[] = {
      {"BOOL", DType::boolean},    {"I8", DType::i8},           {"I16", DType::i16},
      {"I32", DType::i32},         {"I64", DType::i64},         {"U8", DType::u8},
      {"U16", DType::u16},         {"U32", DType::u32},         {"U64", DType::u64},
      {"F8_E4M3", DType::f8_e4m3}, {"F8_E5M2", DType::f8_e5m2}, {"F16", DType::f16},
      {"BF16", DType::bf16},       {"F32", DType::f32},         {"F64", DType::f64}};
  for (const auto& [spelling, dtype] : kNames) {
    if (spelling == name) return dtype;
  }
  fail<UnsupportedError>("the dtype {} is not supported", quote(name));
}

std::vector<std::int64_t> read_sizes(const Json& entry, const char* key) {
  const Json& list = member(entry, key);
  HEDDLE_REQUIRE(list.is_array() && list.size() <= kMaxRank,
                 "'{}' is not a list of at most {} sizes", key, kMaxRank);
  std::vector<std::int64_t> sizes;
  for (const Json& size : list) {
    HEDDLE_REQUIRE(size.is_number_unsigned() &&
                       size.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max(),
                   "'{}' holds {}, which is not a size", key, quote(size.dump()));
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

std::string_view header_text(const MappedFile& file) {
  const std::string_view content(reinterpret_cast<const char*>(file.data()), file.size());
  HEDDLE_REQUIRE(!content.starts_with("version https://git-lfs"),
                 "this is a Git LFS pointer, not the weights; run `git lfs pull`");
  std::uint64_t length = 0;
  HEDDLE_REQUIRE(content.size() >= sizeof length,
                 "the file is truncated: it has only {} bytes; download it again", content.size());
  std::memcpy(&length, content.data(), sizeof length);
  HEDDLE_REQUIRE(length <= kMaxHeaderBytes,
                 "not a safetensors file: its header would take {} bytes, and the limit is {}",
                 length, kMaxHeaderBytes);
  HEDDLE_REQUIRE(length <= content.size() - sizeof length,
                 "the file is truncated: it ends inside its header of {} bytes; download it again",
                 length);
  return content.substr(sizeof length, length);
}

StoredTensor read_entry(const Json& entry, std::span<const std::byte> data) {
  const DType dtype = parse_stored_dtype(member(entry, "dtype").get<std::string>());
  const Shape shape = read_sizes(entry, "shape");
  const auto offsets = read_sizes(entry, "data_offsets");
  HEDDLE_REQUIRE(offsets.size() == 2 && offsets[0] <= offsets[1],
                 "the offsets {} are not a start and an end", to_string(offsets));
  std::int64_t size = 0;
  HEDDLE_REQUIRE(!__builtin_mul_overflow(element_count(shape), size_of(dtype), &size) &&
                     size == offsets[1] - offsets[0],
                 "{} {} does not take the {} bytes between its offsets", dtype, to_string(shape),
                 offsets[1] - offsets[0]);
  HEDDLE_REQUIRE(offsets[1] <= std::ssize(data),
                 "the file is truncated: the tensor ends {} bytes past it; download it again",
                 offsets[1] - std::ssize(data));
  return {dtype, shape, data.subspan(offsets[0], size)};
}

// The format allows neither overlaps nor bytes that belong to no tensor.
void check_coverage(const std::map<std::string, StoredTensor>& tensors,
                    std::span<const std::byte> data) {
  std::vector<std::pair<std::size_t, std::size_t>> extents{{data.size(), 0}};
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.bytes.data() - data.data(), tensor.bytes.size());
  }
  std::sort(extents.begin(), extents.end());
  std::size_t covered = 0;
  for (const auto& [start, size] : extents) {
    HEDDLE_REQUIRE(start >= covered, "two tensors overlap at offset {}", start);
    HEDDLE_REQUIRE(start == covered, "the bytes from offset {} to {} belong to no tensor", covered,
                   start);
    covered += size;
  }
}

}  // namespace

std::map<std::string, StoredTensor> read_safetensors(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return reading(path, [&] {
    const std::string_view text = header_text(*file);
    const Json header = parse_json(text, "the header");
    HEDDLE_REQUIRE(header.is_object(), "the header is not a JSON object");
    const auto data =
        std::span(file->data(), file->size()).subspan(sizeof(std::uint64_t) + text.size());
    std::map<std::string, StoredTensor> tensors;
    for (const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      StoredTensor& tensor = tensors[item.key()];
      tensor =
          reading("tensor " + quote(item.key()), [&] { return read_entry(item.value(), data); });
      tensor.owner = file;
    }
    check_coverage(tensors, data);
    return tensors;
  });
}

std::map<std::string, std::string> read_shard_index(const std::string& path) {
  const Json index = read_json_object(path);
  return reading(path, [&] {
    auto shards = member(index, "weight_map").get<std::map<std::string, std::string>>();
    for (const auto& [name, shard] : shards) {
      HEDDLE_REQUIRE(stays_inside_folder(shard), "the shard {} is not inside the index's folder",
                     quote(shard));
    }
    return shards;
  });
}

bool stays_inside_folder(const std::string& path) {
  const std::string enclosed = "/" + path + "/";
  for (const char* part : {"//", "/./", "/../", "\\"}) {
    if (enclosed.find(part) != std::string::npos) return false;
  }
  return std::ranges::none_of(path, [](unsigned char c) { return c < ' '; });
}

}  // namespace heddle::io
