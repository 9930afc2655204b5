#include "drivers/webgpu/staging.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace heddle::drivers::webgpu {
namespace {

constexpr std::uint64_t kLeastBytes = 4 << 10;
constexpr std::int64_t kMostIdleBytes = 96 << 20;

}  // namespace

StagingPool::Staging StagingPool::take(std::int64_t bytes) {
  const auto capacity =
      static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(bytes, kLeastBytes)));
  if (auto node = idle_.extract(capacity)) {
    idle_bytes_ -= capacity;
    return {std::move(node.mapped()), capacity};
  }
  return {adapter_.create_buffer(capacity, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst),
          capacity};
}

void StagingPool::give_back(Staging staging) {
  idle_bytes_ += staging.capacity;
  idle_.emplace(staging.capacity, std::move(staging.buffer));
  // The largest go first, as their copies hide more of the cost of making them again.
  while (idle_bytes_ > kMostIdleBytes) idle_bytes_ -= idle_.extract(std::prev(idle_.end())).key();
}

}  // namespace heddle::drivers::webgpu
