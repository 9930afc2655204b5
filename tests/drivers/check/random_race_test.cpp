// Random programs of accesses, barriers and flags, judged against plain vector clocks.
#include <algorithm>
#include <map>
#include <random>

#include "planted.h"

namespace heddle::kernel {
namespace {

using namespace test;

enum Action : std::uint8_t { kRead, kWrite, kAdd, kBarrier, kSubgroupBarrier, kSignal };

/// What one thread does, or all of its subgroup or block. A signal goes to thread `target`; the
/// other actions are on the cell of that number.
struct Event {
  int action;
  int thread;
  int target;
};

constexpr int kBlocks = 2;
constexpr int kCells = 2;
constexpr int kEvents = 30;

/// Only threads of the `cast` act, so no other can know what they do not.
bool has_race(const std::vector<Event>& events, std::span<const int> cast, int block_threads,
              int width) {
  std::map<int, std::map<int, int>> clocks;
  const auto tell = [&](int from, int to) {
    for (const auto& [thread, time] : clocks[from])
      clocks[to][thread] = std::max(clocks[to][thread], time);
  };
  for (int now = 0; now < std::ssize(events); ++now) {
    const auto [action, thread, target] = events[now];
    clocks[thread][thread] = now + 1;
    if (action == kSignal) {
      tell(thread, target);
    } else if (action > kAdd) {
      const int size = action == kBarrier ? block_threads : width;
      for (const bool gathering : {true, false}) {
        for (const int other : cast) {
          if (other / size == thread / size) gathering ? tell(other, thread) : tell(thread, other);
        }
      }
    }
    for (int then = 0; action <= kAdd && then < now; ++then) {
      const Event& other = events[then];
      const bool conflict = other.action <= kAdd && other.target == target &&
                            (other.action != action || action == kWrite);
      if (conflict && clocks[thread][other.thread] <= then) return true;
    }
  }
  return false;
}

void perform(const In<int>& events, const InOut<int>& cells, const InOut<int>& flags,
             const Out<int>& seen) {
  const auto self = cast<int>(global_index());
  const int width = target().subgroup_size;
  for (const auto i : range(cast<int>(flags.size()))) {
    const Val<int> action = events[3 * i];
    const Val<int> thread = events[3 * i + 1];
    const Val<int> other = events[3 * i + 2];
    if_((action == +kSignal) & (self == other) & (self != thread),
        [&] { while_([&] { return flags.atomic_load(i, {MemoryOrder::acquire}) == 0; }, [] {}); });
    if_(self == thread, [&] {
      if_(action == +kRead, [&] { seen[self] = cells[other]; });
      if_(action == +kWrite, [&] { cells[other] = i; });
      if_(action == +kAdd, [&] { cells.atomic_add(other, 1); });
      if_(action == +kSignal, [&] { flags.atomic_exchange(i, 1, {MemoryOrder::release}); });
    });
    if_((action == +kBarrier) & (block_index() == thread / block_size()), [] { barrier(); });
    if_((action == +kSubgroupBarrier) & (self / width == thread / width),
        [] { subgroup_barrier(); });
  }
}

using RandomRaces = OnCheck;

TEST_P(RandomRaces, AreReportedExactlyWhenThereIsOne) {
  const int block_threads = 2 * width();
  const Kernel kernel{"events",
                      {.block = block_threads},
                      [](In<int> events, InOut<int> cells, InOut<int> flags, Out<int> seen) {
                        perform(events, cells, flags, seen);
                      }};
  const std::array cast{0, 1, 2, width(), width() + 1, block_threads, block_threads + width()};
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto draw = [&] {
    const auto anyone = [&] { return cast.at(random() % cast.size()); };
    const int action = std::min<int>(static_cast<int>(random() % 9), kSignal);
    const int thread = anyone();
    return Event{action, thread,
                 action == kSignal ? anyone() : static_cast<int>(random() % kCells)};
  };
  const auto run = [&](const std::vector<Event>& events) {
    std::vector<int> table;
    for (const auto& [action, thread, target] : events)
      table.insert(table.end(), {action, thread, target});
    kernel.launch(stream(), {.blocks = kBlocks}, device().upload(table),
                  zeros<int>(device(), kCells),
                  zeros<int>(device(), static_cast<int>(events.size())),
                  device().allocate<int>(kBlocks * block_threads));
  };
  // Each program grows with no race, and each event that would have made one is tried too.
  int races = 0;
  for (int program = 0; program < 100; ++program) {
    SCOPED_TRACE(program);
    std::vector<Event> events;
    while (events.size() < kEvents) {
      events.push_back(draw());
      if (!has_race(events, cast, block_threads, width())) continue;
      ASSERT_THAT([&] { run(events); }, fails_with<KernelError>("in a data race with"));
      events.pop_back();
      ++races;
    }
    ASSERT_NO_THROW(run(events));
  }
  EXPECT_GT(races, 300);
}

HEDDLE_ON_CHECK(RandomRaces);

}  // namespace
}  // namespace heddle::kernel
