#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <heddle/data/dataset.h>

namespace heddle::data {

struct TokenOptions {
  /// From one window's start to the next's. Otherwise `length`, so that each target is seen once.
  std::optional<std::int64_t> stride = {};
  /// An integer dtype, which a raw file must be given, as it does not say.
  std::optional<DType> dtype = {};
  /// Makes reading a token from this up an error.
  std::optional<std::int64_t> vocab_size = {};
};

/// Windows of a run of tokens: a `.npy` file with one axis, or raw little-endian integers. A sample
/// has "input" and, one token later, "target", both i64 [length]. Tokens after the last whole
/// window are left out. The file is mapped, and must not be overwritten while it is in use.
class TokenDataset : public Dataset {
 public:
  TokenDataset(const std::string& path, std::int64_t length, const TokenOptions& options = {});
};

}  // namespace heddle::data
