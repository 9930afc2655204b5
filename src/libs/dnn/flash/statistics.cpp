// What the backward passes need to know of each query.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/dnn/flash/pass.h"
#include "libs/nest.h"
#include "libs/pack.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

constexpr int kStatisticsThreads = 128;

/// A team of neighbouring threads takes one row.
struct StatisticsConfig {
  int team;
  int width;  // Elements in one access.
  int accesses;

  friend bool operator==(const StatisticsConfig&, const StatisticsConfig&) = default;
};

void trace_statistics(const StatisticsConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Value index = cast(global_index() / config.team, inputs.scalar("count").dtype());
  const Value exists = index < inputs.scalar("count");
  const std::vector<Value> row = libs::coordinates_at(inputs.scalars("sizes"), index);
  const libs::Array terms = inputs.array("log_totals").select(row);
  const Value peak = terms.load({0}, 1, {.when = exists});
  const Value rest = terms.load({1}, 1, {.when = exists});
  const Value log_total = peak + rest;
  const Value correction = select(log_total == -kInfinity, 1, exp(log_total - peak - rest));
  Variable sum = 0.0F;
  for (int i = 0; i < config.accesses; ++i) {
    const Value column = (thread_index() % config.team + i * config.team) * config.width;
    const Access access{.when = exists & (column < inputs.scalar("size")), .aligned = true};
    const Value out = inputs.array("out").select(row).load_f32({column}, config.width, access);
    Variable gradient =
        inputs.array("gradient").select(row).load_f32({column}, config.width, access);
    if (inputs.has("corrected")) {
      const libs::Array corrected = inputs.array("corrected").select(row);
      const Value rounded = cast(gradient * correction, corrected.dtype());
      corrected.store({column}, rounded, access);
      gradient = cast(rounded, DType::f32);
    }
    sum += reduce_lanes(out * gradient);
  }
  for (int step = config.team / 2; step > 0; step /= 2) sum += shuffle_xor(sum, step);
  if_(exists & (thread_index() % config.team == 0), [&] {
    const Value offset = inputs.has("huge") ? log_total : log_total * kLog2E;
    const libs::Array statistics = inputs.array("statistics").select(std::span(row).first(2));
    // Every weight of a query that sees no key is then 0.
    statistics.store({0, row[2]}, select(log_total == -kInfinity, kInfinity, offset));
    statistics.store({1, row[2]}, sum);
  });
}

}  // namespace

RowStatistics row_statistics(const Stream& stream, const Pass& pass, const View& log_totals,
                             const View& out, const View& out_gradient) {
  static libs::Family<StatisticsConfig> family("attention_statistics", trace_statistics);
  // Rows start at multiples of 16 bytes, for tensor copies.
  const Shape stored{out.size(0), out.size(1), 2, round_up(out.size(2), 4)};
  const View statistics = libs::scratch(stream, DType::f32, stored).narrow(3, 0, out.size(2));
  const bool wide = libs::has_whole_vectors(out) && libs::has_whole_vectors(out_gradient);
  const int width = wide ? 16 / size_of(out.dtype()) : 1;
  const std::int64_t loads = out.size(3) / width;
  const int team = std::min(stream.device().target().subgroup_size,
                            static_cast<int>(std::bit_ceil<std::uint64_t>(ceil_div(loads, 2))));
  const Shape rows{out.size(0), out.size(1), out.size(2)};
  const std::int64_t count = element_count(rows);
  const View corrected =
      pass.has_float_mask() ? libs::scratch(stream, out.dtype(), out.shape()) : View();
  libs::Arguments arguments;
  arguments.out("statistics", statistics).in("log_totals", log_totals).in("out", out);
  arguments.in("gradient", out_gradient)
      .out("corrected", corrected)
      .flag("huge", pass.has_huge_scores());
  for (const std::int64_t size : rows) arguments.size("sizes", size);
  arguments.scalar("count", libs::counter_for(count), count)
      .scalar("size", DType::i32, out.size(3));
  family.launch(stream, {team, width, static_cast<int>(ceil_div(loads, team))},
                {.block = kStatisticsThreads}, {.threads = count * team}, arguments);
  return {statistics, corrected.defined() ? corrected : out_gradient};
}

}  // namespace heddle::dnn::flash
