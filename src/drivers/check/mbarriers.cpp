#include "drivers/check/mbarriers.h"

#include <limits>

#include "drivers/check/operations.h"
#include "drivers/check/ordering.h"

namespace heddle::drivers::check {
namespace {

constexpr std::int64_t kLargestCount = (1 << 20) - 1;  // Of arrivals, and of bytes.

Block& block_of_rank(const Step& step, int lane, std::int64_t rank) {
  std::deque<Block>& blocks = step.block.cluster.blocks;
  if (rank < 0 || rank >= std::ssize(blocks))
    step.fail(lane, "signals the block of rank {} in a cluster of {}", rank, blocks.size());
  if (blocks[rank].live_subgroups == 0) {
    step.fail(lane,
              "signals block ({}), which has ended; it must wait for all that is sent to it, or "
              "end with a cluster_barrier",
              fmt::join(blocks[rank].index, ", "));
  }
  return blocks[rank];
}

}  // namespace

MBarrierUse::MBarrierUse(Step& step, Lanes lanes, std::size_t operand, std::int64_t rank)
    : step_(step),
      lanes_(lanes),
      block_(block_of_rank(step, first(lanes), rank)),
      memory_(block_.memories[step.operand(operand).offset]),
      offset_(Accessor(step).locate(first(lanes), Use::atomic, memory_,
                                    step.index(operand + 1, first(lanes)))) {
  const auto found = block_.mbarriers.find(memory_.address + offset_);
  if (found != block_.mbarriers.end()) barrier_ = &found->second;
}

void MBarrierUse::initialise(std::int64_t arrivals) {
  const int lane = first(lanes_);
  if (arrivals < 1 || arrivals > kLargestCount)
    step_.fail(lane, "sets up an mbarrier for {} arrivals, not 1 to {}", arrivals, kLargestCount);
  Accessor(step_).write(lane, memory_, offset_, memory_.element_bytes);
  if (barrier_ == nullptr) {
    if (block_.cluster.next_channel > std::numeric_limits<std::uint16_t>::max())
      fail<UnsupportedError>("kernel {}: check cannot follow so many mbarriers in a cluster",
                             step_.grid.program.kernel.name);
    barrier_ = &block_.mbarriers[memory_.address + offset_];
    barrier_->channel = block_.cluster.next_channel++;
  }
  const auto count = static_cast<int>(arrivals);
  *barrier_ = {barrier_->channel, count, count, 0, barrier_->phase, barrier_->phase};
  ++step_.grid.changes;
}

Stamp MBarrierUse::start_of(Time phase) const {
  Stamp stamp = step_.stamp(first(lanes_));
  stamp.channel = barrier_->channel;
  stamp.time = phase;
  return stamp;
}

void MBarrierUse::join_phase() {
  Accessor(step_).atomic(lanes_, memory_, offset_);
  if (barrier_->phase > barrier_->first_phase) {
    if (const Lanes early = unaware_of(step_.subgroup, lanes_, start_of(barrier_->phase))) {
      step_.fail(first(early),
                 "signals phase {} of the mbarrier at {} with no wait for the phase before, so it "
                 "may count towards either",
                 barrier_->phase - barrier_->first_phase, name());
    }
  }
  ++step_.grid.changes;
}

void MBarrierUse::end_phase_if_complete() {
  MBarrier& barrier = *barrier_;
  Knowledge news = release(step_.subgroup, lanes_);
  if (&block_ != &step_.block) news.visible = {};
  barrier.gathered.join(news);
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  ++barrier.phase;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.gathered.ordered.raise(start_of(barrier.phase).agent(), barrier.phase);
  barrier.released = barrier.gathered;
}

void MBarrierUse::arrive(std::int64_t bytes) {
  join_phase();
  if (std::popcount(lanes_) > barrier_->missing_arrivals) {
    step_.fail(first(lanes_), "arrives too often at the mbarrier at {}, whose phase takes {}",
               name(), barrier_->arrivals);
  }
  barrier_->missing_arrivals -= std::popcount(lanes_);
  barrier_->missing_bytes += bytes;
  if (bytes < 0 || barrier_->missing_bytes > kLargestCount)
    step_.fail(first(lanes_), "expects {} bytes, but a phase takes 0 to {}", bytes, kLargestCount);
  if (&block_ != &step_.block) {
    for_each_lane(
        lanes_, [&](int lane) { block_.visitors[step_.stamp(lane).agent()] = step_.stamp(lane); });
  }
  end_phase_if_complete();
}

bool MBarrierUse::try_wait(std::int64_t parity) {
  const Time ended = barrier_->phase - barrier_->first_phase;
  if (((ended ^ parity) & 1) == 0) return false;
  Accessor(step_).atomic(lanes_, memory_, offset_);
  if (ended >= 2) {
    if (const Lanes early = unaware_of(step_.subgroup, lanes_, start_of(barrier_->phase - 1))) {
      step_.fail(first(early),
                 "waits for phase {} of the mbarrier at {} with no wait for the phase before, so "
                 "its parity may mean an earlier one",
                 ended - 1, name());
    }
  }
  acquire(step_.subgroup, lanes_, barrier_->released);
  return true;
}

void MBarrierUse::start_copy(Accessor& accessor) {
  join_phase();
  const Stamp end = start_of(barrier_->phase + 1);
  accessor.run_behind(end.channel, end.time);
  block_.visitors[end.agent()] = end;
}

void MBarrierUse::end_copy(std::int64_t bytes) {
  barrier_->missing_bytes -= bytes;
  end_phase_if_complete();
}

std::string MBarrierUse::describe_wait() const {
  if (!exists()) return fmt::format("uses the mbarrier at {}, which is uninitialised", name());
  const std::int64_t bytes = barrier_->missing_bytes;
  std::string rest;
  if (bytes > 0) rest = fmt::format(" and {} bytes", bytes);
  if (bytes < 0) rest = fmt::format(" and was not told to expect {} bytes", -bytes);
  return fmt::format("waits on the mbarrier at {}, whose phase {} lacks {} of {} arrivals{}",
                     name(), barrier_->phase - barrier_->first_phase, barrier_->missing_arrivals,
                     barrier_->arrivals, rest);
}

namespace operations {

void mbarrier_init(Step& step) {
  for_each_lane(step.lanes, [&](int lane) {
    MBarrierUse(step, only(lane), 0, step.block.rank).initialise(step.index(2, lane));
  });
}

namespace {

/// Calls `use(barrier, lanes, third operand)` for each run of threads that agree on all operands.
/// They try again unless it returns true.
template <class UseBarrier>
void for_each_barrier(Step& step, UseBarrier use) {
  const bool has_third = step.instruction->operands.size() > 2;
  const bool is_remote = has_third && step.op() == ir::Op::mbarrier_arrive;
  const auto operands = [&](int lane) {
    return std::pair(step.index(1, lane), has_third ? step.index(2, lane) : 0);
  };
  for_each_run(step.lanes, operands, [&](Lanes lanes, const auto& key) {
    MBarrierUse barrier(step, lanes, 0, is_remote ? key.second : step.block.rank);
    if (!barrier.exists() || !use(barrier, lanes, key.second)) step.blocked |= lanes;
  });
}

}  // namespace

void mbarrier_arrive(Step& step) {
  for_each_barrier(step, [&](MBarrierUse& barrier, Lanes lanes, std::int64_t bytes) {
    barrier.arrive(step.op() == ir::Op::mbarrier_expect ? bytes * std::popcount(lanes) : 0);
    return true;
  });
}

void mbarrier_wait(Step& step) {
  for_each_barrier(step, [](MBarrierUse& barrier, Lanes, std::int64_t parity) {
    return barrier.try_wait(parity);
  });
}

void cluster_send(Step& step) {
  for_each_lane(step.lanes, [&](int lane) {
    MBarrierUse barrier(step, only(lane), 3, step.index(5, lane));
    if (!barrier.exists()) {
      step.blocked |= only(lane);
      return;
    }
    const Memory& memory = barrier.block().memories[step.operand(0).offset];
    Accessor accessor(step);
    barrier.start_copy(accessor);
    const std::int64_t offset = accessor.locate(lane, Use::write, memory, step.index(1, lane));
    std::memcpy(accessor.write(lane, memory, offset, memory.element_bytes),
                step.frame.entry(step.operand(2), lane), memory.element_bytes);
    barrier.end_copy(memory.element_bytes);
  });
}

}  // namespace operations
}  // namespace heddle::drivers::check
