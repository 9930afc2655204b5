#include "libs/prim/places.h"

#include <fmt/format.h>

#include <bit>

namespace heddle::prim {

using namespace kernel;

void Places::bind(libs::Arguments& arguments, const View& table, const Lookup& lookup) {
  for (int axis = 0; axis < std::ssize(lookup.indices); ++axis) {
    const View& index = lookup.indices[axis];
    arguments.in("index", libs::memory_as(index, index.dtype()))
        .size("index_limit", table.size(axis))
        .size("index_stride", table.stride(axis));
  }
  arguments.flag("wraps", lookup.wraps);
}

Places::Places(const libs::Inputs& inputs)
    : indices_(inputs.arrays("index")),
      sizes_(inputs.scalars("index_limit")),
      strides_(inputs.scalars("index_stride")),
      wraps_(inputs.has("wraps")) {}

Places::Place Places::find(std::span<const Value> offsets, std::string_view operation) const {
  std::vector<Place> steps{{offsets[kTable], constant(DType::boolean, true)}};
  for (std::size_t i = 0; i < indices_.size(); ++i) {
    const Value given = cast(indices_[i].load({offsets[kFirstIndex + i]}), DType::i64);
    const Value index = wraps_ ? select(given < 0, given + sizes_[i], given) : given;
    const Value inside = (index >= 0) & (index < sizes_[i]);
    if (!operation.empty()) {
      assert_(inside, fmt::format("{}: the index {{}} is outside an axis of size {{}}", operation),
              given, sizes_[i]);
    }
    steps.push_back({steps.back().offset + index * strides_[i], steps.back().exists & inside});
  }
  return steps.back();
}

namespace {

constexpr int kPlaceThreads = 256;
// 2^64 over the golden ratio, which spreads evenly spaced offsets over the cells.
constexpr std::uint64_t kHashFactor = 0x9e3779b97f4a7c15;

void trace_clear(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const auto votes = inputs.array("votes").memory();
  votes.store(global_index(), 0, {.when = global_index() < votes.size()});
}

/// The votes are a mark for each position, and then a hash table of the elements that are named.
/// A cell holds one more than the last position known to name its element. Each `atomic_max` there
/// beats exactly one position, and marks it.
void trace_elect(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const Places places(inputs);
  const auto votes = inputs.array("votes").memory();
  const Value count = inputs.scalar("count");
  const auto place_of = [&](const Value& candidate) {
    return places.find(libs::offsets_at(inputs, "loops", places.strands(), candidate - 1));
  };
  return_if(global_index() >= count);
  const Value me = cast(global_index() + 1, votes.dtype());
  const Places::Place mine = place_of(me);
  const Value bits = inputs.scalar("cell_bits");
  Variable cell = cast(cast(mine.offset, DType::u64) * kHashFactor >> (64 - bits), DType::i64);
  Variable searching = mine.exists;
  while_([&] { return Value(searching); },
         [&] {
           const Value holder = votes.atomic_compare_exchange(count + cell, 0, me);
           searching = holder != 0;
           if_(searching, [&] {
             searching = place_of(holder).offset != mine.offset;
             if_(!searching, [&] {
               const Value rival = votes.atomic_max(count + cell, me);
               votes.store(min(rival, me) - 1, 1);
             });
           });
           cell = (cell + 1) & (votes.size() - count - 1);
         });
}

}  // namespace

View find_losers(const Stream& stream, const libs::Nest& nest, const View& table,
                 const Lookup& lookup) {
  static libs::Family<> clear("scatter_clear", trace_clear);
  static libs::Family<> elect("scatter_elect", trace_elect);
  const std::int64_t count = nest.count();
  // At most half of the cells are taken, so a search is short.
  const int cell_bits = std::bit_width(static_cast<std::uint64_t>(2 * count - 1));
  const std::int64_t length = count + (std::int64_t{1} << cell_bits);
  const View votes(stream.allocate(libs::counter_for(count), length), {length});
  libs::Arguments arguments;
  arguments.out("votes", votes);
  clear.launch(stream, {}, {.block = kPlaceThreads}, {.threads = length}, arguments);
  arguments.size("count", count).scalar("cell_bits", DType::i32, cell_bits);
  nest.bind(arguments, "loops");
  Places::bind(arguments, table, lookup);
  elect.launch(stream, {}, {.block = kPlaceThreads}, {.threads = count}, arguments);
  return votes.narrow(0, 0, count);
}

}  // namespace heddle::prim
