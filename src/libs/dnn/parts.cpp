// Cutting long contexts into parts, and merging their results.
#include "libs/dnn/parts.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/dnn/softmax.h"
#include "libs/nest.h"
#include "libs/pack.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kQuad = 4;
constexpr int kMostParts = 1024;

struct MergeConfig {
  int team;  // Neighbouring threads, which share the parts of four elements.
  friend bool operator==(const MergeConfig&, const MergeConfig&) = default;
};

void trace_merge(const MergeConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  const Value count = inputs.scalar("count");
  const Value index = cast(global_index() / config.team, count.dtype());
  const std::vector<Value> place =
      libs::coordinates_at(inputs.scalars("sizes"), min(index, count - 1));
  const std::span row = std::span(place).first(2);
  const libs::Array log_totals = inputs.array("log_totals").select(row);
  const Value element = place[2] * kQuad;
  const Value inside = element + iota(DType::i32, kQuad) < inputs.scalar("size");
  const auto parts =
      range(thread_index() % config.team, inputs.scalar("parts"), config.team).unroll(4);
  Variable peak = -kInfinity;
  for (const Value part : parts) peak = max(peak, log_totals.load({part}));
  for (int step = 1; step < config.team; step *= 2) peak = max(peak, shuffle_xor(peak, step));
  const Value reference = select(peak == -kInfinity, 0, peak);
  Variable total = 0.0F;
  Variable sum = constant({DType::f32, kQuad}, 0);
  for (const Value part : parts) {
    const Value weight = exp(log_totals.load({part}) - reference);
    const Access access{.when = inputs.has("whole_quads") ? Value(true) : inside, .aligned = true};
    total += weight;
    sum += weight * inputs.array("means").select(row).load({part, element}, kQuad, access);
  }
  for (int step = 1; step < config.team; step *= 2) {
    total += shuffle_xor(total, step);
    sum += shuffle_xor(sum, step);
  }
  const Value stores = (index < count) & (thread_index() % config.team == 0);
  inputs.array("out").select(row).store({element}, select(total == 0, sum, sum / total),
                                        {.when = stores & inside});
}

}  // namespace

int Parts::choose(std::int64_t keys, std::int64_t tasks, std::int64_t wanted,
                  std::int64_t shortest) {
  const std::int64_t parts = std::min(wanted / tasks, keys / shortest);
  return static_cast<int>(std::clamp<std::int64_t>(parts, 1, kMostParts));
}

void Parts::run(const Stream& stream, const View& out, int parts,
                const std::function<void(libs::Arguments&)>& launch) {
  static libs::Family<MergeConfig> family("paged_merge", trace_merge);
  libs::Arguments arguments;
  if (parts == 1) return launch(arguments.out("out", out));
  const View means =
      libs::scratch(stream, DType::f32, {out.size(0), out.size(1), parts, out.size(2)});
  const View log_totals = libs::scratch(stream, DType::f32, {out.size(0), out.size(1), parts});
  launch(arguments.out("means", means).out("log_totals", log_totals));

  const Shape sizes{out.size(0), out.size(1), ceil_div(out.size(2), kQuad)};
  const std::int64_t count = element_count(sizes);
  const int team = std::min(stream.device().target().subgroup_size, parts > 32  ? 16
                                                                    : parts > 8 ? 4
                                                                                : 1);
  libs::Arguments merged;
  merged.out("out", out).in("means", means).in("log_totals", log_totals);
  for (const std::int64_t size : sizes) merged.size("sizes", size);
  merged.scalar("count", libs::counter_for(count), count).scalar("parts", DType::i32, parts);
  merged.scalar("size", DType::i32, out.size(2)).flag("whole_quads", out.size(2) % kQuad == 0);
  family.launch(stream, {team}, {.block = 128}, {.threads = count * team}, merged);
}

std::array<Value, 2> Parts::share(const Value& begin, const Value& end, int step) const {
  if (inputs_.has("out")) return {begin, end};
  const Value first = begin / step;
  const Value steps =
      (max(end + (step - 1), 0) / step - first + block_count(1) - 1) / block_count(1);
  const Value own = (first + block_index(1) * steps) * step;
  return {max(own, begin), min(own + steps * step, end)};
}

void Parts::store(const Value& query, const Value& head, const Value& element, const Value& mean,
                  const Access& access) const {
  if (inputs_.has("out")) return inputs_.array("out").store({query, head, element}, mean, access);
  inputs_.array("means").store({query, head, block_index(1), element}, mean, access);
}

void Parts::store_log_total(const Value& query, const Value& head, const Value& log_total,
                            const Value& when) const {
  if (!inputs_.has("out"))
    inputs_.array("log_totals").store({query, head, block_index(1)}, log_total, {.when = when});
}

}  // namespace heddle::dnn
