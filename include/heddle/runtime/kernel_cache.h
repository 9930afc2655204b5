// The folder of compiled kernels that a user's processes share, and bundles: files of compiled
// kernels that let a program run where there is no compiler.
#pragma once

#include <cstdint>
#include <string>

namespace heddle {

struct KernelCacheInfo {
  std::string folder;
  std::string problem;  ///< Why the folder cannot be used, or stores nothing; else empty.
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
  std::int64_t limit_bytes = 0;  ///< `HEDDLE_CACHE_LIMIT`.
};

/// Counts the entries. It creates nothing.
KernelCacheInfo kernel_cache_info();

/// Removes every entry and no other file, and returns how many there were. Programs that are
/// running are not disturbed. Throws `IoError` where one cannot be removed.
std::int64_t clear_kernel_cache();

/// Writes the cache's machine code to a bundle, and returns the number of kernels. Throws
/// `ValueError` where the cache has none, and `IoError`; either leaves a file at `path` as it was.
std::int64_t export_kernel_bundle(const std::string& path);

/// Reads a bundle, whose kernels every device that can run them prefers from now on to the cache
/// and to compiling. Returns their number. The file is never written, and is not needed afterwards.
/// `HEDDLE_KERNEL_BUNDLE` names one more.
///
/// Throws `IoError`, `ValueError` for a damaged file, and `UnsupportedError` for a later format.
/// A bundle is machine code: load only one that you would trust as a shared library.
std::int64_t load_kernel_bundle(const std::string& path);

}  // namespace heddle
