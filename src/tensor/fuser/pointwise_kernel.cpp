// The kernel of pointwise steps. The innermost axis gives the columns, and the others the rows.
#include <algorithm>

#include "base/math.h"
#include "tensor/fuser/generated_kernels.h"
#include "tensor/fuser/kernels.h"

namespace heddle::tensors {
namespace {

using kernel::Value;

constexpr int kGpuThreads = 256;
// From this many pieces on, a thread takes several, so that its loads cover its arithmetic.
constexpr std::int64_t kManyPieces = 1 << 20;
constexpr int kLoadsAThread = 4;
// The most steps times elements that a thread's code spells out for that.
constexpr int kMostStepsAThread = 512;
// Enough elements to pay for handing a task to another core.
constexpr std::int64_t kCpuBlockElements = 16384;

struct PointwiseKey {
  /// On a GPU, `columns` has the rows too.
  NestClass rows;
  NestClass columns;
  DType index = DType::i32;
  /// The pieces that a GPU thread takes. With several, all are whole.
  int chunks = 1;
  int block = kGpuThreads;
  Expression expression;
  auto operator<=>(const PointwiseKey&) const = default;
};

class PointwiseTracer {
 public:
  PointwiseTracer(const PointwiseKey& key, const kernel::Parameters& parameters)
      : key_(key),
        arguments_(key.expression, key.index, parameters),
        columns_(key.columns, arguments_) {}

  void trace() {
    if (is_serial()) return trace_for_cpu();
    const Value block = cast(kernel::block_index(), key_.index);
    const Value piece = block * (key_.block * key_.chunks) + kernel::thread_index();
    const int lanes = key_.columns.lanes;
    std::vector<Place> places;
    places.reserve(key_.chunks);
    for (int i = 0; i < key_.chunks; ++i) places.push_back(columns_.at(piece + i * key_.block));
    if (key_.chunks > 1) return run(places, lanes);
    kernel::if_(places[0].inside, [&] {
      if (lanes == 1) return run({shifted(places[0], 0)}, 1);
      const Value rest = columns_.rest_of_run(piece);
      kernel::if_(
          rest >= lanes, [&] { run({shifted(places[0], 0)}, lanes); },
          [&] {
            for (const Value column : kernel::range(rest).unroll(1))
              run({shifted(places[0], column)}, 1);
          });
    });
  }

 private:
  /// A block is one vector of threads that walks a tile, so that only the column differs between
  /// its lanes and no division is done by lanes.
  void trace_for_cpu() {
    const TracedNest rows(key_.rows, arguments_);
    const Value tile_rows = arguments_.number();
    const Value tile_pieces = arguments_.number();
    const Value tiles_a_row = arguments_.number();
    const Value tile = cast(kernel::block_index(), key_.index);
    const Value top = tile / tiles_a_row * tile_rows;
    const Value left = tile % tiles_a_row * tile_pieces;
    const Value right = min(left + tile_pieces, columns_.pieces());
    for (const Value row : kernel::range(top, min(top + tile_rows, rows.pieces()))) {
      const Place start = rows.at(row);
      for (const Value piece : kernel::range(left, right)) {
        const Place place = start + columns_.at(piece);
        kernel::if_(columns_.rest_of_run(piece) > 0, [&] { run({shifted(place, 0)}, 1); });
      }
    }
  }

  /// A place that is known to be inside, some columns on.
  Place shifted(const Place& place, const kernel::Operand<>& columns) const {
    Place result{{}, kernel::constant(DType::boolean, true)};
    for (int i = 0; i < std::ssize(place.offsets); ++i)
      result.offsets.push_back(place.offsets[i] + columns_.step(i) * columns);
    return result;
  }

  /// Every load comes before the first store, which might overlap it for all the compiler knows.
  void run(const std::vector<Place>& places, int lanes) const {
    const std::vector<Expression::Array>& arrays = key_.expression.arrays;
    std::vector<Values> chunks;
    for (const Place& place : places) {
      Values& values = chunks.emplace_back(key_.expression, arguments_.scalars());
      for (int i = 0; i < std::ssize(arrays); ++i) {
        if (arrays[i].loaded) values.set_array(i, arguments_.load(i, place, columns_, lanes));
      }
    }
    for (std::size_t chunk = 0; chunk < places.size(); ++chunk) {
      chunks[chunk].compute_all();
      for (int i = 0; i < std::ssize(arrays); ++i) {
        if (arrays[i].is_stored())
          arguments_.store(i, places[chunk], columns_, lanes, chunks[chunk].step(arrays[i].stored));
      }
    }
  }

  const PointwiseKey& key_;
  TracedArguments arguments_;
  const TracedNest columns_;
};

void launch_on_cpu(const Stream& stream, Work work, Axes axes, DType index) {
  const int block = stream.device().target().subgroup_size;

  const Nest columns = Nest::fast(work, {axes.back()}, {}, 1, block);
  axes.pop_back();
  if (axes.empty()) axes = loops_over(work, {}, 0);
  const Nest rows = Nest::slow(std::move(axes));

  const std::int64_t tile_pieces = std::min(columns.pieces(), kCpuBlockElements / block);
  const std::int64_t tile_rows = kCpuBlockElements / (tile_pieces * block);
  const std::int64_t tiles_a_row = ceil_div(columns.pieces(), tile_pieces);
  ArgumentList arguments(work, index);
  arguments.add(columns);
  arguments.add(rows);
  arguments.add({tile_rows, tile_pieces, tiles_a_row});
  const PointwiseKey key{rows.about, columns.about, index, 1, block, std::move(work.expression)};
  generated_kernel<PointwiseTracer>(key).launch(
      stream, {.blocks = ceil_div(rows.pieces(), tile_rows) * tiles_a_row}, arguments);
}

/// Those of a broadcast operand alone do not pay for the gaps in the others' accesses.
bool moves_vectors(const Work& work, const Nest& nest, AxisSet span) {
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    if (nest.about.walks[i] == Walk::vectors && is_whole_along(work.arrays[i], span)) return true;
  }
  return false;
}

void launch_on_gpu(const Stream& stream, Work work, const Axes& axes, AxisSet span, DType index) {
  Nest nest = Nest::fast(work, axes, {}, widest_access(work, axes.back()));
  if (!moves_vectors(work, nest, span)) nest = Nest::fast(work, axes, {}, 1);
  const bool is_whole = axes.back().size % nest.about.lanes == 0;
  const int steps = nest.about.lanes * static_cast<int>(work.directions.size());
  const int loads = kLoadsAThread * (nest.about.lanes == 1 ? 2 : 1);
  const int most = std::min(loads / whole_loads(work, span), kMostStepsAThread / steps);
  const int chunks = is_whole && nest.pieces() >= kManyPieces ? std::max(most, 1) : 1;
  ArgumentList arguments(work, index);
  arguments.add(nest);
  const PointwiseKey key{{}, nest.about, index, chunks, kGpuThreads, std::move(work.expression)};
  generated_kernel<PointwiseTracer>(key).launch(
      stream, {.blocks = ceil_div(nest.pieces(), kGpuThreads * chunks)}, arguments);
}

}  // namespace

int widest_access(const Work& work, const Axis& axis) {
  int widest = 1;
  for (std::size_t i = 0; i < work.arrays.size(); ++i) {
    if (work.arrays[i].buffer.defined() && axis.strides[i] == 1)
      widest = std::max(widest, size_of(work.expression.arrays[i].dtype));
  }
  return kAccessBytes / widest;
}

void launch_pointwise(const Stream& stream, Work work, AxisSet span) {
  Axes axes = loops_over(work, work.memory_order(span, /*follow_stores=*/true), span);
  const DType index = index_dtype(work, count_along(work.space, span));
  if (launch_transposing(stream, work, axes)) return;
  if (stream.device().target().has(Feature::serial_blocks)) {
    launch_on_cpu(stream, std::move(work), std::move(axes), index);
  } else {
    launch_on_gpu(stream, std::move(work), axes, span, index);
  }
}

}  // namespace heddle::tensors
