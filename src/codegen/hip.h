#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/kernel.h"

namespace heddle::codegen {

/// The last argument of every HIP kernel. HIP counts a grid in threads, below 2^32 along each axis,
/// so one launch may be only a part of the grid.
struct HipGrid {
  std::array<std::int32_t, 3> first_block;
  std::array<std::int32_t, 3> block_count;  ///< Of the whole grid.
  std::int32_t shared_bytes;
};

/// HIP C++ for an optimised kernel, as the `extern "C"` function `symbol_name(kernel)`. It uses
/// clang's builtins, and no header or device library.
///
/// A scalar parameter is passed as itself, and a buffer as a pointer and then its element count
/// (i64). A `HipGrid` follows them. All shared memory is dynamic: launch with
/// `shared_layout(kernel).static_bytes` plus the dynamic array's bytes.
std::string hip_source(const ir::Kernel& kernel, const Target& target);

/// The capabilities of an AMD GPU such as "gfx90a". Subgroups are 64 wide on gfx9, and 32 later.
Target hip_target(std::string_view architecture, int processors, int shared_bytes,
                  std::int64_t l2_bytes);

}  // namespace heddle::codegen
