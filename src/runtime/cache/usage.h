#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace heddle::runtime::cache {

/// The lock that a folder's writers take in turn, on a file that counts the bytes of its entries,
/// so that a store need not list them. The system releases the lock of a process that dies.
class Usage {
 public:
  /// Why the file that is there cannot serve; else empty. It creates nothing.
  static std::string problem(const std::string& folder);

  /// Waits for the lock, but not for ever: its holder may have been suspended.
  explicit Usage(const std::string& folder);
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage();

  /// False where the file cannot be opened, or the wait ran out. Nothing below then has an effect.
  bool held() const { return file_ >= 0; }

  /// Nothing where the count is missing, damaged, or was not recorded again after `invalidate`.
  std::optional<std::int64_t> bytes() const;
  /// Comes before a change to the folder, so that the next writer knows if this one died in it.
  /// Says whether that was written.
  bool invalidate() const;
  void record(std::int64_t bytes) const;

 private:
  int file_;
};

}  // namespace heddle::runtime::cache
