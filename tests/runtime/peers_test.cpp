// Several devices in one process, and users' own back ends among them.
#include <heddle/driver.h>

#include <numeric>

#include "runtime/scripted.h"
#include "support/devices.h"

namespace heddle {
namespace {

using Moves = test::OnEachDevice;

TEST_P(Moves, ReachEveryOtherDevice) {
  const std::vector<std::uint8_t> values{1, 2, 3, 4, 5, 6, 7};
  const auto buffer = device().upload(values);
  for (const BackendReport& backend : find_devices()) {
    for (const Device& other : backend.devices) {
      const auto there = buffer.slice(1, 5).to(other);
      EXPECT_EQ(there.device(), other);
      EXPECT_EQ(there.overlaps(buffer), other == device());
      EXPECT_THAT(there.download(), ElementsAre(2, 3, 4, 5, 6));
      EXPECT_THAT(there.slice(3, 2).to(device()).download(), ElementsAre(5, 6));
      EXPECT_EQ(buffer.slice(0, 0).to(other).device(), other);
      if (other == device()) continue;
      EXPECT_THAT([&] { stream().zero(there); },
                  fails_with<ValueError>(other.name() + " but the stream is on " + GetParam()));
    }
  }
}

TEST_P(Moves, AreRefusedDuringACaptureOfTheDestination) {
  const auto elsewhere =
      runtime::open_device("other", std::make_unique<test::ScriptedDriver>()).upload(Ints{1});
  for (const Stream& captured : {stream(), Stream(device())}) {
    EXPECT_THAT([&] { Graph::capture(captured, [&] { elsewhere.to(device()); }); },
                fails_with<ValueError>("cannot record a move from other to " + GetParam()));
  }
  EXPECT_THAT(elsewhere.to(device()).download(), ElementsAre(1));
}
HEDDLE_ON_EACH_DEVICE(Moves);

using Peers = Scripted;

TEST_F(Peers, CopyDirectlyAfterEveryStreamsWorkOnTheSource) {
  auto* const direct = new test::ScriptedDriver;
  const Device peer = runtime::open_device("peer", std::unique_ptr<runtime::Driver>(direct));
  const auto source = device.upload(Ints{1, 2, 3});
  other.zero(source.slice(0, 1));
  const auto copy = source.to(peer);
  stream.zero(source);
  device.synchronize();
  EXPECT_THAT(copy.download(), ElementsAre(0, 2, 3));
  EXPECT_EQ(direct->peer_copies, 1);
}

TEST_F(Peers, ALargeCopyThroughTheHostIsReadyForAnyStream) {
  Ints values(5 * kMiB + 3);
  std::iota(values.begin(), values.end(), 0);
  const auto copy = Device("check").upload(values).to(device);
  Ints seen(values.size());
  other.read(seen.data(), copy);
  EXPECT_TRUE(seen == values);
  EXPECT_EQ(driver->peer_copies, 0);
}

// A back end stays for the rest of its process, where other tests would find it.
TEST(Backends, AUsersOwnIsFoundByName) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto use = [] {
    const auto open = [](int) { return std::make_unique<test::ScriptedDriver>(); };
    runtime::register_backend({"own_2", [] { return 2; }, open});
    const Device second("own_2:1");
    const bool works = second.upload(Ints{4, 5}).download() == Ints{4, 5} &&
                       find_devices().back().devices == std::vector{Device("own_2"), second} &&
                       !Device::best().name().starts_with("own_2");
    std::_Exit(works ? 0 : 1);
  };
  EXPECT_EXIT(use(), testing::ExitedWithCode(0), "");
}

TEST(Backends, OneMayOnlyConnectAndAnotherMayThrowAnything) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto use = [] {
    const Device only = runtime::open_device("far://a", std::make_unique<test::ScriptedDriver>());
    runtime::register_backend({.name = "far", .connect = [=](std::string_view) { return only; }});
    runtime::register_backend({"rude", []() -> int { throw std::runtime_error("no cable"); },
                               [](int) { return nullptr; }});
    for (const BackendReport& report : find_devices()) std::fputs(report.problem.c_str(), stderr);
    std::_Exit(Device("far://a") == only ? 0 : 1);
  };
  EXPECT_EXIT(use(), testing::ExitedWithCode(0), "far: name a device by its addressno cable");
}

TEST(Backends, ATargetThatMakesNoSenseIsRefused) {
  struct Odd : test::ScriptedDriver {
    const Target& target() const override { return odd; }
    Target odd = codegen::c_target("odd");
  };
  const auto with = [](int Target::* field, int value) {
    return [=] {
      auto driver = std::make_unique<Odd>();
      driver->odd.*field = value;
      const Device device = runtime::open_device("odd", std::move(driver));
      codegen::c_program({.name = "empty"}, device.target());
    };
  };
  EXPECT_THAT(with(&Target::processors, 0), fails_with<DeviceError>("count of processors of 0"));
  EXPECT_THAT(with(&Target::subgroup_size, 48), fails_with<DeviceError>("subgroup_size of 48"));
  EXPECT_THAT(with(&Target::subgroup_size, 32), fails_with<ValueError>("odd has other subgroups"));
  EXPECT_NO_THROW(with(&Target::processors, 7)());
}

TEST(Backends, BadOnesAreRefused) {
  const auto add = [](const std::string& name) {
    return [name] {
      runtime::register_backend({name, [] { return 0; }, [](int) { return nullptr; }});
    };
  };
  for (const char* name : {"", "a:b", "2d", "Upper", "_x"})
    EXPECT_THAT(add(name), fails_with<ValueError>("no name for one"));
  EXPECT_THAT(add("cuda"), fails_with<ValueError>("already"));
  EXPECT_THAT([] { runtime::register_backend({"empty"}); },
              fails_with<ValueError>("count and open"));
}

}  // namespace
}  // namespace heddle
