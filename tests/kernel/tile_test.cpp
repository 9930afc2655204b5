// The portable matrix product, on small integers, whose products are exact in every type.
#include "common.h"

namespace heddle::kernel {
namespace {

using Tiles = test::OnEachDevice;
using test::fails_with;
using test::tabulate;

struct Tiling {
  Extent block;
  int rows;
  int columns;
  int depth;
  DType operands;
  DType sums = DType::f32;
  bool a_transposed = false;
  bool b_transposed = false;
};

/// c = a * b + its row's number, through tiles that hold `a` or `b` transposed if told to.
auto make_matmul(const Tiling& tiling) {
  return Kernel{"matmul",
                {.block = tiling.block},
                [=](InView<float, 2> a, InView<float, 2> b, OutView<float, 2> c) {
                  const auto row = block_index(1) * tiling.rows;
                  const auto column = block_index(0) * tiling.columns;
                  const auto make = [&](bool turned, int rows, int columns) {
                    return Factor(make_shared_tile(tiling.operands, turned ? columns : rows,
                                                   turned ? rows : columns),
                                  turned);
                  };
                  const auto load = [](const Factor& factor, const InView<float, 2>& matrix,
                                       const Value& top, const Value& left) {
                    if (factor.transposed)
                      return load_tile(factor.tile, matrix.transpose(0, 1), left, top);
                    load_tile(factor.tile, matrix, top, left);
                  };
                  const Factor left = make(tiling.a_transposed, tiling.rows, tiling.depth);
                  const Factor right = make(tiling.b_transposed, tiling.depth, tiling.columns);
                  const Tile sums(tiling.rows, tiling.columns, tiling.sums);
                  for (auto k : range(0, a.size(1), tiling.depth)) {
                    load(left, a, row, k);
                    load(right, b, k, column);
                    sums.add_product(left, right);
                  }
                  sums.transform([&](const Value& sum, const Value& r, const Value&) {
                    return sum + cast(row + r, tiling.sums);
                  });
                  sums.store(c, row, column);
                }};
}

void expect_product(const Device& device, const Tiling& tiling) {
  // A whole tile and a ragged one along each axis.
  const int m = tiling.rows + 5;
  const int n = tiling.columns + 3;
  const int k = tiling.depth + 7;
  const auto a = tabulate<float>(m * k, [](int i) { return i * 7 % 11 - 5; });
  const auto b = tabulate<float>(k * n, [](int i) { return i * 5 % 13 - 6; });
  const auto c = device.allocate<float>(std::int64_t{m} * n);
  make_matmul(tiling).launch(device.stream(), {.blocks = {2, 2}}, View(device.upload(a), {m, k}),
                             View(device.upload(b), {k, n}), View(c, {m, n}));
  EXPECT_EQ(c.download(), tabulate<float>(m * n,
                                          [&](int i) {
                                            const int row = i / n;
                                            double sum = row;
                                            for (int j = 0; j < k; ++j)
                                              sum += a[row * k + j] * b[j * n + i % n];
                                            return sum;
                                          }))
      << tiling.rows << " x " << tiling.columns << " x " << tiling.depth << " of "
      << to_string(tiling.operands) << ", transposed " << tiling.a_transposed
      << tiling.b_transposed;
}

TEST_P(Tiles, MultiplyAtAnySizeAndInAnyType) {
  expect_product(device(), {128, 32, 32, 8, DType::f32});
  expect_product(device(), {{5, 7}, 9, 13, 9, DType::f64, DType::f64, true});
  expect_product(device(), {64, 7, 40, 12, DType::i8, DType::i32, false, true});
  expect_product(device(), {64, 32, 16, 8, DType::f16});
}

TEST_P(Tiles, MultiplyHalvesEitherWayRound) {
  for (const int turned : {0, 1, 2, 3}) {
    expect_product(device(),
                   {128, 32, 48, 32, DType::f16, DType::f32, turned % 2 == 1, turned > 1});
    // Each of AMD's subgroups has several fragments each way.
    if (device().target().has(Feature::wave64_matrix) ||
        device().target().has(Feature::wave32_matrix)) {
      expect_product(device(),
                     {128, 64, 64, 48, DType::bf16, DType::f32, turned % 2 == 1, turned > 1});
    }
    // These suit a warpgroup, and are no different on other devices.
    if (!device().target().has(Feature::warpgroup_matrix)) continue;
    expect_product(device(),
                   {128, 128, 32, 32, DType::bf16, DType::f32, turned % 2 == 1, turned > 1});
    expect_product(device(),
                   {256, 128, 80, 64, DType::f16, DType::f32, turned % 2 == 1, turned > 1});
  }
}

TEST_P(Tiles, VisitEachElementOnce) {
  const Kernel kernel{"visit", {.block = 64}, [](InOut<int> visits) {
                        Tile(24, 10).for_each([&](const Value&, const Value& r, const Value& c) {
                          visits.atomic_add(r * 10 + c, 1);
                        });
                      }};
  const auto visits = test::zeros<int>(device(), 240);
  kernel.launch(stream(), {.blocks = 1}, visits);
  EXPECT_THAT(visits.download(), testing::Each(1));
}

TEST_P(Tiles, ThatDoNotFitAreRefused) {
  const auto launching = [](const std::function<void()>& body) {
    return
        [=] { Kernel{"faulty", {.block = 64}, [&] { body(); }}.launch(stream(), {.blocks = 1}); };
  };
  EXPECT_THAT(launching([] { Tile(256, 256); }), fails_with("256 x 256 does not fit 64 threads"));
  EXPECT_THAT(launching([] { Tile(8, 8, DType::f16); }),
              fails_with("sums in f32, f64, i32 or i64, not f16"));
  EXPECT_THAT(launching([] {
                const SharedTile wide = make_shared_tile(DType::f32, 8, 16);
                Tile(8, 8).add_product(wide, wide);
              }),
              fails_with("[8, 16] times [8, 16] is not a tile of [8, 8]"));
}

HEDDLE_ON_EACH_DEVICE(Tiles);

TEST(TileInstructions, AreTheBestThatTheTargetHas) {
  const auto matmul = make_matmul({128, 64, 64, 32, DType::bf16});
  using testing::HasSubstr;
  EXPECT_THAT(matmul.ir(named_target("sm_90a")), HasSubstr(" wgmma "));
  EXPECT_THAT(matmul.ir(named_target("sm_80")), HasSubstr("= mma "));
  EXPECT_THAT(matmul.ir(named_target("sm_75")), Not(HasSubstr("mma")));
  EXPECT_THAT(matmul.ir(named_target("gfx90a")), HasSubstr("= mfma "));
  EXPECT_THAT(matmul.ir(named_target("gfx942")), HasSubstr("= mfma "));
  EXPECT_THAT(matmul.ir(named_target("gfx1100")), HasSubstr("= wmma "));
}

}  // namespace
}  // namespace heddle::kernel
