// One pass of a reduction or a scan. Lines are cut into parts, which it takes independently.
#pragma once

#include <heddle/prim.h>

#include "libs/map.h"

namespace heddle::prim {

enum class Output : std::uint8_t { total, inclusive, exclusive };

/// The views have the same leading axes, and at least one.
struct Sweep {
  /// [..., parts] for totals, and else as `x`.
  View out;
  View x;
  Output output;
  Operator op;
  std::int64_t parts = 1;
  std::int64_t part_length = 0;
  /// [..., parts]: what comes before each part of a scan.
  View carries;
  /// In place of `part_length`: segments, each of which is cut into the same number of parts.
  View offsets;
  /// Whether each part, a single tile, learns what comes before it from the earlier blocks.
  bool chained = false;

  /// Adds all that `Stretch` needs, and the choice "output".
  libs::Arguments arguments() const;
};

/// A part of a line, inside a kernel.
struct Stretch {
  Stretch(const Operator& op, const libs::Inputs& inputs, const libs::Coordinates& at);

  Output output;
  libs::Array out;
  libs::Array x;
  DType dtype;
  kernel::Value part;
  kernel::Value carry;
  /// i64: the beginning, and the end.
  std::array<kernel::Value, 2> bounds;
};

/// The elements that a block takes at once, of lines of that length.
std::int64_t tile_length(const Target& target, const View& x, DType out, std::int64_t length);
/// A block takes each part. It suits a GPU, and lines that are long or contiguous.
void sweep_along(const Stream& stream, const Sweep& sweep);
/// A thread takes each part.
void sweep_across(const Stream& stream, const Sweep& sweep);

}  // namespace heddle::prim
