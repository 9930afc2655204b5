// Vectors, shared memory, atomics and subgroups.
#include <algorithm>

#include "common.h"

namespace heddle::kernel {
namespace {

using Memory = test::OnEachDevice;
using test::counting;
using test::tabulate;
using test::zeros;

TEST_P(Memory, VectorsLoadAndStoreAlignedMaskedAndGathered) {
  const Kernel kernel{"vectors", {.block = 1}, [](In<float> x, InOut<float> out) {
                        const Value lanes = iota(DType::i32, 4);
                        out.store(0, x.load<4>(4, {.aligned = true}) * 2.0f, {.aligned = true});
                        out.store(5, x.load<4>(1, {.streaming = true}));
                        out.store(9, x.load<4>(8, {.when = lanes + 8 < x.size()}) + 1.0f);
                        out.store(13, x.load<4>(lanes * 3), {.when = lanes != 1});
                        out.store(20 - lanes, x.load<4>(0));
                        out[21] = x.load_or(10, -1.0f) + x.load_or(-1, -2.0f) + x.load_or(9, 0.0f);
                      }};
  const auto out = zeros<float>(device(), 22);
  kernel.launch(stream(), {.blocks = 1}, device().upload(counting<float>(10)), out);
  EXPECT_EQ(out.download(), (std::vector<float>{8, 10, 12, 14, 0, 1, 2, 3, 4, 9, 10,
                                                1, 1,  0,  0,  6, 9, 3, 2, 1, 0, 6}));
}

TEST_P(Memory, AnAlignedIndexIntoAnUnalignedBufferIsSafe) {
  const Kernel copy{"copy", {.block = 2}, [](In<float> x, Out<float> out) {
                      out.store(thread_index() * 4,
                                x.load<4>(thread_index() * 4, {.aligned = true}),
                                {.aligned = true});
                    }};
  const auto out = device().allocate<float>(11).slice(3, 8);
  copy.launch(stream(), {.blocks = 1}, device().upload(counting<float>(9)).slice(1, 8), out);
  EXPECT_EQ(out.download(), tabulate<float>(8, [](int i) { return i + 1; }));
}

TEST_P(Memory, LanesArePickedReducedAndBitcast) {
  const Kernel kernel{"lanes", {.block = 1}, [](In<BFloat16> x, Out<int> out) {
                        const auto halves = x.load<8>(0, {.aligned = true});
                        const auto v = cast<int>(halves);
                        out.store(0, concatenate({slice_lanes(v, 1, 2, 2), pick_lanes(v, {7, 0})}));
                        out.store(4, concatenate({reduce_lanes(v), reduce_lanes(v, Combine::max),
                                                  lane(v, 5), bitcast<int>(1.0f)}));
                        out.store(8, select(slice_lanes(v, 0, 2) > 0, splat<2>(lane(v, 6)), -1));
                        out.store(10, slice_lanes(bitcast<Vec<int, 4>>(halves), 0, 2));
                      }};
  const auto out = device().allocate<int>(12);
  kernel.launch(stream(), {.blocks = 1}, device().upload(counting<BFloat16>(8)), out);
  EXPECT_EQ(out.download(),
            (std::vector<int>{1, 3, 7, 0, 28, 7, 5, 0x3f800000, -1, 6, 0x3f800000, 0x40404000}));
}

TEST_P(Memory, AnElementIsAValueAndNeverAnAlias) {
  const Kernel swap{"swap", {.block = 1}, [](InOut<int> x) {
                      auto first = x[0];
                      x[0] = x[1];
                      x[1] = first;
                      x[2] = x[0] * 10;
                    }};
  const auto x = device().upload(std::vector{1, 2, 0});
  swap.launch(stream(), {.blocks = 1}, x);
  EXPECT_EQ(x.download(), (std::vector{2, 1, 20}));
}

TEST_P(Memory, StaticAndDynamicSharedArraysLieApart) {
  constexpr int kBlock = 70;
  const Kernel kernel{"reverse", {.block = kBlock}, [](In<int> x, Out<int> out) {
                        const Shared<int> fixed(kBlock);
                        const auto sized = Shared<int>::dynamic();
                        const auto t = thread_index();
                        fixed[t] = x[global_index()];
                        sized[sized.size() - 1 - t] = t;
                        barrier();
                        out[global_index()] =
                            fixed[kBlock - 1 - t] * 100 + sized[sized.size() - kBlock + t];
                      }};
  const auto x = device().upload(counting<int>(3 * kBlock));
  for (const int bytes : {4 * kBlock, std::min(60000, device().target().shared_bytes - 512)}) {
    const auto out = zeros<int>(device(), 3 * kBlock);
    kernel.launch(stream(), {.blocks = 3, .shared_bytes = bytes}, x, out);
    EXPECT_EQ(out.download(), tabulate<int>(3 * kBlock, [](int i) {
                const int mirror = kBlock - 1 - i % kBlock;
                return (i - i % kBlock + mirror) * 100 + mirror;
              }));
  }
}

TEST_P(Memory, AConstantIndexMayBePastAnArrayWhereItIsNotReached) {
  const Kernel kernel{"unreached", {.block = 1}, [](Val<bool> never, InOut<int> x) {
                        const Shared<int> fixed(4);
                        const Local<int> own(4);
                        const auto sized = Shared<int>::dynamic();
                        sized[40] = x[0];
                        if_(never, [&] {
                          fixed[-1] = own[x[1]];
                          own[9] = fixed.atomic_add(8, 1);
                          x[0] = own[x[1]];
                        });
                        x[1] = sized[40];
                      }};
  const auto x = device().upload(std::vector{7, 0});
  kernel.launch(stream(), {.blocks = 1, .shared_bytes = 41 * sizeof(int)}, false, x);
  EXPECT_EQ(x.download(), (std::vector{7, 7}));
}

TEST_P(Memory, AtomicsCountEveryThread) {
  constexpr int kThreads = 1024;
  const Kernel kernel{
      "atomics", {.block = 64}, [](InOut<int> cells, InOut<double> real, InOut<int> tickets) {
        const auto i = cast<int>(global_index());
        tickets[cells.atomic_add(0, 1)] = i;
        cells.atomic_min(1, 5 - i);
        cells.atomic_max(2, i, {MemoryOrder::acquire_release});
        cells.atomic_or(3, 1 << i % 10);
        cells.atomic_and(4, ~(1 << i % 10));
        cells.atomic_xor(5, i + 1);
        if_(cells.atomic_compare_exchange(6, 0, 7) == 0, [&] { cells.atomic_add(7, 1); });
        if_(cells.atomic_exchange(8, 3) == 0, [&] { cells.atomic_add(9, 1); });
        real.atomic_add(0, 0.5);
        const Shared<int> count(1);
        if_(thread_index() == 0, [&] { count[0] = 0; });
        barrier();
        count.atomic_add(0, 1, {.scope = Scope::block});
        barrier();
        if_(thread_index() == 0, [&] { cells.atomic_add(10, count.atomic_load(0)); });
      }};
  const auto cells = device().upload(std::vector{0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0});
  const auto real = zeros<double>(device(), 1);
  const auto tickets = zeros<int>(device(), kThreads);
  kernel.launch(stream(), {.threads = kThreads}, cells, real, tickets);
  EXPECT_EQ(cells.download(),
            (std::vector{1024, -1018, 1023, 1023, -1024, 1024, 7, 1, 3, 1, 1024}));
  EXPECT_EQ(real.download()[0], 512);
  std::vector<int> drawn = tickets.download();
  std::ranges::sort(drawn);
  EXPECT_EQ(drawn, counting<int>(kThreads));
}

template <class T>
void expect_float_atomics(const Device& device) {
  const Kernel kernel{"float_atomics", {.block = 64}, [](InOut<Dynamic> cells, InOut<int> firsts) {
                        const Value number = cast(global_index() - 20, cells.dtype());
                        const auto count_first = [&](const Value& old) {
                          firsts.atomic_add(0, cast<int>(Val<bool>(old != old)));
                        };
                        cells.atomic_add(0, 1);
                        cells.atomic_min(1, number);
                        count_first(cells.atomic_max(2, number));
                        count_first(cells.atomic_exchange(3, 5));
                        // Bits are compared, so a NaN is found and 0 is not taken for -0.
                        count_first(cells.atomic_compare_exchange(4, cells.atomic_load(6), 7));
                        cells.atomic_compare_exchange(5, 0, 9);
                        const Shared<Dynamic> largest(cells.dtype(), 2);
                        largest.store(1, 0, {.when = thread_index() == 0});
                        barrier();
                        largest.atomic_max(1, number, {.scope = Scope::block});
                        barrier();
                        if_(thread_index() == 0, [&] { cells.atomic_add(7, largest[1]); });
                      }};
  constexpr std::array<float, 8> kStart{0, 0, NAN, NAN, NAN, -0.0F, NAN, 0};
  const auto cells = device.upload(tabulate<T>(8, [&](int i) { return kStart.at(i); }));
  const auto firsts = zeros<int>(device, 1);
  kernel.launch(device.stream(), {.threads = 128}, cells, firsts);
  std::vector<float> values;
  for (const T cell : cells.download()) values.push_back(static_cast<float>(cell));
  EXPECT_THAT(values, testing::ElementsAre(128, -20, 107, 5, 7, 0, testing::IsNan(), 150));
  EXPECT_EQ(firsts.download()[0], 3);
}

TEST_P(Memory, EveryFloatOf16BitsOrMoreHasAtomics) {
  expect_float_atomics<Half>(device());
  expect_float_atomics<BFloat16>(device());
  expect_float_atomics<float>(device());
  expect_float_atomics<double>(device());
}

TEST_P(Memory, SubgroupsShuffleVoteAndReduce) {
  const int width = device().target().subgroup_size;
  const Kernel kernel{"subgroups", {.block = 2 * width}, [=](Out<std::int64_t> out) {
                        const auto t = thread_index();
                        const std::vector<Value> results{
                            subgroup_index(),
                            lane_index(),
                            shuffle(t, (lane_index() + 1) % width),
                            shuffle_xor(cast<double>(t), width - 1),
                            subgroup_reduce(cast<float>(t)),
                            subgroup_reduce(t, Combine::max),
                            ballot(lane_index() == subgroup_index() % width)};
                        for (int r = 0; r < 7; ++r)
                          out[t * 7 + r] = Val<std::int64_t>(cast(results[r], DType::i64));
                      }};
  std::vector<std::int64_t> expected;
  for (int t = 0; t < 2 * width; ++t) {
    const int first = t - t % width;
    expected.insert(expected.end(), {t / width, t % width, first + (t + 1) % width, t ^ (width - 1),
                                     first * width + width * (width - 1) / 2, first + width - 1,
                                     1 << (t / width % width)});
  }
  const auto out = device().allocate<std::int64_t>(std::ssize(expected));
  kernel.launch(stream(), {.blocks = 1}, out);
  EXPECT_EQ(out.download(), expected);
}

HEDDLE_ON_EACH_DEVICE(Memory);

}  // namespace
}  // namespace heddle::kernel
