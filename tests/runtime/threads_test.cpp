// All of the runtime at once from several threads. It is this that ThreadSanitizer runs.
#include <barrier>
#include <random>
#include <thread>

#include <heddle/kernel.h>

#include "runtime/scripted.h"
#include "support/devices.h"

namespace heddle {
namespace {

class Threads : public test::OnEachDevice {
 protected:
  static void share_kernels_graphs_and_a_budget(bool profiled);
};

void Threads::share_kernels_graphs_and_a_budget(bool profiled) {
  using kernel::In;
  using kernel::Out;
  using kernel::Val;
  constexpr int kThreads = 8;
  constexpr int kCount = 64;
  const kernel::Kernel add{"add", {.block = kCount}, [](In<int> x, Val<int> step, Out<int> y) {
                             y[kernel::global_index()] = x[kernel::global_index()] + step;
                           }};
  const kernel::Kernel checked{"checked", {.block = 1}, [](In<int> x, Val<int> expected) {
                                 kernel::assert_(x[0] == expected);
                               }};
  const std::array streams{stream(), Stream(device()), Stream(device(), -1), Stream(device())};
  const auto ones = device().upload(Ints(kCount, 1));
  const auto plus = [&](const Stream& on, const Buffer<int>& x, int step) {
    const Buffer<int> y(on.allocate(DType::i32, kCount));
    add.launch(on, {.blocks = 1}, x, step, y);
    return y;
  };
  const Graph shared =
      Graph::capture(stream(), [&] { return plus(stream(), plus(stream(), ones, 2), 4); });
  const Graph around = Graph::capture(stream(), [&] { return shared.launch(stream()); });

  const MemoryGuard guard = device().memory_guard();
  device().empty_cache();  // An earlier test's graphs may still hold memory.
  const MemoryStats before = device().memory_stats();
  guard.set_budget(before.used_bytes + 40 * kMiB);
  guard.set_policy(OutOfMemoryPolicy::wait(600));
  MemoryPressure heard = guard.pressure();
  guard.add_listener("threads", [&](MemoryPressure was, MemoryPressure now) {
    EXPECT_EQ(std::exchange(heard, now), was);
  });
  const MemoryWatchdog watchdog(device().target().backend == "webgpu" ? Device("cpu") : device(),
                                {.low_bytes = 1, .interval_seconds = 0.001});
  std::optional<Profiler> profiler;
  if (profiled) profiler.emplace(device());

  std::barrier start(kThreads);
  const auto work = [&](int thread) {
    std::mt19937 random(thread);
    const Stream& own = streams[thread % 4];
    start.arrive_and_wait();
    for (int round = 0; round < 40; ++round) {
      const Stream& next = streams[random() % 4];
      const auto x = plus(own, device().upload(Ints(kCount, round)), thread);
      next.wait(own.record());
      const Graph& seven = thread < kThreads / 2 ? shared : around;
      const Readback sums = next.read_async({plus(next, x, 1), seven.launch(next).at(0)});
      checked.launch(next, {.blocks = 1}, x, round + thread);
      switch (random() % 8) {
        case 0:
          device().empty_cache();
          break;
        case 1:
          own.zero(own.allocate(DType::u8, 12 * kMiB).slice(0, 1));
          break;
        case 2: {
          const Stream passing(device());
          const Graph graph = Graph::capture(passing, [&] { return plus(passing, ones, round); });
          EXPECT_EQ(Buffer<int>(graph.launch(own).at(0)).download(), Ints(kCount, 1 + round));
          break;
        }
        case 3:
          guard.set_budget(before.used_bytes + (40 + random() % 8) * kMiB);
          guard.add_hook({std::to_string(thread), [](std::int64_t) {}});
          EXPECT_TRUE(guard.remove_hook(std::to_string(thread)));
          break;
        case 4:
          device().synchronize();
          EXPECT_TRUE(watchdog.pause_while_low());
          break;
        case 5:
          EXPECT_GE(device().memory_stats().overhead_bytes, 0);
          break;
        default:
          EXPECT_EQ(x.download(), Ints(kCount, round + thread));
      }
      EXPECT_EQ(sums.get<int>(0), Ints(kCount, round + thread + 1));
      EXPECT_EQ(sums.get<int>(1), Ints(kCount, 7));
    }
  };
  {
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
  }
  if (profiler) {
    EXPECT_THAT(profiler->stop().kernels,
                testing::Contains(testing::FieldsAre("checked", kThreads * 40, testing::Gt(0),
                                                     testing::_, testing::_)));
  }
  EXPECT_EQ(heard, guard.pressure());
  guard.remove_listener("threads");
  guard.set_policy(OutOfMemoryPolicy::fail());
  guard.set_budget(std::nullopt);
  EXPECT_EQ(device().memory_stats().allocated_bytes, before.allocated_bytes);
}

TEST_P(Threads, EightOnFourStreams) { share_kernels_graphs_and_a_budget(false); }
// A profiler turns off native graphs and overlapping launches.
TEST_P(Threads, EightOnFourStreamsUnderAProfiler) { share_kernels_graphs_and_a_budget(true); }
HEDDLE_ON_EACH_DEVICE(Threads);

}  // namespace
}  // namespace heddle
