// The kernel of a reduction. A team of threads combines one run of one result's elements. Where a
// result has several runs, a second pass combines those, so no atomic makes the sum's order vary.
#include <algorithm>
#include <limits>
#include <optional>
#include <span>

#include "base/math.h"
#include "runtime/program.h"
#include "tensor/fuser/launch.h"
#include "tensor/fuser/loops.h"
#include "tensor/reduction.h"

namespace heddle::tensors {
namespace {

using kernel::Argument;
using kernel::Value;

constexpr int kThreads = 128;
// The elements that one thread combines. Fewer would not pay for a second pass, and more would let
// the rounding error of a running sum grow.
constexpr std::int64_t kShortestShare = 256;
constexpr std::int64_t kLongestShare = 2048;
// A GPU's thread needs several loads in flight to hide their latency.
constexpr int kLoadsInFlight = 4;
constexpr int kVectorBytes = 16;
constexpr std::int64_t kNoPosition = std::numeric_limits<std::int64_t>::max();

/// Values, positions, or both with one layout.
struct Results {
  AnyBuffer values;
  AnyBuffer positions;
};

struct Pass {
  const Reduction* op;
  DType accumulator;
  Results in;
  std::vector<Axis> kept;
  std::vector<Axis> reduced;
};

struct ReductionKey {
  const Reduction* op = nullptr;
  DType input = DType::f32;
  DType accumulator = DType::f32;
  DType index = DType::i32;
  int kept_rank = 1;
  int reduced_rank = 1;
  bool dense_kept = false;     ///< The last kept axis has stride 1.
  bool dense_reduced = false;  ///< The last reduced axis has.
  bool reads_positions = false;
  bool writes_values = false;
  /// One thread, or a subgroup.
  int team = 1;
  int lanes = 1;  ///< Elements in one load.
  int loads = 1;  ///< In one trip of the loop.
  int block = kThreads;
  auto operator<=>(const ReductionKey&) const = default;

  std::string name() const { return op->name; }
};

/// Some axes, in a kernel.
struct Axes {
  Axes(ParameterReader& reader, int rank, bool dense, DType index)
      : sizes(reader.scalars(rank)), strides(reader.scalars(rank)), index(index) {
    if (!dense) return;
    strides.pop_back();
    strides.push_back(kernel::constant(index, 1));
  }
  Value offset(const Value& flat) const {
    return offset_of(unflatten(flat, sizes), strides, index);
  }

  std::vector<Value> sizes;
  std::vector<Value> strides;
  DType index;
};

/// What a thread has combined so far.
class Partial {
 public:
  explicit Partial(const ReductionKey& key)
      : value(key.op->identity(key.accumulator)),
        position(kernel::constant(DType::i64, kNoPosition)),
        op_(*key.op) {}

  void take(const Value& other, const Value& other_position) {
    const Value winner = op_.combine(value, other);
    if (op_.gives_position) {
      const auto position_if_it_won = [&](const Value& x, const Value& at) {
        return select((x == winner) | (x != x), at, kNoPosition);
      };
      position =
          min(position_if_it_won(value, position), position_if_it_won(other, other_position));
    }
    value = winner;
  }

  kernel::Variable value;
  kernel::Variable position;

 private:
  const Reduction& op_;
};

/// Combines neighbours in turn, which keeps the chain of dependent operations short.
Value combine_all(const Reduction& op, std::span<const Value> parts) {
  if (const std::size_t half = parts.size() / 2; half > 0)
    return op.combine(combine_all(op, parts.first(half)), combine_all(op, parts.subspan(half)));
  const int half = parts[0].lanes() / 2;
  if (half == 0) return parts[0];
  return combine_all(op,
                     std::array{slice_lanes(parts[0], 0, half), slice_lanes(parts[0], half, half)});
}

void trace_reduction(const ReductionKey& key, const kernel::Parameters& parameters) {
  using Memory = std::optional<kernel::InOut<kernel::Dynamic>>;
  ParameterReader reader(parameters);
  const auto buffer_if = [&](bool present) { return present ? Memory(reader.buffer()) : Memory(); };
  const Memory values = buffer_if(true);
  const Memory positions = buffer_if(key.reads_positions);
  const Memory values_out = buffer_if(key.writes_values);
  const Memory positions_out = buffer_if(key.op->gives_position);
  const Axes kept(reader, key.kept_rank, key.dense_kept, key.index);
  const Axes reduced(reader, key.reduced_rank, key.dense_reduced, key.index);
  const Value results = reader.scalar();
  const Value elements = reader.scalar();
  const Value runs = reader.scalar();
  const Value run_length = reader.scalar();

  const Value block = cast(kernel::block_index(), key.index);
  const bool alone = key.team == 1;
  const Value member = alone ? kernel::constant(DType::i32, 0) : Value(kernel::lane_index());
  // A block's lone threads take neighbouring results, and its teams neighbouring runs.
  const Value task = alone ? block : block * (key.block / key.team) + kernel::subgroup_index();
  const Value run = task % runs;
  const Value result = alone ? task / runs * key.block + kernel::thread_index() : task / runs;
  kernel::if_(result < results, [&] {
    const Value start = kept.offset(result);
    const Value end = min((run + 1) * run_length, elements);
    Partial partial(key);
    const auto take_loads = [&](const Value& first, const Value& limit, int lanes, int loads) {
      std::vector<Value> parts;
      std::vector<Value> places;
      for (int i = 0; i < loads; ++i) {
        const Value element = first + (i * key.team + member) * lanes;
        const Value present = element < limit;
        const Value at = start + reduced.offset(element);
        const Value value =
            cast(values->load(at, lanes, {.when = present, .aligned = true}), key.input);
        const Value position =
            positions ? positions->load(at, 1, {.when = present}) : cast(element, DType::i64);
        parts.push_back(
            select(present, cast(value, key.accumulator), key.op->identity(key.accumulator)));
        places.push_back(select(present, position, kNoPosition));
      }
      if (!key.op->gives_position) return partial.take(combine_all(*key.op, parts), places[0]);
      for (int i = 0; i < loads; ++i) partial.take(parts[i], places[i]);
    };
    const Value whole = end & -key.lanes;
    const int step = key.team * key.lanes * key.loads;
    for (const Value first : kernel::range(run * run_length, whole, step))
      take_loads(first, whole, key.lanes, key.loads);
    if (key.lanes > 1) {
      for (const Value first : kernel::range(whole, end, key.team)) take_loads(first, end, 1, 1);
    }
    for (int mask = key.team / 2; mask > 0; mask /= 2) {
      const Value value = shuffle_xor(partial.value, mask);
      partial.take(value, shuffle_xor(partial.position, mask));
    }
    kernel::if_(member == 0, [&] {
      const Value at = run * results + result;
      if (values_out) values_out->store(at, cast(partial.value, values_out->dtype()));
      if (positions_out) positions_out->store(at, partial.position);
    });
  });
}

std::int64_t count_of(const std::vector<Axis>& axes) {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

/// How many elements a team takes: few enough to fill the device, within the limits of a share.
std::int64_t choose_run_length(const Target& target, int team, std::int64_t results,
                               std::int64_t elements) {
  const std::int64_t threads_a_processor = target.has(Feature::serial_blocks) ? kThreads : 1024;
  const std::int64_t runs = ceil_div(target.processors * threads_a_processor, results * team);
  const std::int64_t share =
      std::clamp(ceil_div(elements, runs * team), kShortestShare, kLongestShare);
  return team * round_up(share, kLoadsInFlight * kVectorBytes);
}

/// Several, if each result's elements are consecutive and start on a vector's boundary.
int choose_lanes(const Pass& pass) {
  const int lanes = kVectorBytes / std::max(size_of(pass.in.values.dtype()), 2);
  const auto is_whole = [&](const Axis& axis) {
    return axis.size == 1 || axis.strides[0] % lanes == 0;
  };
  const bool whole = pass.reduced.size() == 1 && pass.reduced[0].strides[0] == 1 &&
                     std::ranges::all_of(pass.kept, is_whole) &&
                     runtime::is_aligned(pass.in.values, kVectorBytes);
  return whole && !pass.op->gives_position ? lanes : 1;
}

void run_pass(const Stream& stream, const Pass& pass, const Results& out) {
  const Target& target = stream.device().target();
  const std::int64_t results = count_of(pass.kept);
  const std::int64_t elements = count_of(pass.reduced);
  const std::int64_t kept_step = pass.kept.back().strides[0];
  const std::int64_t reduced_step = pass.reduced.back().strides[0];
  // Neighbouring threads should read neighbouring elements.
  const int team = results == 1 || reduced_step < kept_step ? target.subgroup_size : 1;
  const std::int64_t run_length = choose_run_length(target, team, results, elements);
  const std::int64_t runs = std::max<std::int64_t>(1, ceil_div(elements, run_length));

  Results written = out;
  if (runs > 1) {
    written.values = stream.allocate(pass.accumulator, runs * results);
    if (pass.op->gives_position) written.positions = stream.allocate(DType::i64, runs * results);
  }
  const bool serial = target.has(Feature::serial_blocks);
  const ReductionKey key{
      .op = pass.op,
      .input = pass.in.values.dtype(),
      .accumulator = pass.accumulator,
      .index = index_dtype(std::max({pass.in.values.size(), elements, runs * results})),
      .kept_rank = static_cast<int>(pass.kept.size()),
      .reduced_rank = static_cast<int>(pass.reduced.size()),
      .dense_kept = kept_step == 1,
      .dense_reduced = reduced_step == 1,
      .reads_positions = pass.in.positions.defined(),
      .writes_values = written.values.defined(),
      .team = team,
      .lanes = serial ? 1 : choose_lanes(pass),
      .loads = serial ? 1 : kLoadsInFlight};

  std::vector<Argument> arguments;
  for (const AnyBuffer& buffer : {pass.in.values, pass.in.positions}) {
    if (buffer.defined()) arguments.push_back(buffer_argument(buffer, false));
  }
  for (const AnyBuffer& buffer : {written.values, written.positions}) {
    if (buffer.defined()) arguments.push_back(buffer_argument(buffer, true));
  }
  const auto add = [&](std::int64_t n) { arguments.push_back(Argument::scalar(key.index, n)); };
  for (const auto* axes : {&pass.kept, &pass.reduced}) {
    for (const Axis& axis : *axes) add(axis.size);
    for (const Axis& axis : *axes) add(axis.strides[0]);
  }
  for (const std::int64_t number : {results, elements, runs, run_length}) add(number);
  static auto& kernels = *new GeneratedKernels<ReductionKey>(trace_reduction);
  const std::int64_t blocks =
      team == 1 ? ceil_div(results, kThreads) * runs : ceil_div(results * runs, kThreads / team);
  kernels.find(key).launch(stream, {.blocks = blocks}, arguments);
  if (runs > 1) {
    run_pass(stream, {pass.op, pass.accumulator, written, {{results, {1}}}, {{runs, {results}}}},
             out);
  }
}

}  // namespace

void launch_reduction(const Stream& stream, const Record& record) {
  const auto& call = std::get<ReductionCall>(record.call);
  const Region& in = record.reads[0];
  std::vector<Axis> kept;
  std::vector<Axis> reduced;
  for (int axis = 0; axis < in.rank(); ++axis) {
    const std::int64_t stride = in.count() == 0 ? 0 : in.strides[axis];
    (call.reduced[axis] ? reduced : kept).push_back({in.shape[axis], {stride}});
  }
  if (!call.op->gives_position) order_by(reduced, 0);
  const Pass pass{call.op,
                  call.accumulator,
                  {memory_of(stream, in).buffer()},
                  collapse(kept, 1),
                  collapse(reduced, 1)};
  Results out;
  (call.op->gives_position ? out.positions : out.values) =
      memory_of(stream, record.writes[0]).buffer();
  run_pass(stream, pass, out);
}

}  // namespace heddle::tensors
