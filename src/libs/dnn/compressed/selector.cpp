#include "libs/dnn/compressed/selector.h"

#include "base/math.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

/// It follows the rank of every score. As an index, it is -1.
constexpr std::uint32_t kNoKey = ~0U;
constexpr int kMergeThreads = 512;

/// Between cuts it takes at least as many scores as it keeps, and any step.
int list_capacity(std::int64_t count) {
  return static_cast<int>(round_up(count + std::max<std::int64_t>(count, 1536), kMergeThreads));
}

void bind_list(const Stream& stream, libs::Arguments& arguments, const View& out, int parts) {
  const int capacity = list_capacity(out.size(1));
  arguments.count("kept", out.size(1)).choice("capacity", capacity);
  if (Selector::shared_bytes(stream.device().target(), out.size(1)) == 0)
    arguments.out("list", libs::scratch(stream, DType::u32,
                                        {out.size(0), parts, 2 * std::int64_t{capacity}}));
}

InOut<Dynamic> list_memory(const libs::Inputs& inputs) {
  if (inputs.has("list")) return inputs.array("list").memory();
  return Shared<Dynamic>(DType::u32, std::int64_t{2} * inputs.choice("capacity"));
}

}  // namespace

int Selector::shared_bytes(const Target& target, std::int64_t count) {
  const int bytes = 2 * list_capacity(count) * size_of(DType::u32);
  return bytes <= target.shared_bytes / 2 ? bytes : 0;
}

void Selector::run(const Stream& stream, const View& out, bool best_first, int parts,
                   const std::function<void(libs::Arguments&)>& launch) {
  static libs::Family<> family("select_merge", merge);
  libs::Arguments last;
  bind_list(stream, last, out, 1);
  last.out("selected", out).flag("best_first", best_first);
  if (parts == 1) return launch(last);
  const View best = libs::scratch(stream, DType::u32, {out.size(0), 2, parts * out.size(1)});
  libs::Arguments first;
  bind_list(stream, first, out, parts);
  launch(first.out("best", best));
  family.launch(stream, {},
                {.block = std::min(kMergeThreads, stream.device().target().max_block_threads)},
                {.blocks = out.size(0)}, last.in("parts", best).count("count", best.size(2)));
}

void Selector::merge(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  Selector selector(inputs, block_size());
  const Value count = inputs.scalar("count");
  for (const Value first : range(0, count, block_size()).unroll(1)) {
    const Value place = first + thread_index();
    const auto part = [&](int half) {
      return select(place < count,
                    inputs.array("parts").load({block_index(), half, place}, 1, {place < count}),
                    kNoKey);
    };
    selector.set_key(selector.count_ + thread_index(), {part(0), part(1)}, true);
    selector.end_step();
  }
  selector.finish();
}

Selector::Selector(const libs::Inputs& inputs, int step)
    : inputs_(inputs),
      step_(step),
      capacity_(inputs.choice("capacity")),
      keys_(list_memory(inputs)),
      start_(inputs.has("list") ? inputs.array("list").index({block_index(), block_index(1), 0})
                                : constant(DType::i32, 0)) {}

Selector::Key Selector::key_at(const Value& place, const Value& when) const {
  const auto half = [&](int offset) {
    return select(when, keys_.load(start_ + offset + place, 1, {when}), kNoKey);
  };
  return {half(0), half(capacity_)};
}

void Selector::set_key(const Value& place, const Key& key, const Value& when) const {
  keys_.store(start_ + place, key.rank, {.when = when});
  keys_.store(start_ + capacity_ + place, key.index, {.when = when});
}

void Selector::give(const Value& place, const Value& score, const Value& index,
                    const Value& present, const Value& when) const {
  const Value rank = prim::KeyOrder{DType::f32, true}.rank(bitcast(score, DType::u32));
  set_key(count_ + place, {select(present, rank, kNoKey), cast(index, DType::u32)}, when);
}

void Selector::end_step() {
  count_ += step_;
  if_(count_ > capacity_ - step_, [&] { cut(); });
}

Value Selector::count_below(const Value& rank) const {
  Variable own = 0;
  for (const Value first : range(0, count_, block_size()).unroll(4)) {
    const Value place = first + thread_index();
    own += cast(key_at(place, place < count_).rank < rank, DType::i32);
  }
  return block_reduce(own);
}

void Selector::cut() {
  const Value kept = inputs_.scalar("kept");
  barrier();
  // The highest rank that no more than K are below, unless exactly K are below an earlier guess.
  Variable bar = constant(DType::u32, 0);
  Variable below = 0;
  Variable bit = select(count_ > kept, constant(DType::u32, 1U << 31), 0);
  while_([&] { return (bit != 0) & (below < kept); },
         [&] {
           const Value count = count_below(bar | bit);
           bar = select(count <= kept, bar | bit, bar);
           below = select(count <= kept, count, below);
           bit >>= 1;
         });
  bar = select(count_ > kept, bar, kNoKey);
  // The first of those at the bar take the places that are left.
  const Value spare = select(bar == kNoKey, 0, kept - below);
  Variable better = 0;
  Variable equal = 0;
  for (const Value first : range(0, count_, block_size()).unroll(1)) {
    const Key key = key_at(first + thread_index(), first + thread_index() < count_);
    // One scan counts both kinds, in the halves of a word.
    const Scan<Dynamic> counts =
        block_scan(cast(key.rank < bar, DType::i32) + (cast(key.rank == bar, DType::i32) << 16));
    const Value equal_before = equal + (counts.exclusive >> 16);
    barrier();
    set_key(better + (counts.exclusive & 0xffff) + min(equal_before, spare), key,
            (key.rank < bar) | ((key.rank == bar) & (equal_before < spare)));
    better += counts.total & 0xffff;
    equal += counts.total >> 16;
  }
  count_ = better + min(equal, spare);
  barrier();
}

/// A bitonic network in which every exchange puts the lesser key first, so that those past the end
/// need no place.
void Selector::sort() const {
  Variable run = 1;
  Variable distance = 1;
  const auto exchange = [&] {
    const Value mirror = select(distance == run, 2 * run - 1, distance);
    const Value pairs = ((count_ + (2 * distance - 1)) & -(2 * distance)) >> 1;
    for (const Value pair : range(thread_index(), pairs, block_size())) {
      const Value low = 2 * pair - (pair & (distance - 1));
      const Value high = low ^ mirror;
      const Key a = key_at(low, high < count_);
      const Key b = key_at(high, high < count_);
      const Value swaps = (b.rank < a.rank) | ((b.rank == a.rank) & (b.index < a.index));
      set_key(low, b, swaps);
      set_key(high, a, swaps);
    }
    barrier();
    const Value is_merged = distance == 1;
    run = select(is_merged, 2 * run, run);
    distance = select(is_merged, run, distance >> 1);
  };
  while_([&] { return run < count_; }, exchange);
}

void Selector::finish() {
  const Value kept = inputs_.scalar("kept");
  cut();
  if (inputs_.has("best_first")) sort();
  for (const Value place : range(thread_index(), kept, block_size())) {
    const Key key = key_at(place, place < count_);
    if (inputs_.has("selected")) {
      inputs_.array("selected").store({block_index(), place}, cast(key.index, DType::i32));
    } else {
      inputs_.array("best").store({block_index(), 0, block_index(1) * kept + place}, key.rank);
      inputs_.array("best").store({block_index(), 1, block_index(1) * kept + place}, key.index);
    }
  }
}

ScoreSink::ScoreSink(const libs::Inputs& inputs, int size) : inputs_(inputs), size_(size) {
  if (!inputs.has("scores")) selector_.emplace(inputs, size);
}

std::array<Value, 2> ScoreSink::share(const Value& steps) const {
  if (!inputs_.has("best")) return {constant(DType::i32, 0), steps};
  const Value each = (steps + block_count(1) - 1) / block_count(1);
  return {block_index(1) * each, min(block_index(1) * each + each, steps)};
}

void ScoreSink::take(const Value& step, const Value& slot, const Value& score, const Value& present,
                     const Value& when) const {
  const Value index = step * size_ + slot;
  if (selector_) return selector_->give(slot, score, index, present, when);
  inputs_.array("scores").store({block_index(), index},
                                select(present, score, inputs_.scalar("absent")),
                                {.when = when & (index < inputs_.scalar("slots"))});
}

void ScoreSink::end_step() {
  if (selector_) selector_->end_step();
}

void ScoreSink::finish(const Value& steps) {
  if (selector_) return selector_->finish();
  for (const Value slot :
       range(steps * size_ + thread_index(), inputs_.scalar("slots"), block_size()))
    inputs_.array("scores").store({block_index(), slot}, inputs_.scalar("absent"));
}

}  // namespace heddle::dnn::compressed
