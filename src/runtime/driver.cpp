#include "runtime/driver.h"

#include <cstdlib>

#include "base/fail.h"
#include "base/math.h"

namespace heddle::runtime {

MemoryInfo Driver::memory_info() const { return {MemoryInfo::kUnknown, MemoryInfo::kUnknown}; }

std::unique_ptr<DriverMemory> Driver::allocate_pinned(std::int64_t bytes) {
  constexpr std::int64_t kAlignment = 256;
  struct HeapMemory : DriverMemory {
    ~HeapMemory() override { std::free(start); }
    void* address() const override { return start; }
    void* start = nullptr;
  };
  auto memory = std::make_unique<HeapMemory>();
  memory->start = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
  return memory->start != nullptr ? std::move(memory) : nullptr;
}

std::unique_ptr<DriverStream> Driver::adopt_stream(void* /*native_handle*/) {
  fail<UnsupportedError>("adopt_stream: a {} device has no native streams; make a Stream",
                         target().backend);
}

std::unique_ptr<DriverMemory> Driver::adopt(void* /*address*/, std::int64_t /*bytes*/) {
  fail<UnsupportedError>("adopt: a {} device cannot use foreign memory; upload a copy",
                         target().backend);
}

bool Driver::copy_from_peer(DriverStream& /*stream*/, Range /*destination*/, Driver& /*peer*/,
                            Range /*source*/) {
  return false;
}

std::unique_ptr<DriverGraph> Driver::instantiate(std::span<const Command> /*commands*/) {
  return nullptr;
}

void Driver::replay(DriverStream& /*stream*/, DriverGraph& /*graph*/) {
  fail<InternalError>("replay: the {} driver made a graph that it cannot run", target().backend);
}

}  // namespace heddle::runtime
