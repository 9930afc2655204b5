// The pointwise kernel for operands that lie across the results. A block reads a square of
// each along its own rows into shared memory, and then works along the columns as usual.
#include <algorithm>
#include <functional>

#include "base/math.h"
#include "tensor/fuser/generated_kernels.h"
#include "tensor/fuser/kernels.h"

namespace heddle::tensors {
namespace {

using kernel::Value;

constexpr int kTileThreads = 256;
// A tile that is mostly empty would be slower than strided loads.
constexpr std::int64_t kShortestSide = 16;
// More would leave a multiprocessor too few blocks to keep memory busy.
constexpr int kMostTileBytes = 48 << 10;

/// The padding of one bank spreads a column over all of them.
int pitch_of(int side, DType dtype) { return side + std::max(1, 4 / size_of(dtype)); }

struct TileKey {
  NestClass outer;
  NestClass rows;
  NestClass columns;
  std::vector<bool> staged;  ///< For each array, whether it goes through shared memory.
  DType index = DType::i32;
  int side = 0;
  int block = kTileThreads;
  Expression expression;
  auto operator<=>(const TileKey&) const = default;
};

class TileTracer {
 public:
  TileTracer(const TileKey& key, const kernel::Parameters& parameters)
      : key_(key), arguments_(key.expression, key.index, parameters), tiles_(key.staged.size()) {
    for (int i = 0; i < std::ssize(tiles_); ++i) {
      if (!key.staged[i]) continue;
      const DType dtype = arguments_.stored_dtype(i);
      tiles_[i].emplace(dtype, std::int64_t{key.side} * pitch_of(key.side, dtype));
    }
  }

  void trace() const {
    stage();
    kernel::barrier();
    for_each_piece(key_.columns.lanes, [&](const Value& column, const Value& row) {
      compute(row, column, key_.columns.lanes);
    });
  }

 private:
  using Visit = std::function<void(const Value& first, const Value& line)>;

  /// Shares out a tile whose lines are cut into pieces of `lanes`.
  void for_each_piece(int lanes, const Visit& visit) const {
    const Value thread = kernel::thread_index();
    const int pieces = key_.side / lanes;
    for (const Value line : kernel::range(0, key_.side, std::max(key_.block / pieces, 1))) {
      if (is_serial()) {
        for (const Value first : kernel::range(0, key_.side, key_.block))
          visit(first + thread, line);
      } else {
        visit(thread % pieces * lanes, line + thread / pieces);
      }
    }
  }

  Place place_of(const Value& row, const Value& column, int row_lanes, int column_lanes) const {
    const Place in_rows = rows_.at((top_ + row) / key_.rows.lanes);
    const Place in_columns = columns_.at((left_ + column) / key_.columns.lanes);
    Place place = start_ + in_rows + in_columns;
    // Along one of the two, the thread has a single element of a piece.
    const Value down = row_lanes == 1 ? row % key_.rows.lanes : Value(0);
    const Value right = column_lanes == 1 ? column % key_.columns.lanes : Value(0);
    std::vector<Value> offsets;
    offsets.reserve(tiles_.size());
    for (int i = 0; i < std::ssize(tiles_); ++i)
      offsets.push_back(place.offsets[i] + rows_.step(i) * down + columns_.step(i) * right);
    return {std::move(offsets), place.inside};
  }

  Value tile_index(int array, const Value& row, const Value& column) const {
    return column * pitch_of(key_.side, tiles_[array]->dtype()) + row;
  }

  void stage() const {
    const int lanes = key_.rows.lanes;
    const int down = key_.side / lanes;
    const Value row = kernel::thread_index() % down * lanes;
    for (int i = 0; i < std::ssize(tiles_); ++i) {
      if (!tiles_[i]) continue;
      if (is_serial()) {
        for_each_piece(1, [&](const Value& first, const Value& column) {
          const Lanes element = arguments_.load(i, place_of(first, column, 1, 1), rows_, 1);
          tiles_[i]->store(tile_index(i, first, column), element.at(0, tiles_[i]->dtype()));
        });
        continue;
      }
      // A GPU's thread asks for all of its elements before it waits for one.
      std::vector<std::pair<Value, Lanes>> loaded;
      for (int first = 0; first < key_.side; first += key_.block / down) {
        const Value column = first + kernel::thread_index() / down;
        const Place place = place_of(row, column, lanes, 1);
        loaded.emplace_back(tile_index(i, row, column), arguments_.load(i, place, rows_, lanes));
      }
      for (const auto& [index, elements] : loaded) {
        for (int lane = 0; lane < lanes; ++lane)
          tiles_[i]->store(index + lane, elements.at(lane, tiles_[i]->dtype()));
      }
    }
  }

  void compute(const Value& row, const Value& column, int lanes) const {
    const std::vector<Expression::Array>& arrays = key_.expression.arrays;
    const Place place = place_of(row, column, 1, lanes);
    Values values(key_.expression, arguments_.scalars());
    for (int i = 0; i < std::ssize(arrays); ++i) {
      if (tiles_[i]) {
        std::vector<Value> elements;
        elements.reserve(lanes);
        for (int lane = 0; lane < lanes; ++lane)
          elements.push_back(tiles_[i]->load(tile_index(i, row, column + lane), 1));
        values.set_array(i, {elements, arrays[i].dtype});
      } else if (arrays[i].loaded) {
        values.set_array(i, arguments_.load(i, place, columns_, lanes));
      }
    }
    values.compute_all();
    for (int i = 0; i < std::ssize(arrays); ++i) {
      if (arrays[i].is_stored())
        arguments_.store(i, place, columns_, lanes, values.step(arrays[i].stored));
    }
  }

  const TileKey& key_;
  TracedArguments arguments_;
  std::vector<std::optional<kernel::Shared<kernel::Dynamic>>> tiles_;
  const TracedNest outer_{key_.outer, arguments_};
  const TracedNest rows_{key_.rows, arguments_};
  const TracedNest columns_{key_.columns, arguments_};
  const Value tiles_down_ = arguments_.number();
  const Value tiles_across_ = arguments_.number();
  const Value tile_ = cast(kernel::block_index(), key_.index);
  const Value left_ = tile_ % tiles_across_ * key_.side;
  const Value top_ = tile_ / tiles_across_ % tiles_down_ * key_.side;
  const Place start_ = outer_.at(tile_ / tiles_across_ / tiles_down_);
};

bool lies_along(const Work& work, std::size_t array, const Axis& rows, const Axis& columns) {
  return work.expression.arrays[array].loaded && work.arrays[array].buffer.defined() &&
         rows.strides[array] == 1 && columns.strides[array] > 1;
}

/// In whole pieces.
Nest side_of_tile(const Work& work, const Axis& axis, const Axis& other, Axes outer,
                  int most_lanes) {
  const int widest = std::min(widest_access(work, axis), most_lanes);
  outer.push_back(other);
  return Nest::fast(work, {axis}, outer, axis.size % widest == 0 ? widest : 1);
}

std::optional<std::size_t> transposed_axis(const Work& work, const Axes& axes) {
  for (std::size_t axis = 0; axis + 1 < axes.size(); ++axis) {
    if (std::min(axes[axis].size, axes.back().size) < kShortestSide) continue;
    for (std::size_t i = 0; i < work.arrays.size(); ++i) {
      if (lies_along(work, i, axes[axis], axes.back())) return axis;
    }
  }
  return std::nullopt;
}

}  // namespace

bool launch_transposing(const Stream& stream, const Work& work, const Axes& axes) {
  const std::optional<std::size_t> transposed = transposed_axis(work, axes);
  if (!transposed) return false;
  const Axis& down = axes[*transposed];
  const Axis& across = axes.back();
  std::vector<bool> staged(work.arrays.size());
  for (std::size_t i = 0; i < staged.size(); ++i) staged[i] = lies_along(work, i, down, across);
  const auto fits = [&](int side) {
    int bytes = 0;
    for (std::size_t i = 0; i < staged.size(); ++i) {
      const DType dtype = work.expression.arrays[i].dtype;
      bytes += staged[i] ? side * pitch_of(side, dtype) * size_of(dtype) : 0;
    }
    return bytes <= std::min(kMostTileBytes, stream.device().target().shared_bytes);
  };
  const int side = std::min(down.size, across.size) > 32 && fits(64) ? 64 : 32;
  if (!fits(side)) return false;

  Axes rest(axes.begin(), axes.end() - 1);
  rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(*transposed));
  const Target& target = stream.device().target();
  const bool serial = target.has(Feature::serial_blocks);
  const int most_lanes = serial ? 1 : side * side / kTileThreads;
  const Nest rows = side_of_tile(work, down, across, rest, most_lanes);
  const Nest columns = side_of_tile(work, across, down, rest, most_lanes);
  const Nest outer = Nest::slow(rest.empty() ? loops_over(work, {}, 0) : rest);
  const DType index = index_dtype(work, outer.pieces() * down.size * across.size);
  ArgumentList arguments(work, index);
  for (const Nest* nest : {&outer, &rows, &columns}) arguments.add(*nest);
  const std::int64_t tiles_down = ceil_div(down.size, side);
  const std::int64_t tiles_across = ceil_div(across.size, side);
  arguments.add({tiles_down, tiles_across});
  const TileKey key{outer.about,
                    rows.about,
                    columns.about,
                    staged,
                    index,
                    side,
                    serial ? target.subgroup_size : kTileThreads,
                    work.expression};
  generated_kernel<TileTracer>(key).launch(
      stream, {.blocks = outer.pieces() * tiles_down * tiles_across}, arguments);
  return true;
}

}  // namespace heddle::tensors
