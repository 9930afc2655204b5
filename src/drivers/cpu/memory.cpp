#include "drivers/cpu/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "base/math.h"

namespace heddle::drivers::cpu {
namespace {

constexpr std::int64_t kAlignment = 256;
constexpr std::int64_t kHugePage = 2 << 20;

}  // namespace

Allocation::Allocation(std::int64_t bytes) {
  if (bytes < kHugePage) {
    start_ = std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
    data_ = static_cast<std::byte*>(start_);
    return;
  }
  const std::size_t length = static_cast<std::size_t>(bytes) + kHugePage;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return;
  start_ = start;
  mapped_bytes_ = length;
  std::size_t room = length;
  data_ = static_cast<std::byte*>(std::align(kHugePage, bytes, start, room));
#ifdef MADV_HUGEPAGE
  madvise(data_, bytes, MADV_HUGEPAGE);
#endif
}

Allocation::~Allocation() {
  if (mapped_bytes_ > 0) {
    munmap(start_, mapped_bytes_);
  } else {
    std::free(start_);
  }
}

void* thread_scratch() {
  // Unlike a `thread_local` object, a key's value outlives the static destructors that may launch.
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* value) { delete static_cast<Allocation*>(value); });
    return made;
  }();
  if (const void* held = pthread_getspecific(key)) {
    return static_cast<const Allocation*>(held)->data();
  }
  auto scratch = std::make_unique<Allocation>(kScratchBytes);
  if (scratch->data() == nullptr || pthread_setspecific(key, scratch.get()) != 0) return nullptr;
  return scratch.release()->data();
}

}  // namespace heddle::drivers::cpu
