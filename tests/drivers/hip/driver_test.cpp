// What the conformance suite leaves out, on the stand-in.
#include <dlfcn.h>

#include <heddle/driver.h>

#include "drivers/hip/kernel.h"
#include "kernel/common.h"
#include "support/files.h"

namespace heddle::kernel {
namespace {

namespace hip = drivers::hip;
using test::fails_with;
using testing::ElementsAre;
using testing::HasSubstr;

const std::filesystem::path kStandIn =
    std::filesystem::canonical("/proc/self/exe").parent_path() / HEDDLE_STAND_IN;
const test::ScopedVariable rocm_path("ROCM_PATH", kStandIn.string());

template <class Function>
Function* from_stand_in(const char* name) {
  void* library = dlopen((kStandIn / "lib/libamdhip64.so.7").c_str(), RTLD_NOW);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

void fail_next(const char* function, hip::Result result) {
  from_stand_in<void(const char*, int)>("stand_in_fail_next")(function, result);
}

auto make_increment() {
  return Kernel{"increment", {.block = 1}, [](InOut<int> x) { x[0] += 1; }};
}

TEST(HipDevices, DescribeThemselves) {
  const Target instinct = Device("hip").target();
  EXPECT_EQ(instinct.architecture, "gfx90a");
  EXPECT_EQ(instinct.subgroup_size, 64);
  EXPECT_EQ(instinct.shared_bytes, 64 << 10);
  EXPECT_EQ(Device("hip:2").target().subgroup_size, 32);
  EXPECT_THAT(Device("hip:1").description(),
              AllOf(HasSubstr("gfx942"), HasSubstr("has not been run on AMD hardware")));
  EXPECT_THAT([] { Device("hip:3"); }, fails_with<DeviceError>("hip has 3"));
}

TEST(HipDevices, AreChosenOnlyByName) {
  const test::ScopedVariable unset("HEDDLE_DEVICE", "");
  EXPECT_NE(Device::best().target().backend, "hip");
}

TEST(HipDevices, ARocmThatCannotBeLoadedIsNamed) {
  const auto open_damaged = [] {
    const test::TemporaryFolder root;
    root.write("lib/libamdhip64.so.6", "no library");
    const test::ScopedVariable damaged("ROCM_PATH", root.path());
    try {
      Device("hip").synchronize();
    } catch (const DeviceError& error) {
      std::fputs(error.what(), stderr);
    }
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((open_damaged(), std::_Exit(0)), testing::ExitedWithCode(0),
              "hip: cannot load ROCm: .*/lib/libamdhip64.so.6: ");
}

TEST(HipDriver, TakesFromABundleOnlyWhatIsForItsArchitecture) {
  const test::TemporaryFolder folder;
  const test::ScopedVariable cache("HEDDLE_CACHE_DIR", folder.path("cache"));
  const auto from_bundles = [](const Device& device) {
    const std::int64_t before = device.kernel_stats().from_disk;
    const auto x = device.allocate<int>(1);
    Kernel{"bundled", {.block = 1}, [](Out<int> out) { out[0] = 7; }}.launch(device.stream(),
                                                                             {.blocks = 1}, x);
    EXPECT_THAT(x.download(), ElementsAre(7));
    return device.kernel_stats().from_disk - before;
  };
  EXPECT_EQ(from_bundles(Device("hip:0")), 0);
  export_kernel_bundle(folder.path("bundle"));
  clear_kernel_cache();
  load_kernel_bundle(folder.path("bundle"));
  EXPECT_EQ(from_bundles(Device("hip:0")), 1);
  EXPECT_EQ(from_bundles(Device("hip:1")), 0);
}

TEST(HipDriver, LeavesTheThreadsDeviceAndLastErrorAlone) {
  const Device device("hip:2");
  hip::api().set_device(1);
  const auto x = test::zeros<int>(device, 1);
  make_increment().launch(device.stream(), {.blocks = 1}, x);
  EXPECT_THAT(x.download(), ElementsAre(1));
  fail_next("hipStreamCreateWithPriority", 999);
  EXPECT_THAT([&] { return Stream(device); },
              fails_with<DeviceError>("hip: cannot create a stream: the stand-in failed"));
  int current = -1;
  hip::api().current_device(&current);
  EXPECT_EQ(current, 1);
  EXPECT_EQ(hip::api().take_last_error(), hip::kSuccess);
}

TEST(HipDriver, SplitsAGridThatIsTooLargeForOneLaunch) {
  const Kernel places{"places", {.block = 1}, [](Out<int> out) {
                        const auto row = block_index(2) * block_count(1) + block_index(1);
                        const auto place = row * block_count(0) + block_index(0);
                        out[place] = place;
                      }};
  const Device device("hip");
  constexpr int kLong = 65536 + 70;
  for (const Extent blocks : {Extent{2, kLong, 1}, Extent{1, 2, kLong}}) {
    const auto out = test::zeros<int>(device, 2 * kLong);
    places.launch(device.stream(), {.blocks = blocks}, out);
    EXPECT_TRUE(out.download() == test::counting<int>(2 * kLong));
  }
  // That many threads would take too long here.
  EXPECT_THAT(hip::most_blocks({.most_blocks = {INT32_MAX, 65536, 65536}}, {256, 4, 1}),
              ElementsAre((1 << 24) - 1, 65536, 65536));
}

TEST(HipDriver, PassesArgumentsOfEverySizeInAnyOrder) {
  const Kernel sum{"sum",
                   {.block = 1},
                   [](Val<bool> a, Val<double> b, Val<std::int8_t> c, Val<Half> d, Out<double> out,
                      Val<float> e, Val<std::uint8_t> f) {
                     out.store(0,
                               concatenate({cast<double>(a), b, cast<double>(c), cast<double>(d)}));
                     out.store(4, concatenate({cast<double>(e), cast<double>(f)}));
                   }};
  const Device device("hip:1");
  const auto out = device.allocate<double>(6);
  sum.launch(device.stream(), {.blocks = 1}, true, 0.1, -3, 1.5, out, 2.5F, 200);
  EXPECT_THAT(out.download(), ElementsAre(1, 0.1, -3, 1.5, 2.5, 200));
}

TEST(HipDriver, RefusesMoreSharedMemoryThanThereIs) {
  const Kernel large{"large", {.block = 1}, [](Out<float> out) {
                       const Shared<float> cells(16385);
                       cells[thread_index()] = 1.0F;
                       out[0] = cells[block_index()];
                     }};
  const Device device("hip");
  EXPECT_THAT([&] { large.launch(device.stream(), {.blocks = 1}, device.allocate<float>(1)); },
              fails_with<UnsupportedError>("past the limit of 65536 on hip (gfx90a)"));
}

TEST(HipDriver, AdoptsOnlyWhatIsTheDevicesOwn) {
  const Device device("hip:0");
  const Device other("hip:1");
  int pageable = 0;
  const auto elsewhere = other.allocate<int>(1);
  hip::Owned<void*, &hip::Api::deallocate_pinned> pinned(0);
  hip::api().allocate_pinned(&pinned.handle, 4, 0);
  for (void* address : std::array<void*, 3>{&pageable, elsewhere.address(), pinned.handle}) {
    EXPECT_THAT([&] { device.adopt(DType::i32, address, 1, nullptr); },
                fails_with<ValueError>("are not memory of hip:0"));
  }
  hip::Owned<void*, &hip::Api::deallocate> small(0);
  const hip::ScopedDevice scope(0);
  hip::api().allocate(&small.handle, 256);
  EXPECT_THAT([&] { device.adopt(DType::u8, small.handle, std::int64_t{1} << 40, nullptr); },
              fails_with<ValueError>("are not memory of hip:0"));
  EXPECT_THAT([&] { device.adopt_stream(other.stream().native_handle()); },
              fails_with<ValueError>("a stream of hip:1, not of hip:0"));
  EXPECT_THAT([&] { device.adopt_stream(reinterpret_cast<void*>(hip::kPerThreadStream)); },
              fails_with<ValueError>("per-thread stream"));

  const auto x = test::zeros<int>(device, 1);
  make_increment().launch(device.adopt_stream(device.stream().native_handle()), {.blocks = 1}, x);
  EXPECT_THAT(x.download(), ElementsAre(1));
}

/// A stream of hip:0 that another framework has made, and destroys once Heddle lets go.
Stream foreign_stream() {
  const Device device("hip:0");
  const hip::ScopedDevice scope(0);
  const auto owner = std::make_shared<hip::Owned<hip::StreamHandle, &hip::Api::destroy_stream>>(0);
  hip::api().create_stream(&owner->handle, hip::kNonBlockingStream, 0);
  return device.adopt_stream(owner->handle, owner);
}

TEST(HipDriver, KeepsItsWorkOutOfAnotherFrameworksGraph) {
  const Stream stream = foreign_stream();
  const auto x = test::zeros<int>(stream.device(), 1);
  const auto increment = make_increment();
  const auto launch = [&] { increment.launch(stream, {.blocks = 1}, x); };
  const Graph graph = Graph::capture(stream, launch);
  launch();
  const hip::ScopedDevice scope(0);
  from_stand_in<int(void*, int)>("hipStreamBeginCapture")(stream.native_handle(), 0);
  const auto refused = fails_with<ValueError>("another framework is capturing");
  EXPECT_THAT(launch, refused);
  EXPECT_THAT([&] { stream.zero(x); }, refused);
  EXPECT_THAT([&] { graph.launch(stream); }, refused);
  hip::Owned<hip::GraphHandle, &hip::Api::destroy_graph> theirs(0);
  from_stand_in<int(void*, hip::GraphHandle*)>("hipStreamEndCapture")(stream.native_handle(),
                                                                      &theirs.handle);
  EXPECT_THAT(x.download(), ElementsAre(1));
}

// The stand-in ends the process where ROCm would read freed memory.
TEST(HipDriver, AsksNothingOfAStreamThatItsOwnerHasDestroyed) {
  const Event event = foreign_stream().record();
  EXPECT_TRUE(event.done());
  event.wait();
  Device("hip:0").stream().wait(event);
  Device("hip:0").synchronize();
}

TEST(HipDriver, CopiesBetweenGpusDirectly) {
  const auto x = Device("hip:0").upload(std::vector{1, 2, 3});
  EXPECT_THAT(x.to(Device("hip:2")).download(), ElementsAre(1, 2, 3));
  fail_next("hipMemcpyPeerAsync", 999);
  EXPECT_THAT([&] { x.to(Device("hip:1")); }, fails_with<DeviceError>("copy from another device"));
}

TEST(HipDriver, ReplaysAGraphAsOneAndSurvivesAFailedCapture) {
  const Device device("hip:1");
  const auto x = test::zeros<int>(device, 1);
  const auto increment = make_increment();
  const auto capture = [&] {
    return Graph::capture(device.stream(), [&] {
      increment.launch(device.stream(), {.blocks = 1}, x);
      increment.launch(device.stream(), {.blocks = 1}, x);
    });
  };
  fail_next("hipGraphAddKernelNode", 999);
  EXPECT_THAT([&] { capture().launch(device.stream()); },
              fails_with<DeviceError>("launch increment"));
  const Graph graph = capture();
  graph.launch(device.stream());
  graph.launch(device.stream());
  EXPECT_THAT(x.download(), ElementsAre(4));
  fail_next("hipGraphLaunch", 999);
  EXPECT_THAT([&] { graph.launch(device.stream()); }, fails_with<DeviceError>("launch a graph"));
}

TEST(HipDriver, AFaultNamesTheKernel) {
  const auto break_device = [] {
    const Device device("hip");
    make_increment().launch(device.stream(), {.blocks = 1}, test::zeros<int>(device, 1));
    for (const char* wait : {"hipStreamSynchronize", "hipEventSynchronize"})
      fail_next(wait, hip::kIllegalAddress);
    try {
      device.stream().synchronize();
    } catch (const DeviceError& error) {
      std::fputs(error.what(), stderr);
    }
    std::_Exit(0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(break_device(), testing::ExitedWithCode(0), "hipErrorIllegalAddress.*increment");
}

}  // namespace
}  // namespace heddle::kernel
