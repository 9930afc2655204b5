// The kernel of reductions and the pointwise steps around them; reduction_schedule.h has its terms.
// It uses no atomics, so the order of a sum never varies.
#include <algorithm>
#include <map>

#include "tensor/fuser/generated_kernels.h"
#include "tensor/fuser/reduction_schedule.h"
#include "tensor/fuser/tally.h"
#include "tensor/reduction.h"

namespace heddle::tensors {
namespace {

using kernel::Value;

// A running sum starts afresh after this many trips, which keeps its rounding error low.
constexpr int kTripsASum = 64;

struct ReductionKey {
  Teams teams;
  int block;
  DType index;
  NestClass rows;
  NestClass elements;
  Stages stages;
  Expression expression;
  auto operator<=>(const ReductionKey&) const = default;
};

class ReductionTracer {
 public:
  ReductionTracer(const ReductionKey& key, const kernel::Parameters& parameters)
      : key_(key), arguments_(key.expression, key.index, parameters) {}

  void trace() {
    const bool crosses = std::ranges::count(key_.stages.roles, Role::column) > 0;
    if (!crosses && !is_serial()) {
      trace_row(part_);
      return;
    }
    for (int i = 0; i < std::ssize(steps_) && teams_.resident; ++i) {
      if (key_.stages.step_roles[i] == Role::column)
        add_tallies(across_, i, teams_.chunks * lanes_);
    }
    const Value first = part_ * trips_;
    const Value row_blocks = (rows_.pieces() + (teams_a_block_ - 1)) / teams_a_block_;
    for (const Value row_block : kernel::range(first, min(first + trips_, row_blocks)).unroll(1)) {
      if (trace_row(row_block)) kernel::barrier();
    }
    if (teams_.resident) store_columns();
  }

 private:
  using Role = Stages::Role;
  /// For each step, its tallies.
  using Tallies = std::map<int, std::vector<Tally>>;

  struct Chunk {
    Place place;
    Values values;
  };

  /// A piece of rows, while it is traced.
  struct Row {
    Place place;
    Value is_first;  ///< Of those that its team takes.
    Values values;
    std::vector<Chunk> resident = {};
  };

  const TracedNest& fast() const { return teams_.along ? elements_ : rows_; }

  /// Those from an earlier pass may be beyond this one's index.
  DType position_dtype(int step) const {
    const bool are_own =
        steps_[step].gives_position() &&
        arrays_[steps_[step].operands[1].index].kind == Expression::Array::Kind::position;
    return are_own ? key_.index : DType::i64;
  }

  void add_tallies(Tallies& tallies, int step, int count) const {
    tallies[step].reserve(count);
    for (int i = 0; i < count; ++i) tallies[step].emplace_back(steps_[step], position_dtype(step));
  }

  /// True if it went through shared memory.
  bool trace_row(const Value& row_block) {
    Row row{rows_.at(row_block * teams_a_block_ + own_team_), row_block == part_ * trips_,
            Values(key_.expression, arguments_.scalars())};
    load(row.values, Role::row, row.place, key_.rows.lanes);
    if (teams_.resident) load_chunks(row.resident, row, first_);
    bool shared = false;
    for (int sweep = 0; sweep <= std::ranges::max(key_.stages.sweeps); ++sweep) {
      compute(row.values, Role::row, sweep, sweep);
      Tallies totals = new_totals(sweep);
      if (teams_.resident) {
        work_on(row.resident, row, sweep, totals);
      } else {
        loop_over(row, sweep, totals);
      }
      shared |= share(totals, row.values);
    }
    const Value leads = teams_.along && is_serial() ? kernel::thread_index() == 0 : member_ == 0;
    for (int i = 0; i < std::ssize(arrays_); ++i) {
      if (key_.stages.roles[i] != Role::row || !arrays_[i].is_stored()) continue;
      arguments_.store(i, in_set(row.place, run_, leads), rows_, key_.rows.lanes,
                       row.values.step(arrays_[i].stored));
    }
    return shared;
  }

  /// The place in one set of partial results.
  Place in_set(const Place& place, const Value& set, const Value& condition) const {
    return place + Place{std::vector<Value>(arrays_.size(), set * set_size_), condition};
  }

  void load(Values& values, Role role, const Place& place, int lanes) const {
    for (int i = 0; i < std::ssize(arrays_); ++i) {
      if (key_.stages.roles[i] == role && arrays_[i].loaded)
        values.set_array(i, arguments_.load(i, place, role == Role::row ? rows_ : fast(), lanes));
    }
  }

  void load_chunks(std::vector<Chunk>& chunks, const Row& row, const Value& first) const {
    for (int i = 0; i < teams_.chunks; ++i) {
      chunks.push_back({row.place + elements_.at(first + (member_ + i * teams_.team), end_),
                        Values(key_.expression, arguments_.scalars(), &row.values)});
      load(chunks.back().values, Role::element, chunks.back().place, lanes_);
    }
  }

  /// The pointwise steps that become known after `first` to `last` sweeps.
  void compute(Values& values, Role role, int first, int last) const {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const int sweeps = key_.stages.sweeps[i];
      if (steps_[i].op != nullptr && key_.stages.step_roles[i] == role && sweeps >= first &&
          sweeps <= last) {
        values.compute(i);
      }
    }
  }

  Tallies new_totals(int sweep) const {
    Tallies totals;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (steps_[i].reduction != nullptr && key_.stages.step_roles[i] == Role::row &&
          key_.stages.sweeps[i] == sweep + 1) {
        add_tallies(totals, i, key_.rows.lanes);
      }
    }
    return totals;
  }

  /// What no step of this sweep needs is dropped from it, and so is a sweep that does nothing.
  void loop_over(const Row& row, int sweep, Tallies& totals) {
    const int step = teams_.team * teams_.chunks;
    for (const Value start : kernel::range(first_, end_, step * kTripsASum).unroll(1)) {
      Tallies sums = new_totals(sweep);
      const Value end = min(start + step * kTripsASum, end_);
      for (const Value first : kernel::range(start, end, step).unroll(1)) {
        std::vector<Chunk> chunks;
        load_chunks(chunks, row, first);
        for (Chunk& chunk : chunks) compute(chunk.values, Role::element, 0, sweep - 1);
        work_on(chunks, row, sweep, sums);
      }
      for (auto& [index, tallies] : totals) {
        for (std::size_t i = 0; i < tallies.size(); ++i) tallies[i].take(sums[index][i]);
      }
    }
  }

  /// Lanes `first` to `first + count` of a reduction's operands.
  Tally::Batch batch_of(int step, const Chunk& chunk, int first, int count) const {
    Tally::Batch batch{{}, {}, chunk.place.inside};
    const SmallVector<Expression::Use>& uses = steps_[step].operands;
    for (std::size_t i = 0; i < uses.size(); ++i) {
      const Lanes operand = chunk.values.operand(uses[i]);
      const DType dtype = i == 0 ? uses[i].computed : position_dtype(step);
      for (int lane = first; lane < first + count; ++lane)
        (i == 0 ? batch.values : batch.positions).push_back(operand.at(lane, dtype));
    }
    return batch;
  }

  void work_on(std::vector<Chunk>& chunks, const Row& row, int sweep, Tallies& totals) {
    for (int index = 0; index < std::ssize(chunks); ++index) {
      Chunk& chunk = chunks[index];
      compute(chunk.values, Role::element, sweep, sweep);
      for (int i = 0; i < std::ssize(arrays_); ++i) {
        const int step = arrays_[i].stored;
        if (step == Expression::kNone || key_.stages.sweeps[step] != sweep) continue;
        if (key_.stages.roles[i] == Role::element)
          arguments_.store(i, chunk.place, fast(), lanes_, chunk.values.step(step));
        if (key_.stages.roles[i] == Role::column) reduce_across(i, chunk, index, row);
      }
    }
    const int lanes_a_row = lanes_ / key_.rows.lanes;
    for (auto& [step, tallies] : totals) {
      for (int i = 0; i < std::ssize(tallies); ++i) {
        std::vector<Tally::Batch> batches;
        batches.reserve(chunks.size());
        for (const Chunk& chunk : chunks) batches.push_back(batch_of(step, chunk, i, lanes_a_row));
        tallies[i].take(batches);
      }
    }
  }

  /// In registers if the row is, and else in the team's set of partial results, which a CPU has in
  /// its cache.
  void reduce_across(int array, const Chunk& chunk, int index, const Row& row) {
    const int step = arrays_[array].stored;
    if (teams_.resident) {
      for (int lane = 0; lane < lanes_; ++lane)
        across_[step][index * lanes_ + lane].take({batch_of(step, chunk, lane, 1)});
      return;
    }
    const DType dtype = arrays_[array].dtype;
    const Reduction& op = *steps_[step].reduction;
    const Lanes earlier =
        arguments_.load(array, in_set(chunk.place, part_, !row.is_first), fast(), 1);
    const Value total = op.combine(select(row.is_first, op.identity(dtype), earlier.at(0, dtype)),
                                   batch_of(step, chunk, 0, 1).values[0]);
    arguments_.store(array, in_set(chunk.place, part_, chunk.place.inside), fast(), 1,
                     {{total}, dtype});
  }

  void store_columns() {
    for (int index = 0; index < teams_.chunks; ++index) {
      const Place place = elements_.at(member_ + index * teams_.team);
      for (int i = 0; i < std::ssize(arrays_); ++i) {
        if (key_.stages.roles[i] != Role::column) continue;
        const std::span tallies(across_[arrays_[i].stored]);
        arguments_.store(i, in_set(place, part_ * teams_a_block_ + own_team_, place.inside), fast(),
                         lanes_,
                         results_of(tallies.subspan(index * lanes_, lanes_), arrays_[i].dtype));
      }
    }
  }

  static Lanes results_of(std::span<const Tally> tallies, DType dtype) {
    std::vector<Value> results;
    results.reserve(tallies.size());
    for (const Tally& tally : tallies) results.push_back(tally.result());
    return {results, dtype};
  }

  bool share(Tallies& totals, Values& row) const {
    std::vector<Tally*> all;
    for (auto& [step, tallies] : totals) {
      for (Tally& tally : tallies) all.push_back(&tally);
    }
    const bool shared = teams_.along ? Tally::share(all, teams_.team * key_.elements.spread, 1)
                                     : Tally::share(all, teams_.team, teams_a_block_);
    for (const auto& [step, tallies] : totals)
      row.set_step(step, results_of(tallies, steps_[step].written));
    return shared;
  }

  const ReductionKey& key_;
  const Teams& teams_ = key_.teams;
  const std::vector<Expression::Step>& steps_ = key_.expression.steps;
  const std::vector<Expression::Array>& arrays_ = key_.expression.arrays;
  const int lanes_ = key_.rows.lanes * key_.elements.lanes;
  const int teams_a_block_ = is_serial() ? 1 : key_.block / teams_.team;
  TracedArguments arguments_;
  const TracedNest rows_{key_.rows, arguments_};
  const TracedNest elements_{key_.elements, arguments_};
  const Value parts_ = arguments_.number();
  const Value trips_ = arguments_.number();
  const Value run_pieces_ = arguments_.number();
  const Value set_size_ = arguments_.number();
  const Value run_ = cast(kernel::block_index(), key_.index) / parts_;
  const Value part_ = cast(kernel::block_index(), key_.index) - run_ * parts_;
  const Value first_ = run_ * run_pieces_;
  const Value end_ = min(first_ + run_pieces_, elements_.pieces());
  // A CPU's threads are the lanes of one piece.
  const Value thread_ = is_serial() ? Value(0) : Value(kernel::thread_index());
  const Value member_ = teams_.along ? thread_ % teams_.team : thread_ / teams_a_block_;
  const Value own_team_ = teams_.along ? thread_ / teams_.team : thread_ % teams_a_block_;
  Tallies across_;
};

}  // namespace

void launch_reduction(const Stream& stream, const Work& work, const ReductionSchedule& schedule) {
  const auto [rows, elements] = nests_of(work, schedule);
  const Direction direction = schedule.direction;
  const std::int64_t row_count = count_along(work.space, direction.kept);
  const std::int64_t element_count = count_along(work.space, direction.reduced);
  const DType index = index_dtype(work, row_count * std::max<std::int64_t>(element_count, 1));
  ArgumentList arguments(work, index);
  arguments.add(rows);
  arguments.add(elements);
  arguments.add({schedule.parts, schedule.trips, schedule.run_pieces,
                 schedule.crosses ? element_count : row_count});
  const ReductionKey key{schedule.teams, schedule.teams.block,    index,          rows.about,
                         elements.about, Stages(work, direction), work.expression};
  generated_kernel<ReductionTracer>(key).launch(stream, {.blocks = schedule.parts * schedule.runs},
                                                arguments);
}

}  // namespace heddle::tensors
