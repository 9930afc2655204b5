// Kernels and targets as bytes, for another process. Nothing stores them.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "ir/kernel.h"
#include "ir/wire.h"

namespace heddle::ir {

/// Passes and printers recurse into regions, so their depth is bounded before any of those runs.
inline constexpr int kDeepestEncodedRegion = 256;

/// Equal in two builds that read each other's encodings. It changes by itself with the tables of
/// operations, dtypes and features, and with the size of `Target`.
const std::string& encoding_version();

std::string encode(const Kernel& kernel);

struct DecodedKernel {
  Kernel kernel;
  /// What its locations point to. Keep it as long as the kernel or any copy of that.
  std::shared_ptr<const std::deque<std::string>> files;
};

/// Takes any bytes. Gives a kernel that passes `verify`, or throws `ValueError`.
DecodedKernel decode(std::string_view bytes);

void write_target(Writer& writer, const Target& target);
/// Throws `ValueError` for what is no target.
Target read_target(Reader& reader);

}  // namespace heddle::ir
