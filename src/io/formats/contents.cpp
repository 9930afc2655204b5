#include "io/formats/contents.h"

#include <algorithm>

#include "base/settings.h"
#include "io/json.h"
#include "io/quote.h"

namespace heddle::io {
namespace {

// Weights barely compress, and a model that ties all its layers repeats them a few dozen times.
// Deflate reaches 1,032 on zeros, so any small file of those is allowed too.
constexpr int kDefaultExpansion = 256;
constexpr std::int64_t kSmallFileBytes = 1 << 20;

constexpr std::pair<std::string_view, DType> kStoredNames[] = {
    {"BOOL", DType::boolean},    {"I8", DType::i8},           {"I16", DType::i16},
    {"I32", DType::i32},         {"I64", DType::i64},         {"U8", DType::u8},
    {"U16", DType::u16},         {"U32", DType::u32},         {"U64", DType::u64},
    {"F8_E4M3", DType::f8_e4m3}, {"F8_E5M2", DType::f8_e5m2}, {"F16", DType::f16},
    {"BF16", DType::bf16},       {"F32", DType::f32},         {"F64", DType::f64},
    {"C64", DType::complex64},   {"C128", DType::complex128}};

}  // namespace

void Contents::add(const std::string& name, Entry entry) {
  require_utf8(name);
  HEDDLE_REQUIRE(tensors.emplace(name, std::move(entry)).second, "two tensors have the name {}",
                 quote(name));
}

ExpansionLimit::ExpansionLimit(std::int64_t file_bytes)
    : ratio_(integer_setting("HEDDLE_MAX_EXPANSION", kDefaultExpansion, 1, 1'000'000)),
      limit_(checked_product(ratio_, std::max(file_bytes, kSmallFileBytes))) {}

void ExpansionLimit::count(std::uint64_t bytes) {
  HEDDLE_REQUIRE(bytes <= limit_ - total_,
                 "the file expands to more than its limit of {} bytes; if you trust it, set "
                 "HEDDLE_MAX_EXPANSION above {}",
                 limit_, ratio_);
  total_ += bytes;
}

TensorInfo plain_info(DType dtype, const Shape& shape) {
  return {dtype, shape, stored_name(dtype)};
}

std::string stored_name(DType dtype) {
  for (const auto& [spelling, candidate] : kStoredNames) {
    if (candidate == dtype) return std::string(spelling);
  }
  fail<InternalError>("{} has no name in files", dtype);
}

std::optional<DType> dtype_stored_as(std::string_view name) {
  for (const auto& [spelling, dtype] : kStoredNames) {
    if (spelling == name) return dtype;
  }
  return {};
}

std::int64_t byte_count(DType dtype, const Shape& shape) {
  return checked_product(element_count(shape), size_of(dtype));
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  HEDDLE_REQUIRE(!__builtin_mul_overflow(a, b, &product), "a size of {} * {} is past 2^63", a, b);
  return product;
}

std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  HEDDLE_REQUIRE(!__builtin_add_overflow(a, b, &sum), "a size of {} + {} is past 2^63", a, b);
  return sum;
}

void require_utf8(const std::string& text) {
  try {
    std::ignore = Json(text).dump();
  } catch (const Json::type_error&) {
    fail("{} is not UTF-8", quote(text));
  }
}

}  // namespace heddle::io
