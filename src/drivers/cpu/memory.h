#pragma once

#include <cstddef>
#include <cstdint>

namespace heddle::drivers::cpu {

/// Host memory, aligned to 256 bytes. A large block is aligned to huge pages and asks for them.
class Allocation {
 public:
  /// `data()` is null where the system has too little.
  explicit Allocation(std::int64_t bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  std::byte* data() const { return data_; }

 private:
  void* start_ = nullptr;
  std::size_t mapped_bytes_ = 0;  ///< 0 for a block of the heap.
  std::byte* data_ = nullptr;
};

/// A block's shared memory, and what its threads keep across barriers.
inline constexpr std::int64_t kScratchBytes = 32 << 20;

/// The calling thread's `kScratchBytes`, or null where the system has too little.
void* thread_scratch();

}  // namespace heddle::drivers::cpu
