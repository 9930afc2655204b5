// A few rows of `a` times a matrix that is read once, at the speed of memory.
//
// A block takes a few columns of `b`. Its threads ask for all their weights before they wait for
// the previous kernel, so memory stays busy across the boundary between two kernels.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/expert_rows.h"

namespace heddle::blas {

using namespace kernel;

namespace {

constexpr int kThreads = 256;
// Eight 16-byte loads are half of a thread's 64 registers, with four blocks on a multiprocessor.
constexpr int kLoadsInFlight = 8;
constexpr int kResidentBlocks = 4;

struct MatvecConfig {
  int width;    // Elements in one load.
  int team;     // Threads that share a column.
  int chunks;   // Loads that a thread makes from each column in one pass.
  int items;    // Epilogue items for each team.
  bool looped;  // Whether K needs more than one pass.
  bool ragged;  // Whether the last pass ends early.

  int pass() const { return width * team * chunks; }
  int block_items() const { return kThreads / team * items; }
  friend bool operator==(const MatvecConfig&, const MatvecConfig&) = default;
};

class Matvec {
 public:
  Matvec(const MatvecConfig& config, const libs::Inputs& inputs)
      : config_(config),
        inputs_(inputs),
        epilogue_(inputs),
        row_(block_index() % inputs.scalar("rows")),
        first_item_(cast(block_index() / inputs.scalar("rows"), DType::i64) * config.block_items()),
        offset_(cast((thread_index() & (config.team - 1)) * config.width, DType::i64)) {
    const Value team_item = first_item_ + thread_index() / config.team * config.items;
    for (int i = 0; i < config.items; ++i) {
      // Past the edge, reading the last item again is cheaper than a mask.
      const Value item = min(team_item + i, inputs.scalar("items") - 1);
      for (int part = 0; part < epilogue_.columns_per_item(); ++part)
        columns_.push_back(epilogue_.column(item, part) + ExpertRows::first_weight(inputs, row_));
    }
    // With a norm, the last sum is that of the squares.
    sums_.resize(columns_.size() + (inputs.has("norm_weight") ? 1 : 0),
                 Variable(constant(dtype_, 0)));
  }

  void trace() {
    const std::vector<Weights> weights = load_weights(offset_);
    ExpertRows::await_after_weights(inputs_);
    const Value item = first_item_ + thread_index();
    const Value finishes =
        (thread_index() < config_.block_items()) & (item < inputs_.scalar("items"));
    const Epilogue::Finish finish = epilogue_.prepare(row_, item, 1, {.when = finishes});
    accumulate(offset_, weights);
    if (config_.looped) {
      for (const Value start :
           range(config_.pass(), inputs_.scalar("k"), config_.pass()).unroll(1)) {
        accumulate(start + offset_, load_weights(start + offset_));
      }
    }
    const Shared<Dynamic> partial = share_sums();
    if_(finishes, [&] { finish(item_sums(partial)); });
  }

 private:
  Value position(const Value& start, int chunk) const {
    return start + chunk * config_.team * config_.width;
  }

  Access access(const Value& start, int chunk) const {
    const bool may_end = config_.ragged && (config_.looped || chunk == config_.chunks - 1);
    return {.when = may_end ? Operand<>(position(start, chunk) < inputs_.scalar("k")) : Operand<>(),
            .aligned = true};
  }

  /// What one load has fetched: it gives `lanes` weights from `first` on.
  using Weights = std::function<Value(int first, int lanes)>;

  Weights load(const Value& column, const Value& k, const Access& once) const {
    if (!Decoder::is_bound(inputs_)) {
      const Value stored = inputs_.array("weights").load({column, k}, config_.width, once);
      return [=, this](int /*first*/, int /*lanes*/) { return cast(stored, dtype_); };
    }
    const Decoder decoder(inputs_);
    const Decoder::Unit unit = decoder.load_unit(column, k, once);
    const Decoder::Group group = decoder.load_group(column, k, once.when);
    return [=](int first, int lanes) { return decoder.decode(unit, first, lanes, group, true); };
  }

  std::vector<Weights> load_weights(const Value& start) const {
    std::vector<Weights> weights;
    for (int chunk = 0; chunk < config_.chunks; ++chunk) {
      Access once = access(start, chunk);
      once.streaming = true;
      for (const Value& column : columns_)
        weights.push_back(load(column, position(start, chunk), once));
    }
    return weights;
  }

  void accumulate(const Value& start, const std::vector<Weights>& weights) {
    const int lanes = Decoder::is_bound(inputs_) ? 8 : config_.width;
    const auto add_products = [&](Variable& sum, const Value& x, const Value& y) {
      for (int i = 0; i < lanes; ++i) sum = fma(lane(x, i), lane(y, i), sum);
    };
    for (int chunk = 0; chunk < config_.chunks; ++chunk) {
      for (int first = 0; first < config_.width; first += lanes) {
        const Value k = position(start, chunk) + first;
        Variable x = cast(inputs_.array("a").load({row_, k}, lanes, access(start, chunk)), dtype_);
        if (inputs_.has("norm_weight")) {
          add_products(sums_.back(), x, x);
          x *= inputs_.array("norm_weight").load_f32({k}, lanes, access(start, chunk));
        }
        for (std::size_t i = 0; i < columns_.size(); ++i)
          add_products(sums_[i], x, weights[chunk * columns_.size() + i](first, lanes));
      }
    }
  }

  int subgroups() const { return kThreads / target().subgroup_size; }

  /// Leaves each subgroup's total of sum `i` at `i * subgroups() + subgroup`.
  Shared<Dynamic> share_sums() const {
    const int count = static_cast<int>(sums_.size());
    Shared<Dynamic> partial(dtype_, std::int64_t{count} * subgroups());
    for (int i = 0; i < count; ++i) {
      const Value total = subgroup_reduce(sums_[i]);
      partial.store(i * subgroups() + thread_index() / target().subgroup_size, total,
                    {.when = lane_index() == 0});
    }
    barrier();
    return partial;
  }

  /// The finished sums of the block's item `thread_index()`.
  std::vector<Value> item_sums(const Shared<Dynamic>& partial) const {
    const int team_subgroups = config_.team / target().subgroup_size;
    const Value team = thread_index() / config_.items;
    const auto total = [&](const Value& sum) {
      return reduce_lanes(partial.load(sum * subgroups() + team * team_subgroups, team_subgroups,
                                       {.aligned = true}));
    };
    // A row's norm is one factor, so it can be applied to the products.
    Variable scale = constant(dtype_, 1);
    if (inputs_.has("norm_weight")) {
      const Value mean =
          total(static_cast<int>(columns_.size())) / cast(inputs_.scalar("k"), DType::f32);
      scale = rsqrt(mean + inputs_.scalar("norm_epsilon"));
    }
    const int parts = epilogue_.columns_per_item();
    std::vector<Value> sums;
    sums.reserve(parts);
    for (int part = 0; part < parts; ++part)
      sums.push_back(total(thread_index() % config_.items * parts + part) * scale);
    return sums;
  }

  const MatvecConfig& config_;
  const libs::Inputs& inputs_;
  DType dtype_ = ir::sum_dtype(inputs_.array("a").dtype());
  Epilogue epilogue_;
  Value row_;
  Value first_item_;
  Value offset_;
  std::vector<Value> columns_;
  std::vector<Variable> sums_;
};

MatvecConfig configure(const Target& target, const Problem& problem, const View& weights) {
  const int width = problem.weights ? encoding_of(problem.weights->format).unit_weights()
                    : libs::has_whole_vectors(weights) ? 16 / size_of(weights.dtype())
                                                       : 1;
  const std::int64_t loads = problem.k() / width;
  // The totals of a team's subgroups are read as one vector.
  const int widest = std::min(kThreads, 32 * target.subgroup_size);
  const int team = static_cast<int>(
      std::clamp<std::uint64_t>(std::bit_ceil<std::uint64_t>(loads), target.subgroup_size, widest));
  const bool has_tops = problem.weights && encoding_of(problem.weights->format).top_bits > 0;
  const int in_flight = kLoadsInFlight / (has_tops ? 4 : width > 8 ? 2 : 1);
  const int most_chunks = in_flight / (problem.paired() ? 2 : 1);
  const std::int64_t passes = ceil_div(loads, std::int64_t{team} * most_chunks);
  const int chunks = static_cast<int>(ceil_div(loads, team * passes));
  const int items = std::min(most_chunks / chunks, team);
  return {width, team, chunks, items, passes > 1, loads % (std::int64_t{team} * chunks) != 0};
}

}  // namespace

void matvec_gpu(const Stream& stream, const Problem& problem) {
  static libs::Family<MatvecConfig> family(
      "matvec", [](const MatvecConfig& config, const libs::Inputs& inputs) {
        ExpertRows::await_before_weights(inputs);
        Matvec(config, inputs).trace();
      });
  const View weights = problem.b.transpose(-2, -1);
  const MatvecConfig config = configure(stream.device().target(), problem, weights);
  libs::Arguments arguments;
  arguments.in("a", problem.a)
      .in("weights", weights)
      .size("k", problem.k())
      .scalar("rows", DType::i32, problem.m());
  arguments.in("norm_weight", problem.fusion.norm_weight)
      .scalar("norm_epsilon", DType::f32, problem.fusion.norm_epsilon);
  if (problem.weights) Decoder::bind(arguments, *problem.weights);
  ExpertRows::bind(stream, arguments, problem);
  Epilogue::bind(arguments, problem);
  // Neighbouring blocks take the rows of `a` for the same columns, and share them through the
  // cache.
  const std::int64_t blocks =
      ceil_div(Epilogue::count_items(problem), config.block_items()) * problem.m();
  // Scattered or wider activations need more registers than four blocks leave.
  const bool lean = libs::has_whole_vectors(problem.a) && problem.a.dtype() == weights.dtype() &&
                    !config.looped && config.width <= 8;
  family.launch(stream, config, {.block = kThreads, .resident_blocks = lean ? kResidentBlocks : 2},
                {.blocks = blocks}, arguments);
}

}  // namespace heddle::blas
