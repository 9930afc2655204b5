// Tracing of tensor copies, mbarriers, wgmma and clusters.
#include <heddle/kernel/hopper.h>
#include <heddle/kernel/threads.h>

#include "base/fail.h"
#include "kernel/builder.h"

namespace heddle::kernel {

using ir::Op;

namespace {

/// The K of one wgmma.
int step_of(const SharedTile& tile) { return 32 / size_of(tile.layout().dtype); }

Builder::Ids place(const InOut<Dynamic>& memory, const Value& index, Location at) {
  const Builder& builder = Builder::current();
  return {builder.use(memory.handle(), at), builder.use(index.handle(), at)};
}

void with_number(Op op, Builder::Ids operands, const Operand<>& number) {
  Builder& builder = Builder::current();
  operands.push_back(builder.coerce(number, DType::i32));
  builder.emit_effect(op, std::move(operands), {}, number.where);
}

void effect(Op op, Builder::Attributes attributes, Location at) {
  Builder::current().emit_effect(op, {}, std::move(attributes), at);
}

/// The operands and attributes of one wgmma.
struct Wgmma {
  Builder::Ids operands;
  Builder::Attributes attributes;
  Location at;

  Wgmma(const Accumulator& sums, const Operand<>& accumulate, int k) : at(accumulate.where) {
    Builder& builder = Builder::current();
    operands = {builder.use(sums.handle(), at),
                builder.coerce(k == 0 ? accumulate : Operand<>(true), DType::boolean)};
  }

  void add_tile(const SharedTile& tile, bool transposed, int k) {
    for (const ir::ValueId id :
         place(tile.memory(), transposed ? tile.index(k, 0) : tile.index(0, k), at))
      operands.push_back(id);
    const TileLayout& layout = tile.layout();
    attributes.insert(attributes.end(), {transposed ? 1 : 0, layout.swizzle_bytes,
                                         std::int64_t{tile.panel_step()} * size_of(layout.dtype)});
  }

  void emit() const { Builder::current().emit_effect(Op::wgmma, operands, attributes, at); }
};

/// Checks a tile's side that is not summed over, and gives the one that is.
int depth_of(const SharedTile& tile, bool transposed, int side, Location at) {
  const TileLayout& layout = tile.layout();
  const int depth = transposed ? layout.rows : layout.columns;
  if ((transposed ? layout.columns : layout.rows) != side || depth % step_of(tile) != 0) {
    Builder::current().fail_at(
        at, fmt::format("wgmma: a tile of {} x {} is not {} by a multiple of {}", layout.rows,
                        layout.columns, side, step_of(tile)));
  }
  return depth;
}

void require_same_depth(int a, int b, Location at) {
  if (a != b)
    Builder::current().fail_at(at, fmt::format("wgmma: the inner sizes {} and {} differ", a, b));
}

}  // namespace

MBarrier::MBarrier(int count, Location at)
    : memory_(Shared<std::uint64_t>(count, {}, at)), index_(0) {}

MBarrier MBarrier::operator[](const Operand<>& index) const { return {memory_, index_ + index}; }

void MBarrier::init(int arrivals, Location at) const {
  with_number(Op::mbarrier_init, place(memory_, index_, at), {arrivals, at});
}

void MBarrier::arrive(Location at) const {
  Builder::current().emit_effect(Op::mbarrier_arrive, place(memory_, index_, at), {}, at);
}

void MBarrier::arrive_in(const Operand<>& rank) const {
  with_number(Op::mbarrier_arrive, place(memory_, index_, rank.where), rank);
}

void MBarrier::arrive_expecting(const Operand<>& bytes) const {
  with_number(Op::mbarrier_expect, place(memory_, index_, bytes.where), bytes);
}

void MBarrier::wait(const Operand<>& parity) const {
  with_number(Op::mbarrier_wait, place(memory_, index_, parity.where), parity);
}

void MBarrier::send(const Operand<>& rank, const InOut<Dynamic>& shared, const Operand<>& index,
                    const Operand<>& value) const {
  Builder& builder = Builder::current();
  Builder::Ids operands = place(memory_, index_, rank.where);
  operands.insert(operands.begin(), {builder.use(shared.handle(), rank.where),
                                     builder.coerce(index), builder.coerce(value, shared.dtype())});
  with_number(Op::cluster_send, std::move(operands), rank);
}

void TensorMap::load(const SharedTile& tile, const std::vector<Value>& corner, const MBarrier& done,
                     int blocks, Location at) const {
  copy(tile, corner, &done, blocks, at);
}

void TensorMap::store(const SharedTile& tile, const std::vector<Value>& corner, Location at) const {
  copy(tile, corner, nullptr, 0, at);
}

void TensorMap::copy(const SharedTile& tile, const std::vector<Value>& corner, const MBarrier* done,
                     int blocks, Location at) const {
  Builder& builder = Builder::current();
  if (tile.layout() != layout_) builder.fail_at(at, "the tile's layout is not the tensor map's");
  if (std::ssize(corner) != rank_)
    builder.fail_at(at, fmt::format("the tensor map has {} axes, not {}", rank_, corner.size()));
  for (int column = 0; column < layout_.columns; column += layout_.panel_columns()) {
    Builder::Ids operands = place(tile.memory(), tile.index(0, column), at);
    operands.insert(operands.begin(), builder.use(handle_, at));
    if (done != nullptr) {
      for (const ir::ValueId id : place(done->memory_, done->index_, at)) operands.push_back(id);
    }
    for (int axis = rank_ - 1; axis >= 0; --axis) {
      operands.push_back(builder.coerce(
          Operand<>(corner[axis] + (axis == rank_ - 1 ? column : 0), at), DType::i32));
    }
    builder.emit_effect(done != nullptr ? Op::tensor_load : Op::tensor_store, std::move(operands),
                        done != nullptr ? Builder::Attributes{blocks} : Builder::Attributes{}, at);
  }
}

void tensor_store_commit(Location at) { effect(Op::tensor_store_commit, {}, at); }
void tensor_store_wait(int pending, Location at) { effect(Op::tensor_store_wait, {pending}, at); }
void fence_async(Location at) { effect(Op::fence_async, {}, at); }

Accumulator::Accumulator(int columns, DType dtype, Location at)
    : Registers(dtype, columns / 2, at) {
  if (columns % 8 != 0 || columns > 256) {
    Builder::current().fail_at(
        at, fmt::format("an accumulator has a multiple of 8 columns up to 256, not {}", columns));
  }
}

Value Accumulator::row(int index) {
  const Value first = (subgroup_index() & 3) * 16 + index / 2 % 2 * 8;
  return first + (lane_index() >> 2);
}

Value Accumulator::column(int index) {
  return (lane_index() & 3) * 2 + (index / 4 * 8 + index % 2);
}

void Accumulator::fence(Location at) const {
  Builder& builder = Builder::current();
  builder.emit_effect(Op::wgmma_fence, {builder.use(handle(), at)}, {}, at);
}

void Accumulator::wgmma(const SharedTile& a, const SharedTile& b, const Operand<>& accumulate,
                        Transposed transposed) const {
  const Location at = accumulate.where;
  const int depth = depth_of(b, transposed.b, 2 * size(), at);
  require_same_depth(depth_of(a, transposed.a, 64, at), depth, at);
  for (int k = 0; k < depth; k += step_of(b)) {
    Wgmma step(*this, accumulate, k);
    step.add_tile(b, transposed.b, k);
    step.add_tile(a, transposed.a, k);
    step.emit();
  }
}

void Accumulator::wgmma(const std::vector<Value>& a, const SharedTile& b,
                        const Operand<>& accumulate, bool b_transposed) const {
  const Location at = accumulate.where;
  const int depth = depth_of(b, b_transposed, 2 * size(), at);
  require_same_depth(static_cast<int>(a.size()) * step_of(b), depth, at);
  for (int k = 0; k < depth; k += step_of(b)) {
    Wgmma step(*this, accumulate, k);
    step.add_tile(b, b_transposed, k);
    step.operands.push_back(Builder::current().use(a[k / step_of(b)].handle(), at));
    step.emit();
  }
}

void Accumulator::commit(Location at) { effect(Op::wgmma_commit, {}, at); }

void Accumulator::wait(int pending, Location at) const {
  Builder& builder = Builder::current();
  builder.emit_effect(Op::wgmma_wait, {builder.use(handle(), at)}, {pending}, at);
}

void grow_registers(int count, Location at) { effect(Op::register_budget, {count, 1}, at); }
void shrink_registers(int count, Location at) { effect(Op::register_budget, {count, 0}, at); }

Val<std::int32_t> cluster_rank(Location at) {
  return Val<std::int32_t>(Builder::current().emit(Op::cluster_rank, DType::i32, {}, {}, at));
}

void cluster_barrier(Location at) { effect(Op::cluster_barrier, {}, at); }

}  // namespace heddle::kernel
