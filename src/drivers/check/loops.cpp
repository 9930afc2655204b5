// The starts of loops and the ends of their trips, where a loop that can never end is recognised.
#include <limits>

#include "drivers/check/machine.h"
#include "drivers/check/operations.h"

namespace heddle::drivers::check::operations {
namespace {

// A loop may be waiting for another thread even though its values change, as with a back-off.
constexpr int kTripsInATurn = 256;

void count_trip(Grid& grid) {
  if (grid.unwritten_read && --grid.unwritten_read->trips_left == 0) grid.fail_on_unwritten_read();
}

/// Calls `visit` with the slot's row, as signed integers of its width.
template <class Visit>
void with_integers(const Frame& frame, const Slot& slot, Visit visit) {
  if (slot.bytes == 8) return visit(frame.row<std::int64_t>(slot));
  if (slot.bytes == 4) return visit(frame.row<std::int32_t>(slot));
  if (slot.bytes == 2) return visit(frame.row<std::int16_t>(slot));
  visit(frame.row<std::int8_t>(slot));
}

}  // namespace

void check_stride(Step& step) {
  with_integers(step.frame, step.operand(0), [&](const auto* strides) {
    for_each_lane(step.lanes, [&](int lane) {
      if (strides[lane] <= 0)
        step.fail(lane, "runs a range whose step, {}, is not positive", strides[lane]);
    });
  });
}

void count(Step& step) {
  count_trip(step.grid);
  with_integers(step.frame, step.operand(0), [&]<class T>(T* counters) {
    const T* strides = step.frame.row<T>(step.operand(1));
    for_each_lane(step.lanes, [&](int lane) {
      if (counters[lane] > std::numeric_limits<T>::max() - strides[lane]) {
        step.fail(lane,
                  "overflows a range's counter: {} + {} does not fit {}; count in a wider type",
                  counters[lane], strides[lane], step.operand(0).dtype);
      }
      counters[lane] += strides[lane];
    });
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
