#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <heddle/ir.h>

namespace heddle::ir {

/// What a `print` or an `assert_` says, less its values.
struct Message {
  static constexpr int kMostLanes = 64;

  std::string format;
  std::vector<Type> types{};

  int lanes() const;
  /// Takes the bits of each lane. Throws `ValueError` where the format does not fit the types.
  std::string text(std::span<const std::uint64_t> bits) const;
};

}  // namespace heddle::ir
