#include <heddle/kernel/control.h>
#include <heddle/kernel/threads.h>
#include <heddle/kernel/tile.h>

#include "base/fail.h"
#include "kernel/builder.h"
#include "kernel/tile_layout.h"

namespace heddle::kernel {
namespace {

constexpr int kPieceBytes = 16;
constexpr int kInstructionDepth = 16;  // The inner size of one matrix instruction.
constexpr int kMostElements = 256;

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

int rows_of(const Factor& factor) {
  return factor.transposed ? factor.tile.layout().columns : factor.tile.layout().rows;
}
int columns_of(const Factor& factor) {
  return factor.transposed ? factor.tile.layout().rows : factor.tile.layout().columns;
}
Operand<> index_in(const Factor& factor, const Value& row, const Value& column, Location at) {
  return {factor.transposed ? factor.tile.index(column, row) : factor.tile.index(row, column), at};
}

}  // namespace

SharedTile make_shared_tile(DType dtype, int rows, int columns, Location at) {
  int swizzle = 0;
  const bool fragments = target().has(Feature::subgroup_matrix) || has_square_matrices();
  if (fragments && is_half(dtype) && rows % 8 == 0) {
    for (const int bytes : {32, 64, 128}) swizzle = 2 * columns % bytes == 0 ? bytes : swizzle;
  }
  return SharedTile({dtype, rows, columns, swizzle}, 1, at);
}

void load_tile(const SharedTile& tile, const InView<Dynamic>& matrix, const Operand<>& row,
               const Operand<>& column) {
  const Location at = row.where;
  const TileLayout& layout = tile.layout();
  const Value top = detail::widened(row);
  const Value left = detail::widened(column);
  const auto copy = [&](int lanes, bool may_stray) {
    const int across = layout.columns / lanes;
    for (auto i : range(thread_number(), layout.rows * across, thread_count(), at)) {
      const Value r = i / across;
      const Value c = i % across * lanes;
      const Position position{{top + r, at}, {left + c, at}};
      const Value loaded = may_stray ? matrix.load_or(position, 0) : matrix.load(position, lanes);
      tile.memory().store({tile.index(r, c), at}, cast(loaded, layout.dtype), {.aligned = true});
    }
  };
  int lanes = kPieceBytes / std::max(size_of(layout.dtype), size_of(matrix.dtype()));
  while (layout.columns % lanes != 0) lanes /= 2;
  const Value starts = matrix.contains({{top, at}, {left, at}});
  const Value ends = matrix.contains({top + (layout.rows - 1), left + (layout.columns - 1)});
  if_({starts & ends, at}, [&] { copy(lanes, false); }, [&] { copy(1, true); });
}

struct Tile::State {
  int rows;
  int columns;
  DType dtype;
  Spread spread;
  /// With matrix instructions, a band for each 16 rows, which holds its fragments end to end. Else
  /// a band for each row.
  std::vector<Registers> bands{};
  std::vector<Accumulator> accumulators{};  ///< The same bands, with `Unit::warpgroup`.

  bool has_fragments() const { return spread.unit != Spread::Unit::thread; }
  /// How many of a thread's rows share a band.
  int band_rows() const {
    return has_fragments() ? static_cast<int>(spread.rows.size() / spread.row_starts.size()) : 1;
  }
  const Registers& band(int i) const { return bands[i / band_rows()]; }
  int slot(int i, int j) const {
    if (spread.unit == Spread::Unit::square) return j * band_rows() + i % band_rows();
    return has_fragments() ? j / 2 * 4 + i % 2 * 2 + j % 2 : j;
  }

  /// Replaces fragment `j` of a band, which has `lanes` registers, by what `add` makes of it.
  static void accumulate(const Registers& band, int j, int lanes,
                         const std::function<Value(const Value&)>& add) {
    std::vector<Value> before;
    before.reserve(lanes);
    for (int n = 0; n < lanes; ++n) before.push_back(band.get(lanes * j + n));
    const Value after = add(concatenate(before));
    for (int n = 0; n < lanes; ++n) band.set(lanes * j + n, lane(after, n));
  }

  /// Calls `visit` with the numbers of each of this thread's rows and columns that are in the tile.
  void each(const std::function<void(int, int)>& visit) const {
    for (int i = 0; i < std::ssize(spread.rows); ++i) {
      for (int j = 0; j < std::ssize(spread.columns); ++j) {
        // Only a thread's last row and column can lie outside.
        const bool last_row = i + 1 == std::ssize(spread.rows);
        const bool last_column = j + 1 == std::ssize(spread.columns);
        if (has_fragments() || (!last_row && !last_column)) {
          visit(i, j);
          continue;
        }
        const Value row_inside = spread.rows[i] < rows;
        if_(row_inside & (spread.columns[j] < columns), [&] { visit(i, j); });
      }
    }
  }

  void multiply_by_threads(const Factor& a, const Factor& b, Location at) const {
    for (auto k : range(columns_of(a), at)) {
      std::vector<Value> right;
      right.reserve(spread.columns.size());
      for (const Value& column : spread.columns) {
        const Access inside{.when = column < columns};
        right.push_back(cast(b.tile.memory().load(index_in(b, k, column, at), 1, inside), dtype));
      }
      for (int i = 0; i < std::ssize(spread.rows); ++i) {
        const Value row = min(spread.rows[i], rows - 1);
        const Value left = cast(a.tile.memory().load(index_in(a, row, k, at), 1), dtype);
        for (int j = 0; j < std::ssize(right); ++j) {
          const Value product = left * right[j];
          band(i).set(slot(i, j), band(i).get(slot(i, j)) + product);
        }
      }
    }
  }

  /// The 8 x 8 matrices of a fragment. Matrix `m` starts at the row and column that the arguments
  /// give in lanes `8 * m` to `8 * m + 7`. The instruction wants the summed axis along stored rows.
  static Value load_fragment(const Factor& factor, const Value& row, const Value& column, int count,
                             bool summed_down, Location at) {
    const Value line = lane_index() & 7;
    const Operand<> index = factor.transposed ? index_in(factor, row, column + line, at)
                                              : index_in(factor, row + line, column, at);
    return load_matrices(factor.tile.memory(), index, count, summed_down != factor.transposed);
  }

  void multiply_by_subgroups(const Factor& a, const Factor& b, Location at) const {
    const Value odd = lane_index() & 8;
    const Value high = (lane_index() & 16) >> 1;
    for (auto k : range(0, columns_of(a), kInstructionDepth, at)) {
      std::vector<Value> right;
      right.reserve(spread.column_starts.size());
      for (const Value& start : spread.column_starts)
        right.push_back(load_fragment(b, k + odd, start, 2, true, at));
      for (std::size_t i = 0; i < bands.size(); ++i) {
        const Value row = spread.row_starts[i] + odd;
        const Value left = load_fragment(a, row, k + high, 4, false, at);
        for (int j = 0; j < std::ssize(right); ++j) {
          accumulate(bands[i], j, 4,
                     [&](const Value& sums) { return mma({left, at}, right[j], sums); });
        }
      }
    }
  }

  /// `count` elements of a row, from a column that is a multiple of it.
  static Value load_run(const Factor& factor, const Value& row, const Value& column, int count,
                        Location at) {
    const int each = factor.transposed ? 1 : std::min(count, kPieceBytes / 2);
    std::vector<Value> parts;
    for (int i = 0; i < count; i += each) {
      parts.push_back(factor.tile.memory().load(index_in(factor, row, column + i, at), each,
                                                {.aligned = true}));
    }
    return concatenate(parts);
  }

  void multiply_by_squares(const Factor& a, const Factor& b, Location at) const {
    const bool wide = target().has(Feature::wave64_matrix);
    const int count = wide ? 4 : kInstructionDepth;
    const Value line = lane_index() & 15;
    const Value first = (lane_index() >> 4) * (wide ? count : 0);
    const Factor b_by_columns(b.tile, !b.transposed);
    Builder& builder = Builder::current();
    for (auto k : range(0, columns_of(a), kInstructionDepth, at)) {
      const Value depth = k + first;
      std::vector<Value> right;
      right.reserve(spread.columns.size());
      for (const Value& column : spread.columns)
        right.push_back(load_run(b_by_columns, column, depth, count, at));
      for (std::size_t i = 0; i < bands.size(); ++i) {
        const Value left = load_run(a, spread.row_starts[i] + line, depth, count, at);
        for (int j = 0; j < std::ssize(right); ++j) {
          accumulate(bands[i], j, band_rows(), [&](const Value& sums) {
            return Value(builder.emit(wide ? ir::Op::mfma : ir::Op::wmma, {dtype, band_rows()},
                                      {left.handle().id, right[j].handle().id, sums.handle().id},
                                      {}, at));
          });
        }
      }
    }
  }

  void multiply_by_warpgroups(const Factor& a, const Factor& b, Location at) const {
    for (const Accumulator& sums : accumulators) sums.fence(at);
    for (std::size_t i = 0; i < accumulators.size(); ++i) {
      const Value first = spread.row_starts[i] & -64;
      accumulators[i].wgmma(a.transposed ? a.tile.columns(first, 64) : a.tile.rows(first, 64),
                            b.tile, {true, at}, {.a = a.transposed, .b = !b.transposed});
    }
    Accumulator::commit(at);
    for (const Accumulator& sums : accumulators) sums.wait(0, at);
  }
};

Tile::Tile(int rows, int columns, DType dtype, Location at) {
  const Builder& builder = Builder::current();
  if (dtype != DType::f32 && dtype != DType::f64 && dtype != DType::i32 && dtype != DType::i64)
    builder.fail_at(at, fmt::format("a tile sums in f32, f64, i32 or i64, not {}", dtype));
  const auto refuse_size = [&] {
    builder.fail_at(
        at, fmt::format("a tile of {} x {} does not fit {} threads, which hold from 1 to {} "
                        "elements each",
                        rows, columns, thread_count(), kMostElements));
  };
  if (rows < 1 || columns < 1 ||
      std::int64_t{rows} * columns > std::int64_t{kMostElements} * thread_count())
    refuse_size();
  State state{rows, columns, dtype, spread_tile(rows, columns, dtype)};
  const int across = static_cast<int>(state.spread.columns.size());
  if (std::ssize(state.spread.rows) * across > kMostElements) refuse_size();
  const int rows_each = state.band_rows();
  for (std::size_t i = 0; i < state.spread.rows.size() / rows_each; ++i) {
    if (state.spread.unit == Spread::Unit::warpgroup) {
      state.bands.push_back(state.accumulators.emplace_back(columns, DType::f32, at));
    } else {
      state.bands.emplace_back(dtype, rows_each * across, at);
    }
  }
  state_ = std::make_shared<const State>(std::move(state));
}

int Tile::rows() const { return state_->rows; }
int Tile::columns() const { return state_->columns; }

void Tile::add_product(const Factor& a, const Factor& b, Location at) const {
  if (rows_of(a) != rows() || columns_of(b) != columns() || columns_of(a) != rows_of(b)) {
    Builder::current().fail_at(
        at, fmt::format("add_product: [{}, {}] times [{}, {}] is not a tile of [{}, {}]",
                        rows_of(a), columns_of(a), rows_of(b), columns_of(b), rows(), columns()));
  }
  const TileLayout& left = a.tile.layout();
  const TileLayout& right = b.tile.layout();
  const bool fragments = state_->has_fragments() && is_half(left.dtype) &&
                         left.dtype == right.dtype && columns_of(a) % kInstructionDepth == 0;
  const bool warpgroups = fragments && state_->spread.unit == Spread::Unit::warpgroup &&
                          left.swizzle_bytes != 0 && right.swizzle_bytes != 0;
  if (warpgroups) fence_async(at);
  barrier(at);
  if (warpgroups) {
    state_->multiply_by_warpgroups(a, b, at);
  } else if (fragments && state_->spread.unit == Spread::Unit::square) {
    state_->multiply_by_squares(a, b, at);
  } else if (fragments) {
    state_->multiply_by_subgroups(a, b, at);
  } else {
    state_->multiply_by_threads(a, b, at);
  }
  barrier(at);
}

void Tile::for_each(const Visitor<void>& visit) const {
  const State& tile = *state_;
  tile.each([&](int i, int j) {
    visit(tile.band(i).get(tile.slot(i, j)), tile.spread.rows[i], tile.spread.columns[j]);
  });
}

void Tile::transform(const Visitor<Value>& function) const {
  const State& tile = *state_;
  tile.each([&](int i, int j) {
    const Value element = tile.band(i).get(tile.slot(i, j));
    tile.band(i).set(tile.slot(i, j),
                     function(element, tile.spread.rows[i], tile.spread.columns[j]));
  });
}

void Tile::store(const InOutView<Dynamic>& matrix, const Operand<>& row,
                 const Operand<>& column) const {
  const Location at = row.where;
  const Value top = detail::widened(row);
  const Value left = detail::widened(column);
  for_each([&](const Value& element, const Value& r, const Value& c) {
    const Position position{{top + r, at}, {left + c, at}};
    const Value inside = matrix.contains(position);
    matrix.store(position, cast(element, matrix.dtype()), {.when = inside});
  });
}

}  // namespace heddle::kernel
