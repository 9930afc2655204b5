// The kernel of a group of pointwise records. The innermost axis gives the columns, and the others
// together the rows.
#include <algorithm>
#include <optional>

#include "base/math.h"
#include "runtime/program.h"
#include "tensor/fuser/expression.h"
#include "tensor/fuser/launch.h"
#include "tensor/fuser/loops.h"

namespace heddle::tensors {
namespace {

using kernel::Argument;
using kernel::Value;

constexpr int kGpuThreads = 256;
constexpr int kAccessBytes = 16;
// Enough elements to pay for handing a task to another core.
constexpr std::int64_t kCpuBlockElements = 16384;

/// How an array runs along the columns.
enum class Walk : std::uint8_t {
  broadcast,
  dense,
  vectors,  ///< Dense, and each row starts on a whole vector.
  strided,
};

struct Key {
  Expression expression;
  std::vector<Walk> walks;
  int rank = 1;
  DType index = DType::i32;
  /// The columns that a GPU thread takes.
  int lanes = 1;
  int block = kGpuThreads;
  auto operator<=>(const Key&) const = default;

  std::string name() const { return expression.name(); }
};

class Tracer {
 public:
  Tracer(const Key& key, const kernel::Parameters& parameters) : key_(key), reader_(parameters) {
    sizes_ = reader_.scalars(key.rank);
    scalars_ = reader_.scalars(key.expression.scalars.size());
    for (std::size_t i = 0; i < key.walks.size(); ++i) {
      Array& array = arrays_.emplace_back();
      if (!key.expression.arrays[i].is_position) array.memory.emplace(reader_.buffer());
      array.strides = reader_.scalars(key.rank - 1);
      array.strides.push_back(key.walks[i] == Walk::strided
                                  ? reader_.scalar()
                                  : number(key.walks[i] == Walk::broadcast ? 0 : 1));
    }
  }

  /// Each thread takes `lanes` columns of one row.
  void trace_for_gpu() {
    const Value pieces = reader_.scalar();
    const Value pieces_a_row = reader_.scalar();
    const Value piece = cast(kernel::global_index(), key_.index);
    kernel::if_(piece < pieces, [&] {
      const Value row = key_.rank == 1 ? number(0) : piece / pieces_a_row;
      const Value first = (piece - row * pieces_a_row) * key_.lanes;
      const std::vector<Value> starts = row_starts(row);
      if (key_.lanes == 1) return run(starts, first, 1);
      kernel::if_(
          first + key_.lanes <= columns(), [&] { run(starts, first, key_.lanes); },
          [&] {
            for (const Value column : kernel::range(first, columns()).unroll(1))
              run(starts, column, 1);
          });
    });
  }

  /// A block is one vector of threads that walks a tile, so that only the column differs between
  /// its lanes and no division is done by lanes.
  void trace_for_cpu() {
    const Value rows = reader_.scalar();
    const Value tile_rows = reader_.scalar();
    const Value tiles_a_row = reader_.scalar();
    const Value tile = cast(kernel::block_index(), key_.index);
    const Value top = tile / tiles_a_row * tile_rows;
    const Value left = tile % tiles_a_row * kCpuBlockElements;
    const Value right = min(left + kCpuBlockElements, columns());
    for (const Value row : kernel::range(top, min(top + tile_rows, rows))) {
      const std::vector<Value> starts = row_starts(row);
      for (const Value first : kernel::range(left, right, key_.block)) {
        const Value column = first + kernel::thread_index();
        kernel::if_(column < right, [&] { run(starts, column, 1); });
      }
    }
  }

 private:
  struct Array {
    std::optional<kernel::InOut<kernel::Dynamic>> memory;
    std::vector<Value> strides;
  };

  Value number(int value) const { return kernel::constant(key_.index, value); }
  const Value& columns() const { return sizes_.back(); }

  std::vector<Value> row_starts(const Value& row) const {
    const std::vector<Value> coordinates = unflatten(row, std::span(sizes_).first(key_.rank - 1));
    std::vector<Value> starts;
    starts.reserve(arrays_.size());
    for (const Array& array : arrays_)
      starts.push_back(offset_of(coordinates, array.strides, key_.index));
    return starts;
  }

  Value offset(std::size_t i, const Value& start, const Value& column) const {
    if (key_.walks[i] == Walk::broadcast) return start;
    return start + (key_.walks[i] == Walk::strided ? column * arrays_[i].strides.back() : column);
  }

  std::vector<Value> load(std::size_t i, const Value& start, const Value& first, int lanes) const {
    const auto& memory = arrays_[i].memory;
    std::optional<Value> whole;
    if (lanes > 1 && key_.walks[i] == Walk::vectors)
      whole.emplace(memory->load(start + first, lanes, {.aligned = true}));
    std::vector<Value> elements;
    for (int lane = 0; lane < lanes; ++lane) {
      const Value at = offset(i, start, first + lane);
      const Value raw = whole ? kernel::lane(*whole, lane) : memory ? memory->load(at, 1) : at;
      elements.push_back(cast(raw, key_.expression.arrays[i].dtype));
    }
    return elements;
  }

  void store(std::size_t i, const Value& start, const Value& first,
             const std::vector<Value>& elements) const {
    const auto& memory = *arrays_[i].memory;
    if (elements.size() > 1 && key_.walks[i] == Walk::vectors) {
      memory.store(start + first, concatenate(elements), {.aligned = true});
      return;
    }
    for (int lane = 0; lane < std::ssize(elements); ++lane)
      memory.store(offset(i, start, first + lane), elements[lane]);
  }

  /// Loads, computes and stores `lanes` columns from `first`.
  void run(const std::vector<Value>& starts, const Value& first, int lanes) const {
    const Expression& expression = key_.expression;
    std::vector<std::vector<Value>> loaded(arrays_.size());
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      if (expression.arrays[i].loaded) loaded[i] = load(i, starts[i], first, lanes);
    }
    std::vector<std::vector<Value>> steps(lanes);
    for (int lane = 0; lane < lanes; ++lane)
      steps[lane] = expression.trace([&](int array) { return loaded[array][lane]; }, scalars_);
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const int step = expression.arrays[i].stored;
      if (step == Expression::kNoStep) continue;
      std::vector<Value> elements;
      elements.reserve(lanes);
      for (const auto& values : steps)
        elements.push_back(cast(values[step], arrays_[i].memory->dtype()));
      store(i, starts[i], first, elements);
    }
  }

  const Key& key_;
  ParameterReader reader_;
  std::vector<Value> sizes_;
  std::vector<Value> scalars_;
  std::vector<Array> arrays_;
};

void trace_pointwise(const Key& key, const kernel::Parameters& parameters) {
  Tracer tracer(key, parameters);
  if (kernel::target().has(Feature::serial_blocks)) {
    tracer.trace_for_cpu();
  } else {
    tracer.trace_for_gpu();
  }
}

/// The loops, in the order of array `leader`.
std::vector<Axis> loops_over(const std::vector<Region>& arrays, std::size_t leader) {
  std::vector<Axis> axes;
  for (int i = 0; i < arrays[leader].rank(); ++i) {
    Axis& axis = axes.emplace_back(Axis{arrays[leader].shape[i]});
    for (const Region& array : arrays) axis.strides.push_back(array.strides[i]);
  }
  order_by(axes, leader);
  return collapse(axes, arrays.size());
}

/// Gives each thread as many columns as the widest dense array has in one access.
void use_vectors(Key& key, const std::vector<Axis>& axes, const std::vector<AnyBuffer>& buffers) {
  int widest = 1;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].defined() && key.walks[i] == Walk::dense)
      widest = std::max(widest, size_of(buffers[i].dtype()));
  }
  const int lanes = kAccessBytes / widest;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const auto keeps_alignment = [&](const Axis& axis) { return axis.strides[i] % lanes == 0; };
    if (buffers[i].defined() && key.walks[i] == Walk::dense &&
        runtime::is_aligned(buffers[i], kAccessBytes) &&
        std::all_of(axes.begin(), axes.end() - 1, keeps_alignment)) {
      key.walks[i] = Walk::vectors;
      key.lanes = lanes;
    }
  }
}

}  // namespace

void launch_pointwise(const Stream& stream, const Group& group) {
  auto [expression, arrays, scalars] = bind_expression(group);
  const auto is_stored = [](const Expression::Array& a) { return a.stored != Expression::kNoStep; };
  const std::size_t leader =
      std::ranges::find_if(expression.arrays, is_stored) - expression.arrays.begin();
  if (leader == arrays.size()) return;
  const std::vector<Axis> axes = loops_over(arrays, leader);
  const std::int64_t columns = axes.back().size;
  const std::int64_t rows = arrays[leader].count() / columns;

  Key key{.expression = std::move(expression), .rank = static_cast<int>(axes.size())};
  std::vector<AnyBuffer> buffers;
  std::int64_t largest = rows * columns;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    buffers.push_back(arrays[i].storage ? memory_of(stream, arrays[i]).buffer() : AnyBuffer());
    largest = std::max(largest, buffers[i].size());
    const std::int64_t step = axes.back().strides[i];
    key.walks.push_back(step == 0 ? Walk::broadcast : step == 1 ? Walk::dense : Walk::strided);
  }
  key.index = index_dtype(largest);

  std::vector<Argument> arguments;
  const auto add = [&](std::int64_t n) { arguments.push_back(Argument::scalar(key.index, n)); };
  for (const Axis& axis : axes) add(axis.size);
  arguments.insert(arguments.end(), scalars.begin(), scalars.end());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (buffers[i].defined())
      arguments.push_back(buffer_argument(buffers[i], is_stored(key.expression.arrays[i])));
    for (int axis = 0; axis + 1 < key.rank; ++axis) add(axes[axis].strides[i]);
    if (key.walks[i] == Walk::strided) add(axes.back().strides[i]);
  }

  kernel::LaunchOptions size;
  const Target& target = stream.device().target();
  if (target.has(Feature::serial_blocks)) {
    key.block = target.subgroup_size;
    const std::int64_t tile_rows = std::max<std::int64_t>(1, kCpuBlockElements / columns);
    const std::int64_t tiles_a_row = ceil_div(columns, kCpuBlockElements);
    for (const std::int64_t number : {rows, tile_rows, tiles_a_row}) add(number);
    size.blocks = ceil_div(rows, tile_rows) * tiles_a_row;
  } else {
    use_vectors(key, axes, buffers);
    const std::int64_t pieces_a_row = ceil_div(columns, key.lanes);
    for (const std::int64_t number : {rows * pieces_a_row, pieces_a_row}) add(number);
    size.threads = rows * pieces_a_row;
  }
  static auto& kernels = *new GeneratedKernels<Key>(trace_pointwise);
  kernels.find(key).launch(stream, size, arguments);
}

}  // namespace heddle::tensors
