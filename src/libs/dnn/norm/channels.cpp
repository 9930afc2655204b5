// Batch and group norms, in three steps: the moments of short stretches, their merging, and the
// result. Both see `x` as [sets, A, B, ...], where each set has one mean and one variance.
#include <heddle/dnn/layers.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/dnn/norm/summary.h"
#include "libs/map.h"
#include "libs/nest.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kStretchLength = 64;
constexpr int kMergingThreads = 256;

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
  const Summary own = Summary::around(origin, sum, squares, count);
  out.store({0}, own.centre);
  out.store({1}, own.spread);
  out.store({2}, count);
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
    inputs.array("mean").select(set).store({}, whole.centre);
    inputs.array("variance").select(set).store({}, whole.spread / whole.count);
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

/// Its arrays all have the shape [N, groups, channels, ...], or as much of that as they need.
void trace_channels(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const Value epsilon = inputs.scalar("epsilon");
  const auto load = [&](std::string_view name, std::size_t first, std::size_t axes) {
    return cast(libs::load_at(inputs.array(name), std::span(at).subspan(first, axes)),
                epsilon.dtype());
  };
  Variable result =
      (load("x", 0, at.size()) - load("mean", 0, 2)) * rsqrt(load("variance", 0, 2) + epsilon);
  if (inputs.has("weight")) result *= load("weight", 1, 2);
  if (inputs.has("bias")) result += load("bias", 1, 2);
  inputs.array("out").select(at).store({}, result);
}

struct Moments {
  View mean;
  View variance;
};

/// Of each set, which the first `axes` of `x` name.
Moments measure(const Stream& stream, const View& x, int axes, const RunningStatistics& running) {
  static libs::Map summarize("channel_stretches", trace_stretches);
  static libs::Family<> merging("channel_moments", trace_merging);
  const Shape sets(x.shape().begin(), x.shape().begin() + axes);
  // The members' axes in their order in memory, and then as few as will do.
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin() + axes, order.end(),
                   [&](int a, int b) { return x.stride(a) > x.stride(b); });
  View members = libs::permuted(x, order);
  for (int i = 0; i < axes; ++i) members = libs::moved_last(members, 0);
  libs::merge_axes({&members}, axes);
  for (int i = axes; i < members.rank(); ++i) members = libs::moved_last(members, 0);

  const Shape inner(members.shape().begin() + axes, members.shape().end());
  const std::int64_t length = element_count(inner);
  Shape shape = sets;
  shape.push_back(ceil_div(length, kStretchLength));
  Shape stored = shape;
  stored.push_back(3);
  const DType wide = libs::wide_dtype(x.dtype());
  const View summaries = libs::scratch(stream, wide, stored);
  libs::Arguments arguments;
  arguments.scalar("stretches", libs::counter_for(length), shape.back());
  libs::Arguments first = arguments;
  first.out("summaries", summaries)
      .in("x", members)
      .scalar("length", libs::counter_for(length), length);
  libs::bind_shape(first, "members", inner);
  summarize.launch(stream, shape, first, {std::min(libs::fastest_axis(members), axes)});

  Moments moments{libs::scratch(stream, wide, sets), libs::scratch(stream, wide, sets)};
  arguments.in("summaries", summaries).out("mean", moments.mean).out("variance", moments.variance);
  arguments.out("running_mean", running.mean).out("running_variance", running.variance);
  libs::bind_shape(arguments.scalar("momentum", wide, running.momentum), "sets", sets);
  merging.launch(stream, {}, {.block = kMergingThreads}, {.blocks = element_count(sets)},
                 arguments);
  return moments;
}

void apply_moments(const Stream& stream, const View& out, const View& x, std::int64_t groups,
                   const Moments& moments, const Affine& affine) {
  static libs::Map apply("normalize_channels", trace_channels);
  const std::int64_t each = x.size(1) / groups;
  const View results = libs::split_axis(out, 1, groups, each);
  libs::Arguments arguments;
  arguments.out("out", results).in("x", libs::split_axis(x, 1, groups, each));
  arguments.in("mean", moments.mean).in("variance", moments.variance);
  arguments.in("weight", libs::split_axis(affine.weight, 0, groups, each));
  arguments.in("bias", libs::split_axis(affine.bias, 0, groups, each));
  arguments.scalar("epsilon", libs::wide_dtype(x.dtype()), affine.epsilon);
  apply.launch(stream, results.shape(), arguments, {libs::fastest_axis(results)});
}

void check_channels(const libs::Checks& check, const View& out, const View& x,
                    const Affine& affine) {
  check.any_floats("x", x, x.shape());
  check.axis(x, 1);
  check.any_floats("the output", out, x.shape());
  if (affine.weight.defined()) check.any_floats("the weight", affine.weight, {x.size(1)});
  if (affine.bias.defined()) check.any_floats("the bias", affine.bias, {x.size(1)});
  check.writable("the output", out, {&affine.weight, &affine.bias}, x);
}

}  // namespace

void group_norm(const Stream& stream, const View& out, const View& x, std::int64_t groups,
                const Affine& affine) {
  check_channels({"group_norm", stream}, out, x, affine);
  HEDDLE_REQUIRE(groups > 0 && x.size(1) % groups == 0,
                 "group_norm: {} channels do not form {} equal groups", x.size(1), groups);
  if (libs::is_empty(x)) return;
  const Moments moments =
      measure(stream, libs::split_axis(x, 1, groups, x.size(1) / groups), 2, {});
  apply_moments(stream, out, x, groups, moments, affine);
}

void batch_norm(const Stream& stream, const View& out, const View& x,
                const RunningStatistics& running, const Affine& affine) {
  const libs::Checks check("batch_norm", stream);
  check_channels(check, out, x, affine);
  if (!running.training || running.mean.defined() || running.variance.defined()) {
    check.any_floats("the running mean", running.mean, {x.size(1)});
    check.any_floats("the running variance", running.variance, {x.size(1)});
    check.writable("the output", out, {&running.mean, &running.variance}, x);
  }
  if (libs::is_empty(x)) return;
  Moments moments{running.mean, running.variance};
  if (running.training) {
    HEDDLE_REQUIRE(element_count(x.shape()) > x.size(1),
                   "batch_norm: training needs several values of each channel, and the shape is {}",
                   to_string(x.shape()));
    check.writable("the running mean", running.mean,
                   {&x, &running.variance, &affine.weight, &affine.bias});
    check.writable("the running variance", running.variance, {&x, &affine.weight, &affine.bias});
    moments = measure(stream, x.transpose(0, 1), 1, running);
  }
  apply_moments(stream, out, x, x.size(1),
                {libs::with_axis(moments.mean, 0, x.size(0)),
                 libs::with_axis(moments.variance, 0, x.size(0))},
                affine);
}

}  // namespace heddle::dnn
