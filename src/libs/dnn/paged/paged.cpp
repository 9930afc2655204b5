// Checks attention calls, chooses their schedule, and finds keys in their pages.
#include <bit>
#include <cmath>

#include <heddle/runtime/autotune.h>

#include "base/fail.h"
#include "base/math.h"
#include "libs/blocks.h"
#include "libs/checks.h"
#include "libs/dnn/paged/problem.h"
#include "libs/schedule.h"

namespace heddle::dnn {

using namespace kernel;
using libs::kAny;
using paged::Problem;
using paged::Sequence;

namespace {

constexpr std::int64_t kLargestLatent = 576;
constexpr std::int64_t kLargestLatentValue = 512;
constexpr std::int64_t kLargestPage = 1 << 16;
// Leaves room to step past the last key in 32 bits.
constexpr std::int64_t kMostPositions = 1LL << 30;

void check_keys(const libs::Checks& check, std::string_view operation, const PagedKeys& keys,
                std::int64_t queries) {
  check.floats("the cache", keys.cache, {kAny, kAny, kAny, kAny});
  check.array("the page table", keys.page_table, {kAny, kAny}, {DType::i32});
  check.array("the sequences", keys.sequences, {queries}, {DType::i32});
  check.array("the positions", keys.positions, {queries}, {DType::i32});
  const std::int64_t page_size = keys.cache.size(2);
  HEDDLE_REQUIRE(is_power_of_two(page_size) && page_size <= kLargestPage,
                 "{}: the page size {} is not a power of two up to {}", operation, page_size,
                 kLargestPage);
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

/// A block takes one query. It checks only the pages that the query before, of its sequence, has
/// not.
void trace_validation(const SlotsConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Value query = block_index();
  const Sequence sequence(inputs, query, config.page_size);
  const Value row = inputs.array("sequences").load({query});
  assert_(sequence.valid() | (thread_index() > 0),
          "paged attention: query {} is at position {} of sequence {}, but the page table has {} "
          "sequences of {} positions",
          query, inputs.array("positions").load({query}), row, inputs.scalar("sequence_count"),
          inputs.scalar("capacity"));
  const Value before = max(query - 1, 0);
  const Sequence earlier(inputs, before, config.page_size);
  const Value follows = (query > 0) & (inputs.array("sequences").load({before}) == row) &
                        (earlier.start() <= sequence.start());
  const Value start =
      max(sequence.start(), select(follows, earlier.length(), 0)) & -config.page_size;
  for (const Value key : range(start + thread_index() * config.page_size, sequence.length(),
                               block_size() * config.page_size)
                             .unroll(4)) {
    const Value page = sequence.page(key, true);
    assert_(sequence.holds(page),
            "paged attention: entry {} of sequence {} in the page table is {}, but the cache has "
            "{} pages",
            key / config.page_size, row, page, inputs.scalar("page_count"));
  }
}

void validate(const Stream& stream, const Problem& problem) {
  static libs::Family<SlotsConfig> family("paged_validate", trace_validation);
  libs::Arguments arguments;
  Sequence::bind(arguments, problem.keys, problem.options.window);
  const bool is_long = problem.keys.page_table.size(1) > 1024;
  const int threads = std::min(is_long ? 1024 : 64, stream.device().target().max_block_threads);
  family.launch(stream, {problem.page_size()}, {.block = threads, .resident_blocks = 1},
                {.blocks = problem.queries.size(0)}, arguments);
}

/// The candidates cut long contexts into fewer or more parts.
void run_tuned(const Stream& stream, const Problem& problem) {
  const Schedule schedule = problem.options.schedule;
  constexpr int kRevision = 1;
  static constexpr std::array kPartsScales{1.0, 0.5, 2.0};
  static const autotune::Operation operation(
      "paged_attention",
      {{"default", kRevision}, {"fewer_parts", kRevision}, {"more_parts", kRevision}});
  const bool serial = stream.device().target().has(Feature::serial_blocks);
  const auto run = schedule != Schedule::plain ? paged::run_general
                   : serial                    ? paged::run_cpu
                                               : paged::run_plain;
  constexpr std::int64_t kShortestCut = 2048;
  if (!operation.active() || problem.reach() < kShortestCut) return run(stream, problem, 1);
  const autotune::Call call{.operands = {{problem.out, autotune::Use::write},
                                         {problem.queries},
                                         {problem.keys.cache},
                                         {problem.keys.page_table}},
                            .attributes = {static_cast<int>(schedule), problem.reach()}};
  operation.run(stream, call, [&](const autotune::Launch& launch) {
    Problem moved = problem;
    moved.out = launch.view(0);
    run(stream, moved, kPartsScales.at(launch.candidate));
  });
}

/// Checks what the two forms share, and runs.
void attend(const char* name, const Stream& stream, const Problem& problem) {
  const auto& [out, queries, keys, options, latent] = problem;
  const libs::Checks check(name, stream);
  check.writable("the output", out,
                 {&queries, &keys.cache, &keys.page_table, &keys.sequences, &keys.positions});
  HEDDLE_REQUIRE(problem.head_size() <= 1 || keys.cache.stride(3) == 1,
                 "{}: the cache's last stride must be 1, not {}", name, keys.cache.stride(3));
  HEDDLE_REQUIRE(options.window.value_or(1) >= 1, "{}: the window is {}, and must be at least 1",
                 name, options.window.value_or(1));
  const Target& target = stream.device().target();
  const bool is_empty = element_count(out.shape()) == 0;
  Schedule schedule =
      libs::choose_schedule(name, target, options.schedule, [&](Schedule candidate) -> std::string {
        if (is_empty) return "";
        return (candidate == Schedule::hopper ? paged::hopper_objection : paged::general_objection)(
            target, problem);
      });
  if (is_empty) return;
  if (options.schedule == Schedule::automatic && paged::is_bound_by_latency(target, problem))
    schedule = Schedule::plain;
  if (options.schedule == Schedule::automatic && schedule == Schedule::hopper &&
      !paged::fills_warpgroups(problem))
    schedule = Schedule::general;
  if (options.validate) validate(stream, problem);
  Problem chosen = problem;
  chosen.options.schedule = schedule;
  run_tuned(stream, chosen);
}

}  // namespace

void Sequence::bind(libs::Arguments& arguments, const PagedKeys& keys,
                    std::optional<std::int64_t> window) {
  if (window) arguments.scalar("window", DType::i32, std::min(*window, kMostPositions));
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
      length_(select(valid_, max(position_ + 1, 0), 0)),
      start_(inputs.has("window") ? max(length_ - inputs.scalar("window"), 0) : Value(0)) {}

Value Sequence::page(const Value& key, const Operand<>& when) const {
  return table_.load({row_, key >> page_shift_}, 1, {.when = when});
}

std::int64_t Problem::reach() const {
  return std::min(keys.page_table.size(1) * page_size(), options.window.value_or(kMostPositions));
}

void Problem::bind(libs::Arguments& arguments) const {
  arguments.in("queries", queries).in("cache", keys.cache);
  arguments.scalar("scale", DType::f32,
                   options.scale.value_or(1 / std::sqrt(static_cast<float>(head_size()))));
  arguments.scalar("heads", DType::i32, queries.size(1))
      .scalar("key_heads", DType::i32, key_heads());
  arguments.scalar("to_values", DType::i32, latent ? 0 : key_heads());
  Sequence::bind(arguments, keys, options.window);
}

void paged_attention(const Stream& stream, const View& out, const View& queries,
                     const PagedKeys& keys, const PagedOptions& options) {
  const char* name = "paged_attention";
  const libs::Checks check(name, stream);
  check.floats("the queries", queries, {kAny, kAny, kAny});
  const Shape& shape = queries.shape();
  check.floats("the output", out, shape);
  check_keys(check, name, keys, shape[0]);
  check.floats("the cache", keys.cache, {kAny, kAny, kAny, shape[2]});
  const std::int64_t cached = keys.cache.size(1);
  HEDDLE_REQUIRE(cached > 0 && cached % 2 == 0 && shape[1] % (cached / 2) == 0,
                 "{}: {} query heads cannot share a cache of {} heads, half keys and half values",
                 name, shape[1], cached);
  HEDDLE_REQUIRE(shape[2] <= kLargestHead, "{}: the head size {} is past the limit of {}", name,
                 shape[2], kLargestHead);
  attend(name, stream, {out, queries, keys, options});
}

void latent_attention(const Stream& stream, const View& out, const View& queries,
                      const PagedKeys& keys, const PagedOptions& options) {
  const char* name = "latent_attention";
  const libs::Checks check(name, stream);
  check.floats("the queries", queries, {kAny, kAny, kAny});
  const Shape& shape = queries.shape();
  check.floats("the output", out, {shape[0], shape[1], kAny});
  check_keys(check, name, keys, shape[0]);
  check.floats("the cache", keys.cache, {kAny, 1, kAny, shape[2]});
  HEDDLE_REQUIRE(
      shape[2] <= kLargestLatent && out.size(2) <= std::min(shape[2], kLargestLatentValue),
      "{}: latents of {} with values of {} are not at most {} and {}, the values no longer", name,
      shape[2], out.size(2), kLargestLatent, kLargestLatentValue);
  attend(name, stream, {out, queries, keys, options, true});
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
