#pragma once

#include <heddle/runtime/autotune.h>

namespace heddle::autotune {

/// The bytes of a stretch of device memory.
using Image = std::vector<std::byte>;

/// Where an operand lies in an image.
struct Placement {
  std::size_t operand;
  std::int64_t start;  ///< In bytes.
  View view;           ///< For its dtype, shape and strides.

  /// Calls `visit` with the byte offsets at which each run of adjacent elements begins and ends, in
  /// the order of memory, while it gives true.
  void for_each_run(const std::function<bool(std::int64_t, std::int64_t)>& visit) const;

  /// The same with each element's offset.
  template <class Visit>
  void for_each(Visit visit) const {
    const int bytes = size_of(view.dtype());
    for_each_run([&](std::int64_t at, std::int64_t end) {
      while (at < end && visit(at)) at += bytes;
      return at == end;
    });
  }

  /// The row-major number of the element at a byte offset.
  std::int64_t element_at(std::int64_t at) const;
};

}  // namespace heddle::autotune
