// Every pass in plain arithmetic, on any GPU.
//
// A team of neighbouring threads keeps one row in its registers. All of a block's teams read the
// same column at once, so the cache serves them together and no shared memory is needed.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/dnn/flash/pass.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

constexpr int kThreads = 128;
constexpr int kQuad = 4;
// The forward pass rescales its sums once for this many columns.
constexpr int kForwardColumns = 4;

struct PlainConfig {
  int team;
  int head_size;
  int value_size;

  int rows() const { return kThreads / team; }
  friend bool operator==(const PlainConfig&, const PlainConfig&) = default;
};

/// A thread's share of a row.
using Quads = std::vector<Value>;

class Plain {
 public:
  Plain(const PlainConfig& config, const libs::Inputs& inputs) : config_(config), inputs_(inputs) {}

  void forward() const {
    const Quads query = load(about_.of_rows("x", task_), row_, about_.rows(), config_.head_size);
    const Registers sums({DType::f32, kQuad}, quads(config_.value_size));
    Variable peak = -kInfinity;
    Variable total = 0.0F;
    for (const Value first : range(all_.begin, all_.end, kForwardColumns).unroll(1)) {
      std::vector<Value> scores;
      const Value before = peak;
      for (int i = 0; i < kForwardColumns; ++i) {
        const Value product = dot(query, load_column("y", 0, first + i, config_.head_size));
        scores.push_back(
            about_.score(product * inputs_.scalar("scale"), task_, 0, row_, first + i, seen_));
        peak = max(peak, scores.back());
      }
      const Value reference = select(peak == -kInfinity, 0, peak);
      const Value factor = fast::exp2((before - reference) * kLog2E);
      total *= factor;
      for (int i = 0; i < sums.size(); ++i) sums.set(i, sums.get(i) * factor);
      for (int i = 0; i < kForwardColumns; ++i) {
        const Value weight = fast::exp2((scores[i] - reference) * kLog2E);
        total += weight;
        add(sums, weight, load_column("y2", 0, first + i, config_.value_size));
      }
    }
    const auto [factor, log_total] = normalise(peak, total, about_.sink(task_));
    about_.store_log_total(task_, row_, log_total, thread_index() % config_.team == 0);
    const Value empty = (peak == -kInfinity) & (total == 0);
    for (int i = 0; i < sums.size(); ++i) sums.set(i, select(empty, 0, sums.get(i) * factor));
    store("out2", sums, config_.value_size, 1.0F);
  }

  void backward() const {
    const bool by_keys = about_.role() == Role::keys;
    const Quads x = load(about_.of_rows("x", task_), row_, about_.rows(), config_.head_size);
    const Quads x2 = load(about_.of_rows("x2", task_), row_, about_.rows(), config_.value_size);
    const Registers first({DType::f32, kQuad}, quads(config_.head_size));
    const Registers second({DType::f32, kQuad}, quads(config_.value_size));
    for (const Value met : range(about_.heads_met()).unroll(1)) {
      for (const Value column : range(all_.begin, all_.end).unroll(1)) {
        const auto statistic = [&](int kind) {
          return about_.statistic(kind, task_, met, by_keys ? column : row_);
        };
        const Quads y = load_column("y", met, column, config_.head_size);
        const Quads y2 = load_column("y2", met, column, config_.value_size);
        const Value weight = about_.weight(
            about_.score(dot(x, y) * inputs_.scalar("scale"), task_, met, row_, column, seen_),
            statistic(0));
        if (inputs_.has("out2")) add(second, weight, y2);
        if (inputs_.has("out")) add(first, weight * (dot(x2, y2) - statistic(1)), y);
      }
    }
    if (inputs_.has("out")) store("out", first, config_.head_size, inputs_.scalar("scale"));
    if (inputs_.has("out2")) store("out2", second, config_.value_size, 1.0F);
  }

 private:
  int quads(int size) const {
    return static_cast<int>(ceil_div(size, std::int64_t{kQuad} * config_.team));
  }
  Value element(int quad) const {
    return (thread_index() % config_.team + quad * config_.team) * kQuad;
  }

  Access within(int quad, int size, const Value& exists) const {
    if ((quad + 1) * config_.team * kQuad <= size) return {.when = exists, .aligned = true};
    const Value last = size % kQuad == 0 ? element(quad) : element(quad) + iota(DType::i32, kQuad);
    return {.when = exists & (last < size), .aligned = true};
  }

  Quads load(const libs::Array& matrix, const Value& row, const Value& end, int size) const {
    Quads parts;
    for (int quad = 0; quad < quads(size); ++quad)
      parts.push_back(
          matrix.load_f32({min(row, end - 1), element(quad)}, kQuad, within(quad, size, true)));
    return parts;
  }

  Quads load_column(std::string_view name, const Value& met, const Value& column, int size) const {
    return load(about_.of_columns(name, task_, met), column, all_.end, size);
  }

  Value dot(const Quads& a, const Quads& b) const {
    Variable products = a[0] * b[0];
    for (std::size_t i = 1; i < a.size(); ++i) products += a[i] * b[i];
    Variable sum = reduce_lanes(products);
    for (int step = config_.team / 2; step > 0; step /= 2) sum += shuffle_xor(sum, step);
    return sum;
  }

  static void add(const Registers& sums, const Value& weight, const Quads& row) {
    for (int i = 0; i < sums.size(); ++i) sums.set(i, sums.get(i) + weight * row[i]);
  }

  void store(std::string_view name, const Registers& sums, int size, const Value& factor) const {
    for (int quad = 0; quad < sums.size(); ++quad)
      about_.of_rows(name, task_)
          .store({row_, element(quad)}, sums.get(quad) * factor,
                 within(quad, size, row_ < about_.rows()));
  }

  const PlainConfig& config_;
  const libs::Inputs& inputs_;
  const Scores about_{inputs_, config_.rows()};
  const Task task_ = about_.task(block_index());
  const Value row_ = task_.first_row + thread_index() / config_.team;
  const Span seen_ = about_.seen_by(row_);
  const Span all_ = about_.seen_by(task_, 1);
};

void trace_plain(const PlainConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Plain pass(config, inputs);
  inputs.has("forward") ? pass.forward() : pass.backward();
}

constexpr int kPlainRevision = 1;

int choose_team(const Target& target, const Pass& pass, std::size_t candidate) {
  // A thread keeps two such shares forward, and six backward.
  const int share = (pass.role == Role::forward ? 32 : 16) / (candidate == 0 ? 1 : 2);
  const auto threads = ceil_div(std::max(pass.head_size(), pass.value_size()), share);
  return std::min(target.subgroup_size, static_cast<int>(std::bit_ceil<std::uint64_t>(threads)));
}

std::vector<autotune::Candidate> list_teams() {
  return {{"default", kPlainRevision}, {"teams_x2", kPlainRevision}};
}

bool offers_team(const Target& target, const Pass& pass, std::size_t candidate) {
  return choose_team(target, pass, candidate) != choose_team(target, pass, 0);
}

void run_plain(const Stream& stream, const Pass& pass, std::size_t candidate) {
  static libs::Family<PlainConfig> family("attention_plain", trace_plain);
  const Target& target = stream.device().target();
  const PlainConfig config{choose_team(target, pass, candidate), pass.head_size(),
                           pass.value_size()};
  libs::Arguments arguments;
  arguments.in("x", pass.x).in("x2", pass.x2).in("y", pass.y).in("y2", pass.y2);
  const std::int64_t tasks = Scores::bind(arguments, target, pass, config.rows());
  family.launch(stream, config, {.block = kThreads, .resident_blocks = 2}, {.blocks = tasks},
                arguments);
}

}  // namespace

const PassSchedule kPlainSchedule{"attention_plain", list_teams, offers_team, run_plain};

}  // namespace heddle::dnn::flash
