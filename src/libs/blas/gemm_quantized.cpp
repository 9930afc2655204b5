// Quantised weights on the tensor cores, for up to a few hundred rows.
//
// The weights are the left operand of each instruction, so that rows of `a` come in steps of 8.
// Their codes go through a ring of stages as they are, and are decoded in registers between the
// products.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/expert_rows.h"
#include "libs/blas/walk.h"
#include "libs/fragments.h"
#include "libs/pack.h"
#include "libs/schedule.h"
#include "libs/tuner.h"

namespace heddle::blas {

using namespace kernel;
using libs::kWarp;
using libs::kWarpRows;

namespace {

// The scales and zeros of this many spans are fetched at once. One stage ahead would not hide the
// latency of memory, and an asynchronous copy cannot take them at any stride.
constexpr int kTableSpans = 32;

struct Tiling {
  int warps;
  int strips;  // Of 16 columns, for each subgroup.
  int teams;   // Sets of those subgroups, which each take a part of every stage.

  int columns() const { return warps * strips * kWarpRows; }
  int threads() const { return warps * teams * kWarp; }
  friend bool operator==(const Tiling&, const Tiling&) = default;
};

struct QuantizedConfig {
  Tiling tiling;
  int rows;
  int codes;  // The u16 of a row in one stage.
  int stages;
  bool by_warpgroups;

  friend bool operator==(const QuantizedConfig&, const QuantizedConfig&) = default;
};

TileLayout top_layout(const Encoding& encoding, int columns, int depth) {
  const int bytes = depth * encoding.top_bits / 8;
  return {DType::u16, columns, bytes / 2, bytes < 32 ? 0 : bytes};
}

/// Of a group in the table.
int group_bytes(const QuantizedWeights& weights) {
  const Encoding& encoding = encoding_of(weights.format);
  if (!encoding.is_gguf()) return size_of(weights.scales.dtype()) + 1;
  return encoding.has_factors ? 8 : 4;
}

class QuantizedGemm {
 public:
  QuantizedGemm(const QuantizedConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {
    for (int i = 0; i < tiling_.strips; ++i) sums_.emplace_back(config.rows);
  }

  void trace() const {
    const int stages = config_.stages;
    // The weights are on their way before the kernel that writes `a` has ended.
    for (int stage = 0; stage + 1 < stages; ++stage)
      fetch_codes(stage, work_.k_begin + stage * depth_);
    fill_table(work_.k_begin);
    ExpertRows::await_after_weights(inputs_);
    for (int stage = 0; stage + 1 < stages; ++stage) {
      fetch_rows(stage, work_.k_begin + stage * depth_);
      copy_commit();
    }
    Variable reading = 0;
    Variable writing = stages - 1;
    const int table_depth = kTableSpans * span_;
    for (const Value start : range(work_.k_begin, work_.k_end, table_depth).unroll(1)) {
      for (const Value k : range(start, min(start + table_depth, work_.k_end), depth_).unroll(1)) {
        copy_wait(stages - 2);
        if (config_.by_warpgroups) fence_async();
        barrier();
        multiply(reading, (k - start) / span_, [&] {
          fetch_codes(writing, k + (stages - 1) * depth_);
          fetch_rows(writing, k + (stages - 1) * depth_);
          copy_commit();
        });
        writing = reading;
        reading = select(reading == stages - 1, 0, reading + 1);
      }
      if_(start + table_depth < work_.k_end, [&] {
        barrier();
        fill_table(start + table_depth);
      });
    }
    copy_wait();
    if (tiling_.teams > 1) add_teams();
    if_(team_ == 0, [&] { store(); });
  }

 private:
  void fetch_codes(const Value& stage, const Value& k) const {
    libs::copy_matrix(codes_.stage(stage), inputs_.array("codes"),
                      {first_weight_ + work_.column, k / planes_},
                      {first_weight_ + n_, work_.k_end / planes_});
    if (!tops_) return;
    const int weights = encoding_.units_per_top() * kGroupWeights;
    libs::copy_matrix(tops_->stage(stage), inputs_.array("codes"),
                      {first_weight_ + work_.column, decoder_.tops_place(k)},
                      {first_weight_ + n_, decoder_.tops_place(work_.k_end + (weights - 1))});
  }
  void fetch_rows(const Value& stage, const Value& k) const {
    libs::copy_matrix(a_.stage(stage), inputs_.array("a"), {work_.row, k},
                      {work_.row_end, work_.k_end});
  }

  void fill_table(const Value& start) const {
    constexpr int kInFlight = 8;
    const int columns = tiling_.columns();
    const Value column = first_weight_ + min(work_.column + thread_index() % columns, n_ - 1);
    // Whole stages, with zeros past the end.
    const Value spans =
        min((work_.k_end - start + (depth_ - 1)) / depth_ * (depth_ / span_), kTableSpans);
    const int at_once = block_size() / columns;
    for (const Value first :
         range(thread_index() / columns, spans, kInFlight * at_once).unroll(1)) {
      std::vector<Decoder::Group> groups;
      for (int i = 0; i < kInFlight && i * at_once < kTableSpans; ++i) {
        const Value k = start + (first + i * at_once) * span_;
        groups.push_back(decoder_.load_group(column, k, k < work_.k_end));
      }
      for (int i = 0; const auto& [scale, second] : groups) {
        const Value index = (first + i++ * at_once) * columns + thread_index() % columns;
        scales_.store(index, scale);
        if (second) seconds_.store(index, *second);
      }
    }
  }

  /// For the upper and the lower rows of each strip.
  std::vector<Decoder::Group> read_table(const Value& span) const {
    std::vector<Decoder::Group> groups;
    for (int row = 0; row < tiling_.strips * kWarpRows; row += 8) {
      const Value index = span * tiling_.columns() + own_column_ + libs::fragment_row(0) + row;
      const Value scale = scales_[index];
      groups.push_back(
          {scale, blank_.second ? std::optional<Value>(seconds_[index]) : std::nullopt});
    }
    return groups;
  }

  /// The upper and the lower rows' words of one unit, and then of the next. `first` counts u16 from
  /// the start of the team's part of the stage.
  std::vector<Decoder::Unit> read_words(const Value& stage, int strip, int first) const {
    const Value line = own_column_ + strip * kWarpRows;
    const Value place = team_ * (config_.codes / tiling_.teams) + first;
    const Value codes =
        bitcast(libs::FactorTile{codes_.stage(stage)}.left(line, place), {DType::u32, 4});
    std::optional<Value> tops;
    if (tops_) {
      const Value piece = place / (8 * encoding_.units_per_top()) * 8;
      const Value index = tops_->stage(stage).index(line + (lane_index() & 15), piece);
      tops.emplace(bitcast(load_matrices(tops_->memory(), index, 2), {DType::u32, 2}));
    }
    std::vector<Decoder::Unit> words;
    for (int i = 0; i < 4; ++i) {
      const std::optional<Value> top =
          tops ? std::optional<Value>(lane(*tops, i % 2)) : std::nullopt;
      words.push_back(decoder_.word(lane(codes, i), top, place / 8 + i / 2));
    }
    return words;
  }

  /// The left operand for 16 weights from plane `plane` of two units.
  Value decode(const std::vector<Decoder::Unit>& words, int plane,
               const Decoder::Group* groups) const {
    std::vector<Value> pairs;
    for (int j = 0; j < 4; ++j) {
      const int own = plane + j / 2;
      const Decoder::Unit& word = words[own / planes_ * 2 + j % 2];
      pairs.push_back(
          bitcast(decoder_.decode_pair(word, own % planes_, groups[j % 2], dtype_), DType::u32));
    }
    return bitcast(concatenate(pairs), {dtype_, 8});
  }

  /// Adds the products of 32 weights from `k`: two operands for each strip.
  void add_products(const SharedTile& a, const Value& k, const std::vector<Value>& weights) const {
    for (int row = 0; row < config_.rows; row += 8) {
      const Value index = a.rows(row, 8).index(lane_index() & 7, k + (lane_index() >> 3) * 8);
      const Value both = bitcast(load_matrices(a.memory(), index, 4), {DType::u32, 4});
      for (int step = 0; step < 2; ++step) {
        const Value x = bitcast(slice_lanes(both, 2 * step, 2), {dtype_, 4});
        for (int strip = 0; strip < tiling_.strips; ++strip)
          libs::add_product(sums_[strip], row, weights[2 * strip + step], x);
      }
    }
  }

  void start_products(const SharedTile& a, const Value& k,
                      const std::vector<Value>& weights) const {
    for (int strip = 0; strip < tiling_.strips; ++strip) {
      sums_[strip].fence();
      sums_[strip].wgmma({weights[2 * strip], weights[2 * strip + 1]}, a.columns(k, 32));
    }
    Accumulator::commit();
  }

  /// `fetch` is called where the tensor cores have least need of the threads.
  void multiply(const Value& stage, const Value& first_span,
                const std::function<void()>& fetch) const {
    if (!config_.by_warpgroups) fetch();
    const int own_codes = config_.codes / tiling_.teams;
    const Value own_depth = team_ * (own_codes * planes_);
    std::vector<Decoder::Group> groups;
    for (int first = 0; first < own_codes; first += 16) {
      std::vector<std::vector<Decoder::Unit>> words;
      words.reserve(tiling_.strips);
      for (int strip = 0; strip < tiling_.strips; ++strip)
        words.push_back(read_words(stage, strip, first));
      for (int block = 0; block < 16 * planes_; block += 32) {
        const int k = first * planes_ + block;
        if (k % span_ == 0) groups = read_table(first_span + own_depth / span_ + k / span_);
        std::vector<Value> weights;
        weights.reserve(2 * words.size());
        for (int i = 0; i < 2 * tiling_.strips; ++i)
          weights.push_back(decode(words[i / 2], block / 8 + i % 2 * 2, &groups[i / 2 * 2]));
        if (config_.by_warpgroups) {
          start_products(a_.stage(stage), k, weights);
        } else {
          add_products(a_.stage(stage), own_depth + k, weights);
        }
      }
    }
    if (!config_.by_warpgroups) return;
    fetch();
    for (const Accumulator& sums : sums_) sums.wait();
  }

  /// Leaves the total with the first team.
  void add_teams() const {
    const int threads = tiling_.warps * kWarp;
    const int each = tiling_.strips * sums_[0].size();
    const Shared<float> others(std::int64_t{tiling_.teams - 1} * each * threads);
    const auto place = [&](const Value& team, int i) {
      return ((team - 1) * each + i) * threads + thread_index() % threads;
    };
    const auto sums_of = [&](int i) -> const Registers& { return sums_[i / sums_[0].size()]; };
    for (int i = 0; i < each; ++i)
      others.store(place(team_, i), sums_of(i).get(i % sums_[0].size()), {.when = team_ > 0});
    barrier();
    for (int i = 0; i < each * (tiling_.teams - 1); ++i) {
      const int index = i % sums_[0].size();
      sums_of(i % each).set(index,
                            sums_of(i % each).get(index) + others[place(1 + i / each, i % each)]);
    }
  }

  void store() const {
    const Epilogue epilogue(inputs_, work_.out);
    for (int strip = 0; strip < tiling_.strips; ++strip) {
      for (int i = 0; i < sums_[strip].size(); ++i) {
        const Value row = work_.row + Accumulator::column(i);
        const Value column = work_.column + own_column_ + strip * kWarpRows + libs::fragment_row(i);
        const Access inside{.when = (row < work_.row_end) & (column < n_)};
        epilogue.prepare(row, column, 1, inside)({sums_[strip].get(i)});
      }
    }
  }

  const QuantizedConfig& config_;
  const libs::Inputs& inputs_;
  const Tiling& tiling_ = config_.tiling;
  const Decoder decoder_{inputs_};
  const Encoding& encoding_ = decoder_.encoding();
  const DType dtype_ = inputs_.array("a").dtype();
  const int planes_ = decoder_.planes();
  const int depth_ = config_.codes * planes_;
  const int span_ = std::min(decoder_.span(), depth_);
  const Work work_ = Walk(inputs_, DType::i32).at(block_index());
  const Value first_weight_ = ExpertRows::first_weight(inputs_, work_.b);
  const Value n_ = cast(inputs_.scalar("n"), DType::i32);
  const Value team_ = tiling_.teams == 1 ? Value(0) : Value(subgroup_index() / tiling_.warps);
  const Value own_column_ = subgroup_index() % tiling_.warps * (tiling_.strips * kWarpRows);
  const SharedTile codes_{
      libs::FactorTile::layout(DType::u16, tiling_.columns(), config_.codes, false),
      config_.stages};
  const std::optional<SharedTile> tops_ =
      encoding_.top_bits == 0
          ? std::nullopt
          : std::optional(
                SharedTile(top_layout(encoding_, tiling_.columns(), depth_), config_.stages));
  // A warpgroup's operand is whole panels, and it takes 32 weights at a time.
  const SharedTile a_{{dtype_, config_.rows, depth_, config_.by_warpgroups ? 64 : 128},
                      config_.stages};
  const Decoder::Group blank_ = decoder_.blank_group();
  const Shared<Dynamic> scales_{blank_.scale.dtype(),
                                std::int64_t{kTableSpans} * tiling_.columns()};
  const Shared<Dynamic> seconds_{blank_.second ? blank_.second->dtype() : DType::u8,
                                 std::int64_t{kTableSpans} * tiling_.columns()};
  std::vector<Accumulator> sums_;
};

constexpr int kQuantizedRevision = 1;
constexpr Tiling kFewRows{4, 1, 2};
constexpr Tiling kSomeRows{4, 1, 1};
constexpr Tiling kManyRows{8, 1, 1};
constexpr std::array kQuantizedTilings{kFewRows, kSomeRows, kManyRows, Tiling{8, 1, 2},
                                       Tiling{4, 2, 1}};
// Filling its share of shared memory also keeps the next launch's blocks from crowding onto a few
// processors, which made a product a third slower.
constexpr int kMostStages = 8;

struct Plan {
  QuantizedConfig config;
  int resident;
};

/// Of one product. Groups differ, so a tile has room for more than their mean.
std::int64_t usual_rows(const Problem& problem) {
  if (problem.grouping == Grouping::none) return problem.m();
  return std::min(problem.m(), ceil_div(2 * problem.m(), problem.offsets.size(0)));
}

std::optional<Plan> configure(const Target& target, const Problem& problem, const Tiling& tiling) {
  const QuantizedWeights& weights = problem.weights.value();
  const std::int64_t m = usual_rows(problem);
  const bool by_warpgroups = m > 16 && libs::has_schedule(target, Schedule::hopper) &&
                             problem.options.schedule != Schedule::general;
  if (by_warpgroups && (tiling.teams > 1 || tiling.warps % 4 != 0)) return std::nullopt;
  const int most_rows = (by_warpgroups ? 256 : 64) / tiling.strips;
  const std::int64_t even_rows = ceil_div(m, ceil_div(m, most_rows));
  const auto rows = static_cast<int>(
      even_rows > 64 ? round_up(even_rows, 64)
                     : std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(even_rows, 8)));
  // A whole line of each row of codes, unless the rows of `a` that go with it take too much room.
  const Encoding& encoding = encoding_of(weights.format);
  const int planes = encoding.planes();
  const int codes = rows * planes > 128 ? 32 : 64;
  if (codes < 16 * tiling.teams) return std::nullopt;
  const int stage_bytes = 2 * codes * (tiling.columns() + rows * planes) +
                          top_layout(encoding, tiling.columns(), codes * planes).bytes();
  const int other_bytes = 1024 + tiling.columns() * (kTableSpans * group_bytes(weights) +
                                                     (tiling.teams - 1) * rows * 4);
  const auto stages_for = [&](int blocks) {
    return (target.shared_bytes / blocks - other_bytes) / stage_bytes;
  };
  const int registers = 80 + tiling.strips * (rows / 2 + 16);
  const int resident = stages_for(2) >= 3 && 2 * tiling.threads() * registers <= 1 << 16 ? 2 : 1;
  const int stages = std::min(kMostStages, stages_for(resident));
  if (stages < 2) return std::nullopt;
  return Plan{{tiling, rows, codes, stages, by_warpgroups}, resident};
}

std::optional<Plan> plan(const Target& target, const Problem& problem, std::size_t candidate) {
  if (candidate > 0) return configure(target, problem, kQuantizedTilings.at(candidate - 1));
  return configure(target, problem,
                   usual_rows(problem) <= 16   ? kFewRows
                   : usual_rows(problem) <= 64 ? kSomeRows
                                               : kManyRows);
}

std::vector<autotune::Candidate> list_tilings() {
  return libs::candidates_of(kQuantizedTilings, kQuantizedRevision, [](const Tiling& tiling) {
    return fmt::format("{}_columns_by_{}x{}", tiling.columns(), tiling.teams, tiling.warps);
  });
}

bool offers_tiling(const Target& target, const Problem& problem, std::size_t candidate) {
  const std::optional<Plan> own = plan(target, problem, candidate);
  return own && own->config != plan(target, problem, 0).value().config;
}

void run_quantized(const Stream& stream, const Problem& whole, std::size_t candidate) {
  static libs::Family<QuantizedConfig> family(
      "gemm_quantized", [](const QuantizedConfig& config, const libs::Inputs& inputs) {
        ExpertRows::await_before_weights(inputs);
        if (ExpertRows::is_bound(inputs))
          return_if(block_index() >= Walk(inputs, DType::i32).count());
        QuantizedGemm(config, inputs).trace();
      });
  const Target& target = stream.device().target();
  const QuantizedWeights& weights = whole.weights.value();
  const Plan chosen = plan(target, whole, candidate).value();
  const QuantizedConfig& config = chosen.config;
  const TileShape shape{config.rows, config.tiling.columns(),
                        config.codes * encoding_of(weights.format).planes()};
  constexpr int kShortestPart = 1024;
  const int parts =
      choose_parts(whole, shape.count(whole), ceil_div(whole.k(), shape.depth),
                   std::int64_t{target.processors} * chosen.resident, kShortestPart / shape.depth);
  const View a =
      libs::has_whole_vectors(whole.a) ? whole.a : libs::pack(stream, whole.a, whole.a.dtype());
  run_in_parts(stream, whole, parts, [&](const Problem& problem) {
    libs::Arguments arguments;
    Decoder::bind(arguments.in("a", a), weights);
    Epilogue::bind(arguments, problem);
    const std::int64_t tiles = Walk::bind(stream, arguments, problem, shape);
    family.launch(stream, config,
                  {.block = config.tiling.threads(), .resident_blocks = chosen.resident},
                  {.blocks = tiles}, arguments);
  });
}

}  // namespace

const TunedSchedule kQuantizedSchedule{"gemm_quantized", list_tilings, offers_tiling,
                                       run_quantized};

}  // namespace heddle::blas
