// A remote device as its user sees it, and what it costs in round trips.
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "drivers/remote/served.h"

namespace heddle {
namespace {

using drivers::remote::Request;
using RemoteDevices = Served;

TEST_F(RemoteDevices, HaveTheFarDevicesTargetAndOneName) {
  serve({.devices = {Device("cpu"), Device("check:0")}});
  EXPECT_EQ(worker->address(), "remote://127.0.0.1:" + std::to_string(worker->port()));
  const Device device(worker->address() + "/check");
  EXPECT_EQ(device.name(), worker->address() + "/check:0");
  EXPECT_TRUE(Device(device.name()) == device);
  Target expected = Device("check").target();
  expected.backend = "remote";
  EXPECT_TRUE(device.target() == expected);
  EXPECT_EQ(device.description(), Device("check").description() + ", through a worker");

  const test::ScopedVariable chosen("HEDDLE_DEVICE", worker->address() + "/cpu:0");
  const auto x = Device::best().upload(Ints{1, 2});
  add_one().launch(Device::best().stream(), {.threads = 2}, x);
  EXPECT_THAT(x.download(), ElementsAre(2, 3));
  EXPECT_EQ(worker->stats().clients, 2);
  EXPECT_THAT([&] { Device(worker->address() + "/check:1"); },
              fails_with<DeviceError>("it serves no such device, only cpu, check:0"));
}

TEST_F(RemoteDevices, MayHaveAnIpv6Host) {
  try {
    serve({.host = "::1"});
  } catch (const IoError& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_THAT(open().name(), testing::StartsWith("remote://[::1]:"));
  EXPECT_THAT(open().upload(Ints{7}).download(), ElementsAre(7));
}

TEST_F(RemoteDevices, BadNamesSayWhatIsWrong) {
  serve();
  const std::string port = std::to_string(worker->port());
  const std::pair<std::string, std::string> cases[] = {
      {"remote", "no worker's address"},
      {"remote:0", "no worker's address"},
      {worker->address(), "must end in one device"},
      {worker->address() + "/", "must end in one device"},
      {worker->address() + "/" + worker->address() + "/cpu", "must end in one device"},
      {"remote://127.0.0.1/cpu", "needs a port"},
      {"remote://127.0.0.1:0/cpu", "needs a port"},
      {worker->address() + "x/cpu", "needs a port"},
      {"remote://:" + port + "/cpu", "the host must be"},
      {"remote://::1:" + port + "/cpu", "in brackets"}};
  for (const auto& [name, problem] : cases)
    EXPECT_THAT([&name = name] { Device{name}; }, fails_with<DeviceError>(problem)) << name;
}

TEST_F(RemoteDevices, QueueWorkWithoutHearingFromTheWorker) {
  serve();
  test::Relay relay(worker->port());
  const Device device = open(relay.address());
  const Stream stream = device.stream();
  const Stream other(device);
  const auto x = device.upload(Ints{0, 0});
  const Graph graph = Graph::capture(stream, [&] { add_one().launch(stream, {.threads = 1}, x); });
  graph.launch(stream);
  add_one().launch(stream, {.threads = 1}, x);
  stream.synchronize();
  const int replies = relay.replies();

  relay.hold_answers(true);
  stream.write(x, Ints{1000, 0}.data());
  for (int i = 0; i < 300; ++i) add_one().launch(stream, {.threads = 1}, x);
  graph.launch(stream);
  stream.copy(x.slice(1, 1), x.slice(0, 1));
  const Event event = stream.record();
  other.wait(event);
  const Readback result = other.read_async(x);
  EXPECT_FALSE(event.done());
  relay.hold_answers(false);

  EXPECT_TRUE(eventually([&] { return result.done(); }));
  EXPECT_THAT(result.get<std::int32_t>(), ElementsAre(1301, 1301));
  EXPECT_EQ(relay.replies(), replies);
}

TEST_F(RemoteDevices, TakeOneRoundTripForAStepOfAnyLength) {
  constexpr int kLaunches = 100;
  constexpr int kSteps = 20;
  serve();
  test::Relay relay(worker->port());
  const Device device = open(relay.address());
  const Stream stream = device.stream();
  const Stream reader(device);
  const auto x = device.upload(Ints{0});
  const Graph step = Graph::capture(stream, [&] {
    for (int i = 0; i < kLaunches; ++i) add_one().launch(stream, {.threads = 1}, x);
  });
  step.launch(stream);
  const int replies = relay.replies();
  const std::size_t bytes = relay.request_bytes();
  for (int i = 1; i <= kSteps; ++i) {
    step.launch(stream);
    const Event ended = stream.record();
    ended.done();
    reader.wait(ended);
    std::int32_t value = 0;
    reader.read(&value, x);
    EXPECT_EQ(value, (i + 1) * kLaunches);
  }
  EXPECT_EQ(relay.replies() - replies, kSteps);
  EXPECT_EQ(relay.count(Request::replay), kSteps);
  EXPECT_EQ(relay.count(Request::submit), 0);
  EXPECT_LT(relay.request_bytes() - bytes, 50 * kSteps);
}

TEST_F(RemoteDevices, KeepTheClassOfACompilersError) {
  serve({.devices = {HookedDriver::open(nullptr, [] { throw UnsupportedError("not today"); })}});
  EXPECT_THAT([&] { add_one().launch(open().stream(), {.blocks = 1}, open().upload(Ints{0})); },
              fails_with<UnsupportedError>("not today"));
}

TEST_F(RemoteDevices, ServeOnlyTheProcessThatOpenedThem) {
  serve();
  const auto x = open().upload(Ints{5});
  x.download();
  const pid_t child = fork();
  if (child == 0) {
    try {
      x.download();
    } catch (const DeviceError& error) {
      _exit(std::string_view(error.what()).find("before a fork") == std::string_view::npos);
    }
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(x.download(), ElementsAre(5));
}

TEST_F(RemoteDevices, GiveNoDataThatAFailedDeviceNeverRead) {
  struct Failing : test::ScriptedDriver {
    bool done(runtime::DriverEvent& event) override {
      if (has_failed) throw DeviceError("it is gone");
      return ScriptedDriver::done(event);
    }
    std::atomic<bool> has_failed = false;
  };
  auto* driver = new Failing;
  serve({.devices = {runtime::open_device("failing", std::unique_ptr<runtime::Driver>(driver))}});
  const Stream stream = open().stream();
  const auto x = open().upload(Ints{1});
  const Readback first = stream.read_async(x);
  const Readback second = stream.read_async(x);
  driver->has_failed = true;
  EXPECT_THAT([&] { first.wait(); }, fails_with<DeviceError>("it is gone"));
  EXPECT_THAT([&] { second.wait(); }, fails_with<DeviceError>("it is gone"));
}

TEST_F(RemoteDevices, KeepAnUnknownMemoryUnknown) {
  serve({.devices = {runtime::open_device("untold", std::make_unique<test::UntoldDriver>())}});
  const auto x = open().upload(Ints{1});
  EXPECT_EQ(open().memory_info().free_bytes, MemoryInfo::kUnknown);
}

/// The far device works as a GPU does: late, from pinned memory, with graphs and overlap.
class LateDevices : public Served {
 protected:
  LateDevices() {
    driver->has_graphs = true;
    driver->faulty = "wild";
    serve(
        {.devices = {runtime::open_device("scripted", std::unique_ptr<runtime::Driver>(driver))}});
  }

  static void launch(const Stream& stream, const std::string& name, int blocks = 1) {
    const auto body = [](kernel::Val<int>) { kernel::await_previous(); };
    kernel::Kernel{name, {.block = 1}, body}.launch(stream, {.blocks = blocks}, 0);
  }

  test::ScriptedDriver* driver = new test::ScriptedDriver;
};

TEST_F(LateDevices, GetWritesFromPinnedMemoryThatStaysBounded) {
  const Device device = open();
  const auto x = device.allocate<std::int32_t>(12);
  device.synchronize();
  std::vector<Stream> streams;
  for (std::int32_t i = 0; i < x.size(); ++i) streams.emplace_back(device).write(x.slice(i, 1), &i);
  EXPECT_THAT(x.download(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
  EXPECT_LE(worker->devices()[0].memory_stats().pinned_bytes, 64 * kMiB);
}

TEST_F(LateDevices, AreGivenTheNextStepWhileAReadIsUnderWay) {
  const Stream stream = open().stream();
  const auto x = open().upload(Ints{0});
  const auto step = [&](std::int32_t value) {
    stream.write(x, &value);
    return stream.read_async(x);
  };
  const Readback first = step(1);
  const Readback second = step(2);
  open().memory_info();  // The worker has queued both.
  EXPECT_FALSE(first.done());
  EXPECT_THAT(first.get<std::int32_t>(), ElementsAre(1));
  EXPECT_FALSE(second.done());
  EXPECT_THAT(second.get<std::int32_t>(), ElementsAre(2));
}

TEST_F(LateDevices, AnswerEachStreamsReadsApart) {
  const Device device = open();
  const auto x = device.upload(Ints{1, 2});
  device.synchronize();
  const Stream one(device);
  const Stream other(device);
  const Readback first = one.read_async(x.slice(0, 1));
  const Readback second = other.read_async(x);
  EXPECT_THAT(second.get<std::int32_t>(), ElementsAre(1, 2));
  EXPECT_FALSE(first.done());
  EXPECT_THAT(first.get<std::int32_t>(), ElementsAre(1));
}

TEST_F(LateDevices, GiveLongReadsThroughPinnedMemoryThatStaysBounded) {
  Ints values(10 * kMiB);
  std::iota(values.begin(), values.end(), 0);
  EXPECT_TRUE(open().upload(values).download() == values);
  EXPECT_LE(worker->devices()[0].memory_stats().pinned_bytes, 36 * kMiB);
}

TEST_F(LateDevices, FailAReadThatFollowsAFault) {
  const Stream stream = open().stream();
  const auto x = open().upload(Ints{1});
  launch(stream, "wild");
  const Readback first = stream.read_async(x);
  const Readback second = stream.read_async(x);
  EXPECT_THAT([&] { first.wait(); }, fails_with<DeviceError>("an illegal access"));
  EXPECT_THAT([&] { second.wait(); }, fails_with<DeviceError>("an illegal access"));
}

TEST_F(LateDevices, GetTheirOwnGraphsOverlapsAndTimes) {
  const Stream stream = open().stream();
  const Graph graph = Graph::capture(stream, [&] {
    launch(stream, "first", 2);
    launch(stream, "second", 3);
  });
  const Event start = stream.record();
  graph.launch(stream);
  const Event end = stream.record();
  EXPECT_FALSE(end.done());
  EXPECT_EQ(end.seconds_since(start), 5);
  EXPECT_EQ(driver->replays, 1);
  EXPECT_THAT(driver->overlaps, ElementsAre(false, true));
}

TEST_F(LateDevices, HaveTheKernelOfAFaultNamed) {
  const Stream stream = open().stream();
  launch(stream, "tame");
  stream.synchronize();
  launch(stream, "wild");
  for (int wait = 0; wait < 2; ++wait) {
    EXPECT_THAT([&] { stream.synchronize(); },
                fails_with<DeviceError>("an illegal access; it was in kernel wild;"));
  }
}

TEST_F(LateDevices, LoseAllThatAVanishedClientHeld) {
  test::Relay relay(worker->port());
  const Device device = open(relay.address());
  const auto x = device.upload(Ints(1000, 1));
  const Graph graph = Graph::capture(device.stream(), [&] {
    launch(device.stream(), "held");
    device.stream().zero(x);
  });
  graph.launch(device.stream());
  device.memory_info();  // The worker has queued all that, and its device has run none of it.
  EXPECT_GT(driver->held_bytes, 0);
  EXPECT_EQ(worker->stats().memory_bytes, driver->held_bytes);
  relay.cut();
  EXPECT_TRUE(all_is_freed());
  EXPECT_EQ(driver->held_bytes, 0);
  EXPECT_EQ(driver->loaded_kernels, 0);
}

}  // namespace
}  // namespace heddle
