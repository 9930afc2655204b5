// Copies that run behind a thread. The bytes move at once, and their stamps make any use of them
// before the wait a fault.
#include <algorithm>
#include <cmath>

#include "drivers/check/fragments.h"
#include "drivers/check/mbarriers.h"
#include "drivers/check/operations.h"
#include "drivers/check/ordering.h"
#include "drivers/check/swizzle.h"

namespace heddle::drivers::check::operations {
namespace {

using ir::Op;

constexpr int kBoxAlignment = 128;

/// One thread's box of a tensor map.
class Box {
 public:
  Box(const Step& step, int lane, std::size_t first_coordinate)
      : global_(step.memory(0)),
        map_(*global_.map),
        row_bytes_(map_.box[0] * global_.element_bytes) {
    if (step.instruction->operands.size() != first_coordinate + map_.rank)
      step.fail(lane, "gives the wrong number of coordinates for a map of {} axes", map_.rank);
    if (row_bytes_ % kPieceBytes != 0 ||
        (map_.swizzle_bytes != 0 && row_bytes_ != map_.swizzle_bytes)) {
      step.fail(lane,
                "copies a box whose rows have {} bytes; they must be a multiple of {}, and as "
                "long as the swizzle if there is one",
                row_bytes_, kPieceBytes);
    }
    for (int axis = 0; axis < map_.rank; ++axis) {
      corner_[axis] = step.index(first_coordinate + axis, lane);
      if (axis > 0) rows_ *= map_.box[axis];
      if (corner_[axis] < 0 && step.op() == Op::tensor_store)
        step.fail(lane, "stores a box at the coordinate {}; only a load's may be negative",
                  corner_[axis]);
    }
    if (corner_[0] * global_.element_bytes % kPieceBytes != 0) {
      step.fail(lane,
                "copies a box from column {}, which is misaligned: it must start at a "
                "multiple of {} bytes",
                corner_[0], kPieceBytes);
    }
  }

  int bytes() const { return rows_ * row_bytes_; }

  /// Calls `visit(offset in shared memory, index in the buffer, bytes inside the map)` for each
  /// piece.
  template <class Visit>
  void for_each_piece(const Accessor& accessor, int lane, Use use, const Memory& shared,
                      std::int64_t index, Visit visit) const {
    const std::int64_t start =
        accessor.locate_aligned(lane, use, shared, index, bytes(), kBoxAlignment);
    const int size = global_.element_bytes;
    const int piece_elements = kPieceBytes / size;
    for (int row = 0; row < rows_; ++row) {
      const std::optional<std::int64_t> row_start = start_of(row);
      std::int64_t column = corner_[0];
      for (int at = 0; at < row_bytes_; at += kPieceBytes, column += piece_elements) {
        const std::int64_t inside =
            row_start && column >= 0
                ? std::clamp<std::int64_t>(map_.sizes[0] - column, 0, piece_elements)
                : 0;
        visit(locate_piece(accessor, lane, use, shared, start + row * row_bytes_ + at,
                           map_.swizzle_bytes),
              row_start.value_or(0) + column, static_cast<int>(inside) * size);
      }
    }
  }

 private:
  /// The index of column 0 in a row of the box, unless that row is past an edge.
  std::optional<std::int64_t> start_of(int row) const {
    std::int64_t index = 0;
    for (int axis = 1; axis < map_.rank; row /= map_.box[axis++]) {
      const std::int64_t coordinate = corner_[axis] + row % map_.box[axis];
      if (coordinate < 0 || coordinate >= map_.sizes[axis]) return std::nullopt;
      index += coordinate * map_.strides[axis];
    }
    return index;
  }

  const Memory& global_;
  const runtime::TensorMap& map_;
  int row_bytes_;
  int rows_ = 1;
  std::array<std::int64_t, runtime::TensorMap::kMaxRank> corner_{};
};

std::int64_t locate_bytes(const Accessor& accessor, int lane, Use use, const Memory& memory,
                          std::int64_t index, int bytes) {
  return accessor.locate(lane, use, memory, index, bytes / memory.element_bytes);
}

/// To nearest, with ties away from zero.
void round_to_tf32(std::byte* piece) {
  for (std::uint32_t& bits : std::span(reinterpret_cast<std::uint32_t*>(piece), kPieceBytes / 4)) {
    bits = std::isnan(std::bit_cast<float>(bits)) ? 0x7fffffff : bits + (kBelowTf32 + 1) / 2;
    bits &= ~kBelowTf32;
  }
}

void load_box(Step& step, int lane, const Box& box, MBarrierUse& barrier, bool records_read) {
  const Memory& shared = barrier.block().memories[step.operand(1).offset];
  const Memory& global = step.memory(0);
  Accessor accessor(step);
  barrier.start_copy(accessor);
  box.for_each_piece(accessor, lane, Use::write, shared, step.index(2, lane),
                     [&](std::int64_t offset, std::int64_t index, int inside) {
                       std::byte* to = accessor.write(lane, shared, offset, kPieceBytes);
                       std::memset(to, 0, kPieceBytes);
                       if (inside == 0) return;
                       const std::int64_t from =
                           locate_bytes(accessor, lane, Use::read, global, index, inside);
                       std::memcpy(to,
                                   records_read ? accessor.read(only(lane), global, from, inside)
                                                : global.storage->data() + global.start + from,
                                   inside);
                       if (global.map->rounds_to_tf32) round_to_tf32(to);
                     });
  barrier.end_copy(box.bytes());
}

Time& groups(const Step& step, int lane) {
  Thread& thread = step.subgroup.thread(lane);
  return step.op() <= Op::copy_wait ? thread.copy_groups : thread.store_groups;
}

}  // namespace

void copy_async(Step& step) {
  const Memory& shared = step.memory(0);
  const Memory& global = step.memory(2);
  const auto bytes = static_cast<int>(step.attribute(0));
  const Lanes valid = step.frame.where(step.operand(4));
  Accessor accessor(step);
  for_each_lane(step.lanes, [&](int lane) {
    accessor.run_behind(kCopy, groups(step, lane) + 1);
    const std::int64_t offset =
        accessor.locate_aligned(lane, Use::write, shared, step.index(1, lane), bytes, bytes);
    std::byte* to = accessor.write(lane, shared, offset, bytes);
    std::memset(to, 0, bytes);
    if ((valid & only(lane)) == 0) return;
    const std::int64_t from =
        accessor.locate_aligned(lane, Use::read, global, step.index(3, lane), bytes, bytes);
    std::memcpy(to, accessor.read(only(lane), global, from, bytes), bytes);
  });
  ++step.grid.changes;
}

void tensor_load(Step& step) {
  const Lanes ranks = step.attribute(0) != 0 ? step.attribute(0) : only(step.block.rank);
  // One read feeds every block. It is stamped as the thread's own block's, if that gets a copy.
  const int reader = (ranks & only(step.block.rank)) != 0 ? step.block.rank : first(ranks);
  for_each_lane(step.lanes, [&](int lane) {
    const Box box(step, lane, 5);
    std::vector<MBarrierUse> barriers;
    for_each_lane(ranks, [&](int rank) { barriers.emplace_back(step, only(lane), 3, rank); });
    if (!std::ranges::all_of(barriers, &MBarrierUse::exists)) {
      step.blocked |= only(lane);
      return;
    }
    for (MBarrierUse& barrier : barriers)
      load_box(step, lane, box, barrier, barrier.block().rank == reader);
  });
}

void tensor_store(Step& step) {
  const Memory& global = step.memory(0);
  const Memory& shared = step.memory(1);
  for_each_lane(step.lanes, [&](int lane) {
    Accessor reader(step);
    Accessor writer(step);
    reader.run_behind(kTensorRead, groups(step, lane) + 1);
    writer.run_behind(kTensorWrite, 1);
    const Stamp stamp = reader.stamp().of_lane(lane);
    step.block.visitors[stamp.agent()] = stamp;
    Box(step, lane, 3)
        .for_each_piece(reader, lane, Use::read, shared, step.index(2, lane),
                        [&](std::int64_t offset, std::int64_t index, int inside) {
                          if (inside == 0) return;
                          const std::byte* from = reader.read(only(lane), shared, offset, inside);
                          const std::int64_t to =
                              locate_bytes(writer, lane, Use::write, global, index, inside);
                          std::memcpy(writer.write(lane, global, to, inside), from, inside);
                        });
  });
}

void commit_copies(Step& step) {
  for_each_lane(step.lanes, [&](int lane) { ++groups(step, lane); });
}

void wait_for_copies(Step& step) {
  for_each_lane(step.lanes, [&](int lane) {
    if (groups(step, lane) <= step.attribute(0)) return;
    Stamp ended = step.stamp(lane);
    ended.channel = step.op() == Op::copy_wait ? kCopy : kTensorRead;
    ended.time = groups(step, lane) - step.attribute(0);
    learn(step.subgroup, only(lane), ended);
  });
}

void fence_async(Step& step) { fence_proxies(step.subgroup, step.lanes); }

}  // namespace heddle::drivers::check::operations
