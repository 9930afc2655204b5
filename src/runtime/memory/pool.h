// The caching allocator's blocks: it cuts the driver's memory into them and keeps freed ones.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/driver.h"
#include "runtime/memory/ledger.h"

namespace heddle::runtime {

/// One allocation of the driver's, entered in a ledger for as long as it lives.
class Segment : public Resource {
 public:
  /// Null if the budget or the driver has too little. `used` of the bytes start in use.
  static std::shared_ptr<Segment> make(Driver& driver, Ledger& ledger, bool pinned,
                                       std::int64_t bytes, std::int64_t used);
  Segment(std::unique_ptr<DriverMemory> memory, Ledger& ledger, std::int64_t bytes,
          std::int64_t used);
  ~Segment() override;

  Range range() const { return {memory_.get(), 0, bytes_}; }

  bool used_to_the_end = false;  ///< Else all of it is cached by the time that it ends.

 private:
  std::unique_ptr<DriverMemory> memory_;
  Ledger& ledger_;
  std::int64_t bytes_;
};

struct Lease;

/// Blocks whose users run in one order (a stream's, or a graph's), so that a block given back can
/// be taken again at once. Thread-safe.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  static constexpr std::int64_t kAlignment = 256;

  enum class Kind : std::uint8_t {
    own_stream,    ///< The device's.
    other_stream,  ///< There may be many, so its segments start small, as a graph's do.
    graph,         ///< Replays use its free blocks too, so they never count as cached.
    pinned,        ///< Host memory.
  };

  struct Block {
    std::shared_ptr<Segment> segment;
    Range range;
    bool small = false;  ///< Whether the segment is one for small blocks.
    bool free = false;
    /// The stream's work up to this count may still use the block for an earlier holder.
    std::int64_t busy_until = 0;
    std::int64_t rank = 0;  ///< Orders free blocks of one size, whatever their addresses.
  };
  using Handle = std::list<Block>::iterator;

  Pool(Driver& driver, Ledger& ledger, Kind kind);

  /// The smallest kept block that fits, else one from the driver. Null if that or the budget has
  /// too little.
  std::shared_ptr<Lease> take(std::int64_t bytes);
  /// The last resort: any kept block that fits, however much it then keeps from the device.
  std::shared_ptr<Lease> take_any(std::int64_t bytes);

  /// Whether it holds far more than it has ever lent at once, as it does when requests keep
  /// growing.
  bool is_bloated();
  /// Removes the segments that are wholly free. Dropping the result frees them.
  std::vector<std::shared_ptr<Segment>> remove_unused();
  /// Frees those, and from now on each segment with its last block. No work may use a free block.
  void close();

 private:
  friend struct Lease;
  using FreeBlocks = std::map<std::pair<std::int64_t, std::int64_t>, Handle>;

  bool splits() const { return kind_ == Kind::pinned || driver_.allows_suballocation(); }
  void give_back(Handle block, std::int64_t busy_until);
  /// Whether a buffer in this block would keep too much from going back to the device.
  bool pins(const Block& block, std::int64_t bytes) const;
  std::int64_t segment_bytes(std::int64_t bytes) const;
  std::shared_ptr<Segment> new_segment(std::int64_t bytes);
  std::shared_ptr<Lease> reuse(Handle block, std::int64_t bytes);
  std::shared_ptr<Segment> remove_if_unused(Handle block);
  std::shared_ptr<Lease> cut(Handle block, std::int64_t bytes, bool cache_hit);
  void keep(Handle block);
  void unlist(Handle block);
  void absorb(Handle block, Handle neighbour);

  Driver& driver_;
  Ledger& ledger_;
  const Kind kind_;
  std::mutex mutex_;
  std::list<Block> blocks_;         // Those of one segment are adjacent, in order of offset.
  std::array<FreeBlocks, 2> free_;  // By size and rank: in large segments, and in small ones.
  std::int64_t next_rank_ = 0;
  std::atomic<std::int64_t> held_bytes_ = 0;
  std::int64_t lent_bytes_ = 0;
  std::int64_t most_lent_bytes_ = 0;
  bool closed_ = false;
};

/// A block, given back when this ends.
struct Lease : Resource {
  Lease(std::shared_ptr<Pool> pool, Pool::Handle block, bool cache_hit)
      : pool(std::move(pool)), block(block), cache_hit(cache_hit) {}
  ~Lease() override { pool->give_back(block, busy_until); }

  const Range& range() const { return block->range; }

  std::shared_ptr<Pool> pool;
  Pool::Handle block;
  bool cache_hit;
  std::int64_t busy_until = 0;
};

}  // namespace heddle::runtime
