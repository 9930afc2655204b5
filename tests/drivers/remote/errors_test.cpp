// Errors of queued work reach all whose results they spoil.
#include "drivers/remote/served.h"

namespace heddle {
namespace {

constexpr int kTooManyBlocks = 70'000;

class Refusals : public Served {
 protected:
  Refusals() {
    serve({.devices = {HookedDriver::open([this](const runtime::Launch& launch) {
             if (refuses_all || launch.blocks[1] >= kTooManyBlocks)
               throw UnsupportedError("not that");
             return true;
           })}});
  }
  std::atomic<bool> refuses_all = false;
};

TEST_F(Refusals, OfAFirstOrALargerLaunchComeFromItAsTheyDoLocally) {
  const Stream stream = open().stream();
  const auto x = open().upload(Ints{0});
  const auto launch = [&](int rows) {
    return [&, rows] { add_one().launch(stream, {.blocks = {1, rows}}, x); };
  };
  refuses_all = true;
  EXPECT_THAT(launch(1), fails_with<UnsupportedError>("not that"));
  refuses_all = false;
  launch(1)();
  EXPECT_THAT(launch(kTooManyBlocks), fails_with<UnsupportedError>("not that"));
  const Graph graph = Graph::capture(stream, launch(kTooManyBlocks));
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT([&] { graph.launch(stream); }, fails_with<UnsupportedError>("not that"));
  EXPECT_THAT(x.download(), ElementsAre(1));
}

TEST_F(Refusals, ThatNoOneWaitedForLeaveNothingToRead) {
  const Device device = open();
  const auto x = device.upload(Ints{0});
  add_one().launch(device.stream(), {.blocks = 1}, x);
  refuses_all = true;
  add_one().launch(device.stream(), {.blocks = 1}, x);
  for (int i = 0; i < 2; ++i)
    EXPECT_THAT([&] { x.download(); }, fails_with<DeviceError>("queued work failed: not that"));
  EXPECT_THAT(open().upload(Ints{2}).download(), ElementsAre(2));
}

/// A launch of two blocks fails as it runs, and its stream's next wait says so once.
class ComplainingDriver : public test::RewritingDriver {
 public:
  ComplainingDriver() : RewritingDriver(drivers::cpu_backend().open(0), [](ir::Kernel&) {}) {}

  void submit(runtime::DriverStream& stream, const runtime::Command& command) override {
    const auto* launch = std::get_if<runtime::Launch>(&command);
    if (launch == nullptr || launch->blocks[0] != 2)
      return RewritingDriver::submit(stream, command);
    failed_.insert(&stream);
  }
  std::unique_ptr<runtime::DriverEvent> record(runtime::DriverStream& stream) override {
    auto event = RewritingDriver::record(stream);
    streams_[event.get()] = &stream;
    return event;
  }
  void synchronize(runtime::DriverStream& stream) override { complain(&stream); }
  void synchronize(runtime::DriverEvent& event) override { complain(streams_.at(&event)); }

 private:
  void complain(const void* stream) {
    if (failed_.erase(stream) > 0) throw DeviceError("it went wrong");
  }
  std::set<const void*> failed_;
  std::map<const void*, const void*> streams_;
};

class LateErrors : public Served {
 protected:
  LateErrors() {
    serve({.devices = {runtime::open_device("late", std::make_unique<ComplainingDriver>())}});
  }
  static void spoil(const Stream& stream) {
    add_one().launch(stream, {.blocks = 2}, stream.device().allocate<int>(2));
  }
  static auto told() { return fails_with<DeviceError>("queued work failed: it went wrong"); }
};

TEST_F(LateErrors, GoToTheirOwnStreamsAndToThoseThatWaitedForThem) {
  const Stream first(open());
  const Stream second(open());
  const Stream follower(open());
  const Stream idle(open());
  spoil(first);
  spoil(second);
  follower.wait(first.record());
  idle.synchronize();
  for (const Stream& stream : {first, second, follower}) {
    EXPECT_THAT([&] { stream.synchronize(); }, told());
    stream.synchronize();
  }
}

TEST_F(LateErrors, ComeFromAnEventThatIsDoneAndFromARead) {
  const Stream stream = open().stream();
  const auto x = open().upload(Ints{4});
  spoil(stream);
  const Event event = stream.record();
  ASSERT_TRUE(eventually([&] { return event.done(); }));
  EXPECT_THAT([&] { event.wait(); }, told());
  spoil(stream);
  EXPECT_THAT([&] { x.download(); }, told());
  EXPECT_THAT(x.download(), ElementsAre(4));
}

TEST_F(LateErrors, ThatAnotherThreadTookStillReachTheirOwn) {
  const Stream stream = open().stream();
  spoil(stream);
  std::thread([&] { EXPECT_THAT([&] { stream.synchronize(); }, told()); }).join();
  EXPECT_THAT([&] { stream.synchronize(); }, told());
  stream.synchronize();
}

}  // namespace
}  // namespace heddle
