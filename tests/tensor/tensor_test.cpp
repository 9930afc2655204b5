#include <cstring>

#include <heddle/kernel.h>

#include "tensor/tensors.h"

namespace heddle::test {
namespace {

using testing::ElementsAre;
using Tensors = TensorTest;

TEST_P(Tensors, ViewsShareStorageAndItsVersion) {
  const Tensor x = counting({2, 3});
  const Tensor column = x.t()[1];
  EXPECT_TRUE(column.shares_storage_with(x));
  EXPECT_EQ(column.strides(), Strides{3});
  EXPECT_EQ(column.storage_offset(), 1);
  EXPECT_EQ(x.version(), 0);
  column *= 10;
  EXPECT_EQ(x.version(), 1);
  EXPECT_THAT(floats(x), ElementsAre(0, 10, 2, 3, 40, 5));
  EXPECT_FALSE(x.clone().shares_storage_with(x));
  EXPECT_TRUE(x.contiguous().shares_storage_with(x));
  EXPECT_FALSE(x.t().reshape({6}).shares_storage_with(x));
}

TEST_P(Tensors, HostValuesKeepTheirDtype) {
  EXPECT_EQ(tensor({1, 2}, on()).dtype(), DType::i32);
  EXPECT_THAT(tensor({true, false}, on()).to_vector<bool>(), ElementsAre(true, false));
  EXPECT_THAT(floats(tensor({1.5F, -2.0F}, on(DType::bf16))), ElementsAre(1.5, -2));
  constexpr std::int64_t kLarge = (std::int64_t{1} << 60) + 1;
  EXPECT_EQ((full({}, kLarge, on()) + 1).item<std::int64_t>(), kLarge + 1);
  EXPECT_EQ(full({1, 1}, 0.25, on(DType::f16)).item<float>(), 0.25F);
}

TEST_P(Tensors, UploadsTakeUnalignedBytesWithoutAKernel) {
  const std::array<float, 4> values{1, 2, 3, 4};
  std::array<std::byte, 1 + sizeof values> bytes{};
  std::memcpy(&bytes[1], values.data(), sizeof values);
  const Tensor packed = empty({4, 2}, on());
  Tensor alone;
  const KernelStats spent = cost([&] {
    alone = from_host(&bytes[1], DType::f32, {2, 2}, on());
    for (const Tensor& half : packed.chunk(2)) half.copy_from_host(&bytes[1]);
  });
  EXPECT_EQ(spent.launches, 0);
  EXPECT_THAT(floats(alone), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(floats(packed), ElementsAre(1, 2, 3, 4, 1, 2, 3, 4));
  packed.t()[0].copy_from_host(&bytes[1]);
  EXPECT_THAT(floats(packed), ElementsAre(1, 2, 2, 4, 3, 2, 4, 4));
}

TEST_P(Tensors, MoveToTheHostAndBack) {
  const Tensor host = counting({2, 3}).t().to(Device("cpu"));
  EXPECT_THAT(floats(host), ElementsAre(0, 3, 1, 4, 2, 5));
  const Tensor back = zeros({3, 2}, on(DType::i64)).copy_(host + 1);
  EXPECT_THAT(floats(back), ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_P(Tensors, MixWithAUsersKernels) {
  using namespace kernel;
  const Kernel twice{"twice", [](InOut<float> x) {
                       const auto i = global_index();
                       if_(i < x.size(), [&] { x[i] *= 2; });
                     }};
  const Tensor x = counting({3});
  const Buffer<float> memory(x.buffer_view().buffer());
  x += 1;
  const Tensor before = x.clone();
  twice.launch(stream(), {.threads = 3}, memory);
  x += 1;
  EXPECT_THAT(memory.download(), ElementsAre(3, 5, 7));
  EXPECT_THAT(floats(before), ElementsAre(1, 2, 3));
}

TEST_P(Tensors, TwoNamesOfOneBufferStayInOrder) {
  const Tensor x = counting({4});
  const Tensor other = from_view(x.buffer_view());
  x += 1;
  other.slice(0, 1).copy_(x.slice(0, 0, -1));
  EXPECT_THAT(floats(x * 2), ElementsAre(2, 2, 4, 6));
}

TEST_P(Tensors, RandomNumbersFollowTheSeedOnEveryDevice) {
  manual_seed(7);
  const std::vector<float> first = floats(rand({100}, on()));
  EXPECT_NE(floats(rand({100}, on())), first);
  manual_seed(7);
  EXPECT_EQ(floats(rand({100})), first);
  manual_seed(8);
  EXPECT_NE(floats(rand({100}, on())), first);
}

TEST_P(Tensors, BadArgumentsThrowAtTheCall) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT([&] { x + x.t(); }, fails_with<ValueError>("add: the shapes [2, 3] and [3, 2]"));
  EXPECT_THAT([&] { x.t().view({6}); }, fails_with("use reshape"));
  EXPECT_THAT([&] { x[2]; }, fails_with<IndexError>("has no position 2"));
  EXPECT_THAT([&] { sum(x, {2}); }, fails_with<IndexError>("no axis 2"));
  EXPECT_THAT([&] { x[0].expand({2, 3}).add_(1); }, fails_with("repeats its elements"));
  EXPECT_THAT([&] { x.to(DType::i32).div_(2); }, fails_with("cannot be written"));
  EXPECT_THAT([&] { x.to(DType::u8).fill_(256); }, fails_with("256 does not fit u8"));
  EXPECT_THAT([&] { matmul(x, x); }, fails_with("the inner sizes 3 and 2 differ"));
  EXPECT_THAT([&] { x + Tensor(); }, fails_with("undefined"));
  EXPECT_THAT([&] { x.to(DType::u32) + 1; }, fails_with<UnsupportedError>("u32"));
  EXPECT_THAT([&] { empty(Shape(17, 1), on()); }, fails_with<UnsupportedError>("17 axes"));
  EXPECT_THAT([&] { arange(0, 1, 0, on()); }, fails_with("do not lead"));
  EXPECT_THAT(floats(x), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_P(Tensors, MoveToEveryOtherDeviceAndNeverMixWithIts) {
  const Tensor x = (counting({2, 3}) + 1).t();
  for (const BackendReport& backend : find_devices()) {
    for (const Device& other : backend.devices) {
      const Tensor there = x.to(other);
      EXPECT_EQ(there.device(), other);
      EXPECT_THAT(floats((there * 2).to(device())), ElementsAre(2, 8, 4, 10, 6, 12));
      if (other == device()) continue;
      EXPECT_THAT([&] { x + there; }, fails_with<ValueError>(GetParam() + " and " + other.name()));
    }
  }
}

TEST_P(Tensors, CountPastTwoToTheThirtyFirst) {
  if (device().target().backend == "check") GTEST_SKIP() << "too large to interpret";
  constexpr std::int64_t kCount = (std::int64_t{1} << 31) + 5;
  if (device().target().backend == "webgpu") {
    EXPECT_THROW(argmax(zeros({kCount}, on(DType::boolean))).item<std::int64_t>(), Error);
    return;  // No binding is so large.
  }
  const Tensor flags = zeros({kCount}, on(DType::boolean));
  flags[-1].fill_(true);
  EXPECT_EQ(argmax(flags).item<std::int64_t>(), kCount - 1);
}

HEDDLE_ON_EACH_DEVICE(Tensors);

TEST(Printing, ShowsValuesInColumns) {
  EXPECT_EQ(to_string(tensor({1.5F, -20.0F, 3.0F, 4.0F}).view({2, 2})),
            "tensor([[  1.5000, -20.0000],\n"
            "        [  3.0000,   4.0000]])");
  EXPECT_EQ(to_string(full({}, true)), "tensor(true, dtype=bool)");
  EXPECT_EQ(to_string(zeros({0, 2})), "tensor([], shape=[0, 2])");
  EXPECT_EQ(to_string(arange(2000)),
            "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000], dtype=i64)");
}

}  // namespace
}  // namespace heddle::test
