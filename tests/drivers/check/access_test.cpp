// Accesses out of bounds, off alignment and to uninitialised memory.
#include "planted.h"
#include "support/files.h"

namespace heddle::kernel {
namespace {

using namespace test;
using testing::ElementsAre;
using Accesses = OnCheck;

TEST(CheckDevices, AreChosenOnlyByName) {
  EXPECT_EQ(Device("check").name(), "check:0");
  EXPECT_TRUE(Device("check").target().has(Feature::warpgroup_matrix));
  EXPECT_EQ(Device("check:1").target().subgroup_size, 64);
  EXPECT_THAT([] { Device("check:2"); }, fails_with<DeviceError>("check has 2"));
  const ScopedVariable unset("HEDDLE_DEVICE", "");
  EXPECT_NE(Device::best().target().backend, "check");
  const ScopedVariable named("HEDDLE_DEVICE", "check:1");
  EXPECT_EQ(Device::best().name(), "check:1");
}

TEST_P(Accesses, PastASliceAreOutOfBoundsThoughTheAllocationGoesOn) {
  const auto x = device().upload(counting<float>(200)).slice(7, 65);
  const auto y = zeros<float>(device(), 128);
  const std::string fault = fault_of([&](bool planted) {
    const Kernel copy{"copy", {.block = 64}, [&](Out<float> to, In<float> from) {
                        const auto i = global_index();
                        if_(i < (planted ? to.size() : from.size()),
                            [&] { to[i] = from[first(i)]; });
                      }};
    copy.launch(stream(), {.threads = 65}, y, x);
  });
  EXPECT_EQ(fault, fmt::format("kernel copy: {} reads out of bounds: {}, which has 65 elements",
                               first.thread(1, 1), element(65, 1, x)));
  EXPECT_EQ(y.download()[64], 71);
}

TEST_P(Accesses, NameTheThreadAndTheBlockOnEachAxis) {
  const auto x = zeros<int>(device(), 1);
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"axes", [&](Out<int> out) {
                          const auto chosen = (global_index(0) == 5) & (global_index(1) == 8) &
                                              (global_index(2) == 3);
                          if_(chosen, [&] { out[first(planted ? -1 : 0)] = 1; });
                        }};
    kernel.launch(stream(), {.blocks = {2, 3, 2}, .block = {4, 3, 2}}, x);
  });
  EXPECT_THAT(fault, is_fault("axes", first.line() + ": thread (1, 2, 1) of block (1, 2, 1)",
                              "writes out of bounds: {}", element(-1, 0, x)));
}

TEST_P(Accesses, ByVectorsAreCheckedInEachLaneThatIsNotMaskedOff) {
  const auto x = zeros<float>(device(), 10);
  for (const int stride : {1, 2}) {
    const std::string fault = fault_of([&](bool planted) {
      const Kernel kernel{
          "tail", {.block = 1}, [&](InOut<float> out) {
            const Value places = 8 + iota(DType::i32, 4) * stride;
            const Value index = stride == 1 ? Value(8) : places;
            const Access access{.when = planted ? Operand<>() : Operand<>(places < 10)};
            out.store(first(index), constant({DType::f32, 4}, 1), access);
          }};
      kernel.launch(stream(), {.blocks = 1}, x);
    });
    EXPECT_THAT(fault,
                is_fault("tail", first.thread(0), "writes out of bounds: {}", element(10, 0, x)));
  }
}

TEST_P(Accesses, ToEmptyBuffersAndByAtomicsAreChecked) {
  const Kernel count{"count", {.block = 1}, [&](InOut<int> n) { n.atomic_add(first(0), 1); }};
  const std::string fault = fault_of([&](bool planted) {
    count.launch(stream(), {.blocks = 1}, zeros<int>(device(), planted ? 0 : 1));
  });
  EXPECT_THAT(fault,
              is_fault("count", first.thread(0), "atomically updates out of bounds: element 0"));
}

TEST_P(Accesses, ToSharedArraysStopAtTheirOwnEnds) {
  const auto x = zeros<int>(device(), 8);
  const Kernel kernel{"shared", {.block = 8}, [&](Out<int> out, Val<int> shift) {
                        const Shared<int> fixed(8);
                        const auto sized = Shared<int>::dynamic();
                        const auto t = thread_index();
                        fixed[first(t + shift)] = t;
                        sized[second(t)] = t;
                        out[t] = fixed[t] + sized[t];
                      }};
  std::string fault = fault_of([&](bool planted) {
    kernel.launch(stream(), {.blocks = 1, .shared_bytes = 32}, x, planted ? 1 : 0);
  });
  EXPECT_THAT(fault, is_fault("shared", first.thread(7),
                              "writes out of bounds: element 8 of a shared array (address 0x20), "
                              "which has 8 elements"));
  fault = fault_of([&](bool planted) {
    kernel.launch(stream(), {.blocks = 1, .shared_bytes = planted ? 27 : 32}, x, 0);
  });
  EXPECT_THAT(fault, is_fault("shared", second.thread(6),
                              "writes out of bounds: element 6 of a shared array (address 0x38), "
                              "which has 6 elements"));
}

TEST_P(Accesses, ToLocalArraysAreCheckedInEachThread) {
  Site declared;
  const Kernel kernel{"local", {.block = 70}, [&](Out<int> out, Val<int> written, Val<int> read) {
                        const Local<int> own(3, declared.here());
                        const auto t = thread_index();
                        for (auto i : range(select(t == 66, written, 3))) own[first(i)] = t + i;
                        out[t] = own[second(read)];
                      }};
  const auto out = zeros<int>(device(), 70);
  const auto run = [&](int written, int read) {
    kernel.launch(stream(), {.blocks = 1}, out, written, read);
  };
  run(3, 2);
  EXPECT_EQ(out.download(), tabulate<int>(70, [](int t) { return t + 2; }));
  const std::string array = "the local array of " + declared.line();
  EXPECT_THAT([&] { run(4, 2); },
              testing::ThrowsMessage<KernelError>(
                  is_fault("local", first.thread(66),
                           "writes out of bounds: element 3 of {} (address 0xc)", array)));
  EXPECT_THAT([&] { run(2, 2); },
              testing::ThrowsMessage<KernelError>(
                  is_fault("local", second.thread(66),
                           "reads uninitialised memory: element 2 of {} (address 0x8)", array)));
}

TEST_P(Accesses, MustKeepAPromiseOfAlignment) {
  const auto x = zeros<float>(device(), 16);
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"wide", {.block = 2}, [&](In<float> from, Out<float> to) {
                          const auto t = thread_index();
                          to.store(t * 4,
                                   from.load<4>(first(t * (planted ? 6 : 8)), {.aligned = true}));
                        }};
    kernel.launch(stream(), {.blocks = 1}, x, zeros<float>(device(), 8));
  });
  EXPECT_THAT(fault, is_fault("wide", first.thread(1), "reads 4 lanes from {}, which is misaligned",
                              element(6, 0, x)));
}

class Initialisation : public OnCheck {
 protected:
  /// The fault in reading all of `x`, or nothing.
  std::string read(const Buffer<std::int16_t>& x) {
    const Kernel copy{"copy", [&](In<std::int16_t> from, Out<std::int16_t> to) {
                        const auto i = global_index();
                        if_(i < from.size(), [&] { to[i] = from[first(i)]; });
                      }};
    try {
      copy.launch(stream(), {.threads = x.size()}, x, device().allocate<std::int16_t>(x.size()));
    } catch (const KernelError& error) {
      return error.what();
    }
    return "";
  }
  auto is_unwritten(int index, const AnyBuffer& x) const {
    return is_fault("copy", first.thread(index), "reads uninitialised memory: {} was never written",
                    element(index, 0, x));
  }
};

TEST_P(Initialisation, IsLostWhenTheAllocatorHandsABlockBack) {
  const void* used = device().upload(counting<std::int16_t>(100)).address();
  const auto x = device().allocate<std::int16_t>(100);
  ASSERT_EQ(x.address(), used);
  const std::string fault = read(x);
  EXPECT_THAT(fault, is_unwritten(0, x));
  stream().zero(x);
  EXPECT_EQ(read(x), "");
}

TEST_P(Initialisation, IsCarriedByCopies) {
  const auto source = device().allocate<std::int16_t>(200);
  stream().write(source.slice(0, 150), counting<std::int16_t>(150).data());
  const auto x = zeros<std::int16_t>(device(), 200);
  stream().copy(x.slice(3, 190), source.slice(10, 190));
  EXPECT_EQ(read(x.slice(0, 143)), "");
  EXPECT_EQ(read(x.slice(193, 7)), "");
  const std::string fault = read(x);
  EXPECT_THAT(fault, is_unwritten(143, x));
}

TEST_P(Initialisation, IsByTheByteAndLastsFromOneLaunchToTheNext) {
  const auto x = device().allocate<std::int16_t>(4);
  const Kernel fill{"fill", [](Out<std::uint8_t> out) { out[thread_index()] = 1; }};
  fill.launch(stream(), {.blocks = 1, .block = 5}, Buffer<std::uint8_t>(x.reinterpret(DType::u8)));
  EXPECT_EQ(read(x.slice(0, 2)), "");
  const std::string fault = read(x);
  EXPECT_THAT(fault, is_unwritten(2, x));
}

TEST_P(Initialisation, IsNeededByAnAtomicUnlessItOnlyStores) {
  const auto x = device().allocate<int>(1);
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"count", {.block = 1}, [&](InOut<int> n) {
                          if (!planted) n.atomic_exchange(0, 5);
                          n.atomic_add(second(0), 1);
                        }};
    kernel.launch(stream(), {.blocks = 1}, x);
  });
  EXPECT_THAT(fault, is_fault("count", second.thread(0),
                              "atomically updates uninitialised memory: {}", element(0, 0, x)));
  EXPECT_THAT(x.download(), ElementsAre(6));
}

TEST_P(Initialisation, OfSharedMemoryStartsAnewInEachBlock) {
  const std::string fault = fault_of([&](bool planted) {
    const Kernel kernel{"stale", {.block = 4}, [&](Out<int> out) {
                          const Shared<int> cells(4);
                          if_(block_index() < (planted ? 2 : 3),
                              [&] { cells[thread_index()] = 1; });
                          barrier();
                          out[global_index()] = cells[second(3 - thread_index())];
                        }};
    kernel.launch(stream(), {.blocks = 3}, zeros<int>(device(), 12));
  });
  EXPECT_THAT(fault, is_fault("stale", second.thread(0, 2),
                              "reads uninitialised memory: element 3 of a shared array (address "
                              "0xc) was never written"));
}

TEST_P(Initialisation, IsReportedRatherThanWhatFollowsFromIt) {
  const Kernel kernel{"chase", {.block = 2}, [&](InOut<int> x) {
                        const Shared<int> index(1);
                        x[index[second(0)] - 1] = 1;
                      }};
  EXPECT_THAT([&] { kernel.launch(stream(), {.blocks = 1}, zeros<int>(device(), 4)); },
              fails_with<KernelError>("reads uninitialised memory"));
}

HEDDLE_ON_CHECK(Accesses);
HEDDLE_ON_CHECK(Initialisation);

}  // namespace
}  // namespace heddle::kernel
