// Tuning where memory is short.
#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

class Workspace : public Tuned {
 protected:
  const MemoryGuard guard = device.memory_guard();
  /// "b" is the quickest, and needs 64 MiB.
  const std::vector<Runner> greedy{{{100}}, {{1}, {}, 64 * kMiB}, {{50}, {}, 1024}};
};

TEST_F(Workspace, EachCandidateGetsItsOwnAndItIsFreed) {
  const View out = output();
  const auto needs = [&](std::int64_t bytes) {
    return [=, this](const Launch& launch) {
      EXPECT_EQ(launch.workspace.bytes(), bytes);
      count_into(stream, launch.view(0));
    };
  };
  const std::int64_t before = device.memory_stats().allocated_bytes;
  EXPECT_EQ(call({{{100}, needs(8), 8}, {{70}, needs(0)}, {{50}, needs(300), 300}}, writing(out)),
            'c');
  EXPECT_EQ(device.memory_stats().allocated_bytes, before);
}

TEST_F(Workspace, ACandidateThatTrustsItsContentIsWrong) {
  const auto adds_to_it = [&](const Launch& launch) {
    const float sum = read({launch.workspace.reinterpret(DType::f32), {1}})[0] + 1;
    stream.write(launch.view(0).buffer(), &sum);
  };
  EXPECT_EQ(call({{{100}}, {{1}, adds_to_it, 4}}, writing(output(1))), 'a');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "wrong"));
}

TEST_F(Workspace, ThePolicyCapsIt) {
  change(&Policy::max_workspace_bytes, 1024);
  EXPECT_EQ(call(greedy), 'c');
  EXPECT_THAT(report().trials[1].detail, HasSubstr("over the cap of 1024"));
  EXPECT_LT(device.memory_stats().peak_reserved_bytes, 64 * kMiB);
  change(&Policy::max_workspace_bytes, 1023);
  EXPECT_EQ(call(greedy), 'a');
}

TEST_F(Workspace, ACandidateThatNeedsMoreThanIsFreeIsSkipped) {
  driver->capacity = 32 * kMiB;
  std::vector<Runner> runners = greedy;
  runners.push_back({{1}, [&](const Launch&) { bytes(64 * kMiB); }});
  int fired = 0;
  guard.add_hook({"evict", [&](std::int64_t) { ++fired; }});
  // A wait that began would outlast any run of the tests.
  for (const auto& way : {OutOfMemoryPolicy::fail(), OutOfMemoryPolicy::run_hooks(),
                          OutOfMemoryPolicy::checkpoint([&](const auto&) { ++fired; }),
                          OutOfMemoryPolicy::wait(1e6)}) {
    guard.set_policy(way);
    clear();
    const View out = output();
    EXPECT_EQ(call(runners, writing(out)), 'c');
    EXPECT_THAT(verdicts(), ElementsAre("reference", "no_memory", "won", "no_memory"));
    EXPECT_THAT(read(out), ElementsAre(1, 2, 3, 4));
  }
  EXPECT_EQ(fired, 0);

  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  EXPECT_THROW(call({{{100}, {}, 64 * kMiB}}), OutOfMemoryError);
  EXPECT_EQ(fired, 1) << "the call itself is the user's, and has the policy";
}

TEST_F(Workspace, APassingShortageMakesNoLastingDecision) {
  const std::vector<Runner> runners{{{100}}, {{1}, {}, 8 * kMiB}};
  guard.set_budget(4 * kMiB);
  EXPECT_EQ(call(runners), 'a');
  EXPECT_THAT(report().winner, IsEmpty());
  EXPECT_THAT(cached_files(), IsEmpty());
  guard.set_budget(std::nullopt);
  EXPECT_EQ(call(runners), 'b');
}

TEST_F(Workspace, AWinnerThatNoLongerFitsGivesWayToTheReference) {
  const std::vector<Runner> runners{{{100}}, {{1}, {}, 4 * kMiB}};
  EXPECT_EQ(call(runners), 'b');
  int fired = 0;
  guard.set_policy(OutOfMemoryPolicy::checkpoint([&](const auto&) { ++fired; }));
  device.empty_cache();
  guard.set_budget(3 * kMiB);
  EXPECT_EQ(call(runners), 'a');
  EXPECT_EQ(fired, 0);
  guard.set_budget(std::nullopt);
  EXPECT_EQ(call(runners), 'b');
}

TEST_F(Workspace, NoRoomForScratchPutsTheDecisionOff) {
  const View out(stream.allocate(DType::f32, kMiB / 4), {kMiB / 4});
  guard.set_budget(2 * kMiB);
  call(two, writing(out));
  EXPECT_EQ(launched, "a");
  EXPECT_THAT(report().text(), HasSubstr("put off: there is no room"));
  guard.set_budget(std::nullopt);
  set_policy({.warm_ups = 0, .pairs = 3, .budget_seconds = 1e9});
  EXPECT_EQ(call(two, writing(out)), 'b');
}

TEST_F(Workspace, OutputsTooLargeToCheckAreRefusedAtOnce) {
  driver->capacity = 2048 * kMiB;
  const auto marks = [&](const Launch& launch) {
    const float one = 1;
    stream.write(launch.view(0).buffer().slice(0, 1), &one);
  };
  const View large(stream.allocate(DType::f32, std::int64_t{8192} * 8192), {8192, 8192});
  const View more(bytes(65 * kMiB), {65 * kMiB});
  const std::int64_t allocations = device.memory_stats().allocations;
  call({{{100}, marks}, {{50}, marks}}, {{{large, Use::write}, {more, Use::update}}});
  EXPECT_EQ(launched, "a");
  EXPECT_EQ(device.memory_stats().allocations, allocations);
  EXPECT_THAT(report().text(), HasSubstr("put off: its outputs span 321 MiB"));
  EXPECT_EQ(call({{{100}, marks}, {{50}, marks}}, writing(large)), 'b');
}

TEST_F(Workspace, AHostOutOfMemoryMakesNoLastingDecision) {
  EXPECT_EQ(call({{{100}}, {{1}, [](const Launch&) { throw std::bad_alloc(); }}}), 'a');
  EXPECT_THAT(verdicts(), ElementsAre("reference", "no_memory"));
  EXPECT_THAT(cached_files(), IsEmpty());
}

TEST_F(Workspace, ListenersHearOfItAfterTheTrials) {
  const View out = output();
  guard.set_budget(2 * kMiB);
  std::vector<std::size_t> heard_after;
  guard.add_listener("note", [&](auto, auto) { heard_after.push_back(launched.size()); });
  const std::vector<Runner> runners{{{100}, {}, kMiB - 4096}, {{100}, {}, kMiB - 4096}};
  call(runners, writing(out));
  guard.remove_listener("note");
  ASSERT_THAT(heard_after, testing::Not(IsEmpty()));
  EXPECT_THAT(heard_after, testing::Each(launched.size() - 1));
}

TEST_F(Workspace, AMemoryHookDoesNotExplore) {
  const View out = output();
  guard.set_budget(4 * kMiB);
  guard.set_policy(OutOfMemoryPolicy::run_hooks());
  guard.add_hook({"compress", [&](std::int64_t) { call(two, writing(out)); }});
  EXPECT_THROW(bytes(64 * kMiB), OutOfMemoryError);
  EXPECT_EQ(launched, "a");
}

}  // namespace
}  // namespace heddle::autotune
