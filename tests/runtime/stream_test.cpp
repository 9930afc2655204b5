// Priorities, adopted streams, transfers, faults and graphs' outputs.
#include <future>
#include <numeric>

#include "runtime/scripted.h"
#include "support/devices.h"
#include "support/files.h"

namespace heddle {
namespace {

using Transfers = test::OnEachDevice;

TEST_P(Transfers, AReadbackHasTheValuesOfItsMoment) {
  const auto numbers = device().upload(Ints{1, 2, 3});
  const auto flags = device().upload(std::vector{true, false, true});
  const auto large = device().upload(std::vector<double>(kMiB, 0.5));
  const Readback batch =
      stream().read_async({flags, numbers.slice(1, 2), numbers.slice(0, 0), large});
  stream().zero(numbers);
  const Readback later = stream().read_async(numbers);
  EXPECT_THAT(later.get<std::int32_t>(), ElementsAre(0, 0, 0));
  EXPECT_TRUE(batch.done());
  ASSERT_EQ(batch.size(), 4);
  EXPECT_THAT(batch.get<bool>(0), ElementsAre(true, false, true));
  EXPECT_THAT(batch.get<std::int32_t>(1), ElementsAre(2, 3));
  EXPECT_TRUE(batch.bytes(2).empty());
  EXPECT_TRUE(batch.get<double>(3) == std::vector<double>(kMiB, 0.5));
  EXPECT_THAT([&] { batch.get<float>(1); }, fails_with<ValueError>("holds i32, not f32"));
  EXPECT_THROW(batch.bytes(4), IndexError);
  EXPECT_THAT([&] { Graph::capture(stream(), [&] { stream().read_async(numbers); }); },
              fails_with<ValueError>("capture"));
}

TEST_P(Transfers, ThroughAnotherStreamAreRefusedDuringACapture) {
  const auto x = device().upload(Ints{7});
  const Stream side(device());
  Graph::capture(stream(), [&] {
    stream().zero(x);
    int value = 0;
    EXPECT_THAT([&] { side.read(&value, x); }, fails_with<ValueError>("during a graph capture"));
    EXPECT_THAT([&] { side.read_async(x); }, fails_with<ValueError>("during a graph capture"));
  });
  EXPECT_THAT(side.read_async(x).get<int>(), ElementsAre(7));
}

TEST_P(Transfers, AndTheirEventsOutliveTheirStream) {
  const auto x = device().upload(Ints{3});
  std::optional<Stream> side(device());
  const Event start = side->record();
  const Readback readback = side->read_async(x);
  const Event end = side->record();
  side.reset();
  EXPECT_TRUE(end.done());
  stream().wait(end);
  EXPECT_GE(end.seconds_since(start), 0);
  EXPECT_THAT(readback.get<std::int32_t>(), ElementsAre(3));
}

TEST_P(Transfers, RunAtEveryPriority) {
  for (const int priority : {-1000, -1, 0, 1000}) {
    const Stream own(device(), priority);
    EXPECT_EQ(own.priority(), priority);
    EXPECT_THAT(own.read_async(device().upload(Ints{priority})).get<std::int32_t>(),
                ElementsAre(priority));
  }
}

TEST_P(Transfers, AnAdoptedStreamIsTheSameQueue) {
  const Stream own(device());
  if (own.native_handle() == nullptr) {
    EXPECT_THAT([] { device().adopt_stream(nullptr); }, fails_with<UnsupportedError>("no native"));
    return;
  }
  const Stream adopted = device().adopt_stream(own.native_handle());
  EXPECT_EQ(adopted.native_handle(), own.native_handle());
  const auto x = device().upload(Ints(1 << 22, 1));
  own.zero(x);
  EXPECT_THAT(adopted.read_async(x.slice(x.size() - 1, 1)).get<std::int32_t>(), ElementsAre(0));
}
HEDDLE_ON_EACH_DEVICE(Transfers);

using Outputs = test::OnEachDevice;

TEST_P(Outputs, OfAGraphAreNotOverwrittenUnlessFixedOnesAreAskedFor) {
  const auto input = device().upload(Ints{0});
  const Graph graph = Graph::capture(stream(), [&] {
    const auto result = device().allocate<std::int32_t>(1);
    stream().copy(result, input);
    return result;
  });
  const auto call = [&](std::int32_t value, auto... outputs) {
    stream().write(input, &value);
    return Buffer<std::int32_t>(graph.launch(stream(), outputs...).at(0));
  };
  const auto first = call(1);
  const auto fixed = call(2, GraphOutputs::fixed);
  EXPECT_THAT(fixed.download(), ElementsAre(2));
  const auto third = call(3);
  EXPECT_THAT(first.download(), ElementsAre(1));
  EXPECT_THAT(fixed.download(), ElementsAre(3));
  EXPECT_THAT(third.download(), ElementsAre(3));

  const Graph twice =
      Graph::capture(stream(), [&] { return std::vector<AnyBuffer>{call(4), call(5)}; });
  const Readback both = stream().read_async(twice.launch(stream()));
  EXPECT_THAT(both.get<std::int32_t>(0), ElementsAre(4));
  EXPECT_THAT(both.get<std::int32_t>(1), ElementsAre(5));
}
HEDDLE_ON_EACH_DEVICE(Outputs);

using Staged = Scripted;

TEST_F(Staged, WritesWaitOnlyOnceThePinnedMemoryIsFull) {
  Ints values(10 * kMiB);
  std::iota(values.begin(), values.end(), 0);
  const auto x = device.allocate<std::int32_t>(std::ssize(values));
  stream.zero(ints());
  const Event before = stream.record();
  stream.write(x.slice(0, 4 * kMiB), values.data());
  EXPECT_FALSE(before.done());
  stream.write(x, values.data());
  EXPECT_TRUE(before.done());
  EXPECT_EQ(device.memory_stats().pinned_bytes, 16 * kMiB);
  device.empty_cache();
  EXPECT_EQ(device.memory_stats().pinned_bytes, 0);
  EXPECT_TRUE(x.download() == values);
}

TEST_F(Staged, AReadbackWaitsForNothingAndItsMemoryIsReused) {
  const auto x = device.upload(Ints{4, 5, 6});
  const std::byte* address = nullptr;
  {
    const Readback readback = stream.read_async(x);
    stream.zero(x);
    const Event later = stream.record();
    EXPECT_FALSE(readback.done());
    EXPECT_THAT(readback.get<std::int32_t>(), ElementsAre(4, 5, 6));
    EXPECT_FALSE(later.done());
    address = readback.bytes().data();
  }
  EXPECT_EQ(stream.read_async(x).bytes().data(), address);
}

TEST_F(Staged, ADroppedReadbackKeepsItsMemoryUntilTheCopyEnds) {
  const auto x = device.upload(Ints{4, 5, 6});
  const auto y = device.upload(Ints{7, 8, 9});
  device.synchronize();
  other.read_async(x);
  const Readback kept = stream.read_async(y);
  kept.wait();
  other.synchronize();
  EXPECT_THAT(kept.get<std::int32_t>(), ElementsAre(7, 8, 9));
}

using Native = Scripted;

TEST_F(Native, APriorityReachesTheDriver) {
  const Stream urgent(device, -2);
  EXPECT_THAT(driver->priorities, ElementsAre(0, 0, -2));
}

TEST_F(Native, AnAdoptedStreamKeepsItsOwnerAndNeverOverlapsForeignWork) {
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watch = owner;
  const auto x = ints();
  {
    const Stream adopted = device.adopt_stream(other.native_handle(), std::move(owner));
    other.write(x, Ints{1, 2, 3}.data());
    EXPECT_THAT(adopted.read_async(x).get<std::int32_t>(), ElementsAre(1, 2, 3));
    run(adopted, "first");
    run(adopted, "second");
    EXPECT_THAT(driver->overlaps, ElementsAre(false, false));
    EXPECT_FALSE(watch.expired());
  }
  EXPECT_TRUE(watch.expired());
}

class Faults : public Scripted {
 protected:
  Faults() { driver->faulty = "wild"; }
};

TEST_F(Faults, SurfaceAtEveryKindOfWaitAndNameTheKernel) {
  run(stream, "waited_for");
  stream.synchronize();
  run(stream, "before_an_event");
  const Event event = stream.record();
  run(stream, "wild");
  event.wait();
  const auto x = ints();
  const std::function<void()> waits[] = {
      [&] { stream.record().wait(); }, [&] { other.synchronize(); }, [&] { device.synchronize(); },
      [&] { x.download(); }, [&] { stream.read_async(x).wait(); }};
  for (const auto& wait : waits)
    EXPECT_THAT(wait, fails_with<DeviceError>("an illegal access; it was in kernel wild;"));
}

TEST_F(Faults, ListEveryKernelThatMayHaveBeenRunning) {
  driver->has_graphs = true;
  const Graph graph = Graph::capture(stream, [&] { run(stream, "wild"); });
  run(stream, "first");
  graph.launch(stream);
  run(other, "elsewhere");
  EXPECT_EQ(driver->replays, 1);
  EXPECT_THAT([&] { stream.synchronize(); },
              fails_with<DeviceError>("kernels first, wild, elsewhere; HEDDLE_LAUNCH_BLOCKING"));
}

TEST_F(Faults, OfADroppedStreamAreThrownByTheDevicesNextWait) {
  {
    const Stream passing(device);
    passing.zero(ints());
    driver->before_wait = [] { throw DeviceError("told once"); };
  }
  EXPECT_THAT([&] { device.synchronize(); }, fails_with<DeviceError>("told once"));
  device.synchronize();
}

using Waits = Scripted;

TEST_F(Waits, LeaveTheStreamToOtherThreads) {
  const auto x = ints();
  const auto large = device.allocate<float>(kMiB);
  const std::function<void()> waits[] = {[&] { stream.synchronize(); }, [&] { x.download(); },
                                         [&] { large.download(); }};
  for (const auto& wait : waits) {
    stream.zero(x);
    std::future<void> queued;
    driver->before_wait = [&] {
      queued = std::async(std::launch::async, [&] { stream.zero(x); });
      EXPECT_EQ(queued.wait_for(std::chrono::minutes(1)), std::future_status::ready);
    };
    wait();
    EXPECT_TRUE(queued.valid());
  }
}

struct Blocking {
  test::ScopedVariable setting{"HEDDLE_LAUNCH_BLOCKING", "1"};
};
class BlockingFaults : Blocking, public Faults {};

TEST_F(BlockingFaults, HaveOneSuspectEvenInAGraph) {
  driver->has_graphs = true;
  const Graph graph = Graph::capture(stream, [&] {
    for (const char* name : {"first", "wild", "last"}) run(stream, name);
  });
  EXPECT_THAT([&] { graph.launch(stream); }, fails_with<DeviceError>("it was in kernel wild;"));
}

}  // namespace
}  // namespace heddle
