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
  const std::int64_t bytes = runtime::checked_bytes("adopt", dtype, count);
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

KernelStats Device::kernel_stats() const {
  return {state_->kernel_cache.compiled(), state_->kernel_cache.from_disk(), state_->launches};
}

MemoryStats Device::memory_stats() const {
  return {state_->memory.allocated, state_->memory.reserved, state_->memory.peak};
}

void Device::empty_cache() const { state_->empty_cache(); }

}  // namespace heddle
