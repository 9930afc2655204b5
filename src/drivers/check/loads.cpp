// Plain loads and stores.
#include "base/math.h"
#include "drivers/check/access.h"
#include "drivers/check/operations.h"

namespace heddle::drivers::check::operations {
namespace {

/// Calls `visit(lanes, offset, first element, elements)` for each piece of a load or a store that
/// is not masked off, once it is known to be in bounds. Threads that read one place come together.
template <class Visit>
void for_each_piece(const Step& step, const Accessor& accessor, Use use, const Slot& value,
                    Visit visit) {
  const Memory& memory = step.memory(0);
  const Slot& index = step.operand(1);
  const std::vector<Slot>& operands = step.instruction->operands;
  const Slot* mask = operands.size() == (use == Use::read ? 3 : 4) ? &operands.back() : nullptr;
  const bool gathers = index.elements > 1;
  const bool lane_masks = mask != nullptr && mask->elements > 1;
  const int count = gathers || lane_masks ? 1 : value.elements;
  const bool promised = (step.attribute(0) & ir::kAligned) != 0 && !gathers;
  const bool shares = use == Use::read && memory.thread_stride == 0;

  for (int element = 0; element < value.elements; element += count) {
    const Lanes lanes =
        step.lanes & (mask ? step.frame.where(*mask, lane_masks ? element : 0) : ~Lanes{0});
    const auto start_in = [&](int lane) {
      return step.frame.index(index, lane, gathers ? element : 0);
    };
    const auto piece = [&](Lanes run, std::int64_t start) {
      // Wrapping, as an index may be anything.
      const auto at =
          static_cast<std::int64_t>(static_cast<std::uint64_t>(start) + (gathers ? 0 : element));
      const std::int64_t offset = accessor.locate(first(run), use, memory, at, count);
      if (promised && (start & (value.elements - 1)) != 0) {
        step.fail(first(run),
                  "{} {} lanes from {}, which is misaligned: `aligned` promises an "
                  "index that is a multiple of {}",
                  use == Use::read ? "reads" : "writes", value.elements,
                  describe(step.grid, memory, start * memory.element_bytes), value.elements);
      }
      visit(run, offset, element, count);
    };
    if (shares) {
      for_each_run(lanes, start_in, piece);
    } else {
      for_each_lane(lanes, [&](int lane) { piece(only(lane), start_in(lane)); });
    }
  }
}

template <class T>
void load_as(Step& step) {
  const Slot& result = step.instruction->result;
  const Memory& memory = step.memory(0);
  const int width = step.frame.width;
  T* const out = step.frame.row<T>(result);
  if (step.instruction->operands.size() == 3) {
    for (int i = 0; i < result.elements; ++i)
      for_each_lane(step.lanes, [&](int lane) { out[i * width + lane] = 0; });
  }
  Accessor accessor(step);
  for_each_piece(step, accessor, Use::read, result,
                 [&](Lanes lanes, std::int64_t offset, int element, int count) {
                   const auto* from = reinterpret_cast<const T*>(
                       accessor.read(lanes, memory, offset, count * sizeof(T)));
                   for_each_lane(lanes, [&](int lane) {
                     for (int i = 0; i < count; ++i) out[(element + i) * width + lane] = from[i];
                   });
                 });
}

template <class T>
void store_as(Step& step) {
  const Memory& memory = step.memory(0);
  const int width = step.frame.width;
  const T* const values = step.frame.row<T>(step.operand(2));
  Accessor accessor(step);
  bool changed = false;
  for_each_piece(
      step, accessor, Use::write, step.operand(2),
      [&](Lanes lanes, std::int64_t offset, int element, int count) {
        const int lane = first(lanes);
        auto* to = reinterpret_cast<T*>(accessor.write(lane, memory, offset, count * sizeof(T)));
        for (int i = 0; i < count; ++i) {
          const T value = values[(element + i) * width + lane];
          changed |= std::exchange(to[i], value) != value;
        }
      });
  if (changed) ++step.grid.changes;
}

int size_class(const Step& step) { return std::countr_zero(step.operand(0).bytes); }

}  // namespace

void load(Step& step) {
  constexpr std::array kBySize{load_as<std::uint8_t>, load_as<std::uint16_t>,
                               load_as<std::uint32_t>, load_as<std::uint64_t>};
  kBySize[size_class(step)](step);
}

void store(Step& step) {
  constexpr std::array kBySize{store_as<std::uint8_t>, store_as<std::uint16_t>,
                               store_as<std::uint32_t>, store_as<std::uint64_t>};
  kBySize[size_class(step)](step);
}

void prefetch(Step& step) {
  if (step.grid.program.target.has(Feature::serial_blocks)) return;
  const Memory& memory = step.memory(0);
  const Accessor accessor(step);
  for_each_lane(step.lanes, [&](int lane) {
    accessor.locate(lane, Use::read, memory, step.index(1, lane),
                    ceil_div(step.attribute(0), memory.element_bytes));
  });
}

}  // namespace heddle::drivers::check::operations
