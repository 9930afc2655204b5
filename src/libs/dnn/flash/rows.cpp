// The kernels before and after the backward passes, which go through memory once.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/dnn/flash/pass.h"
#include "libs/nest.h"
#include "libs/pack.h"

namespace heddle::dnn::flash {

using namespace kernel;

namespace {

constexpr int kThreads = 128;

/// A team of neighbouring threads takes one row.
struct Config {
  int team;
  int width;  // Elements in one access.
  int accesses;

  friend bool operator==(const Config&, const Config&) = default;
};

struct Row {
  Row(const Config& config, const libs::Inputs& inputs)
      : index(cast(global_index() / config.team, inputs.scalar("count").dtype())),
        exists(index < inputs.scalar("count")),
        place(libs::coordinates_at(inputs.scalars("sizes"), index)) {
    for (int i = 0; i < config.accesses; ++i) {
      const Value column = (thread_index() % config.team + i * config.team) * config.width;
      parts.emplace_back(
          column, Access{.when = exists & (column < inputs.scalar("size")), .aligned = true});
    }
  }

  Value index;
  Value exists;
  std::vector<Value> place;
  std::vector<std::pair<Value, Access>> parts;
};

void launch_on_rows(libs::Family<Config>& family, const Stream& stream, const View& a,
                    const View& b, libs::Arguments& arguments) {
  const bool wide = libs::has_whole_vectors(a) && libs::has_whole_vectors(b);
  const int width = wide ? 16 / size_of(a.dtype()) : 1;
  const std::int64_t loads = std::max<std::int64_t>(1, a.size(3) / width);
  const int team = std::min(stream.device().target().subgroup_size,
                            static_cast<int>(std::bit_ceil<std::uint64_t>(ceil_div(loads, 2))));
  const std::int64_t count = a.size(0) * a.size(1) * a.size(2);
  for (int axis = 0; axis < 3; ++axis) arguments.size("sizes", a.size(axis));
  arguments.scalar("count", libs::counter_for(count), count).scalar("size", DType::i32, a.size(3));
  family.launch(stream, {team, width, static_cast<int>(ceil_div(loads, team))}, {.block = kThreads},
                {.threads = count * team}, arguments);
}

void trace_statistics(const Config& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Row row(config, inputs);
  Variable sum = 0.0F;
  for (const auto& [column, access] : row.parts) {
    const Value out =
        inputs.array("out").select(row.place).load_f32({column}, config.width, access);
    sum += reduce_lanes(
        out * inputs.array("gradient").select(row.place).load_f32({column}, config.width, access));
  }
  for (int step = config.team / 2; step > 0; step /= 2) sum += shuffle_xor(sum, step);
  if_(row.exists & (thread_index() % config.team == 0), [&] {
    const Value log_total = inputs.array("log_totals").select(row.place).load({});
    // Every weight of a query that sees no key is then 0.
    const Value offset = select(log_total == -kInfinity, kInfinity,
                                inputs.has("huge") ? log_total : log_total * kLog2E);
    const libs::Array statistics = inputs.array("statistics").select(std::span(row.place).first(2));
    statistics.store({0, row.place[2]}, offset);
    statistics.store({1, row.place[2]}, sum);
  });
}

void trace_scaling(const Config& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Row row(config, inputs);
  std::vector<Value> sums;
  sums.reserve(row.parts.size());
  for (const auto& [column, access] : row.parts)
    sums.push_back(inputs.array("sums").select(row.place).load({column}, config.width, access));
  for (int i = 0; const auto& [column, access] : row.parts)
    inputs.array("out").select(row.place).store({column}, sums[i++] * inputs.scalar("factor"),
                                                access);
}

}  // namespace

View row_statistics(const Stream& stream, const View& log_totals, const View& out,
                    const View& out_gradient, bool huge_scores) {
  static libs::Family<Config> family("attention_statistics", trace_statistics);
  // Rows start at multiples of 16 bytes, for tensor copies.
  const View statistics =
      libs::scratch(stream, DType::f32, {out.size(0), out.size(1), 2, round_up(out.size(2), 4)})
          .narrow(3, 0, out.size(2));
  libs::Arguments arguments;
  arguments.out("statistics", statistics).in("log_totals", log_totals).in("out", out);
  arguments.in("gradient", out_gradient).flag("huge", huge_scores);
  launch_on_rows(family, stream, out, out_gradient, arguments);
  return statistics;
}

void scale_sums(const Stream& stream, const View& out, const View& sums, float factor) {
  static libs::Family<Config> family("attention_scale", trace_scaling);
  libs::Arguments arguments;
  arguments.out("out", out).in("sums", sums).scalar("factor", DType::f32, factor);
  launch_on_rows(family, stream, out, sums, arguments);
}

}  // namespace heddle::dnn::flash
