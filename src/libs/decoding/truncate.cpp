// Top-k, top-p and min-p without a sort. A block takes a row.
//
// A logit's key is its distance below the largest, in fixed point. The key at which the count, or
// the probability, reaches its target is found a digit at a time from histograms. Probabilities are
// in fixed point too, so their sums do not depend on the order of the atomics.
#include <bit>
#include <limits>

#include "base/math.h"
#include "libs/checks.h"
#include "libs/decoding/decoding.h"
#include "libs/family.h"

namespace heddle::libs {

using namespace kernel;

namespace {

constexpr float kEndless = std::numeric_limits<float>::infinity();
constexpr int kKeyBits = 29;
constexpr int kLastKey = 1 << (kKeyBits - 1);
constexpr float kWholeMass = 0x1p30F;
// No Gumbel noise lifts a logit this many temperatures, so those further down need no order.
constexpr float kReach = 40;

class RowTruncation {
 public:
  explicit RowTruncation(const Inputs& inputs) : inputs_(inputs) {}

  void trace() {
    const Value top_k = inputs_.array("top_k").load({row_});
    const Value top_p = inputs_.array("top_p").load({row_});
    const Value min_p = inputs_.array("min_p").load({row_});
    const Value by_count = (top_k > 0) & (top_k < count_);
    if_((temperature_ > 0) & (by_count | (top_p < 1) | (min_p > 0)), [&] {
      find_range();
      if_(by_count, [&] {
        cut([](const Value& /*logit*/) { return Value(1); },
            [&](const Value& /*total*/) { return top_k; });
      });
      if_(top_p < 1, [&] { cut_by_mass(top_p); });
      const Value floor = peak_ + temperature_ * log(min_p);
      for_each_logit([&](const Value& logit, const Value& token, const Value& inside) {
        const Value drops = (logit < peak_) & ((key(logit) > last_kept_) | (logit < floor));
        logits_.store({row_, token}, Value(-kEndless), {.when = inside & drops});
      });
    });
  }

 private:
  using Visit = std::function<void(const Value& logit, const Value& token, const Value& inside)>;
  using Measure = std::function<Value(const Value&)>;

  /// Past the end of the row it gives minus infinity.
  void for_each_logit(const Visit& visit) const {
    const int in_flight = target().has(Feature::serial_blocks) ? 1 : 8;
    for (const Value first : range(0, count_, in_flight * block_size()).unroll(1)) {
      const auto token = [&](int i) { return first + i * block_size() + thread_index(); };
      std::vector<Value> loaded;
      loaded.reserve(in_flight);
      for (int i = 0; i < in_flight; ++i)
        loaded.push_back(logits_.load({row_, token(i)}, 1, {.when = token(i) < count_}));
      for (int i = 0; i < in_flight; ++i)
        visit(select(token(i) < count_, loaded[i], -kEndless), token(i), token(i) < count_);
    }
  }

  void find_range() {
    Variable high = -kEndless;
    Variable low = kEndless;
    for_each_logit([&](const Value& logit, const Value& /*token*/, const Value& /*inside*/) {
      high = select(logit > high, logit, high);
      low = select((logit < low) & (logit > -kEndless), logit, low);
    });
    peak_ = block_reduce(high, Combine::max);
    // Twice the spread keeps the lowest logit clear of the last key.
    const Value spread = 2 * (peak_ - block_reduce(low, Combine::min));
    keys_a_logit_ = float{kLastKey} / max(min(spread, kReach * temperature_), 1e-20F);
  }

  Value distance(const Value& logit) const { return select(logit < peak_, peak_ - logit, 0); }
  Value key(const Value& logit) const {
    const Value scaled = distance(logit) * keys_a_logit_;
    return cast(select(scaled < float{kLastKey}, scaled, float{kLastKey}), DType::i32);
  }
  Value share(const Value& logit) const {
    return select(key(logit) <= last_kept_, exp(-distance(logit) / temperature_), 0);
  }

  void cut_by_mass(const Value& top_p) {
    Variable sum = 0.0F;
    for_each_logit([&](const Value& logit, const Value& /*token*/, const Value& /*inside*/) {
      sum += share(logit);
    });
    const Value unit = kWholeMass / max(block_reduce(sum), 1);
    cut([&](const Value& logit) { return cast(share(logit) * unit + 0.5F, DType::i32); },
        [&](const Value& total) {
          return max(cast(cast(total, DType::f32) * top_p, DType::i32), 1);
        });
  }

  /// Keeps the keys up to the first at which the `weight` so far reaches `goal` of their total.
  void cut(const Measure& weight, const Measure& goal) {
    const int bits = std::countr_zero(static_cast<unsigned>(block_size()));
    const auto digits = static_cast<int>(ceil_div(kKeyBits, bits));
    Variable prefix = 0;
    Variable wanted = 0;
    for (const Value digit : range(digits).unroll(1)) {
      const Value shift = (digits - 1 - digit) * bits;
      histogram_[thread_index()] = 0;
      barrier();
      for_each_logit([&](const Value& logit, const Value& /*token*/, const Value& /*inside*/) {
        const Value leading = key(logit) >> shift;
        if_((leading >> bits == prefix) & (key(logit) < kLastKey), [&] {
          const Value own = weight(logit);
          if_(own > 0, [&] { histogram_.atomic_add(leading & (block_size() - 1), own); });
        });
      });
      barrier();
      const Scan<Dynamic> sums = block_scan(Value(histogram_[thread_index()]));
      wanted = select(digit == 0, goal(sums.total), wanted);
      // Where the goal is never reached, the prefix leads to the last key.
      const Value falls_short = sums.inclusive < wanted;
      const Value bucket = min(block_reduce(cast(falls_short, DType::i32)),
                               min(kLastKey >> shift, block_size() - 1));
      wanted -= block_reduce(select(falls_short, sums.inclusive, 0), Combine::max);
      prefix = (prefix << bits) + bucket;
    }
    last_kept_ = min(last_kept_, prefix);
  }

  const Inputs& inputs_;
  const Array logits_ = inputs_.array("logits");
  const Value row_ = block_index();
  const Value count_ = inputs_.scalar("count");
  const Value temperature_ = inputs_.array("temperatures").load({row_});
  const Shared<Dynamic> histogram_{DType::i32, block_size()};
  Variable peak_ = 0.0F;
  Variable keys_a_logit_ = 0.0F;
  Variable last_kept_ = kLastKey;
};

}  // namespace

void truncate_logits(const Stream& stream, const View& logits, const Truncation& truncation) {
  static Family<> family("truncate_logits", [](const NoConfig& /*config*/, const Inputs& inputs) {
    release_next();
    await_previous();
    RowTruncation(inputs).trace();
  });
  const Checks check("truncate_logits", stream);
  check.array("the logits", logits, {kAny, kAny}, {DType::f32});
  const Shape rows{logits.size(0)};
  check.array("top-k", truncation.top_k, rows, {DType::i32});
  for (const View* setting : {&truncation.temperatures, &truncation.top_p, &truncation.min_p})
    check.array("a setting", *setting, rows, {DType::f32});
  Arguments arguments;
  arguments.out("logits", logits).count("count", logits.size(1));
  arguments.in("temperatures", truncation.temperatures).in("top_k", truncation.top_k);
  arguments.in("top_p", truncation.top_p).in("min_p", truncation.min_p);
  const Target& target = stream.device().target();
  const bool is_wide = target.max_block_threads >= 1024 && target.subgroup_size >= 32;
  family.launch(stream, {}, {.block = is_wide ? 1024 : 256, .resident_blocks = 1},
                {.blocks = rows[0]}, arguments);
}

}  // namespace heddle::libs
