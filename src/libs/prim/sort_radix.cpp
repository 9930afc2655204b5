// A radix sort from the lowest digit up. For each digit, one kernel counts the keys of each tile, a
// scan sums those counts over the tiles, and a second kernel moves the keys. No block waits for
// another. Indices travel as i32, and the first pass makes them.
#include <heddle/prim.h>

#include "base/math.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
// Each has counters of its own.
constexpr int kRadixSubgroups = 8;
// Larger tiles write longer runs, and more would not fit the registers of two blocks.
constexpr int kThreadKeyBytes = 96;
constexpr int kSerialTile = 1 << 16;

struct RadixTile {
  int threads;
  int items;  // A thread's.

  static RadixTile of(const Target& target, const KeyOrder& order) {
    if (target.has(Feature::serial_blocks)) return {1, kSerialTile};
    const int threads = std::min(kRadixSubgroups * target.subgroup_size, kDigits);
    const int key_bytes = size_of(order.rank_dtype());
    // A few blocks must fit beside one another.
    const int room =
        std::max(target.shared_bytes / 3, 16 << 10) - (kRadixSubgroups + 2) * kDigits * 4;
    return {threads, std::min(room / (threads * (key_bytes + 4)), kThreadKeyBytes / key_bytes)};
  }
  int length() const { return threads * items; }

  friend bool operator==(const RadixTile&, const RadixTile&) = default;
};

/// A block's keys.
struct RadixBlock {
  RadixBlock(const RadixTile& tile, const libs::Inputs& inputs)
      : at(libs::unravel(inputs, "tiles", block_index())),
        order(KeyOrder::of(inputs)),
        shift(inputs.scalar("shift")),
        keys(inputs.array("keys").select(libs::leading(at))),
        counts(inputs.array("counts").select(libs::leading(at))),
        first(cast(at.back(), DType::i64) * tile.length()),
        length(cast(min(inputs.scalar("length") - first, tile.length()), DType::i32)) {}

  Value digit(const Value& key) const {
    return cast(order.rank(key) >> shift, DType::i32) & (kDigits - 1);
  }

  libs::Coordinates at;
  KeyOrder order;
  Value shift;
  libs::Array keys;
  libs::Array counts;  // [tiles, digits].
  Value first;
  Value length;
};

void trace_digit_counts(const RadixTile& tile, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const RadixBlock block(tile, inputs);
  const Shared<Dynamic> counts(DType::i32, kDigits);
  const auto digits = range(thread_index(), kDigits, block_size());
  for (const Value digit : digits) counts[digit] = 0;
  if (block_size() == 1) {
    for (const Value i : range(block.length))
      counts[block.digit(block.keys.load({block.first + i}))] += 1;
  } else {
    const auto place = [](int i) { return thread_index() + i * block_size(); };
    std::vector<Value> keys;
    keys.reserve(tile.items);
    for (int i = 0; i < tile.items; ++i)
      keys.push_back(block.keys.load({block.first + place(0) + i * block_size()}, 1,
                                     {.when = place(i) < block.length}));
    barrier();
    for (int i = 0; i < tile.items; ++i) {
      if_(place(i) < block.length,
          [&] { counts.atomic_add(block.digit(keys[i]), 1, {.scope = Scope::block}); });
    }
    barrier();
  }
  for (const Value digit : digits) block.counts.store({block.at.back(), digit}, counts[digit]);
}

class RadixMove {
 public:
  RadixMove(const RadixTile& tile, const libs::Inputs& inputs) : tile_(tile), inputs_(inputs) {}

  void trace_serially() const {
    const Shared<Dynamic> next(DType::i32, kDigits);
    Variable smaller = 0;
    for (const Value digit : range(kDigits)) {
      next[digit] = smaller + in_earlier_tiles(digit);
      smaller += in_line(digit);
    }
    for (const Value i : range(block_.length)) {
      const Value key = block_.keys.load({block_.first + i});
      const Value place = next[block_.digit(key)];
      next[block_.digit(key)] = place + 1;
      write(place, key, index_of(block_.first + i, {}));
    }
  }

  /// The tile is first sorted in shared memory, so that its stores are runs.
  void trace() const {
    const int width = target().subgroup_size;
    const Shared<Dynamic> counters(DType::i32, std::int64_t{subgroups()} * kDigits);
    const Value own = subgroup_index() * kDigits;
    for (const Value digit : range(lane_index(), kDigits, width)) counters[own + digit] = 0;
    const auto source = [&](int i) {
      return (subgroup_index() * tile_.items + i) * width + lane_index();
    };
    const auto present = [&](int i) {
      return Access{.when = i * width < block_.length - source(0)};
    };
    const Value start = block_.first + source(0);
    std::vector<Value> keys;
    keys.reserve(tile_.items);
    for (int i = 0; i < tile_.items; ++i) {
      keys.push_back(
          cast(block_.keys.load({start + i * width}, 1, present(i)), block_.order.rank_dtype()));
    }
    // What lies past the end comes last.
    const auto digit = [&](int i) {
      return select(i * width < block_.length - source(0), block_.digit(keys[i]), kDigits - 1);
    };
    std::vector<Value> ranks;
    ranks.reserve(tile_.items);
    for (int i = 0; i < tile_.items; ++i) ranks.push_back(count_in(counters, own, digit(i)));
    std::vector<Value> indices;
    indices.reserve(tile_.items);
    for (int i = 0; i < tile_.items; ++i)
      indices.push_back(index_of(start + i * width, present(i)));
    barrier();
    const Shared<Dynamic> moves = place_digits(counters);
    barrier();

    const Shared<Dynamic> sorted_keys(block_.order.rank_dtype(), tile_.length());
    const Shared<Dynamic> sorted_indices(DType::i32, inputs_.has("indices") ? tile_.length() : 1);
    for (int i = 0; i < tile_.items; ++i) {
      const Value place = counters[own + digit(i)] + ranks[i];
      sorted_keys[place] = keys[i];
      if (inputs_.has("indices")) sorted_indices[place] = indices[i];
    }
    barrier();
    for (const Value place : range(thread_index(), block_.length, block_size()).unroll(4)) {
      const Value key = sorted_keys[place];
      write(place + moves[block_.digit(key)], key, sorted_indices[place]);
    }
  }

 private:
  static int subgroups() { return block_size() / target().subgroup_size; }

  Value in_earlier_tiles(const Value& digit) const {
    return block_.counts.load({block_.at.back() - 1, digit}, 1, {.when = block_.at.back() > 0});
  }
  Value in_line(const Value& digit) const {
    return block_.counts.load({inputs_.scalar("last_tile"), digit});
  }

  Value index_of(const Value& place, const Access& access) const {
    if (!inputs_.has("earlier_indices")) return cast(place, DType::i32);
    return inputs_.array("earlier_indices").select(line_).load({place}, 1, access);
  }

  void write(const Value& place, const Value& key, const Value& index) const {
    if (inputs_.has("values")) inputs_.array("values").select(line_).store({place}, key);
    if (inputs_.has("indices")) inputs_.array("indices").select(line_).store({place}, index);
  }

  /// Counts each lane's digit, and gives how many of the subgroup's keys had it before.
  static Value count_in(const Shared<Dynamic>& counters, const Value& own, const Value& digit) {
    const DType mask = target().subgroup_size > 32 ? DType::u64 : DType::u32;
    Variable peers = constant(mask, ~std::uint64_t{0} >> (64 - target().subgroup_size));
    for (int bit = 0; bit < kDigitBits; ++bit) {
      const Value is_set = (digit & 1 << bit) != 0;
      const Value lanes = cast(ballot(is_set), mask);
      peers &= select(is_set, lanes, ~lanes);
    }
    const Value below =
        cast(popcount(peers & ((constant(mask, 1) << lane_index()) - 1)), DType::i32);
    subgroup_barrier();
    const Value earlier = counters[own + digit];
    subgroup_barrier();
    counters.store(own + digit, earlier + below + 1, {.when = peers >> lane_index() == 1});
    return earlier + below;
  }

  /// Turns each counter into where its keys start in the sorted tile. Gives, for each digit, the
  /// distance from there to their places in the line.
  Shared<Dynamic> place_digits(const Shared<Dynamic>& counters) const {
    const Shared<Dynamic> moves(DType::i32, kDigits);
    const int each = kDigits / block_size();
    const auto digits = range(thread_index() * each, (thread_index() + 1) * each);
    // The tile's count is in the low half, and the line's in the high one.
    Variable both = std::int64_t{0};
    for (const Value digit : digits) {
      Variable in_tile = 0;
      for (int i = 0; i < subgroups(); ++i) in_tile += counters[i * kDigits + digit];
      both += (cast(in_line(digit), DType::i64) << 32) + in_tile;
    }
    const Value before = block_scan(both).exclusive;
    Variable place = cast(before, DType::i32);
    Variable smaller = cast(before >> 32, DType::i32);
    for (const Value digit : digits) {
      moves[digit] = smaller + in_earlier_tiles(digit) - place;
      smaller += in_line(digit);
      for (int i = 0; i < subgroups(); ++i) {
        const Value count = counters[i * kDigits + digit];
        counters[i * kDigits + digit] = place;
        place += count;
      }
    }
    return moves;
  }

  const RadixTile& tile_;
  const libs::Inputs& inputs_;
  const RadixBlock block_{tile_, inputs_};
  const std::span<const Value> line_ = libs::leading(block_.at);
};

void trace_digit_move(const RadixTile& tile, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const RadixMove move(tile, inputs);
  if (block_size() == 1) return move.trace_serially();
  move.trace();
}

}  // namespace

void sort_by_digits(const Stream& stream, const Sorting& sorting, int bits) {
  static libs::Family<RadixTile> count("sort_count", trace_digit_counts);
  static libs::Family<RadixTile> move("sort_move", trace_digit_move);
  const RadixTile tile = RadixTile::of(stream.device().target(), sorting.order);
  const Shape& shape = sorting.keys.shape();
  const Shape tiles = libs::resized(shape, -1, ceil_div(shape.back(), tile.length()));
  Shape counted = tiles;
  counted.push_back(kDigits);
  const View counts = libs::scratch(stream, DType::i32, counted);
  const LaunchOptions size{.blocks = element_count(tiles)};

  Sorting from{.values = sorting.keys};
  Sorting spare{};
  for (int shift = 0; shift < bits; shift += kDigitBits) {
    Sorting to = shift + kDigitBits >= bits ? sorting : spare;
    if (shift + kDigitBits < bits && !to.values.defined()) {
      to.values = libs::scratch(stream, sorting.keys.dtype(), shape);
      if (sorting.indices.defined()) to.indices = libs::scratch(stream, DType::i32, shape);
    }
    libs::Arguments arguments;
    arguments.in("keys", from.values).count("length", shape.back()).count("shift", shift);
    sorting.order.bind(arguments);
    libs::bind_shape(arguments, "tiles", tiles);
    count.launch(stream, tile, {.block = tile.threads}, size,
                 libs::Arguments(arguments).out("counts", counts));
    if (tiles.back() > 1) inclusive_scan(stream, counts, counts, -2);
    arguments.in("counts", counts).count("last_tile", tiles.back() - 1);
    arguments.in("earlier_indices", from.indices)
        .out("values", to.values)
        .out("indices", to.indices);
    move.launch(stream, tile, {.block = tile.threads, .resident_blocks = 2}, size, arguments);
    if (shift > 0) spare = from;
    from = to;
  }
}

}  // namespace heddle::prim
