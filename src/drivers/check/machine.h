// The state of a launch: a grid of clusters of blocks of subgroups.
#pragma once

#include <bitset>
#include <deque>
#include <map>
#include <optional>

#include "base/fail.h"
#include "drivers/check/program.h"
#include "drivers/check/shadow.h"
#include "drivers/check/storage.h"
#include "runtime/fault.h"

namespace heddle::drivers::check {

struct Block;
struct Cluster;
struct Grid;

struct DeviceMemory : runtime::DriverMemory {
  DeviceMemory(std::shared_ptr<Storage> storage, std::uint64_t base, std::int64_t start = 0)
      : storage(std::move(storage)), base(base), start(start) {}
  void* address() const override { return reinterpret_cast<void*>(base); }

  std::shared_ptr<Storage> storage;  ///< Adopted memory shares that of an allocation.
  std::uint64_t base;
  std::int64_t start;  ///< In the storage.
};

inline Storage& storage_of(const runtime::Range& range) {
  return *static_cast<const DeviceMemory&>(*range.memory).storage;
}
inline std::int64_t start_of(const runtime::Range& range) {
  return static_cast<const DeviceMemory&>(*range.memory).start + range.offset;
}

/// A buffer argument or an array, as one block sees it. Offsets into it count bytes.
struct Memory {
  ir::ValueId value = 0;
  int element_bytes = 1;
  std::int64_t elements = 0;
  Storage* storage = nullptr;
  std::int64_t start = 0;          ///< In the storage.
  std::int64_t thread_stride = 0;  ///< From one thread's local array to the next one's.
  std::uint64_t address = 0;
  Shadow* shadow = nullptr;  ///< Null where there can be no race.
  std::int64_t shadow_start = 0;
  const runtime::TensorMap* map = nullptr;
};

/// Threads of a subgroup that are at the same instruction.
struct Strand {
  int at = 0;
  Lanes lanes = 0;
  bool paused = false;  ///< Until the subgroup's next turn.
  /// `Grid::changes` when it last went round a loop to no effect. While that stands, so will it.
  std::uint64_t idle_since = 0;
  const Instruction* idle_loop = nullptr;
  bool blocked = false;  ///< Whether it has to try its instruction again.
};

/// What one thread alone knows and has started.
struct Thread {
  Knowledge known;
  // Each for block scope, and for wider ones.
  std::array<Knowledge, 2> published;  ///< What it knew at its last fence.
  std::array<Knowledge, 2> observed;   ///< What its relaxed atomics read, for its next fence.
  Time copy_groups = 0;
  Time store_groups = 0;
  const Memory* polled = nullptr;  ///< With the offset: the place of its latest atomic.
  std::int64_t polled_offset = 0;
};

struct AccumulatorState {
  Time pending_group = 0;  ///< That of the wgmma that it waits for, if any.
  std::uint32_t pending_site = 0;
  bool fenced = false;
};

struct Subgroup {
  Subgroup(Block& block, int index);

  Thread& thread(int lane) {
    if (threads.empty()) threads.resize(frame.width);
    return threads[lane];
  }
  std::uint64_t trip(const Instruction& collective, int lane = 0) const {
    return frame.row<std::uint64_t>(collective.trip)[lane];
  }

  Block& block;
  int index;
  Lanes present;
  Lanes live;  ///< Those that have not ended.
  std::vector<std::byte> registers;
  Frame frame;

  std::vector<Strand> strands;  ///< In the order of their instructions.
  /// Whether some threads have gone on while others waited, since all were last at a collective.
  /// If so they may yet meet again, and those at one instruction may be on different trips.
  bool ran_ahead = false;
  const Instruction* held_at = nullptr;  ///< Where it waits for other subgroups.
  std::uint32_t trips = 0;
  int idle_trips = 0;  ///< Since any thread of the grid did more than idle.

  Stamp now;               ///< That of lane 0's next access, but for the site.
  Time block_synced = 0;   ///< The accesses of its block up to this time happen before.
  Time itself_synced = 0;  ///< So do its own.
  Knowledge known;         ///< What else all of its threads know.
  Lanes know_more = 0;     ///< The threads whose `Thread::known` is not empty.
  std::vector<Thread> threads;

  Time named_arrivals = 0;
  Time wgmma_groups = 0;
  std::map<int, AccumulatorState> accumulators;  ///< By variable.
  int register_budget;
  bool awaits_registers = false;
};

struct MBarrier {
  std::uint16_t channel = 0;
  int arrivals = 0;  ///< In each phase.
  int missing_arrivals = 0;
  std::int64_t missing_bytes = 0;
  Time phase = 0;        ///< The current one. It is counted on when the barrier is set up anew,
  Time first_phase = 0;  ///< which was last at this one.
  Knowledge gathered;    ///< From all arrivals so far.
  Knowledge released;    ///< From those of the phases that have ended.
};

struct NamedBarrier {
  std::int64_t missing_threads = 0;
  std::vector<Stamp> arrivals;  ///< One for each subgroup in the latest phase.
  std::vector<Stamp> earlier;   ///< Those of the phase before.
  Knowledge gathered;
  std::vector<Subgroup*> waiting;
};

inline constexpr int kWarpgroup = 4;

/// An operation that some subgroups of a warpgroup have run, and the others are still to.
struct WarpgroupStep {
  Stamp opener;
  std::uint64_t trip;
  std::bitset<kWarpgroup> ran;
};

struct Block {
  Block(Cluster& cluster, int rank);

  Cluster& cluster;
  int rank;
  std::array<int, 3> index;
  Storage storage;  ///< Shared memory, then each thread's local arrays.
  std::deque<Shadow> shadows;
  std::vector<Memory> memories;
  std::vector<Subgroup> subgroups;
  int live_subgroups = 0;

  std::vector<Subgroup*> at_barrier;
  std::map<std::int64_t, NamedBarrier> named_barriers;
  std::map<std::uint64_t, MBarrier> mbarriers;  ///< By address.
  /// The latest use of its shared memory by each agent other than its threads, which they must know
  /// to be over when they end.
  std::map<std::uint64_t, Stamp> visitors;
  std::map<int, std::deque<WarpgroupStep>> warpgroup_steps;  ///< By first subgroup.
  int spare_registers = 0;
};

struct Cluster {
  Cluster(Grid& grid, std::uint32_t number);

  Grid& grid;
  std::uint32_t number;
  Time time = 1;  ///< The latest that any of its subgroups has.
  std::deque<Block> blocks;
  std::size_t at_barrier = 0;
  int next_channel = kFirstMBarrier;
};

/// A read of memory that was never written. It is reported only when the write that it may be
/// racing with has had its chance to show, since that makes the better message.
struct UnwrittenRead {
  Stamp reader;
  std::string problem;
  const Shadow* shadow;
  std::int64_t cell;
  bool is_shared;
  std::int64_t trips_left = 1 << 20;  ///< As loops now run on arbitrary values.
};

struct Grid {
  explicit Grid(const runtime::Launch& launch);

  runtime::ThreadPlace place(const Stamp& stamp) const;
  /// The stamp's line, thread and block.
  std::string describe(const Stamp& stamp) const;
  std::string_view operation(const Stamp& stamp) const;
  /// Throws `KernelError` for an unwritten read if one is pending, else for this.
  [[noreturn]] void fail(const Stamp& stamp, std::string_view problem) const;
  void fail_on_unwritten_read() const;

  const runtime::Launch& launch;
  const Program& program;
  ir::SharedLayout shared_layout;
  std::int64_t shared_bytes;
  std::int64_t local_bytes = 0;  ///< For each thread.
  std::vector<std::byte> constants;
  std::deque<Shadow> shadows;
  std::vector<Memory> memories;  ///< The arrays have yet to be given a block's storage.
  /// Counts whatever could end a wait in a loop.
  std::uint64_t changes = 1;
  std::optional<UnwrittenRead> unwritten_read;
};

/// Some threads of a subgroup, running one instruction.
struct Step {
  const Slot& operand(std::size_t i) const { return instruction->operands[i]; }
  std::int64_t attribute(std::size_t i) const { return instruction->node->attributes[i]; }
  ir::Op op() const { return instruction->node->op; }
  const Memory& memory(std::size_t i) const { return block.memories[operand(i).offset]; }
  std::int64_t index(std::size_t i, int lane) const { return frame.index(operand(i), lane); }

  Stamp stamp(int lane = 0) const {
    Stamp stamp = subgroup.now.of_lane(lane);
    stamp.site = static_cast<std::uint32_t>(instruction - grid.program.instructions.data());
    return stamp;
  }
  /// Stops the subgroup until its `held_at` is cleared. Even if that is at once its turn ends, so
  /// that subgroups go on in order and a fault is reported for the first thread that has it.
  void hold() {
    subgroup.held_at = instruction;
    yields = true;
  }
  /// The problem opens with a verb, whose subject is the thread.
  template <class... Args>
  [[noreturn]] void fail(int lane, fmt::format_string<Args...> format, Args&&... args) const {
    grid.fail(stamp(lane), fmt::vformat(format, fmt::make_format_args(args...)));
  }

  Grid& grid;
  Block& block;
  Subgroup& subgroup;
  const Frame& frame;
  const Instruction* instruction = nullptr;
  Lanes lanes = 0;

  // An effect may set these.
  Lanes blocked = 0;    ///< Those that must try the instruction again.
  bool yields = false;  ///< The others should have a turn.
  bool idle = false;    ///< The threads have gone round a loop to no effect.
};

/// Runs the launch to its end, or throws `KernelError`.
void run(const runtime::Launch& launch);

}  // namespace heddle::drivers::check
