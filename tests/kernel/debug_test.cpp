// print, assert_ and bounds checks.
#include <algorithm>
#include <thread>

#include "base/fail.h"
#include "common.h"

namespace heddle::kernel {
namespace {

using Debug = test::OnEachDevice;
using test::counting;
using test::fails_with;
using test::zeros;

std::string printed_by(const std::function<void()>& work) {
  testing::internal::CaptureStdout();
  work();
  return testing::internal::GetCapturedStdout();
}

std::string place(int line) { return fmt::format("debug_test.cpp:{}: ", line); }

TEST_P(Debug, PrintFormatsEveryKindOfValue) {
  const Kernel kernel{
      "talk", [](Val<std::int64_t> big, In<float> x) {
        return_if(global_index() != 300);
        print("thread {} of block {}: {{{}}}", thread_index(), block_index(), big);
        print("[{:.2f}] {} {}", x.load<4>(0), cast<BFloat16>(x[3]), cast<double>(x[1]) / 3);
        print("{} {} {:#x} {}", x[0] < 1, cast<std::int8_t>(big), cast<std::uint64_t>(big), 7);
        print("100% plain");
      }};
  EXPECT_EQ(printed_by([&] {
              kernel.launch(stream(), {.blocks = 2}, -5000000001LL,
                            device().upload(counting<float>(4)));
              stream().synchronize();
            }),
            "thread 44 of block 1: {-5000000001}\n"
            "[0.00, 1.00, 2.00, 3.00] 3 0.3333333333333333\n"
            "true -1 0xfffffffed5fa0dff 7\n"
            "100% plain\n");
}

auto make_say() {
  return Kernel{"say", {.block = 1}, [](Val<int> n) { print("{}", n); }};
}

TEST_P(Debug, LinesComeInTheOrderOfLaunchesAndReplays) {
  const auto say = [kernel = make_say()](const Stream& on, int n) {
    kernel.launch(on, {.blocks = 1}, n);
  };
  const Stream other(device());
  const Graph inner = Graph::capture(other, [&] { say(other, 3); });
  const Graph outer = Graph::capture(other, [&] {
    say(other, 4);
    inner.launch(other);
    say(other, 5);
  });
  EXPECT_EQ(printed_by([&] {
              say(stream(), 1);
              inner.launch(stream());
              say(stream(), 2);
              outer.launch(stream());
              inner.launch(stream());
              stream().record().wait();
            }),
            "1\n3\n2\n4\n3\n5\n3\n");
}

TEST_P(Debug, NoLineIsLostWhileAnotherThreadWaits) {
  constexpr int kReplays = 3000;
  const Graph graph =
      Graph::capture(stream(), [&] { make_say().launch(stream(), {.blocks = 1}, 7); });
  const std::string lines = printed_by([&] {
    const std::jthread waiter([](const std::stop_token& stop) {
      while (!stop.stop_requested()) stream().synchronize();
    });
    for (int i = 0; i < kReplays; ++i) graph.launch(stream());
    stream().synchronize();
  });
  EXPECT_EQ(lines.size(), 2 * kReplays);
}

TEST_P(Debug, TooMuchOutputIsCutAndSaysSo) {
  const Kernel flood{"flood", [] { print("{}", thread_index() % 10); }};
  const auto lines = [&](int threads) {
    return printed_by([&] {
      flood.launch(stream(), {.threads = threads});
      stream().synchronize();
    });
  };
  const std::string cut = lines(50000);
  EXPECT_THAT(cut, testing::EndsWith("later lines were lost; wait for the stream more often\n"));
  EXPECT_EQ(std::ranges::count(cut, '\n'), 43692);  // Three words a line, and that notice.
  EXPECT_EQ(lines(512).size(), 1024);
}

TEST_P(Debug, AFormatMustFitItsValues) {
  const auto launching = [](const std::function<void()>& body) {
    return [=] { Kernel{"faulty", [&] { body(); }}.launch(stream(), {.blocks = 1}); };
  };
  const int line = __LINE__ + 1;
  const auto too_few = [] { print("{} {}", 1); };
  EXPECT_THAT(launching(too_few), fails_with<ValueError>(place(line) + "the format"));
  EXPECT_THAT(launching([] { print("{}", 1, 2); }), fails_with("has no place for its last value"));
  EXPECT_THAT(launching([] { print("{:.2f}", thread_index()); }),
              fails_with("does not fit its 1 values"));
  EXPECT_THAT(launching([] { print("{} {}", iota(DType::i32, 64), 1); }),
              fails_with("at most 64 lanes"));
}

constexpr int kAssertLine = __LINE__ + 3;
auto make_lookup() {
  const auto body = [](In<int> indices, InOut<int> table) {
    assert_(indices[global_index()] < 4, "index {} is too large", indices[global_index()]);
    table.atomic_add(indices[global_index()], 1);
  };
  return Kernel{"lookup", {.block = 2}, body};
}

TEST_P(Debug, AFailedAssertionThrowsOnceAndDoesNoHarm) {
  const auto table = zeros<int>(device(), 4);
  const auto run = [&](const std::vector<int>& indices) {
    make_lookup().launch(stream(), {.threads = 4}, device().upload(indices), table);
    return table.download();
  };
  EXPECT_THAT(
      [&] { run({0, 1, 2, 1 << 30}); },
      testing::ThrowsMessage<KernelError>(testing::AllOf(
          testing::StartsWith("kernel lookup: "),
          testing::EndsWith(place(kAssertLine) + "thread (1, 0, 0) of block (1, 0, 0) fails an "
                                                 "assertion: index 1073741824 is too large"))));
  stream().zero(table);
  EXPECT_EQ(run({3, 3, 0, 3}), (std::vector{1, 0, 0, 3}));
}

TEST_P(Debug, AFaultReachesWhoeverWaitsForItsWork) {
  const Kernel fail{"fail", [](Out<int>) { assert_(global_index() != 7); }};
  const auto out = zeros<int>(device(), 1);
  const auto thrown =
      fails_with<KernelError>("thread (7, 0, 0) of block (0, 0, 0) fails an assertion");
  const auto through_an_event = [&] {
    const Stream first(device());
    const Stream second(device());
    fail.launch(first, {.blocks = 1}, out);
    second.wait(first.record());
    second.synchronize();
  };
  const auto from_a_closed_stream = [&] {
    fail.launch(Stream(device()), {.blocks = 1}, out);
    out.download();
  };
  const auto from_a_graph_in_a_graph = [&] {
    const Graph inner =
        Graph::capture(stream(), [&] { fail.launch(stream(), {.blocks = 1}, out); });
    Graph::capture(stream(), [&] { inner.launch(stream()); }).launch(stream());
    stream().synchronize();
  };
  EXPECT_THAT(through_an_event, thrown);
  EXPECT_THAT(from_a_closed_stream, thrown);
  EXPECT_THAT(from_a_graph_in_a_graph, thrown);
  EXPECT_NO_THROW(device().synchronize());
}

HEDDLE_ON_EACH_DEVICE(Debug);

/// Runs on `check`, and on the other devices when ctest repeats the suite with HEDDLE_CHECK_BOUNDS.
class Bounds : public test::OnEachDevice {
 protected:
  void SetUp() override {
    if (!device().target().checks_bounds) GTEST_SKIP() << "HEDDLE_CHECK_BOUNDS is not set";
  }

  /// Launches `body` on elements 8 to 16 of a buffer of zeros, and expects the rest to stay so.
  std::function<void()> running(const std::function<void(const InOut<int>&)>& body) const {
    return [=, this] {
      Kernel{"stray", {.block = 5}, [&](InOut<int> x) { body(x); }}.launch(stream(), {.blocks = 2},
                                                                           whole_.slice(8, 8));
      stream().synchronize();
    };
  }
  std::string element(int index) const {
    return fmt::format("element {} of argument 0 (address {})", index,
                       fmt::ptr(static_cast<const int*>(whole_.address()) + 8 + index));
  }
  void TearDown() override {
    std::vector<int> outside = whole_.download();
    outside.erase(outside.begin() + 8, outside.begin() + 16);
    EXPECT_EQ(outside, std::vector(16, 0));
  }

 private:
  Buffer<int> whole_ = zeros<int>(device(), 24);
};

TEST_P(Bounds, AWriteNamesItsLineThreadAndAddress) {
  const int line = __LINE__ + 1;
  const auto body = [](const InOut<int>& x) { x[global_index() - 1] = 1; };
  const auto all_but_the_first = [&](const InOut<int>& x) {
    if_(global_index() > 0, [&] { body(x); });
  };
  EXPECT_THAT(running(all_but_the_first),
              fails_with<KernelError>(place(line) +
                                      "thread (4, 0, 0) of block (1, 0, 0) writes out of bounds: " +
                                      element(8) + ", which has 8 elements"));
}

TEST_P(Bounds, EveryKindOfAccessIsChecked) {
  const auto by_one = [&](const std::function<void(const InOut<int>&)>& body) {
    return running([=](const InOut<int>& x) { if_(global_index() == 3, [&] { body(x); }); });
  };
  const auto reads = [&](int index) {
    return fails_with<KernelError>("reads out of bounds: " + element(index));
  };
  EXPECT_THAT(by_one([](const InOut<int>& x) { x[0] = x[2 - thread_index()]; }), reads(-1));
  EXPECT_THAT(by_one([](const InOut<int>& x) { x.store(0, x.load<4>(thread_index() * 2)); }),
              reads(8));
  EXPECT_THAT(by_one([](const InOut<int>& x) { x.store(0, x.load<4>(iota(DType::i32, 4) * 3)); }),
              reads(9));
  EXPECT_THAT(by_one([](const InOut<int>& x) { x.atomic_add(thread_index() * 3, 1); }),
              fails_with<KernelError>("out of bounds: " + element(9)));
  EXPECT_THAT(
      by_one([](const InOut<int>& x) { x.store(0, x.load<4>(thread_index(), {.aligned = true})); }),
      fails_with<KernelError>("misaligned"));
  EXPECT_THAT(by_one([](const InOut<int>&) { Shared<int>(3)[thread_index()] = 1; }),
              fails_with<KernelError>("writes out of bounds: element 3 of the shared array of "));
  EXPECT_THAT(by_one([](const InOut<int>&) { Local<int>(3)[thread_index()] = 1; }),
              fails_with<KernelError>("writes out of bounds: element 3 of the local array of "));
  EXPECT_NO_THROW(by_one([](const InOut<int>& x) {
    x.store(0, x.load<4>(6, {.when = iota(DType::i32, 4) < 2}));
    x[5] = x.load_or(100, 0);
  })());
}

TEST_P(Bounds, ACoordinateIsCheckedAgainstItsOwnAxis) {
  const auto out = zeros<int>(device(), 12);
  const auto viewing = [&](const std::function<void(const InOutView<int, 2>&)>& body) {
    return [=] {
      const Kernel kernel{"stray", {.block = 1}, [&](InOutView<int, 2> x) { body(x); }};
      kernel.launch(stream(), {.blocks = 1}, View(out, {3, 4}));
      stream().synchronize();
    };
  };
  const int line = __LINE__ + 1;
  const auto next_row = [](const InOutView<int, 2>& x) { x(0, x.size(1)) = 1; };
  EXPECT_THAT(
      viewing(next_row),
      fails_with<KernelError>(
          place(line) + fmt::format("thread (0, 0, 0) of block (0, 0, 0) strays to element 4 of "
                                    "argument 0 (address {:#x}): coordinate 4 is out of bounds for "
                                    "axis 1, whose size is 4",
                                    reinterpret_cast<std::uintptr_t>(out.address()) + 16)));
  EXPECT_THAT(viewing([](const auto& x) { x.store({1, 3}, constant({DType::i32, 2}, 1)); }),
              fails_with<KernelError>("strays to element 8 "));
  EXPECT_THAT(viewing([](const auto& x) { x.select(1, 5)(0) = 1; }),
              fails_with<KernelError>("coordinate 5 is out of bounds for axis 1"));
  EXPECT_NO_THROW(viewing([](const auto& x) {
    const auto row = x.select(0, 3);
    if_(x.size(0) > 3, [&] { row(0) = 1; });
  })());
  EXPECT_EQ(out.download(), std::vector(12, 0));
}

TEST_P(Bounds, ALoopWithAnExitHasItsStepChecked) {
  const auto backwards = [](const InOut<int>& x) {
    for (auto i : range(0, 10, x[0] - 1)) break_if(i < -100);
  };
  EXPECT_THAT(running(backwards), fails_with<KernelError>("step, -1, is not positive"));
  const auto countdown = [](const InOut<int>& x) {
    for (auto i : range(10, 0, x[0] - 1)) break_if(i < -100);
  };
  EXPECT_THAT(running(countdown), fails_with<KernelError>("step, -1, is not positive"));
  const auto overflowing = [](const InOut<int>& x) {
    for (auto i : range(x[0], INT32_MAX, 1 << 30)) break_if(i == 1);
  };
  EXPECT_THAT(running(overflowing), fails_with<KernelError>("overflows a range's counter"));
}

HEDDLE_ON_EACH_DEVICE(Bounds);

}  // namespace
}  // namespace heddle::kernel
