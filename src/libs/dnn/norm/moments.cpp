// In two steps: the summaries of short stretches of each set, and their merging.
#include "libs/dnn/norm/moments.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "libs/dnn/norm/summary.h"
#include "libs/map.h"
#include "libs/nest.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kStretchLength = 64;
constexpr int kMergingThreads = 256;
// A block of the kernel for columns reads a line of 128 bytes from each of 16 rows.
constexpr int kLineThreads = 8;
constexpr int kBlockRows = 16;
constexpr std::int64_t kBlocksAProcessor = 16;
// A thread's rows: enough to pay for merging, and too few for its first one to spoil its sums.
constexpr std::int64_t kFewestRows = 4;
constexpr std::int64_t kMostRows = 128;

void store_summary(const libs::Array& out, const Summary& summary) {
  out.store({0}, summary.centre);
  out.store({1}, summary.spread);
  out.store({2}, summary.count);
}

/// A stretch is every `stretches`th element of a set, so neighbouring threads read neighbours.
void trace_stretches(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const libs::Array set = inputs.array("x").select(libs::leading(at));
  const libs::Array out = inputs.array("summaries").select(at);
  const auto element = [&](const Value& i) {
    return cast(libs::load_at(set, libs::unravel(inputs, "members", i)), out.dtype());
  };
  // Distances from one of the elements are small where the mean is large.
  const Value origin = element(at.back());
  Variable count = constant(out.dtype(), 0);
  Variable sum = count;
  Variable squares = count;
  for (const Value i :
       range(at.back(), inputs.scalar("length"), inputs.scalar("stretches")).unroll(4)) {
    const Value distance = element(i) - origin;
    count += 1;
    sum += distance;
    squares += distance * distance;
  }
  store_summary(out, Summary::around(origin, sum, squares, count));
}

/// Where the sets are the columns of a matrix with whole vectors, each block is one stretch of
/// some.
void trace_columns(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const libs::Array x = inputs.array("x");
  const libs::Array out = inputs.array("summaries");
  const DType wide = out.dtype();
  const int lanes = 16 / size_of(x.dtype());
  const int width = kLineThreads * lanes;
  const libs::Coordinates block = libs::unravel(inputs, "blocks", block_index());
  const Value column = block[1] * width + thread_index() % kLineThreads * lanes;
  const Value own_row = thread_index() / kLineThreads;
  const Value first = cast(block[0], DType::i64) * kBlockRows + own_row;
  const Value end = select(column < inputs.scalar("columns"), inputs.scalar("length"), 0);
  const auto load = [&](const Value& row, const Value& when) {
    return cast(x.load({row, column}, lanes, {.when = when, .aligned = true}), wide);
  };
  const Value origin = load(first, first < end);
  Variable count = constant(wide, 0);
  Variable sum = splat(count, lanes);
  Variable squares = sum;
  const Value step = cast(inputs.scalar("stretches"), DType::i64) * kBlockRows;
  for (const Value row : range(first, end, step * kFewestRows).unroll(1)) {
    std::vector<Value> loaded;
    loaded.reserve(kFewestRows);
    for (int i = 0; i < kFewestRows; ++i)
      loaded.push_back(load(row + i * step, row + i * step < end));
    for (int i = 0; i < kFewestRows; ++i) {
      const Value exists = row + i * step < end;
      const Value distance = select(exists, loaded[i] - origin, 0);
      count += cast(exists, wide);
      sum += distance;
      squares += distance * distance;
    }
  }

  const Summary own = Summary::around(origin, sum, squares, count);
  const Shared<Dynamic> centres(wide, std::int64_t{kBlockRows} * width);
  const Shared<Dynamic> spreads(wide, std::int64_t{kBlockRows} * width);
  const Shared<Dynamic> counts(wide, block_size());
  centres.store(thread_index() * lanes, own.centre);
  spreads.store(thread_index() * lanes, own.spread);
  counts.store(thread_index(), count);
  barrier();
  const Value set = block[1] * width + thread_index();
  if_((thread_index() < width) & (set < inputs.scalar("columns")), [&] {
    std::vector<Summary> parts;
    parts.reserve(kBlockRows);
    for (int row = 0; row < kBlockRows; ++row) {
      const Value place = row * width + thread_index();
      parts.push_back({centres[place], spreads[place], counts[place / lanes]});
    }
    store_summary(out.select(std::vector{set, block[0]}), merge(Statistic::moments, parts));
  });
}

void trace_merging(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const libs::Coordinates set = libs::unravel(inputs, "sets", block_index());
  const libs::Array summaries = inputs.array("summaries").select(set);
  RunningSummary own(Statistic::moments, summaries.dtype());
  for (const Value i : range(thread_index(), inputs.scalar("stretches"), block_size()))
    own.add({summaries.load({i, 0}), summaries.load({i, 1}), summaries.load({i, 2})});
  const Summary whole = merge(Statistic::moments, {own.get()}, [](const Value& value, Combine how) {
    return block_reduce(value, how);
  });
  if_(thread_index() == 0, [&] {
    const auto give = [&](std::string_view name, const Value& value) {
      if (inputs.has(name)) inputs.array(name).select(set).store({}, value);
    };
    const Value scale = rsqrt(whole.spread / whole.count + inputs.scalar("epsilon"));
    give("mean", whole.centre);
    give("variance", whole.spread / whole.count);
    give("scale", scale);
    give("gain", inputs.has("weight")
                     ? scale * cast(libs::load_at(inputs.array("weight"), set), scale.dtype())
                     : scale);
    if (!inputs.has("running_mean")) return;
    const auto move = [&](std::string_view name, const Value& towards) {
      const libs::Array running = inputs.array(name).select(set);
      const Value momentum = inputs.scalar("momentum");
      running.store({},
                    cast(running.load({}), towards.dtype()) * (1 - momentum) + towards * momentum);
    };
    move("running_mean", whole.centre);
    move("running_variance", whole.spread / (whole.count - 1));
  });
}

/// `x` with the members' axes in their order in memory, and as few as will do.
View with_merged_members(const View& x, int axes) {
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin() + axes, order.end(),
                   [&](int a, int b) { return x.stride(a) > x.stride(b); });
  View members = libs::permuted(x, order);
  for (int i = 0; i < axes; ++i) members = libs::moved_last(members, 0);
  libs::merge_axes({&members}, axes);
  for (int i = axes; i < members.rank(); ++i) members = libs::moved_last(members, 0);
  return members;
}

// These two give the summaries [sets..., stretches, 3].

View summarize_any(const Stream& stream, const View& members, Shape shape) {
  static libs::Map summarize("channel_stretches", trace_stretches);
  const int axes = static_cast<int>(shape.size());
  const Shape inner(members.shape().begin() + axes, members.shape().end());
  const std::int64_t length = element_count(inner);
  shape.push_back(ceil_div(length, kStretchLength));
  Shape stored = shape;
  stored.push_back(3);
  View summaries = libs::scratch(stream, libs::wide_dtype(members.dtype()), stored);
  libs::Arguments arguments;
  arguments.scalar("stretches", libs::counter_for(length), shape.back());
  arguments.out("summaries", summaries).in("x", members);
  libs::bind_shape(arguments.scalar("length", libs::counter_for(length), length), "members", inner);
  summarize.launch(stream, shape, arguments, {std::min(libs::fastest_axis(members), axes)});
  return summaries;
}

View summarize_columns(const Stream& stream, const View& matrix) {
  static libs::Family<> summarize("channel_columns", trace_columns);
  const std::int64_t rows = matrix.size(0);
  const std::int64_t lines = ceil_div(matrix.size(1) * size_of(matrix.dtype()), 16L * kLineThreads);
  const std::int64_t stretches =
      std::clamp(ceil_div(stream.device().target().processors * kBlocksAProcessor, lines),
                 ceil_div(rows, kBlockRows * kMostRows), ceil_div(rows, kBlockRows * kFewestRows));
  View summaries =
      libs::scratch(stream, libs::wide_dtype(matrix.dtype()), {matrix.size(1), stretches, 3});
  libs::Arguments arguments;
  arguments.out("summaries", summaries).in("x", matrix).count("stretches", stretches);
  arguments.size("length", rows).size("columns", matrix.size(1));
  libs::bind_shape(arguments, "blocks", {stretches, lines});
  summarize.launch(stream, {}, {.block = kLineThreads * kBlockRows, .resident_blocks = 1},
                   {.blocks = stretches * lines}, arguments);
  return summaries;
}

}  // namespace

void measure(const Stream& stream, const Moments& moments, const View& x,
             const RunningStatistics& running, const Affine& affine) {
  static libs::Family<> merging("channel_moments", trace_merging);
  const Shape& sets = moments.mean.shape();
  const View members = with_merged_members(x, moments.mean.rank());
  const bool are_columns = members.rank() == 2 &&
                           libs::has_whole_vectors(members.transpose(0, 1)) &&
                           !stream.device().target().has(Feature::serial_blocks);
  const View summaries = are_columns ? summarize_columns(stream, members.transpose(0, 1))
                                     : summarize_any(stream, members, sets);
  const DType wide = summaries.dtype();
  libs::Arguments arguments;
  arguments.in("summaries", summaries).count("stretches", summaries.size(-2));
  arguments.out("mean", moments.mean).out("variance", moments.variance);
  arguments.out("scale", moments.scale).out("gain", moments.gain).in("weight", affine.weight);
  arguments.out("running_mean", running.mean).out("running_variance", running.variance);
  arguments.scalar("momentum", wide, running.momentum).scalar("epsilon", wide, affine.epsilon);
  libs::bind_shape(arguments, "sets", sets);
  merging.launch(stream, {}, {.block = kMergingThreads}, {.blocks = element_count(sets)},
                 arguments);
}

}  // namespace heddle::dnn
