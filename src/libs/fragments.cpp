#include "libs/fragments.h"

#include <numeric>

#include "base/math.h"

namespace heddle::libs {

using namespace kernel;

namespace {

/// Four matrices that make up 16 places by one `mma_depth`: first along the side, or first along K.
Value load_four(const FactorTile& factor, const Value& first, const Operand<>& k, bool side_first) {
  const SharedTile& tile = factor.tile;
  const Value low = (lane_index() >> 3) & 1;
  const Value high = lane_index() >> 4;
  const Value place = (side_first ? low : high) * 8;
  const Value depth = (side_first ? high : low) * (16 / size_of(tile.layout().dtype));
  const Value within = lane_index() & 7;
  // Whole groups of rows are added apart, so that the loads of a tile share a few addresses.
  const Value index = factor.transposed ? tile.rows(k, 16).index(depth + within, first + place)
                                        : tile.rows(first, 16).index(place + within, depth + k);
  return load_matrices(tile.memory(), index, 4, factor.transposed);
}

/// A thread's `i`th f64 for one place. K is permuted within each 16, alike for both factors, so
/// that neither layout has a conflict of banks.
Value load_double(const FactorTile& factor, const Value& first, const Operand<>& k, int i) {
  const SharedTile& tile = factor.tile;
  const Value start = constant(DType::i32, k);
  const Value member = lane_index() & 3;
  const Value depth = (member & 1) + (member >> 1) * 8 + (member ^ ((start >> 2 & 2) + i)) * 2;
  const Value place = lane_index() >> 2;
  return tile.memory()[factor.transposed ? tile.rows(start & -16, 16).index(depth, first + place)
                                         : tile.rows(first, 8).index(place, (start & -16) + depth)];
}

/// A thread's `i`th f32 for one place of a transposed tile. K is permuted within each 8, so that
/// there is no conflict of banks.
Value load_single(const FactorTile& factor, const Value& first, const Operand<>& k, int i) {
  const SharedTile rows = factor.tile.rows(k, 8);
  return rows.memory()[rows.index((lane_index() & 3) * 2 + i, first + (lane_index() >> 2))];
}

bool is_loaded_by_elements(const FactorTile& factor) {
  const DType dtype = factor.tile.layout().dtype;
  return dtype == DType::f64 || (dtype == DType::f32 && factor.transposed);
}

/// A thread's pieces of a tile, which lie at constant distances from its first. A team copies a
/// row.
struct Share {
  explicit Share(const TileLayout& layout)
      : piece(16 / size_of(layout.dtype)),
        team(std::gcd(layout.columns / piece, block_size())),
        row(thread_index() / team),
        column(thread_index() % team * piece) {}

  void copy(const SharedTile& tile, const In<Dynamic>& memory, int part, int parts,
            const std::function<Piece(int row, int column)>& find) const {
    const TileLayout& layout = tile.layout();
    const int rows_at_once = block_size() / team;
    const int across = layout.columns / (team * piece);
    const int count = static_cast<int>(ceil_div(layout.rows, rows_at_once)) * across;
    for (int i = count * part / parts; i < count * (part + 1) / parts; ++i) {
      const int down = i / across * rows_at_once;
      const int right = i % across * team * piece;
      // The swizzle repeats every eight rows.
      const Value index =
          tile.index(row + down % 8, column + right) + down / 8 * 8 * layout.panel_columns();
      if_(down + rows_at_once <= layout.rows ? Value(true) : row + down < layout.rows, [&] {
        const Piece source = find(down, right);
        copy_async(tile.memory(), index, memory, source.index, 16, source.valid);
      });
    }
  }

  int piece;
  int team;
  Value row;
  Value column;
};

}  // namespace

TileLayout FactorTile::layout(DType dtype, int side, int depth, bool transposed) {
  const int columns = transposed ? side : depth;
  return {dtype, transposed ? depth : side, columns, std::gcd(128, columns * size_of(dtype))};
}

Value FactorTile::left(const Value& first, const Operand<>& k) const {
  if (!is_loaded_by_elements(*this)) return load_four(*this, first, k, true);
  const auto load = tile.layout().dtype == DType::f64 ? load_double : load_single;
  std::vector<Value> lanes;
  lanes.reserve(4);
  for (int i = 0; i < 4; ++i) lanes.push_back(load(*this, first + i % 2 * 8, k, i / 2));
  return concatenate(lanes);
}

std::array<Value, 2> FactorTile::right(const Value& first, const Operand<>& k) const {
  if (is_loaded_by_elements(*this)) {
    const Value both = left(first, k);
    return {slice_lanes(both, 0, 2, 2), slice_lanes(both, 1, 2, 2)};
  }
  const Value both = load_four(*this, first, k, false);
  const int half = both.lanes() / 2;
  // By words, so that no compiler takes narrow lanes apart.
  const Value words = bitcast(both, {DType::u32, 4});
  return {bitcast(slice_lanes(words, 0, 2), {both.dtype(), half}),
          bitcast(slice_lanes(words, 2, 2), {both.dtype(), half})};
}

Value rounded_to_tf32(const Value& x) {
  if (x.dtype() != DType::f32) return x;
  const Value raised = bitcast(bitcast(x, {DType::u32, x.lanes()}) + 0x1000, x.type());
  return select(abs(x) < std::numeric_limits<float>::infinity(), raised, x);
}

Value get_vector(const Registers& registers, int first, int count) {
  std::vector<Value> lanes;
  lanes.reserve(count);
  for (int i = 0; i < count; ++i) lanes.push_back(registers.get(first + i));
  return concatenate(lanes);
}

void set_vector(const Registers& registers, int first, const Value& vector) {
  for (int i = 0; i < vector.lanes(); ++i) registers.set(first + i, lane(vector, i));
}

void add_product(const Registers& sums, int column, const Value& a, const Value& b) {
  set_vector(sums, column / 2, mma(a, b, get_vector(sums, column / 2, 4)));
}

void copy_tile(const SharedTile& tile, const In<Dynamic>& memory, const PieceFinder& find) {
  const Share share(tile.layout());
  share.copy(tile, memory, 0, 1, [&](int row, int column) {
    return find(share.row + row, cast(share.column, DType::i64) + column);
  });
}

void copy_matrix(const SharedTile& tile, const Array& matrix, const Corner& begin,
                 const Corner& end, int part, int parts) {
  const Share share(tile.layout());
  const Value start = matrix.index({begin[0] + share.row, begin[1] + share.column});
  const Value rows = end[0] - begin[0] - share.row;
  const Value columns = end[1] - begin[1] - share.column;
  share.copy(tile, matrix.memory(), part, parts, [&](int row, int column) {
    return Piece{start + (row * matrix.stride(0) + column), (row < rows) & (column < columns)};
  });
}

}  // namespace heddle::libs
