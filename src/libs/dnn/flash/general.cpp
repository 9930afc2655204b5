// Every pass on `mma`. A block takes one task, and its threads fetch the next tile of columns by
// asynchronous copies while they compute on this one.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/math.h"
#include "libs/dnn/flash/pass.h"

namespace heddle::dnn::flash {

using namespace kernel;
using libs::kWarpRows;

namespace {

constexpr int kWarps = 4;
constexpr int kStages = 2;

struct Tiling {
  int strips;  // Of 16 rows, for each subgroup.
  int columns;

  int rows() const { return kWarps * strips * kWarpRows; }
  std::string name() const { return fmt::format("{}x{}", rows(), columns); }
  friend bool operator==(const Tiling&, const Tiling&) = default;
};

struct GeneralConfig {
  Tiling tiling;
  // Padded.
  int head_size;
  int value_size;

  friend bool operator==(const GeneralConfig&, const GeneralConfig&) = default;
};

class General {
 public:
  General(const GeneralConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {
    for (int strip = 0; strip < tiling_.strips; ++strip)
      seen_by_all_.push_back(about_.seen_by_all(row_of_strip(strip)));
  }

  void forward() const {
    const std::vector<Registers> sums = make_strips(tiling_.strips, config_.value_size);
    std::vector<RunningSoftmax> softmax(tiling_.strips, RunningSoftmax(about_.exponent()));
    for_each_step([&](const Value& met, const Value& column, const Value& stage) {
      const std::vector<Registers> scores = find_scores(met, column, stage);
      for (int strip = 0; strip < tiling_.strips; ++strip)
        scale_rows(sums[strip], softmax[strip].step(scores[strip]));
      add_weighted(sums, scores, y2_.stage(stage), 0);
    });
    for (int strip = 0; strip < tiling_.strips; ++strip) {
      const RunningSoftmax::Result result = softmax[strip].finish(about_.sink(task_));
      about_.store_log_totals(task_, row_of_strip(strip), result.log_total);
      about_.store_fragments("out2", task_, row_of_strip(strip), sums[strip].size(),
                             [&](int i) { return result.apply(sums[strip], i); });
    }
  }

  void backward() const {
    const std::vector<Registers> first =
        make_strips(inputs_.has("out") ? tiling_.strips : 0, config_.head_size);
    const std::vector<Registers> second =
        make_strips(inputs_.has("out2") ? tiling_.strips : 0, config_.value_size);
    const SharedTile x2 = make_tile(tiling_.rows(), config_.value_size, 1);
    copy(x2, about_.of_rows("x2", task_), task_.first_row, about_.rows(), "value_size");
    const Exponent exponent = about_.exponent();
    for_each_step([&](const Value& met, const Value& column, const Value& stage) {
      const std::vector<Registers> weights = find_scores(met, column, stage);
      for_each_score(0, met, column, [&](int strip, int i, const Value& offset) {
        weights[strip].set(i, exponent.power(weights[strip].get(i), offset));
      });
      if (!second.empty()) add_weighted(second, weights, y2_.stage(stage), 0);
      if (first.empty()) return;
      const std::vector<Registers> slopes = make_strips(tiling_.strips, tiling_.columns);
      multiply_rows(slopes, x2, own_row_, y2_.stage(stage));
      for_each_score(1, met, column, [&](int strip, int i, const Value& mean) {
        slopes[strip].set(i, weights[strip].get(i) * (slopes[strip].get(i) - mean));
      });
      add_weighted(first, slopes, y_.stage(stage), 0);
    });
    const auto store = [&](std::string_view name, const std::vector<Registers>& sums,
                           const Value& factor) {
      for (int strip = 0; strip < std::ssize(sums); ++strip) {
        about_.store_fragments(name, task_, row_of_strip(strip), sums[strip].size(),
                               [&](int i) { return libs::get_vector(sums[strip], i, 2) * factor; });
      }
    };
    store("out", first, inputs_.scalar("scale"));
    store("out2", second, 1.0F);
  }

 private:
  SharedTile make_tile(int rows, int size, int stages) const {
    return SharedTile(libs::FactorTile::layout(inputs_.array("x").dtype(), rows, size, false),
                      stages);
  }
  Value row_of_strip(int strip) const { return task_.first_row + own_row_ + strip * kWarpRows; }

  void copy(const SharedTile& tile, const libs::Array& matrix, const Value& first, const Value& end,
            std::string_view size) const {
    libs::copy_matrix(tile, matrix, {first, 0}, {end, inputs_.scalar(size)});
  }

  void for_each_step(const std::function<void(const Value& met, const Value& column,
                                              const Value& stage)>& body) const {
    const Span seen = about_.seen_by(task_, tiling_.columns);
    const auto fetch = [&](const Value& met, const Value& column, const Value& stage) {
      const Value end = select(met < about_.heads_met(), seen.end, 0);
      copy(y_.stage(stage), about_.of_columns("y", task_, met), column, end, "head_size");
      copy(y2_.stage(stage), about_.of_columns("y2", task_, met), column, end, "value_size");
      copy_commit();
    };
    copy(x_, about_.of_rows("x", task_), task_.first_row, about_.rows(), "head_size");
    fetch(0, seen.begin, 0);
    Variable stage = 0;
    for (const Value met : range(about_.heads_met()).unroll(1)) {
      for (const Value column : range(seen.begin, seen.end, tiling_.columns).unroll(1)) {
        copy_wait();
        barrier();
        const Value wraps = column + tiling_.columns >= seen.end;
        fetch(met + cast(wraps, DType::i32), select(wraps, seen.begin, column + tiling_.columns),
              stage ^ 1);
        body(met, column, stage);
        stage ^= 1;
      }
    }
    copy_wait();
  }

  std::vector<Registers> find_scores(const Value& met, const Value& column,
                                     const Value& stage) const {
    std::vector<Registers> scores = make_strips(tiling_.strips, tiling_.columns);
    multiply_rows(scores, x_, own_row_, y_.stage(stage));
    for (int strip = 0; strip < tiling_.strips; ++strip)
      about_.adjust(scores[strip], task_, met, row_of_strip(strip), column, seen_by_all_[strip]);
    return scores;
  }

  /// Gives `visit` each register with one kind of its query's statistics, which are loaded once.
  void for_each_score(int kind, const Value& met, const Value& column,
                      const std::function<void(int strip, int index, const Value&)>& visit) const {
    const bool by_keys = about_.role() == Role::keys;
    std::map<int, Value> loaded;
    for (int strip = 0; strip < tiling_.strips; ++strip) {
      for (int i = 0; i < tiling_.columns / 2; ++i) {
        const int key = by_keys ? i & ~2 : 2 * strip + row_of(i);
        if (!loaded.contains(key)) {
          const Value query = by_keys ? column + Accumulator::column(i)
                                      : row_of_strip(strip) + libs::fragment_row(i);
          loaded.emplace(key, about_.statistic(kind, task_, met, query));
        }
        visit(strip, i, loaded.at(key));
      }
    }
  }

  const GeneralConfig& config_;
  const libs::Inputs& inputs_;
  const Tiling& tiling_ = config_.tiling;
  const Scores about_{inputs_, tiling_.rows()};
  const Task task_ = about_.task(block_index());
  const Value own_row_ = subgroup_index() * (tiling_.strips * kWarpRows);
  const SharedTile x_ = make_tile(tiling_.rows(), config_.head_size, 1);
  const SharedTile y_ = make_tile(tiling_.columns, config_.head_size, kStages);
  const SharedTile y2_ = make_tile(tiling_.columns, config_.value_size, kStages);
  std::vector<Span> seen_by_all_;
};

void trace_general(const GeneralConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const General pass(config, inputs);
  inputs.has("forward") ? pass.forward() : pass.backward();
}

// The default is the first that fits.
constexpr auto kGeneralTilings =
    std::to_array<Tiling>({{1, 64}, {1, 32}, {1, 16}, {2, 64}, {2, 32}});

std::optional<GeneralConfig> configure_general(const Target& target, const Pass& pass,
                                               const Tiling& tiling) {
  const auto head = static_cast<int>(round_up(pass.head_size(), 32));
  const auto value = static_cast<int>(round_up(pass.value_size(), 32));
  const int size = size_of(pass.x.dtype());
  const bool forward = pass.role == Role::forward;
  const int sums = (pass.out.defined() ? head : 0) + (pass.out2.defined() ? value : 0);
  // Besides the scores and their gradients: statistics, a mask's values, and the parts of an f32.
  const int tiles = (forward                   ? 1
                     : pass.role == Role::keys ? 3
                                               : 2) +
                    (pass.mask.defined() ? 1 : 0) + size / 4;
  constexpr int kMostMatrixRegisters = 160;
  const bool is_least = tiling.strips == 1 && tiling.columns == 16;
  if (!is_least && tiling.strips * (sums + tiles * tiling.columns) / 2 > kMostMatrixRegisters)
    return std::nullopt;
  // Where it can, it leaves room for a second block.
  const int bytes = size * (tiling.rows() * (forward ? head : head + value) +
                            kStages * tiling.columns * (head + value));
  if (bytes > std::min(target.shared_bytes, is_least ? target.shared_bytes : 112 << 10))
    return std::nullopt;
  return GeneralConfig{tiling, head, value};
}

using GeneralTilings = Choices<kGeneralTilings, configure_general>;

void run_general(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<GeneralConfig> family("attention_general", trace_general);
  const Target& target = stream.device().target();
  const GeneralConfig config = GeneralTilings::plan(target, pass, candidate).value();
  libs::Arguments arguments;
  arguments.in("x", pass.x).in("x2", pass.x2).in("y", pass.y).in("y2", pass.y2);
  const std::int64_t tasks = Scores::bind(arguments, target, pass, config.tiling.rows());
  family.launch(stream, config, {.block = kWarps * libs::kWarp, .resident_blocks = 2},
                {.blocks = tasks}, arguments);
}

}  // namespace

const PassSchedule kGeneralSchedule{"attention_general", GeneralTilings::list,
                                    GeneralTilings::offers, run_general};

}  // namespace heddle::dnn::flash
