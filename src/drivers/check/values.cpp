// Operations that touch nothing but values.
#include <algorithm>

#include "drivers/check/machine.h"
#include "drivers/check/operations.h"

namespace heddle::drivers::check::operations {

using ir::Op;

void lanewise(const Instruction& instruction, const Frame& frame, std::byte* out) {
  const std::vector<Slot>& operands = instruction.operands;
  instruction.lanewise(out, frame.row(operands[0]), frame.row(operands[operands.size() / 2]),
                       frame.row(operands.back()), instruction.result.elements * frame.width);
}

void concatenate(const Instruction& instruction, const Frame& frame, std::byte* out) {
  for (const Slot& part : instruction.operands)
    out = std::copy_n(frame.row(part), part.elements * frame.row_bytes(part), out);
}

void splat(const Instruction& instruction, const Frame& frame, std::byte* out) {
  const Slot& scalar = instruction.operands[0];
  for (int i = 0; i < instruction.result.elements; ++i)
    out = std::copy_n(frame.row(scalar), frame.row_bytes(scalar), out);
}

void pick_lanes(const Instruction& instruction, const Frame& frame, std::byte* out) {
  const Slot& vector = instruction.operands[0];
  for (const std::int64_t element : instruction.node->attributes)
    out = std::copy_n(frame.row(vector, static_cast<int>(element)), frame.row_bytes(vector), out);
}

void reduce_lanes(const Instruction& instruction, const Frame& frame, std::byte* out) {
  const Slot& vector = instruction.operands[0];
  std::copy_n(frame.row(vector), frame.row_bytes(vector), out);
  for (int i = 1; i < vector.elements; ++i)
    instruction.lanewise(out, out, frame.row(vector, i), frame.row(vector, i), frame.width);
}

void bitcast(const Instruction& instruction, const Frame& frame, std::byte* out) {
  const Slot& from = instruction.operands[0];
  const Slot& to = instruction.result;
  if (from.bytes == to.bytes) return concatenate(instruction, frame, out);
  const int piece = std::min(from.bytes, to.bytes);
  for (int at = 0; at < to.elements * to.bytes; at += piece) {
    const std::byte* source = frame.row(from, at / from.bytes) + at % from.bytes;
    std::byte* target = out + at / to.bytes * frame.row_bytes(to) + at % to.bytes;
    for (int lane = 0; lane < frame.width; ++lane)
      Frame::copy_element(target + lane * to.bytes, source + lane * from.bytes, piece);
  }
}

void position(Step& step) {
  const auto give = [&](auto value_in) {
    for_each_lane(step.lanes, [&](int lane) {
      step.frame.set(step.instruction->result, lane, value_in(lane));
    });
  };
  const auto give_all = [&](std::int64_t value) { give([=](int) { return value; }); };
  const int first_thread = step.subgroup.index * step.frame.width;
  const std::array<int, 3>& sizes = step.grid.program.kernel.block;
  switch (step.op()) {
    case Op::thread_index: {
      const std::int64_t axis = step.attribute(0);
      const int stride = (axis > 0 ? sizes[0] : 1) * (axis > 1 ? sizes[1] : 1);
      if (axis == 0 && sizes[1] * sizes[2] == 1)
        return give([&](int lane) { return first_thread + lane; });
      return give([&](int lane) { return (first_thread + lane) / stride % sizes[axis]; });
    }
    case Op::lane_index:
      return give([](int lane) { return lane; });
    case Op::subgroup_index:
      return give_all(step.subgroup.index);
    case Op::block_index:
      return give_all(step.block.index[step.attribute(0)]);
    case Op::block_count:
      return give_all(step.grid.launch.blocks[step.attribute(0)]);
    case Op::cluster_rank:
      return give_all(step.block.rank);
    default:
      return give_all(step.memory(0).elements);
  }
}

void shuffle(Step& step) {
  const int size = step.grid.program.target.subgroup_size;
  const bool relative = step.op() == Op::shuffle_xor;
  for_each_lane(step.lanes, [&](int lane) {
    const int source = static_cast<int>((step.index(1, lane) ^ (relative ? lane : 0)) & (size - 1));
    if ((step.lanes & only(source)) == 0)
      step.fail(lane, "shuffles from lane {}, which the block's last subgroup does not have",
                source);
    step.frame.set(step.instruction->result, lane, step.frame.bits(step.operand(0), source));
  });
}

void ballot(Step& step) {
  std::fill_n(step.frame.row<std::uint64_t>(step.instruction->result), step.frame.width,
              step.frame.where(step.operand(0)) & step.lanes);
}

void subgroup_reduce(Step& step) {
  const Frame& frame = step.frame;
  const Slot& total = step.instruction->result;
  std::copy_n(frame.row(step.operand(0)), frame.row_bytes(total), frame.row(total));
  // In the order of a GPU's butterfly.
  for (int count = std::popcount(step.lanes); count > 1;) {
    const int half = static_cast<int>(std::bit_floor(count - 1U));
    const std::byte* upper = frame.entry(total, half);
    step.instruction->lanewise(frame.row(total), frame.row(total), upper, upper, count - half);
    count = half;
  }
  const std::uint64_t bits = frame.bits(total, 0);
  for_each_lane(step.lanes, [&](int lane) { frame.set(total, lane, bits); });
}

}  // namespace heddle::drivers::check::operations
