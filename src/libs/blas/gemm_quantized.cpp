// Quantised weights on the tensor cores, for up to a few hundred rows.
//
// The weights are the left operand of each `mma`, so that rows of `a` come in steps of 8. Their
// codes go through a ring of stages as they are, and are decoded in registers between the products.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/walk.h"
#include "libs/fragments.h"
#include "libs/knob.h"
#include "libs/pack.h"

namespace heddle::blas {

using namespace kernel;
using libs::kWarpRows;

namespace {

// A stage has one 128-byte line from each row of codes: eight units.
constexpr int kStageCodes = 64;

struct Tiling {
  int warps;
  int strips;  // Of 16 columns, for each subgroup.

  int columns() const { return warps * strips * kWarpRows; }
  friend bool operator==(const Tiling&, const Tiling&) = default;
};

struct Config {
  Tiling tiling;
  int rows;
  int stages;

  friend bool operator==(const Config&, const Config&) = default;
};

class QuantizedGemm {
 public:
  QuantizedGemm(const Config& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {
    for (int i = 0; i < config.tiling.strips; ++i) sums_.emplace_back(DType::f32, config.rows / 2);
  }

  void trace() const {
    const int stages = config_.stages;
    // The weights are on their way before the kernel that writes `a` has ended.
    std::vector<Variable> groups;
    const std::vector<Value> first = load_groups(work_.k_begin);
    groups.reserve(first.size());
    for (const Value& value : first) groups.emplace_back(value);
    for (int stage = 0; stage + 1 < stages; ++stage)
      fetch_codes(stage, work_.k_begin + stage * depth_);
    release_next();
    await_previous();
    for (int stage = 0; stage + 1 < stages; ++stage) {
      fetch_rows(stage, work_.k_begin + stage * depth_);
      copy_commit();
    }
    Variable reading = 0;
    Variable writing = stages - 1;
    for (const Value k : range(work_.k_begin, work_.k_end, depth_).unroll(1)) {
      copy_wait(stages - 2);
      barrier();
      const std::vector<Value> next = load_groups(k + depth_);
      fetch_codes(writing, k + (stages - 1) * depth_);
      fetch_rows(writing, k + (stages - 1) * depth_);
      copy_commit();
      multiply(reading, groups);
      for (std::size_t i = 0; i < next.size(); ++i) groups[i] = next[i];
      writing = reading;
      reading = select(reading == stages - 1, 0, reading + 1);
    }
    copy_wait();
    store();
  }

 private:
  Value column_of(int strip, int half) const {
    return work_.column + own_column_ + strip * kWarpRows + libs::fragment_row(2 * half);
  }

  void fetch_codes(const Value& stage, const Value& k) const {
    libs::copy_matrix(codes_.stage(stage), inputs_.array("codes"), {work_.column, k / planes_},
                      {n_, work_.k_end / planes_});
  }
  void fetch_rows(const Value& stage, const Value& k) const {
    libs::copy_matrix(a_.stage(stage), inputs_.array("a"), {work_.row, k},
                      {work_.row_end, work_.k_end});
  }

  /// For each span of a stage, strip and half of its rows: a scale and a zero.
  std::vector<Value> load_groups(const Value& k) const {
    std::vector<Value> values;
    for (int start = 0; start < depth_; start += span_) {
      for (int i = 0; i < 2 * config_.tiling.strips; ++i) {
        const auto [scale, zero] = decoder_.load_group(min(column_of(i / 2, i % 2), n_ - 1),
                                                       k + start, k + start < work_.k_end);
        values.push_back(scale);
        values.push_back(zero);
      }
    }
    return values;
  }

  /// 32 weights of K at a time: one unit of 4-bit codes, or two of 8-bit ones.
  void multiply(const Value& stage, const std::vector<Variable>& groups) const {
    const int strips = config_.tiling.strips;
    const libs::FactorTile codes{codes_.stage(stage)};
    const SharedTile a = a_.stage(stage);
    for (int first = 0; first < kStageCodes; first += 16) {
      // The upper and the lower rows of one unit, and then of the next.
      std::vector<Value> words;
      words.reserve(strips);
      for (int strip = 0; strip < strips; ++strip)
        words.push_back(
            bitcast(codes.left(own_column_ + strip * kWarpRows, first), {DType::u32, 4}));
      for (int block = 0; block < 16 * planes_; block += 32) {
        const int k = first * planes_ + block;
        std::vector<Value> fragments;
        for (int i = 0; i < 2 * strips; ++i) {
          std::vector<Value> pairs;
          for (int j = 0; j < 4; ++j) {
            const int plane = block / 8 + i % 2 * 2 + j / 2;
            const int group = 2 * (k / span_ * 2 * strips + i / 2 * 2 + j % 2);
            const Value pair =
                decoder_.decode_pair(lane(words[i / 2], plane / planes_ * 2 + j % 2),
                                     plane % planes_, {groups[group], groups[group + 1]}, dtype_);
            pairs.push_back(bitcast(pair, DType::u32));
          }
          fragments.push_back(bitcast(concatenate(pairs), {dtype_, 8}));
        }
        for (int row = 0; row < config_.rows; row += 8) {
          const Value index = a.index(row + (lane_index() & 7), k + (lane_index() >> 3) * 8);
          const Value both = bitcast(load_matrices(a.memory(), index, 4), {DType::u32, 4});
          for (int step = 0; step < 2; ++step) {
            const Value x = bitcast(slice_lanes(both, 2 * step, 2), {dtype_, 4});
            for (int strip = 0; strip < strips; ++strip)
              libs::add_product(sums_[strip], row, fragments[2 * strip + step], x);
          }
        }
      }
    }
  }

  void store() const {
    const Epilogue epilogue(inputs_, work_.out);
    for (int strip = 0; strip < std::ssize(sums_); ++strip) {
      for (int i = 0; i < sums_[strip].size(); ++i) {
        const Value row = work_.row + Accumulator::column(i);
        const Value column = column_of(strip, i / 2 % 2);
        const Access inside{.when = (row < work_.row_end) & (column < n_)};
        epilogue.prepare(row, column, 1, inside)({sums_[strip].get(i)});
      }
    }
  }

  const Config& config_;
  const libs::Inputs& inputs_;
  const Decoder decoder_{inputs_};
  const DType dtype_ = inputs_.array("a").dtype();
  const int planes_ = decoder_.planes();
  const int depth_ = kStageCodes * planes_;
  const int span_ = std::min(decoder_.span(), depth_);
  const Work work_ = Walk(inputs_, DType::i32).at(block_index());
  const Value n_ = cast(inputs_.scalar("n"), DType::i32);
  const Value own_column_ = subgroup_index() * (config_.tiling.strips * kWarpRows);
  const SharedTile codes_{{DType::u16, config_.tiling.columns(), kStageCodes}, config_.stages};
  const SharedTile a_{{dtype_, config_.rows, depth_}, config_.stages};
  std::vector<Registers> sums_;
};

constexpr int kRevision = 1;
constexpr int kMostRows = 64;
constexpr auto kTilings = std::to_array<Tiling>({{4, 1}, {8, 1}, {4, 2}, {8, 2}, {2, 1}});

Tiling choose_tiling(const Problem& problem, std::size_t candidate) {
  candidate = libs::knob("K_QUANT", candidate);
  if (candidate > 0) return kTilings.at(candidate - 1);
  return problem.m() <= 16 ? Tiling{4, 1} : Tiling{4, 2};
}

std::vector<autotune::Candidate> list_tilings() {
  std::vector<autotune::Candidate> list{{"default", kRevision}};
  for (const Tiling& tiling : kTilings)
    list.push_back({fmt::format("{}_columns_by_{}", tiling.columns(), tiling.warps), kRevision});
  return list;
}

bool offers_tiling(const Target& /*target*/, const Problem& problem, std::size_t candidate) {
  return choose_tiling(problem, candidate) != choose_tiling(problem, 0);
}

void run_quantized(const Stream& stream, const Problem& whole, std::size_t candidate) {
  static libs::Family<Config> family("gemm_quantized",
                                     [](const Config& config, const libs::Inputs& inputs) {
                                       QuantizedGemm(config, inputs).trace();
                                     });
  const Target& target = stream.device().target();
  const QuantizedWeights& weights = whole.weights.value();
  const Tiling tiling = choose_tiling(whole, candidate);
  const int depth = kStageCodes * 16 / code_bits(weights.format);
  int rows = std::max(8, static_cast<int>(std::bit_ceil<std::uint64_t>(
                             std::min<std::int64_t>(whole.m(), libs::knob("K_ROWS", kMostRows)))));
  const auto stage_bytes = [&] { return 2 * (tiling.columns() * kStageCodes + rows * depth); };
  while (2 * stage_bytes() > target.shared_bytes) rows /= 2;
  const int resident =
      std::clamp(target.shared_bytes / (2 * stage_bytes() + 1024), 1, libs::knob("K_RESIDENT", 2));
  const int stages = libs::knob(
      "K_STAGES", std::clamp((target.shared_bytes / resident - 1024) / stage_bytes(), 2, 4));
  const TileShape shape{rows, tiling.columns(), depth};
  const int parts = choose_parts(whole, shape.count(whole), ceil_div(whole.k(), depth),
                                 std::int64_t{target.processors} * resident, 4);
  const View a =
      libs::has_whole_vectors(whole.a) ? whole.a : libs::pack(stream, whole.a, whole.a.dtype());
  run_in_parts(stream, whole, parts, [&](const Problem& problem) {
    libs::Arguments arguments;
    Decoder::bind(arguments.in("a", a), weights);
    Epilogue::bind(arguments, problem);
    const std::int64_t tiles = Walk::bind(stream, arguments, problem, shape);
    family.launch(stream, {tiling, rows, stages},
                  {.block = tiling.warps * libs::kWarp,
                   .resident_blocks = std::min(resident, 8 / tiling.warps * 2)},
                  {.blocks = tiles}, arguments);
  });
}

}  // namespace

const TunedSchedule kQuantizedSchedule{"gemm_quantized", list_tilings, offers_tiling,
                                       run_quantized};

}  // namespace heddle::blas
