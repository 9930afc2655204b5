// A product with a vector in which every subgroup takes the same number of entries, so the lengths
// of the rows do not matter. It reads no offsets: the entries say where rows end, and a segmented
// scan sums between those. A tile's first row may have begun in earlier tiles, so a second kernel
// ends it.
#include "base/math.h"
#include "libs/sparse/product.h"
#include "libs/views.h"

namespace heddle::sparse {

using namespace kernel;
using libs::Inputs;

namespace {

constexpr int kEntryThreads = 128;
// A thread's neighbouring entries.
constexpr int kEntryLanes = 4;
// The earlier tiles that a thread sums by itself. A whole subgroup helps with more.
constexpr int kMostOwnTails = 16;

int tile_entries(const Target& target, int chunks) {
  return chunks * kEntryLanes * target.subgroup_size;
}

Value lanes_where(const Value& condition) {
  return cast(ballot(condition), target().subgroup_size > 32 ? DType::u64 : DType::u32);
}
Value highest_lane(const Value& lanes) {
  return 8 * size_of(lanes.dtype()) - 1 - cast(countl_zero(lanes), DType::i32);
}

Value row_of(const Inputs& inputs, const Value& rank) {
  return inputs.has("filled") ? inputs.array("filled").load({rank}) : rank;
}
Value ended_before(const Inputs& inputs, int chunks, const Value& tile) {
  return inputs.array("ended").load({tile * (tile_entries(target(), chunks) / Marked::kGrain)});
}
void store_row(const Inputs& inputs, const Value& row, const Value& sum) {
  store_scaled(inputs, inputs.array("y").select({&row, 1}), 0, sum);
}

class EntryTile {
 public:
  EntryTile(int chunks, const Inputs& inputs, const Value& tile)
      : chunks_(chunks), inputs_(inputs), tile_(tile) {}

  void trace() {
    std::vector<Value> marks;
    marks.reserve(chunks_);
    for (int i = 0; i < chunks_; ++i)
      marks.push_back(inputs_.array("columns").load({place(i)}, kEntryLanes, {.aligned = true}));
    const Value count = inputs_.scalar("count");
    std::vector<Variable> values(chunks_, Variable(constant({dtype_, kEntryLanes}, 0)));
    const auto load_values = [&](bool whole) {
      for (int i = 0; i < chunks_; ++i) {
        const Access access =
            whole ? Access{.aligned = true}
                  : Access{.when = place(i) + iota(DType::i32, kEntryLanes) < count};
        const Value slots = inputs_.has("slots")
                                ? inputs_.array("slots").load({place(i)}, kEntryLanes, access)
                                : place(i);
        values[i] = cast(inputs_.array("values").load({slots}, kEntryLanes, access), dtype_);
      }
    };
    if_((tile_ + 1) * tile_entries(target(), chunks_) <= count, [&] { load_values(true); },
        [&] { load_values(false); });
    // What lies past the last entry goes into a sum that no row takes.
    std::vector<Value> terms;
    terms.reserve(chunks_);
    for (int i = 0; i < chunks_; ++i)
      terms.push_back(
          values[i] *
          cast(inputs_.array("x").load({marks[i] & std::numeric_limits<std::int32_t>::max(), 0}),
               dtype_));
    for (int i = 0; i < chunks_; ++i) sum_chunk(terms[i], marks[i] < 0);
    inputs_.array("edges").store({1, tile_}, carry_, {.when = lane_index() == 0});
  }

 private:
  Value place(int chunk) const {
    return ((tile_ * chunks_ + chunk) * target().subgroup_size + lane_index()) * kEntryLanes;
  }

  void sum_chunk(const Value& terms, const Value& ends) {
    const Value below = (constant(lanes_where(true).dtype(), 1) << lane_index()) - 1;
    Variable enders = constant(below.dtype(), 0);
    Variable rank = rank_;
    Variable tail = select(lane_index() == 0, carry_, 0);
    for (int j = 0; j < kEntryLanes; ++j) {
      const Value lanes = lanes_where(lane(ends, j));
      enders |= lanes;
      rank += cast(popcount(lanes & below), DType::i32);
      rank_ += cast(popcount(lanes), DType::i32);
      tail = select(lane(ends, j), 0, tail + lane(terms, j));
    }
    // Each thread sums the tails back to the nearest in which a row ends.
    const Value reach = lane_index() - highest_lane((enders & below << 1) | 1);
    for (int step = 1; step < target().subgroup_size; step *= 2)
      tail += select(step <= reach, shuffle(tail, lane_index() - step), 0);
    Variable sum = select(lane_index() == 0, carry_, shuffle(tail, lane_index() - 1));
    carry_ = shuffle(tail, target().subgroup_size - 1);
    for (int j = 0; j < kEntryLanes; ++j) {
      sum += lane(terms, j);
      if_(lane(ends, j), [&] {
        if_(
            rank == first_rank_, [&] { inputs_.array("edges").store({0, tile_}, sum); },
            [&] { store_row(inputs_, row_of(inputs_, rank), sum); });
        rank += 1;
        sum = 0;
      });
    }
  }

  int chunks_;
  const Inputs& inputs_;
  Value tile_;
  const DType dtype_ = inputs_.array("edges").dtype();
  const Value first_rank_ = ended_before(inputs_, chunks_, tile_);
  Variable rank_ = first_rank_;  // The rows that have ended.
  Variable carry_ = constant(dtype_, 0);
};

void trace_entry_tiles(const int& chunks, const Inputs& inputs) {
  release_next();
  await_previous();
  const Value tile = block_index() * (block_size() / target().subgroup_size) + subgroup_index();
  if_(tile < inputs.scalar("tiles"), [&] { EntryTile(chunks, inputs, tile).trace(); });
}

/// A thread takes a tile's first row, and a row that may be empty.
void trace_first_rows(const int& chunks, const Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array edges = inputs.array("edges");
  const libs::Array offsets = inputs.array("offsets");
  const Value own = cast(global_index(), DType::i32);
  const Value tiles = inputs.scalar("tiles");
  const Value rank = ended_before(inputs, chunks, min(own, tiles));
  const Value has_row = ended_before(inputs, chunks, min(own + 1, tiles)) > rank;
  Variable first = own;
  Variable sum = constant(edges.dtype(), 0);
  if_(has_row, [&] {
    first = offsets.load({row_of(inputs, rank)}) / tile_entries(target(), chunks);
    sum = edges.load({0, own});
  });
  const Value is_long = own - first > kMostOwnTails;
  for (const Value tile : range(select(is_long, own, first), own)) sum += edges.load({1, tile});
  Variable waiting = lanes_where(is_long);
  while_([&] { return waiting != 0; },
         [&] {
           const Value helped = highest_lane(waiting);
           const Value begin = shuffle(first, helped);
           Variable part = constant(edges.dtype(), 0);
           for (const Value tile :
                range(begin + lane_index(), shuffle(own, helped), target().subgroup_size).unroll(4))
             part += edges.load({1, tile});
           sum += select(lane_index() == helped, subgroup_reduce(part), 0);
           waiting ^= constant(waiting.dtype(), 1) << helped;
         });
  if_(has_row, [&] { store_row(inputs, row_of(inputs, rank), sum); });
  if (!inputs.has("filled")) return;
  if_(own < inputs.scalar("rows"), [&] {
    if_(offsets.load({own}) == offsets.load({own + 1}),
        [&] { store_row(inputs, own, constant(edges.dtype(), 0)); });
  });
}

}  // namespace

void multiply_by_entries(const Stream& stream, const Product& product, int chunks) {
  static libs::Family<int> walk("spmv", trace_entry_tiles);
  static libs::Family<int> finish("spmv_first_rows", trace_first_rows);
  const Target& target = stream.device().target();
  const Marked& marked = Structure::marked(stream, product.pattern);
  const std::int64_t count = Structure::compressed(stream, product.pattern).columns.size(0);
  const std::int64_t tiles = ceil_div(count, tile_entries(target, chunks));
  const std::int64_t rows = product.y.size(0);
  const bool has_gaps = marked.rows.size(0) < rows;
  libs::Arguments arguments = product.arguments(stream);
  arguments.in("columns", marked.columns)
      .in("ended", marked.ended)
      .in("filled", has_gaps ? marked.rows : View());
  // For each tile, the sums before its first row's end and after its last one's.
  arguments.out("edges", libs::scratch(stream, libs::wide_dtype(product.y.dtype()), {2, tiles}));
  arguments.count("count", count).count("tiles", tiles).count("rows", rows);
  walk.launch(stream, chunks, {.block = kEntryThreads, .resident_blocks = 1},
              {.threads = tiles * target.subgroup_size}, arguments);
  finish.launch(stream, chunks, {.block = kEntryThreads},
                {.threads = std::max(tiles, has_gaps ? rows : 0)}, arguments);
}

}  // namespace heddle::sparse
