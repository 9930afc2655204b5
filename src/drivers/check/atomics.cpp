// Atomics and fences, which order memory by the release and acquire patterns of PTX.
#include "drivers/check/access.h"
#include "drivers/check/operations.h"
#include "drivers/check/ordering.h"
#include "ir/evaluate.h"

namespace heddle::drivers::check::operations {
namespace {

using ir::Atomic;
using ir::Op;

/// How many of a thread's two scopes, the block's and the wider one, an operation reaches.
int reach(std::int64_t scope) { return static_cast<Scope>(scope) == Scope::block ? 1 : 2; }

/// What the thread writes over `old`, if anything.
std::optional<std::uint64_t> next_value(const Step& step, int lane, std::uint64_t old) {
  const auto kind = static_cast<Atomic>(step.attribute(0));
  const std::uint64_t given = step.frame.bits(step.operand(2), lane);
  if (kind == Atomic::load) return std::nullopt;
  if (kind == Atomic::compare_exchange && old != step.frame.bits(step.operand(3), lane))
    return std::nullopt;
  if (kind < Atomic::add) return given;
  constexpr std::array kCombiners{Op::add, Op::min, Op::max, Op::bit_and, Op::bit_or, Op::bit_xor};
  const DType dtype = step.operand(2).dtype;
  return ir::evaluate(kCombiners.at(static_cast<int>(kind) - static_cast<int>(Atomic::add)), dtype,
                      dtype, std::array{old, given});
}

/// Every atomic that writes also reads, so a variable keeps all that was released through it.
void order(const Step& step, int lane, Releases& releases, bool writes) {
  const auto how = static_cast<MemoryOrder>(step.attribute(1));
  const bool both = how == MemoryOrder::acquire_release;
  Subgroup& subgroup = step.subgroup;
  Thread& thread = subgroup.thread(lane);
  const std::array variable{&releases.to_block[subgroup.now.agent(kAllOfBlock, step.block.rank)],
                            &releases.to_device};
  const int scopes = reach(step.attribute(2));
  for (int scope = 0; scope < scopes; ++scope) {
    if (both || how == MemoryOrder::acquire) {
      acquire(subgroup, only(lane), *variable[scope]);
    } else {
      thread.observed[scope].join(*variable[scope]);
    }
  }
  if (!writes) return;
  const bool releasing = both || how == MemoryOrder::release;
  const Knowledge own = releasing ? release(subgroup, only(lane)) : Knowledge();
  for (int scope = 0; scope < scopes; ++scope)
    variable[scope]->join(releasing ? own : thread.published[scope]);
}

}  // namespace

void atomic(Step& step) {
  const Memory& memory = step.memory(0);
  for_each_lane(step.lanes, [&](int lane) {
    Accessor accessor(step);  // Anew, as each release moves the subgroup's time on.
    const std::int64_t offset = accessor.locate(lane, Use::atomic, memory, step.index(1, lane));
    std::uint64_t old = 0;
    Frame::copy_element(&old, memory.storage->data() + memory.start + offset, memory.element_bytes);
    const std::optional<std::uint64_t> next = next_value(step, lane, old);
    std::byte* place = accessor.atomic(only(lane), memory, offset);
    if (step.grid.program.orders_by_atomics && memory.shadow != nullptr) {
      const std::int64_t cell = memory.shadow->index(memory.shadow_start + offset);
      order(step, lane, memory.shadow->releases(cell), next.has_value());
    }
    if (next && *next != old) {
      Frame::copy_element(place, &*next, memory.element_bytes);
      ++step.grid.changes;
    }
    step.frame.set(step.instruction->result, lane, old);
    step.subgroup.thread(lane).polled = &memory;
    step.subgroup.thread(lane).polled_offset = offset;
  });
}

void fence(Step& step) {
  const int scopes = reach(step.attribute(0));
  for_each_lane(step.lanes, [&](int lane) {
    Thread& thread = step.subgroup.thread(lane);
    for (int scope = 0; scope < scopes; ++scope)
      acquire(step.subgroup, only(lane), std::exchange(thread.observed[scope], {}));
    std::fill_n(thread.published.begin(), scopes, release(step.subgroup, only(lane)));
  });
}

}  // namespace heddle::drivers::check::operations
