// Dead, silent and merely busy peers. Time-outs are the shortest there are, and no test reads a
// clock.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "drivers/remote/served.h"

namespace heddle {
namespace {

// Five are sent in each time-out.
constexpr int kHeartbeatsPastTimeout = 8;

using Liveness = Served;

TEST_F(Liveness, AStoppedWorkerIsAnErrorAndItsSuccessorANewDevice) {
  serve();
  const int port = worker->port();
  const Device device = open();
  const auto x = device.upload(Ints{1});
  device.synchronize();
  worker.reset();
  const auto lost = fails_with<DeviceError>(device.name() + ": the worker is lost");
  EXPECT_THAT([&] { x.download(); }, lost);
  EXPECT_THAT([&] { device.stream().zero(x); }, lost);
  EXPECT_THAT([&] { Stream{device}; }, lost);

  serve({.port = port});
  EXPECT_FALSE(open() == device);
  EXPECT_THAT(open().upload(Ints{2}).download(), ElementsAre(2));
}

TEST_F(Liveness, ALostConnectionKeepsNoDescriptor) {
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const auto before = descriptors();
  for (int i = 0; i < 5; ++i) {
    serve();
    open().upload(Ints{1}).download();
    worker.reset();
  }
  EXPECT_TRUE(eventually([&] { return descriptors() <= before; }));
}

TEST_F(Liveness, AChildOfForkHoldsNoSocketOpen) {
  serve();
  const int port = worker->port();
  open().upload(Ints{1}).download();
  std::array<int, 2> started{};
  ASSERT_EQ(pipe(started.data()), 0);
  char byte = 0;
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) _exit(write(started[1], &byte, 1) == 1 ? pause() : 1);
  EXPECT_EQ(read(started[0], &byte, 1), 1);
  worker.reset();
  EXPECT_NO_THROW(serve({.port = port}));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  for (const int end : started) close(end);
}

// A connection's thread that ran on would use static objects after their destruction.
TEST_F(Liveness, ConnectionsEndBeforeStaticObjectsDo) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave = [] {
    static std::optional<Worker> lasting;
    static std::optional<Buffer<int>> held;
    std::atexit([] {
      try {
        held->download();
      } catch (const DeviceError& error) {
        std::fputs(error.what(), stderr);
      }
    });
    lasting.emplace(WorkerOptions{.devices = {Device("cpu")}});
    held = Device(lasting->address() + "/cpu").upload(Ints{1});
    std::exit(held->download() == Ints{1} ? 0 : 1);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(0), "is lost.*(is exiting|closed the connection)");
}

TEST_F(Liveness, AChildOfForkExitsWithoutItsParentsConnections) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto outlive_child = [&] {
    // After Heddle's handlers, and before a leak check that would miss the parent's threads.
    std::atexit([] { std::_Exit(7); });
    serve();
    const auto x = open().upload(Ints{1});
    x.download();
    const pid_t child = fork();
    if (child == 0) std::exit(0);
    int status = -1;
    waitpid(child, &status, 0);
    std::_Exit(WIFEXITED(status) && WEXITSTATUS(status) == 7 && x.download() == Ints{1} ? 0 : 1);
  };
  EXPECT_EXIT(outlive_child(), testing::ExitedWithCode(0), "");
}

TEST_F(Liveness, AWorkerThatFallsSilentIsAnError) {
  const test::ScopedVariable timeout("HEDDLE_REMOTE_TIMEOUT", "1");
  serve();
  test::Relay relay(worker->port());
  const Device device = open(relay.address());
  const auto x = device.allocate<std::uint8_t>(64 * kMiB);
  relay.hold_answers(true);
  relay.hold_requests(true);
  const Event event = device.stream().record();
  const auto silent = fails_with<DeviceError>("silent for 1 s");
  // More than any queue holds, so the write itself is left waiting.
  EXPECT_THAT([&] { device.stream().write(x, std::string(x.size(), 'x').data()); }, silent);
  EXPECT_THAT([&] { event.done(); }, silent);
  EXPECT_THAT([&] { device.synchronize(); }, silent);
}

TEST_F(Liveness, APortThatNeverAnswersIsAnErrorAndHoldsUpNoOtherDevice) {
  serve();
  const test::Socket door = test::Socket::listen();
  const std::string name = "remote://127.0.0.1:" + std::to_string(door.port()) + "/cpu";
  {
    auto opening = std::async(std::launch::async, [&] { Device{name}; });
    const std::optional<test::Socket> waiting = door.accept();
    EXPECT_EQ(Device("check:1").name(), "check:1");
    EXPECT_THAT(open().upload(Ints{3}).download(), ElementsAre(3));
    waiting->shut_down();
    const std::shared_future<void> result = opening.share();
    EXPECT_THAT([&] { result.get(); }, fails_with<DeviceError>("closed the connection"));
  }
  const test::ScopedVariable timeout("HEDDLE_REMOTE_TIMEOUT", "1");
  EXPECT_THAT([&] { Device{name}; }, fails_with<DeviceError>("silent for 1 s"));
  const test::ScopedVariable tls("HEDDLE_REMOTE_TLS", "1");
  EXPECT_THAT([&] { Device{name}; }, fails_with<DeviceError>("timed out"));
  door.shut_down();
  EXPECT_THAT([&] { Device{name}; }, fails_with<DeviceError>("is `heddle worker` running"));
}

TEST_F(Liveness, ALongCompilationOrKernelIsNoError) {
  const test::ScopedVariable timeout("HEDDLE_REMOTE_TIMEOUT", "1");
  std::optional<test::Relay> relay;
  const auto outlast_timeout = [&] {
    const int end = relay->worker_heartbeats() + kHeartbeatsPastTimeout;
    return eventually([&] { return relay->worker_heartbeats() >= end; });
  };
  serve({.devices = {HookedDriver::open([&](const auto&) { return outlast_timeout(); },
                                        [&] { EXPECT_TRUE(outlast_timeout()); })},
         .timeout_seconds = 1});
  relay.emplace(worker->port());
  const Device device = open(relay->address());
  const auto x = device.upload(Ints{1});
  const auto large = device.allocate<std::uint8_t>(32 * kMiB);
  add_one().launch(device.stream(), {.threads = 1}, x);
  // It fills the busy worker's queue, so that the client cannot be heard either.
  device.stream().write(large, std::string(large.size(), 'x').data());
  EXPECT_THAT(x.download(), ElementsAre(2));
}

TEST_F(Liveness, AnIdleClientStaysAndASilentOneIsFreed) {
  serve({.timeout_seconds = 1});
  test::Relay relay(worker->port());
  const auto x = open(relay.address()).upload(Ints{4});
  EXPECT_TRUE(eventually([&] { return relay.client_heartbeats() >= kHeartbeatsPastTimeout; }));
  EXPECT_THAT(x.download(), ElementsAre(4));
  EXPECT_GT(worker->stats().memory_bytes, 0);
  relay.hold_requests(true);
  EXPECT_TRUE(all_is_freed());
  EXPECT_THAT(log(), testing::HasSubstr("left: the other side was silent for 1 s"));
}

}  // namespace
}  // namespace heddle
