// Bytes, slices and aliases, on a device whose buffers hold only aligned words.
#include <numeric>

#include <heddle/tensor.h>

#include "drivers/webgpu/adapters.h"

namespace heddle::test {
namespace {

using namespace kernel;
using Bytes = std::vector<std::uint8_t>;

Bytes rising_bytes(int count, int first) {
  Bytes bytes(count);
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

TEST(WebGpuMemory, TransfersOfAnyBytesLeaveTheirNeighbours) {
  const Device device("webgpu");
  const Stream stream = device.stream();
  const Bytes before = rising_bytes(48, 1);
  const Bytes fresh = rising_bytes(48, 101);
  const auto other = device.upload(fresh);
  for (const int to : {0, 1, 2, 3}) {
    for (const int count : {1, 2, 4, 7, 13}) {
      const auto expect = [&](const Bytes& source, int from, const auto& action) {
        const auto x = device.upload(before);
        action(x, x.slice(to, count));
        Bytes expected = before;
        std::copy_n(&source[from], count, &expected[to]);
        EXPECT_EQ(x.download(), expected) << count << " bytes from " << from << " to " << to;
        EXPECT_EQ(x.slice(to, count).download(), Bytes(&expected[to], &expected[to + count]));
      };
      expect(Bytes(count), 0, [&](const auto&, const auto& part) { stream.zero(part); });
      expect(fresh, 0, [&](const auto&, const auto& part) { stream.write(part, fresh.data()); });
      for (const int from : {to + count, 20, 21}) {
        expect(fresh, from,
               [&](const auto&, const auto& part) { stream.copy(part, other.slice(from, count)); });
        expect(before, from,
               [&](const auto& x, const auto& part) { stream.copy(part, x.slice(from, count)); });
      }
    }
  }
}

TEST(WebGpuMemory, NarrowStoresFromManyBlocksKeepOneAnother) {
  const Device device("webgpu");
  constexpr int kBlocks = 3;
  constexpr int kCount = 30'000;
  // Neighbouring bytes belong to different blocks.
  const Kernel interleave{"interleave", {.block = 64}, [](Out<std::uint8_t> out) {
                            for (const auto i : range(thread_index() * kBlocks + block_index(),
                                                      out.size(), 64 * kBlocks))
                              out[i] = cast<std::uint8_t>(i + 1);
                          }};
  const auto x = device.upload(Bytes(kCount + 2, 0xff));
  interleave.launch(device.stream(), {.blocks = kBlocks}, x.slice(1, kCount));
  Bytes expected = rising_bytes(kCount + 2, 0);
  expected.front() = expected.back() = 0xff;
  EXPECT_TRUE(x.download() == expected);
}

TEST(WebGpuMemory, OneAllocationMayBeReadAndWrittenUnderTwoNames) {
  const Kernel relay{"relay", {.block = 1}, [](In<std::uint8_t> bytes, InOut<int> words) {
                       const auto before = cast<int>(bytes[1]);
                       words[0] = 0x01020304;
                       words[1] = before * 1000 + cast<int>(bytes[1]);
                     }};
  // Overlapping, in neighbouring words, and far apart.
  for (const int first_byte : {5, 1, 1021}) {
    const auto run = [&](const Device& device) {
      const auto all = device.upload(rising_bytes(1024, 9));
      relay.launch(device.stream(), {.blocks = 1}, all.slice(first_byte, 3),
                   Buffer<int>(all.slice(4, 8).reinterpret(DType::i32)));
      return all.download();
    };
    EXPECT_EQ(run(Device("webgpu")), run(Device("cpu"))) << first_byte;
  }
}

TEST(WebGpuMemory, EmptyAndReadOnlyBuffersAreBound) {
  const Device device("webgpu");
  const Kernel kernel{
      "sparse", {.block = 1}, [](In<int> none, InOut<int> nowhere, In<double> x, Out<double> y) {
        nowhere.store(0, 1, {.when = nowhere.size() > 0});
        y[0] = x.atomic_load(1) + cast<double>(none.load_or(0, 5));
      }};
  const auto y = device.allocate<double>(1);
  kernel.launch(device.stream(), {.blocks = 1}, device.allocate<int>(0), device.allocate<int>(0),
                device.upload(std::vector{1.0, 2.0}), y);
  EXPECT_EQ(y.download()[0], 7);
}

TEST(WebGpuMemory, ABufferPastTheBindingLimitWorksOnlyInSlices) {
  const Device device = webgpu_without("limits");
  const Kernel mark{"mark", {.block = 1}, [](Out<int> out) { out[out.size() - 1] = 7; }};
  const auto large = device.allocate<int>((32 << 20) + 100);
  EXPECT_THAT([&] { mark.launch(device.stream(), {.blocks = 1}, large); },
              fails_with<UnsupportedError>("limit of 134217728; work on it in slices"));
  mark.launch(device.stream(), {.blocks = 1}, large.slice(1000, large.size() - 1000));
  EXPECT_EQ(large.slice(large.size() - 1, 1).download()[0], 7);
}

TEST(WebGpuMemory, ATensorPastTheBindingLimitSurvivesAnUpdate) {
  const Tensor large = empty({(32 << 20) + 100}, {DType::f32, webgpu_without("limits")});
  const Tensor end = large.narrow(0, large.size(0) - 2, 2).fill_(1);
  EXPECT_THAT(end.to_vector<float>(), testing::Each(1));
  EXPECT_THAT([&] { large.add_(1); }, fails_with<UnsupportedError>("work on it in slices"));
  EXPECT_THAT(end.to_vector<float>(), testing::Each(1));
}

}  // namespace
}  // namespace heddle::test
