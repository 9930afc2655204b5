// Batch and group norms.
#include <heddle/dnn/layers.h>

#include "base/fail.h"
#include "libs/checks.h"
#include "libs/dnn/norm/moments.h"
#include "libs/map.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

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

Moments new_moments(const Stream& stream, DType dtype, const Shape& sets) {
  const DType wide = libs::wide_dtype(dtype);
  return {libs::scratch(stream, wide, sets), libs::scratch(stream, wide, sets)};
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
  const Moments moments = new_moments(stream, x.dtype(), {x.size(0), groups});
  measure(stream, moments, libs::split_axis(x, 1, groups, x.size(1) / groups));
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
    moments = new_moments(stream, x.dtype(), {x.size(1)});
    measure(stream, moments, x.transpose(0, 1), running);
  }
  apply_moments(stream, out, x, x.size(1),
                {libs::with_axis(moments.mean, 0, x.size(0)),
                 libs::with_axis(moments.variance, 0, x.size(0))},
                affine);
}

}  // namespace heddle::dnn
