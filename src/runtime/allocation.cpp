#include "runtime/allocation.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/stream_state.h"

namespace heddle::runtime {

Allocation::~Allocation() {
  if (lease) {
    device.memory.allocated -= range.bytes;
    if (home) lease->busy_until = home->queued();
    if (!guests_.empty()) device.retire(std::move(lease), guests_);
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

std::int64_t checked_bytes(const char* operation, DType dtype, std::int64_t count) {
  constexpr std::int64_t kMostBytes = std::int64_t{1} << 56;
  HEDDLE_REQUIRE(count >= 0, "{}: the element count {} is negative", operation, count);
  if (count > kMostBytes / size_of(dtype)) {
    fail<OutOfMemoryError>("{}: {} elements of {} are more than any device holds", operation, count,
                           dtype);
  }
  return count * size_of(dtype);
}

AnyBuffer allocate(StreamState& stream, DType dtype, std::int64_t count,
                   const std::shared_ptr<Pool>& graph_pool) {
  DeviceState& device = stream.device;
  const std::int64_t bytes = checked_bytes("allocate", dtype, count);
  auto allocation = std::make_shared<Allocation>(device);
  if (bytes == 0) return Access::buffer(std::move(allocation), dtype, 0);

  device.collect(/*quick=*/true);
  const std::shared_ptr<Pool>& pool = graph_pool ? graph_pool : stream.pool;
  auto block = pool->take(bytes);
  if (!block) {
    device.empty_cache();
    block = pool->take(bytes);
  }
  if (!block) {
    fail<OutOfMemoryError>(
        "allocate: {} is out of memory for {} more bytes, with {} in use and {} reserved; free "
        "some buffers, or use smaller sizes or a narrower dtype",
        device.name, bytes, device.memory.allocated.load(), device.memory.reserved.load());
  }
  allocation->range = {(*block)->range.memory, (*block)->range.offset, bytes};
  device.driver->forget(allocation->range);
  allocation->ready_after = (*block)->busy_until;
  allocation->lease = std::make_shared<Lease>(pool, *block);
  if (!graph_pool) allocation->home = stream.shared_from_this();
  raise_to(device.memory.peak, device.memory.allocated += bytes);
  return Access::buffer(std::move(allocation), dtype, count);
}

}  // namespace heddle::runtime
