// What the language builds from simpler operations, through each CUDA compiler for each
// architecture. The device fails the test on a spill or a serialised wgmma.
#include "common.h"
#include "support/compile_only.h"

namespace heddle::kernel {
namespace {

class Assembles : public testing::TestWithParam<std::string> {
 protected:
  /// Calls `launch` with the device, and expects it to build one kernel.
  static void expect_built(const std::function<void(const Device&)>& launch) {
    const auto device = test::compile_only_device(GetParam());
    if (!device) GTEST_SKIP() << "that compiler is absent";
    const KernelStats before = device->kernel_stats();
    launch(*device);
    const KernelStats after = device->kernel_stats();
    EXPECT_EQ(after.compiled + after.from_disk, before.compiled + before.from_disk + 1);
  }
};

TEST_P(Assembles, ATileProduct) {
  const auto body = [](InView<BFloat16, 2> a, InView<BFloat16, 2> b, OutView<BFloat16, 2> c) {
    const SharedTile left = make_shared_tile(DType::bf16, 64, 32);
    const SharedTile right = make_shared_tile(DType::bf16, 32, 32);
    const Tile sums(64, 32);
    for (auto k : range(0, a.size(1), 32)) {
      load_tile(left, a, block_index(1) * 64, k);
      load_tile(right, b, k, block_index(0) * 32);
      sums.add_product(left, right);
    }
    sums.store(c, block_index(1) * 64, block_index(0) * 32);
  };
  expect_built([&](const Device& device) {
    const View x(device.allocate<BFloat16>(4096), {64, 64});
    Kernel{"tiles", {.block = 128}, body}.launch(device.stream(), {.blocks = 1}, x, x, x);
  });
}

TEST_P(Assembles, MessagesChecksScansAndRetryingAtomics) {
  const auto body = [](In<float> x, InOut<Half> halves, InOut<float> largest) {
    const Val<float> own = x[global_index()];
    assert_(own >= 0, "{} is negative", own);
    const Scan<float> sums = block_scan(own);
    print("{} {}", sums.exclusive, halves.load<2>(0));
    halves.atomic_add(1, cast<Half>(sums.total));
    largest.atomic_max(0, own);
  };
  expect_built([&](const Device& device) {
    const auto x = device.allocate<float>(100);
    Kernel{"mixed", {.block = 100}, body}.launch(device.stream(), {.blocks = 1}, x,
                                                 device.allocate<Half>(2), x);
  });
}

INSTANTIATE_TEST_SUITE_P(, Assembles, testing::ValuesIn(test::compile_only_names()),
                         [](const auto& about) { return about.param; });

}  // namespace
}  // namespace heddle::kernel
