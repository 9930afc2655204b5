// A few rows times a matrix, for targets whose blocks run on one core.
//
// The time is that of reading `b`. A core reads fastest from several places at once, each running
// on through memory, because its prefetcher follows one run in a page. So a block cuts its items
// into runs, and each step takes the next item of every run.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
#include "libs/blas/expert_rows.h"
#include "libs/serial.h"

namespace heddle::blas {
namespace {

using namespace kernel;

constexpr int kPrefetchBytes = 512;
// Columns of `b` read at once. Eight drew a third more bandwidth than one on an Ice Lake core.
constexpr int kMostStreams = 8;
constexpr int kMostItems = 256;
// How much of a row of `a` a block holds.
constexpr int kDepth = 4096;
// A thread gets this many blocks, to even out their speeds, while each has `kBlockBytes` to read.
constexpr std::int64_t kBlocksPerThread = 4;
constexpr std::int64_t kBlockBytes = 64 << 10;

struct CpuMatvecConfig {
  int rows;
  int streams;
  friend bool operator==(const CpuMatvecConfig&, const CpuMatvecConfig&) = default;
};

/// Deals the runs of `grain` lanes in some vectors to `hands` in turn, and gives the hands one
/// after another. Their number is a power of two.
std::vector<Value> deal(const std::vector<Value>& vectors, int grain, int hands) {
  if (hands == 1) return vectors;
  const int width = vectors[0].lanes();
  std::vector<Value> dealt;
  for (int side = 0; side < 2; ++side) {
    std::vector<int> lanes(width);
    for (int i = 0; i < width; ++i) lanes[i] = (i / grain * 2 + side) * grain + i % grain;
    for (std::size_t i = 0; i < vectors.size(); i += 2)
      dealt.push_back(pick_lanes(concatenate({vectors[i], vectors[i + 1]}), lanes));
  }
  return deal(dealt, grain, hands / 2);
}

class CpuMatvec {
 public:
  CpuMatvec(const CpuMatvecConfig& config, const libs::Inputs& inputs)
      : rows_(config.rows), streams_(config.streams), inputs_(inputs), epilogue_(inputs) {}

  void run() const {
    for (const Value place : range(0, rows_ * parts_ * kMostItems, width_)) {
      sums_.store(place, constant(vector_, 0));
    }
    const Value k = inputs_.scalar("k");
    for (const Value start : range(0, k, kDepth)) {
      const Value depth = min(k - start, kDepth);
      copy_rows(start, depth);
      if (decoder_) arrange_rows(depth);
      for (const Value step : range(run_)) multiply(start, depth, step);
    }
    finish();
  }

 private:
  Value below(const Value& first, const Value& end) const {
    return iota(DType::i32, width_) < cast(min(end - first, width_), DType::i32);
  }
  Value sum_index(const Operand<>& row, int part, const Value& item) const {
    return item + (constant(DType::i64, row) * parts_ + part) * kMostItems;
  }

  /// Copies a stretch of `a` times the norm's weight. The norm's divisor waits until the end.
  void copy_rows(const Value& start, const Value& depth) const {
    for (const Value k : range(0, (depth + (step_ - 1)) & -step_, width_)) {
      const Access inside{.when = below(k, depth)};
      const Value weight = inputs_.has("norm")
                               ? inputs_.array("norm").load_f32({start + k}, width_, inside)
                               : constant(vector_, 1);
      for (int row = 0; row < rows_; ++row) {
        const Value x =
            cast(inputs_.array("a").load({first_row_ + row, start + k}, width_, inside), dtype_);
        squares_.set(row, squares_.get(row) + x * x);
        x_.store(k + row * kDepth, x * weight);
      }
    }
  }

  void add(const Registers& totals, int stream, const Value& k, const Value& weights) const {
    for (int row = 0; row < rows_; ++row) {
      const int total = row * streams_ + stream;
      totals.set(total, totals.get(total) + weights * x_.load(k + row * kDepth, width_));
    }
  }

  void add_dense(const Registers& totals, const std::vector<Value>& columns, const Value& start,
                 const Value& depth) const {
    const libs::Array b = inputs_.array("b");
    std::vector<Value> starts;
    starts.reserve(columns.size());
    for (const Value& column : columns) starts.push_back(b.index({start, column}));
    const auto add_each = [&](const Value& k, const Access& access) {
      for (int stream = 0; stream < streams_; ++stream)
        add(totals, stream, k, cast(b.memory().load(starts[stream] + k, width_, access), dtype_));
    };
    const int line = libs::kCacheLine / size_of(b.dtype());
    const Value whole = depth & -line;
    for (const Value k : range(0, whole, line)) {
      for (const Value& first : starts)
        b.memory().prefetch(first + k + kPrefetchBytes / size_of(b.dtype()));
      for (int done = 0; done < line; done += width_) add_each(k + done, {});
    }
    for (const Value k : range(whole, depth, width_)) add_each(k, {.when = below(k, depth)});
  }

  /// The vector of a step that has the first or the second weights of that plane of each word.
  int field_start(int plane, int second) const { return (2 * plane + second) * width_; }
  /// The planes that share a scale.
  int plane_run() const { return decoder_->encoding().scales_halves() ? 2 : decoder_->planes(); }
  Value x_sum_index(int row, const Value& k, int plane) const {
    return (k + row * kDepth) / decoder_->planes() + plane / plane_run() * width_;
  }

  /// Puts each step of the rows in the order in which words of codes give their weights, and sums
  /// what meets one scale in each lane.
  void arrange_rows(const Value& depth) const {
    const int planes = decoder_->planes();
    for (const Value k : range(0, depth, step_)) {
      for (int row = 0; row < rows_; ++row) {
        std::vector<Value> x;
        for (int first = 0; first < step_; first += width_)
          x.push_back(x_.load(k + row * kDepth + first, width_));
        const std::vector<Value> fields = deal(deal(x, 1, 2), 4, planes);
        for (int first = 0; first < planes; first += plane_run()) {
          Variable sum = constant(vector_, 0);
          for (int i = 2 * first; i < 2 * (first + plane_run()); ++i) {
            const Value& own = fields[i];
            sum += own;
            x_.store(k + row * kDepth + field_start(i / 2, i % 2),
                     own * std::ldexp(1.0, -decoder_->exponent(i / 2, i % 2)));
          }
          x_sums_.store(x_sum_index(row, k, first), sum);
        }
      }
    }
  }

  /// A vector of words from weight `k`. At the row's `end`, its last unit stands for those past it.
  Decoder::Unit load_words(const Value& column, const Value& k, bool ends) const {
    const Encoding& encoding = decoder_->encoding();
    const libs::Array codes = inputs_.array("codes");
    const auto load = [&](int units, int weights, const auto& place) {
      std::vector<Value> parts;
      for (int i = 0; i < (ends ? units : 1); ++i) {
        const Value own = i == 0 ? k : min(k + i * weights, inputs_.scalar("k") - 1) & -weights;
        const int lanes = ends ? 8 : 8 * units;
        parts.push_back(bitcast(codes.load({column, place(own)}, lanes), {DType::u32, lanes / 2}));
      }
      return concatenate(parts);
    };
    const int units = width_ / 4;
    const Value low = load(units, encoding.unit_weights(), [&](const Value& own) {
      return own >> std::countr_zero(static_cast<unsigned>(encoding.planes()));
    });
    if (encoding.top_bits == 0) return {low, std::nullopt};
    const int shared = encoding.units_per_top();
    const Value tops = load(std::max(units / shared, 1), shared * kGroupWeights,
                            [&](const Value& own) { return decoder_->tops_place(own); });
    std::vector<int> lanes(width_);
    for (int i = 0; i < width_; ++i) lanes[i] = i / 4 / shared * 4 + i % 4;
    const Value unit = iota(DType::i32, width_) >> 2;
    return decoder_->word(low, libs::spread_lanes(tops, lanes),
                          units < shared ? unit + cast(k >> 5, DType::i32) : unit);
  }

  /// Codes are multiplied as they are, and each lane's sum by its scale.
  void add_step(const Registers& totals, int stream, const Value& column, const Value& start,
                const Value& k, bool ends) const {
    const Decoder& decoder = *decoder_;
    const Decoder::Unit words = load_words(column, start + k, ends);
    const int count = std::max(step_ / kGroupWeights, 1);
    std::vector<int> places(width_);
    for (int i = 0; i < width_; ++i) places[i] = i * count / width_;
    const Decoder::Group group =
        decoder.group_of(decoder.load_stored(column, start + k, count), count, places);
    const std::optional<Value> offset = decoder.offset(group);
    for (int first = 0; first < decoder.planes(); first += plane_run()) {
      for (int row = 0; row < rows_; ++row) {
        const Value x_sum = x_sums_.load(x_sum_index(row, k, first), width_);
        Variable sum = decoder.excess() == 0 ? constant(vector_, -0.0) : x_sum * -decoder.excess();
        for (int i = 2 * first; i < 2 * (first + plane_run()); ++i) {
          sum += decoder.widen(words, i / 2, i % 2) *
                 x_.load(k + row * kDepth + field_start(i / 2, i % 2), width_);
        }
        const int total = row * streams_ + stream;
        totals.set(total, totals.get(total) + sum * decoder.scale(group, first));
        if (offset) totals.set(total, totals.get(total) + x_sum * *offset);
      }
    }
  }

  void add_decoded(const Registers& totals, const std::vector<Value>& columns, const Value& start,
                   const Value& depth) const {
    const libs::Array codes = inputs_.array("codes");
    // A row's parts are read side by side, so what is fetched meanwhile is all of a later row.
    const Value ahead = max(codes.stride(0), kPrefetchBytes / 2);
    const Value share = inputs_.scalar("step_share");
    const int bytes =
        step_ * (decoder_->encoding().code_bits + decoder_->encoding().top_bits + 1) / 8;
    const auto add_each = [&](const Value& k, bool ends) {
      for (int stream = 0; stream < streams_; ++stream) {
        const Value done = ((start + k) >> std::countr_zero(static_cast<unsigned>(step_))) * share;
        codes.memory().prefetch(codes.index({columns[stream], 0}) + ahead + done, bytes);
        add_step(totals, stream, columns[stream], start, k, ends);
      }
    };
    const Value whole = depth & -step_;
    for (const Value k : range(0, whole, step_).unroll(1)) add_each(k, false);
    if (inputs_.has("ragged")) if_(whole < depth, [&] { add_each(whole, true); });
  }

  /// Adds that stretch's products for item `step` of each run.
  void multiply(const Value& start, const Value& depth, const Value& step) const {
    const auto item = [&](int stream) { return run_ * (stream / parts_) + step; };
    std::vector<Value> columns;
    for (int stream = 0; stream < streams_; ++stream) {
      const Value inside = min(first_ + item(stream), inputs_.scalar("items") - 1);
      columns.push_back(epilogue_.column(inside, stream % parts_) + first_weight_);
    }
    const Registers totals(vector_, rows_ * streams_);
    if (decoder_) {
      add_decoded(totals, columns, start, depth);
    } else {
      add_dense(totals, columns, start, depth);
    }
    for (int i = 0; i < totals.size(); ++i) {
      const int stream = i % streams_;
      sums_[sum_index(i / streams_, stream % parts_, item(stream))] += reduce_lanes(totals.get(i));
    }
  }

  void finish() const {
    const Shared<Dynamic> scales = libs::floats(rows_);
    for (int row = 0; row < rows_ && inputs_.has("norm"); ++row) {
      const Value mean = reduce_lanes(squares_.get(row)) / cast(inputs_.scalar("k"), DType::f32);
      scales[row] = rsqrt(mean + inputs_.scalar("epsilon"));
    }
    const Value count = min(inputs_.scalar("items") - first_, block_items_);
    for (const auto row : range(rows_)) {
      const Value scale = inputs_.has("norm") ? scales.load(row, 1) : constant(dtype_, 1);
      for (const Value item : range(0, count, width_)) {
        std::vector<Value> sums;
        sums.reserve(parts_);
        for (int part = 0; part < parts_; ++part) {
          sums.push_back(sums_.load(sum_index(row, part, item), width_) * scale);
        }
        epilogue_.prepare(first_row_ + row, first_ + item, width_,
                          {.when = below(item, count)})(sums);
      }
    }
  }

  const int rows_;
  const int streams_;
  const libs::Inputs& inputs_;
  const Epilogue epilogue_;
  const int parts_ = epilogue_.columns_per_item();
  const DType dtype_ = ir::sum_dtype(inputs_.array("a").dtype());
  const int width_ = target().vector_bytes / size_of(dtype_);
  const Type vector_{dtype_, width_};
  const std::optional<Decoder> decoder_ =
      Decoder::is_bound(inputs_) ? std::optional(Decoder(inputs_)) : std::nullopt;
  /// The weights in a vector as they are stored.
  const int step_ = decoder_ ? width_ * 2 * decoder_->planes() : width_;
  const Value run_ = inputs_.scalar("run");
  const Value block_items_ = run_ * (streams_ / parts_);
  const Value first_row_ = ExpertRows::is_bound(inputs_) ? Value(block_index(1)) : Value(0);
  const Value first_weight_ = ExpertRows::first_weight(inputs_, first_row_);
  const Value first_ = block_items_ * block_index();
  const Shared<Dynamic> x_ = libs::lines_of(dtype_, rows_* kDepth);
  const Shared<Dynamic> x_sums_ = libs::floats(decoder_ ? rows_ * kDepth / 2 : 1);
  const Shared<Dynamic> sums_ = libs::lines_of(dtype_, rows_* parts_* kMostItems);
  const Registers squares_{vector_, rows_};
};

libs::Family<CpuMatvecConfig> matvec_kernel{
    "matvec_cpu", [](const CpuMatvecConfig& config, const libs::Inputs& inputs) {
      CpuMatvec(config, inputs).run();
    }};

}  // namespace

void matvec_cpu(const Stream& stream, const Problem& problem) {
  const Target& target = stream.device().target();
  const std::int64_t products = ExpertRows::products(problem);
  const int rows = static_cast<int>(problem.m() / products);
  // The sums take half of the registers at most.
  const auto room = static_cast<unsigned>(target.vector_registers / 2 / rows);
  // Decoding takes registers too, and is what the time goes to.
  const int most = problem.weights ? kMostStreams / 2 : kMostStreams;
  const int streams = std::clamp(static_cast<int>(std::bit_floor(room)), 2, most);
  const int runs = streams / (problem.paired() ? 2 : 1);

  const std::int64_t items = Epilogue::count_items(problem);
  const std::int64_t row_bytes = problem.weights ? 2 * problem.weights->codes.size(1)
                                                 : problem.k() * size_of(problem.b.dtype());
  const double bytes = static_cast<double>(problem.n()) * static_cast<double>(row_bytes);
  const auto each = static_cast<std::int64_t>(
      std::clamp<double>(bytes / kBlockBytes / target.processors, 1, kBlocksPerThread));
  const std::int64_t blocks =
      std::max(bytes < kBlockBytes ? 1 : each * target.processors, ceil_div(items, kMostItems));
  const std::int64_t run = ceil_div(items, blocks * runs);

  libs::Arguments arguments;
  arguments.in("a", problem.a).in("b", problem.b).size("k", problem.k()).size("run", run);
  if (problem.fusion.norm_weight.defined()) {
    arguments.in("norm", problem.fusion.norm_weight)
        .scalar("epsilon", DType::f32, problem.fusion.norm_epsilon);
  }
  if (problem.weights) {
    const int step = target.vector_bytes * 8 / encoding_of(problem.weights->format).code_bits;
    arguments.size("step_share", ceil_div(row_bytes / 2, ceil_div(problem.k(), step)));
    Decoder::bind(arguments.flag("ragged", problem.k() % step != 0), *problem.weights);
  }
  ExpertRows::bind(stream, arguments, problem);
  Epilogue::bind(arguments, problem);
  matvec_kernel.launch(stream, {rows, streams}, {.block = 1},
                       {.blocks = {ceil_div(items, run * runs), products}}, arguments);
}

}  // namespace heddle::blas
