// Up to sixteen rows times 16-bit weights on the tensor cores, in one kernel with every fusion.
//
// The weights are the left operand, and go from memory straight to registers. A thread loads eight
// neighbours along K, of the weights and of `a` alike: the order within a sum does not matter. A
// block takes a strip or two of 16 columns, and its subgroups share out K.
#include <algorithm>

#include "base/math.h"
#include "libs/blas/epilogue.h"
#include "libs/blocks.h"
#include "libs/fragments.h"
#include "libs/schedule.h"

namespace heddle::blas {

using namespace kernel;

namespace {

// What a thread loads at once, and what the four that share a line do.
constexpr int kRun = 8;
constexpr int kRunsDepth = 4 * kRun;
constexpr int kMmaColumns = 8;

struct BatchConfig {
  int tiles;   // Of rows of `a`.
  int strips;  // Of 16 columns.
  int warps;
  int runs;  // That a thread loads from each line in one pass.

  int pass() const { return warps * runs * kRunsDepth; }
  friend bool operator==(const BatchConfig&, const BatchConfig&) = default;
};

class BatchMatvec {
 public:
  BatchMatvec(const BatchConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void trace() const {
    const std::vector<Value> weights = load_weights(offset_);
    release_next();
    await_previous();
    accumulate(offset_, weights);
    for (const Value start : range(config_.pass(), k_, config_.pass()).unroll(1))
      accumulate(start + offset_, load_weights(start + offset_));
    share_sums();
    for (const Value cell : range(thread_index(), rows_ * block_items_, block_size()).unroll(1)) {
      const Value row = cell / block_items_;
      const Value own = cell % block_items_;
      if_(first_item_ + own < items_,
          [&] { epilogue_.prepare(row, first_item_ + own, 1)(item_sums(row, own)); });
    }
  }

 private:
  /// For each run and strip: its upper line, and then its lower. With pairs, those are partners.
  std::vector<Value> load_weights(const Value& start) const {
    std::vector<Value> weights;
    for (int run = 0; run < config_.runs; ++run) {
      const Value k = start + run * kRunsDepth;
      for (int i = 0; i < 2 * config_.strips; ++i) {
        // Past the edge, reading the last item again is cheaper than a mask.
        const Value item = min(first_item_ + i / parts_ * 8 + line_, items_ - 1);
        weights.push_back(inputs_.array("weights").load({epilogue_.column(item, i % parts_), k},
                                                        kRun, {k < k_, true, true}));
      }
    }
    return weights;
  }

  /// A row's norm is one factor, which waits until the end.
  Value load_row(int tile, const Value& k) const {
    const Access inside{.when = k < k_, .aligned = true};
    const Value row = min(tile * kMmaColumns + line_, rows_ - 1);
    const Value x = inputs_.array("a").load({row, k}, kRun, inside);
    if (!has_norm_) return x;
    const Value wide = cast(x, DType::f32);
    squares_.set(tile, squares_.get(tile) + reduce_lanes(wide * wide));
    return cast(wide * inputs_.array("norm_weight").load_f32({k}, kRun, inside), dtype_);
  }

  void accumulate(const Value& start, const std::vector<Value>& weights) const {
    const auto word = [](const Value& run, int i) {
      return lane(bitcast(run, {DType::u32, 4}), i);
    };
    for (int run = 0; run < config_.runs; ++run) {
      for (int tile = 0; tile < config_.tiles; ++tile) {
        const Value x = load_row(tile, start + run * kRunsDepth);
        for (int i = 0; i < 2 * config_.strips; ++i) {
          const Value* lines = &weights[std::size_t{2} * (run * config_.strips + i / 2)];
          const int first = i % 2 * 2;
          const Value left = concatenate({word(lines[0], first), word(lines[1], first),
                                          word(lines[0], first + 1), word(lines[1], first + 1)});
          const Value right = concatenate({word(x, first), word(x, first + 1)});
          libs::add_product(sums_, (i / 2 * config_.tiles + tile) * kMmaColumns,
                            bitcast(left, {dtype_, 8}), bitcast(right, {dtype_, 4}));
        }
      }
    }
  }

  /// A subgroup has a sum for each row and line. The last line is for the squares.
  Value place(const Operand<>& warp, const Value& row, const Value& line) const {
    return (constant(DType::i32, warp) * (config_.tiles * kMmaColumns) + row) * lines_ + line;
  }

  void share_sums() const {
    for (int i = 0; i < sums_.size(); ++i) {
      const Value row = i / 4 % config_.tiles * kMmaColumns + Accumulator::column(i % 4);
      const Value line = i / 4 / config_.tiles * libs::kWarpRows + libs::fragment_row(i);
      partial_.store(place(subgroup_index(), row, line), sums_.get(i));
    }
    for (int tile = 0; tile < config_.tiles && has_norm_; ++tile) {
      const Value total = libs::across_team(4, squares_.get(tile), Combine::add);
      partial_.store(place(subgroup_index(), tile * kMmaColumns + line_, lines_ - 1), total,
                     {.when = lane_index() % 4 == 0});
    }
    barrier();
  }

  std::vector<Value> item_sums(const Value& row, const Value& item) const {
    const auto total = [&](const Value& line) {
      Variable sum = 0.0F;
      for (int warp = 0; warp < config_.warps; ++warp) sum += partial_[place(warp, row, line)];
      return Value(sum);
    };
    Variable scale = 1.0F;
    if (has_norm_)
      scale = rsqrt(total(lines_ - 1) / cast(k_, DType::f32) + inputs_.scalar("norm_epsilon"));
    std::vector<Value> sums;
    sums.reserve(parts_);
    for (int part = 0; part < parts_; ++part)
      sums.push_back(total((item / 8 * parts_ + part) * 8 + item % 8) * scale);
    return sums;
  }

  const BatchConfig& config_;
  const libs::Inputs& inputs_;
  const Epilogue epilogue_{inputs_};
  const DType dtype_ = inputs_.array("a").dtype();
  const bool has_norm_ = inputs_.has("norm_weight");
  const int parts_ = epilogue_.columns_per_item();
  const int lines_ = config_.strips * libs::kWarpRows + 1;
  const int block_items_ = config_.strips * libs::kWarpRows / parts_;
  const Value k_ = inputs_.scalar("k");
  const Value rows_ = cast(inputs_.scalar("m"), DType::i32);
  const Value items_ = cast(inputs_.scalar("items"), DType::i32);
  const Value first_item_ = block_index() * block_items_;
  const Value line_ = lane_index() >> 2;
  const Value offset_ = subgroup_index() * (config_.runs * kRunsDepth) + (lane_index() & 3) * kRun;
  const Registers sums_{DType::f32, 4 * config_.strips* config_.tiles};
  const Registers squares_{DType::f32, config_.tiles};
  const Shared<Dynamic> partial_{DType::f32,
                                 std::int64_t{config_.warps} * config_.tiles* kMmaColumns* lines_};
};

}  // namespace

bool suits_matvec_batch(const Target& target, const Problem& problem) {
  constexpr std::int64_t kLargestSide = 1 << 30;
  const int least = getenv("HX_MIN") ? atoi(getenv("HX_MIN")) : 2;
  const DType dtype = problem.a.dtype();
  return libs::has_schedule(target, Schedule::general) && !problem.weights &&
         problem.m() >= least && problem.m() <= 2 * kMmaColumns &&
         (dtype == DType::bf16 || dtype == DType::f16) && problem.b.dtype() == dtype &&
         libs::has_whole_vectors(problem.a) && libs::has_whole_vectors(problem.b.transpose(0, 1)) &&
         std::max(problem.n(), problem.k()) < kLargestSide;
}

void matvec_batch(const Stream& stream, const Problem& problem) {
  static libs::Family<BatchConfig> family(
      "matvec_batch", [](const BatchConfig& config, const libs::Inputs& inputs) {
        BatchMatvec(config, inputs).trace();
      });
  const std::int64_t strips = ceil_div(problem.n(), libs::kWarpRows);
  const bool abound = strips > 4L * stream.device().target().processors;
  const char* knob = getenv(abound ? "HX_BIG" : "HX_SMALL");
  const int hx = knob ? atoi(knob) : abound ? 20822 : 10842;
  BatchConfig config{static_cast<int>(ceil_div(problem.m(), kMmaColumns)), hx / 10000,
                     hx / 100 % 100, hx / 10 % 10};
  const int resident = hx % 10;
  while (config.warps > 1 && config.pass() >= 2 * problem.k()) config.warps /= 2;
  libs::Arguments arguments;
  arguments.in("a", problem.a).in("weights", problem.b.transpose(0, 1)).count("k", problem.k());
  arguments.in("norm_weight", problem.fusion.norm_weight)
      .scalar("norm_epsilon", DType::f32, problem.fusion.norm_epsilon);
  Epilogue::bind(arguments, problem);
  family.launch(stream, config, {.block = config.warps * libs::kWarp, .resident_blocks = resident},
                {.blocks = ceil_div(strips, config.strips)}, arguments);
}

}  // namespace heddle::blas
