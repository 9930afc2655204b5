#include "io/formats/safetensors.h"

#include <algorithm>
#include <limits>

#include "base/math.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

constexpr const char* kMetadataKey = "__metadata__";

/// Where a tensor starts and ends in the data.
using Extent = std::pair<std::int64_t, std::int64_t>;

std::vector<std::int64_t> read_sizes(const Json& entry, const char* key) {
  const Json& list = member(entry, key);
  HEDDLE_REQUIRE(list.is_array() && list.size() <= kMaxStoredRank,
                 "'{}' is not a list of at most {} sizes", key, kMaxStoredRank);
  std::vector<std::int64_t> sizes;
  for (const Json& size : list) {
    HEDDLE_REQUIRE(size.is_number_unsigned() &&
                       size.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max(),
                   "'{}' holds {}, which is not a size", key, quote(size.dump()));
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

std::string_view header_text(std::string_view content) {
  HEDDLE_REQUIRE(content.size() >= 8,
                 "the file is truncated: it has only {} bytes; download it again", content.size());
  const auto length = number_at<std::uint64_t>(content.data());
  HEDDLE_REQUIRE(length <= content.size() - 8,
                 "the file is truncated: it ends inside its header of {} bytes; download it again",
                 length);
  return content.substr(8, length);
}

Entry read_entry(const Json& entry, const Bytes& data, std::vector<Extent>& extents) {
  const auto type = member(entry, "dtype").get<std::string>();
  const std::optional<DType> dtype = dtype_stored_as(type);
  if (!dtype) fail<UnsupportedError>("the dtype {} is not supported", quote(type));
  const Shape shape = read_sizes(entry, "shape");
  const auto offsets = read_sizes(entry, "data_offsets");
  HEDDLE_REQUIRE(offsets.size() == 2 && offsets[0] <= offsets[1],
                 "the offsets {} are not a start and an end", to_string(offsets));
  const std::int64_t size = offsets[1] - offsets[0];
  HEDDLE_REQUIRE(byte_count(*dtype, shape) == size,
                 "{} {} does not take the {} bytes between its offsets", *dtype, to_string(shape),
                 size);
  HEDDLE_REQUIRE(offsets[1] <= data.size(),
                 "the file is truncated: the tensor ends {} bytes past it; download it again",
                 offsets[1] - data.size());
  extents.emplace_back(offsets[0], offsets[1]);
  return {plain_info(*dtype, shape), [bytes = data.part(offsets[0], size)] { return bytes; }};
}

// The format allows neither overlaps nor bytes that belong to no tensor.
void check_coverage(std::vector<Extent> extents, std::int64_t size) {
  extents.emplace_back(size, size);
  std::ranges::sort(extents);
  std::int64_t covered = 0;
  for (const auto& [start, end] : extents) {
    HEDDLE_REQUIRE(start >= covered, "two tensors overlap at offset {}", start);
    HEDDLE_REQUIRE(start == covered, "the bytes from offset {} to {} belong to no tensor", covered,
                   start);
    covered = end;
  }
}

std::string safetensors_header(const std::vector<LazyTensor>& tensors, const Metadata& metadata) {
  Json header = Json::object();
  for (const auto& [key, value] : metadata) {
    require_utf8(key);
    reading("metadata " + quote(key), [&text = value] { require_utf8(text); });
    header[kMetadataKey][key] = value;
  }
  std::int64_t start = 0;
  for (const LazyTensor& tensor : tensors) {
    HEDDLE_REQUIRE(tensor.name != kMetadataKey, "safetensors reserves the name {}", kMetadataKey);
    HEDDLE_REQUIRE(tensor.dtype != DType::complex128,
                   "tensor {} is complex128, which safetensors lacks; use .npz or complex64",
                   quote(tensor.name));
    const std::int64_t end = checked_sum(start, byte_count(tensor.dtype, tensor.shape));
    header[tensor.name] = {{"dtype", stored_name(tensor.dtype)},
                           {"shape", tensor.shape},
                           {"data_offsets", {start, end}}};
    start = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  HEDDLE_REQUIRE(std::ssize(text) <= kMaxHeaderBytes,
                 "the header would have {} bytes, and the limit is {}", text.size(),
                 kMaxHeaderBytes);
  return text;
}

}  // namespace

Contents read_safetensors(const Bytes& file) {
  const std::string_view text = header_text(file.view);
  const Json header = parse_json(text, "the header");
  HEDDLE_REQUIRE(header.is_object(), "the header is not a JSON object");
  const std::int64_t start = 8 + std::ssize(text);
  const Bytes data = file.part(start, file.size() - start);
  Contents contents;
  if (const Json* metadata = find_member(header, kMetadataKey))
    contents.metadata = reading("the metadata", [&] { return metadata->get<Metadata>(); });
  std::vector<Extent> extents;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadataKey) continue;
    contents.add(item.key(), reading("tensor " + quote(item.key()),
                                     [&] { return read_entry(item.value(), data, extents); }));
  }
  check_coverage(std::move(extents), data.size());
  return contents;
}

void write_safetensors(AtomicFile& file, std::vector<LazyTensor> tensors,
                       const Metadata& metadata) {
  // With no gaps allowed, only putting the widest elements first keeps them all aligned.
  std::ranges::sort(tensors, {}, [](const LazyTensor& tensor) {
    return std::pair(-size_of(tensor.dtype), std::string_view(tensor.name));
  });
  const std::string header = safetensors_header(tensors, metadata);
  file.write(bytes_of_number<std::uint64_t>(header.size()) + header);
  for (const LazyTensor& tensor : tensors) file.write(tensor.elements().view);
}

}  // namespace heddle::io
