// The adapter's limits, and its errors.
#include <heddle/tensor.h>

#include "drivers/webgpu/adapters.h"
#include "support/rewriting_driver.h"

namespace heddle::test {
namespace {

using testing::Each;
using testing::HasSubstr;

TEST(WebGpu, IsNeverTheBestDeviceUnasked) {
  EXPECT_EQ(Device("webgpu").name(), "webgpu:0");
  const ScopedVariable unset("HEDDLE_DEVICE", std::nullopt);
  EXPECT_NE(Device::best().target().backend, "webgpu");
}

TEST(WebGpu, FeaturesAreHiddenByName) {
  const Target target = webgpu_without("f16,i64,f64").target();
  for (const char* name : {"f16", "i64", "f64"})
    EXPECT_THAT(target.architecture, Not(HasSubstr(name)));
  EXPECT_THAT([] { webgpu_without("f128"); },
              fails_with<ValueError>("HEDDLE_WEBGPU_DISABLE: \"f128\" is not one of f16, "));
}

TEST(WebGpu, AGridPastTheLimitOfAnAxisIsFolded) {
  using namespace kernel;
  const Device device = webgpu_without("limits");
  constexpr int kLong = 65'535 + 70;
  const Kernel count{"count", {.block = 1}, [](InOut<int> visits) {
                       const auto row = block_index(2) * block_count(1) + block_index(1);
                       visits[row * block_count(0) + block_index(0)] += 1;
                     }};
  for (const Extent grid : {Extent(kLong, 2, 1), Extent(1, kLong, 2), Extent(2, 1, kLong)}) {
    const auto visits = device.upload(std::vector<int>(std::size_t{2} * kLong));
    count.launch(device.stream(), {.blocks = grid}, visits);
    EXPECT_THAT(visits.download(), Each(1));
  }
}

TEST(WebGpu, AFusedKernelPastTheBindingLimitIsSplit) {
  const Device device = webgpu_without("limits");
  std::vector<Tensor> inputs;
  inputs.reserve(14);
  for (int i = 1; i <= 14; ++i) inputs.push_back(full({50}, 1.0 * i, {DType::f32, device}));
  device.synchronize();
  const std::int64_t before = device.kernel_stats().launches;
  Tensor total = inputs[0];
  for (std::size_t i = 1; i < inputs.size(); ++i) total = total + inputs[i];
  EXPECT_THAT(total.to_vector<float>(), Each(105));
  EXPECT_EQ(device.kernel_stats().launches - before, 4);

  // Results that only a later kernel reads need bindings too.
  std::vector<Tensor> scaled;
  scaled.reserve(10);
  for (int i = 0; i < 10; ++i) scaled.push_back(inputs[0] * i);
  total = cat(std::exchange(scaled, {}));
  EXPECT_EQ(sum(total).item<float>(), 50 * 45);
}

TEST(WebGpu, AKernelOfTooManyBuffersIsRefused) {
  using namespace kernel;
  const Device device = webgpu_without("limits");
  const Kernel wide{"wide",
                    [](In<int> a, In<int> b, In<int> c, In<int> d, In<int> e, In<int> f, In<int> g,
                       Out<int> y) { y[0] = a[0] + b[0] + c[0] + d[0] + e[0] + f[0] + g[0]; }};
  const auto x = device.upload(std::vector{1});
  EXPECT_THAT([&] { wide.launch(device.stream(), {.blocks = 1}, x, x, x, x, x, x, x, x); },
              fails_with<UnsupportedError>("kernel wide: 8 buffers are past the limit of 6"));
}

TEST(WebGpu, AShaderThatFailsValidationMakesEveryReadThrow) {
  static bool breaks = false;
  // No adapter has blocks of this size, and the runtime has already checked it.
  const auto spoil = [](ir::Kernel& kernel) {
    if (breaks) kernel.block[0] = 1 << 20;
  };
  const Device device = runtime::open_device(
      "spoilt webgpu", std::make_unique<RewritingDriver>(drivers::webgpu_backend().open(0), spoil));
  const Tensor x = full({4}, 2.0, {DType::f32, device});
  EXPECT_THAT(x.to_vector<float>(), Each(2));
  breaks = true;
  const Tensor y = x * x;
  EXPECT_THAT([&] { y.to_vector<float>(); }, fails_with<DeviceError>("Validation Error"));
  EXPECT_THROW(y.to_vector<float>(), Error);
  breaks = false;
  EXPECT_THAT((x * x).to_vector<float>(), Each(4));
}

TEST(WebGpu, ALongLoopIsRightOrAnError) {
  using namespace kernel;
  const Device device("webgpu");
  const Kernel spin{"spin", {.block = 1}, [](Val<int> trips, Out<int> out) {
                      Var<int> total = 0;
                      for (const auto i : range(trips)) total += i & 1;
                      out[0] = total;
                    }};
  const auto run = [&](int trips) {
    const auto out = device.allocate<int>(1);
    spin.launch(device.stream(), {.blocks = 1}, trips, out);
    return out.download()[0];
  };
  if (device.target().architecture.ends_with("+loop_limit")) {
    EXPECT_THAT([&] { run(100'000); },
                fails_with<DeviceError>("kernel spin: its results are wrong"));
  } else {
    EXPECT_EQ(run(100'000), 50'000);
  }
  EXPECT_EQ(run(60'000), 30'000);
}

TEST(WebGpu, AnAbsentLibraryIsAReason) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const ScopedVariable library("HEDDLE_WGPU_LIBRARY", "/nowhere/libwgpu_native.so");
  const auto report = [] {
    for (const BackendReport& backend : find_devices()) std::fputs(backend.problem.c_str(), stderr);
    std::exit(0);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(0), "webgpu: cannot load \"/nowhere/libwgpu");
}

}  // namespace
}  // namespace heddle::test
