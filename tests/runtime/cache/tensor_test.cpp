// The tables of the libraries and of the fuser are shared by all devices, and locked by no
// compiler.
#include <gmock/gmock.h>

#include <heddle/kernel.h>
#include <heddle/tensor.h>

#include <atomic>
#include <future>

#include "runtime/cache/rendezvous.h"

namespace heddle::test {
namespace {

using Operation = std::function<Tensor(const Tensor&)>;

/// Runs it on two devices, neither of whose compilers returns until both have started.
void expect_parallel(const Operation& operation, const std::vector<float>& expected) {
  const auto compiling = std::make_shared<Rendezvous>();
  const auto run = [&] {
    const Device device = device_calling([compiling] { compiling->meet(2); });
    return operation(tensor({1.0F, 2.0F, 3.0F, 4.0F}, {.device = device}).view({2, 2}))
        .to_vector<float>();
  };
  auto other = std::async(std::launch::async, run);
  EXPECT_EQ(run(), expected);
  EXPECT_EQ(other.get(), expected);
}

TEST(ParallelTensors, FusedKernels) {
  expect_parallel([](const Tensor& x) { return x * x + 1; }, {2, 5, 10, 17});
}

TEST(ParallelTensors, Reductions) {
  expect_parallel([](const Tensor& x) { return sum(x); }, {10});
}

TEST(ParallelTensors, LibraryKernels) {
  expect_parallel([](const Tensor& x) { return matmul(x, x); }, {7, 10, 15, 22});
}

TEST(ParallelTensors, AnotherStreamCompilesAndRunsMeanwhile) {
  Rendezvous entered;
  Rendezvous released;
  std::atomic<int> compilations = 0;
  const Device device = device_calling([&] {
    if (++compilations > 1) return;
    entered.arrive();
    released.await(1);
  });
  const Stream stream(device);
  const auto values = device.upload(std::vector<int>{1});
  const Tensor x = tensor({1.0F, 2.0F}, {.device = device});
  auto slow = std::async(std::launch::async, [&] { return (x + x).to_vector<float>(); });
  entered.await(1);
  const kernel::Kernel add{"add", {.block = 1}, [](kernel::InOut<int> y) { y[0] += 2; }};
  add.launch(stream, {.threads = 1}, values);
  stream.synchronize();
  released.arrive();
  EXPECT_THAT(slow.get(), testing::ElementsAre(2, 4));
  EXPECT_THAT(values.download(), testing::ElementsAre(3));
}

TEST(ParallelTensors, ThreadsCompileTogetherOnOneDevice) {
  Rendezvous compiling;
  const Device device = device_calling([&] { compiling.meet(2); });
  const Tensor x = tensor({1.0F, 2.0F}, {.device = device});
  auto other = std::async(std::launch::async, [&] { return (x * x).to_vector<float>(); });
  EXPECT_THAT((x + x).to_vector<float>(), testing::ElementsAre(2, 4));
  EXPECT_THAT(other.get(), testing::ElementsAre(1, 4));
}

TEST(ParallelTensors, ACaptureFailsOnceItHasLostAnUpdate) {
  const Device device = device_calling([] { throw DeviceError("no luck"); });
  const Tensor x = tensor({1.0F}, {.device = device});
  const auto carry_on = [&] { EXPECT_THROW(x.add_(1).buffer_view(), DeviceError); };
  EXPECT_THROW(Graph::capture(device.stream(), carry_on), DeviceError);
  EXPECT_EQ(x.item<float>(), 1);
}

TEST(ParallelTensors, AFailedCompilationIsTriedAgain) {
  const auto broken = std::make_shared<bool>(true);
  const Device device = device_calling([broken] {
    if (*broken) throw DeviceError("no luck");
  });
  const Tensor x = tensor({1.0F, 2.0F}, {.device = device});
  EXPECT_THROW((x + x).to_vector<float>(), DeviceError);
  *broken = false;
  EXPECT_THAT((x + x).to_vector<float>(), testing::ElementsAre(2, 4));
}

}  // namespace
}  // namespace heddle::test
