// The adapter's limits, and its errors.
#include <heddle/tensor.h>
#include <unistd.h>

#include <thread>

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

/// Counts the odd numbers below `trips`.
Buffer<int> spin(const Stream& stream, int trips) {
  using namespace kernel;
  static const Kernel count{"spin", {.block = 1}, [](Val<int> end, Out<int> out) {
                              Var<int> total = 0;
                              for (const auto i : range(end)) total += i & 1;
                              out[0] = total;
                            }};
  Buffer<int> out = stream.device().allocate<int>(1);
  count.launch(stream, {.blocks = 1}, trips, out);
  return out;
}

TEST(WebGpu, ALongLoopIsRightOrAnErrorForAllWhoDependOnIt) {
  const Device device("webgpu");
  const Stream first(device);
  const Stream second(device);
  const auto expect_right_or_error = [&](const std::function<int()>& read) {
    if (device.target().architecture.ends_with("+loop_limit")) {
      EXPECT_THAT(read, fails_with<DeviceError>("kernel spin: its results are wrong"));
    } else {
      EXPECT_EQ(read(), 50'000);
    }
  };
  const Buffer<int> out = spin(first, 100'000);
  const Readback own = first.read_async(out);
  second.wait(first.record());
  const Readback derived = second.read_async(out);
  for (const Readback& readback : {own, own, derived})
    expect_right_or_error([&] { return readback.get<int>()[0]; });

  const Buffer<int> again = spin(first, 100'000);
  std::thread([&] { expect_right_or_error([&] { return again.download()[0]; }); }).join();
  expect_right_or_error([&] { return again.download()[0]; });
  EXPECT_EQ(spin(first, 60'000).download()[0], 30'000);
}

TEST(WebGpu, DeepNestingIsRightOrRefused) {
  using namespace kernel;
  const Device device("webgpu");
  constexpr int kThreads = 128;
  for (const int exits : {70, 71, 72, 81, 100, 120, 126}) {
    const Kernel leave{"leave", {.block = kThreads}, [=](InOut<int> out) {
                         for (int i = 0; i < exits; ++i) {
                           return_if(thread_index() == i);
                           out[thread_index()] = i + 1;
                         }
                       }};
    const auto out = device.upload(std::vector<int>(kThreads));
    try {
      leave.launch(device.stream(), {.blocks = 1}, out);
    } catch (const UnsupportedError& error) {
      EXPECT_GT(exits, 72);
      EXPECT_THAT(error.what(), HasSubstr("kernel leave: its branches and loops nest more than"));
      continue;
    }
    const std::vector<int> passed = out.download();
    for (int i = 0; i < kThreads; ++i) EXPECT_EQ(passed[i], std::min(i, exits)) << exits;
  }
}

TEST(WebGpu, AChildOfForkGetsAnErrorAndCanExit) {
  const Device device("webgpu");
  const Readback in_flight = device.stream().read_async(spin(device.stream(), 1000));
  const auto use = [&] {
    alarm(60);  // Only so that a failure does not hang.
    try {
      spin(device.stream(), 10).download();
    } catch (const DeviceError& error) {
      std::fputs(error.what(), stderr);
    }
    std::atexit([] { std::fputs(", said its own handler", fdopen(STDERR_FILENO, "w")); });
    std::exit(3);
  };
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(use(), testing::ExitedWithCode(3), "before a fork.*said its own handler");
  EXPECT_EQ(in_flight.get<int>()[0], 500);
  EXPECT_EQ(spin(device.stream(), 10).download()[0], 5);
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
