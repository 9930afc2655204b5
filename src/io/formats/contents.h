// What every format's reader gives and its writer takes, and the limits that they share.
//
// A reader checks all of a file's headers and decodes nothing. It throws `ValueError` or
// `UnsupportedError`, and leaves naming the file to its caller.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <heddle/io/checkpoint.h>

#include "io/formats/bytes.h"

namespace heddle::io {

/// Of a header, an index or a pickle. It is safetensors' own limit.
constexpr std::int64_t kMaxHeaderBytes = 100'000'000;
constexpr std::int64_t kMaxStoredRank = 64;

using Metadata = std::map<std::string, std::string>;
/// Gives a tensor's elements, row-major and little-endian.
using Decode = std::function<Bytes()>;

struct Entry {
  struct Blocks {
    Shape shape;
    Bytes bytes;
  };

  TensorInfo info;
  Decode decode;  ///< Empty unless `info.readable`.
  std::optional<Blocks> blocks;
  std::string path;
};

struct Contents {
  /// Refuses a name that is taken or is not UTF-8.
  void add(const std::string& name, Entry entry);

  std::map<std::string, Entry> tensors;
  Metadata metadata;
};

/// A tensor to write, whose elements are asked for once, when their turn comes.
struct LazyTensor {
  std::string name;
  DType dtype;
  Shape shape;
  Decode elements;
};

/// Bounds the bytes that reading all of a file produces, which compression and views that repeat
/// elements can make far more than it holds.
class ExpansionLimit {
 public:
  explicit ExpansionLimit(std::int64_t file_bytes);
  /// Throws `ValueError` once the total is past the limit.
  void count(std::uint64_t bytes);

 private:
  int ratio_;
  std::uint64_t limit_;
  std::uint64_t total_ = 0;
};

/// Of a tensor that is stored as a `DType`.
TensorInfo plain_info(DType dtype, const Shape& shape);
/// In safetensors' spelling.
std::string stored_name(DType dtype);
std::optional<DType> dtype_stored_as(std::string_view name);

/// Throws `ValueError` for a negative size or an overflow.
std::int64_t byte_count(DType dtype, const Shape& shape);
std::int64_t checked_product(std::int64_t a, std::int64_t b);
std::int64_t checked_sum(std::int64_t a, std::int64_t b);

/// Throws `ValueError`, which quotes the text.
void require_utf8(const std::string& text);

}  // namespace heddle::io
