#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// What lets a binary go into a bundle, and so to machines that lack its compiler.
struct Portable {
  /// What gives the source its meaning: the language and the options that are the same everywhere.
  std::string_view dialect;
  /// Words, apart by spaces, for all that a machine must have to run it, such as "cpu x86_64 avx2".
  /// A binary with none stays out of bundles.
  std::string_view needs;
};

/// A driver's way to compiled code, in bundles and on disk. A damaged entry or an unwritable folder
/// costs a compilation and nothing else. While a compiler runs, only the threads that need the
/// same binary wait.
class KernelCache {
 public:
  KernelCache() = default;
  /// For one kernel. The files that it dumps are named `dump_name` and an extension.
  KernelCache(std::string kernel, std::string dump_name)
      : kernel_(std::move(kernel)), dump_name_(std::move(dump_name)) {}

  /// Whether `find_bundled` has anywhere to look.
  static bool has_bundles();

  struct Bundled {
    std::optional<std::string> binary;
    std::string problem;  ///< Why there is none, where a bundle is loaded.
  };
  /// A bundle's binary for `source`, all of whose needs are among the words of `offers`.
  Bundled find_bundled(std::string_view dialect, std::string_view source, std::string_view offers);

  /// The binary for `source`, from disk or else from `compile`. `toolchain` holds all else that the
  /// binary depends on: the compiler, its version, its options and the processor.
  std::string get(std::string_view toolchain, std::string_view source,
                  const std::function<std::string()>& compile, const Portable& portable = {});

  /// Counts a kernel that a driver made ready with no binary to keep.
  void count_compilation() { ++compiled_; }
  /// Adds the counts of another.
  void count(const KernelCache& other);

  std::int64_t compiled() const { return compiled_; }
  /// Those from bundles too.
  std::int64_t from_disk() const { return from_disk_; }
  std::int64_t from_bundles() const { return from_bundles_; }

 private:
  std::string kernel_ = "kernel";
  std::string dump_name_;
  std::atomic<std::int64_t> compiled_ = 0;
  std::atomic<std::int64_t> from_disk_ = 0;
  std::atomic<std::int64_t> from_bundles_ = 0;
};

}  // namespace heddle::runtime
