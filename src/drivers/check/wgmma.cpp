// A warpgroup's matrix instruction, and the rules for its accumulators.
#include <algorithm>

#include "drivers/check/fragments.h"
#include "drivers/check/operations.h"
#include "drivers/check/ordering.h"
#include "drivers/check/swizzle.h"
#include "drivers/check/warpgroups.h"

namespace heddle::drivers::check::operations {
namespace {

/// An operand in shared memory, found as the hardware does from its descriptor.
struct Tile {
  Tile(const Step& step, std::size_t operand, std::size_t attribute)
      : memory(step.memory(operand)),
        factors(step.operand(operand).dtype),
        layout{step.attribute(attribute) != 0, static_cast<int>(step.attribute(attribute + 1)),
               static_cast<int>(step.attribute(attribute + 2))},
        start(Accessor(step).locate_aligned(0, Use::read, memory, step.index(operand + 1, 0), 1,
                                            kPieceBytes)) {
    for (const Subgroup& subgroup : warpgroup(step)) {
      for (int lane = 0; lane < kWarp; ++lane) {
        const std::int64_t index = subgroup.frame.index(step.operand(operand + 1), lane);
        if (index == step.index(operand + 1, 0)) continue;
        step.grid.fail(Accessor(step, subgroup).stamp().of_lane(lane),
                       fmt::format("gives wgmma the tile at index {}, where another thread of its "
                                   "warpgroup gives {}",
                                   index, step.index(operand + 1, 0)));
      }
    }
  }

  /// Calls `visit(offset, side, k)` for the first element of each piece that holds `count` places,
  /// from `first`, of the side that is not summed over.
  template <class Visit>
  void for_each_piece(const Accessor& accessor, int first, int count, Visit visit) const {
    const int row_bytes = layout.swizzle_bytes;
    for (int side = first; side < first + count; side += layout.transposed ? piece_elements() : 1) {
      const std::int64_t line =
          start + (layout.transposed
                       ? 2 * side / row_bytes * layout.panel_bytes + 2 * side % row_bytes
                       : side * row_bytes);
      for (int k = 0; k < factors.depth(); k += layout.transposed ? 1 : piece_elements()) {
        const std::int64_t plain = line + k * (layout.transposed ? row_bytes : factors.size());
        visit(locate_piece(accessor, 0, Use::read, memory, plain, row_bytes), side - first, k);
      }
    }
  }

  int piece_elements() const { return kPieceBytes / factors.size(); }

  const Memory& memory;
  Factors factors;
  ir::WgmmaOperand layout;
  std::int64_t start;
};

/// The reads of one wgmma. Each subgroup that uses a piece must come after its write, and the wait
/// of any one of them ends the reads of all.
class Reads {
 public:
  Reads(const Step& step, std::span<Subgroup> group) : step_(step) {
    stamp_ = Accessor(step, group[0]).stamp();
    stamp_.channel = kWgmma;
    stamp_.time = group[0].wgmma_groups + 1;
    step.block.visitors[stamp_.agent()] = stamp_;
  }

  /// Puts element (side, k) at `out[side * side_stride + k * k_stride]`.
  void gather(const Tile& tile, std::span<Subgroup> users, int first, int count, float* out,
              int side_stride, int k_stride) const {
    for (const Subgroup& user : users) {
      Accessor accessor(step_, user);
      accessor.run_behind(kWgmma, stamp_.time);
      tile.for_each_piece(accessor, first, count, [&](std::int64_t offset, int side, int k) {
        accessor.check_read(user.present, tile.memory, offset, kPieceBytes);
        if (&user != &users.back()) return;
        const std::byte* codes = accessor.record_read(stamp_, tile.memory, offset, kPieceBytes);
        float* to = out + side * side_stride + k * k_stride;
        const int stride = tile.layout.transposed ? side_stride : k_stride;
        for (int i = 0; i < tile.piece_elements(); ++i)
          to[i * stride] = tile.factors.at(codes + i * tile.factors.size());
      });
    }
  }

 private:
  const Step& step_;
  Stamp stamp_;
};

void multiply(const Step& step, std::span<Subgroup> group) {
  const Slot& sums = step.operand(0);
  const int columns = 2 * sums.elements;
  const Reads reads(step, group);
  const Tile b(step, 2, 0);
  std::vector<float> right(b.factors.depth() * columns);
  reads.gather(b, group, 0, columns, right.data(), 1, columns);
  const std::optional<Tile> a =
      step.operand(4).bank == Bank::memories ? std::optional(Tile(step, 4, 3)) : std::nullopt;
  for (int i = 0; i < kWarpgroup; ++i) {
    const Frame& frame = group[i].frame;
    LeftMatrix left;
    if (a) {
      reads.gather(*a, group.subspan(i, 1), i * kFragmentRows, kFragmentRows, left[0].data(),
                   kMostDepth, 1);
    } else {
      left = gather_left(frame, step.operand(4));
    }
    for_each_lane(group[i].present & ~frame.where(step.operand(1)), [&](int lane) {
      for (int element = 0; element < sums.elements; ++element)
        frame.row<std::uint32_t>(sums, element)[lane] = 0;
    });
    add_product(frame, sums, left, right.data(), b.factors.depth());
  }
}

}  // namespace

void wgmma(Step& step) {
  keep_in_step(step);
  const std::span<Subgroup> group = warpgroup(step);
  const Slot& sums = step.operand(0);
  if (sums.elements % 4 != 0 || sums.elements > 128)
    step.fail(0, "runs a wgmma of {} columns, not a multiple of 8 up to 256", 2 * sums.elements);
  if (sums.dtype == DType::i32 && sums.elements > 16 && sums.elements % 8 != 0)
    step.fail(0, "runs a wgmma of i8 with {} columns, not a multiple of 16", 2 * sums.elements);
  AccumulatorState& accumulator = step.subgroup.accumulators[sums.variable];
  if (!accumulator.fenced) {
    step.fail(0,
              "starts a wgmma with no fence since the last other use of its accumulator; call "
              "Accumulator::fence first");
  }
  accumulator.pending_group = step.subgroup.wgmma_groups + 1;
  accumulator.pending_site = step.stamp().site;

  step.hold();
  if (!std::ranges::all_of(group,
                           [&](const Subgroup& each) { return each.held_at == step.instruction; }))
    return;
  multiply(step, group);
  for (Subgroup& each : group) each.held_at = nullptr;
}

void wgmma_fence(Step& step) {
  keep_in_step(step);
  for (const Slot& sums : step.instruction->operands)
    step.subgroup.accumulators[sums.variable].fenced = true;
}

void wgmma_commit(Step& step) {
  keep_in_step(step);
  ++step.subgroup.wgmma_groups;
}

void wgmma_wait(Step& step) {
  keep_in_step(step);
  Subgroup& subgroup = step.subgroup;
  if (subgroup.wgmma_groups <= step.attribute(0)) return;
  Stamp ended = warpgroup(step)[0].now;
  ended.channel = kWgmma;
  ended.time = subgroup.wgmma_groups - step.attribute(0);
  learn(subgroup, step.lanes, ended);
  // A compiler may move the uses of any other accumulator above the wait.
  for (const Slot& sums : step.instruction->operands) {
    AccumulatorState& accumulator = subgroup.accumulators[sums.variable];
    if (accumulator.pending_group <= ended.time) accumulator.pending_group = 0;
  }
}

void touch_accumulator(Step& step) {
  AccumulatorState& accumulator = step.subgroup.accumulators[step.operand(0).variable];
  accumulator.fenced = false;
  if (accumulator.pending_group == 0) return;
  Stamp start = step.stamp(first(step.lanes));
  start.site = accumulator.pending_site;
  step.fail(first(step.lanes),
            "{} register {} of an accumulator before the wait for the wgmma at {}; call commit, "
            "and that accumulator's wait",
            step.op() == ir::Op::read_register ? "reads" : "writes",
            step.op() == ir::Op::registers ? 0 : step.attribute(0), step.grid.describe(start));
}

}  // namespace heddle::drivers::check::operations
