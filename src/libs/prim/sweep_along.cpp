// A block scans a tile in its registers: each thread its vectors, each subgroup its threads' totals
// by shuffles, and the block its subgroups' through shared memory.
#include <bit>

#include "base/math.h"
#include "libs/nest.h"
#include "libs/prim/sweep.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

constexpr int kSweepSubgroups = 8;

struct SweepTile {
  int subgroups;
  int lanes;
  int chunks;

  static SweepTile of(const Target& target, const View& x, DType out, std::int64_t length) {
    const int widest = std::max({size_of(x.dtype()), size_of(out), 4});
    const int lanes = x.stride(-1) == 1 ? 16 / widest : 1;
    if (length <= 2048) return {1, lanes, length <= 256 ? 1 : 4};
    return {std::min(kSweepSubgroups, target.max_block_threads / target.subgroup_size), lanes, 8};
  }

  friend bool operator==(const SweepTile&, const SweepTile&) = default;
};

struct AlongConfig {
  Operator op;
  SweepTile tile;
  friend bool operator==(const AlongConfig&, const AlongConfig&) = default;
};

Value scan_lanes(const Operator& op, const Value& value) {
  Variable sum = value;
  for (int step = 1; step < target().subgroup_size; step *= 2)
    sum = select(lane_index() >= step, op(shuffle(sum, lane_index() - step), sum), sum);
  return sum;
}

Value last_lane_of(const Value& value) { return shuffle(value, target().subgroup_size - 1); }

/// How the tiles of a line pass on their totals within one launch.
///
/// They are the leaves of a tree, whose nodes have as many children as a subgroup has lanes. What
/// comes before a tile is the earlier siblings of itself and of its ancestors, so a subgroup
/// fetches those of each level. A node's last leaf publishes its total. Unlike a look-back, no wait
/// depends on a long chain of others, and the order of the sums is fixed.
class TileTree {
 public:
  static int levels(const Target& target, std::int64_t tiles) {
    return static_cast<int>(ceil_div(std::bit_width(static_cast<std::uint64_t>(tiles - 1)),
                                     std::countr_zero<unsigned>(target.subgroup_size)));
  }
  /// A total travels 32 bits at a time, each under a flag, so no access needs an ordering.
  static int words(DType dtype) { return size_of(dtype) == 8 ? 2 : 1; }

  TileTree(const Operator& op, const libs::Inputs& inputs, const Stretch& own)
      : op_(op),
        dtype_(own.dtype),
        tile_(cast(own.part, DType::i32)),
        levels_(inputs.choice("levels")),
        nodes_(inputs.array("nodes")) {}

  Value before(const Value& total) const {
    if_(thread_index() == 0, [&] { publish(0, total); });
    const Shared<Dynamic> siblings(dtype_, levels_);
    if_(subgroup_index() < levels_, [&] {
      const Value earlier = fetch_siblings(subgroup_index());
      if_(lane_index() == 0, [&] { siblings[subgroup_index()] = earlier; });
      // This must not wait for the levels above, or every node of it would wait for the one before.
      if (levels_ > 1)
        if_((thread_index() == 0) & ends_node(1), [&] { publish(1, op_(earlier, total)); });
    });
    barrier();
    Variable prefix = siblings[0];
    for (int level = 1; level < levels_; ++level) {
      if (level > 1)
        if_((thread_index() == 0) & ends_node(level), [&] { publish(level, op_(prefix, total)); });
      prefix = op_(siblings[level], prefix);
    }
    return prefix;
  }

 private:
  Value ends_node(int level) const { return (~tile_ & ((1 << bits_ * level) - 1)) == 0; }
  Value place(const Value& level, const Value& node, int word) const {
    return nodes_.index({level, block_index() - tile_ + node, word});
  }

  void publish(int level, const Value& total) const {
    const Value bits =
        cast(is_floating(dtype_) ? bitcast(total, libs::bits_dtype(dtype_)) : total, DType::u64);
    for (int word = 0; word < words(dtype_); ++word) {
      nodes_.memory().atomic_exchange(place(level, tile_ >> bits_ * level, word),
                                      bits >> 32 * word << 32 | 1);
    }
  }

  Value fetch_siblings(const Value& level) const {
    const Value own = tile_ >> level * bits_;
    const Value node = (own & -target().subgroup_size) + lane_index();
    Variable bits = std::uint64_t{0};
    for (int word = 0; word < words(dtype_); ++word) {
      Variable seen = cast(node >= own, DType::u64);
      while_([&] { return seen == 0; },
             [&] { seen = nodes_.memory().atomic_load(place(level, node, word)); });
      bits |= seen >> 32 << 32 * word;
    }
    const Value total = is_floating(dtype_) ? bitcast(cast(bits, libs::bits_dtype(dtype_)), dtype_)
                                            : cast(bits, dtype_);
    return last_lane_of(scan_lanes(op_, select(node < own, total, op_.identity(dtype_))));
  }

  const Operator& op_;
  const int bits_ = std::countr_zero<unsigned>(target().subgroup_size);
  DType dtype_;
  Value tile_;
  int levels_;
  libs::Array nodes_;
};

class TileScan {
 public:
  TileScan(const AlongConfig& config, const libs::Inputs& inputs)
      : op_(config.op), tile_(config.tile), inputs_(inputs) {}

  void trace() {
    const auto& [begin, end] = own_.bounds;
    if (inputs_.has("nodes")) return take_tile(begin);
    for (const Value first : range(begin, end, block_size() * tile_.lanes * tile_.chunks).unroll(1))
      take_tile(first);
    if (own_.output == Output::total)
      own_.out.store({own_.part}, carry_, {.when = thread_index() == 0});
  }

 private:
  /// Where a thread's vector lies in the tile. A subgroup's are consecutive.
  Value offset(int chunk) const {
    return ((subgroup_index() * tile_.chunks + chunk) * target().subgroup_size + lane_index()) *
           tile_.lanes;
  }

  /// Calls `access` for each of a thread's vectors. Only a line's last tile needs masks.
  void each_vector(const Value& first,
                   const std::function<void(int chunk, const Access&)>& access) const {
    const int length = block_size() * tile_.lanes * tile_.chunks;
    const Value left = cast(min(own_.bounds[1] - first, length), DType::i32);
    const auto masked = [&] {
      for (int i = 0; i < tile_.chunks; ++i)
        access(i, {.when = offset(i) + iota(DType::i32, tile_.lanes) < left});
    };
    if (inputs_.has("offsets")) return masked();
    if_(
        left == length,
        [&] {
          for (int i = 0; i < tile_.chunks; ++i) access(i, {.aligned = true});
        },
        masked);
  }

  void take_tile(const Value& first) {
    const Value identity = op_.identity(own_.dtype);
    std::vector<Variable> loaded(tile_.chunks, Variable(splat(identity, tile_.lanes)));
    each_vector(first, [&](int i, const Access& access) {
      const Value vector = cast(own_.x.load({first + offset(i)}, tile_.lanes, access), own_.dtype);
      loaded[i] = access.aligned ? vector : select(Value(access.when.handle), vector, loaded[i]);
    });

    // Each element's result within its subgroup.
    std::vector<Value> results;
    Variable total = identity;
    for (const Variable& vector : loaded) {
      std::vector<Value> running{identity, lane(vector, 0)};
      for (int j = 1; j < tile_.lanes; ++j) running.push_back(op_(running.back(), lane(vector, j)));
      const Value scanned = scan_lanes(op_, running.back());
      const Value before =
          select(lane_index() > 0, op_(total, shuffle(scanned, lane_index() - 1)), total);
      for (int j = 0; j < tile_.lanes; ++j)
        results.push_back(op_(before, running[own_.output == Output::exclusive ? j : j + 1]));
      total = op_(total, last_lane_of(scanned));
    }

    const Value before = before_subgroup(total);
    if (own_.output == Output::total) return;
    each_vector(first, [&](int i, const Access& access) {
      std::vector<Value> vector;
      vector.reserve(tile_.lanes);
      for (int j = 0; j < tile_.lanes; ++j)
        vector.push_back(op_(before, results[i * tile_.lanes + j]));
      own_.out.store({first + offset(i)}, concatenate(vector), access);
    });
  }

  /// All of the line that comes before this subgroup's elements. It moves the carry past the tile.
  Value before_subgroup(const Value& own_total) {
    Variable before = op_.identity(own_.dtype);
    Variable total = own_total;
    if (tile_.subgroups > 1) {
      const Shared<Dynamic> totals(own_.dtype, tile_.subgroups);
      totals.store(subgroup_index(), own_total, {.when = lane_index() == 0});
      barrier();
      total = totals[0];
      for (int i = 1; i < tile_.subgroups; ++i) {
        before = select(subgroup_index() == i, total, before);
        total = op_(total, totals[i]);
      }
      if (inputs_.has("nodes")) return op_(TileTree(op_, inputs_, own_).before(total), before);
      barrier();
    }
    const Value earlier = carry_;
    carry_ = op_(earlier, total);
    return op_(earlier, before);
  }

  const Operator& op_;
  const SweepTile& tile_;
  const libs::Inputs& inputs_;
  const Stretch own_{op_, inputs_, libs::unravel(inputs_, "parts", block_index())};
  Variable carry_ = own_.carry;
};

}  // namespace

std::int64_t tile_length(const Target& target, const View& x, DType out, std::int64_t length) {
  const SweepTile tile = SweepTile::of(target, x, out, length);
  return std::int64_t{target.subgroup_size} * tile.subgroups * tile.lanes * tile.chunks;
}

void sweep_along(const Stream& stream, const Sweep& sweep) {
  static libs::Family<AlongConfig> family(
      "sweep_along", [](const AlongConfig& config, const libs::Inputs& inputs) {
        release_next();
        await_previous();
        TileScan(config, inputs).trace();
      });
  const Target& target = stream.device().target();
  const DType dtype = libs::wide_dtype(sweep.out.dtype());
  const SweepTile tile = SweepTile::of(
      target, sweep.x, dtype, sweep.x.size(-1) / (sweep.offsets.defined() ? sweep.parts : 1));
  const Shape parts = libs::resized(sweep.x.shape(), -1, sweep.parts);
  libs::Arguments arguments = sweep.arguments();
  libs::bind_shape(arguments, "parts", parts);
  if (sweep.chained) {
    const int levels = TileTree::levels(target, sweep.parts);
    arguments.choice("levels", levels);
    arguments.out("nodes", libs::zeroed(stream, DType::u64,
                                        {levels, element_count(parts), TileTree::words(dtype)}));
  }
  family.launch(stream, {sweep.op, tile}, {.block = tile.subgroups * target.subgroup_size},
                {.blocks = element_count(parts)}, arguments);
}

}  // namespace heddle::prim
