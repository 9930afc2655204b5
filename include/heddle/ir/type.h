#pragma once

#include <cstdint>
#include <string>

#include <heddle/base/dtype.h>

namespace heddle {

/// The type of a value in a kernel: a scalar, or a vector of 2, 4, ... 64 lanes.
struct Type {
  constexpr Type(DType dtype = DType::boolean, int lanes = 1) : dtype(dtype), lanes(lanes) {}

  DType dtype;
  int lanes;

  constexpr bool is_vector() const { return lanes > 1; }
  int bytes() const { return size_of(dtype) * lanes; }
  friend constexpr bool operator==(const Type&, const Type&) = default;
};

/// "f32" or "f32x4".
std::string to_string(Type type);

/// A place in the user's source. As a default argument it is the caller's place.
struct Location {
  constexpr Location(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}

  const char* file;
  int line;
};

/// The threads that an atomic operation or a fence orders memory for.
enum class Scope : std::uint8_t { block, device, system };

enum class MemoryOrder : std::uint8_t { relaxed, acquire, release, acquire_release };

}  // namespace heddle
