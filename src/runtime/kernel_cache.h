#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// Compiled code on disk, under `HEDDLE_CACHE_DIR` (else `heddle` in the user's cache folder).
/// A damaged entry or an unwritable folder costs a compilation and nothing else.
class KernelCache {
 public:
  /// The binary for `source`, from disk or else from `compile`. `toolchain` holds all else that the
  /// binary depends on: the compiler, its version, its options and the processor.
  std::string get(std::string_view toolchain, std::string_view source,
                  const std::function<std::string()>& compile);

  /// Counts a kernel that a driver made ready with no binary to keep.
  void count_compilation() { ++compiled_; }

  std::int64_t compiled() const { return compiled_; }
  std::int64_t from_disk() const { return from_disk_; }

 private:
  std::atomic<std::int64_t> compiled_ = 0;
  std::atomic<std::int64_t> from_disk_ = 0;
};

}  // namespace heddle::runtime
