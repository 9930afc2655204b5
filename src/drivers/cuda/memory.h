// Device memory, and the pinned host memory that transfers pass through.
#pragma once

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

struct PinnedMemory : runtime::DriverMemory {
  explicit PinnedMemory(ContextHandle context) : owned(context) {}
  void* address() const override { return owned.get(); }

  Owned<void*, &Api::deallocate_pinned> owned;
};

}  // namespace heddle::drivers::cuda
