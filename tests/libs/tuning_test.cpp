#include <heddle/runtime/autotune.h>

#include "libs/flash.h"
#include "libs/products.h"
#include "libs/tuned.h"
#include "support/tampering.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

class Tuned : public TuningTest<FlashTest<ProductTest>> {
 protected:
  /// The one that takes aligned bf16.
  std::string schedule() const {
    if (device().target().has(Feature::serial_blocks)) return "gemm_cpu";
    return "gemm_" + std::string(to_string(schedules()[0]));
  }
};

TEST_P(Tuned, EveryProductIsRight) {
  for (const Schedule each : schedules()) {
    const blas::Options options{.schedule = each};
    // Ragged on every side, with an odd number of Hopper's tile rows.
    with_each_candidate([&] { add_in_place(270, 264, 24, options); });
    // Deep enough for several slabs and for a pipeline to wrap, with stores of single pairs.
    with_each_candidate([&] { check({f16, 24, 40, 600, transposed, dense, dense, f32}, options); });
    if (!runs()) break;
  }
  // Wide enough that the panels' size matters.
  if (schedule() == "gemm_cpu") with_each_candidate([&] { check({bf16, 6, 17000, 8}); });
  expect_all_have_run();
}

TEST_P(Tuned, EveryGatedProductIsRight) {
  if (schedule() != "gemm_hopper") GTEST_SKIP() << "the others gate in a kernel apart";
  // Whole pieces, and then rows of an odd length.
  for (const auto& [m, half, dtype] : {std::tuple{140, 200, bf16}, {9, 45, bf16}, {9, 45, f32}}) {
    const std::int64_t k = m > 9 ? 72 : 520;
    const Array a = random(bf16, {m, k});
    const Array b = random(bf16, {k, 2 * half}, transposed, 4 / std::sqrt(k));
    const Array bias = random(bf16, {2 * half});
    const std::vector<double> sums = product(a.values, b, m);
    std::vector<double> expected;
    for (int i = 0; i < m * half; ++i) {
      const int left = i + i / half * half;
      const double gate = sums[left] + bias.values[i % half];
      const double up = sums[left + half] + bias.values[i % half + half];
      expected.push_back(gate / (1 + std::exp(-gate)) * up);
    }
    with_each_candidate([&, rows = m, columns = half, type = dtype] {
      const View out = poisoned(type, {rows, columns});
      blas::gemm(stream(), out, a.view, b.view, {.bias = bias.view, .swiglu = true},
                 {.schedule = Schedule::hopper, .splits = 1});
      expect_close(out, expected);
    });
  }
  expect_all_others_have_run();
}

TEST_P(Tuned, EveryQuantizedProductIsRight) {
  if (tensor_core_schedules().empty()) GTEST_SKIP() << "they run on the other products' kernels";
  for (const auto& [m, asked] :
       {std::pair{5, Schedule::automatic}, {40, Schedule::automatic}, {20, Schedule::general}})
    with_each_candidate([&] {
      check_quantized(blas::Format::int4, bf16, {m, 150, 640}, 128, {.schedule = asked});
    });
  expect_all_have_run();
}

TEST_P(Tuned, EveryAttentionIsRight) {
  if (!runs()) GTEST_SKIP() << "the defaults' compilations stand for these";
  for (const Schedule each : schedules()) {
    for (const std::int64_t size : {32, 128}) {
      if (each == Schedule::plain && size > 32) continue;
      with_each_candidate(
          [&] { attend({bf16, 130, 110, size, {.causal = true, .schedule = each}}); });
    }
  }
  EXPECT_THAT(has_run, testing::Contains(testing::Pair(testing::_, true)));
}

TEST_P(Tuned, EveryCutOfAPagedContextIsRight) {
  if (!runs()) GTEST_SKIP() << "they differ only in their launches";
  // A query of zeros takes the mean of the values.
  const Array cache = random(f32, {1, 2, 8192, 8});
  std::vector<double> mean(8);
  for (std::int64_t i = 0; i < 6000 * 8; ++i) mean[i % 8] += cache.at({0, 1, i / 8, i % 8}) / 6000;
  const dnn::PagedKeys keys{cache.view, make(i32, {1, 1}, {0}).view, make(i32, {1}, {0}).view,
                            make(i32, {1}, {5999}).view};
  with_each_candidate([&] {
    const View out = poisoned(f32, {1, 1, 8});
    dnn::paged_attention(stream(), out, make(f32, {1, 1, 8}, std::vector<double>(8)).view, keys);
    expect_close(out, mean);
  });
  expect_all_have_run();
}

TEST_P(Tuned, ExploringAddsAResidualOnceAndRejectsNoCandidate) {
  if (!runs()) GTEST_SKIP() << "it only compiles";
  const auto work = [&] { add_in_place(20, 72, 136); };
  with_each_candidate(work);  // So that the kernels come from the user's cache.
  const autotune::Report decision =
      explored(work, {.warm_ups = 0, .pairs = 3, .budget_seconds = 1e9}).at(0);
  EXPECT_EQ(decision.operation, schedule());
  EXPECT_GT(decision.trials[0].pairs, 0) << decision.text();
  for (const autotune::Trial& trial : decision.trials)
    EXPECT_TRUE(trial.pairs > 0 || trial.verdict == autotune::Verdict::unsuited) << decision.text();
}

TEST_P(Tuned, OnlyADecisionChangesTheKernelAndItServesSimilarRows) {
  const auto compiled = std::make_shared<int>(0);
  use(tampering_device(device(), [=](const ir::Kernel&) { ++*compiled; }));
  autotune::set_mode(autotune::Mode::off);
  add_in_place(20, 72, 136);
  const autotune::Report decision =
      explored([&] { add_in_place(20, 72, 136); }, {.max_candidates = 0}).at(0);
  add_in_place(20, 72, 136);
  EXPECT_EQ(*compiled, 1);
  impose(decision, std::ranges::find(decision.trials, autotune::Verdict::not_tried,
                                     &autotune::Trial::verdict) -
                       decision.trials.begin());
  add_in_place(33, 72, 136);
  add_in_place(20, 80, 136);
  EXPECT_EQ(*compiled, 1);
  add_in_place(31, 72, 136);
  EXPECT_EQ(*compiled, 2);
}

HEDDLE_LIBRARY_TESTS(Tuned);

}  // namespace
}  // namespace heddle::test
