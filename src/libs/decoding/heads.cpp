// For heads that a product's epilogue cannot finish: those with a norm, or with partial RoPE. A
// team of neighbouring threads takes a head.
#include <algorithm>

#include "base/fail.h"
#include "base/math.h"
#include "libs/blocks.h"
#include "libs/checks.h"
#include "libs/decoding/decoding.h"
#include "libs/dnn/rotary.h"

namespace heddle::libs {

using namespace kernel;

namespace {

constexpr int kHeadThreads = 128;

struct HeadsConfig {
  int size;
  int turned;
  int team;
  friend bool operator==(const HeadsConfig&, const HeadsConfig&) = default;
};

void trace_heads(const HeadsConfig& config, const Inputs& inputs) {
  release_next();
  await_previous();
  const Value key_heads = inputs.scalar("key_heads");
  const Value heads = inputs.scalar("query_heads") + 2 * key_heads;
  const Value task = global_index() / config.team;
  const Value exists = task < inputs.scalar("tasks");
  const Value row = min(task, inputs.scalar("tasks") - 1) / heads;
  const Value head = cast(task % heads, DType::i32);
  const Value cached = head - inputs.scalar("query_heads");
  const Value is_query = cached < 0;
  const Value slot = inputs.array("slots").load({row});

  // Pair `i` is two elements that turn together, or two neighbours past those.
  const int half = config.turned / 2;
  struct Pair {
    Value index;
    Value inside;
    std::array<Value, 2> places;
    std::vector<Value> values;
  };
  std::vector<Pair> pairs;
  Variable squares = 0.0F;
  for (int first = 0; first < config.size / 2; first += config.team) {
    const Value i = first + thread_index() % config.team;
    Pair pair{i,
              i < config.size / 2,
              {select(i < half, i, 2 * i), select(i < half, i + half, 2 * i + 1)}};
    for (const Value& place : pair.places) {
      const Value query =
          inputs.array("queries").load_f32({row, head, place}, 1, {.when = pair.inside & is_query});
      const Value other = inputs.array("keys_values")
                              .load_f32({row, cached, place}, 1, {.when = pair.inside & !is_query});
      pair.values.push_back(select(is_query, query, other));
      squares += pair.values.back() * pair.values.back();
    }
    pairs.push_back(std::move(pair));
  }
  const Value mean = across_team(config.team, squares, Combine::add) / config.size;
  const Value scale = rsqrt(mean + inputs.scalar("epsilon"));

  const Value page_size = inputs.scalar("page_size");
  for (const Pair& pair : pairs) {
    const auto normalised = [&](int part) -> Value {
      if (!inputs.has("query_norm")) return pair.values[part];
      const auto weight = [&](std::string_view name) {
        return inputs.array(name).load_f32({pair.places.at(part)}, 1, {.when = pair.inside});
      };
      const Value own = select(is_query, weight("query_norm"), weight("key_norm"));
      return pair.values[part] * scale * (own + inputs.scalar("offset"));
    };
    const std::array plain{normalised(0), normalised(1)};
    const Access turns{.when = pair.index < half};
    const std::array turned =
        dnn::turn(plain[0], plain[1], inputs.array("angles").load({row, pair.index}, 1, turns),
                  inputs.array("angles").load({row, pair.index + half}, 1, turns));
    for (int part = 0; part < 2; ++part) {
      const Value& place = pair.places.at(part);
      const Value result = select(cached >= key_heads, pair.values[part],
                                  select(pair.index < half, turned.at(part), plain.at(part)));
      const Value stores = exists & pair.inside;
      inputs.array("out").store({row, head, place}, result, {.when = stores & is_query});
      inputs.array("cache").store(
          {slot / page_size, cached, slot % page_size, place}, result,
          {.when = stores & !is_query & (slot >= 0) & (slot < inputs.scalar("slot_count"))});
    }
  }
}

}  // namespace

void place_heads(const Stream& stream, const View& out, const View& cache, const View& queries,
                 const View& keys_values, const View& slots, const HeadSteps& steps) {
  static Family<HeadsConfig> family("place_heads", trace_heads);
  const Checks check("place_heads", stream);
  check.floats("the queries", queries, {kAny, kAny, kAny});
  const std::int64_t rows = queries.size(0);
  const std::int64_t size = queries.size(2);
  check.floats("the output", out, queries.shape());
  check.floats("the cache", cache, {kAny, kAny, kAny, size});
  check.floats("the keys and values", keys_values, {rows, cache.size(1), size});
  check.array("the slots", slots, {rows}, {DType::i32});
  check.array("the angles", steps.angles, {rows, kAny}, {DType::f32});
  const std::int64_t turned = steps.angles.size(1);
  HEDDLE_REQUIRE(size % 2 == 0 && turned % 2 == 0 && turned <= size,
                 "place_heads: cannot turn {} elements of heads of {}", turned, size);
  if (steps.query_norm.defined() || steps.key_norm.defined()) {
    check.floats("the queries' norm", steps.query_norm, {size});
    check.floats("the keys' norm", steps.key_norm, {size});
  }
  const std::int64_t tasks = rows * (queries.size(1) + cache.size(1));
  Arguments arguments;
  arguments.out("out", out).out("cache", cache).in("queries", queries);
  arguments.in("keys_values", keys_values).in("slots", slots).in("angles", steps.angles);
  arguments.in("query_norm", steps.query_norm).in("key_norm", steps.key_norm);
  arguments.scalar("epsilon", DType::f32, steps.norm_epsilon)
      .scalar("offset", DType::f32, steps.norm_offset);
  arguments.count("query_heads", queries.size(1)).count("key_heads", cache.size(1) / 2);
  arguments.count("page_size", cache.size(2)).size("slot_count", cache.size(0) * cache.size(2));
  const int team = std::min(stream.device().target().subgroup_size, 32);
  family.launch(stream, {static_cast<int>(size), static_cast<int>(turned), team},
                {.block = kHeadThreads}, {.threads = tasks * team}, arguments.size("tasks", tasks));
}

}  // namespace heddle::libs
