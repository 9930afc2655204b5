// The public API, on each device present.
#include <numeric>
#include <thread>

#include "runtime/scripted.h"
#include "support/devices.h"
#include "support/files.h"

namespace heddle {
namespace {

TEST(Devices, BadNamesAreRefused) {
  EXPECT_THAT([] { Device("tpu"); }, fails_with<DeviceError>("'tpu' is unknown"));
  EXPECT_THAT([] { Device("cpu:x"); }, fails_with<DeviceError>("cpu"));
  EXPECT_THAT([] { Device("cpu:1"); }, fails_with<DeviceError>("cpu"));
  EXPECT_THAT([] { Device("cuda:4096"); }, fails_with<DeviceError>("cuda"));
  EXPECT_THAT([] { Device("remote"); }, fails_with<DeviceError>("remote: "));
  const test::ScopedVariable variable("HEDDLE_DEVICE", "hip:4096");
  EXPECT_THAT([] { Device::best(); }, fails_with<DeviceError>("hip:"));
}

TEST(Devices, EachBackEndGivesDevicesOrAReason) {
  std::vector<std::string> names;
  for (const BackendReport& report : find_devices()) {
    names.push_back(report.name);
    EXPECT_NE(report.devices.empty(), report.problem.empty()) << report.name;
    for (const Device& device : report.devices) EXPECT_TRUE(Device(device.name()) == device);
  }
  EXPECT_THAT(names, ElementsAre("cuda", "cpu", "hip", "webgpu", "check", "remote"));
}

using Buffers = test::OnEachDevice;

TEST_P(Buffers, RoundTripAtEverySize) {
  // The largest passes several times through a driver's staging memory.
  for (const int count : {0, 1, 1000, 300'001, 9'000'001}) {
    Ints values(count);
    std::iota(values.begin(), values.end(), count);
    EXPECT_TRUE(device().upload(values).download() == values) << count;
  }
  EXPECT_THAT(device().upload(std::vector{true, false}).download(), ElementsAre(true, false));
}

TEST_P(Buffers, SlicesShareMemory) {
  const auto x = device().upload(Ints{1, 2, 3, 4, 5});
  stream().zero(x.slice(1, 1));
  stream().copy(x.slice(3, 2), x.slice(0, 2));
  EXPECT_THAT(x.download(), ElementsAre(1, 0, 3, 1, 0));
  EXPECT_TRUE(x.slice(0, 2).overlaps(x.slice(1, 2)));
  EXPECT_FALSE(x.slice(2, 2).overlaps(x.slice(0, 2)));
  EXPECT_EQ(x.slice(2, 2).reinterpret(DType::i64).size(), 1);
}

TEST_P(Buffers, MisuseIsRefused) {
  const auto x = device().allocate<float>(4);
  EXPECT_THAT([&] { x.slice(3, 2); }, fails_with<IndexError>("buffer of 4"));
  EXPECT_THAT([&] { x.slice(1, 2).reinterpret(DType::f64); }, fails_with<ValueError>("f64"));
  EXPECT_THAT([&] { return Buffer<double>(x); }, fails_with<ValueError>("holds f32"));
  EXPECT_THAT([&] { stream().copy(x.slice(0, 2), x.slice(1, 2)); }, fails_with("overlap"));
  EXPECT_THAT([&] { stream().copy(x, device().allocate<float>(3)); }, fails_with("3 elements"));
  EXPECT_THAT([&] { device().allocate<float>(-1); }, fails_with<ValueError>("negative"));
  EXPECT_THROW(device().allocate<double>(std::int64_t{1} << 62), OutOfMemoryError);
  EXPECT_THROW(device().allocate<double>(std::int64_t{1} << 46), OutOfMemoryError);
  EXPECT_THAT(device().upload(Ints{1}).download(), ElementsAre(1));
}

TEST_P(Buffers, AdoptedMemoryIsShared) {
  const auto x = device().upload(Ints{1, 2, 3});
  if (x.address() == nullptr) {
    std::int32_t foreign = 0;
    EXPECT_THAT([&] { device().adopt(DType::i32, &foreign, 1, nullptr); },
                fails_with<UnsupportedError>("cannot use foreign memory"));
    return;
  }
  const AnyBuffer same = device().adopt(DType::i32, x.slice(1, 2).address(), 2, nullptr);
  stream().zero(same);
  EXPECT_TRUE(same.overlaps(x));
  EXPECT_THAT(x.download(), ElementsAre(1, 0, 0));
}

TEST_P(Buffers, ViewsNameTheRightElements) {
  const View view(device().upload(Ints{0, 1, 2, 3, 4, 5, 6}), {2, 3});
  const auto span = [](const View& v) { return Buffer<std::int32_t>(v.buffer()).download(); };
  EXPECT_TRUE(view.is_contiguous());
  EXPECT_FALSE(view.transpose(0, -1).is_contiguous());
  EXPECT_THAT(view.transpose(0, 1).strides(), ElementsAre(1, 3));
  EXPECT_THAT(span(view.select(0, 1)), ElementsAre(3, 4, 5));
  EXPECT_THAT(span(view.narrow(1, 1, 1)), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(view.narrow(1, 3, 0).select(0, 1).buffer().size(), 0);
  EXPECT_THAT([&] { view.select(2, 0); }, fails_with<IndexError>("no axis 2"));
  EXPECT_THAT([&] { view.narrow(1, 2, 2); }, fails_with<IndexError>("[2, 3]"));
  EXPECT_THAT([&] { View(view.buffer(), {7}); }, fails_with<ValueError>("reaches past"));
  EXPECT_THAT([&] { View(view.buffer(), {2}, {-1}); }, fails_with<ValueError>("negative"));
  EXPECT_THAT([&] { View(view.buffer(), {5}, {std::int64_t{1} << 62}); }, fails_with("past"));
}
HEDDLE_ON_EACH_DEVICE(Buffers);

using Streams = test::OnEachDevice;

TEST_P(Streams, AWritesSourceMayChangeAtOnce) {
  const auto x = device().allocate<std::int32_t>(40'000);
  for (std::int32_t i = 0; i < x.size(); ++i) stream().write(x.slice(i, 1), &i);
  Ints expected(x.size());
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_TRUE(x.download() == expected);
}

TEST_P(Streams, EventsOrderAndTimeWork) {
  const Stream other(device());
  const auto x = device().allocate<std::int32_t>(1 << 22);
  const Event start = stream().record();
  stream().write(x, Ints(x.size(), 9).data());
  const Event end = stream().record();
  other.wait(end);
  std::int32_t last = 0;
  other.read(&last, x.slice(x.size() - 1, 1));
  EXPECT_EQ(last, 9);
  EXPECT_TRUE(end.done());
  EXPECT_GT(end.seconds_since(start), 0);
}

TEST_P(Streams, ServeSeveralThreads) {
  const Stream streams[] = {stream(), Stream(device()), Stream(device())};
  const auto ones = device().upload(Ints(64, 1));
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([&, t] {
      for (int round = 0; round < 100; ++round) {
        Ints expected(64 + round, t);
        const auto x = device().upload(expected);
        streams[t % 3].copy(x.slice(0, 64), ones);
        std::fill_n(expected.begin(), 64, 1);
        ASSERT_EQ(x.download(), expected);
        if (round % 25 == t) device().empty_cache();
      }
    });
  }
}

TEST_P(Streams, ExitWithWorkInFlightIsClean) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave = [] {
    static const Stream other(device());
    static const auto x = device().allocate<float>(1 << 22);
    static const Graph graph = Graph::capture(other, [] { other.zero(x); });
    for (int i = 0; i < 20; ++i) graph.launch(other);
    std::exit(0);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(0), "");
}
HEDDLE_ON_EACH_DEVICE(Streams);

using Graphs = test::OnEachDevice;

TEST_P(Graphs, RunOnlyWhenReplayed) {
  const auto input = device().upload(Ints{1, 2});
  const auto output = device().upload(Ints{0, 0});
  const Graph graph = Graph::capture(stream(), [&] {
    const auto scratch = device().allocate<std::int32_t>(2);
    stream().copy(scratch, input);
    stream().copy(output, scratch);
  });
  EXPECT_THAT(output.download(), ElementsAre(0, 0));
  const std::int64_t launches = device().kernel_stats().launches;
  graph.launch(stream());
  EXPECT_THAT(output.download(), ElementsAre(1, 2));
  stream().write(input, Ints{3, 4}.data());
  stream().synchronize();
  graph.launch(Stream(device()));
  EXPECT_THAT(output.download(), ElementsAre(3, 4));
  EXPECT_EQ(device().kernel_stats().launches, launches + 2);
}

TEST_P(Graphs, RepeatAHostWriteOnEveryReplay) {
  Buffer<std::int32_t> x;
  const Graph graph = Graph::capture(stream(), [&] { x = device().upload(Ints{5, 6}); });
  for (int replay = 0; replay < 2; ++replay) {
    graph.launch(stream());
    EXPECT_THAT(x.download(), ElementsAre(5, 6));
    stream().zero(x);
  }
}

TEST_P(Graphs, Nest) {
  const auto x = device().upload(Ints{1, 2});
  const Graph outer = [&] {
    const Graph inner = Graph::capture(stream(), [&] { stream().write(x, Ints{3, 4}.data()); });
    return Graph::capture(stream(), [&] {
      inner.launch(stream());
      stream().zero(x.slice(0, 1));
    });
  }();
  outer.launch(stream());
  EXPECT_THAT(x.download(), ElementsAre(0, 4));
}

TEST_P(Graphs, RefuseWaitsAndOtherThreadsDuringCapture) {
  const auto x = device().upload(Ints{1});
  std::int32_t value = 0;
  const std::function<void()> refused[] = {
      [&] { x.download(); },          [&] { stream().read(&value, x); },
      [] { stream().synchronize(); }, [] { device().synchronize(); },
      [] { stream().record(); },      [] { Graph::capture(stream(), [] {}); }};
  for (const auto& action : refused) {
    EXPECT_THAT([&] { Graph::capture(stream(), action); }, fails_with<ValueError>("capture"));
  }
  Graph::capture(stream(), [&] {
    const std::jthread thread(
        [&] { EXPECT_THAT([&] { stream().zero(x); }, fails_with<ValueError>("another thread")); });
  }).launch(stream());
  EXPECT_THAT(x.download(), ElementsAre(1));
}
HEDDLE_ON_EACH_DEVICE(Graphs);

}  // namespace
}  // namespace heddle
