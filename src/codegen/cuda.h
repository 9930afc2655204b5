#pragma once

#include <string>

#include "ir/kernel.h"

namespace heddle::codegen {

/// Header-free CUDA C++ for an optimised kernel, as the `extern "C"` function
/// `symbol_name(kernel)`.
///
/// A scalar parameter is passed as itself, a buffer as a pointer and then its element count (i64),
/// and a tensor map as a `CUtensorMap` by value. All shared memory is dynamic: launch with
/// `shared_layout(kernel).static_bytes` plus the dynamic array's bytes. The cluster size is in the
/// source.
std::string cuda_source(const ir::Kernel& kernel, const Target& target);

/// The capabilities of an NVIDIA GPU of compute capability `major.minor`.
Target cuda_target(int major, int minor, int processors, int shared_bytes, std::int64_t l2_bytes);

}  // namespace heddle::codegen
