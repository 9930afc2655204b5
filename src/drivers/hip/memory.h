#pragma once

#include "drivers/hip/api.h"
#include "runtime/driver.h"

namespace heddle::drivers::hip {

/// Memory that the `Api` member `Free` frees.
template <auto Free>
struct Memory : runtime::DriverMemory {
  explicit Memory(int device) : owned(device) {}
  void* address() const override { return owned.handle; }

  Owned<void*, Free> owned;
};

struct AdoptedMemory : runtime::DriverMemory {
  explicit AdoptedMemory(void* start) : start(start) {}
  void* address() const override { return start; }

  void* start;
};

inline void* address_of(const runtime::Range& range) {
  if (range.memory == nullptr) return nullptr;
  return static_cast<std::byte*>(range.memory->address()) + range.offset;
}

}  // namespace heddle::drivers::hip
