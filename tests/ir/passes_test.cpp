// The passes, seen in the text of traced kernels.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <heddle/kernel.h>

#include "ir/count.h"

namespace heddle::kernel {
namespace {

using test::count;
using testing::HasSubstr;
using testing::Not;

std::string text_of(const std::function<void(Val<int>, InOut<int>)>& body) {
  return Kernel{"k", [&](Val<int> n, InOut<int> x) { body(n, x); }}.ir(Target{});
}

TEST(Passes, VariablesBecomeCarriedValues) {
  EXPECT_EQ(text_of([](Val<int> n, InOut<int> x) {
              Var<int> sum = 0;
              for (auto i : range(n)) sum += i;
              x[n] = sum;
            }),
            R"(kernel k(%0: i32, %1: global i32 writable aligned small) block [256, 1, 1] {
  %2: i32 = constant 0
  %3: i32 = constant 1
  %4: i32 = for_ %2, %0, %3, %2 [0] (%5: i32, %6: i32) {
    %7: i32 = add %6, %5
    yield %7
  }
  store %1, %0, %4 [0]
}
)");
}

TEST(Passes, ConstantsIdentitiesAndDecidedBranchesFold) {
  const std::string folded = text_of([](Val<int> n, InOut<int> x) {
    const Val<int> six = Val<int>(2) * 3;
    if_(six > 5, [&] { x[(n + 0) * 1] = six * 7; }, [&] { x[0] = n; });
  });
  EXPECT_EQ(folded, text_of([](Val<int> n, InOut<int> x) { x[n] = 42; }));
}

TEST(Passes, AddingZeroToAFloatStaysForTheSignOfZero) {
  EXPECT_THAT(
      text_of([](Val<int> n, InOut<int> x) { x[0] = bitcast<int>(bitcast<float>(n) + 0.0f); }),
      HasSubstr("= add"));
}

TEST(Passes, CommonSubexpressionsAreSharedButNotAcrossBranchesOrStores) {
  const auto multiplies = [](const auto& body) { return count(text_of(body), "= multiply"); };
  EXPECT_EQ(multiplies([](Val<int> n, InOut<int> x) {
              x[0] = n * n;
              if_(n > 0, [&] { x[1] = n * n; });
            }),
            1);
  EXPECT_EQ(multiplies([](Val<int> n, InOut<int> x) {
              if_(n > 0, [&] { x[0] = n * n; }, [&] { x[1] = n * n; });
            }),
            2);
  EXPECT_EQ(count(text_of([](Val<int> n, InOut<int> x) {
                    x[n] = x[0];
                    x[1] = x[0];
                  }),
                  "= load"),
            2);
}

TEST(Passes, WhatNoEffectNeedsIsRemoved) {
  EXPECT_EQ(text_of([](Val<int> n, InOut<int> x) {
              const Shared<int> unused(8);
              Var<int> sum = x[n] + unused[0];
              for (auto i : range(n)) if_(i > 2, [&] { sum += x[i]; });
            }),
            text_of([](Val<int>, InOut<int>) {}));
  EXPECT_THAT(text_of([](Val<int> n, InOut<int> x) { x[0] = n; }), Not(HasSubstr("load")));
  EXPECT_THAT(text_of([](Val<int> n, InOut<int> x) { x.atomic_add(0, n); }), HasSubstr("atomic"));
}

}  // namespace
}  // namespace heddle::kernel
