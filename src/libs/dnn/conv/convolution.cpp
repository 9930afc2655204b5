// Checks a convolution, and turns it into problems for a schedule.
#include <numeric>

#include "base/math.h"
#include "libs/checks.h"
#include "libs/dnn/conv/problem.h"
#include "libs/dnn/spatial.h"
#include "libs/schedule.h"
#include "libs/views.h"

namespace heddle::dnn {
namespace {

// A group with no more pairs of channels would leave a tile nearly empty.
constexpr std::int64_t kMostDirectPairs = 16;

/// With a number for each axis.
Convolution spelled_out(std::string_view name, const Shape& x, const Convolution& convolution) {
  const int axes = spatial_axes(name, x);
  return {for_each_axis(name, "stride", convolution.stride, axes, 1),
          for_each_axis(name, "padding", convolution.padding, axes, 0),
          for_each_axis(name, "dilation", convolution.dilation, axes, 1),
          convolution.groups,
          convolution.tf32,
          convolution.schedule};
}

Shape output_shape(std::string_view name, const Shape& x, const Shape& weight,
                   const Convolution& convolution) {
  const auto [stride, padding, dilation, groups, tf32, schedule] =
      spelled_out(name, x, convolution);
  HEDDLE_REQUIRE(weight.size() == x.size() && groups >= 1 && weight[0] % groups == 0 &&
                     x[1] % groups == 0 && weight[1] == x[1] / groups,
                 "{}: an input of shape {} and a weight of shape {} do not form {} groups", name,
                 to_string(x), to_string(weight), groups);
  spatial_axes(name, weight);
  Shape shape{x[0], weight[0]};
  for (std::size_t i = 0; i < stride.size(); ++i) {
    const std::int64_t padded = x[2 + i] + 2 * padding[i];
    const std::int64_t reach = (weight[2 + i] - 1) * dilation[i] + 1;
    HEDDLE_REQUIRE(
        weight[2 + i] >= 1 && reach <= padded && padded <= kLongestSide,
        "{}: a kernel that spans {} does not fit a padded side of {}, or that is past 2^30", name,
        reach, padded);
    shape.push_back((padded - reach) / stride[i] + 1);
  }
  return shape;
}

/// A checked call, with the views of `convolve`.
class ConvCall {
 public:
  ConvCall(std::string_view name, const Stream& stream, const View& image, const View& x,
           const View& weight, const Convolution& convolution)
      : stream_(stream), check_(name, stream) {
    check_.any_floats("the input", x, x.shape());
    check_.array("the weight", weight, weight.shape(), {x.dtype()});
    check_.array("the output", image, output_shape(name, x.shape(), weight.shape(), convolution),
                 {x.dtype()});
    for (const View* view : {&x, &image, &weight}) {
      const std::int64_t lines =
          element_count(libs::resized(view->shape(), view == &weight ? 0 : 1, 1));
      HEDDLE_REQUIRE(
          std::max({lines, view->size(1), view->size(0)}) < (view == &weight ? 1 << 26 : 1 << 30),
          "{}: the shape {} is past the limits of 2^30 pixels in a batch and 2^26 weights in a "
          "filter",
          name, to_string(view->shape()));
    }
    convolution_ = spelled_out(name, x.shape(), convolution);
    problem_ = {false,
                by_groups(x, 1),
                by_groups(image, 1),
                libs::moved_last(libs::split_axis(weight, 0, convolution.groups,
                                                  weight.size(0) / convolution.groups),
                                 2),
                {},
                convolution_.padding,
                convolution_.stride,
                convolution_.dilation};
    for (std::int64_t& origin : problem_.origin) origin = -origin;
    schedule_ = libs::choose_schedule(
        name, stream.device().target(), convolution.schedule, [&](Schedule) -> std::string {
          if (x.dtype() == DType::f32) return convolution.tf32 ? "" : "takes f32 only with `tf32`";
          return x.dtype() == DType::f64 ? "does not take f64" : "";
        });
    is_direct_ = libs::is_empty(x) || libs::is_empty(weight) ||
                 (convolution.schedule == Schedule::automatic &&
                  weight.size(1) * problem_.filters() <= kMostDirectPairs);
  }

  void forward(const View& bias) {
    problem_.bias = checked_bias(bias, problem_.image, problem_.x);
    run(prepared(problem_));
  }

  void weight_gradient() {
    check_.writable("the weight's gradient", problem_.weights, {&problem_.x, &problem_.image});
    problem_.sums_pixels = true;
    run(prepared(problem_));
  }

  /// The places of the input that are equal modulo the stride meet the same taps. So each such
  /// phase is a convolution of the output's gradient with a stride of 1, and nothing multiplies a
  /// gap.
  void transposed(const View& bias) {
    ConvProblem whole = problem_;
    std::swap(whole.x, whole.image);
    whole.weights = whole.weights.transpose(1, -1);
    whole.bias = checked_bias(bias, whole.image, whole.x);
    std::ranges::fill(whole.stride, 1);
    if (libs::is_empty(whole.image)) return;
    std::vector<ConvProblem> phases{prepared(whole)};
    std::int64_t all_phases = 1;
    for (int axis = 0; axis < whole.axes(); ++axis) {
      phases = split_phases(phases, axis);
      all_phases *= std::min(convolution_.stride[axis], whole.image.size(2 + axis));
    }
    // Where no tap reaches, there is only the bias.
    const AnyBuffer& memory = whole.image.buffer();
    if (std::ssize(phases) < all_phases && !bias.defined() &&
        memory.size() == element_count(whole.image.shape())) {
      stream_.zero(memory);
    } else if (std::ssize(phases) < all_phases) {
      for (View* view : {&whole.x, &whole.weights}) *view = view->narrow(view->rank() - 1, 0, 0);
      convolve_directly(stream_, whole);
    }
    for (const ConvProblem& phase : phases) run(phase);
  }

 private:
  /// [G, N, ..., C].
  View by_groups(const View& view, int axis) const {
    const std::int64_t groups = convolution_.groups;
    return libs::moved_last(
        libs::split_axis(view, axis, groups, view.size(axis) / groups).transpose(0, axis), 2);
  }

  View checked_bias(const View& bias, const View& out, const View& in) const {
    if (bias.defined()) check_.any_floats("the bias", bias, {out.size(0) * out.size(-1)});
    check_.writable("the result", out, {&in, &problem_.weights, &bias});
    return libs::split_axis(bias, 0, out.size(0), out.size(-1));
  }

  std::vector<ConvProblem> split_phases(const std::vector<ConvProblem>& problems, int axis) const {
    const std::int64_t stride = convolution_.stride[axis];
    const std::int64_t dilation = convolution_.dilation[axis];
    const std::int64_t period = stride / std::gcd(stride, dilation);
    const std::int64_t taps = problem_.weights.size(2 + axis);
    const std::int64_t side = problem_.x.size(2 + axis);
    std::vector<ConvProblem> phases;
    for (std::int64_t tap = 0; tap < std::min(taps, period); ++tap) {
      const std::int64_t reached = tap * dilation - convolution_.padding[axis];
      const std::int64_t first = (reached % stride + stride) % stride;
      if (first >= side) continue;
      for (ConvProblem phase : problems) {
        phase.image =
            libs::stepped(phase.image, 2 + axis, first, ceil_div(side - first, stride), stride);
        phase.weights =
            libs::stepped(phase.weights, 2 + axis, tap, ceil_div(taps - tap, period), period);
        phase.origin[axis] = (first - reached) / stride;
        phase.dilation[axis] = -dilation * period / stride;
        phases.push_back(std::move(phase));
      }
    }
    return phases;
  }

  ConvProblem prepared(ConvProblem problem) const {
    if (!is_direct_) problem.x = with_whole_rows(stream_, problem.x);
    return problem;
  }

  void run(const ConvProblem& problem) const {
    if (is_direct_) return convolve_directly(stream_, problem);
    if (schedule_ != Schedule::plain) return convolve_on_tensor_cores(stream_, problem, schedule_);
    const bool serial = stream_.device().target().has(Feature::serial_blocks);
    (serial ? convolve_on_cpu : convolve_plain)(stream_, problem);
  }

  const Stream& stream_;
  libs::Checks check_;
  Convolution convolution_;
  ConvProblem problem_{};
  Schedule schedule_;
  bool is_direct_;
};

}  // namespace

Shape convolved_shape(const Shape& x, const Shape& weight, const Convolution& convolution) {
  return output_shape("convolution", x, weight, convolution);
}

void convolve(const Stream& stream, const View& out, const View& x, const View& weight,
              const View& bias, const Convolution& convolution) {
  ConvCall("convolve", stream, out, x, weight, convolution).forward(bias);
}

void convolve_transposed(const Stream& stream, const View& out, const View& x, const View& weight,
                         const View& bias, const Convolution& convolution) {
  ConvCall("convolve_transposed", stream, x, out, weight, convolution).transposed(bias);
}

void convolution_weight_gradient(const Stream& stream, const View& weight_gradient, const View& x,
                                 const View& out_gradient, const Convolution& convolution) {
  ConvCall("convolution_weight_gradient", stream, out_gradient, x, weight_gradient, convolution)
      .weight_gradient();
}

}  // namespace heddle::dnn
