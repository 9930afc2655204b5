// Subgroup and block algorithms against <numeric>.
#include <cmath>
#include <numeric>

#include "common.h"

namespace heddle::kernel {
namespace {

using Algorithms = test::OnEachDevice;
using test::tabulate;
using test::zeros;

Val<int> thread_number() {
  const auto rows = thread_index(2) * block_size(1) + thread_index(1);
  return rows * block_size(0) + thread_index(0);
}

/// Expects the inclusive and exclusive scans, the total and the reduction of each run of `x`.
template <class T>
void expect_scans(const Device& device, const Extent& block, bool whole_block, Combine how,
                  const std::vector<T>& x, T neutral, const std::function<T(T, T)>& combine) {
  const int count = static_cast<int>(x.size());
  const Kernel kernel{
      "scan", {.block = block}, [=](In<T> in, Out<T> out) {
        const auto t = thread_number();
        const Val<T> own = in[t];
        const Scan<T> scan = whole_block ? block_scan(own, how) : subgroup_scan(own, how);
        out[t] = scan.inclusive;
        out[t + count] = scan.exclusive;
        out[t + 2 * count] = scan.total;
        out[t + 3 * count] = whole_block ? block_reduce(own, how) : subgroup_reduce(own, how);
      }};
  std::vector<T> expected(4 * x.size());
  const int run = whole_block ? count : device.target().subgroup_size;
  for (int first = 0; first < count; first += run) {
    const int end = std::min(first + run, count);
    std::inclusive_scan(&x[first], x.data() + end, &expected[first], combine);
    std::exclusive_scan(&x[first], x.data() + end, &expected[count + first], neutral, combine);
    for (const int part : {2, 3})
      std::fill_n(&expected[part * count + first], end - first, expected[end - 1]);
  }
  const auto out = device.allocate<T>(4 * count);
  kernel.launch(device.stream(), {.blocks = 1}, device.upload(x), out);
  EXPECT_EQ(out.download(), expected) << count << " threads, combined by " << static_cast<int>(how);
}

TEST_P(Algorithms, BlocksOfAnyShapeScanAndReduce) {
  for (const Extent block :
       {Extent(1), Extent(3), Extent(32), Extent(100), Extent(5, 7, 3), Extent(1024)}) {
    const auto count = static_cast<int>(block.sizes[0] * block.sizes[1] * block.sizes[2]);
    const auto x = tabulate<int>(count, [](int i) { return i * 37 % 101 - 50; });
    expect_scans<int>(device(), block, true, Combine::add, x, 0, std::plus());
    if (count == 105) expect_scans<int>(device(), block, false, Combine::add, x, 0, std::plus());
  }
}

TEST_P(Algorithms, EachCombinationStartsFromItsNeutralValue) {
  const auto wave = [](int i) { return 60 + (i % 2 == 0 ? i : -i) * 5 / 7; };
  const auto smaller = [](auto a, auto b) { return std::min(a, b); };
  const auto larger = [](auto a, auto b) { return std::max(a, b); };
  const auto expect = [&]<class T>(Combine how, T neutral, const auto& combine) {
    expect_scans<T>(device(), 70, true, how, tabulate<T>(70, wave), neutral, combine);
  };
  expect(Combine::min, std::int8_t{127}, smaller);
  expect(Combine::max, INT64_MIN, larger);
  expect(Combine::min, UINT32_MAX, smaller);
  expect(Combine::max, -INFINITY, larger);
  expect(Combine::add, 0.0, std::plus());
  expect(Combine::multiply, 1U, std::multiplies());
  expect(Combine::bit_and, std::int16_t{-1}, std::bit_and());
  expect(Combine::bit_xor, 0, std::bit_xor());
}

TEST_P(Algorithms, HalvesAreSummedInF32) {
  const Kernel kernel{"sum", {.block = 512}, [](Out<BFloat16> out) {
                        const auto t = thread_index();
                        const auto part = cast<BFloat16>(select(t == 0, 1024.0F, 1.0F));
                        out.store(0, block_reduce(part), {.when = t == 0});
                      }};
  const auto out = device().allocate<BFloat16>(1);
  kernel.launch(stream(), {.blocks = 1}, out);
  EXPECT_EQ(static_cast<float>(out.download()[0]), 1536);
}

TEST_P(Algorithms, AReductionCanSteerTheLoopThatHoldsIt) {
  for (const int threads : {4, 96}) {
    const Kernel kernel{"halve", {.block = threads}, [](Out<int> out) {
                          Var<int> left = thread_index() * 10;
                          Var<int> trips = 0;
                          while_([&] { return block_reduce(left, Combine::max) > 0; },
                                 [&] {
                                   left /= 2;
                                   trips += block_scan(Val<int>(1)).total;
                                 });
                          out[thread_index()] = trips;
                        }};
    const auto out = zeros<int>(device(), threads);
    kernel.launch(stream(), {.blocks = 1}, out);
    EXPECT_EQ(out.download(), std::vector(threads, (threads == 4 ? 5 : 10) * threads));
  }
}

TEST_P(Algorithms, LanesShiftAndVote) {
  constexpr int kThreads = 67;
  const int width = device().target().subgroup_size;
  const int by = width > 2 ? 2 : 1;
  const Kernel kernel{"lanes", {.block = kThreads}, [&](Out<int> out) {
                        const auto t = thread_index();
                        out[t] = shuffle_up(t, by);
                        out[t + kThreads] = shuffle_down(t, by);
                        out[t + 2 * kThreads] = cast<int>(subgroup_any(t == 65));
                        out[t + 3 * kThreads] = cast<int>(subgroup_all(t != 1));
                      }};
  const auto out = zeros<int>(device(), 4 * kThreads);
  kernel.launch(stream(), {.blocks = 1}, out);
  EXPECT_EQ(out.download(), tabulate<int>(4 * kThreads, [&](int i) {
              const int t = i % kThreads;
              const std::array expected{t % width >= by ? t - by : t,
                                        t % width + by < width && t + by < kThreads ? t + by : t,
                                        t / width == 65 / width ? 1 : 0,
                                        t / width != 1 / width ? 1 : 0};
              return expected.at(i / kThreads);
            }));
}

HEDDLE_ON_EACH_DEVICE(Algorithms);

}  // namespace
}  // namespace heddle::kernel
