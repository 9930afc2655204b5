#include "runtime/memory/pinned.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/math.h"

namespace heddle::runtime {
namespace {

// Large enough that the cost of starting a copy vanishes, and small enough to pin quickly.
constexpr std::int64_t kHalfBytes = 8 << 20;
// CUDA stages a large read well by itself, but is slow to start on a small one.
constexpr std::int64_t kLargestStagedRead = 1 << 20;

}  // namespace

std::shared_ptr<Lease> PinnedMemory::take(std::int64_t bytes) {
  if (auto lease = pool_->take(bytes)) return lease;
  trim();
  if (auto lease = pool_->take(bytes)) return lease;
  const std::int64_t used = ledger_.stats().used_bytes;
  throw OutOfMemoryError(
      fmt::format("transfer: the host cannot pin {} more bytes, with {} in use; drop some "
                  "readbacks, or move less at once",
                  bytes, used),
      {.requested = bytes, .used = used});
}

void Staging::write(DriverStream& stream, Range destination, const void* source) {
  if (!driver_.stages_transfers()) return driver_.write(stream, destination, source);
  for (std::int64_t done = 0; done < destination.bytes;) {
    if (used_ == kHalfBytes) switch_halves(stream);
    std::shared_ptr<Lease>& memory = halves_[current_].memory;
    if (!memory) memory = pinned_.take(kHalfBytes);
    const std::int64_t count = std::min(destination.bytes - done, kHalfBytes - used_);
    std::byte* staged = host_address(*memory) + used_;
    std::memcpy(staged, static_cast<const std::byte*>(source) + done, count);
    driver_.write(stream, {destination.memory, destination.offset + done, count}, staged);
    used_ += round_up(count, Pool::kAlignment);
    done += count;
  }
}

void Staging::switch_halves(DriverStream& stream) {
  halves_[current_].drained = driver_.record(stream);
  if (const auto& next = halves_[1 - current_].drained) driver_.synchronize(*next);
  current_ = 1 - current_;
  used_ = 0;
}

std::shared_ptr<Lease> Staging::memory_for_read(std::int64_t bytes) const {
  return driver_.stages_transfers() && bytes <= kLargestStagedRead ? pinned_.take(bytes) : nullptr;
}

void Staging::read(DriverStream& stream, void* destination, Range source) {
  const std::shared_ptr<Lease> staged = memory_for_read(source.bytes);
  driver_.read(stream, staged ? host_address(*staged) : destination, source);
  driver_.synchronize(stream);
  if (staged) std::memcpy(destination, host_address(*staged), source.bytes);
  note_drained();
}

void Staging::release() {
  halves_ = {};
  used_ = 0;
}

}  // namespace heddle::runtime
