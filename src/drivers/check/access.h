#pragma once

#include "drivers/check/machine.h"

namespace heddle::drivers::check {

/// "element 3 of shared array 0 (address 0xc)", for the element that holds that byte.
std::string describe(const Grid& grid, const Memory& memory, std::int64_t offset);

enum class Use : std::uint8_t { read, write, atomic };

/// Checks and records the accesses that one instruction makes for one subgroup. Each function takes
/// the threads that make the access together, and throws `KernelError` on a fault.
class Accessor {
 public:
  explicit Accessor(const Step& step) : Accessor(step, step.subgroup) {}
  Accessor(const Step& step, const Subgroup& subgroup);

  /// Makes the accesses that follow asynchronous: they end when the channel reaches `time`.
  void run_behind(int channel, Time time);
  /// For lane 0.
  const Stamp& stamp() const { return stamp_; }

  /// The offset of `count` elements from `index`, which must be in bounds.
  std::int64_t locate(int lane, Use use, const Memory& memory, std::int64_t index,
                      std::int64_t count = 1) const {
    if (index < 0 || index > memory.elements - count) fail_bounds(lane, use, memory, index);
    return index * memory.element_bytes;
  }
  /// The offset of `bytes` from `index`, which must be in bounds and at a multiple of `alignment`.
  std::int64_t locate_aligned(int lane, Use use, const Memory& memory, std::int64_t index,
                              int bytes, int alignment) const;

  const std::byte* read(Lanes lanes, const Memory& memory, std::int64_t offset, int bytes) {
    if (memory.shadow != nullptr) note_read(lanes, memory, offset, bytes);
    return written_bytes(first(lanes), memory, offset, bytes);
  }
  /// The caller stores through the result.
  std::byte* write(int lane, const Memory& memory, std::int64_t offset, int bytes) {
    if (memory.shadow != nullptr) note_write(lane, memory, offset, bytes);
    const std::int64_t start = start_of(lane, memory) + offset;
    memory.storage->mark(start, bytes, true);
    return memory.storage->data() + start;
  }
  /// Of one element, by the instruction's kind and scope.
  std::byte* atomic(Lanes lanes, const Memory& memory, std::int64_t offset);
  /// The two halves of `read`, for one that several subgroups make as the one agent of `stamp`.
  void check_read(Lanes lanes, const Memory& memory, std::int64_t offset, int bytes);
  const std::byte* record_read(const Stamp& stamp, const Memory& memory, std::int64_t offset,
                               int bytes);

 private:
  /// A cell that is being accessed.
  struct Touch {
    Lanes lanes;
    Use use;
    const Memory& memory;
    std::int64_t index;
  };

  std::int64_t start_of(int lane, const Memory& memory) const {
    return memory.start + memory.thread_stride * (first_thread_ + lane);
  }
  std::byte* written_bytes(int lane, const Memory& memory, std::int64_t offset, int bytes) {
    const std::int64_t start = start_of(lane, memory);
    const std::int64_t missing = memory.storage->find_unwritten(start + offset, bytes);
    if (missing >= 0) note_unwritten(lane, memory, missing - start);
    return memory.storage->data() + start + offset;
  }

  void note_read(Lanes lanes, const Memory& memory, std::int64_t offset, int bytes);
  void note_write(int lane, const Memory& memory, std::int64_t offset, int bytes);
  void note_unwritten(int lane, const Memory& memory, std::int64_t offset);
  void remember(Shadow& shadow, std::uint32_t& list, const Stamp& stamp, Lanes lanes,
                bool any_site);

  void follow_writes(const Touch& touch, const Cell& cell);
  void follow(const Touch& touch, const Record& record, Use earlier_use);
  void follow(const Touch& touch, const Stamp& earlier, Use earlier_use);

  [[noreturn]] void fail_bounds(int lane, Use use, const Memory& memory, std::int64_t index) const;
  void fail_race(const Touch& touch, int lane, const std::string& problem);

  Grid& grid_;
  const Subgroup& subgroup_;
  Stamp stamp_;
  int first_thread_;
  /// Whether it goes through the hardware's asynchronous proxy, which `fence_async` orders.
  bool by_proxy_ = false;
  // The latest write that was found to be in order, and for whom. Neighbouring cells share theirs.
  Stamp followed_;
  Lanes followers_ = 0;
};

}  // namespace heddle::drivers::check
