// Paged attention on `mma`, or for long prompts on Hopper, on `wgmma`.
//
// The rows of a block are the heads that share their keys, for a run of neighbouring queries of one
// sequence. So decoding reads each key once, and prefill once for a tile of queries. Pages come
// through a ring of stages by asynchronous copies, with zeros in place of unused slots.
#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/math.h"
#include "libs/dnn/paged/problem.h"
#include "libs/dnn/softmax.h"
#include "libs/nest.h"
#include "libs/pack.h"

namespace heddle::dnn::paged {

using namespace kernel;
using libs::kWarp;
using libs::kWarpRows;

namespace {

struct GeneralConfig {
  // These two are padded.
  int head_size;
  int value_size;
  int page_size;
  int row_warps;
  int value_warps;  // Subgroups that share their rows, each for a part of the values.
  int heads;        // Of one query, in a block.
  int queries;      // The most in a block.
  int keys;         // In a stage.
  int stages;
  bool latent;
  bool by_warpgroups = false;

  int rows() const { return row_warps * kWarpRows; }
  int threads() const { return row_warps * value_warps * kWarp; }
  int shared_bytes() const {
    return 2 * (rows() * head_size + stages * keys * (head_size + (latent ? 0 : value_size)));
  }
  friend bool operator==(const GeneralConfig&, const GeneralConfig&) = default;
};

Value across_subgroup(const Value& own, Combine how) {
  return shuffle(subgroup_reduce(own, how), 0);
}

class PagedTile {
 public:
  /// `place` is a run's head of keys, and which of its query heads.
  PagedTile(const GeneralConfig& config, const libs::Inputs& inputs, const Value& first_query,
            const Value& queries, const Value& key_head, const Value& chunk)
      : config_(config),
        inputs_(inputs),
        first_query_(first_query),
        queries_(queries),
        key_head_(key_head),
        chunk_(chunk) {}

  void trace() const {
    const Accumulator sums(config_.value_size / config_.value_warps);
    RunningSoftmax softmax(exponent());
    const std::array rows{seen_by(0), seen_by(1)};
    const Span seen_by_all{across_subgroup(max(rows[0].begin, rows[1].begin), Combine::max),
                           across_subgroup(min(rows[0].end, rows[1].end), Combine::min)};
    const Value first = keys_[0] / config_.keys * config_.keys;
    const int ahead = (config_.stages - 1) * config_.keys;
    fetch_queries();
    std::vector<Value> first_pages;
    for (int key = 0; key <= ahead; key += config_.keys)
      first_pages.push_back(look_up(first + key));
    for (int stage = 0; stage + 1 < config_.stages; ++stage)
      fetch(stage, first + stage * config_.keys, first_pages[stage]);
    Variable pages = first_pages.back();
    Variable reading = 0;
    Variable writing = config_.stages - 1;
    for (const Value key :
         range(first, select(keys_[0] < keys_[1], keys_[1], first), config_.keys).unroll(1)) {
      copy_wait(config_.stages - 2);
      if (config_.by_warpgroups) fence_async();
      barrier();
      fetch(writing, key + ahead, pages);
      pages = look_up(key + ahead + config_.keys);
      // In a mixed batch, a query that decodes leaves most subgroups without rows.
      if_((config_.by_warpgroups ? own_row_ & -64 : own_row_) < queries_ * config_.heads, [&] {
        const Accumulator scores(config_.keys);
        score(scores, k_.stage(reading));
        for (int i = 0; i < scores.size() && inputs_.has("huge"); ++i)
          scores.set(i, scores.get(i) * inputs_.scalar("scale"));
        mask_unseen(scores, key, seen_by_all, [&](int half) { return seen_by(half); });
        scale_rows(sums, softmax.step(scores));
        weigh(sums, scores, v_.stage(reading));
      });
      writing = reading;
      reading = select(reading == config_.stages - 1, 0, reading + 1);
    }
    copy_wait();
    store(sums, softmax.finish(), find_first_bad_key());
  }

 private:
  struct Row {
    Value query;
    Value head;
    Value exists;
  };

  void score(const Accumulator& scores, const SharedTile& keys) const {
    if (!config_.by_warpgroups) return multiply_rows({scores}, q_, own_row_, keys);
    scores.fence();
    scores.wgmma(q_.rows(own_row_ & -64, 64), keys, false);
    Accumulator::commit();
    scores.wait(0);
  }

  void weigh(const Accumulator& sums, const Registers& weights, const SharedTile& values) const {
    if (!config_.by_warpgroups) return add_weighted({sums}, {weights}, values, own_column_);
    const std::vector<Value> operands = as_operands(weights, dtype_);
    sums.fence();
    sums.wgmma(operands, values, true, true);
    Accumulator::commit();
    sums.wait(0);
  }

  Row row_at(const Value& row) const {
    const Value member = chunk_ * config_.heads + row % config_.heads;
    const Value query = row / config_.heads;
    return {first_query_ + min(query, queries_ - 1), key_head_ * group_ + member,
            (query < queries_) & (member < group_)};
  }
  Row own_row(int half) const { return row_at(own_row_ + libs::fragment_row(2 * half)); }
  Sequence sequence_of(const Value& query) const { return {inputs_, query, config_.page_size}; }

  Exponent exponent() const {
    if (inputs_.has("huge")) return {Value(kLog2E), true};
    return {inputs_.scalar("scale") * kLog2E};
  }

  /// This block's share of what any of its queries sees.
  std::array<Value, 2> find_keys() const {
    Variable begin = std::numeric_limits<int>::max();
    Variable end = 0;
    for (int first = 0; first < config_.queries; first += kWarp) {
      const Sequence sequence = sequence_of(first_query_ + min(first + lane_index(), queries_ - 1));
      begin = select(sequence.length() > 0, min(begin, sequence.start()), begin);
      end = max(end, sequence.length());
    }
    const Value last = across_subgroup(end, Combine::max);
    return parts_.share(min(across_subgroup(begin, Combine::min), last), last, config_.keys);
  }

  Span seen_by(int half) const {
    const Sequence sequence = sequence_of(own_row(half).query);
    return {sequence.start(), sequence.length()};
  }

  Value in_head(const Value& column) const {
    return inputs_.has("head_size") ? cast(column, DType::i32) < inputs_.scalar("head_size")
                                    : Value(true);
  }

  void fetch_queries() const {
    const libs::Array queries = inputs_.array("queries");
    libs::copy_tile(q_, queries.memory(), [&](const Value& place, const Value& column) {
      const Row row = row_at(place);
      return libs::Piece{queries.index({row.query, row.head, column}),
                         row.exists & in_head(column)};
    });
  }

  /// Lane `i` gives the page of a stage's `i`th, or every lane that of its only one. A page that no
  /// query reaches is -1.
  Value look_up(const Value& first) const {
    const Value key =
        first + (config_.keys > config_.page_size ? lane_index() * config_.page_size : Value(0));
    const Value wanted =
        (key < min(keys_[1], first + config_.keys)) & ((key | (config_.page_size - 1)) >= keys_[0]);
    return select(wanted, sequence_.page(key, wanted), -1);
  }

  void fetch(const Value& stage, const Value& first, const Value& pages) const {
    const libs::Array cache = inputs_.array("cache");
    const auto copy = [&](const SharedTile& tile, const Value& head) {
      libs::copy_tile(
          tile.stage(stage), cache.memory(), [&](const Value& row, const Value& column) {
            const bool several = config_.keys > config_.page_size;
            const Value page = several ? shuffle(pages, row / config_.page_size) : pages;
            const Value start =
                cache.index({page, head, several ? Value(0) : first & (config_.page_size - 1), 0});
            const Value valid =
                sequence_.holds(page) & (row >= keys_[0] - first) & (row < keys_[1] - first);
            return libs::Piece{start + ((row & (config_.page_size - 1)) * cache.stride(2) + column),
                               valid & in_head(column)};
          });
    };
    copy(k_, key_head_);
    if (!config_.latent) copy(v_, key_head_ + inputs_.scalar("to_values"));
    copy_commit();
  }

  Value find_first_bad_key() const {
    Variable first = std::numeric_limits<int>::max();
    const Value start = (keys_[0] & -config_.page_size) + lane_index() * config_.page_size;
    for (const Value key :
         range(start, select(keys_[0] < keys_[1], keys_[1], 0), kWarp * config_.page_size))
      first = select(sequence_.holds(sequence_.page(key, true)), first, min(first, key));
    return subgroup_reduce(first, Combine::min);
  }

  void store(const Registers& sums, const RunningSoftmax::Result& result,
             const Value& first_bad) const {
    for (int half = 0; half < 2; ++half) {
      const Row row = own_row(half);
      const Sequence sequence = sequence_of(row.query);
      const Value bad = (!sequence.valid()) | (first_bad < sequence.length());
      const auto& [peak, rest] = result.log_total.at(half);
      parts_.store_log_total(row.query, row.head, peak + rest,
                             row.exists & (own_column_ + Accumulator::column(0) == 0));
      for (int i = 2 * half; i < sums.size(); i += 4) {
        const Value column = own_column_ + Accumulator::column(i);
        parts_.store(
            row.query, row.head, column, select(bad, kNan, result.apply(sums, i)),
            {.when = row.exists & (column < inputs_.scalar("value_size")), .aligned = true});
      }
    }
  }

  const GeneralConfig& config_;
  const libs::Inputs& inputs_;
  const Value first_query_;
  const Value queries_;
  const Value key_head_;
  const Value chunk_;
  const Parts parts_{inputs_};
  const Value group_ = inputs_.scalar("heads") / inputs_.scalar("key_heads");
  const Sequence sequence_ = sequence_of(first_query_);
  const std::array<Value, 2> keys_ = find_keys();
  const Value own_row_ = subgroup_index() % config_.row_warps * kWarpRows;
  const Value own_column_ =
      config_.value_warps == 1
          ? Value(0)
          : subgroup_index() / config_.row_warps * (config_.value_size / config_.value_warps);
  const DType dtype_ = inputs_.array("cache").dtype();
  const SharedTile q_{{dtype_, config_.rows(), config_.head_size}};
  const SharedTile k_{{dtype_, config_.keys, config_.head_size}, config_.stages};
  const SharedTile v_ =
      config_.latent ? k_ : SharedTile({dtype_, config_.keys, config_.value_size}, config_.stages);
};

void trace_general(const GeneralConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const std::vector<Value> place = libs::coordinates_at(inputs.scalars("grid"), block_index());
  if (!inputs.has("runs"))
    return PagedTile(config, inputs, place[0], 1, place[1], place[2]).trace();
  const libs::Array runs = inputs.array("runs");
  const Value count = runs.load({0});
  // Late queries have the most keys, and go first.
  for (const Value turn : range(place[0], count, inputs.scalars("grid")[0]).unroll(1)) {
    const Value first = runs.load({count - turn});
    PagedTile(config, inputs, first, runs.load({count - turn + 1}) - first, place[1], place[2])
        .trace();
    barrier();
  }
}

/// One block lists the runs: their count, each one's first query, and the end of the last. A run
/// ends with its sequence, and at each multiple of the longest. Its positions are consecutive, so
/// that each key between its first and its last is seen by one of them; or they are all negative.
void trace_runs(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const libs::Array sequences = inputs.array("sequences");
  const libs::Array positions = inputs.array("positions");
  const libs::Array runs = inputs.array("runs");
  const Value queries = inputs.scalar("queries");
  Variable count = 0;
  for (const Value first : range(0, queries, block_size())) {
    const Value query = min(first + thread_index(), queries - 1);
    const Value before = max(query - 1, 0);
    const Value position = max(positions.load({query}), -1);
    const Value earlier = max(positions.load({before}), -1);
    const Value changes = (sequences.load({query}) != sequences.load({before})) |
                          (position != select(earlier < 0, -1, earlier + 1));
    const Value starts =
        (first + thread_index() < queries) & (changes | (query % inputs.scalar("longest") == 0));
    const Scan<Dynamic> places = block_scan(cast(starts, DType::i32));
    runs.store({count + places.inclusive}, query, {.when = starts});
    count += places.total;
  }
  if_(thread_index() == 0, [&] {
    runs.store({0}, count);
    runs.store({count + 1}, queries);
  });
}

View list_runs(const Stream& stream, const PagedKeys& keys, int longest) {
  const View& sequences = keys.sequences;
  static libs::Family<> family("paged_runs", trace_runs);
  const View runs = libs::scratch(stream, DType::i32, {sequences.size(0) + 2});
  libs::Arguments arguments;
  arguments.out("runs", runs).in("sequences", sequences).in("positions", keys.positions);
  arguments.scalar("queries", DType::i32, sequences.size(0)).scalar("longest", DType::i32, longest);
  family.launch(stream, {}, {.block = 1024}, {.blocks = 1}, arguments);
  return runs;
}

std::optional<GeneralConfig> configure(const Target& target, const Problem& problem) {
  const auto head = static_cast<int>(round_up(problem.head_size(), 64));
  const auto value = static_cast<int>(round_up(problem.value_size(), 64));
  // With no more queries than sequences, each is taken to be decoding.
  const bool decodes = problem.queries.size(0) <= problem.keys.page_table.size(0);
  const std::int64_t rows = problem.group() * (decodes ? 1 : problem.queries.size(0));
  if (problem.options.schedule == Schedule::hopper) {
    // Two warpgroups halve the keys' traffic from the L2 cache, which bounds the smaller tile.
    constexpr int kWarps = 8;
    const int heads = std::min(problem.group(), kWarps * kWarpRows);
    return GeneralConfig{.head_size = head,
                         .value_size = value,
                         .page_size = problem.page_size(),
                         .row_warps = kWarps,
                         .value_warps = 1,
                         .heads = heads,
                         .queries = kWarps * kWarpRows / heads,
                         .keys = 64,
                         .stages = 4,
                         .latent = false,
                         .by_warpgroups = true};
  }
  for (int warps = rows > 32 ? 4 : rows > 16 ? 2 : 1; warps >= 1; warps /= 2) {
    const int value_warps = value <= 256 ? 1 : warps == 1 ? 4 : 2;
    const int heads = std::min(problem.group(), warps * kWarpRows);
    // A lone subgroup takes short steps, so that many blocks fit on a processor.
    const int longest = warps * value_warps == 1 ? 32 : 64;
    const int keys = head > 2 * longest ? longest / 2 : longest;
    GeneralConfig config{.head_size = head,
                         .value_size = value,
                         .page_size = problem.page_size(),
                         .row_warps = warps,
                         .value_warps = value_warps,
                         .heads = heads,
                         .queries = decodes ? 1 : warps * kWarpRows / heads,
                         .keys = std::min(keys, kWarp * std::min(problem.page_size(), 2)),
                         .stages = decodes ? 4 : 3,
                         .latent = problem.latent};
    while (config.stages > 2 &&
           config.shared_bytes() > target.shared_bytes / (problem.latent ? 1 : 2))
      --config.stages;
    if (config.shared_bytes() <= target.shared_bytes) return config;
  }
  return std::nullopt;
}

}  // namespace

std::string general_objection(const Target& target, const Problem& problem) {
  const View& cache = problem.keys.cache;
  if (size_of(cache.dtype()) != 2 || problem.queries.dtype() != cache.dtype())
    return "takes queries and a cache that both hold f16, or both bf16";
  if (!libs::has_whole_vectors(cache) || problem.value_size() % 2 != 0)
    return "takes heads of a multiple of 8, in a cache that is aligned to 16 bytes";
  return configure(target, problem) ? "" : "lacks the shared memory for heads of this size";
}

std::string hopper_objection(const Target& target, const Problem& problem) {
  if (problem.latent || problem.head_size() > 128 || problem.page_size() < 4)
    return "takes heads of up to 128, in pages of 4 or more, and no latents";
  return general_objection(target, problem);
}

bool fills_warpgroups(const Problem& problem) {
  const std::int64_t beyond_decoding = problem.queries.size(0) - problem.keys.page_table.size(0);
  return beyond_decoding * problem.group() >= 512;
}

void run_general(const Stream& stream, const Problem& given, double parts_scale) {
  static libs::Family<GeneralConfig> family("paged_general", trace_general);
  const Target& target = stream.device().target();
  Problem problem = given;
  if (!libs::has_whole_vectors(given.queries))
    problem.queries = libs::pack(stream, given.queries, given.queries.dtype());
  const GeneralConfig config = configure(target, problem).value();
  const std::int64_t queries = problem.queries.size(0);
  // A block takes several runs only where sequences are not in one piece each.
  const std::int64_t runs =
      std::min(queries, ceil_div(queries, config.queries) + problem.keys.page_table.size(0) - 1);
  const Shape grid{std::max<std::int64_t>(runs, 1), problem.key_heads(),
                   ceil_div(problem.group(), config.heads)};
  const std::int64_t resident =
      std::min(target.shared_bytes / (config.shared_bytes() + 1024), 256 / config.threads());
  const auto wanted = static_cast<std::int64_t>(
      parts_scale * static_cast<double>(std::max<std::int64_t>(resident, 1) * target.processors));
  const int parts =
      choose_parts(problem, element_count(grid), wanted, config.queries > 1 ? 1024 : 128);
  run_in_parts(stream, problem, parts, [&](libs::Arguments& arguments) {
    if (config.queries > 1) arguments.in("runs", list_runs(stream, problem.keys, config.queries));
    for (const std::int64_t size : grid) arguments.scalar("grid", DType::i32, size);
    if (problem.head_size() < config.head_size)
      arguments.scalar("head_size", DType::i32, problem.head_size());
    arguments.scalar("value_size", DType::i32, problem.value_size());
    arguments.flag("huge", !(problem.options.scale.value_or(1) > 0));
    family.launch(stream, config, {.block = config.threads(), .resident_blocks = 1},
                  {.blocks = {element_count(grid), parts}}, arguments);
  });
}

}  // namespace heddle::dnn::paged
