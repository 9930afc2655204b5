// Which accesses become aligned vectors, and that results stay the same.
#include <gmock/gmock.h>

#include "ir/count.h"
#include "kernel/common.h"

namespace heddle::kernel {
namespace {

using test::count;
using testing::HasSubstr;
using Body = std::function<void(Val<int>, In<int>, InOut<int>)>;

std::string text_of(const Body& body, const Target& target = {.subgroup_size = 32}) {
  return Kernel{"k", [&](Val<int> n, In<int> x, InOut<int> y) { body(n, x, y); }}.ir(target);
}

/// Stores the sum of `x` at `base` plus each offset.
Body sum_at(const std::function<Value(Val<int>)>& base, const std::vector<int>& offsets) {
  return [=](Val<int> n, In<int> x, InOut<int> y) {
    Var<int> sum = 0;
    for (const int offset : offsets) sum += x[base(n) + offset];
    y[n] = sum;
  };
}

Value times_four(Val<int>) { return 4 * global_index(); }

int loads(const Body& body) { return count(text_of(body), "= load"); }

TEST(Widening, MarksVectorsAtKnownMultiples) {
  const auto marked = [](const std::function<Value(Val<int>)>& index) {
    const auto copy = [&](bool aligned) {
      return text_of([&](Val<int> n, In<int> x, InOut<int> y) {
        y[0] = reduce_lanes(x.load<4>(index(n), {.aligned = aligned}));
      });
    };
    return copy(false) == copy(true);
  };
  EXPECT_TRUE(marked(times_four));
  EXPECT_TRUE(marked([](Val<int> n) { return (n << 3) + (thread_index() & ~3) - 12; }));
  EXPECT_TRUE(marked([](Val<int> n) { return n / 4 * 4; }));
  EXPECT_FALSE(marked([](Val<int> n) { return n * 2; }));
  EXPECT_FALSE(marked([](Val<int> n) { return n * 4 + 2; }));
  EXPECT_FALSE(marked([](Val<int> n) { return select(n > 0, n * 4, n); }));
}

TEST(Widening, KnowsALoopsCounterByItsStartAndStep) {
  const auto pairs = [](int begin, int step) {
    return loads([=](Val<int> n, In<int> x, InOut<int> y) {
      for (auto i : range(begin, n, step)) y[0] = x[i] + x[i + 1];
    });
  };
  EXPECT_EQ(pairs(4, 6), 1);
  EXPECT_EQ(pairs(1, 2), 2);
  EXPECT_EQ(pairs(0, 3), 2);
}

TEST(Widening, MergesWhatFillsAnAlignedVector) {
  EXPECT_THAT(text_of(sum_at(times_four, {2, 0, 3, 1})), HasSubstr("i32x4 = load"));
  EXPECT_EQ(loads(sum_at(times_four, {2, 0, 3, 1})), 1);
  EXPECT_EQ(loads(sum_at(times_four, {-4, -3, -2, -1, 0, 1, 2, 3})), 2);
  EXPECT_EQ(loads(sum_at(times_four, {0, 1, 2})), 2);
  EXPECT_EQ(loads(sum_at(times_four, {1, 2})), 2);
  EXPECT_EQ(loads(sum_at([](Val<int> n) { return 2 * n; }, {0, 1, 2, 3})), 2);
  EXPECT_EQ(loads(sum_at([](Val<int> n) { return 3 * n; }, {0, 1, 2, 3})), 4);
}

TEST(Widening, MergesNarrowVectorsAndStoresUnderOneMask) {
  const auto stores = [](int second_limit) {
    const std::string text = text_of([=](Val<int> n, In<int>, InOut<int> y) {
      y.store(4 * n + 2, splat<2>(n), {.when = n < 9});
      y.store(4 * n, splat<2>(-n), {.when = n < second_limit});
    });
    return count(text, "store");
  };
  EXPECT_EQ(stores(9), 1);
  EXPECT_EQ(stores(8), 2);
}

TEST(Widening, CrossesNothingThatCouldAliasOrSynchronise) {
  const auto loads_around = [](const Body& between) {
    return loads([&](Val<int> n, In<int> x, InOut<int> y) {
      const Val<int> first = y[2 * n];
      between(n, x, y);
      y[0] = first + y[2 * n + 1];
    });
  };
  EXPECT_EQ(loads_around([](auto n, auto, auto y) { y[2 * n] = 0; }), 1);
  EXPECT_EQ(loads_around([](auto n, auto, auto y) { y[2 * n + 2] = 0; }), 1);
  EXPECT_EQ(loads_around([](auto n, auto, auto) { Shared<int>(8)[n] = 0; }), 1);
  EXPECT_EQ(loads_around([](auto n, auto, auto y) { y[2 * n + 1] = 0; }), 2);
  EXPECT_EQ(loads_around([](auto n, auto, auto y) { y[n] = 0; }), 2);
  EXPECT_EQ(loads_around([](auto n, auto, auto y) { if_(n > 0, [&] { y[n] = 0; }); }), 2);
  EXPECT_EQ(loads_around([](auto n, auto, auto y) { y.atomic_add(n, 1); }), 2);
  EXPECT_EQ(loads_around([](auto, auto, auto) { barrier(); }), 2);
  EXPECT_EQ(loads_around([](auto, auto, auto) { fence(); }), 2);
}

TEST(Widening, FollowsTheTarget) {
  const Body neighbours = sum_at(times_four, {0, 1, 2, 3});
  EXPECT_EQ(count(text_of(neighbours, {.vector_bytes = 8}), "= load"), 2);
  EXPECT_EQ(count(text_of(neighbours, {.checks_bounds = true}), "x4 = load"), 0);
  Target cpu{.subgroup_size = 8};
  cpu.set(Feature::serial_blocks);
  EXPECT_EQ(count(text_of(neighbours, cpu), "= load"), 1);
  // Each of these is one scalar load for the whole subgroup.
  const Body shared = sum_at([](Val<int> n) { return 4 * n; }, {0, 1, 2, 3});
  EXPECT_EQ(count(text_of(shared, cpu), "= load"), 4);
}

using WidenedAccesses = test::OnEachDevice;

TEST_P(WidenedAccesses, KeepTheirOrderWhenBuffersOverlapOrAreUnaligned) {
  constexpr int kCount = 256;
  const Kernel shift{"shift", {.block = kCount / 4}, [](In<int> x, InOut<int> y) {
                       const auto i = 4 * global_index();
                       for (int k = 0; k < 3; ++k) y[i + (k + 1)] = x[i + k] + 1;
                       y[i] = -x[i];
                       for (int k = 0; k < 4; ++k) y[i + k] *= k + 1;
                     }};
  for (const int offset : {0, 1}) {
    std::vector<int> expected = test::tabulate<int>(kCount + offset, [](int i) { return i * i; });
    const Buffer<int> whole = device().upload(expected);
    for (int i = offset; i < kCount; i += 4) {
      for (int k = 1; k < 4; ++k) expected[i + k] = (expected[i] + k) * (k + 1);
      expected[i] = -expected[i];
    }
    const Buffer<int> both = whole.slice(offset, kCount);
    shift.launch(stream(), {.blocks = 1}, both, both);
    EXPECT_EQ(whole.download(), expected);
  }
}

HEDDLE_ON_EACH_DEVICE(WidenedAccesses);

}  // namespace
}  // namespace heddle::kernel
