#include "libs/tuned.h"

namespace heddle::test {
namespace {

using enum DType;

class Convolutions : public TuningTest<> {
 protected:
  struct Case {
    Array x;
    Array weight;
    Array gradient;
    dnn::Convolution options;
    Layout result_layout;
    std::vector<double> out;
    std::vector<double> x_gradient;
    std::vector<double> weight_gradient;
  };

  /// Of two axes, with each result by its definition.
  Case make_case(DType dtype, const Shape& x, const Shape& weight, const dnn::Convolution& options,
                 Layout layout = Layout::dense) {
    const Shape out = dnn::convolved_shape(x, weight, options);
    // Values for tf32 are ones that it holds.
    const auto factor = [&](const Shape& shape) {
      return make(dtype, shape, random(options.tf32 ? f16 : dtype, shape).values, layout);
    };
    Case c{factor(x), factor(weight), factor(out), options,
           layout == Layout::channels_last ? layout : Layout::dense};
    c.out.resize(element_count(out));
    c.x_gradient.resize(element_count(x));
    c.weight_gradient.resize(element_count(weight));
    const std::int64_t filter = element_count(weight) / weight[0];
    for (std::int64_t i = 0; i < element_count(out) && runs(); ++i) {
      const std::int64_t k = i / (out[2] * out[3]) % out[1];
      const std::int64_t first =
          i / (out[1] * out[2] * out[3]) * x[1] + k / (out[1] / options.groups) * weight[1];
      for (std::int64_t j = 0; j < filter; ++j) {
        const std::int64_t row = i / out[3] % out[2] * options.stride.front() +
                                 j / weight[3] % weight[2] * options.dilation[0] -
                                 options.padding[0];
        const std::int64_t column = i % out[3] * options.stride.back() +
                                    j % weight[3] * options.dilation[0] - options.padding[0];
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
        const std::int64_t place =
            ((first + j / (weight[2] * weight[3])) * x[2] + row) * x[3] + column;
        c.out[i] += c.x.values[place] * c.weight.values[k * filter + j];
        c.x_gradient[place] += c.gradient.values[i] * c.weight.values[k * filter + j];
        c.weight_gradient[k * filter + j] += c.gradient.values[i] * c.x.values[place];
      }
    }
    return c;
  }

  View result_like(const Case& c, const Array& model) const {
    return poisoned(model.view.dtype(), model.view.shape(), c.result_layout);
  }
  void check_forward(const Case& c) const {
    const View out = result_like(c, c.gradient);
    dnn::convolve(stream(), out, c.x.view, c.weight.view, {}, c.options);
    expect_close(out, c.out);
  }
  void check_weight_gradient(const Case& c) const {
    const View out = result_like(c, c.weight);
    dnn::convolution_weight_gradient(stream(), out, c.x.view, c.gradient.view, c.options);
    expect_close(out, c.weight_gradient);
  }
  void check_transposed(const Case& c) const {
    const View out = result_like(c, c.x);
    dnn::convolve_transposed(stream(), out, c.gradient.view, c.weight.view, {}, c.options);
    expect_close(out, c.x_gradient);
  }
  void check(const Case& c) const {
    check_forward(c);
    check_weight_gradient(c);
    check_transposed(c);
  }
};

TEST_P(Convolutions, MatchTheirDefinitionOnEverySchedule) {
  for (const Schedule schedule : schedules())
    check(make_case(schedule == Schedule::plain ? f32 : bf16, {2, 26, 19, 17}, {70, 13, 3, 3},
                    {{2, 1}, {2}, {2}, 2, false, schedule}, Layout::padded));
  for (const std::int64_t stride : {1, 2})
    check(make_case(f16, {2, 8, 5, 11}, {8, 1, 3, 3}, {{stride}, {1}, {1}, 8},
                    Layout::channels_last));
  check(make_case(f32, {2, 3, 9, 20}, {6, 1, 2, 3}, {{3}, {1}, {1}, 3}));
}

TEST_P(Convolutions, TakeF32AsTf32OnTheTensorCores) {
  for (const Schedule schedule : tensor_core_schedules()) {
    check(make_case(f32, {2, 26, 19, 17}, {70, 13, 3, 3}, {{2, 1}, {2}, {2}, 2, true, schedule},
                    Layout::padded));
    check(make_case(f32, {3, 36, 9, 10}, {72, 36, 3, 2}, {{1}, {1}, {1}, 1, true, schedule},
                    Layout::channels_last));
  }
}

TEST_P(Convolutions, AreRightWithEveryShapeOfBox) {
  if (std::ranges::count(schedules(), Schedule::hopper) == 0) GTEST_SKIP() << "it needs Hopper";
  // Groups, a halo of 4 lines, and phases of a stride; and no halo, with channels first.
  for (const Case& c :
       {make_case(bf16, {3, 48, 9, 5}, {16, 24, 3, 2}, {{1}, {3}, {2}, 2}, Layout::channels_last),
        make_case(f16, {2, 72, 8, 9}, {8, 72, 3, 4}, {{2}, {1}}, Layout::channels_last),
        make_case(f16, {large(200, 30), 20, 7, 7}, {132, 20, 1, 1}, {})}) {
    with_each_candidate([&] { check_forward(c); }, "boxes_2x112");
    with_each_candidate([&] { check_transposed(c); }, "boxes_112");
  }
  // Parts of several boxes, the last of them short of images; a single part; and groups with fewer
  // taps.
  for (const Case& c :
       {make_case(bf16, {large(100, 21), 72, 7, 6}, {8, 72, 3, 3}, {{1}, {1}},
                  Layout::channels_last),
        make_case(f16, {2, 8, 14, 2}, {8, 8, 3, 1}, {{1}, {1}}, Layout::channels_last),
        make_case(f16, {3, 26, 15, 5}, {140, 13, 2, 2}, {{1}, {0}, {1}, 2}, Layout::padded)})
    with_each_candidate([&] { check_weight_gradient(c); }, "boxes_of_112");
  expect_all_have_run();
}

TEST_P(Convolutions, AreRightWithEveryCandidate) {
  if (GetParam() == "gpu_schedules" || GetParam().starts_with("webgpu"))
    GTEST_SKIP() << "check:1 runs the same candidates";
  for (const Schedule schedule : runs() ? schedules() : std::vector{schedules()[0]}) {
    const Case c = make_case(f16, {1, 40, 16, 16}, {72, 40, 3, 3},
                             {.padding = {1}, .schedule = schedule}, Layout::channels_last);
    with_each_candidate([&] { check_forward(c); });
    if (runs()) with_each_candidate([&] { check_weight_gradient(c); });
  }
  expect_all_others_have_run(static_cast<int>(schedules().size()));
}

TEST_P(Convolutions, AverageAndResampleWindows) {
  const View x = make(f32, {1, 1, 4}, {1, 3, 5, 9}, Layout::padded).view;
  const View half = poisoned(f32, {1, 1, 2});
  const View whole = poisoned(f32, {1, 1, 4});
  dnn::avg_pool(stream(), half, x, {{2}});
  expect_close(half, {2, 7});
  dnn::avg_pool_backward(stream(), whole, half, {{2}});
  expect_close(whole, {1, 1, 3.5, 3.5});
  dnn::interpolate(stream(), whole, half, {dnn::Interpolation::linear});
  expect_close(whole, {2, 3.25, 5.75, 7});
  dnn::interpolate_backward(stream(), half, x, {dnn::Interpolation::linear});
  expect_close(half, {4.5, 13.5});
}

TEST_P(Convolutions, RefuseWhatDoesNotFit) {
  const View x = poisoned(f32, {1, 2, 4});
  const View weight = poisoned(f32, {2, 2, 1});
  EXPECT_THAT([&] { dnn::convolve(stream(), x, x, weight); }, fails_with<ValueError>("overlaps"));
  EXPECT_THAT([&] { dnn::convolve(stream(), poisoned(f32, {1, 2, 3}), x, weight); },
              fails_with<ValueError>("must have [1, 2, 4]"));
  EXPECT_THROW(dnn::convolve(stream(), poisoned(f32, x.shape()), x, weight, {},
                             {.schedule = Schedule::general}),
               UnsupportedError);
}

HEDDLE_LIBRARY_TESTS(Convolutions);

}  // namespace
}  // namespace heddle::test
