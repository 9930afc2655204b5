// Device memory, and the pinned host memory that transfers pass through.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/cuda/api.h"
#include "runtime/driver.h"

namespace heddle::drivers::cuda {

struct Memory : runtime::DriverMemory {
  explicit Memory(ContextHandle context) : owned(context) {}
  void* address() const override { return reinterpret_cast<void*>(start); }

  Address start = 0;
  Owned<Address, &Api::deallocate> owned;  ///< Empty for adopted memory.
};

inline Address address_of(const runtime::Range& range) {
  if (range.memory == nullptr) return 0;
  return static_cast<const Memory*>(range.memory)->start + range.offset;
}

/// Moves bytes between the host and one stream. The context must be current.
class Staging {
 public:
  explicit Staging(ContextHandle context)
      : halves_{Half(context), Half(context)}, readback_(context) {}

  /// Fills one half while the device drains the other. It waits only on coming back to a half that
  /// is still being drained, so a small write rarely waits for the stream.
  void write(StreamHandle stream, Address destination, const void* source, std::size_t bytes);
  void read(StreamHandle stream, void* destination, Address source, std::size_t bytes);

 private:
  using Pinned = Owned<void*, &Api::deallocate_pinned>;
  struct Half {
    explicit Half(ContextHandle context) : memory(context), drained(context) {}
    Pinned memory;
    OwnedEvent drained;
  };

  void switch_halves(StreamHandle stream);

  std::array<Half, 2> halves_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;  // Bytes of the current half.
  Pinned readback_;
};

}  // namespace heddle::drivers::cuda
