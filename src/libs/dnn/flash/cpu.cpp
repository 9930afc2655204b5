// Every pass, for targets whose blocks run on one core.
//
// A task's rows lie along the lanes of its vectors, so the softmax never combines lanes, and every
// product is one loop: elements of the columns' matrices times vectors of rows.
#include <algorithm>

#include "base/math.h"
#include "libs/dnn/flash/pass.h"
#include "libs/serial.h"

namespace heddle::dnn::flash {
namespace {

using namespace kernel;

constexpr int kRows = 64;
// A tile of registers is this many elements, by an eighth of the registers in vectors of rows.
constexpr int kTile = 6;

struct SerialConfig {
  int columns;  // In one step: a multiple of `kTile`.
  int head_size;
  int value_size;

  friend bool operator==(const SerialConfig&, const SerialConfig&) = default;
};

/// Element `(i, k)` of a left factor is at `i * outer + k * inner`.
struct Factor {
  Shared<Dynamic> memory;
  int outer;
  int inner;

  Factor transposed() const { return {memory, inner, outer}; }
};

class Serial {
 public:
  Serial(const SerialConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void forward() const {
    const Shared<Dynamic> sums = zeros(config_.value_size);
    const Shared<Dynamic> peaks = libs::floats(kRows);
    const Shared<Dynamic> totals = zeros(1);
    const Shared<Dynamic> factors = libs::floats(kRows);
    for (const Value lane : lanes()) peaks.store(lane, constant(vector_, -kInfinity));
    for_each_step([&](const Value& /*met*/, const Value& /*first*/, const Value& count) {
      for (const Value lane : lanes()) {
        const Value before = peaks.load(lane, width_);
        Variable peak = before;
        for (const Value i : range(count).unroll(2))
          peak = max(peak, scores_.load(i * kRows + lane, width_));
        const Value reference = select(peak == -kInfinity, 0, peak);
        Variable total = constant(vector_, 0);
        for (const Value i : range(count).unroll(2)) {
          const Value weights = exponential(scores_.load(i * kRows + lane, width_) - reference);
          scores_.store(i * kRows + lane, weights);
          total += weights;
        }
        const Value factor = exponential(before - reference);
        peaks.store(lane, peak);
        factors.store(lane, factor);
        totals.store(lane, totals.load(lane, width_) * factor + total);
      }
      multiply(y2_.transposed(), config_.value_size, scores_, count,
               [&](const Value& at, const Value& lane, const Value& product) {
                 sums.store(at, sums.load(at, width_) * factors.load(lane, width_) + product);
               });
    });
    for (const Value lane : lanes()) {
      const Value peak = peaks.load(lane, width_);
      const Value total = totals.load(lane, width_);
      const auto [factor, log_total] = normalise(peak, total, about_.sink(task_));
      about_.store_log_total(task_, rows_at(lane), log_total, true);
      store("out2", config_.value_size, lane, [&, &factor = factor](const Value& at) {
        return select((peak == -kInfinity) & (total == 0), 0, sums.load(at, width_) * factor);
      });
    }
  }

  void backward() const {
    const bool by_keys = about_.role() == Role::keys;
    const Shared<Dynamic> x2 = load_rows("x2", config_.value_size);
    const Shared<Dynamic> first = zeros(config_.head_size);
    const Shared<Dynamic> second = zeros(config_.value_size);
    const auto add_to = [&](const Shared<Dynamic>& sums) {
      return [&](const Value& at, const Value& /*lane*/, const Value& product) {
        sums.store(at, sums.load(at, width_) + product);
      };
    };
    const Shared<Dynamic> slopes = libs::floats(config_.columns * kRows);
    for_each_step([&](const Value& met, const Value& column, const Value& count) {
      const auto for_each_score = [&](int kind, const auto& update) {
        for (const Value lane : lanes()) {
          const Value own = by_keys ? Value(0) : about_.statistic(kind, task_, met, rows_at(lane));
          for (const Value i : range(count))
            update(i * kRows + lane,
                   by_keys ? about_.statistic(kind, task_, met, column + i) : own);
        }
      };
      for_each_score(0, [&](const Value& at, const Value& offset) {
        scores_.store(at, about_.weight(scores_.load(at, width_), offset));
      });
      if (inputs_.has("out2"))
        multiply(y2_.transposed(), config_.value_size, scores_, count, add_to(second));
      if (!inputs_.has("out")) return;
      multiply(y2_, count, x2, config_.value_size,
               [&](const Value& at, const Value& /*lane*/, const Value& product) {
                 slopes.store(at, product);
               });
      for_each_score(1, [&](const Value& at, const Value& mean) {
        slopes.store(at, scores_.load(at, width_) * (slopes.load(at, width_) - mean));
      });
      multiply(y_.transposed(), config_.head_size, slopes, count, add_to(first));
    });
    for (const Value lane : lanes()) {
      store("out", config_.head_size, lane,
            [&](const Value& at) { return first.load(at, width_) * inputs_.scalar("scale"); });
      store("out2", config_.value_size, lane,
            [&](const Value& at) { return second.load(at, width_); });
    }
  }

 private:
  static Value exponential(const Value& x) { return fast::exp2(x * kLog2E); }
  Range<std::int32_t> lanes() const { return range(0, Val<std::int32_t>(used_rows_), width_); }
  Value rows_at(const Value& lane) const {
    return task_.first_row + lane + iota(DType::i32, width_);
  }

  /// Sums of `size` elements for each row, with room for a last whole tile.
  Shared<Dynamic> zeros(int size) const {
    const auto count = static_cast<int>(round_up(size, kTile)) * kRows;
    Shared<Dynamic> sums = libs::floats(count);
    for (const Value at : range(0, count, width_)) sums.store(at, constant(vector_, 0));
    return sums;
  }

  Factor make_columns(int size) const {
    const auto pitch = static_cast<int>(round_up(round_up(size, kTile), width_));
    return {libs::floats(config_.columns * pitch), pitch, 1};
  }

  /// Transposed, with the last row in place of those past it.
  Shared<Dynamic> load_rows(std::string_view name, int size) const {
    Shared<Dynamic> tile = libs::floats(size * kRows);
    for (const Value lane : lanes()) {
      const Value rows = min(rows_at(lane), about_.rows() - 1);
      for (const Value i : range(size))
        tile.store(i * kRows + lane, about_.of_rows(name, task_).load_f32({rows, i}));
    }
    return tile;
  }

  void load_columns(const Factor& tile, const libs::Array& matrix, int size, const Value& first,
                    const Value& count) const {
    for (const Value i : range((count + (kTile - 1)) / kTile * kTile)) {
      for (int start = 0; start < tile.outer; start += width_) {
        const Access inside = start + width_ <= size
                                  ? Access{}
                                  : Access{.when = iota(DType::i32, width_) < size - start};
        tile.memory.store(i * tile.outer + start,
                          start < size
                              ? matrix.load_f32({first + min(i, count - 1), start}, width_, inside)
                              : constant(vector_, 0));
      }
    }
  }

  void store(std::string_view name, int size, const Value& lane,
             const std::function<Value(const Value& at)>& result) const {
    if (!inputs_.has(name)) return;
    const Value rows = rows_at(lane);
    for (const Value i : range(size))
      about_.of_rows(name, task_)
          .store({rows, i}, result(i * kRows + lane), {.when = rows < about_.rows()});
  }

  /// Gives `finish` each vector of `left` [count, depth] times `right` [depth, rows], with its
  /// index in a matrix [count, rows] and its first row.
  void multiply(const Factor& left, const Value& count, const Shared<Dynamic>& right,
                const Value& depth,
                const std::function<void(const Value& at, const Value& lane, const Value& product)>&
                    finish) const {
    const int vectors = tile_rows_ / width_;
    for (const Value lane : range(0, used_rows_, tile_rows_)) {
      for (const Value first : range(0, count, kTile)) {
        const Registers products(vector_, kTile * vectors);
        const Value corner = cast(first * left.outer, DType::i64);
        for (const Value k : range(cast(depth, DType::i64)).unroll(4)) {
          std::vector<Value> rows;
          rows.reserve(vectors);
          for (int j = 0; j < vectors; ++j)
            rows.push_back(right.load(k * kRows + lane + j * width_, width_));
          for (int i = 0; i < kTile; ++i) {
            const Value element = left.memory[corner + k * left.inner + i * left.outer];
            for (int j = 0; j < vectors; ++j)
              products.set(i * vectors + j, products.get(i * vectors + j) + element * rows[j]);
          }
        }
        for (int i = 0; i < products.size(); ++i) {
          const Value own = lane + i % vectors * width_;
          finish((first + i / vectors) * kRows + own, own, products.get(i));
        }
      }
    }
  }

  /// Calls `body` with each step's scores in place.
  void for_each_step(const std::function<void(const Value& met, const Value& first,
                                              const Value& count)>& body) const {
    const Shared<Dynamic> x = load_rows("x", config_.head_size);
    const Span all = about_.seen_by(task_, 1);
    const Span last = about_.seen_by(min(task_.first_row + kRows, about_.rows()) - 1);
    const Value common_end = about_.seen_by(task_.first_row).end;
    for (const Value met : range(about_.heads_met())) {
      for (const Value first : range(all.begin, all.end, config_.columns)) {
        const Value count = min(all.end - first, config_.columns);
        load_columns(y_, about_.of_columns("y", task_, met), config_.head_size, first, count);
        load_columns(y2_, about_.of_columns("y2", task_, met), config_.value_size, first, count);
        multiply(y_, count, x, config_.head_size,
                 [&](const Value& at, const Value& /*lane*/, const Value& product) {
                   scores_.store(at, product * inputs_.scalar("scale"));
                 });
        if_((first < last.begin) | (first + count > common_end) | inputs_.has("mask"), [&] {
          for (const Value lane : lanes()) {
            const Span seen = about_.seen_by(rows_at(lane));
            for (const Value i : range(count)) {
              const Value at = i * kRows + lane;
              scores_.store(at, about_.score(scores_.load(at, width_), task_, met, rows_at(lane),
                                             first + i, seen));
            }
          }
        });
        body(met, first, count);
      }
    }
  }

  const SerialConfig& config_;
  const libs::Inputs& inputs_;
  const int width_ = target().vector_bytes / size_of(DType::f32);
  const Type vector_{DType::f32, width_};
  const int tile_rows_ = std::min(kRows, width_* target().vector_registers / 8);
  const Scores about_{inputs_, kRows};
  const Task task_ = about_.task(block_index());
  const Value used_rows_ =
      (min(about_.rows() - task_.first_row, kRows) + (tile_rows_ - 1)) & -tile_rows_;
  const Factor y_ = make_columns(config_.head_size);
  const Factor y2_ = make_columns(config_.value_size);
  const Shared<Dynamic> scores_ = libs::floats(config_.columns * kRows);
};

void trace_serial(const SerialConfig& config, const libs::Inputs& inputs) {
  const Serial pass(config, inputs);
  inputs.has("forward") ? pass.forward() : pass.backward();
}

constexpr int kSerialRevision = 1;
constexpr std::array kColumns{96, 48, 192};

std::vector<autotune::Candidate> list_steps() {
  return {{"default", kSerialRevision},
          {"short_steps", kSerialRevision},
          {"long_steps", kSerialRevision}};
}

bool offers_steps(const Target& /*target*/, const Pass& pass, std::size_t candidate) {
  return pass.columns() > std::min(kColumns.at(candidate), kColumns[0]);
}

void run_serial(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<SerialConfig> family("attention_cpu", trace_serial);
  libs::Arguments arguments;
  arguments.in("x", pass.x).in("x2", pass.x2).in("y", pass.y).in("y2", pass.y2);
  const std::int64_t tasks = Scores::bind(arguments, stream.device().target(), pass, kRows);
  family.launch(stream, {kColumns.at(candidate), pass.head_size(), pass.value_size()}, {.block = 1},
                {.blocks = tasks}, arguments);
}

}  // namespace

const PassSchedule kCpuSchedule{"attention_cpu", list_steps, offers_steps, run_serial};

}  // namespace heddle::dnn::flash
