#include "base/fail.h"
#include "runtime/stream_state.h"

namespace heddle {

using runtime::Access;

const std::string& Device::name() const { return state_->name; }
const std::string& Device::description() const { return state_->description; }
const Target& Device::target() const { return state_->target; }
Stream Device::stream() const { return *state_->default_stream; }

void Device::synchronize() const {
  state_->require_no_capture("synchronize");
  const runtime::Streams streams = state_->streams();
  for (const auto& stream : streams) stream->flush();
  for (const auto& stream : streams) stream->synchronize();
  for (const auto& stream : streams) stream->report();
  state_->collect();
}

AnyBuffer Device::upload(DType dtype, const void* values, std::int64_t count) const {
  const Stream& stream = *state_->default_stream;
  AnyBuffer buffer = stream.allocate(dtype, count);
  stream.write(buffer, values);
  Access::allocation(buffer)->ready_after = Access::state(stream).queued();
  return buffer;
}

AnyBuffer Device::adopt(DType dtype, void* address, std::int64_t count,
                        std::shared_ptr<void> owner) const {
  struct Foreign {
    std::shared_ptr<void> owner;
    std::unique_ptr<runtime::DriverMemory> memory;
  };
  const std::int64_t bytes = runtime::checked_bytes(*state_, "adopt", dtype, count);
  state_->collect(/*quick=*/true);
  auto foreign = std::make_shared<Foreign>(Foreign{std::move(owner)});
  if (bytes > 0) {
    HEDDLE_REQUIRE(
        address != nullptr && reinterpret_cast<std::uintptr_t>(address) % size_of(dtype) == 0,
        "adopt: {} is not the address of an element of {}; copy the data to aligned memory",
        fmt::ptr(address), dtype);
    foreign->memory = state_->driver->adopt(address, bytes);
  }
  auto allocation = std::make_shared<runtime::Allocation>(*state_);
  allocation->range = {foreign->memory.get(), 0, bytes};
  allocation->adopted = std::move(foreign);
  return Access::buffer(std::move(allocation), dtype, count);
}

Stream Device::adopt_stream(void* native_handle, std::shared_ptr<void> owner) const {
  auto native = state_->naming_faults([&] { return state_->driver->adopt_stream(native_handle); });
  return state_->add_stream(std::move(native), 0, std::move(owner));
}

KernelStats Device::kernel_stats() const {
  return {state_->kernel_cache.compiled(), state_->kernel_cache.from_disk(), state_->launches};
}

MemoryStats Device::memory_stats() const {
  MemoryStats stats = state_->memory.stats();
  stats.pinned_bytes = state_->pinned.reserved_bytes();
  return stats;
}

MemoryInfo Device::memory_info() const { return state_->memory_info(); }
MemoryGuard Device::memory_guard() const { return MemoryGuard(*state_); }
void Device::reset_peak() const { state_->memory.reset_peak(); }

void Device::empty_cache() const {
  state_->flush();
  state_->empty_cache();
  for (const auto& stream : state_->streams()) stream->release_staging();
  state_->pinned.trim();
}

}  // namespace heddle
