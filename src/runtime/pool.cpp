#include "runtime/pool.h"

#include <algorithm>

#include "base/math.h"

namespace heddle::runtime {
namespace {

constexpr std::int64_t kAlignment = 256;
// A GPU maps memory in pages of this size, so a smaller segment would save nothing.
constexpr std::int64_t kPage = 2 << 20;
// Small blocks have segments of their own, where a long-lived one cannot pin a large segment.
constexpr std::int64_t kLargestSmall = 1 << 20;
constexpr std::int64_t kSharedSegment = 16 << 20;

std::int64_t segment_bytes(std::int64_t bytes) {
  if (bytes <= kLargestSmall) return kPage;
  return bytes <= kSharedSegment / 2 ? kSharedSegment : round_up(bytes, kPage);
}

}  // namespace

struct Pool::Segment : Resource {
  Segment(std::unique_ptr<DriverMemory> memory, std::int64_t bytes, bool small,
          MemoryCounters& counters)
      : memory(std::move(memory)), bytes(bytes), small(small), counters(counters) {
    counters.reserved += bytes;
  }
  ~Segment() override { counters.reserved -= bytes; }

  std::unique_ptr<DriverMemory> memory;
  std::int64_t bytes;
  bool small;
  MemoryCounters& counters;
};

std::optional<Pool::Handle> Pool::take(std::int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  {
    const std::lock_guard lock(mutex_);
    FreeBlocks& candidates = free_[bytes <= kLargestSmall];
    const auto best = candidates.lower_bound({bytes, 0});
    // A block that cannot be split is not spent on less than half its size.
    if (best != candidates.end() &&
        (driver_.allows_suballocation() || best->first.first <= 2 * bytes)) {
      const auto block = best->second;
      candidates.erase(best);
      return cut(block, bytes);
    }
  }
  const auto segment = new_segment(bytes);
  if (!segment) return std::nullopt;
  const std::lock_guard lock(mutex_);
  blocks_.push_back({segment, {segment->memory.get(), 0, segment->bytes}});
  return cut(std::prev(blocks_.end()), bytes);
}

void Pool::give_back(Handle block, std::int64_t busy_until) {
  const std::lock_guard lock(mutex_);
  block->busy_until = busy_until;
  if (block != blocks_.begin()) absorb(block, std::prev(block));
  if (std::next(block) != blocks_.end()) absorb(block, std::next(block));
  keep(block);
}

std::vector<std::shared_ptr<Pool::Segment>> Pool::remove_unused() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Segment>> unused;
  for (auto next = blocks_.begin(); next != blocks_.end();) {
    const auto block = next++;
    if (!block->free || block->range.bytes != block->segment->bytes) continue;
    unused.push_back(block->segment);
    unlist(block);
    blocks_.erase(block);
  }
  return unused;
}

std::shared_ptr<Pool::Segment> Pool::new_segment(std::int64_t bytes) {
  std::int64_t size = driver_.allows_suballocation() ? segment_bytes(bytes) : bytes;
  auto memory = driver_.allocate(size);
  if (!memory && size > bytes) {
    size = bytes;
    memory = driver_.allocate(size);
  }
  if (!memory) return nullptr;
  return std::make_shared<Segment>(std::move(memory), size, bytes <= kLargestSmall, counters_);
}

Pool::Handle Pool::cut(Handle block, std::int64_t bytes) {
  block->free = false;
  if (block->range.bytes > bytes && driver_.allows_suballocation()) {
    const auto rest = blocks_.insert(std::next(block), *block);
    rest->range.offset += bytes;
    rest->range.bytes -= bytes;
    block->range.bytes = bytes;
    keep(rest);
  }
  return block;
}

void Pool::keep(Handle block) {
  block->free = true;
  block->rank = next_rank_++;
  free_[block->segment->small].emplace(std::pair(block->range.bytes, block->rank), block);
}

void Pool::unlist(Handle block) {
  free_[block->segment->small].erase({block->range.bytes, block->rank});
}

void Pool::absorb(Handle block, Handle neighbour) {
  if (!neighbour->free || neighbour->segment != block->segment) return;
  unlist(neighbour);
  block->range.offset = std::min(block->range.offset, neighbour->range.offset);
  block->range.bytes += neighbour->range.bytes;
  block->busy_until = std::max(block->busy_until, neighbour->busy_until);
  blocks_.erase(neighbour);
}

}  // namespace heddle::runtime
