// Checks attention calls, chooses their schedule, and finds keys in their pages.
#include <bit>

#include "base/fail.h"
#include "base/math.h"
#include "libs/blocks.h"
#include "libs/checks.h"
#include "libs/dnn/attention_problem.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr std::int64_t kAny = libs::Checks::kAny;
constexpr std::int64_t kLargestHead = 256;
// Leaves room to step past the last key in 32 bits.
constexpr std::int64_t kMostPositions = 1LL << 30;

void check_keys(const libs::Checks& check, std::string_view operation, const PagedKeys& keys,
                std::int64_t queries) {
  check.floats("the cache", keys.cache, {kAny, kAny, kAny, kAny});
  check.array("the page table", keys.page_table, {kAny, kAny}, {DType::i32});
  check.array("the sequences", keys.sequences, {queries}, {DType::i32});
  check.array("the positions", keys.positions, {queries}, {DType::i32});
  const std::int64_t page_size = keys.cache.size(2);
  HEDDLE_REQUIRE(is_power_of_two(page_size), "{}: the page size {} is not a power of two",
                 operation, page_size);
  HEDDLE_REQUIRE(std::max({keys.page_table.size(1), keys.cache.size(0), std::int64_t{1}}) <=
                     kMostPositions / page_size,
                 "{}: a sequence or a cache has at most 2^30 positions", operation);
}

struct SlotsConfig {
  int page_size;
  friend bool operator==(const SlotsConfig&, const SlotsConfig&) = default;
};

void trace_slots(const SlotsConfig& config, const libs::Inputs& inputs) {
  libs::Cells::each(inputs, [&](const Value& /*row*/, const Value& query) {
    const Sequence sequence(inputs, query, config.page_size);
    const Value last = sequence.length() - 1;
    const Value page = sequence.page(last, last >= 0);
    const Value slot = page * config.page_size + (last & (config.page_size - 1));
    inputs.array("slots").store({query}, select((last >= 0) & sequence.holds(page), slot, -1));
  });
}

}  // namespace

void Sequence::bind(libs::Arguments& arguments, const PagedKeys& keys) {
  arguments.in("page_table", keys.page_table)
      .in("sequences", keys.sequences)
      .in("positions", keys.positions);
  arguments.size("sequence_count", keys.page_table.size(0))
      .scalar("page_count", DType::i32, keys.cache.size(0));
  arguments.scalar("capacity", DType::i32, keys.page_table.size(1) * keys.cache.size(2));
}

Sequence::Sequence(const libs::Inputs& inputs, const Value& query, int page_size)
    : table_(inputs.array("page_table")),
      page_shift_(std::countr_zero(static_cast<unsigned>(page_size))),
      page_count_(inputs.scalar("page_count")),
      row_(inputs.array("sequences").load({query})),
      position_(inputs.array("positions").load({query})),
      valid_((position_ < 0) | ((row_ >= 0) & (row_ < inputs.scalar("sequence_count")) &
                                (position_ < inputs.scalar("capacity")))),
      length_(select(valid_, max(position_ + 1, 0), 0)) {}

Value Sequence::page(const Value& key, const Operand<>& when) const {
  return table_.load({row_, key >> page_shift_}, 1, {.when = when});
}

void AttentionProblem::bind(libs::Arguments& arguments) const {
  arguments.out("out", out)
      .in("queries", queries)
      .in("cache", keys.cache)
      .scalar("scale", DType::f32, scale);
  arguments.scalar("heads", DType::i32, queries.size(1))
      .scalar("key_heads", DType::i32, keys.cache.size(1) / 2);
  Sequence::bind(arguments, keys);
}

void paged_attention(const Stream& stream, const View& out, const View& queries,
                     const PagedKeys& keys, float scale) {
  const libs::Checks check("paged_attention", stream);
  check.floats("the queries", queries, {kAny, kAny, kAny});
  const Shape& shape = queries.shape();
  check.floats("the output", out, {shape[0], shape[1], shape[2]});
  check_keys(check, "paged_attention", keys, shape[0]);
  check.floats("the cache", keys.cache, {kAny, kAny, kAny, shape[2]});
  check.writable("the output", out,
                 {&queries, &keys.cache, &keys.page_table, &keys.sequences, &keys.positions});
  const std::int64_t cached = keys.cache.size(1);
  HEDDLE_REQUIRE(
      cached > 0 && cached % 2 == 0 && shape[1] % (cached / 2) == 0,
      "paged_attention: {} query heads cannot share a cache of {} heads, half keys and half values",
      shape[1], cached);
  HEDDLE_REQUIRE(shape[2] <= kLargestHead,
                 "paged_attention: the head size {} is past the limit of {}", shape[2],
                 kLargestHead);
  HEDDLE_REQUIRE(shape[2] <= 1 || keys.cache.stride(3) == 1,
                 "paged_attention: the cache's last stride must be 1, not {}",
                 keys.cache.stride(3));
  if (element_count(shape) == 0) return;
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  (serial ? attention_cpu : attention_gpu)(stream, {out, queries, keys, scale});
}

void cache_slots(const Stream& stream, const View& slots, const PagedKeys& keys) {
  const libs::Checks check("cache_slots", stream);
  check.array("the slots", slots, {kAny}, {DType::i32});
  check_keys(check, "cache_slots", keys, slots.size(0));
  check.writable("the slots", slots, {&keys.page_table, &keys.sequences, &keys.positions});
  static libs::Family<SlotsConfig> family("cache_slots", trace_slots);
  libs::Arguments arguments;
  Sequence::bind(arguments.out("slots", slots), keys);
  const LaunchOptions size = libs::Cells::bind(arguments, 1, slots.size(0));
  family.launch(stream, {static_cast<int>(keys.cache.size(2))}, {}, size, arguments);
}

}  // namespace heddle::dnn
