// A few rows times a matrix, for targets whose blocks run on one core.
//
// The time is that of reading `b`. A core reads fastest from several places at once, each running
// on through memory, because its prefetcher follows one run in a page. So a block cuts its items
// into runs, and each step takes the next item of every run.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blas/decoder.h"
#include "libs/blas/epilogue.h"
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
    for (const Value k : range(0, depth, width_)) {
      const Access inside{.when = below(k, depth)};
      const Value weight = inputs_.has("norm")
                               ? inputs_.array("norm").load_f32({start + k}, width_, inside)
                               : constant(vector_, 1);
      for (int row = 0; row < rows_; ++row) {
        const Value x = cast(inputs_.array("a").load({row, start + k}, width_, inside), dtype_);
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

  void add_decoded(const Registers& totals, const std::vector<Value>& columns, const Value& start,
                   const Value& depth) const {
    const Decoder decoder(inputs_);
    const libs::Array codes = inputs_.array("codes");
    const int unit = 8 * decoder.planes();
    for (const Value first : range(0, depth, decoder.span())) {
      std::vector<Decoder::Group> groups;
      for (const Value& column : columns) {
        groups.push_back(decoder.load_group(column, start + first));
        codes.memory().prefetch(codes.index({column, (start + first) / decoder.planes()}) +
                                kPrefetchBytes / 2);
      }
      for (const Value k : range(first, min(first + decoder.span(), depth), unit).unroll(1)) {
        for (int stream = 0; stream < streams_; ++stream) {
          const Value packed = decoder.load_unit(columns[stream], start + k);
          for (int done = 0; done < unit; done += width_)
            add(totals, stream, k + done,
                decoder.decode(packed, done, width_, groups[stream], false));
        }
      }
    }
  }

  /// Adds that stretch's products for item `step` of each run.
  void multiply(const Value& start, const Value& depth, const Value& step) const {
    const auto item = [&](int stream) { return run_ * (stream / parts_) + step; };
    std::vector<Value> columns;
    for (int stream = 0; stream < streams_; ++stream) {
      const Value inside = min(first_ + item(stream), inputs_.scalar("items") - 1);
      columns.push_back(epilogue_.column(inside, stream % parts_));
    }
    const Registers totals(vector_, rows_ * streams_);
    if (Decoder::is_bound(inputs_)) {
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
        epilogue_.prepare(row, first_ + item, width_, {.when = below(item, count)})(sums);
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
  const Value run_ = inputs_.scalar("run");
  const Value block_items_ = run_ * (streams_ / parts_);
  const Value first_ = block_items_ * block_index();
  const Shared<Dynamic> x_ = libs::lines_of(dtype_, rows_* kDepth);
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
  const int rows = static_cast<int>(problem.m());
  // The sums take half of the registers at most.
  const auto room = static_cast<unsigned>(target.vector_registers / 2 / rows);
  // Decoding takes registers too, and is what the time goes to.
  const int most = problem.weights ? kMostStreams / 2 : kMostStreams;
  const int streams = std::clamp(static_cast<int>(std::bit_floor(room)), 2, most);
  const int runs = streams / (problem.paired() ? 2 : 1);

  const std::int64_t items = Epilogue::count_items(problem);
  const double bytes = static_cast<double>(problem.n()) * static_cast<double>(problem.k()) *
                       size_of(problem.b.dtype());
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
  if (problem.weights) Decoder::bind(arguments, *problem.weights);
  Epilogue::bind(arguments, problem);
  matvec_kernel.launch(stream, {rows, streams}, {.block = 1},
                       {.blocks = ceil_div(items, run * runs)}, arguments);
}

}  // namespace heddle::blas
