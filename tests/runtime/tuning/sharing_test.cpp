// Several threads and processes at once.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "runtime/tuning/tuned.h"

namespace heddle::autotune {
namespace {

using Sharing = Tuned;

TEST_F(Sharing, ProcessesFillOneCache) {
  constexpr int kProcesses = 3;
  constexpr int kSizes = 6;
  std::vector<pid_t> children;
  for (int child = 0; child < kProcesses; ++child) {
    children.push_back(fork());
    ASSERT_GE(children.back(), 0);
    if (children.back() > 0) continue;
    bool right = true;
    for (int size = 1; size <= kSizes; ++size)
      right = call(two, writing(output(size + child))) == 'b' && right;
    _exit(right ? 0 : 1);
  }
  EXPECT_THAT(std::ranges::count_if(children,
                                    [](pid_t child) {
                                      int status = -1;
                                      return waitpid(child, &status, 0) == child && status == 0;
                                    }),
              kProcesses);
  restart();
  EXPECT_THAT(reports(), SizeIs(kSizes + kProcesses - 1));
  EXPECT_THAT(cached_files(), SizeIs(kSizes + kProcesses - 1));
}

TEST_F(Sharing, AnotherProcessesDecisionSavesExploring) {
  EXPECT_THAT(reports(), IsEmpty());
  const pid_t child = fork();
  if (child == 0) _exit(call(two));
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  call(two);
  EXPECT_EQ(launched, "b");
}

#ifdef __linux__
TEST_F(Sharing, WritersKilledMidwayLeaveAWorkingCacheThatIsSwept) {
  namespace fs = std::filesystem;
  const auto unfinished = [&] {
    std::vector<fs::path> files;
    for (const auto& entry : fs::directory_iterator(cache.path("tuning"))) {
      if (entry.path().extension() == ".tmp") files.push_back(entry.path());
    }
    return files;
  };
  call(two);
  // The system kills each as soon as it has made its file, or has written to it.
  for (const int moment : {DN_CREATE, DN_MODIFY, DN_MODIFY}) {
    const pid_t child = fork();
    if (child == 0) {
      const int watched = open(cache.path("tuning").c_str(), O_RDONLY);
      fcntl(watched, F_SETSIG, SIGKILL);
      if (fcntl(watched, F_NOTIFY, moment) != 0) _exit(1);
      change(&Policy::expiry_seconds, 0);
      call({{{50}}, {{100}}});
      _exit(0);
    }
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 1) GTEST_SKIP() << "this system has no dnotify";
    ASSERT_EQ(WTERMSIG(status), SIGKILL);
    restart(Mode::explore);
    call(two);
    EXPECT_EQ(launched, "b");
  }
  // A recent one may be a living writer's.
  const std::vector<fs::path> left = unfinished();
  for (const fs::path& file : {left.at(0), left.at(1)})
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  restart(Mode::explore);
  EXPECT_EQ(call(two, writing(output(5))), 'b');
  EXPECT_THAT(unfinished(), ElementsAre(left.at(2)));
  clear();
  EXPECT_THAT(cached_files(), IsEmpty());
}
#endif

TEST_F(Sharing, AnOperationInsideACandidateDoesNotExplore) {
  const Operation inner("inner", {{"a"}, {"b"}});
  const auto nests = [&](const Launch& outer) {
    inner.run(stream, writing(outer.view(0)),
              [&](const Launch& launch) { count_into(stream, launch.view(0)); });
  };
  EXPECT_EQ(call({{{100}, nests}, {{50}}}), 'b');
  EXPECT_EQ(report().operation, "race");
}

// Whichever candidates win on this real device, every call must take effect exactly once.
TEST_F(Sharing, ThreadsCountRightWhileAnotherChangesEverything) {
  constexpr int kThreads = 4;
  constexpr int kCalls = 30;
  const Device real("check");
  const Operation operation("count", {{"a"}, {"b"}, {"wrong"}});
  set_policy({.warm_ups = 0, .pairs = 3, .budget_seconds = 1e9, .min_gain = 0, .max_spread = 1e9});
  const auto count = [&](int size) {
    const Stream own(real);
    const Buffer<std::int32_t> counters = real.upload(Ints(size, 0));
    for (int i = 0; i < kCalls; ++i) {
      operation.run(own, {{{View(counters, {size}), Use::update}}}, [&](const Launch& launch) {
        Ints values(size);
        own.read(values.data(), launch.view(0).buffer());
        for (std::int32_t& value : values) value += launch.candidate == 2 ? 2 : 1;
        own.write(launch.view(0).buffer(), values.data());
      });
    }
    EXPECT_EQ(counters.download(), Ints(size, kCalls));
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) threads.emplace_back(count, 1 + i % 2);
    for (int i = 0; i < 10; ++i) {
      save(folder.path("all.json"));
      clear();
      set_mode(i % 2 == 0 ? Mode::cached : Mode::explore);
      set_policy(policy());
      load(folder.path("all.json"));
    }
  }
  count(1);
  count(2);
  ASSERT_THAT(reports(), SizeIs(2));
  for (const Report& one : reports()) EXPECT_EQ(one.trials.at(2).verdict, Verdict::wrong);
}

}  // namespace
}  // namespace heddle::autotune
