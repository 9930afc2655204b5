#include "drivers/check/access.h"

#include "base/math.h"
#include "drivers/check/ordering.h"

namespace heddle::drivers::check {
namespace {

using ir::Op;

const ir::Node& node_of(const Grid& grid, const Stamp& stamp) {
  return *grid.program.instructions[stamp.site].node;
}

// An operation on an mbarrier counts as an atomic update with the widest scope.
bool updates(const ir::Node& atomic) {
  return atomic.op != Op::atomic || ir::Atomic(atomic.attributes[0]) != ir::Atomic::load;
}
bool has_block_scope(const ir::Node& atomic) {
  return atomic.op == Op::atomic && Scope(atomic.attributes[2]) == Scope::block;
}

std::string verb(const ir::Node& node, Use use) {
  if (node.op == Op::atomic) return updates(node) ? "atomically updates" : "atomically reads";
  const char* plain = use == Use::read ? "reads" : use == Use::write ? "writes" : "uses";
  if (node.op == Op::load || node.op == Op::store) return plain;
  return fmt::format("{}, by {},", plain, ir::info(node.op).name);
}

std::string_view noun(const ir::Node& node) {
  if (node.op == Op::load) return "read";
  return node.op == Op::store ? "write" : ir::info(node.op).name;
}

const char* remedy(const Grid& grid, const Stamp& earlier, const Stamp& later) {
  switch (earlier.channel) {
    case kThread:
      break;
    case kCopy:
      return "it needs copy_commit and copy_wait, then a barrier if the threads differ";
    case kTensorRead:
      return "it needs tensor_store_commit and tensor_store_wait, then a barrier if the threads "
             "differ";
    case kTensorWrite:
      return "what it writes is complete only when the kernel ends";
    case kWgmma:
      return "it needs commit and wait, then a barrier if the warpgroups differ";
    default:
      return "wait on the mbarrier that counts its bytes";
  }
  if (earlier.cluster != later.cluster && grid.program.has_fence) {
    return "only a release and an acquire, both at device scope, order two blocks; a fence counts "
           "only in the thread of the atomic, so write barrier, fence, atomic to release, and "
           "atomic, fence, barrier to acquire";
  }
  if (earlier.cluster != later.cluster)
    return "only a release and an acquire, both at device scope, order two blocks";
  if (earlier.rank() != later.rank()) return "put a cluster_barrier between them";
  const int size = grid.program.target.subgroup_size;
  return earlier.thread / size == later.thread / size
             ? "put a subgroup_barrier or a barrier between them"
             : "put a barrier between them";
}

runtime::ElementPlace element_at(const Grid& grid, const Memory& memory, std::int64_t index) {
  return {runtime::describe_memory(grid.program.kernel, memory.value), index,
          memory.address + static_cast<std::uint64_t>(index) * memory.element_bytes};
}

template <class Visit>
void for_each_cell(const Memory& memory, std::int64_t offset, int bytes, Visit visit) {
  Shadow& shadow = *memory.shadow;
  const std::int64_t last = shadow.index(memory.shadow_start + offset + bytes - 1);
  for (std::int64_t index = shadow.index(memory.shadow_start + offset); index <= last; ++index)
    visit(index, shadow.cell(index));
}

template <class Visit>
void for_each_record(Shadow& shadow, std::uint32_t list, Visit visit) {
  for (; list != 0; list = shadow.record(list).next) visit(shadow.record(list));
}

/// Whether the list starts with accesses of two clusters.
bool spans_clusters(Shadow& shadow, std::uint32_t list) {
  const Record& latest = shadow.record(list);
  return latest.next != 0 && shadow.record(latest.next).stamp.cluster != latest.stamp.cluster;
}

}  // namespace

std::string describe(const Grid& grid, const Memory& memory, std::int64_t offset) {
  return runtime::describe_element(element_at(grid, memory, offset / memory.element_bytes));
}

Accessor::Accessor(const Step& step, const Subgroup& subgroup)
    : grid_(step.grid),
      subgroup_(subgroup),
      stamp_(subgroup.now),
      first_thread_(subgroup.index * subgroup.frame.width) {
  stamp_.site = step.stamp().site;
}

void Accessor::run_behind(int channel, Time time) {
  stamp_.channel = channel;
  stamp_.time = time;
  const Op op = node_of(grid_, stamp_).op;
  by_proxy_ = op == Op::tensor_load || op == Op::tensor_store || op == Op::wgmma;
}

std::int64_t Accessor::locate_aligned(int lane, Use use, const Memory& memory, std::int64_t index,
                                      int bytes, int alignment) const {
  const std::int64_t offset =
      locate(lane, use, memory, index, ceil_div(bytes, memory.element_bytes));
  if ((memory.address + offset) % alignment != 0) {
    grid_.fail(
        stamp_.of_lane(lane),
        fmt::format("{} {}, which is misaligned: the address must be a multiple of {}",
                    verb(node_of(grid_, stamp_), use), describe(grid_, memory, offset), alignment));
  }
  return offset;
}

void Accessor::check_read(Lanes lanes, const Memory& memory, std::int64_t offset, int bytes) {
  for_each_cell(memory, offset, bytes, [&](std::int64_t index, const Cell& cell) {
    follow_writes({lanes, Use::read, memory, index}, cell);
  });
}

const std::byte* Accessor::record_read(const Stamp& stamp, const Memory& memory,
                                       std::int64_t offset, int bytes) {
  for_each_cell(memory, offset, bytes, [&](std::int64_t, Cell& cell) {
    remember(*memory.shadow, cell.reads, stamp, only(0), /*any_site=*/true);
  });
  return written_bytes(0, memory, offset, bytes);
}

void Accessor::note_read(Lanes lanes, const Memory& memory, std::int64_t offset, int bytes) {
  Shadow& shadow = *memory.shadow;
  for_each_cell(memory, offset, bytes, [&](std::int64_t index, Cell& cell) {
    follow_writes({lanes, Use::read, memory, index}, cell);
    Record& latest = shadow.record(cell.reads);
    if (latest.stamp == stamp_) {
      latest.lanes |= lanes;
    } else if (grid_.program.orders_by_atomics || !spans_clusters(shadow, cell.reads)) {
      // Otherwise any write is sure to race with one of the two, and more would add nothing.
      remember(shadow, cell.reads, stamp_, lanes, /*any_site=*/true);
    }
  });
}

void Accessor::note_write(int lane, const Memory& memory, std::int64_t offset, int bytes) {
  Shadow& shadow = *memory.shadow;
  for_each_cell(memory, offset, bytes, [&](std::int64_t index, Cell& cell) {
    const Touch touch{only(lane), Use::write, memory, index};
    follow_writes(touch, cell);
    if (cell.reads != 0 || cell.atomics != 0) {
      for_each_record(shadow, cell.reads,
                      [&](const Record& record) { follow(touch, record, Use::read); });
      shadow.clear(index);
    }
    cell.write = stamp_.of_lane(lane);
  });
}

std::byte* Accessor::atomic(Lanes lanes, const Memory& memory, std::int64_t offset) {
  const ir::Node& node = node_of(grid_, stamp_);
  const auto note = [&](std::int64_t index, Cell& cell) {
    Shadow& shadow = *memory.shadow;
    const Touch touch{lanes, Use::atomic, memory, index};
    if (cell.write.time != 0) follow(touch, cell.write, Use::write);
    for_each_record(shadow, updates(node) ? cell.reads : 0,
                    [&](const Record& record) { follow(touch, record, Use::read); });
    // Two atomics race unless each one's scope holds the other's thread.
    for_each_record(shadow, shadow.has_block_atomics() ? cell.atomics : 0,
                    [&](const Record& other) {
                      const ir::Node& earlier = node_of(grid_, other.stamp);
                      if ((has_block_scope(node) || has_block_scope(earlier)) &&
                          (updates(node) || updates(earlier)) && !in_one_block(other.stamp, stamp_))
                        follow(touch, other, Use::atomic);
                    });
    remember(shadow, cell.atomics, stamp_, lanes, /*any_site=*/false);
  };
  if (memory.shadow != nullptr) for_each_cell(memory, offset, memory.element_bytes, note);
  if (node.op == Op::atomic && ir::Atomic(node.attributes[0]) == ir::Atomic::exchange &&
      !grid_.program.instructions[stamp_.site].is_used) {
    memory.storage->mark(memory.start + offset, memory.element_bytes, true);  // It only stores.
  }
  return written_bytes(first(lanes), memory, offset, memory.element_bytes);
}

/// Adds the access to a list, and drops from its front those that the access stands for: whatever
/// races with one of them races with it too.
void Accessor::remember(Shadow& shadow, std::uint32_t& list, const Stamp& stamp, Lanes lanes,
                        bool any_site) {
  for (std::uint32_t* link = &list; *link != 0;) {
    Record& record = shadow.record(*link);
    const Stamp& earlier = record.stamp;
    if (earlier == stamp) {
      record.lanes |= lanes;
      return;
    }
    const bool same_agents = earlier.cluster == stamp.cluster && earlier.thread == stamp.thread &&
                             earlier.channel == stamp.channel;
    if (any_site || earlier.site == stamp.site) {
      if (same_agents) record.lanes &= ~lanes;
      if (stamp.channel == kThread && is_behind_barrier(subgroup_, earlier)) record.lanes = 0;
    }
    if (record.lanes == 0) {
      shadow.pop(*link);
    } else if (same_agents) {
      link = &record.next;
    } else {
      break;
    }
  }
  shadow.push(list, stamp, lanes);
}

void Accessor::note_unwritten(int lane, const Memory& memory, std::int64_t offset) {
  if (grid_.unwritten_read) return;
  const Shadow* shadow = memory.shadow;
  grid_.unwritten_read = {
      stamp_.of_lane(lane),
      fmt::format("{} uninitialised memory: {} was never written",
                  verb(node_of(grid_, stamp_), Use::read), describe(grid_, memory, offset)),
      shadow, shadow != nullptr ? shadow->index(memory.shadow_start + offset) : 0,
      grid_.program.kernel.kind(memory.value) == ir::Kind::shared};
  if (shadow == nullptr) grid_.fail_on_unwritten_read();
}

/// A plain write must follow every atomic, and a plain read those that update.
inline void Accessor::follow_writes(const Touch& touch, const Cell& cell) {
  const Stamp& write = cell.write;
  const bool settled = write.time == 0 || (!by_proxy_ && is_behind_barrier(subgroup_, write)) ||
                       (write == followed_ && touch.lanes == followers_);
  if (!settled) {
    follow(touch, write, Use::write);
    followed_ = write;
    followers_ = touch.lanes;
  }
  for_each_record(*touch.memory.shadow, cell.atomics, [&](const Record& record) {
    if (touch.use == Use::write || updates(node_of(grid_, record.stamp)))
      follow(touch, record, Use::atomic);
  });
}

void Accessor::follow(const Touch& touch, const Record& record, Use earlier_use) {
  if (earlier_use == Use::read && is_behind_barrier(subgroup_, record.stamp)) return;
  for_each_lane(record.lanes,
                [&](int lane) { follow(touch, record.stamp.of_lane(lane), earlier_use); });
}

void Accessor::follow(const Touch& touch, const Stamp& earlier, Use earlier_use) {
  if (const Lanes unaware = unaware_of(subgroup_, touch.lanes, earlier); unaware != 0) {
    const bool scoped = touch.use == Use::atomic && earlier_use == Use::atomic;
    return fail_race(
        touch, first(unaware),
        fmt::format("{} the {} at {}; {}",
                    earlier.channel == kThread ? "in a data race with" : "before the wait for",
                    noun(node_of(grid_, earlier)), grid_.describe(earlier),
                    scoped ? "give both atomics device scope"
                           : remedy(grid_, earlier, stamp_.of_lane(first(unaware)))));
  }
  if (earlier_use == Use::read || earlier.channel > kCopy) return;
  const bool is_shared = grid_.program.kernel.kind(touch.memory.value) == ir::Kind::shared;
  if (const Lanes blind = is_shared ? 0 : blind_to(subgroup_, touch.lanes, earlier); blind != 0) {
    return fail_race(touch, first(blind),
                     fmt::format("in a data race with the {} at {}; an mbarrier does not publish a "
                                 "buffer to another block, so put a cluster_barrier between them",
                                 noun(node_of(grid_, earlier)), grid_.describe(earlier)));
  }
  if (!by_proxy_) return;
  const Lanes unfenced = is_shared ? unfenced_from(subgroup_, touch.lanes, earlier) : touch.lanes;
  if (unfenced == 0) return;
  fail_race(touch, first(unfenced),
            fmt::format("with no fence_async after the {} at {}; {}", noun(node_of(grid_, earlier)),
                        grid_.describe(earlier),
                        is_shared ? "call it after writing and before the barrier"
                                  : "it covers only shared memory, so write in an earlier kernel"));
}

void Accessor::fail_bounds(int lane, Use use, const Memory& memory, std::int64_t index) const {
  const std::int64_t outside = index < 0 ? index : std::max(index, memory.elements);
  grid_.fail(stamp_.of_lane(lane),
             runtime::out_of_bounds(verb(node_of(grid_, stamp_), use),
                                    element_at(grid_, memory, outside), memory.elements));
}

void Accessor::fail_race(const Touch& touch, int lane, const std::string& problem) {
  const Memory& memory = touch.memory;
  if (const auto& read = grid_.unwritten_read) {
    // Any other race may be due to the arbitrary value that was read.
    if (read->shadow != memory.shadow || read->cell != touch.index) return;
    grid_.unwritten_read.reset();
  }
  const std::int64_t offset = memory.shadow->offset(touch.index) - memory.shadow_start;
  grid_.fail(stamp_.of_lane(lane), fmt::format("{} {} {}", verb(node_of(grid_, stamp_), touch.use),
                                               describe(grid_, memory, offset), problem));
}

}  // namespace heddle::drivers::check
