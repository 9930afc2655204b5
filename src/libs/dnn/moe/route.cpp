// A block takes a token. Each thread counts the experts that beat its own, which is that one's
// place among the choices.
#include <heddle/dnn/experts.h>

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

constexpr int kMostRoutingThreads = 256;

class Router {
 public:
  Router(int count, const libs::Inputs& inputs) : count_(count), inputs_(inputs) {}

  void trace() const {
    const bool is_softmax = inputs_.choice<Scoring>("scoring") == Scoring::softmax;
    const Value largest = over_experts(Combine::max, [&](const Value& i) { return logit(i); });
    const Value total =
        over_experts(Combine::add, [&](const Value& i) { return exp(logit(i) - largest); });
    const auto score = [&](const Value& i) {
      return is_softmax ? exp(logit(i) - largest) / total : 1 / (1 + exp(-logit(i)));
    };
    const bool has_groups = inputs_.has("groups");
    for (const Value i : own(count_)) {
      // Scores that underflow alike still have an order.
      if (is_softmax && !inputs_.has("bias") && !has_groups) {
        merits_[i] = logit(i);
      } else {
        merits_[i] = inputs_.has("bias") ? score(i) + cast(inputs_.array("bias").load({i}), dtype_)
                                         : score(i);
      }
    }
    barrier();
    if (has_groups) keep_best_groups();

    const Value choices = inputs_.scalar("choices");
    const libs::Array experts = inputs_.array("experts").select(token_);
    for (const Value i : own(count_)) {
      const Value place = place_among(merits_, constant(DType::i32, count_), i);
      experts.store({place}, i, {.when = place < choices});
    }
    barrier();
    Variable sum = constant(dtype_, 0);
    for (const Value k : own(choices)) sum += score(experts.load({k}));
    // As in DeepSeek's models, scores that are all 0 give weights of 0.
    const Value divisor =
        inputs_.has("normalize") ? block_reduce(sum) + 1e-20 : constant(dtype_, 1);
    for (const Value k : own(choices))
      inputs_.array("weights").select(token_).store(
          {k}, score(experts.load({k})) / divisor * inputs_.scalar("scale"));
  }

 private:
  static Range<Dynamic> own(const Value& count) {
    return range(thread_index(), count, block_size());
  }
  Value logit(const Value& i) const {
    return cast(inputs_.array("logits").select(token_).load({i}), dtype_);
  }

  Value over_experts(Combine how, const std::function<Value(const Value&)>& term) const {
    Variable all = constant(dtype_, how == Combine::max ? -INFINITY : 0);
    for (const Value i : own(count_)) all = how == Combine::max ? max(all, term(i)) : all + term(i);
    return block_reduce(all, how);
  }

  /// A NaN is the best, so every one has a place of its own.
  Value place_among(const Shared<Dynamic>& merits, const Value& count, const Value& i) const {
    const prim::KeyOrder order{dtype_};
    const auto rank = [&](const Value& j) {
      return order.rank(bitcast(merits[j], order.rank_dtype()));
    };
    const Value mine = rank(i);
    Variable place = 0;
    for (const Value j : range(count).unroll(8))
      place += cast((rank(j) > mine) | ((rank(j) == mine) & (j < i)), DType::i32);
    return place;
  }

  void keep_best_groups() const {
    const int groups = inputs_.choice("groups");
    const int size = count_ / groups;
    const Shared<Dynamic> group_merits(dtype_, groups);
    for (const Value group : own(groups)) {
      Variable best = constant(dtype_, -INFINITY);
      Variable second = best;
      for (const Value i : range(group * size, (group + 1) * size)) {
        second = max(second, min(best, merits_[i]));
        best = select(isnan(best) | (best > merits_[i]), best, merits_[i]);
      }
      group_merits[group] = size > 1 ? best + second : Value(best);
    }
    barrier();
    for (const Value i : own(count_)) {
      // A kept expert must beat the others even with a bias of minus infinity.
      const Value lowest = constant(dtype_, std::numeric_limits<float>::lowest());
      const Value is_kept =
          place_among(group_merits, groups, i / size) < inputs_.scalar("kept_groups");
      merits_[i] = select(is_kept, select(merits_[i] < lowest, lowest, merits_[i]), -INFINITY);
    }
    barrier();
  }

  int count_;
  const libs::Inputs& inputs_;
  const libs::Coordinates token_{block_index()};
  const DType dtype_ = libs::wide_dtype(inputs_.array("logits").dtype());
  const Shared<Dynamic> merits_{dtype_, count_};
};

}  // namespace

void route(const Stream& stream, const View& weights, const View& experts, const View& logits,
           const Routing& routing) {
  static libs::Family<int> family("route", [](const int& count, const libs::Inputs& inputs) {
    release_next();
    await_previous();
    Router(count, inputs).trace();
  });
  const libs::Checks check("route", stream);
  check.any_floats("the logits", logits, {libs::kAny, libs::kAny});
  check.array("the experts", experts, {logits.size(0), libs::kAny}, {DType::i32});
  check.any_floats("the weights", weights, experts.shape());
  const std::int64_t count = logits.size(1);
  if (routing.bias.defined()) check.any_floats("the bias", routing.bias, {count});
  check.writable("the experts", experts, {&logits, &routing.bias, &weights});
  check.writable("the weights", weights, {&logits, &routing.bias});
  HEDDLE_REQUIRE(count >= 1 && count <= kMostExperts,
                 "route: there must be from 1 to {} experts, not {}", kMostExperts, count);
  HEDDLE_REQUIRE(routing.kept_groups >= 1 && routing.kept_groups <= routing.groups &&
                     count % routing.groups == 0,
                 "route: {} experts do not form {} equal groups, of which {} are kept", count,
                 routing.groups, routing.kept_groups);
  const std::int64_t open = count / routing.groups * routing.kept_groups;
  HEDDLE_REQUIRE(experts.size(1) >= 1 && experts.size(1) <= open,
                 "route: a token cannot choose {} of {} experts", experts.size(1), open);

  libs::Arguments arguments;
  arguments.out("weights", weights)
      .out("experts", experts)
      .in("logits", logits)
      .in("bias", routing.bias);
  arguments.choice("scoring", routing.scoring)
      .flag("normalize", routing.normalize)
      .count("choices", experts.size(1));
  arguments.scalar("scale", libs::wide_dtype(logits.dtype()), routing.scale);
  if (open < count)
    arguments.choice("groups", routing.groups).count("kept_groups", routing.kept_groups);
  const Target& target = stream.device().target();
  const std::int64_t threads =
      std::min<std::int64_t>(round_up(count, target.subgroup_size), kMostRoutingThreads);
  family.launch(stream, static_cast<int>(count), {.block = threads}, {.blocks = logits.size(0)},
                arguments);
}

}  // namespace heddle::dnn
