// The memory guard, with real allocations.
#include <future>
#include <thread>

#include "runtime/scripted.h"
#include "support/devices.h"

namespace heddle {
namespace {

using Names = std::vector<std::string>;

/// "budget" or "full", and a device. There is room for four units of memory and not for five:
/// within a small budget, or because the device itself has no more.
using Limit = std::pair<std::string, std::string>;

std::vector<Limit> limits() {
  std::vector<Limit> all{{"full", "scripted"}};
  for (const Device& device : test::devices()) {
    all.emplace_back("budget", device.name());
    if (device.target().backend == "cuda") all.emplace_back("full", device.name());
  }
  return all;
}

void restore(const MemoryGuard& guard) {
  guard.remove_listener("test");
  guard.set_policy(OutOfMemoryPolicy::fail());
  guard.set_budget(std::nullopt);
  for (const std::string& name : guard.hook_names()) guard.remove_hook(name);
}

class Policies : public testing::TestWithParam<Limit> {
 protected:
  Policies() {
    device.empty_cache();
    if (by_budget) {
      guard.set_budget(device.memory_stats().used_bytes + 4 * unit + unit / 2);
    } else if (GetParam().second != "scripted") {
      device.upload(Ints{1}).download();  // What the driver takes at first use is taken now.
      device.empty_cache();
      ballast = guard.reserve(device.memory_info().free_bytes - 4 * unit - unit / 2);
    }
    for (int i = 0; i < 4; ++i) held.push_back(units(1));
  }
  ~Policies() override { restore(guard); }

  Device open() const {
    if (GetParam().second != "scripted") return Device(GetParam().second);
    auto driver = std::make_unique<test::ScriptedDriver>();
    driver->capacity = 4 * unit + unit / 2;
    return runtime::open_device("scripted", std::move(driver));
  }

  AnyBuffer units(std::int64_t count) const { return device.allocate<std::uint8_t>(count * unit); }

  /// A hook that notes its call and frees `count` units.
  MemoryHook hook(const std::string& name, int count) {
    return {name, [=, this](std::int64_t) {
              called.push_back(name);
              held.resize(held.size() - count);
            }};
  }

  const bool by_budget = GetParam().first == "budget";
  // A GPU's driver keeps some of what it reports as free, so a unit there is far more than that.
  const std::int64_t unit = by_budget                         ? kMiB
                            : GetParam().second == "scripted" ? 20 * kMiB
                                                              : 512 * kMiB;
  const Device device = open();
  const MemoryGuard guard = device.memory_guard();
  const MemoryStats before = device.memory_stats();
  std::optional<MemoryReservation> ballast;
  std::vector<AnyBuffer> held;
  Names called;
};

TEST_P(Policies, FailGivesTheSizesAndLeavesTheDeviceWorking) {
  guard.add_hook(hook("unasked", 4));
  try {
    units(2);
    FAIL() << "it fitted";
  } catch (const OutOfMemoryError& error) {
    EXPECT_EQ(error.requested_bytes(), 2 * unit);
    EXPECT_EQ(error.used_bytes(), device.memory_stats().used_bytes);
    EXPECT_GE(error.used_bytes(), 4 * unit);
    EXPECT_EQ(error.budget_bytes(), guard.budget());
    EXPECT_EQ(error.free_bytes() < 2 * unit, !by_budget);
    for (const std::int64_t size :
         {2 * unit, error.used_bytes(), guard.budget(), error.free_bytes()})
      EXPECT_THAT(error.what(), testing::HasSubstr(std::to_string(size)));
    EXPECT_THAT(error.what(), testing::HasSubstr(by_budget ? "raise the budget" : "smaller sizes"));
  }
  EXPECT_THAT(called, testing::IsEmpty());
  EXPECT_EQ(device.memory_stats().failures, before.failures + 1);
  EXPECT_THAT(device.upload(Ints{1, 2}).download(), ElementsAre(1, 2));
}

TEST_P(Policies, FailComesOnlyAfterCachedBlocksAreDropped) {
  const Stream other(device);
  for (const AnyBuffer& buffer : held) other.zero(buffer);
  held.clear();
  EXPECT_EQ(units(4).size(), 4 * unit);
  EXPECT_EQ(device.memory_stats().shortages, before.shortages);
}

TEST_P(Policies, HooksRunByPriorityUntilTheShortfallIsCovered) {
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  for (const int priority : {3, 1, 2, 0}) {
    MemoryHook next = hook(std::to_string(priority), 1);
    next.priority = priority;
    guard.add_hook(next);
  }
  EXPECT_TRUE(guard.remove_hook("0"));
  EXPECT_FALSE(guard.remove_hook("0"));
  const AnyBuffer two = units(2);
  EXPECT_THAT(called, ElementsAre("1", "2"));
  EXPECT_EQ(device.memory_stats().shortages, before.shortages + 1);
  EXPECT_EQ(device.memory_stats().failures, before.failures);
}

TEST_P(Policies, HooksOfOnePriorityGoByTheirEstimates) {
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  for (const int estimate : {1, 4, 2, 3}) {
    MemoryHook next = hook(std::to_string(estimate), 0);
    next.estimate_bytes = estimate * unit;
    guard.add_hook(next);
  }
  EXPECT_THROW(units(3), OutOfMemoryError);  // It is two and a half units short.
  EXPECT_THAT(called, ElementsAre("3", "4", "2", "1"));
}

TEST_P(Policies, AHookWaitsUntilThereIsRoomForItsOverhead) {
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({.name = "compact",
                  .release =
                      [&](std::int64_t shortfall) {
                        called.emplace_back("compact");
                        EXPECT_NEAR(shortfall, 2.5 * unit, unit / 4.0);
                        const AnyBuffer scratch = units(1);
                        held.clear();
                      },
                  .overhead_bytes = unit});
  EXPECT_THROW(units(4), OutOfMemoryError);
  EXPECT_THAT(called, testing::IsEmpty());
  MemoryHook cheap = hook("cheap", 1);
  cheap.priority = 5;
  guard.add_hook(cheap);
  units(4);
  EXPECT_THAT(called, ElementsAre("cheap", "compact"));
}

TEST_P(Policies, HooksRunOutsideLocksAndNeverInsideOneAnother) {
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"busy", [&](std::int64_t) {
                    called.emplace_back("busy");
                    EXPECT_THROW(units(1), OutOfMemoryError);
                    std::async(std::launch::async, [&] {
                      guard.remove_hook("busy");
                      guard.remove_hook("removed");
                      device.upload(Ints{1}).download();
                      held.clear();
                      device.empty_cache();
                    }).get();
                  }});
  guard.add_hook(hook("removed", 0));
  EXPECT_THROW(units(5), OutOfMemoryError);
  EXPECT_THAT(called, ElementsAre("busy"));
}

TEST_P(Policies, AHooksOwnErrorReachesTheCaller) {
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"broken", [](std::int64_t) { throw IoError("the disk is full"); }});
  EXPECT_THAT([&] { units(1); }, fails_with<IoError>("the disk is full"));
  held.pop_back();
  EXPECT_EQ(units(1).size(), unit);
}

TEST_P(Policies, AHookThatRunsOutItselfGivesWayToTheNext) {
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"greedy", [&](std::int64_t) { units(3); }, -1});
  guard.add_hook(hook("frugal", 2));
  EXPECT_EQ(units(2).size(), 2 * unit);
}

TEST_P(Policies, WaitEndsWhenAnotherThreadFrees) {
  guard.set_policy(OutOfMemoryPolicy::wait(600));
  auto waiting = std::async(std::launch::async, [&] { return units(2); });
  while (device.memory_stats().shortages == before.shortages) std::this_thread::yield();
  held.resize(2);
  EXPECT_EQ(waiting.get().size(), 2 * unit);
}

TEST_P(Policies, WaitEndsWhenTheLimitIsLifted) {
  if (!by_budget && !ballast) GTEST_SKIP() << "the limit is the driver's";
  guard.set_policy(OutOfMemoryPolicy::wait(600));
  auto waiting = std::async(std::launch::async, [&] { return units(5); });
  while (device.memory_stats().shortages == before.shortages) std::this_thread::yield();
  if (ballast) ballast->release();
  guard.set_budget(std::nullopt);
  EXPECT_EQ(waiting.get().size(), 5 * unit);
}

TEST_P(Policies, WaitFailsAfterItsTimeOut) {
  guard.set_policy(OutOfMemoryPolicy::wait(0.03));
  const auto start = std::chrono::steady_clock::now();
  EXPECT_THROW(units(1), OutOfMemoryError);
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(30));
}

TEST_P(Policies, CheckpointSavesAndThenFails) {
  const Buffer<std::int32_t> weights(held[0].slice(0, 8).reinterpret(DType::i32));
  device.stream().write(weights, Ints{7, 8}.data());
  Ints saved;
  guard.set_policy(OutOfMemoryPolicy::checkpoint([&](const OutOfMemoryError& error) {
    EXPECT_EQ(error.requested_bytes(), unit);
    saved = weights.download();
    held.clear();
  }));
  EXPECT_THROW(units(1), OutOfMemoryError);
  EXPECT_THAT(saved, ElementsAre(7, 8));
}

INSTANTIATE_TEST_SUITE_P(, Policies, testing::ValuesIn(limits()), [](const auto& info) {
  return info.param.first + "_" + test::OnEachDevice::label({info.param.second, 0});
});

class Budget : public test::OnEachDevice {
 protected:
  Budget() { device().empty_cache(); }
  ~Budget() override { restore(guard); }

  static AnyBuffer bytes(std::int64_t count) { return device().allocate<std::uint8_t>(count); }

  const MemoryGuard guard = device().memory_guard();
};

TEST_P(Budget, IsTheDevicesMemoryUntilItIsSet) {
  const MemoryInfo info = device().memory_info();
  EXPECT_GT(info.free_bytes, 0);
  EXPECT_LE(info.free_bytes, info.total_bytes);
  EXPECT_EQ(guard.budget(), info.total_bytes);
  // A driver that cannot tell its memory gives the largest number.
  const std::int64_t too_many = std::min(info.total_bytes, std::int64_t{1} << 50) + 1;
  EXPECT_THAT([&] { bytes(too_many); }, fails_with<OutOfMemoryError>("smaller sizes"));
}

TEST_P(Budget, ChangesWhileBuffersLive) {
  const auto kept = device().upload(Ints(1024, 3));
  bytes(40 * kMiB);
  guard.set_budget(4096);
  EXPECT_LE(device().memory_stats().reserved_bytes, 2 * kMiB) << "the cache is dropped";
  EXPECT_THROW(bytes(1), OutOfMemoryError) << "though a cached block would fit it";
  EXPECT_THAT(kept.download(), testing::Each(3));
  guard.set_budget(8 * kMiB);
  EXPECT_EQ(bytes(6 * kMiB).size(), 6 * kMiB);
}

TEST_P(Budget, ASmallBufferDoesNotTakeMuchOfASmallOne) {
  guard.set_budget(kMiB);
  const AnyBuffer small = bytes(4);
  EXPECT_NO_THROW(bytes(kMiB / 64 * 63));
}

TEST_P(Budget, IsNeverPassedByThreadsThatRace) {
  constexpr int kFit = 40;
  constexpr std::int64_t kSize = 64 << 10;
  guard.set_budget(kFit * kSize);
  device().reset_peak();
  const auto take_all = [] {
    const Stream own(device());
    std::vector<AnyBuffer> taken;
    try {
      while (true) taken.push_back(own.allocate(DType::u8, kSize));
    } catch (const OutOfMemoryError&) {
      return taken;
    }
  };
  std::vector<std::shared_future<std::vector<AnyBuffer>>> threads(8);
  for (auto& thread : threads) thread = std::async(std::launch::async, take_all);
  std::size_t total = 0;
  for (const auto& thread : threads) total += thread.get().size();
  EXPECT_EQ(total, kFit);
  EXPECT_EQ(device().memory_stats().peak_reserved_bytes, guard.budget());
}

TEST_P(Budget, AReservationIsHeldUntilReleased) {
  guard.set_budget(8 * kMiB);
  const MemoryReservation reservation = guard.reserve(6 * kMiB);
  device().empty_cache();
  const MemoryStats stats = device().memory_stats();
  EXPECT_THAT((std::array{stats.reservation_bytes, stats.used_bytes, stats.reserved_bytes}),
              testing::Each(reservation.bytes()));
  EXPECT_THROW(bytes(3 * kMiB), OutOfMemoryError);
  EXPECT_THAT([&] { std::ignore = guard.reserve(3 * kMiB); },
              fails_with<OutOfMemoryError>("reserve: "));
  reservation.release();
  reservation.release();
  EXPECT_EQ(reservation.bytes(), 0);
  std::ignore = guard.reserve(8 * kMiB);
  EXPECT_EQ(device().memory_stats().reserved_bytes, 0);
}

TEST_P(Budget, ListenersHearEachChangeOfPressure) {
  using enum MemoryPressure;
  constexpr std::int64_t kPercent = 256;
  guard.set_budget(100 * kPercent);
  std::vector<MemoryPressure> heard{none};
  guard.add_listener("test", [&](MemoryPressure before, MemoryPressure now) {
    EXPECT_EQ(before, heard.back());
    EXPECT_EQ(now, guard.pressure());
    heard.push_back(now);
  });
  std::vector<AnyBuffer> held;
  for (int free = 99; free >= 0; --free) {
    held.push_back(bytes(kPercent));
    const auto expected = free > 30   ? none
                          : free > 10 ? low
                          : free > 5  ? medium
                          : free > 0  ? high
                                      : critical;
    ASSERT_EQ(heard.back(), expected) << free;
  }
  guard.set_budget(120 * kPercent);
  held.clear();
  EXPECT_THAT(heard, ElementsAre(none, low, medium, high, critical, low, none));
  EXPECT_TRUE(guard.remove_listener("test"));
  guard.set_budget(0);
  EXPECT_EQ(guard.pressure(), critical);
  EXPECT_EQ(heard.back(), none);
}

TEST_P(Budget, AListenersErrorIsThrownByTheNextWait) {
  guard.add_listener("test", [](MemoryPressure, MemoryPressure) { throw IoError("no log file"); });
  guard.set_budget(0);
  EXPECT_THAT([] { stream().synchronize(); }, fails_with<IoError>("no log file"));
  stream().synchronize();
}

TEST_P(Budget, AGraphsScratchCountsAsUsed) {
  guard.set_budget(4 * kMiB);
  std::optional graph = Graph::capture(stream(), [] { stream().zero(bytes(3 * kMiB)); });
  EXPECT_EQ(device().memory_stats().overhead_bytes, 3 * kMiB);
  EXPECT_EQ(guard.pressure(), MemoryPressure::low);
  EXPECT_THROW(bytes(2 * kMiB), OutOfMemoryError);
  graph->launch(stream());
  graph.reset();
  EXPECT_NO_THROW(bytes(4 * kMiB));
}

TEST_P(Budget, AHooksWorkNeverJoinsACapture) {
  const auto x = device().upload(Ints{1});
  guard.set_budget(0);
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"clear", [&](std::int64_t) { stream().zero(x); }});
  EXPECT_THAT([] { Graph::capture(stream(), [] { bytes(1); }); },
              fails_with<ValueError>("part of the graph"));
}

TEST_P(Budget, AHooksBufferIsNoPartOfACapturesScratch) {
  const Stream side(device());
  Buffer<int> kept;
  guard.set_budget(device().memory_stats().used_bytes + kMiB);
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"save", [&](std::int64_t) {
                    guard.set_budget(std::nullopt);
                    kept = device().allocate<int>(1);
                    int value = 7;
                    side.write(kept, &value);
                    side.read(&value, kept);
                  }});
  const Graph graph = Graph::capture(stream(), [] {
    stream().zero(bytes(4));
    bytes(2 * kMiB);
  });
  graph.launch(stream());
  EXPECT_THAT(kept.download(), ElementsAre(7));
}

TEST_P(Budget, AHookMayDropTheGraphThatIsBeingLaunched) {
  std::optional graph = Graph::capture(stream(), [] { return device().upload(Ints{7}); });
  device().empty_cache();
  guard.set_budget(0);
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"graphs", [&](std::int64_t) {
                    graph.reset();
                    guard.set_budget(std::nullopt);
                  }});
  EXPECT_THAT(Buffer<int>(graph->launch(stream()).at(0)).download(), ElementsAre(7));
  EXPECT_FALSE(graph);
}

TEST_P(Budget, AFixedOutputKeepsNoOtherScratchOfADroppedGraph) {
  const std::int64_t before = device().memory_stats().used_bytes;
  const auto work = [] {
    bytes(20 * kMiB);
    return device().upload(Ints{7});
  };
  const AnyBuffer output = Graph::capture(stream(), work).launch(stream(), GraphOutputs::fixed)[0];
  device().empty_cache();
  EXPECT_LE(device().memory_stats().used_bytes, before + 2 * kMiB);
  EXPECT_THAT(Buffer<int>(output).download(), ElementsAre(7));
}

TEST_P(Budget, AListenersOwnTemporariesAreNoNews) {
  device().empty_cache();
  const std::int64_t used = device().memory_stats().used_bytes;
  guard.set_budget(used + 100 * kMiB);
  int calls = 0;
  guard.add_listener("test", [&](MemoryPressure, MemoryPressure) {
    if (++calls < 10) device().allocate<std::uint8_t>(15 * kMiB);
  });
  const auto held = device().allocate<std::uint8_t>(80 * kMiB);
  EXPECT_EQ(calls, 1);
  guard.remove_listener("test");
}

TEST_P(Budget, MoreThanTheDeviceHasRunsNoHook) {
  const std::int64_t total = device().memory_info().total_bytes;
  if (total > std::int64_t{1} << 50) GTEST_SKIP() << "its size is unknown";
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"test", [](std::int64_t) { ADD_FAILURE() << "it cannot help"; }});
  EXPECT_THROW(device().allocate<std::uint8_t>(total + 1), OutOfMemoryError);
}

TEST_P(Budget, MisuseIsRefused) {
  const auto nothing = [](auto...) {};
  guard.add_hook({"a\n", nothing});
  guard.add_listener("test", nothing);
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { guard.set_budget(-1); }, "negative"},
      {[&] { std::ignore = guard.reserve(-1); }, "negative"},
      {[&] { guard.add_hook({"a\n", nothing}); }, R"(a hook named "a\n")"},
      {[&] { guard.add_hook({"b"}); }, "a function"},
      {[&] { guard.add_hook({"b", nothing, 0, -1}); }, "0 or more"},
      {[&] { guard.add_listener("test", nothing); }, "a listener named"},
      {[] { OutOfMemoryPolicy::wait(std::nan("")); }, "0 or more"},
      {[] { OutOfMemoryPolicy::checkpoint({}); }, "empty"},
      {[] { MemoryWatchdog(Device("cpu"), {.low_bytes = 2, .resume_bytes = 1}); }, "given 2 and 1"},
      {[] { MemoryWatchdog(Device("cpu"), {}); }, "0 < low_bytes"},
      {[] { MemoryWatchdog(Device("cpu"), {.low_bytes = 1, .interval_seconds = 0}); }, "interval"}};
  for (const auto& [misuse, message] : cases) EXPECT_THAT(misuse, fails_with<ValueError>(message));
}
HEDDLE_ON_EACH_DEVICE(Budget);

using Watchdog = Scripted;

TEST_F(Watchdog, PausesALoopWhileOthersHoldTheMemory) {
  driver->capacity = 100 * kMiB;
  const MemoryWatchdog watchdog(
      device, {.low_bytes = 20 * kMiB, .resume_bytes = 40 * kMiB, .interval_seconds = 0.001});
  const auto leave_free = [&](std::int64_t bytes) {
    driver->capacity = bytes;
    while (watchdog.free_bytes() != bytes) std::this_thread::yield();
  };
  EXPECT_TRUE(watchdog.pause_while_low());
  leave_free(30 * kMiB);
  EXPECT_FALSE(watchdog.is_low());
  leave_free(10 * kMiB);
  EXPECT_FALSE(watchdog.pause_while_low(0.005));

  auto paused = std::async(std::launch::async, [&] { return watchdog.pause_while_low(); });
  leave_free(30 * kMiB);
  EXPECT_TRUE(watchdog.is_low());
  EXPECT_EQ(paused.wait_for(std::chrono::milliseconds(5)), std::future_status::timeout);
  leave_free(40 * kMiB);
  EXPECT_TRUE(paused.get());
  EXPECT_EQ(watchdog.least_free_bytes(), 10 * kMiB);
}

TEST_F(Watchdog, NeverWaitsForTheDevicesOwnCache) {
  driver->capacity = 100 * kMiB;
  bytes(90 * kMiB);
  const MemoryWatchdog watchdog(device, {.low_bytes = 20 * kMiB, .interval_seconds = 1000});
  EXPECT_TRUE(watchdog.is_low());
  EXPECT_TRUE(watchdog.pause_while_low(0));
}

TEST(UnknownMemory, IsNotGivenAsANumberInAnError) {
  const Device untold = runtime::open_device("untold", std::make_unique<test::UntoldDriver>());
  EXPECT_THAT([&] { untold.allocate<char>(std::int64_t{1} << 40); },
              fails_with<OutOfMemoryError>("more bytes: 0 bytes are used; free some buffers"));
}

TEST_F(Watchdog, IsRefusedWhereItCouldNeverFire) {
  const Device untold = runtime::open_device("untold", std::make_unique<test::UntoldDriver>());
  EXPECT_THAT([&] { MemoryWatchdog(untold, {.low_bytes = 1}); },
              fails_with<UnsupportedError>("does not tell its free memory"));
}

TEST_F(Watchdog, SeesAReservation) {
  const std::int64_t before = device.memory_info().free_bytes;
  const MemoryReservation reservation = device.memory_guard().reserve(kMiB);
  EXPECT_EQ(MemoryWatchdog(device, {.low_bytes = 1}).free_bytes(), before - kMiB);
}

}  // namespace
}  // namespace heddle
