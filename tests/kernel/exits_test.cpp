// break_if, continue_if and return_if, each against the same loop in plain C++; and local arrays.
#include <algorithm>

#include "common.h"

namespace heddle::kernel {
namespace {

using Exits = test::OnEachDevice;
using test::tabulate;
using test::zeros;

constexpr int kLeavers = 70;

/// Runs `body` with each thread's number and its element of a buffer of zeros.
void expect_like_host(const std::function<void(const Val<int>&, const InOut<int>&)>& body,
                      const std::function<double(int)>& host) {
  const Kernel kernel{
      "exits", {.block = kLeavers}, [&](InOut<int> out) { body(thread_index(), out); }};
  const auto out = zeros<int>(Exits::device(), kLeavers);
  kernel.launch(Exits::stream(), {.blocks = 1}, out);
  EXPECT_EQ(out.download(), tabulate<int>(kLeavers, host));
}

TEST_P(Exits, BreakAndContinueActOnTheInnermostLoop) {
  expect_like_host(
      [](const Val<int>& t, const InOut<int>& out) {
        Var<int> sum = 0;
        for (auto i : range(1, 20, 2)) {
          continue_if((i + t) % 3 == 0);
          for (auto j : range(i)) {
            if_(j % 2 == 1, [&] { break_if(j * 9 > t); }, [&] { continue_if(j == 2); });
            sum += j;
          }
          sum += 100;
          break_if(sum > t * 12);
          sum += i;
        }
        out[t] = sum;
      },
      [](int t) {
        int sum = 0;
        for (int i = 1; i < 20; i += 2) {
          if ((i + t) % 3 == 0) continue;
          for (int j = 0; j < i; ++j) {
            if (j % 2 == 1 && j * 9 > t) break;
            if (j == 2) continue;
            sum += j;
          }
          sum += 100;
          if (sum > t * 12) break;
          sum += i;
        }
        return sum;
      });
}

TEST_P(Exits, ReturnLeavesEveryLoopAndBranch) {
  expect_like_host(
      [](const Val<int>& t, const InOut<int>& out) {
        return_if(t % 7 == 0);
        for (auto i : range(5)) {
          for (auto j : range(5)) {
            out[t] += 1;
            if_(t % 2 == 0, [&] { return_if(i * 5 + j == t / 2); });
          }
          out[t] += 100;
        }
        out[t] += 10000;
      },
      [](int t) {
        if (t % 7 == 0) return 0;
        return t % 2 == 0 && t / 2 < 25 ? t / 2 + 1 + t / 10 * 100 : 10525;
      });
}

TEST_P(Exits, AWhileLoopsTestDoesNotRunAfterABreak) {
  expect_like_host(
      [](const Val<int>& t, const InOut<int>& out) {
        Var<int> trips = 0;
        const auto test = [&] {
          out[t] += 1;
          return trips < 10;
        };
        while_(test, [&] {
          trips += 1;
          continue_if(trips == 3);
          break_if(trips == t);
        });
      },
      [](int t) { return t >= 1 && t <= 10 && t != 3 ? t : 11; });
}

TEST_P(Exits, ABlockThatAgreesCanLeaveALoopWithBarriers) {
  expect_like_host(
      [](const Val<int>& t, const InOut<int>& out) {
        const Shared<int> cells(kLeavers);
        cells[t] = t;
        for (auto trip : range(100)) {
          barrier();
          const Val<int> first = cells[0];
          const Val<int> next = cells[(t + 1) % kLeavers];
          break_if(first == 5);
          barrier();
          cells[t] = next;
          out[t] = next + trip * 1000;
        }
      },
      [](int t) { return (t + 5) % kLeavers + 4000; });
}

TEST_P(Exits, ALocalArrayTakesEachThreadsOwnIndices) {
  const auto key = [](auto t, auto i) { return (t * 37 + i * i * 11) % 23; };
  expect_like_host(
      [&](const Val<int>& t, const InOut<int>& out) {
        const Local<int> sorted(8);
        for (auto i : range(8)) {
          const Val<int> next = key(t, i);
          Var<int> place = i;
          while_([&] { return place > 0; },
                 [&] {
                   break_if(sorted[place - 1] <= next);
                   sorted[place] = sorted[place - 1];
                   place -= 1;
                 });
          sorted[place] = next;
        }
        barrier();
        const auto upper = reduce_lanes(sorted.load<4>(4, {.aligned = true}));
        out[t] = sorted[t % 8] + 100 * upper + 10000 * cast<int>(sorted.size());
      },
      [&](int t) {
        std::array<int, 8> sorted{};
        for (int i = 0; i < 8; ++i) sorted.at(i) = key(t, i);
        std::ranges::sort(sorted);
        return sorted.at(t % 8) + 100 * (sorted[4] + sorted[5] + sorted[6] + sorted[7]) + 80000;
      });
}

HEDDLE_ON_EACH_DEVICE(Exits);

}  // namespace
}  // namespace heddle::kernel
