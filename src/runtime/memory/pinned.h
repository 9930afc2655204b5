// The host memory that transfers pass through.
#pragma once

#include <array>
#include <limits>

#include "runtime/memory/pool.h"

namespace heddle::runtime {

/// A device's cache of pinned blocks. One is given back only when the device has done with it.
class PinnedMemory {
 public:
  explicit PinnedMemory(Driver& driver)
      : pool_(std::make_shared<Pool>(driver, ledger_, Pool::Kind::pinned)) {}

  /// Throws `OutOfMemoryError`.
  std::shared_ptr<Lease> take(std::int64_t bytes);
  void trim() { pool_->remove_unused(); }
  std::int64_t reserved_bytes() const { return ledger_.stats().reserved_bytes; }

 private:
  Ledger ledger_{std::numeric_limits<std::int64_t>::max()};
  std::shared_ptr<Pool> pool_;
};

inline std::byte* host_address(const Lease& pinned) {
  return static_cast<std::byte*>(pinned.range().memory->address()) + pinned.range().offset;
}

/// Moves bytes between the host and one stream, which the caller has locked.
class Staging {
 public:
  Staging(Driver& driver, PinnedMemory& pinned) : driver_(driver), pinned_(pinned) {}

  /// Fills one half while the device drains the other. It waits only on coming back to a half that
  /// is still being drained, so a small write rarely waits for the stream.
  void write(DriverStream& stream, Range destination, const void* source);
  /// Complete on return.
  void read(DriverStream& stream, void* destination, Range source);
  /// What a read of this size passes through, if anything. It needs no lock.
  std::shared_ptr<Lease> memory_for_read(std::int64_t bytes) const;

  /// Says that the stream's work has ended, so that writes can start over.
  void note_drained() { used_ = 0; }
  bool holds_memory() const { return halves_[0].memory || halves_[1].memory; }
  /// Call once the stream's work has ended.
  void release();

 private:
  struct Half {
    std::shared_ptr<Lease> memory;
    std::unique_ptr<DriverEvent> drained;
  };

  void switch_halves(DriverStream& stream);

  Driver& driver_;
  PinnedMemory& pinned_;
  std::array<Half, 2> halves_;
  std::size_t current_ = 0;
  std::int64_t used_ = 0;  // Bytes of the current half.
};

}  // namespace heddle::runtime
