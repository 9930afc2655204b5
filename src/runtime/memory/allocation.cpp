#include "runtime/memory/allocation.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {

Allocation::~Allocation() {
  if (lease) {
    device.memory.remove_buffer(range.bytes);
    if (home) lease->busy_until = home->queued();
    if (!guests_.empty()) device.retire(std::move(lease), guests_);
    lease.reset();
    device.guard.tell_listeners();
  } else if (adopted) {
    device.retire(std::move(adopted), guests_);
  }
}

Streams Allocation::users() {
  const std::lock_guard lock(mutex_);
  Streams users = guests_;
  if (home) users.push_back(home);
  return users;
}

void Allocation::add_guest(StreamState& stream) {
  auto guest = stream.shared_from_this();
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(guests_, guest) == guests_.end()) {
    if (home && !home->has_finished(ready_after)) stream.follow(*home);
    std::erase_if(guests_, [](const auto& known) { return known->closed(); });
    guests_.push_back(std::move(guest));
  }
  latest_guest_ = &stream;
}

void Allocation::expose() {
  if (!exposed_.exchange(true)) raise_to(device.last_exposed_write, last_write_);
}

std::int64_t checked_bytes(DeviceState& device, const char* operation, DType dtype,
                           std::int64_t count) {
  constexpr std::int64_t kMostBytes = std::int64_t{1} << 56;
  HEDDLE_REQUIRE(count >= 0, "{}: the element count {} is negative", operation, count);
  if (count <= kMostBytes / size_of(dtype)) return count * size_of(dtype);
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(count, size_of(dtype), &bytes))
    bytes = std::numeric_limits<std::int64_t>::max();
  const MemoryStats stats = device.memory.stats();
  throw OutOfMemoryError(
      fmt::format("{}: {} elements of {} are more than any device holds", operation, count, dtype),
      {bytes, stats.used_bytes, stats.budget_bytes, device.memory_info().free_bytes});
}

std::shared_ptr<Lease> take_block(DeviceState& device, Pool& pool, std::int64_t bytes) {
  device.collect(/*quick=*/true);
  std::shared_ptr<Lease> lease;
  const auto attempt = [&] {
    lease = pool.take(bytes);
    if (!lease) lease = pool.take_any(bytes);
    return lease != nullptr;
  };
  device.naming_faults([&] {
    lease = pool.take(bytes);
    if (!lease) device.guard.recover("allocate", bytes, attempt);
  });
  device.driver->forget({lease->range().memory, lease->range().offset, bytes});
  return lease;
}

AnyBuffer allocate(StreamState& stream, DType dtype, std::int64_t count, Pool* graph_pool) {
  DeviceState& device = stream.device;
  const std::int64_t bytes = checked_bytes(device, "allocate", dtype, count);
  auto allocation = std::make_shared<Allocation>(device);
  if (bytes == 0) return Access::buffer(std::move(allocation), dtype, 0);

  allocation->lease = take_block(device, graph_pool ? *graph_pool : *stream.pool, bytes);
  const Lease& lease = *allocation->lease;
  allocation->range = {lease.range().memory, lease.range().offset, bytes};
  allocation->ready_after = lease.block->busy_until;
  if (!graph_pool) allocation->home = stream.shared_from_this();
  device.memory.add_buffer(bytes, lease.cache_hit);
  if (!lease.cache_hit && stream.pool->is_bloated()) device.trim(stream);
  device.guard.tell_listeners();
  return Access::buffer(std::move(allocation), dtype, count);
}

}  // namespace heddle::runtime
