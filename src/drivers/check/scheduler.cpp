// Runs a launch in one fixed order.
//
// The threads of a subgroup run together. Where they part, those at the earliest instruction go
// first, which in structured code brings all together again as soon as can be. The others go on
// only when those must wait, so threads may wait for others of their own subgroup.
#include <algorithm>
#include <limits>

#include "drivers/check/deadlock.h"

namespace heddle::drivers::check {
namespace {

// The idle trips that every subgroup that still moves must make before a deadlock is declared.
// Threads that idle through barriers may take several to free a thread with work to do.
constexpr int kIdleTrips = 64;

/// Adds threads to a subgroup's strands, joining any that are at the same instruction.
void add_strand(Subgroup& subgroup, const Strand& strand) {
  if (strand.lanes == 0) return;
  std::vector<Strand>& strands = subgroup.strands;
  const auto place = std::ranges::lower_bound(strands, strand.at, {}, &Strand::at);
  if (place == strands.end() || place->at != strand.at) {
    strands.insert(place, strand);
    return;
  }
  place->lanes |= strand.lanes;
  place->paused |= strand.paused;
  place->blocked |= strand.blocked;
  place->idle_since = std::min(place->idle_since, strand.idle_since);
}

/// Moves some of a strand's threads to a strand of their own.
void split(Subgroup& subgroup, Strand& strand, Lanes lanes, int at, bool blocked) {
  strand.lanes &= ~lanes;
  add_strand(subgroup, {at, lanes, blocked, strand.idle_since, strand.idle_loop, blocked});
}

/// The blocks that fit on the device at once, by the limits of a GPU's processor.
std::int64_t resident_blocks(const Grid& grid) {
  constexpr std::int64_t kBlocks = 32;
  constexpr std::int64_t kThreads = 2048;
  const Program& program = grid.program;
  const std::int64_t each =
      std::min({kBlocks, kThreads / program.kernel.block_threads(),
                program.target.shared_bytes / std::max<std::int64_t>(grid.shared_bytes, 1)});
  return program.target.processors * std::max<std::int64_t>(each, 1);
}

class Scheduler {
 public:
  explicit Scheduler(const runtime::Launch& launch)
      : grid_(launch), program_(grid_.program), scratch_(program_.largest_value_bytes) {
    const auto& [x, y, z] = launch.blocks;
    if (__builtin_mul_overflow(x / program_.kernel.cluster * y, z, &clusters_)) {
      fail<UnsupportedError>("kernel {}: a grid of [{}, {}, {}] blocks is too large to interpret",
                             program_.kernel.name, x, y, z);
    }
  }

  /// Clusters run one after another, and more start only while a loop may be waiting for them.
  void run() {
    const std::size_t room =
        std::max<std::int64_t>(resident_blocks(grid_) / program_.kernel.cluster, 1);
    while (started_ < clusters_ || !running_.empty()) {
      if (started_ < clusters_ && (running_.empty() || (looped_ && running_.size() < room))) {
        running_.push_back(std::make_unique<Cluster>(grid_, started_++));
      }
      just_progressed_ = progressed_;
      looped_ = progressed_ = may_progress_ = false;
      std::erase_if(running_, [&](const auto& cluster) { return !take_turn(*cluster); });
      if (!progressed_ && !may_progress_) fail_all();
    }
    grid_.fail_on_unwritten_read();
  }

 private:
  [[noreturn]] void fail_all() const {
    std::vector<Cluster*> clusters;
    clusters.reserve(running_.size());
    for (const auto& cluster : running_) clusters.push_back(cluster.get());
    fail_deadlock(clusters, std::int64_t{clusters_ - started_} * program_.kernel.cluster);
  }

  /// Whether the cluster has more to do.
  bool take_turn(Cluster& cluster) {
    moved_ = false;
    bool live = false;
    for (Block& block : cluster.blocks) {
      for (Subgroup& subgroup : block.subgroups) take_turn(subgroup);
      live |= block.live_subgroups > 0;
    }
    // Nothing outside a cluster can end a wait at a barrier.
    if (live && !moved_) fail_deadlock(std::array{&cluster}, 0);
    const auto& read = grid_.unwritten_read;
    if (!live && read && read->is_shared && read->reader.cluster == cluster.number)
      grid_.fail_on_unwritten_read();
    return live;
  }

  void take_turn(Subgroup& subgroup) {
    std::vector<Strand>& strands = subgroup.strands;
    for (Strand& strand : strands) strand.paused = strand.blocked = false;
    if (just_progressed_) subgroup.idle_trips = 0;
    while (subgroup.held_at == nullptr) {
      auto next = std::ranges::find(strands, false, &Strand::paused);
      if (next == strands.end()) return;
      subgroup.ran_ahead |= next != strands.begin();
      Strand strand = *next;
      next = strands.erase(next);
      const bool was_idle = strand.idle_since == grid_.changes;
      const std::uint64_t changes = grid_.changes;
      if (advance(subgroup, strand,
                  next == strands.end() ? std::numeric_limits<int>::max() : next->at)) {
        moved_ = true;
        progressed_ |= !was_idle || grid_.changes != changes;
        may_progress_ |= subgroup.idle_trips < kIdleTrips;
      }
      add_strand(subgroup, strand);
    }
  }

  /// Runs the strand until it gets to `stop`, parts, waits or ends. Gives whether it moved at all.
  bool advance(Subgroup& subgroup, Strand& strand, int stop) {
    Step step{grid_, subgroup.block, subgroup, subgroup.frame, nullptr, strand.lanes};
    const bool alone = subgroup.strands.empty();
    for (bool moved = false; strand.at < stop; moved = true) {
      const Instruction& instruction = program_.instructions[strand.at++];
      switch (instruction.form) {
        case Form::compute:
          compute(instruction, subgroup.frame, strand.lanes, alone);
          break;
        case Form::collective:
        case Form::effect:
          step.instruction = &instruction;
          if (instruction.form == Form::effect || is_whole(step)) instruction.effect(step);
          if (step.blocked != 0) {
            split(subgroup, strand, step.blocked, strand.at - 1, true);
            return moved || strand.lanes != 0;
          }
          if (step.idle) {
            strand.idle_since = grid_.changes;
            strand.idle_loop = &instruction;
            ++subgroup.idle_trips;
          }
          if (step.yields) {
            looped_ |= step.op() == ir::Op::while_;
            strand.paused = true;
            return true;
          }
          break;
        case Form::jump_unless:
        case Form::jump: {
          const Lanes staying = instruction.form == Form::jump
                                    ? 0
                                    : strand.lanes & subgroup.frame.where(instruction.operands[0]);
          if (staying == strand.lanes) break;
          if (staying != 0 || !alone) {
            split(subgroup, strand, strand.lanes & ~staying, instruction.target, false);
            return true;
          }
          strand.at = instruction.target;
          break;
        }
        case Form::end:
          subgroup.live &= ~std::exchange(strand.lanes, 0);
          if (subgroup.live == 0 && --subgroup.block.live_subgroups == 0) check_end(subgroup.block);
          return true;
      }
    }
    return true;
  }

  /// Whether all of the subgroup is at the instruction. If the rest may yet come, the step waits.
  static bool is_whole(Step& step) {
    Subgroup& subgroup = step.subgroup;
    if (step.lanes == subgroup.present) {
      if (!std::exchange(subgroup.ran_ahead, false)) return true;
      for_each_lane(step.lanes, [&](int lane) {
        if (subgroup.trip(*step.instruction, lane) != subgroup.trip(*step.instruction))
          fail_other_trip(step.stamp(), subgroup, lane);
      });
      return true;
    }
    if (!subgroup.ran_ahead)
      fail_unreached(step.stamp(first(step.lanes)), subgroup,
                     first(subgroup.present & ~step.lanes));
    step.blocked = step.lanes;
    return false;
  }

  void compute(const Instruction& instruction, const Frame& frame, Lanes lanes, bool alone) {
    const Slot& result = instruction.result;
    if (alone) return instruction.compute(instruction, frame, frame.row(result));
    // Threads elsewhere in the kernel have values of their own in these registers.
    instruction.compute(instruction, frame, scratch_.data());
    for (int element = 0; element < result.elements; ++element) {
      const std::byte* from = scratch_.data() + element * frame.row_bytes(result);
      std::byte* to = frame.row(result, element);
      for (Lanes rest = lanes; rest != 0;) {
        const int start = first(rest);
        const int count = std::countr_one(rest >> start);
        std::memcpy(to + start * result.bytes, from + start * result.bytes, count * result.bytes);
        rest &= rest + only(start);
      }
    }
  }

  Grid grid_;
  const Program& program_;
  std::vector<std::byte> scratch_;
  std::uint32_t clusters_ = 0;
  std::uint32_t started_ = 0;
  std::vector<std::unique_ptr<Cluster>> running_;
  bool moved_ = false;            // Whether a thread ran in this cluster's turn.
  bool progressed_ = false;       // Whether one did more than idle in this round.
  bool just_progressed_ = false;  // Whether one did in the round before.
  bool may_progress_ = false;     // Whether one moved in this round that has not idled for long.
  bool looped_ = false;           // Whether one gave up its turn in a loop.
};

}  // namespace

void run(const runtime::Launch& launch) {
  constexpr std::int64_t kMostAlongYAndZ = 65535;
  HEDDLE_REQUIRE(
      launch.blocks[1] <= kMostAlongYAndZ && launch.blocks[2] <= kMostAlongYAndZ,
      "{}: a grid of [{}] blocks is past a GPU's limit of {} along y and z; put the long axis on x",
      static_cast<const Program&>(*launch.kernel).kernel.name, fmt::join(launch.blocks, ", "),
      kMostAlongYAndZ);
  try {
    Scheduler(launch).run();
  } catch (const std::bad_alloc&) {
    fail<OutOfMemoryError>(
        "kernel {}: the host has too little memory to check this launch; use "
        "smaller sizes",
        static_cast<const Program&>(*launch.kernel).kernel.name);
  }
}

}  // namespace heddle::drivers::check
