#include "runtime/memory/pool.h"

#include <algorithm>
#include <bit>

#include "base/math.h"

namespace heddle::runtime {
namespace {

// A GPU maps memory in pages of this size, so a smaller segment would save nothing.
constexpr std::int64_t kPage = 2 << 20;
// Small blocks have segments of their own, where a long-lived one cannot pin a large segment.
constexpr std::int64_t kLargestSmall = 1 << 20;
constexpr std::int64_t kSharedSegment = 16 << 20;
// One live block keeps its whole segment, so none is larger for sharing than this part of a budget.
constexpr std::int64_t kBudgetParts = 64;
constexpr std::int64_t kFirstSegment = 64 << 10;
// Giving segments back waits for the stream, which less than this is not worth.
constexpr std::int64_t kHarmlessCache = 256 << 20;

}  // namespace

std::shared_ptr<Segment> Segment::make(Driver& driver, Ledger& ledger, bool pinned,
                                       std::int64_t bytes, std::int64_t used) {
  if (!ledger.promise(bytes)) return nullptr;
  try {
    if (auto memory = pinned ? driver.allocate_pinned(bytes) : driver.allocate(bytes))
      return std::make_shared<Segment>(std::move(memory), ledger, bytes, used);
  } catch (...) {
    ledger.cancel(bytes);
    throw;
  }
  ledger.cancel(bytes);
  return nullptr;
}

Segment::Segment(std::unique_ptr<DriverMemory> memory, Ledger& ledger, std::int64_t bytes,
                 std::int64_t used)
    : memory_(std::move(memory)), ledger_(ledger), bytes_(bytes) {
  ledger.add_segment(bytes, used);
}

Segment::~Segment() {
  memory_.reset();  // First, as a thread that waits for room tries at once.
  ledger_.remove_segment(bytes_, used_to_the_end ? bytes_ : 0);
}

Pool::Pool(Driver& driver, Ledger& ledger, Kind kind)
    : driver_(driver), ledger_(ledger), kind_(kind) {}

std::shared_ptr<Lease> Pool::take(std::int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  const bool small = bytes <= kLargestSmall;
  {
    const std::lock_guard lock(mutex_);
    FreeBlocks& candidates = free_[small];
    const auto best = std::find_if(candidates.lower_bound({bytes, 0}), candidates.end(),
                                   [&](const auto& kept) { return !pins(*kept.second, bytes); });
    // A block that cannot be split is not spent on less than half its size.
    if (best != candidates.end() && (splits() || best->first.first <= 2 * bytes))
      return reuse(best->second, bytes);
  }
  const auto segment = new_segment(bytes);
  if (!segment) return nullptr;
  const std::lock_guard lock(mutex_);
  held_bytes_ += segment->range().bytes;
  blocks_.push_back({segment, segment->range(), small});
  return cut(std::prev(blocks_.end()), bytes, /*cache_hit=*/false);
}

std::shared_ptr<Lease> Pool::take_any(std::int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  const std::lock_guard lock(mutex_);
  for (FreeBlocks& candidates : free_) {
    const auto best = candidates.lower_bound({bytes, 0});
    if (best != candidates.end()) return reuse(best->second, bytes);
  }
  return nullptr;
}

std::shared_ptr<Lease> Pool::reuse(Handle block, std::int64_t bytes) {
  if (kind_ != Kind::graph && !ledger_.use(splits() ? bytes : block->range.bytes)) return nullptr;
  unlist(block);
  return cut(block, bytes, /*cache_hit=*/true);
}

bool Pool::is_bloated() {
  const std::lock_guard lock(mutex_);
  return held_bytes_ > 2 * most_lent_bytes_ + kHarmlessCache;
}

void Pool::give_back(Handle block, std::int64_t busy_until) {
  std::shared_ptr<Segment> unused;  // Freed after the lock has gone.
  const std::lock_guard lock(mutex_);
  lent_bytes_ -= block->range.bytes;
  if (kind_ != Kind::graph) ledger_.cache(block->range.bytes);
  block->busy_until = busy_until;
  if (block != blocks_.begin()) absorb(block, std::prev(block));
  if (std::next(block) != blocks_.end()) absorb(block, std::next(block));
  keep(block);
  if (closed_) unused = remove_if_unused(block);
}

std::shared_ptr<Segment> Pool::remove_if_unused(Handle block) {
  if (!block->free || block->range.bytes != block->segment->range().bytes) return nullptr;
  auto segment = block->segment;
  held_bytes_ -= block->range.bytes;
  unlist(block);
  blocks_.erase(block);
  return segment;
}

std::vector<std::shared_ptr<Segment>> Pool::remove_unused() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Segment>> unused;
  // Near the budget this runs for each allocation, so it must not visit the live blocks.
  for (FreeBlocks& candidates : free_) {
    for (auto next = candidates.begin(); next != candidates.end();) {
      if (auto segment = remove_if_unused(next++->second)) unused.push_back(std::move(segment));
    }
  }
  return unused;
}

void Pool::close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  remove_unused();
}

bool Pool::pins(const Block& block, std::int64_t bytes) const {
  const std::int64_t whole = block.segment->range().bytes;
  const std::int64_t budget = ledger_.budget();
  if (kind_ == Kind::graph || whole <= std::max(kPage, budget / kBudgetParts)) return false;
  return bytes < whole - whole / 4 || ledger_.stats().reserved_bytes > budget;
}

std::int64_t Pool::segment_bytes(std::int64_t bytes) const {
  if (!splits()) return bytes;
  const bool small = bytes <= kLargestSmall;
  const std::int64_t most = ledger_.budget() / kBudgetParts / kAlignment * kAlignment;
  std::int64_t shared = std::min(most, small ? kPage : kSharedSegment);
  if (kind_ == Kind::other_stream || kind_ == Kind::graph) {
    const auto grown = std::max({kFirstSegment, held_bytes_.load(), small ? 2 * bytes : 0});
    shared = std::min<std::int64_t>(shared, std::bit_ceil<std::uint64_t>(grown));
  }
  if (bytes <= shared / 2) return shared;
  return most >= kPage ? round_up(bytes, kPage) : bytes;
}

std::shared_ptr<Segment> Pool::new_segment(std::int64_t bytes) {
  const auto make = [&](std::int64_t size) {
    return Segment::make(driver_, ledger_, kind_ == Kind::pinned, size,
                         kind_ == Kind::graph ? size : bytes);
  };
  const std::int64_t size = segment_bytes(bytes);
  auto segment = make(size);
  if (!segment && size > bytes) segment = make(bytes);
  if (segment) segment->used_to_the_end = kind_ == Kind::graph;
  return segment;
}

std::shared_ptr<Lease> Pool::cut(Handle block, std::int64_t bytes, bool cache_hit) {
  block->free = false;
  if (block->range.bytes > bytes && splits()) {
    const auto rest = blocks_.insert(std::next(block), *block);
    rest->range.offset += bytes;
    rest->range.bytes -= bytes;
    block->range.bytes = bytes;
    keep(rest);
  }
  lent_bytes_ += block->range.bytes;
  most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);
  return std::make_shared<Lease>(shared_from_this(), block, cache_hit);
}

void Pool::keep(Handle block) {
  block->free = true;
  block->rank = next_rank_++;
  free_[block->small].emplace(std::pair(block->range.bytes, block->rank), block);
}

void Pool::unlist(Handle block) { free_[block->small].erase({block->range.bytes, block->rank}); }

void Pool::absorb(Handle block, Handle neighbour) {
  if (!neighbour->free || neighbour->segment != block->segment) return;
  unlist(neighbour);
  block->range.offset = std::min(block->range.offset, neighbour->range.offset);
  block->range.bytes += neighbour->range.bytes;
  block->busy_until = std::max(block->busy_until, neighbour->busy_until);
  blocks_.erase(neighbour);
}

}  // namespace heddle::runtime
