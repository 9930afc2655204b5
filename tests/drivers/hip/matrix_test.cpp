// `check`'s models of AMD's matrix instructions. The tiles' own tests run them on `check:1`, and on
// the stand-in's.
#include "drivers/check/driver.h"
#include "kernel/builder.h"
#include "kernel/common.h"

namespace heddle::kernel {
namespace {

Device check_as(const std::string& architecture) {
  return runtime::open_device("check " + architecture,
                              drivers::check_driver(named_target(architecture)));
}

Value multiply(ir::Op op, const Value& a, const Value& b, const Value& c) {
  return Value(Builder::current().emit(op, {DType::f32, c.lanes()},
                                       {a.handle().id, b.handle().id, c.handle().id}, {}, {}));
}

/// With ones at A[i][k] and B[k][j], and zeros elsewhere, D[i][j] alone is set. Arguments and the
/// result are places among the threads' fragments: a lane times their length, plus an element.
std::vector<int> product_of_units(const Device& device, ir::Op op, int a_place, int b_place) {
  const int threads = device.target().subgroup_size;
  const Kernel units{"units", {.block = threads}, [=](Out<float> out) {
                       const int length = op == ir::Op::mfma ? 4 : 16;
                       const Value lane =
                           op == ir::Op::mfma ? Value(lane_index()) : Value(lane_index() % 16);
                       const Value places = lane * length + iota(DType::i32, length);
                       out.store(lane_index() * (256 / threads),
                                 multiply(op, cast(places == a_place, DType::f16),
                                          cast(places == b_place, DType::f16),
                                          constant({DType::f32, 256 / threads}, 0)));
                     }};
  const auto out = device.allocate<float>(256);
  units.launch(device.stream(), {.blocks = 1}, out);
  const std::vector<float> sums = out.download();
  std::vector<int> set;
  for (int place = 0; place < 256; ++place) {
    if (sums[place] != 0) set.push_back(place);
  }
  return set;
}

// The places are those that AMD's matrix instruction calculator gives A[9][6], B[6][3] and D[9][3].
TEST(SquareMatrices, LieAsAmdSays) {
  using testing::ElementsAre;
  EXPECT_THAT(product_of_units(check_as("gfx942"), ir::Op::mfma, 25 * 4 + 2, 19 * 4 + 2),
              ElementsAre(35 * 4 + 1));
  EXPECT_THAT(product_of_units(check_as("gfx1100"), ir::Op::wmma, 9 * 16 + 6, 3 * 16 + 6),
              ElementsAre(19 * 8 + 4));
}

TEST(SquareMatrices, MisuseIsReported) {
  const auto launching = [](const Device& device, int threads, ir::Op op, int length, int sums) {
    return [=] {
      const Kernel faulty{
          "faulty", {.block = threads}, [=](Out<float> out) {
            const Value own = cast(iota(DType::i32, length) + lane_index(), DType::f16);
            out.store(lane_index() * sums, multiply(op, own, own, constant({DType::f32, sums}, 0)));
          }};
      faulty.launch(device.stream(), {.blocks = 1}, device.allocate<float>(256));
      device.synchronize();
    };
  };
  using test::fails_with;
  EXPECT_THAT(launching(check_as("gfx1100"), 32, ir::Op::wmma, 16, 8),
              fails_with<KernelError>("gives wmma another a than lane 0 does"));
  EXPECT_THAT(launching(Device("check:1"), 32, ir::Op::mfma, 4, 4),
              fails_with<KernelError>("subgroup of 32 threads, but it takes 64"));
  EXPECT_THAT(launching(Device("check:1"), 64, ir::Op::mfma, 8, 4), fails_with("must be f16x4"));
  EXPECT_THAT(launching(Device("check:0"), 64, ir::Op::mfma, 4, 4),
              fails_with<UnsupportedError>("needs wave64_matrix"));
}

TEST(SquareMatrices, TilesUseWmmaWithoutARace) {
  const Kernel gram{"gram", {.block = 64}, [](InView<float, 2> a, OutView<float, 2> c) {
                      const SharedTile tile = make_shared_tile(DType::bf16, 32, 32);
                      const Tile sums(32, 32);
                      load_tile(tile, a, 0, 0);
                      sums.add_product(tile, tile);
                      sums.add_product(transposed(tile), transposed(tile));
                      sums.store(c, 0, 0);
                    }};
  const Device device = check_as("gfx1100");
  const auto a = test::tabulate<float>(1024, [](int i) { return i * 7 % 11 - 5; });
  const auto c = device.allocate<float>(1024);
  gram.launch(device.stream(), {.blocks = 1}, View(device.upload(a), {32, 32}), View(c, {32, 32}));
  EXPECT_EQ(c.download(), test::tabulate<float>(1024, [&](int n) {
              const int i = n / 32;
              const int j = n % 32;
              double sum = 0;
              for (int k = 0; k < 32; ++k)
                sum += a[i * 32 + k] * a[k * 32 + j] + a[k * 32 + i] * a[j * 32 + k];
              return sum;
            }));
}

}  // namespace
}  // namespace heddle::kernel
