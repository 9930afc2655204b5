// What is remembered about the accesses to memory, to find races.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "drivers/check/clock.h"
#include "drivers/check/lanes.h"

namespace heddle::drivers::check {

/// Whose time an access is stamped with. Work that runs behind a thread has a time of its own,
/// which only a wait makes known, even to the thread that started it.
enum Channel : std::uint16_t {
  kThread,
  kCopy,           ///< A thread's `copy_async`; the time counts its groups.
  kTensorRead,     ///< What a thread's `tensor_store` reads; likewise.
  kTensorWrite,    ///< What it writes, for which nothing can wait.
  kWgmma,          ///< A warpgroup's; likewise.
  kNamedBarrier,   ///< Only in clocks, where the time counts a subgroup's arrivals.
  kAllOfSubgroup,  ///< Only in clocks, where it stands for each thread of a subgroup.
  kAllOfBlock,
  kFirstMBarrier,  ///< What is counted on each mbarrier of a cluster; the time counts its phases.
};

/// Who made an access, and when.
struct Stamp {
  static constexpr int kRankShift = 10;

  std::uint32_t cluster = 0;
  Time time = 0;             ///< 0 for no access.
  std::uint32_t site = 0;    ///< The instruction.
  std::uint16_t thread = 0;  ///< Its number in the block, below the block's rank in the cluster.
  std::uint16_t channel = kThread;

  int rank() const { return thread >> kRankShift; }
  Stamp of_lane(int lane) const {
    Stamp stamp = *this;
    stamp.thread += lane;
    return stamp;
  }
  /// Its name in a `Clock`.
  std::uint64_t agent() const { return agent(channel, channel >= kFirstMBarrier ? 0 : thread); }
  std::uint64_t agent(std::uint64_t of_channel, std::uint64_t of_thread) const {
    return std::uint64_t{cluster} << 32 | of_channel << 16 | of_thread;
  }
  friend bool operator==(const Stamp&, const Stamp&) = default;
};

inline bool in_one_block(const Stamp& a, const Stamp& b) {
  return a.cluster == b.cluster && a.rank() == b.rank();
}

/// The same access by some threads of one subgroup, in a linked list.
struct Record {
  Stamp stamp;  ///< That of lane 0.
  Lanes lanes = 0;
  std::uint32_t next = 0;
};

/// The last plain write to some bytes, and the lists of accesses since then, latest first.
struct Cell {
  Stamp write;
  std::uint32_t reads = 0;
  std::uint32_t atomics = 0;
};

/// What has been released through an atomic variable.
struct Releases {
  Knowledge to_device;
  std::unordered_map<std::uint64_t, Knowledge> to_block;
};

/// The cells of one array, or of buffers that overlap. They are made when they are first touched.
class Shadow {
 public:
  /// No access starts or ends within a `granule`, which is a power of two.
  Shadow(std::int64_t bytes, int granule, bool has_block_atomics);

  std::int64_t index(std::int64_t offset) const { return offset >> shift_; }
  std::int64_t offset(std::int64_t index) const { return index << shift_; }
  bool has_block_atomics() const { return has_block_atomics_; }

  Cell& cell(std::int64_t index) {
    std::unique_ptr<Page>& page = pages_[index >> kPageShift];
    if (!page) page = new_page();
    return (*page)[index & ((1 << kPageShift) - 1)];
  }
  Record& record(std::uint32_t link) { return records_[link]; }
  Releases& releases(std::int64_t index) { return releases_[index]; }

  void push(std::uint32_t& list, const Stamp& stamp, Lanes lanes);
  void pop(std::uint32_t& list) {
    const std::uint32_t link = list;
    list = std::exchange(records_[link].next, free_);
    free_ = link;
  }
  /// Empties a cell's lists, and ends its release sequence.
  void clear(std::int64_t index);

 private:
  static constexpr int kPageShift = 7;
  using Page = std::array<Cell, 1 << kPageShift>;

  /// Throws `std::bad_alloc`.
  static std::unique_ptr<Page> new_page();

  int shift_;
  bool has_block_atomics_;
  std::vector<std::unique_ptr<Page>> pages_;
  std::vector<Record> records_{1};  // Link 0 ends a list.
  std::uint32_t free_ = 0;
  std::unordered_map<std::int64_t, Releases> releases_;
};

}  // namespace heddle::drivers::check
