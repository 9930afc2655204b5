#include <heddle/runtime/autotune.h>

#include <map>

#include "libs/harness.h"
#include "support/files.h"
#include "support/tampering.h"

namespace heddle::test {
namespace {

using enum DType;
using enum Layout;

std::vector<double> product(const std::vector<double>& a, const Array& b, std::int64_t m) {
  const std::int64_t k = b.view.size(0);
  const std::int64_t n = b.view.size(1);
  std::vector<double> sums(m * n);
  for (std::int64_t i = 0; i < m; ++i) {
    for (std::int64_t p = 0; p < k; ++p) {
      const double x = a[i * k + p];
      const double* row = b.values.data() + p * n;
      double* out = sums.data() + i * n;
      for (std::int64_t j = 0; j < n; ++j) out[j] += x * row[j];
    }
  }
  return sums;
}

std::vector<double> normalized(const Array& a, const Array& weight, double epsilon) {
  const std::int64_t k = a.view.size(1);
  std::vector<double> result = a.values;
  for (std::int64_t i = 0; i < a.view.size(0); ++i) {
    double squares = 0;
    for (std::int64_t p = 0; p < k; ++p) squares += a.at({i, p}) * a.at({i, p});
    for (std::int64_t p = 0; p < k; ++p)
      result[i * k + p] *= weight.values[p] / std::sqrt(squares / static_cast<double>(k) + epsilon);
  }
  return result;
}

class Gemm : public LibraryTest {
 protected:
  struct Case {
    DType dtype;
    std::int64_t m, n, k;
    Layout a = dense;
    Layout b = transposed;
    Layout out = dense;
    std::optional<DType> out_dtype;
  };

  void check(const Case& c) {
    SCOPED_TRACE(std::string(to_string(c.dtype)) + to_string(Shape{c.m, c.n, c.k}));
    const Array a = random(c.dtype, {c.m, c.k}, c.a);
    const Array b = random(c.dtype, {c.k, c.n}, c.b);
    const View out = poisoned(c.out_dtype.value_or(c.dtype), {c.m, c.n}, c.out);
    blas::gemm(stream(), out, a.view, b.view);
    if (runs()) expect_close(out, product(a.values, b, c.m));
  }

  void add_in_place(std::int64_t m, std::int64_t n, std::int64_t k) {
    const Array a = random(bf16, {m, k});
    const Array b = random(bf16, {k, n}, transposed);
    const Array bias = random(f32, {n});
    const Array residual = random(bf16, {m, n});
    blas::gemm(stream(), residual.view, a.view, b.view,
               {.alpha = 0.5F, .bias = bias.view, .residual = residual.view});
    if (!runs()) return;
    std::vector<double> expected = product(a.values, b, m);
    for (std::int64_t i = 0; i < m * n; ++i)
      expected[i] = 0.5 * expected[i] + bias.values[i % n] + residual.values[i];
    expect_close(residual.view, expected);
  }
};

TEST_P(Gemm, TakesEveryLayout) {
  for (const Layout a : {dense, transposed}) {
    for (const Layout b : {dense, transposed}) check({bf16, 136, 72, 200, a, b});
  }
  check({f16, 67, 131, 45, padded, padded, padded});
  check({f32, 70, 90, 33, dense, dense, transposed});
  check({f16, 40, 77, 64, dense, transposed, padded, f32});
}

// Enough tiles for each width, for clusters, and for a resident block to take several.
TEST_P(Gemm, TakesManyTiles) {
  check({bf16, 500, large(4100, 760), 72});
  check({f16, 2200, large(3800, 200), 8, dense, dense});
  check({bf16, large(1024, 256), large(4096, 512), 16, transposed, transposed, dense, f32});
  check({bf16, 130, 40, 1000});
}

TEST_P(Gemm, TakesAFewRows) {
  for (const std::int64_t k : {8, 576, 2048, 14336, 20000}) check({bf16, 1, 37, k});
  check({f16, 3, 300, 1536, dense, transposed, dense, f32});
  check({f32, 4, 50, 577, transposed});
  check({bf16, 2, 9, 64, padded});
  check({f32, 1, 70, 33, dense, dense});
}

TEST_P(Gemm, TakesEmptySizes) {
  check({f32, 0, 5, 3});
  check({f32, 5, 0, 3});
  check({f32, 2, 5, 0});
  check({bf16, 16, 16, 0});
}

TEST_P(Gemm, ScalesAndAddsABiasAndAResidualInPlace) {
  add_in_place(1, 88, 40);
  add_in_place(3, 88, 40);
  add_in_place(150, large(8456, 1032), 40);
}

TEST_P(Gemm, NormalizesAndGates) {
  for (const auto& [dtype, m, k] :
       {std::tuple{f32, 1, 96}, {bf16, 2, 4096}, {f16, 1, 9000}, {f32, 21, 96}}) {
    constexpr std::int64_t kHalf = 45;
    const Array a = random(dtype, {m, k});
    const Array b = random(dtype, {k, 2 * kHalf}, transposed, 4 / std::sqrt(k));
    const Array weight = random(dtype, {k});
    const View out = poisoned(dtype, {m, kHalf});
    blas::gemm(stream(), out, a.view, b.view,
               {.norm_weight = weight.view, .norm_epsilon = 0.01F, .swiglu = true});
    const std::vector<double> sums = product(normalized(a, weight, 0.01), b, m);
    std::vector<double> expected;
    for (std::int64_t i = 0; i < m * kHalf; ++i) {
      const double gate = sums[i + i / kHalf * kHalf];
      expected.push_back(gate / (1 + std::exp(-gate)) * sums[i + i / kHalf * kHalf + kHalf]);
    }
    expect_close(out, expected);
  }
}

TEST_P(Gemm, TurnsHeadsAndAppendsThemToACache) {
  // Three heads of queries, then one of keys and one of values.
  constexpr std::int64_t kSize = 12;
  constexpr std::int64_t kN = 5 * kSize;
  for (const std::int64_t m : {1, 4, 7}) {
    const Array a = random(f32, {m, 64});
    const Array b = random(f32, {64, kN}, transposed);
    const Array bias = random(f32, {kN});
    const Array angles = random(f32, {m, kSize});
    Array cache = random(f32, {3, 2, 4, kSize});
    std::vector<double> places{9, -1, 0, 12, 3, 4, 11};
    places.resize(m);
    const View out = poisoned(f32, {m, 3 * kSize});
    blas::gemm(
        stream(), out, a.view, b.view,
        {.bias = bias.view, .heads = {angles.view, 4, cache.view, make(i32, {m}, places).view}});

    std::vector<double> sums = product(a.values, b, m);
    for (std::int64_t i = 0; i < m * kN; ++i) sums[i] += bias.values[i % kN];
    std::vector<double> expected;
    for (std::int64_t row = 0; row < m; ++row) {
      for (std::int64_t column = 0; column < kN; ++column) {
        const std::int64_t head = column / kSize;
        const std::int64_t d = column % kSize;
        const double* own = &sums[row * kN + column];
        const double partner = d < kSize / 2 ? -own[kSize / 2] : own[-kSize / 2];
        const double turned = *own * angles.at({row, d % (kSize / 2)}) +
                              partner * angles.at({row, d % (kSize / 2) + kSize / 2});
        const auto slot = static_cast<std::int64_t>(places[row]);
        if (head < 3) {
          expected.push_back(turned);
        } else if (slot >= 0 && slot < 12) {
          cache.values[((slot / 4 * 2 + head - 3) * 4 + slot % 4) * kSize + d] =
              head == 3 ? turned : *own;
        }
      }
    }
    expect_close(out, expected);
    expect_close(cache.view, cache.values);
  }
}

TEST_P(Gemm, CompilesNothingForNewSizesOfOneClass) {
  check({bf16, 24, 64, 64});
  const KernelStats before = device().kernel_stats();
  check({bf16, 100, 200, 128});
  EXPECT_EQ(device().kernel_stats().compiled + device().kernel_stats().from_disk,
            before.compiled + before.from_disk);
}

TEST_P(Gemm, NamesWhatIsWrong) {
  const View a = random(f32, {4, 4}).view;
  const View out = poisoned(f32, {4, 4});
  const auto fails = [&](const View& to, const View& b, const blas::Fusion& fusion,
                         const char* message) {
    EXPECT_THAT([&] { blas::gemm(stream(), to, a, b, fusion); }, fails_with(message));
  };
  fails(out, random(f32, {5, 4}).view, {}, "the inner sizes 4 and 5 differ");
  fails(out, random(i32, {4, 4}).view, {}, "b holds i32, and must hold f32 or f16 or bf16");
  fails(out, a, {.swiglu = true}, "the output has shape [4, 4], and must have [4, 2]");
  fails(a, out, {}, "the output overlaps an input");
  const Device other(stream().device().name() == "cpu" ? "check" : "cpu");
  fails(out, View(other.allocate<float>(16), {4, 4}), {},
        ("b is on " + other.name() + " but the stream is on " + stream().device().name()).c_str());
  fails(out, a, {.residual = out.transpose(0, 1)}, "the output overlaps an input");
  fails(View(out.buffer(), {4, 4}, {0, 1}), a, {}, "overlap one another");
}

HEDDLE_LIBRARY_TESTS(Gemm);

class TunedGemm : public Gemm {
 protected:
  ~TunedGemm() override { autotune::reset(); }

  /// The decision that exploring `work` makes. It stays out of the user's cache.
  static autotune::Report explored(const std::function<void()>& work,
                                   const autotune::Policy& policy) {
    const TemporaryFolder cache;
    const ScopedVariable root("HEDDLE_CACHE_DIR", cache.path());
    const ScopedVariable no_file("HEDDLE_TUNING_FILE", std::nullopt);
    autotune::reset();
    autotune::set_policy(policy);
    autotune::set_mode(autotune::Mode::explore);
    work();
    autotune::set_mode(autotune::Mode::cached);
    return autotune::reports().at(0);
  }

  static void impose(autotune::Report decision, std::size_t candidate) {
    decision.winner = decision.trials[candidate].candidate.name;
    decision.trials[candidate].verdict = autotune::Verdict::won;
    const TemporaryFolder folder;
    autotune::save(folder.path("decision.json"), {decision});
    autotune::load(folder.path("decision.json"));
  }

  /// Runs `work` untuned, and then with each candidate that suits it as the winner.
  void with_each_candidate(const std::function<void()>& work) {
    autotune::set_mode(autotune::Mode::off);
    work();
    const autotune::Report decision = explored(work, {.max_candidates = 0});
    for (std::size_t i = 1; i < decision.trials.size(); ++i) {
      const std::string& name = decision.trials[i].candidate.name;
      if (decision.operation == schedule()) has_run.try_emplace(name, false);
      if (decision.trials[i].verdict == autotune::Verdict::unsuited) continue;
      SCOPED_TRACE(decision.operation + " " + name);
      impose(decision, i);
      work();
      has_run[name] = true;
    }
  }

  /// The one that takes aligned bf16.
  std::string schedule() const {
    const Target& target = device().target();
    if (target.has(Feature::serial_blocks)) return "gemm_cpu";
    return target.has(Feature::warpgroup_matrix) ? "gemm_hopper" : "gemm_general";
  }

  std::map<std::string, bool> has_run;
};

TEST_P(TunedGemm, EveryCandidateIsRight) {
  // Ragged on every side, with an odd number of Hopper's tile rows.
  with_each_candidate([&] { add_in_place(270, 264, 24); });
  // Deep enough for several slabs and for a pipeline to wrap, with stores of single pairs.
  with_each_candidate([&] { check({f16, 24, 40, 600, transposed, dense, dense, f32}); });
  // Wide enough that the panels' size matters, and that Hopper's default is not its narrowest tile.
  with_each_candidate([&] { check({bf16, 6, 17000, 8}); });
  EXPECT_THAT(has_run, testing::SizeIs(testing::Ge(3)));
  // Which ones differ from the default on `cpu` depends on the host's cores and caches.
  if (GetParam() != "cpu") {
    EXPECT_THAT(has_run, testing::Each(testing::Pair(testing::_, true)));
  }
}

TEST_P(TunedGemm, ExploringAddsAResidualOnceAndRejectsNoCandidate) {
  if (!runs()) GTEST_SKIP() << "it only compiles";
  const auto work = [&] { add_in_place(20, 72, 136); };
  with_each_candidate(work);  // So that the kernels come from the user's cache.
  const autotune::Report decision =
      explored(work, {.warm_ups = 0, .pairs = 3, .budget_seconds = 1e9});
  EXPECT_EQ(decision.operation, schedule());
  EXPECT_GT(decision.trials[0].pairs, 0) << decision.text();
  for (const autotune::Trial& trial : decision.trials)
    EXPECT_TRUE(trial.pairs > 0 || trial.verdict == autotune::Verdict::unsuited) << decision.text();
}

TEST_P(TunedGemm, OnlyADecisionChangesTheKernelAndItServesSimilarRows) {
  const auto compiled = std::make_shared<int>(0);
  use(tampering_device(device(), [=](const ir::Kernel&) { ++*compiled; }));
  autotune::set_mode(autotune::Mode::off);
  add_in_place(20, 72, 136);
  const autotune::Report decision =
      explored([&] { add_in_place(20, 72, 136); }, {.max_candidates = 0});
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

HEDDLE_LIBRARY_TESTS(TunedGemm);

}  // namespace
}  // namespace heddle::test
