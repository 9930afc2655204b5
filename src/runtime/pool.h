// The caching allocator's bookkeeping: it cuts the driver's memory into blocks and keeps freed
// ones.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/driver.h"

namespace heddle::runtime {

struct MemoryCounters {
  std::atomic<std::int64_t> allocated = 0;
  std::atomic<std::int64_t> reserved = 0;
  std::atomic<std::int64_t> peak = 0;
};

/// Raises `value` to `least` where it is lower.
inline void raise_to(std::atomic<std::int64_t>& value, std::int64_t least) {
  std::int64_t seen = value;
  while (seen < least && !value.compare_exchange_weak(seen, least)) continue;
}

/// Blocks whose users run in one order (a stream's, or a graph's), so that a block given back can
/// be taken again at once. Thread-safe.
class Pool {
 public:
  /// One allocation of the driver's.
  struct Segment;

  struct Block {
    std::shared_ptr<Segment> segment;
    Range range;
    bool free = false;
    /// The stream's work up to this count may still use the block for an earlier holder.
    std::int64_t busy_until = 0;
    std::int64_t rank = 0;  ///< Orders free blocks of one size, whatever their addresses.
  };
  using Handle = std::list<Block>::iterator;

  Pool(Driver& driver, MemoryCounters& counters) : driver_(driver), counters_(counters) {}

  /// The smallest kept block that fits, else one from the driver; nothing if that has too little.
  std::optional<Handle> take(std::int64_t bytes);
  void give_back(Handle block, std::int64_t busy_until);

  /// Removes the segments that are wholly free. Dropping the result frees them.
  std::vector<std::shared_ptr<Segment>> remove_unused();

 private:
  using FreeBlocks = std::map<std::pair<std::int64_t, std::int64_t>, Handle>;

  std::shared_ptr<Segment> new_segment(std::int64_t bytes);
  Handle cut(Handle block, std::int64_t bytes);
  void keep(Handle block);
  void unlist(Handle block);
  void absorb(Handle block, Handle neighbour);

  Driver& driver_;
  MemoryCounters& counters_;
  std::mutex mutex_;
  std::list<Block> blocks_;         // Those of one segment are adjacent, in order of offset.
  std::array<FreeBlocks, 2> free_;  // By size and rank: in large segments, and in small ones.
  std::int64_t next_rank_ = 0;
};

/// A block, given back when this ends.
struct Lease : Resource {
  Lease(std::shared_ptr<Pool> pool, Pool::Handle block) : pool(std::move(pool)), block(block) {}
  ~Lease() override { pool->give_back(block, busy_until); }

  std::shared_ptr<Pool> pool;
  Pool::Handle block;
  std::int64_t busy_until = 0;
};

}  // namespace heddle::runtime
