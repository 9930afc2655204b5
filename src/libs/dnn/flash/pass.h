// Flash attention as passes of one shape, and the schedules that can run them.
//
// A block keeps a tile of rows, and streams past it the tiles of columns that those see. The scores
// are `x * y^T`, their softmax is P, and its gradient dS comes from `x2 * y2^T`.
//
//     role      x    x2   y    y2   out = dS * y   out2 = P * y2
//     forward   Q         K    V                   O
//     queries   Q    dO   K    V    dQ
//     keys      K    V    Q    dO   dK             dV
//
// So no two blocks write to one place, and the gradients are the same in every run. Leaving out the
// second pass, and adding dQ up atomically in the third, saves two of seven products. It was no
// quicker on an H100, where the sums go through shared memory and the warpgroups must keep in step.
#pragma once

#include <algorithm>

#include <heddle/dnn.h>
#include <heddle/runtime/autotune.h>

#include "libs/dnn/softmax.h"
#include "libs/family.h"

namespace heddle::dnn::flash {

enum class Role : std::uint8_t { forward, queries, keys };

/// Row `r` sees the columns from `r + below` to before `r + above`, or those that a `table` gives.
struct Band {
  std::int64_t below = 0;
  std::int64_t above = 0;
  /// i32 [rows, 2]. Both of its columns rise.
  View table;
};

/// Every matrix is [B, heads, length, size], and none is empty.
struct Pass {
  Role role;
  View x;
  View x2;
  View y;
  View y2;
  /// For `Role::keys`, one of the two may be absent.
  View out;
  View out2;
  /// Forward, the optional `log_totals` of `attention`. Backward,
  /// f32 [B, H, 2, queries or more]: see `row_statistics`.
  View statistics;
  /// [B, H, rows, columns].
  View mask;
  View sinks;
  Band band;
  float scale = 1;

  std::int64_t rows() const { return x.size(2); }
  std::int64_t columns() const { return y.size(2); }
  int head_size() const { return static_cast<int>(x.size(3)); }
  int value_size() const { return static_cast<int>(y2.size(3)); }
  /// See `Exponent::huge`.
  bool has_huge_scores() const {
    return !(scale > 0) || x.dtype() == DType::f32 || has_float_mask();
  }
  bool has_float_mask() const { return mask.defined() && mask.dtype() != DType::boolean; }
};

/// The rows' or the columns' band. For packed sequences it queues a kernel, which also reports bad
/// offsets.
Band make_band(const Stream& stream, const AttentionOptions& attention, std::int64_t queries,
               std::int64_t keys, bool rows_are_keys);

/// For a band with a table: i32 [tiles of `tile_rows` rows], their numbers with the longest tasks
/// first. Its kernel also zeroes the i32 `counter`, which saves a launch.
View order_tiles(const Stream& stream, const Pass& pass, int tile_rows, const View& counter);

struct RowStatistics {
  /// For each query, the offset that `Exponent::power` takes, and the sum of `out * out_gradient`.
  View statistics;
  /// With a float mask, a copy. Where rounding an offset has multiplied a query's weights by some
  /// factor, its row here is divided by that, which leaves every gradient right.
  View out_gradient;
};
RowStatistics row_statistics(const Stream& stream, const Pass& pass, const View& log_totals,
                             const View& out, const View& out_gradient);

/// As `blas::TunedSchedule`.
struct PassSchedule {
  const char* name;
  std::vector<autotune::Candidate> (*candidates)();
  bool (*offers)(const Target& target, const Pass& pass, std::size_t candidate);
  void (*run)(const Stream& stream, const Pass& pass, std::size_t candidate);
};
extern const PassSchedule kHopperForward;
extern const PassSchedule kHopperBackward;
extern const PassSchedule kGeneralSchedule;
extern const PassSchedule kPlainSchedule;
extern const PassSchedule kCpuSchedule;

/// A schedule's candidates, from a list of tilings that each have a `name`. `kConfigure` gives the
/// kernel's config for one, if it can run the pass. The default is the first that can.
template <const auto& kTilings, auto kConfigure, int kRevision = 1>
struct Choices {
  static auto plan(const Target& target, const Pass& pass, std::size_t candidate) {
    auto config = kConfigure(target, pass, kTilings.at(std::max<std::size_t>(candidate, 1) - 1));
    for (std::size_t i = 1; candidate == 0 && !config && i < kTilings.size(); ++i)
      config = kConfigure(target, pass, kTilings[i]);
    return config;
  }
  static std::vector<autotune::Candidate> list() {
    std::vector<autotune::Candidate> all{{"default", kRevision}};
    for (const auto& tiling : kTilings) all.push_back({tiling.name(), kRevision});
    return all;
  }
  static bool offers(const Target& target, const Pass& pass, std::size_t candidate) {
    const auto config = plan(target, pass, candidate);
    return config && config != plan(target, pass, 0);
  }
};

void run_tuned(const PassSchedule& schedule, const Stream& stream, const Pass& pass);

/// Whether the tensor cores' schedules have the registers for both gradients of `Role::keys`.
inline bool fits_both_gradients(const Pass& pass) {
  return std::max(pass.head_size(), pass.value_size()) <= 128;
}

/// A block's rows, inside a kernel. All are i32.
struct Task {
  kernel::Value batch;
  kernel::Value head;
  kernel::Value first_row;
};

/// What every schedule knows of a pass, inside a kernel.
class Scores {
 public:
  /// Adds all but "x", "x2", "y" and "y2", and gives the number of tasks of `tile_rows` rows.
  static std::int64_t bind(libs::Arguments& arguments, const Target& target, const Pass& pass,
                           int tile_rows);

  Scores(const libs::Inputs& inputs, int tile_rows) : inputs_(inputs), tile_rows_(tile_rows) {}

  Role role() const;
  kernel::Value rows() const { return inputs_.scalar("rows"); }
  kernel::Value columns() const { return inputs_.scalar("columns"); }

  kernel::Value count() const { return inputs_.scalar("tasks"); }
  /// The longest come first, a few heads at a time, so that their columns stay in the L2 cache.
  /// It follows an "order" from `order_tiles`, where that is bound.
  Task task(const kernel::Value& index) const;

  /// A task meets the columns of this many heads: for keys, those of their group.
  kernel::Value heads_met() const;
  kernel::Value column_head(const Task& task, const kernel::Value& met) const;
  kernel::Value query_head(const Task& task, const kernel::Value& met) const;

  /// What a row sees, or each of a vector of them. One past the last sees nothing.
  Span seen_by(const kernel::Value& row) const;
  /// What any of a task's rows sees, from a multiple of `step`.
  Span seen_by(const Task& task, int step) const;
  /// What all see of the 16 rows that start there.
  Span seen_by_all(const kernel::Value& first_row) const;

  /// For the tensor cores' schedules, whose scores are as `adjust` leaves them.
  Exponent exponent() const;
  /// Applies the mask and the band to a subgroup's products.
  void adjust(const kernel::Registers& products, const Task& task, const kernel::Value& met,
              const kernel::Value& first_row, const kernel::Value& first_column,
              const Span& seen_by_all) const;
  /// For the others: the score in natural units, from a scaled product or a vector of rows'.
  kernel::Value score(const kernel::Value& scaled, const Task& task, const kernel::Value& met,
                      const kernel::Value& row, const kernel::Value& column,
                      const Span& seen) const;
  /// The softmax's weight for such a score.
  kernel::Value weight(const kernel::Value& score, const kernel::Value& offset) const;

  /// Backward: row 0 or 1 of `row_statistics`, for a query or a vector of them.
  kernel::Value statistic(int kind, const Task& task, const kernel::Value& met,
                          const kernel::Value& query) const;
  std::optional<kernel::Value> sink(const Task& task) const;
  /// Forward: does nothing unless the caller wants it, or past the last row.
  void store_log_total(const Task& task, const kernel::Value& row, const LogTotal& log_total,
                       const kernel::Value& when) const;

  /// The same for a subgroup's 16 rows.
  void store_log_totals(const Task& task, const kernel::Value& first_row,
                        const std::array<LogTotal, 2>& log_totals) const;

  /// A matrix of the rows, or of the columns.
  libs::Array of_rows(std::string_view name, const Task& task) const;
  libs::Array of_columns(std::string_view name, const Task& task, const kernel::Value& met) const;

  /// Stores a subgroup's 16 rows to "out" or "out2". `pair` gives two registers' results.
  void store_fragments(std::string_view name, const Task& task, const kernel::Value& first_row,
                       int registers, const std::function<kernel::Value(int)>& pair) const;

 private:
  kernel::Value masked(const kernel::Value& score, const kernel::Value& mask) const;

  const libs::Inputs& inputs_;
  int tile_rows_;
};

}  // namespace heddle::dnn::flash
