#pragma once

#include <cstdint>
#include <map>

#include "drivers/webgpu/adapter.h"

namespace heddle::drivers::webgpu {

/// The buffers through which the host reads. They are kept for reuse, as making and freeing one
/// takes 2 ms on NVIDIA's driver. For one thread at a time.
class StagingPool {
 public:
  struct Staging {
    OwnedBuffer buffer;
    std::int64_t capacity;
  };

  explicit StagingPool(const Adapter& adapter) : adapter_(adapter) {}

  /// Throws `OutOfMemoryError` where there is no room.
  Staging take(std::int64_t bytes);
  /// Takes one that is unmapped.
  void give_back(Staging staging);

 private:
  const Adapter& adapter_;
  std::multimap<std::int64_t, OwnedBuffer> idle_;  // By capacity.
  std::int64_t idle_bytes_ = 0;
};

}  // namespace heddle::drivers::webgpu
