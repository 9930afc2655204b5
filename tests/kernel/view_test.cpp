// Strided arrays as arguments.
#include "common.h"

namespace heddle::kernel {
namespace {

using Views = test::OnEachDevice;
using test::counting;
using test::fails_with;
using test::tabulate;
using test::zeros;

auto make_add() {
  return Kernel{"add", [](InView<float, 2> a, InView<float, 2> b, OutView<float, 2> sum) {
                  const auto column = global_index(0);
                  const auto row = global_index(1);
                  return_if(!sum.contains({row, column}));
                  sum(row, column) = a(row, column) + b(row, column);
                }};
}

TEST_P(Views, MayBeTransposedSlicedOrBroadcast) {
  const auto numbers = device().upload(counting<float>(200));
  const auto out = zeros<float>(device(), 60);
  const View a = View(numbers, {10, 20}).narrow(1, 3, 5).narrow(0, 1, 7).transpose(0, 1);
  const View b(numbers.slice(100, 7), {5, 7}, {0, 1});
  make_add().launch(stream(), {.threads = {7, 5}}, a, b,
                    View(out, {6, 10}).narrow(1, 2, 7).narrow(0, 0, 5));
  EXPECT_EQ(out.download(), tabulate<float>(60, [](int i) {
              const int row = i / 10;
              const int column = i % 10 - 2;
              const bool written = row < 5 && column >= 0 && column < 7;
              return written ? (column + 1) * 20 + row + 3 + 100 + column : 0;
            }));
}

TEST_P(Views, ANewShapeOfOneClassCompilesNothing) {
  const auto add = make_add();
  const auto built = [] {
    const KernelStats stats = device().kernel_stats();
    return stats.compiled + stats.from_disk;
  };
  const auto run = [&](int rows, int columns) {
    const View x(device().upload(counting<float>(rows * columns)), {rows, columns});
    const auto out = zeros<float>(device(), rows * columns);
    add.launch(stream(), {.threads = {columns, rows}, .block = {8, 8}}, x, x,
               View(out, {rows, columns}));
    EXPECT_EQ(out.download(), tabulate<float>(rows * columns, [](int i) { return 2 * i; }));
  };
  run(3, 8);
  const auto before = built();
  run(50, 12);
  run(1, 7);
  run(0, 4);
  EXPECT_EQ(built(), before);
}

TEST_P(Views, OneBodyServesEveryRankAndDtype) {
  const Kernel gather{"gather", {.block = 64}, [](InView<Dynamic> x, Out<int> out) {
                        return_if(thread_index() >= out.size());
                        Position position(x.rank());
                        Var<std::int64_t> rest = thread_index();
                        for (int axis = x.rank() - 1; axis >= 0; --axis) {
                          position[axis] = rest % x.size(axis);
                          rest /= x.size(axis);
                        }
                        out.store(thread_index(), cast(x[position], DType::i32));
                      }};
  const auto run = [&](const View& x) {
    const auto out = device().allocate<int>(element_count(x.shape()));
    gather.launch(stream(), {.blocks = 1}, x, out);
    return out.download();
  };
  const auto bytes = device().upload(counting<std::uint8_t>(64));
  EXPECT_EQ(run(View(bytes.slice(9, 1), {})), std::vector{9});
  EXPECT_EQ(run(View(device().upload(counting<double>(9)), {3}, {4})), (std::vector{0, 4, 8}));
  EXPECT_EQ(run(View(bytes, {2, 1, 1, 2, 1, 2}, {1, 7, 7, 32, 7, 16})),
            (std::vector{0, 16, 32, 48, 1, 17, 33, 49}));
}

TEST_P(Views, GiveVectorsPartsFallbacksAndAtomics) {
  const Kernel kernel{"parts", {.block = 2}, [](InView<int, 3> x, InOutView<int, 2> out) {
                        const auto t = thread_index();
                        const InView<int, 2> matrix = x.select(0, 1);
                        out.store({t, 0}, matrix.load<4>({t, 4}));
                        out.select(0, t).store({4}, matrix.transpose(0, -1).load<2>({t, 0}));
                        out(t, 6) = matrix.load_or({t + 1, 7}, -1);
                        out.atomic_add({0, 7}, cast<int>(x.stride(0) + x.size(-1)));
                      }};
  const auto out = zeros<int>(device(), 16);
  kernel.launch(stream(), {.blocks = 1}, View(device().upload(counting<int>(32)), {2, 2, 8}),
                View(out, {2, 8}));
  EXPECT_EQ(out.download(),
            (std::vector{20, 21, 22, 23, 16, 24, 31, 48, 28, 29, 30, 31, 17, 25, -1, 0}));
}

TEST_P(Views, FallBackOutsideASelectedAxisToo) {
  const Kernel kernel{"rows", {.block = 4}, [](InView<int, 2> x, Out<int> out) {
                        const auto t = thread_index();
                        out[t] = x.select(0, t - 1).load_or({1}, -1);
                      }};
  const auto out = zeros<int>(device(), 4);
  const auto all = device().upload(counting<int>(16));
  kernel.launch(stream(), {.blocks = 1}, View(all.slice(4, 8), {2, 4}), out);
  EXPECT_EQ(out.download(), (std::vector{-1, 5, 9, -1}));
}

TEST_P(Views, HaveEveryAtomic) {
  const Kernel kernel{"atomics", {.block = 8}, [](InOutView<int, 2> x) {
                        const auto t = thread_index();
                        x.atomic_min({0, 0}, t + 3);
                        x.atomic_max({0, 1}, t + 9);
                        x.atomic_and({0, 2}, ~(t & 3));
                        x.atomic_or({0, 3}, 1 << t);
                        x.atomic_xor({1, 0}, 1 << t);
                        x.atomic_exchange({1, 1}, 21);
                        x.atomic_compare_exchange({1, 2}, 7 + 100 * t, 22);
                        x.atomic_add({1, 3}, x.atomic_load({1, 4}));
                        x.atomic_sub({0, 4}, t);
                      }};
  const auto x = device().upload(std::vector<int>(10, 7));
  kernel.launch(stream(), {.blocks = 1}, View(x, {2, 5}, {1, 2}));
  EXPECT_EQ(x.download(), (std::vector{3, 248, 16, 21, 4, 22, 255, 63, -21, 7}));
}

TEST_P(Views, AndBuffersCountUpAndDown) {
  const Kernel kernel{"count", {.block = 1}, [](InOutView<float, 1> x, InOut<std::uint8_t> y) {
                        ++x(0);
                        x(1)--;
                        y[0]++;
                        --y[1];
                      }};
  const auto x = zeros<float>(device(), 2);
  const auto y = zeros<std::uint8_t>(device(), 2);
  kernel.launch(stream(), {.blocks = 1}, View(x, {2}), y);
  EXPECT_EQ(x.download(), (std::vector<float>{1, -1}));
  EXPECT_EQ(y.download(), (std::vector<std::uint8_t>{1, 255}));
}

TEST_P(Views, OfTheWrongKindAreRefused) {
  const auto floats = zeros<float>(device(), 12);
  const View matrix(floats, {3, 4});
  const auto adding = [&](const View& a, const View& sum) {
    return [=] { make_add().launch(stream(), {.blocks = 1}, a, matrix, sum); };
  };
  EXPECT_THAT(adding(View(floats, {12}), matrix),
              fails_with("shape [12] is given for one of rank 2"));
  EXPECT_THAT(adding(View(zeros<int>(device(), 12), {3, 4}), matrix),
              fails_with("a view of i32 is given for one of f32"));
  EXPECT_THAT(adding(matrix, View(floats, {3, 4}, {0, 1})), fails_with("may repeat an element"));
  EXPECT_THAT(adding(matrix, View(floats, {3, 4}, {2, 1})), fails_with("may repeat an element"));
  const Kernel too_few{"too_few", [](InOutView<float> x) { x(0) = 1; }};
  EXPECT_THAT([&] { too_few.launch(stream(), {.blocks = 1}, matrix); },
              fails_with("a view of rank 2 is given 1 coordinates"));
}

HEDDLE_ON_EACH_DEVICE(Views);

}  // namespace
}  // namespace heddle::kernel
