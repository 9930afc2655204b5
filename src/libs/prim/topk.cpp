// The first keys of each line, in order, without sorting the rest.
#include <heddle/prim.h>

#include <bit>
#include <cmath>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/nest.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;
using libs::across_team;

namespace {

// Several such lines share a block of `sort_short`.
constexpr std::int64_t kLongestSortedLine = 128;
// A round of smaller groups would leave too many.
constexpr int kSmallestGroup = 4;
constexpr int kLargestGroup = 64;
constexpr int kPickedKeys = 8;  // A thread's.
constexpr int kLeaderThreads = 256;

/// The most threads of a block that picks. Half of their keys may pass, into shared memory.
int most_pickers(const Target& target) {
  return std::min(target.shared_bytes >= 32 << 10 ? 512 : 128, target.max_block_threads);
}

/// A block deals a line's keys out to teams of its threads. The first K keys come no later than the
/// Kth of the teams' own first keys, and few others do; so only those that pass this bar are put in
/// order. There are at least 2K teams.
class Picker {
 public:
  Picker(int team, const libs::Inputs& inputs) : team_(team), inputs_(inputs) {}

  void trace() const {
    const int teams = block_size() / team_;
    const List firsts(order_, teams);
    const List bar(order_, 1);
    const List passed(order_, block_size() * kPickedKeys / 2);
    const Shared<Dynamic> count(DType::i32, 1);
    const Value kept = inputs_.scalar("kept");
    const Value own_team = thread_index() / team_;
    const Value leads = member_ == 0;

    std::vector<Key> keys;
    keys.reserve(kPickedKeys);
    for (int round = 0; round < kPickedKeys; ++round) keys.push_back(dealt(round));
    const Key first = first_of(keys);
    if_(thread_index() == 0, [&] { count[0] = 0; });
    if_(leads, [&] { firsts.set(own_team, first); });
    barrier();
    const Value standing = place_of(first, firsts, teams);
    if_(leads & (standing == kept - 1), [&] { bar.set(0, first); });
    barrier();
    const Key last = bar.at(0);
    for (const Key& key : keys) {
      if_((key.index < kAbsent) & !last.precedes(key),
          [&] { passed.set(count.atomic_add(0, 1, {.scope = Scope::block}), key); });
    }
    barrier();
    const Value total = count[0];
    for (const Value start : range(0, total, teams).unroll(1)) {
      const Key key = passed.at(min(start + own_team, total - 1));
      const Value place = place_of(key, passed, total);
      if_(leads & (start + own_team < total) & (place < kept),
          [&] { write(place, cast(key.index, DType::i32)); });
    }
  }

 private:
  /// From here on, an index stands for no key.
  static constexpr std::uint32_t kAbsent = 1U << 31;

  struct Key {
    Value rank;
    Value index;  // u32.

    Value precedes(const Key& other) const {
      return (rank < other.rank) | ((rank == other.rank) & (index < other.index));
    }
  };

  struct List {
    List(const KeyOrder& order, int size)
        : ranks(order.rank_dtype(), size), indices(DType::u32, size) {}

    Key at(const Value& i) const { return {ranks[i], indices[i]}; }
    void set(const Value& i, const Key& key) const {
      ranks[i] = key.rank;
      indices[i] = key.index;
    }

    Shared<Dynamic> ranks;
    Shared<Dynamic> indices;
  };

  /// Neighbours go to different teams, and each round starts further on. So neither a run of large
  /// keys nor a period in them leaves most teams without one.
  Key dealt(int round) const {
    const int teams = block_size() / team_;
    const Value turn = round * team_ + member_;
    const Value place = turn * teams + ((thread_index() / team_ + 13 * turn) & (teams - 1));
    Variable index = place;
    Variable present = place < inputs_.scalar("taken");
    if (inputs_.has("groups")) {
      const Value bits = inputs_.scalar("group_bits");
      const Value group =
          inputs_.array("groups").select(line_).load({place >> bits}, 1, {.when = present});
      index = (group << bits) + (place & ((1 << bits) - 1));
      present &= index < inputs_.scalar("length");
    }
    const Value rank = order_.rank(keys_.load({index}, 1, {.when = present}));
    return {select(present, rank, ~constant(rank.dtype(), 0)),
            select(present, cast(index, DType::u32), cast(place, DType::u32) + kAbsent)};
  }

  /// Of the whole team's.
  Key first_of(const std::vector<Key>& keys) const {
    Variable least = keys[0].rank;
    for (const Key& key : keys) least = min(least, key.rank);
    const Value rank = across_team(team_, least, Combine::min);
    Variable index = ~constant(DType::u32, 0);
    for (const Key& key : keys) index = select(key.rank == rank, min(index, key.index), index);
    return {rank, across_team(team_, index, Combine::min)};
  }

  /// How many of the list's first `size` precede the team's key.
  Value place_of(const Key& key, const List& list, const Operand<>& size) const {
    Variable place = 0;
    for (const Value i : range(member_, constant(DType::i32, size), team_).unroll(4))
      place += cast(list.at(i).precedes(key), DType::i32);
    return across_team(team_, place, Combine::add);
  }

  void write(const Value& place, const Value& index) const {
    if (inputs_.has("indices")) inputs_.array("indices").select(line_).store({place}, index);
    if (inputs_.has("values"))
      inputs_.array("values").select(line_).store({place}, keys_.load({index}));
  }

  int team_;
  const libs::Inputs& inputs_;
  const Value member_ = thread_index() & (team_ - 1);
  const KeyOrder order_ = KeyOrder::of(inputs_);
  const libs::Coordinates line_ = libs::unravel(inputs_, "lines", block_index());
  const libs::Array keys_ = inputs_.array("keys").select(line_);
};

/// With i32 `groups` [..., count], it takes only the keys of those groups of `group_size`
/// neighbours, a power of two.
void pick(const Stream& stream, const Sorting& sorting, std::int64_t count, const View& groups = {},
          int group_size = 1) {
  static libs::Family<int> family("topk_pick", [](const int& team, const libs::Inputs& inputs) {
    release_next();
    await_previous();
    Picker(team, inputs).trace();
  });
  const auto& [values, indices, keys, order] = sorting;
  const int subgroup = stream.device().target().subgroup_size;
  const std::int64_t taken = groups.defined() ? count * group_size : keys.size(-1);
  const auto teams =
      static_cast<int>(std::bit_ceil<unsigned>(std::max<std::int64_t>(2 * count, 16)));
  const int threads = std::max(
      {static_cast<int>(std::bit_ceil<unsigned>(ceil_div(taken, kPickedKeys))), teams, subgroup});
  libs::Arguments arguments;
  arguments.out("values", values).out("indices", indices).in("keys", keys).in("groups", groups);
  arguments.count("taken", taken).count("length", keys.size(-1)).count("kept", count);
  arguments.count("group_bits", std::countr_zero<unsigned>(group_size));
  libs::bind_shape(arguments, "lines", libs::lines_shape(keys));
  order.bind(arguments);
  family.launch(stream, std::min(threads / teams, subgroup), {.block = threads},
                {.blocks = element_count(libs::lines_shape(keys))}, arguments);
}

/// How a block reads its groups: a team of threads takes one at a time, as a run of keys each.
struct LeaderConfig {
  int team;
  int run;
  int trips;

  friend bool operator==(const LeaderConfig&, const LeaderConfig&) = default;
};

void trace_leaders(const LeaderConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const KeyOrder order = KeyOrder::of(inputs);
  const libs::Coordinates at = libs::unravel(inputs, "tiles", block_index());
  const libs::Array keys = inputs.array("keys").select(libs::leading(at));
  const libs::Array leaders = inputs.array("leaders").select(libs::leading(at));
  const Value length = inputs.scalar("length");
  const int runs = config.trips * block_size();
  const Value start = cast(at.back(), DType::i64) * runs;
  const auto number = [&](const Value& trip) {
    return start + (trip * block_size() + thread_index());
  };
  const auto finish = [&](const Value& trip, const Value& own) {
    const Value leads = (thread_index() & (config.team - 1)) == 0;
    leaders.store({number(trip) >> std::countr_zero<unsigned>(config.team)},
                  across_team(config.team, own, Combine::min),
                  {.when = leads & (number(trip) * config.run < length)});
  };
  const Value last = ~constant(order.rank_dtype(), 0);
  const auto of_whole_run = [&](const Value& trip) -> Value {
    const int lanes = std::min(config.run, 16);
    Variable best = last;
    for (int i = 0; i < config.run; i += lanes) {
      const Value bits = keys.load({number(trip) * config.run + i}, lanes, {.aligned = true});
      best = min(best, reduce_lanes(order.rank(bits), Combine::min));
    }
    return best;
  };
  if_((start + runs) * config.run <= length,
      [&] {
        // The loads of a batch are in flight together.
        const int batch = std::min(config.trips, 4);
        for (const Value first : range(0, config.trips, batch).unroll(1)) {
          std::vector<Value> bests;
          bests.reserve(batch);
          for (int i = 0; i < batch; ++i) bests.push_back(of_whole_run(first + i));
          for (int i = 0; i < batch; ++i) finish(first + i, bests[i]);
        }
      },
      [&] {
        for (const Value trip : range(config.trips).unroll(1)) {
          const Value first = number(trip) * config.run;
          Variable best = last;
          for (const Value i : range(first, min(first + config.run, length)))
            best = min(best, order.rank(keys.load({i})));
          finish(trip, best);
        }
      });
}

/// The rank of the first key in each group of `size` neighbours.
View find_leaders(const Stream& stream, const Sorting& sorting, int size) {
  static libs::Family<LeaderConfig> family("topk_leaders", trace_leaders);
  const Target& target = stream.device().target();
  const View& keys = sorting.keys;
  const bool serial = target.has(Feature::serial_blocks);
  const int team =
      serial ? 1 : std::clamp(size * size_of(keys.dtype()) / 16, 1, target.subgroup_size);
  const int threads = serial ? 1 : kLeaderThreads;
  const LeaderConfig config{team, size / team, serial ? 64 : 4};
  const Shape shape = libs::resized(keys.shape(), -1, ceil_div(keys.size(-1), size));
  const Shape tiles =
      libs::resized(shape, -1, ceil_div(shape.back(), config.trips * threads / team));
  View leaders = libs::scratch(stream, sorting.order.rank_dtype(), shape);
  libs::Arguments arguments;
  sorting.order.bind(
      arguments.out("leaders", leaders).in("keys", keys).size("length", keys.size(-1)));
  libs::bind_shape(arguments, "tiles", tiles);
  family.launch(stream, config, {.block = threads}, {.blocks = element_count(tiles)}, arguments);
  return leaders;
}

/// A tournament. The first K keys all lie in the K groups of neighbours whose own first keys come
/// first, and finding those groups is the same problem on a shorter line.
void select_first(const Stream& stream, const Sorting& sorting, std::int64_t count) {
  const std::int64_t length = sorting.keys.size(-1);
  const int longest = most_pickers(stream.device().target()) * kPickedKeys;
  if (length <= longest) return pick(stream, sorting, count);
  // Groups of about this size make the two rounds equally long.
  const auto even = static_cast<std::int64_t>(1.5 * std::sqrt(length / count));
  const auto size = static_cast<int>(std::bit_floor<std::uint64_t>(
      std::clamp<std::int64_t>(std::min(even, longest / count), kSmallestGroup, kLargestGroup)));
  const View leaders = find_leaders(stream, sorting, size);
  const View groups = libs::scratch(stream, DType::i32, libs::resized(leaders.shape(), -1, count));
  select_first(stream, {{}, groups, leaders, {leaders.dtype()}}, count);
  pick(stream, sorting, count, groups, size);
}

}  // namespace

void topk(const Stream& stream, const View& values, const View& indices, const View& keys, int axis,
          bool largest) {
  const auto sorting = prepare_sorting("topk", stream, values, indices, keys, axis, largest);
  if (!sorting) return;
  const std::int64_t count = (values.defined() ? values : indices).size(axis);
  const std::int64_t length = keys.size(axis);
  if (2 * count <= most_pickers(stream.device().target()) &&
      length > std::max(kLongestSortedLine, 2 * count))
    return select_first(stream, *sorting, count);
  if (length <= kLongestShortLine) return sort_short(stream, *sorting);
  Sorting whole = *sorting;
  for (View* out : {&whole.values, &whole.indices}) {
    if (out->defined()) *out = libs::scratch(stream, out->dtype(), whole.keys.shape());
  }
  sort_by_digits(stream, whole, 8 * size_of(keys.dtype()));
  const int last = whole.keys.rank() - 1;
  if (values.defined()) libs::copy(stream, sorting->values, whole.values.narrow(last, 0, count));
  if (indices.defined()) libs::copy(stream, sorting->indices, whole.indices.narrow(last, 0, count));
}

}  // namespace heddle::prim
