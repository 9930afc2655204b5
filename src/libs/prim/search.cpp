// Binary searches, and the histograms that use them.
#include <heddle/prim.h>

#include "base/fail.h"
#include "base/math.h"
#include "libs/checks.h"
#include "libs/nest.h"
#include "libs/prim/keys.h"
#include "libs/views.h"

namespace heddle::prim {

using namespace kernel;

namespace {

constexpr int kHistogramThreads = 256;
// A block counts up to this many bins in shared memory. They fit every device.
constexpr int kMostSharedBins = 4096;
constexpr std::int64_t kMostBlockValues = 1 << 30;

void trace_search(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const KeyOrder order = KeyOrder::of(inputs);
  const libs::Array sorted = inputs.array("sorted").select(libs::leading(at));
  const Value wanted = order.rank(libs::load_at(inputs.array("values"), at));
  const Value place = count_while(inputs.scalar("length"), [&](const Value& i) {
    const Value rank = order.rank(sorted.load({i}));
    return inputs.has("right") ? rank <= wanted : rank < wanted;
  });
  inputs.array("out").select(at).store({}, place);
}

/// As i64. One that counts nowhere is outside the bins.
Value bin_of(const libs::Inputs& inputs, const Value& value) {
  if (!inputs.has("edges")) return cast(value, DType::i64);
  const auto edge = [&](const Value& i) {
    return cast(inputs.array("edges").load({i}), libs::wide_dtype(value.dtype()));
  };
  const Value wide = cast(value, libs::wide_dtype(value.dtype()));
  const Value bins = inputs.scalar("bins");
  const Value reached = count_while(bins, [&](const Value& i) { return edge(i) <= wide; });
  return select(wide <= edge(bins), reached - 1, -1);
}

void trace_histogram(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  const libs::Array counts = inputs.array("counts");
  const Value bins = inputs.scalar("bins");
  const auto add = [](const InOut<Dynamic>& memory, const Value& index, const Value& amount) {
    // A core has no rival for its block's memory, nor the only block for any.
    if (block_size() == 1) return memory[index] += amount;
    memory.atomic_add(index, amount);
  };
  const auto each_value = [&](const std::function<void(const Value& i, const Value& bin)>& count) {
    const Value first = block_index() * inputs.scalar("share");
    const Value end = min(first + inputs.scalar("share"), inputs.scalar("length"));
    const int batch = inputs.has("edges") ? 1 : 4;  // Searches cannot overlap.
    for (const Value i : range(first + thread_index(), end, block_size()).unroll(batch)) {
      const Value bin = bin_of(inputs, inputs.array("values").load({i}));
      if_((bin >= 0) & (bin < bins), [&] { count(i, bin); });
    }
  };
  if (inputs.has("edges")) {
    const libs::Array edges = inputs.array("edges");
    const auto edge = [&](const Value& i) {
      return cast(edges.load({i}), libs::wide_dtype(edges.dtype()));
    };
    for (const Value i : range(global_index(), bins, global_size()))
      assert_(edge(i) <= edge(i + 1),
              "histogram: edge {} is {} and the next {}, and they must rise", i, edge(i),
              edge(i + 1));
  }
  if (!inputs.has("shares")) {
    return each_value([&](const Value& i, const Value& bin) {
      const Value amount = inputs.has("weights") ? inputs.array("weights").load({i}) : Value(1);
      add(counts.memory(), counts.index({bin}), cast(amount, counts.dtype()));
    });
  }
  const Shared<Dynamic> own(DType::i32, kMostSharedBins);
  const auto own_bins = range(thread_index(), bins, block_size());
  for (const Value bin : own_bins) own[bin] = 0;
  barrier();
  each_value([&](const Value& /*i*/, const Value& bin) { add(own, bin, 1); });
  barrier();
  for (const Value bin : own_bins) {
    if_(own[bin] > 0,
        [&] { counts.memory().atomic_add(counts.index({bin}), cast(own[bin], counts.dtype())); });
  }
}

void count_bins(std::string_view name, const Stream& stream, const View& counts, const View& values,
                const View& edges, const View& weights) {
  static libs::Family<> family("histogram", trace_histogram);
  const libs::Checks check(name, stream);
  const bool weighs = weights.defined();
  if (weighs) {
    check.numbers("the weights", weights, values.shape());
    check.array("the counts", counts, {libs::kAny}, {DType::f32, DType::f64});
  } else {
    check.indices("the counts", counts, {libs::kAny});
  }
  const std::int64_t bins = counts.size(0);
  if (name == "histogram") check.array("the edges", edges, {bins + 1}, {values.dtype()});
  check.writable("the counts", counts, {&values, &edges, &weights});
  if (bins == 0) return;

  const Target& target = stream.device().target();
  const bool serial = target.has(Feature::serial_blocks);
  // A running sum of f32 stops growing at 2^24 of its terms.
  const bool is_direct = counts.is_contiguous() && counts.dtype() != DType::f32;
  const View totals =
      is_direct ? counts : libs::scratch(stream, weighs ? DType::f64 : counts.dtype(), {bins});
  stream.zero(totals.buffer());
  const bool shares = !weighs && bins <= kMostSharedBins;
  const std::int64_t length = values.size(0);
  const std::int64_t share =
      serial && !shares
          ? std::max<std::int64_t>(length, 1)
          : std::clamp<std::int64_t>(ceil_div(length, std::int64_t{8} * target.processors),
                                     kMostSharedBins, kMostBlockValues);
  libs::Arguments arguments;
  arguments.out("counts", totals).in("values", values).in("edges", edges).in("weights", weights);
  arguments.size("bins", bins).size("length", length).size("share", share).flag("shares", shares);
  // Unless told how many blocks are enough, ptxas spills a register to fit another.
  family.launch(stream, {}, {.block = serial ? 1 : kHistogramThreads, .resident_blocks = 4},
                {.blocks = ceil_div(length, share)}, arguments);
  if (!is_direct) libs::copy(stream, counts, totals);
}

}  // namespace

Value count_while(const Value& count, const std::function<Value(const Value&)>& holds) {
  Variable low = constant(count.dtype(), 0);
  Variable high = count;
  while_([&] { return low < high; },
         [&] {
           const Value middle = low + ((high - low) >> 1);
           const Value passes = holds(middle);
           low = select(passes, middle + 1, low);
           high = select(passes, high, middle);
         });
  return low;
}

void searchsorted(const Stream& stream, const View& out, const View& sorted, const View& values,
                  bool right) {
  static libs::Map search("searchsorted", trace_search);
  const libs::Checks check("searchsorted", stream);
  check.numbers("the sorted keys", sorted, sorted.shape());
  check.axis(sorted, -1);
  check.array("the values", values, libs::resized(sorted.shape(), -1, libs::kAny),
              {sorted.dtype()});
  check.indices("the output", out, values.shape());
  check.writable("the output", out, {&sorted, &values});
  HEDDLE_REQUIRE(out.dtype() == DType::i64 || sorted.size(-1) < std::int64_t{1} << 31,
                 "searchsorted: i32 cannot hold the places of {} keys", sorted.size(-1));
  if (libs::is_empty(out)) return;
  const DType bits = libs::bits_dtype(sorted.dtype());
  std::array views{out, libs::seen_as(sorted, bits), libs::seen_as(values, bits)};
  auto& [places, keys, wanted] = views;
  libs::merge_axes({&places, &keys, &wanted}, 1);
  libs::Arguments arguments;
  arguments.out("out", places).in("sorted", keys).in("values", wanted).flag("right", right);
  arguments.scalar("length", libs::counter_for(keys.size(-1)), keys.size(-1));
  KeyOrder{sorted.dtype()}.bind(arguments);
  search.launch(stream, places.shape(), arguments);
}

void histogram(const Stream& stream, const View& counts, const View& values, const View& edges,
               const View& weights) {
  libs::Checks("histogram", stream).numbers("the values", values, {libs::kAny});
  HEDDLE_REQUIRE(values.dtype() != DType::boolean, "histogram: the values cannot be bools");
  count_bins("histogram", stream, counts, values, edges, weights);
}

void bincount(const Stream& stream, const View& counts, const View& ids, const View& weights) {
  libs::Checks("bincount", stream).numbers("the ids", ids, {libs::kAny});
  HEDDLE_REQUIRE(is_integer(ids.dtype()), "bincount: the ids hold {}, and must hold integers",
                 ids.dtype());
  count_bins("bincount", stream, counts, ids, {}, weights);
}

}  // namespace heddle::prim
