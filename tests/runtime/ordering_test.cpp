// What the runtime promises about lifetimes and order, on a driver that runs work as late as it
// may.
#include <algorithm>

#include "runtime/scripted.h"

namespace heddle {
namespace {

using Lifetime = Scripted;

TEST_F(Lifetime, AnAdoptedOwnerOutlivesQueuedWork) {
  auto owner = std::make_shared<Ints>(3, 5);
  const std::weak_ptr<Ints> watch = owner;
  stream.zero(device.adopt(DType::i32, owner->data(), 3, owner));
  owner.reset();
  EXPECT_FALSE(watch.expired());
  stream.synchronize();
  EXPECT_TRUE(watch.expired());
}

TEST_F(Lifetime, AProgramOutlivesQueuedWork) {
  launch(program(), {}, {}, {});
  EXPECT_EQ(driver->loaded_kernels, 1);
  device.synchronize();
  EXPECT_EQ(driver->loaded_kernels, 0);
}

TEST_F(Lifetime, ABufferOutlivesItsStream) {
  AnyBuffer buffer;
  {
    const Stream brief(device);
    buffer = brief.allocate(DType::i32, 3);
    brief.write(buffer, Ints{1, 2, 3}.data());
  }
  EXPECT_THAT(Buffer<std::int32_t>(buffer).download(), ElementsAre(1, 2, 3));
  buffer = {};
  EXPECT_EQ(driver->held_bytes, 0);
}

using GraphMemory = Scripted;

TEST_F(GraphMemory, ScratchIsReusedOnlyWithinTheCapture) {
  void* scratch = nullptr;
  const Graph graph = Graph::capture(stream, [&] {
    {
      const AnyBuffer first = bytes(4 * kMiB);
      scratch = first.address();
      stream.zero(first);
    }
    EXPECT_EQ(bytes(4 * kMiB).address(), scratch);
  });
  device.empty_cache();
  EXPECT_GE(driver->held_bytes, 4 * kMiB);
  EXPECT_NE(bytes(4 * kMiB).address(), scratch);
}

TEST_F(GraphMemory, IsHeldUntilTheLastReplayEnds) {
  const auto result = ints();
  {
    auto input = device.upload(Ints{1, 2, 3});
    const Graph graph = Graph::capture(stream, [&] {
      const auto scratch = ints();
      stream.copy(scratch, input);
      launch(program(), {}, {}, {});
      stream.copy(result, scratch);
    });
    input = {};
    graph.launch(other);
  }
  device.upload(Ints{7, 7, 7});
  stream.synchronize();
  EXPECT_EQ(driver->loaded_kernels, 1);
  EXPECT_THAT(result.download(), ElementsAre(1, 2, 3));
  device.empty_cache();
  EXPECT_EQ(driver->loaded_kernels, 0);
  EXPECT_EQ(device.memory_stats().allocated_bytes, result.bytes());
}

TEST_F(GraphMemory, ReplaysOnTwoStreamsTakeTurns) {
  const Graph graph = Graph::capture(stream, [&] { stream.zero(ints()); });
  graph.launch(stream);
  const Event first = stream.record();
  graph.launch(other);
  other.synchronize();
  EXPECT_TRUE(first.done());
}

TEST_F(GraphMemory, AGraphTakesTurnsWithThoseThatHoldIt) {
  const Graph inner = Graph::capture(stream, [&] { stream.zero(ints()); });
  const auto around = [&](const Graph& graph) {
    return Graph::capture(stream, [&] { graph.launch(stream); });
  };
  const Graph graphs[] = {inner, around(around(inner)), around(inner), inner};
  std::optional<Event> before;
  for (int i = 0; i < 4; ++i) {
    const Stream& on = i % 2 == 0 ? stream : other;
    graphs[i].launch(on);
    const Event ended = on.record();
    if (const auto earlier = std::exchange(before, ended)) {
      ended.wait();
      EXPECT_TRUE(earlier->done()) << i;
      graphs[i].launch(on);
      before = on.record();
    }
  }
}

TEST_F(GraphMemory, AFreshOutputIsReadyForAnyStream) {
  auto x = device.upload(Ints{1, 2, 3});
  const Graph graph = Graph::capture(stream, [&] { return x; });
  EXPECT_THAT(stream.read_async(graph.launch(other)).get<int>(), ElementsAre(1, 2, 3));
}

using Overlap = Scripted;

TEST_F(Overlap, NeedsALaunchJustBeforeAndAnAwait) {
  const auto step = program();
  const AnyBuffer weights = ints();
  const AnyBuffer x = ints();
  const Graph graph = Graph::capture(stream, [&] { stream.zero(x); });
  const std::function<void()> breaks[] = {[] {},
                                          [&] { stream.zero(x); },
                                          [&] { stream.copy(x, weights); },
                                          [&] { stream.write(x, Ints(3).data()); },
                                          [&] { stream.wait(other.record()); },
                                          [&] { graph.launch(stream); }};
  for (const auto& interrupt : breaks) {
    driver->overlaps.clear();
    interrupt();
    launch(step, weights, x, x);
    launch(step, weights, x, x);
    launch(program(false), weights, x, x);
    EXPECT_THAT(driver->overlaps, ElementsAre(false, true, false));
  }
}

TEST_F(Overlap, NeverWhileAnEarlyReadMayStillBeWritten) {
  const auto step = program();
  const AnyBuffer a = ints();
  const AnyBuffer b = ints();
  const auto work = [&] {
    launch(step, {}, {}, a);
    launch(step, {}, a, b);
    launch(step, a.slice(1, 1), {}, {});  // The writer is two launches back, in the same chain.
    launch(step, a, {}, a);
    launch(step, b, {}, {});
    launch(step, a, {}, {});
  };
  const auto expected = ElementsAre(false, true, false, true, true, false);
  work();
  EXPECT_THAT(std::exchange(driver->overlaps, {}), expected);
  const Graph graph = Graph::capture(stream, work);
  launch(step, {}, {}, {});
  EXPECT_THAT(std::exchange(driver->overlaps, {}), ElementsAre(false));
  graph.launch(stream);
  EXPECT_THAT(driver->overlaps, expected);
}

TEST_F(Overlap, SeesThroughTwoAdoptionsOfOneArray) {
  const auto step = program();
  Ints host(3);
  const AnyBuffer a = device.adopt(DType::i32, host.data(), 3, nullptr);
  const AnyBuffer b = device.adopt(DType::i32, host.data(), 3, nullptr);
  EXPECT_TRUE(a.overlaps(b));
  launch(step, {}, {}, a);
  launch(step, b, {}, {});
  EXPECT_THAT(driver->overlaps, ElementsAre(false, false));
}

TEST_F(Overlap, SeesThroughAnAdoptionOfHeddlesOwnMemory) {
  const auto step = program();
  const AnyBuffer own = ints();
  launch(step, {}, {}, own);
  const AnyBuffer alias = device.adopt(DType::i32, own.address(), 3, nullptr);
  launch(step, alias, {}, alias);
  launch(step, own, {}, {});
  EXPECT_THAT(driver->overlaps, ElementsAre(false, false, false));
}

using Launching = Scripted;

TEST_F(Launching, ChecksItsArguments) {
  const auto step = program();
  const runtime::LaunchArgument none[] = {AnyBuffer(), AnyBuffer(), AnyBuffer()};
  const auto with = [&](std::array<std::int64_t, 3> blocks, std::int64_t shared) {
    return [=, this] { runtime::launch(stream, step, blocks, shared, none); };
  };
  EXPECT_THAT(with({-1, 1, 1}, 0), fails_with<ValueError>("[-1, 1, 1]"));
  EXPECT_THAT(with({std::int64_t{1} << 31, 1, 1}, 0), fails_with<ValueError>("out of range"));
  EXPECT_THAT(with({1, 1, 1}, 1025), fails_with<ValueError>("1025 bytes of dynamic shared"));
  const Device second = runtime::open_device("second", std::make_unique<test::ScriptedDriver>());
  EXPECT_THAT([&] { launch(step, second.allocate<float>(1), {}, {}); },
              fails_with<ValueError>("is on second but the stream is on scripted"));
  with({4, 0, 1}, 0)();
  EXPECT_EQ(device.kernel_stats().launches, 0);
  with({4, 1, 1}, 1024)();
  EXPECT_EQ(device.kernel_stats().launches, 1);
}

struct Disabled : Scripted {
  Disabled() : Scripted("clusters, dependent_launch") {}
};

TEST_F(Disabled, FeaturesAreHidden) {
  EXPECT_FALSE(device.target().has(Feature::dependent_launch));
  EXPECT_THAT([&] { program(); }, fails_with<UnsupportedError>("dependent_launch"));
  EXPECT_THAT([] { runtime::open_device("x", std::make_unique<test::ScriptedDriver>(), "warp9"); },
              fails_with<ValueError>("warp9"));
}

using FlushHook = Scripted;

TEST_F(FlushHook, RunsBeforeEachOperationButNotInsideItself) {
  const auto x = ints();
  int calls = 0;
  runtime::set_flush_hook(other, [&] {
    ++calls;
    other.write(x, Ints{calls, 0, 0}.data());
  });
  other.allocate(DType::u8, 1);
  EXPECT_EQ(calls, 0);
  other.record();
  other.synchronize();
  device.synchronize();
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(x.download()[0], 4);
  const Graph graph = Graph::capture(other, [] {});
  EXPECT_EQ(calls, 6);
  runtime::set_flush_hook(other, nullptr);
  EXPECT_EQ(x.download()[0], 5);
  graph.launch(other);
  EXPECT_EQ(x.download()[0], 6);
}

}  // namespace
}  // namespace heddle
