#include "libs/dnn/norm/row.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/nest.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kRowBlock = 128;
constexpr int kLargestRowBlock = 512;
// A processor holds six such blocks, so some load while others compute.
constexpr int kStagingBlock = 256;
constexpr int kStagedBytes = 32 << 10;
constexpr int kStagedChunks = 2;
constexpr int kLargestCluster = 8;
// The loads in flight that hide their latency, and the most that a thread's registers hold.
constexpr int kUsualChunks = 4;
constexpr int kMostRowChunks = 8;

int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most)));
}

int teams_a_block(const RowTeam& team, const Target& target) {
  const bool alone = team.threads > target.subgroup_size || target.has(Feature::serial_blocks);
  return alone ? 1 : kRowBlock / team.threads;
}

Value first_statement(const RowTeam& team) {
  release_next();
  await_previous();
  const int teams = teams_a_block(team, target());
  if (teams == 1) return block_index() / team.cluster;
  return cast(block_index(), DType::i64) * teams + thread_index() / team.threads;
}

}  // namespace

RowTeam RowTeam::of(const Target& target, const View& x) {
  // Where threads are a vector's lanes, single elements are already the widest access.
  if (target.has(Feature::serial_blocks)) return {target.subgroup_size, 1, 1, kUsualChunks, false};
  const int lanes = libs::has_whole_vectors(x) ? 16 / size_of(x.dtype()) : 1;
  const std::int64_t pieces = x.size(-1) / lanes;
  const int usual = lanes == 1 ? kMostRowChunks : kUsualChunks;
  // A subgroup merges the others' summaries, a few in each lane.
  const int largest =
      std::min({kLargestRowBlock, target.max_block_threads, 16 * target.subgroup_size});
  const int threads = power_of_two_for(
      std::max<std::int64_t>(ceil_div(pieces, usual), std::min<std::int64_t>(pieces, 8)), largest);
  const std::int64_t chunks = std::max<std::int64_t>(ceil_div(pieces, threads), 1);
  const bool stages = lanes > 1 && target.has(Feature::async_copy);
  if (stages ? pieces <= kStagingBlock * usual : chunks <= kMostRowChunks)
    return {threads, 1, lanes, static_cast<int>(chunks), true};

  const bool clusters = target.has(Feature::clusters) && x.dtype() != DType::f64;
  const int cluster =
      clusters ? power_of_two_for(ceil_div(pieces * 16, kStagedBytes), kLargestCluster) : 1;
  const std::int64_t batches =
      ceil_div(pieces, std::int64_t{cluster} * kStagingBlock * kStagedChunks);
  if (stages && batches * kStagingBlock * kStagedChunks * 16 < target.shared_bytes / 2)
    return {kStagingBlock, cluster, lanes, kStagedChunks, false, static_cast<int>(batches)};
  // Single elements of two bytes need twice the loads to keep as many bytes in flight.
  return {threads, 1, lanes, lanes == 1 && size_of(x.dtype()) == 2 ? 2 * usual : usual, false};
}

LaunchOptions RowTeam::bind(libs::Arguments& arguments, const Target& target, const View& x) const {
  const std::int64_t rows = element_count(libs::lines_shape(x));
  arguments.in("x", x).size("row_count", rows);
  arguments.scalar("length", libs::counter_for(x.size(-1)), x.size(-1));
  libs::bind_shape(arguments, "rows", libs::lines_shape(x));
  return {.blocks = ceil_div(rows, teams_a_block(*this, target)) * cluster};
}

KernelOptions RowTeam::options(const Target& target) const {
  return {
      .block = threads * teams_a_block(*this, target), .cluster = cluster, .resident_blocks = 1};
}

Row::Row(const RowTeam& team, const libs::Inputs& inputs)
    : team_(team),
      inputs_(inputs),
      dtype_(libs::wide_dtype(inputs.array("x").dtype())),
      index_(first_statement(team)),
      member_(team.threads == block_size()
                  ? block_index() % team.cluster * team.threads + thread_index()
                  : thread_index() % team.threads),
      exists_(team.threads == block_size() ? Value(true) : index_ < inputs.scalar("row_count")),
      at_(libs::unravel(inputs, "rows", index_)),
      held_(team.resident ? load(0) : Pieces()) {
  if (team.staged == 0) return;
  const libs::Array x = of("x");
  stage_.emplace(x.dtype(), std::int64_t{team.staged} * team.chunks * team.threads * team.lanes);
  for (const Value batch : range(team.staged)) {
    for (int i = 0; i < team.chunks; ++i) {
      const Value column = column_of(batch, i);
      copy_async(*stage_, staged_place(batch, i), x.memory(), x.index({column}), 16,
                 column < inputs.scalar("length"));
    }
  }
  copy_commit();
  // A thread reads only what it copied itself.
  copy_wait();
}

Value Row::column_of(const Value& batch, int chunk) const {
  return ((batch * team_.chunks + chunk) * (team_.threads * team_.cluster) + member_) * team_.lanes;
}

Value Row::staged_place(const Value& batch, int chunk) const {
  return cast(((batch * team_.chunks + chunk) * team_.threads + thread_index()) * team_.lanes,
              DType::i32);
}

Row::Pieces Row::load(const Value& batch) const {
  Pieces pieces;
  for (int i = 0; i < team_.chunks; ++i) {
    const Value column = column_of(batch, i);
    const Value inside = exists_ & (column < inputs_.scalar("length"));
    const Value values =
        stage_ ? stage_->load(staged_place(batch, i), team_.lanes, {.aligned = true})
               : of("x").load({column}, team_.lanes, {.when = inside, .aligned = true});
    pieces.push_back({column, inside, cast(values, dtype_)});
  }
  return pieces;
}

void Row::each_batch(const std::function<void(const Pieces&)>& visit) const {
  if (team_.resident) return visit(held_);
  const int step = team_.threads * team_.chunks * team_.lanes;
  const Value batches =
      stage_ ? Value(team_.staged) : (inputs_.scalar("length") + (step - 1)) / step;
  for (const Value batch : range(batches).unroll(1)) visit(load(batch));
}

void Row::each(const std::function<void(const Piece&)>& visit) const {
  each_batch([&](const Pieces& pieces) { std::ranges::for_each(pieces, visit); });
}

Summary Row::summarize_own(Statistic statistic,
                           const std::function<Summary(const Pieces&)>& of) const {
  if (team_.resident) return of(held_);
  RunningSummary running(statistic, dtype_);
  each_batch([&](const Pieces& pieces) { running.add(of(pieces)); });
  return running.get();
}

Summary Row::share(Statistic statistic, const Summary& own) const {
  const int width = std::min(team_.threads, target().subgroup_size);
  const Across across = [&](const Value& value, Combine how) {
    if (width == target().subgroup_size) return subgroup_reduce(value, how);
    return libs::across_team(width, value, how);
  };
  Summary near = merge(statistic, {own}, across);
  const int subgroups = team_.threads / width;
  if (subgroups == 1) return near;

  const int entries = subgroups * team_.cluster;
  const int fields = statistic == Statistic::moments ? 3 : 2;
  const std::array mine{near.centre, near.spread, near.count};
  const Shared<Dynamic> all(dtype_, std::int64_t{fields} * entries);
  const Value entry = member_ / width;
  if (team_.cluster > 1) {
    const MBarrier arrived;
    if_(thread_index() == 0, [&] {
      arrived.init(1);
      arrived.arrive_expecting(fields * entries * size_of(dtype_));
    });
    cluster_barrier();
    if_(lane_index() < team_.cluster, [&] {
      for (int i = 0; i < fields; ++i)
        arrived.send(lane_index(), all, i * entries + entry, mine.at(i));
    });
    arrived.wait(0);
  } else {
    for (int i = 0; i < fields; ++i)
      all.store(i * entries + entry, mine.at(i), {.when = lane_index() == 0});
    barrier();
  }
  const Summary nothing = Summary::of_nothing(statistic, dtype_);
  std::vector<Summary> parts;
  for (int first = 0; first < entries; first += width) {
    const Value present = first + lane_index() < entries;
    const auto field = [&](int i) {
      return all.load(i * entries + first + lane_index(), 1, {.when = present});
    };
    parts.push_back({select(present, field(0), nothing.centre), field(1),
                     fields == 3 ? field(2) : nothing.count});
  }
  return merge(statistic, parts, across);
}

Summary Row::moments() const {
  const auto of = [&](const Pieces& pieces) -> Summary {
    Variable count = constant(dtype_, 0);
    Variable sum = count;
    Variable squares = count;
    for (const Piece& piece : pieces) {
      count += cast(piece.inside, dtype_) * team_.lanes;
      sum += reduce_lanes(piece.values);
    }
    const Value guess = fast::divide(sum, max(count, 1));
    Variable drift = constant(dtype_, 0);
    for (const Piece& piece : pieces) {
      const Value distances = piece.values - guess;
      drift += select(piece.inside, reduce_lanes(distances), 0);
      squares += select(piece.inside, reduce_lanes(distances * distances), 0);
    }
    return Summary::around(guess, drift, squares, count);
  };
  return share(Statistic::moments, summarize_own(Statistic::moments, of));
}

Summary Row::exponentials() {
  const auto of = [&](const Pieces& pieces) -> Summary {
    const Summary nothing = Summary::of_nothing(Statistic::exponentials, dtype_);
    Variable largest = nothing.centre;
    Variable sum = nothing.spread;
    for (const Piece& piece : pieces)
      largest =
          select(piece.inside, max(largest, reduce_lanes(piece.values, Combine::max)), largest);
    for (const Piece& piece : pieces)
      sum += select(piece.inside, reduce_lanes(exp_from(piece.values, largest)), 0);
    return {largest, sum, nothing.count};
  };
  const Summary own = summarize_own(Statistic::exponentials, of);
  if (team_.resident) own_largest_.emplace(own.centre);
  return share(Statistic::exponentials, own);
}

Summary Row::sums(const std::function<std::array<Value, 2>(const Piece&)>& terms) const {
  const auto of = [&](const Pieces& pieces) {
    std::vector<Summary> parts;
    for (const Piece& piece : pieces) {
      const auto [first, second] = terms(piece);
      parts.push_back({reduce_lanes(first), reduce_lanes(second), constant(dtype_, 0)});
    }
    return merge(Statistic::sums, parts);
  };
  return share(Statistic::sums, summarize_own(Statistic::sums, of));
}

/// A held row's exponentials are those that were summed, and are not computed again.
Value Row::softmax(const Piece& piece, const Summary& whole) const {
  const Value centre = own_largest_.value_or(whole.centre);
  return exp_from(piece.values, centre) * (exp_from(centre, whole.centre) / whole.spread);
}

}  // namespace heddle::dnn
