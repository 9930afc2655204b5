// Tiles in shared memory, and tracing of the subgroup's matrix instructions.
#include <heddle/kernel/matrix.h>

#include "base/fail.h"
#include "kernel/builder.h"

namespace heddle::kernel {

using ir::Op;

namespace {

Value as_i32(const Operand<>& x) { return Value(detail::convert(x, DType::i32)); }

const TileLayout& checked(const TileLayout& layout) {
  const int swizzle = layout.swizzle_bytes;
  HEDDLE_REQUIRE(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128,
                 "tile: a swizzle is 0, 32, 64 or 128 bytes, not {}", swizzle);
  HEDDLE_REQUIRE(layout.rows > 0 && layout.columns > 0 &&
                     layout.columns % layout.panel_columns() == 0 &&
                     (swizzle == 0 || layout.rows % 8 == 0),
                 "tile: {} x {} of {} is not whole panels of 8 rows by {} bytes", layout.rows,
                 layout.columns, layout.dtype, swizzle);
  return layout;
}

}  // namespace

// The swizzle is a function of the address, and repeats every eight rows.
SharedTile::SharedTile(const TileLayout& layout, int stages, Location at)
    : layout_(checked(layout)),
      memory_(Shared<Dynamic>(layout.dtype, std::int64_t{stages} * layout.rows * layout.columns,
                              {.alignment = std::max(128, 8 * layout.swizzle_bytes)}, at)),
      start_(0),
      panel_step_(layout.rows * layout.panel_columns()),
      stage_step_(layout.rows * layout.columns) {}

SharedTile::SharedTile(const SharedTile& whole, const TileLayout& layout, const Value& offset)
    : layout_(checked(layout)),
      memory_(whole.memory_),
      start_(whole.start_ + offset),
      panel_step_(whole.panel_step_),
      stage_step_(whole.stage_step_) {}

SharedTile SharedTile::stage(const Operand<>& index) const {
  return {*this, layout_, as_i32(index) * stage_step_};
}

SharedTile SharedTile::rows(const Operand<>& first, int count) const {
  TileLayout part = layout_;
  part.rows = count;
  return {*this, part, as_i32(first) * layout_.panel_columns()};
}

SharedTile SharedTile::columns(const Operand<>& first, int count) const {
  HEDDLE_REQUIRE(layout_.swizzle_bytes != 0, "tile: only a swizzled tile can be cut into columns");
  TileLayout part = layout_;
  part.columns = count;
  return {*this, part, as_i32(first) * (panel_step_ / layout_.panel_columns())};
}

Value SharedTile::index(const Operand<>& row, const Operand<>& column) const {
  const Value r = as_i32(row);
  const Value c = as_i32(column);
  const int width = layout_.panel_columns();
  const Value row_start = start_ + r * width;
  if (layout_.swizzle_bytes == 0) return row_start + c;
  // The number of a 16-byte piece is xored with the number of the 128-byte line that it is in.
  const int piece = 16 / size_of(layout_.dtype);
  const Value line = (r & 7) >> __builtin_ctz(128 / layout_.swizzle_bytes);
  const Value permutation = line * piece;
  const Value within = (c & (width - 1)) ^ permutation;
  const Value panel_start = (c >> __builtin_ctz(width)) * panel_step_;
  return row_start + panel_start + within;
}

Value mma(const Operand<>& a, const Operand<>& b, const Operand<>& c) {
  Builder& builder = Builder::current();
  return Value(builder.emit(Op::mma, builder.common_type({c}),
                            {builder.coerce(a), builder.coerce(b), builder.coerce(c)}, {},
                            a.where));
}

Value load_matrices(const In<Dynamic>& shared, const Operand<>& index, int count, bool transposed) {
  Builder& builder = Builder::current();
  return Value(builder.emit(Op::load_matrix,
                            {shared.dtype(), std::max(1, 4 / size_of(shared.dtype())) * count},
                            {builder.use(shared.handle(), index.where), builder.coerce(index)},
                            {transposed ? 1 : 0}, index.where));
}

void store_matrices(const InOut<Dynamic>& shared, const Operand<>& index, const Operand<>& value,
                    bool transposed) {
  Builder& builder = Builder::current();
  builder.emit_effect(
      Op::store_matrix,
      {builder.use(shared.handle(), index.where), builder.coerce(index), builder.coerce(value)},
      {transposed ? 1 : 0}, index.where);
}

void copy_async(const InOut<Dynamic>& shared, const Operand<>& shared_index,
                const In<Dynamic>& source, const Operand<>& source_index, int bytes,
                const Operand<>& valid) {
  Builder& builder = Builder::current();
  const Location at = shared_index.where;
  builder.emit_effect(Op::copy_async,
                      {builder.use(shared.handle(), at), builder.coerce(shared_index),
                       builder.use(source.handle(), at), builder.coerce(source_index),
                       builder.coerce(valid, DType::boolean)},
                      {bytes}, at);
}

void copy_commit(Location at) { Builder::current().emit_effect(Op::copy_commit, {}, {}, at); }

void copy_wait(int pending, Location at) {
  Builder::current().emit_effect(Op::copy_wait, {}, {pending}, at);
}

}  // namespace heddle::kernel
