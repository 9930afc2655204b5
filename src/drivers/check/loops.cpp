// The starts of loops and the ends of their trips, where a loop that can never end is recognised.
#include "drivers/check/machine.h"
#include "drivers/check/operations.h"

namespace heddle::drivers::check::operations {
namespace {

// A loop may be waiting for another thread even though its values change, as with a back-off.
constexpr int kTripsInATurn = 256;

void count_trip(Grid& grid) {
  if (grid.unwritten_read && --grid.unwritten_read->trips_left == 0) grid.fail_on_unwritten_read();
}

/// Of a signed integer of any width.
std::int64_t value_of(const Step& step, const Slot& slot, int lane) {
  const int unused = 64 - 8 * slot.bytes;
  return static_cast<std::int64_t>(step.frame.bits(slot, lane) << unused) >> unused;
}

}  // namespace

void check_stride(Step& step) {
  for_each_lane(step.lanes, [&](int lane) {
    const std::int64_t stride = value_of(step, step.operand(0), lane);
    if (stride <= 0) step.fail(lane, "runs a range whose step, {}, is not positive", stride);
  });
}

void count(Step& step) {
  count_trip(step.grid);
  const Slot& counter = step.operand(0);
  const std::int64_t largest = INT64_MAX >> (64 - 8 * counter.bytes);
  for_each_lane(step.lanes, [&](int lane) {
    const std::int64_t value = value_of(step, counter, lane);
    const std::int64_t stride = value_of(step, step.operand(1), lane);
    if (value > largest - stride) {
      step.fail(lane, "overflows a range's counter: {} + {} does not fit {}; count in a wider type",
                value, stride, counter.dtype);
    }
    step.frame.set(counter, lane, value + stride);
  });
}

void watch(Step& step) {
  count_trip(step.grid);
  const Frame& frame = step.frame;
  step.idle = true;
  for_each_lane(step.lanes, [&](int lane) {
    std::uint64_t& changes_before = frame.row<std::uint64_t>(step.operand(0))[lane];
    step.idle &= std::exchange(changes_before, step.grid.changes) == step.grid.changes;
    for (std::size_t i = 1; step.idle && i < step.instruction->operands.size(); i += 2) {
      for (int element = 0; element < step.operand(i).elements; ++element) {
        step.idle &= frame.bits(step.operand(i), lane, element) ==
                     frame.bits(step.operand(i + 1), lane, element);
      }
    }
  });
  step.yields = step.idle || ++step.subgroup.trips % kTripsInATurn == 0;
}

void note_change(Step& step) {
  const Slot& before = step.operand(0);
  for_each_lane(step.lanes, [&](int lane) {
    for (int i = 0; i < before.elements; ++i) {
      if (step.frame.bits(before, lane, i) != step.frame.bits(step.operand(1), lane, i))
        ++step.grid.changes;
    }
  });
}

}  // namespace heddle::drivers::check::operations
