#include "libs/dnn/compressed/selector.h"

#include <bit>

#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

constexpr int kKeyBytes = 8;

int list_capacity(std::int64_t count) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(
      count + std::max<std::int64_t>(count / 2, Selector::kMostOffers)));
}

/// It follows every other key, and its index is -1.
Value no_key() { return ~constant({DType::u32, 2}, 0); }

Value precedes(const Value& a, const Value& b) {
  return (lane(a, 0) < lane(b, 0)) | ((lane(a, 0) == lane(b, 0)) & (lane(a, 1) < lane(b, 1)));
}

void bind_list(const Stream& stream, libs::Arguments& arguments, const View& out, int parts) {
  const int capacity = list_capacity(out.size(1));
  arguments.count("kept", out.size(1)).choice("capacity", capacity);
  if (Selector::shared_bytes(stream.device().target(), out.size(1)) == 0)
    arguments.out("list", libs::scratch(stream, DType::u32, {out.size(0), parts, 2 * capacity}));
}

InOut<Dynamic> list_memory(const libs::Inputs& inputs) {
  if (inputs.has("list")) return inputs.array("list").memory();
  return Shared<Dynamic>(DType::u32, 2 * inputs.choice("capacity"));
}

}  // namespace

int Selector::shared_bytes(const Target& target, std::int64_t count) {
  const int bytes = list_capacity(count) * kKeyBytes;
  return bytes <= target.shared_bytes / 2 ? bytes : 0;
}

void Selector::run(const Stream& stream, const View& out, int parts,
                   const std::function<void(libs::Arguments&)>& launch) {
  static libs::Family<> family("select_merge", merge);
  libs::Arguments arguments;
  bind_list(stream, arguments, out, parts);
  if (parts == 1) return launch(arguments.out("selected", out));
  const View best = libs::scratch(stream, DType::u32, {out.size(0), parts * out.size(1), 2});
  launch(arguments.out("best", best));
  libs::Arguments merged;
  bind_list(stream, merged, out, 1);
  merged.out("selected", out).in("offers", best).count("count", best.size(1));
  family.launch(stream, {}, {.block = kMostOffers}, {.blocks = out.size(0)}, merged);
}

void Selector::merge(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  Selector selector(inputs);
  const Value count = inputs.scalar("count");
  for (const Value first : range(0, count, block_size()).unroll(1)) {
    const Value place = first + thread_index();
    const Value key = inputs.array("offers").load({block_index(), min(place, count - 1), 0}, 2);
    selector.offer_key(key, place < count);
    selector.settle();
    barrier();
  }
  selector.finish();
}

Selector::Selector(const libs::Inputs& inputs)
    : inputs_(inputs),
      capacity_(inputs.choice("capacity")),
      keys_(list_memory(inputs)),
      start_(inputs.has("list") ? inputs.array("list").index({block_index(), block_index(1), 0})
                                : constant(DType::i32, 0)),
      bar_(no_key()) {
  if_(thread_index() == 0, [&] { count_[0] = 0; });
  barrier();
}

Value Selector::key_at(const Value& place) const { return keys_.load(start_ + 2 * place, 2); }

void Selector::set_key(const Value& place, const Value& key, const Value& when) const {
  keys_.store(start_ + 2 * place, key, {.when = when});
}

void Selector::offer(const Value& score, const Value& index, const Value& when) const {
  const Value rank = prim::KeyOrder{DType::f32, true}.rank(bitcast(score, DType::u32));
  offer_key(concatenate({rank, cast(index, DType::u32)}), when);
}

void Selector::offer_key(const Value& key, const Value& when) const {
  if_(when & precedes(key, bar_),
      [&] { set_key(count_.atomic_add(0, 1, {.scope = Scope::block}), key, true); });
}

/// A bitonic network in which every exchange puts the lesser key first, so that those past the
/// `count` need no place.
void Selector::sort(const Value& count) const {
  Variable run = 1;
  Variable distance = 1;
  const auto exchange = [&] {
    const Value mirror = select(distance == run, 2 * run - 1, distance);
    const Value pairs = (count + (2 * distance - 1)) / (2 * distance) * distance;
    for (const Value pair : range(thread_index(), pairs, block_size())) {
      const Value low = 2 * pair - (pair & (distance - 1));
      const Value high = low ^ mirror;
      if_(high < count, [&] {
        const Value first = key_at(low);
        const Value second = key_at(high);
        const Value swaps = precedes(second, first);
        set_key(low, second, swaps);
        set_key(high, first, swaps);
      });
    }
    barrier();
    const Value is_merged = distance == 1;
    run = select(is_merged, 2 * run, run);
    distance = select(is_merged, run, distance >> 1);
  };
  while_([&] { return run < count; }, exchange);
}

void Selector::settle() {
  barrier();
  const Value count = count_[0];
  if_(count > capacity_ - kMostOffers, [&] {
    const Value kept = inputs_.scalar("kept");
    sort(count);
    bar_ = key_at(kept - 1);
    if_(thread_index() == 0, [&] { count_[0] = kept; });
  });
}

void Selector::finish() {
  barrier();
  const Value count = count_[0];
  const Value kept = inputs_.scalar("kept");
  sort(count);
  for (const Value place : range(thread_index(), kept, block_size())) {
    Variable key = no_key();
    if_(place < count, [&] { key = key_at(place); });
    if (inputs_.has("selected")) {
      inputs_.array("selected").store({block_index(), place}, cast(lane(key, 1), DType::i32));
    } else {
      inputs_.array("best").store({block_index(), block_index(1) * kept + place, 0}, key);
    }
  }
}

ScoreSink::ScoreSink(const libs::Inputs& inputs) : inputs_(inputs) {
  if (!inputs.has("scores")) selector_.emplace(inputs);
}

std::array<Value, 2> ScoreSink::share(const Value& steps) const {
  if (!inputs_.has("best")) return {constant(DType::i32, 0), steps};
  const Value each = (steps + block_count(1) - 1) / block_count(1);
  return {block_index(1) * each, min(block_index(1) * each + each, steps)};
}

void ScoreSink::take(const Value& slot, const Value& score, const Value& present,
                     const Value& when) const {
  if (selector_) return selector_->offer(score, slot, when & present);
  inputs_.array("scores").store({block_index(), slot},
                                select(present, score, inputs_.scalar("absent")),
                                {.when = when & (slot < inputs_.scalar("slots"))});
}

void ScoreSink::end_step() {
  if (selector_) selector_->settle();
}

void ScoreSink::finish(const Value& slots_taken) {
  if (selector_) return selector_->finish();
  for (const Value slot : range(slots_taken + thread_index(), inputs_.scalar("slots"), block_size()))
    inputs_.array("scores").store({block_index(), slot}, inputs_.scalar("absent"));
}

}  // namespace heddle::dnn::compressed
