// The passes in plain arithmetic, for any device. Threads lie along the channels, so each key is
// read as one contiguous row, once for a few heads. Shared memory holds a step's products.
#include <algorithm>
#include <bit>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/dnn/compressed/schedules.h"
#include "libs/dnn/parts.h"
#include "libs/dnn/softmax.h"

namespace heddle::dnn::compressed {

using namespace kernel;

namespace {

constexpr int kPlainStep = 64;

struct PlainConfig {
  int size;
  int value_size;
  int heads;  // At once.
  friend bool operator==(const PlainConfig&, const PlainConfig&) = default;
};

class PlainBlock {
 public:
  PlainBlock(const PlainConfig& config, const libs::Inputs& inputs) : c_(config), inputs_(inputs) {}

  void attend() const {
    const Value query = block_index();
    const Value first_head = block_index(2) * c_.heads;
    const KeyList list(inputs_, query, kPlainStep);
    const Parts parts(inputs_);
    const Shared<float> sums(std::int64_t{c_.heads} * c_.value_size);
    // Each head's peak, total and latest factor.
    const Shared<float> running(std::int64_t{3} * c_.heads);
    each_thread(c_.heads * c_.value_size, [&](const Value& i) { sums[i] = 0; });
    each_thread(3 * c_.heads,
                [&](const Value& i) { running[i] = select(i % 3 == 0, -kInfinity, 0.0F); });
    const auto [begin, end] = parts.share(0, list.steps(), 1);
    for (const Value step : range(begin, end).unroll(1)) {
      look_up(list, step);
      multiply(products_, "queries", c_.size, list, step, query, first_head);
      barrier();
      soften(running);
      barrier();
      each_thread(c_.value_size, [&](const Value& channel) {
        std::vector<Variable> own;
        own.reserve(c_.heads);
        for (int h = 0; h < c_.heads; ++h)
          own.emplace_back(sums[h * c_.value_size + channel] * running[3 * h + 2]);
        each_key(list, step, channel, [&](const Value& slot, const Value&, const Value& key) {
          for (int h = 0; h < c_.heads; ++h) own[h] += products_[h * kPlainStep + slot] * key;
        });
        for (int h = 0; h < c_.heads; ++h) sums[h * c_.value_size + channel] = own[h];
      });
    }
    barrier();
    for (const Value h : range(min(inputs_.scalar("heads") - first_head, c_.heads))) {
      const Value head = first_head + h;
      const Value total = running[3 * h + 1];
      const auto [factor, log_total] = normalise(running[3 * h], total, sink_of(inputs_, head));
      store_log_total(inputs_, query, head, log_total, thread_index() == 0);
      each_thread(c_.value_size, [&, factor = factor](const Value& channel) {
        const Value sum = sums[h * c_.value_size + channel];
        parts.store(query, head, channel, select(total == 0, 0, sum * factor), {});
      });
    }
  }

  void scores() const {
    const Value query = block_index();
    const KeyList list(inputs_, query, kPlainStep);
    ScoreSink sink(inputs_, kPlainStep);
    const Shared<float> totals(kPlainStep);
    const auto [begin, end] = sink.share(list.steps());
    for (const Value step : range(begin, end).unroll(1)) {
      look_up(list, step);
      each_thread(kPlainStep, [&](const Value& slot) { totals[slot] = 0; });
      for (const Value first_head : range(0, inputs_.scalar("heads"), c_.heads).unroll(1)) {
        multiply(products_, "queries", c_.size, list, step, query, first_head);
        barrier();
        each_thread(list.filled(step), [&](const Value& slot) {
          Variable total = totals[slot];
          for (int h = 0; h < c_.heads; ++h)
            total +=
                HeadWeight(inputs_, query, first_head + h).of(products_[h * kPlainStep + slot]);
          totals[slot] = total;
        });
        barrier();
      }
      each_thread(kPlainStep, [&](const Value& slot) {
        sink.take(step, slot, totals[slot], rows_[slot] >= 0, true);
      });
      sink.end_step();
    }
    sink.finish(list.steps());
  }

  /// A CPU's block takes every few queries, and has a copy of the keys' gradient to itself.
  void backward() const {
    const Shared<float> slopes(std::int64_t{c_.heads} * kPlainStep);
    const Shared<float> sums(std::int64_t{c_.heads} * c_.size);
    for (const Value query :
         range(block_index(), inputs_.scalar("count"), block_count()).unroll(1)) {
      const KeyList list(inputs_, query, kPlainStep);
      for (const Value first_head : range(0, inputs_.scalar("heads"), c_.heads).unroll(1)) {
        each_sum([&](const Value&, const Value&, const Value& place) { sums[place] = 0; });
        for (const Value step : range(list.steps()).unroll(1)) {
          look_up(list, step);
          multiply(products_, "queries", c_.size, list, step, query, first_head);
          if (is_attention())
            multiply(slopes, "out_gradient", c_.value_size, list, step, query, first_head);
          barrier();
          differentiate(slopes, step, query, first_head);
          barrier();
          spread(sums, slopes, list, step, query, first_head);
        }
        each_sum([&](const Value& h, const Value& channel, const Value& place) {
          inputs_.array("query_gradient")
              .store({query, first_head + h, channel}, sums[place],
                     {.when = first_head + h < inputs_.scalar("heads")});
        });
      }
    }
  }

 private:
  using Visit = std::function<void(const Value&, const Value&, const Value&)>;

  bool is_attention() const { return inputs_.has("out_gradient"); }

  static void each_thread(const Operand<>& count, const std::function<void(const Value&)>& body) {
    const Value end = constant(DType::i32, count);
    for (const Value first : range(0, end, block_size()).unroll(1))
      if_(first + thread_index() < end, [&] { body(first + thread_index()); });
  }

  /// For each head and channel of the queries' gradient, with its place.
  void each_sum(const Visit& visit) const {
    for (const Value h : range(c_.heads).unroll(1))
      each_thread(c_.size, [&](const Value& channel) { visit(h, channel, h * c_.size + channel); });
  }

  /// For each slot that has a key, with its row and one of its channels.
  void each_key(const KeyList& list, const Value& step, const Value& channel,
                const Visit& visit) const {
    list.with_table(step, [&](const libs::Array& table) {
      for (const Value slot : range(list.filled(step)).unroll(1)) {
        const Value row = rows_[slot];
        if_(row >= 0, [&] { visit(slot, row, table.load_f32({row, channel})); });
      }
    });
  }

  void look_up(const KeyList& list, const Value& step) const {
    barrier();
    each_thread(kPlainStep, [&](const Value& slot) { rows_[slot] = list.row(step, slot); });
    barrier();
  }

  /// A head past the last is the last again.
  Value channel_of(std::string_view name, const Value& query, const Value& head,
                   const Value& channel, const Value& when) const {
    return inputs_.array(name).load_f32({query, min(head, inputs_.scalar("heads") - 1), channel}, 1,
                                        {.when = when});
  }

  /// Sets `out` [heads, slots] to the products of the first `size` channels.
  void multiply(const Shared<float>& out, std::string_view name, int size, const KeyList& list,
                const Value& step, const Value& query, const Value& first_head) const {
    const int lanes = target().subgroup_size;
    const int keys = std::min(16 / c_.heads, 4);
    std::vector<Value> rows;
    for (const Value first :
         range(subgroup_index() * keys, list.filled(step), block_size() / lanes * keys).unroll(1)) {
      for (int k = 0; k < keys; ++k) rows.push_back(rows_[first + k]);
      std::vector<Variable> sums(static_cast<std::size_t>(keys) * c_.heads, Variable(0.0F));
      for (const Value start : range(0, size, lanes).unroll(1)) {
        const Value channel = start + lane_index();
        const Value inside = size % lanes == 0 ? Value(true) : channel < size;
        std::vector<Variable> key(keys, Variable(0.0F));
        list.with_table(step, [&](const libs::Array& table) {
          for (int k = 0; k < keys; ++k)
            key[k] = table.load_f32({rows[k], channel}, 1, {.when = inside & (rows[k] >= 0)});
        });
        for (int h = 0; h < c_.heads; ++h) {
          const Value own = channel_of(name, query, first_head + h, channel, inside);
          for (int k = 0; k < keys; ++k) sums[h * keys + k] += own * key[k];
        }
      }
      libs::sum_each({sums.begin(), sums.end()},
                     [&](const Value& place, const Value& sum, const Value& counts) {
                       out.store(place / keys * kPlainStep + first + place % keys, sum, {counts});
                     });
    }
  }

  /// A subgroup takes a head, and calls `body` for its slots that have keys.
  void each_product(const Value& h,
                    const std::function<void(const Value&, const Value&)>& body) const {
    for (const Value first : range(0, kPlainStep, target().subgroup_size).unroll(1)) {
      const Value slot = first + lane_index();
      if_(rows_[slot] >= 0, [&] { body(slot, h * kPlainStep + slot); });
    }
  }
  Range<Dynamic> own_heads() const {
    return range(Value(subgroup_index()), c_.heads, block_size() / target().subgroup_size)
        .unroll(1);
  }

  /// Turns the products into weights, relative to each head's running peak.
  void soften(const Shared<float>& running) const {
    const Value scale = inputs_.scalar("scale");
    for (const Value h : own_heads()) {
      const Value before = running[3 * h];
      Variable largest = before;
      each_product(h, [&](const Value&, const Value& place) {
        largest = max(largest, products_[place] * scale);
      });
      const Value peak = subgroup_reduce(largest, Combine::max);
      const Value reference = select(peak == -kInfinity, 0, peak);
      Variable sum = 0.0F;
      each_product(h, [&](const Value&, const Value& place) {
        const Value weight = exp(products_[place] * scale - reference);
        products_[place] = weight;
        sum += weight;
      });
      const Value added = subgroup_reduce(sum);
      subgroup_barrier();
      if_(lane_index() == 0, [&] {
        const Value factor = exp(before - reference);
        running[3 * h] = peak;
        running[3 * h + 1] = running[3 * h + 1] * factor + added;
        running[3 * h + 2] = factor;
      });
    }
  }

  /// Leaves the weights in `products_`, and the products' gradients in `slopes`.
  void differentiate(const Shared<float>& slopes, const Value& step, const Value& query,
                     const Value& first_head) const {
    for (const Value h : own_heads()) {
      const Value head = first_head + h;
      const HeadWeight weight(inputs_, query, head);
      Variable sum = 0.0F;
      each_product(h, [&](const Value& slot, const Value& place) {
        const Value product = products_[place];
        const Value slope = is_attention()
                                ? Value(slopes[place])
                                : inputs_.array("slopes").load({query, step * kPlainStep + slot});
        slopes[place] = weight.gradient(product, slope);
        products_[place] = weight.of(product);
        sum += slope * max(product, 0);
      });
      if (is_attention()) continue;
      const Value total = subgroup_reduce(sum);
      const libs::Array out = inputs_.array("weight_gradient");
      if_((lane_index() == 0) & (head < inputs_.scalar("heads")),
          [&] { out.store({query, head}, out.load({query, head}) + total); });
    }
  }

  void spread(const Shared<float>& sums, const Shared<float>& slopes, const KeyList& list,
              const Value& step, const Value& query, const Value& first_head) const {
    const bool has_own_copy = target().has(Feature::serial_blocks);
    const libs::Array out = inputs_.array("key_gradient");
    each_thread(c_.size, [&](const Value& channel) {
      std::vector<Variable> own;
      std::vector<Value> queries;
      std::vector<Value> outs;
      for (int h = 0; h < c_.heads; ++h) {
        own.emplace_back(sums[h * c_.size + channel]);
        queries.push_back(channel_of("queries", query, first_head + h, channel, true));
        if (is_attention())
          outs.push_back(
              channel_of("out_gradient", query, first_head + h, channel, channel < c_.value_size));
      }
      each_key(list, step, channel, [&](const Value& slot, const Value& row, const Value& key) {
        Variable as_key = 0.0F;
        Variable as_value = 0.0F;
        for (int h = 0; h < c_.heads; ++h) {
          const Value slope = slopes[h * kPlainStep + slot];
          own[h] += slope * key;
          as_key += slope * queries[h];
          if (is_attention()) as_value += products_[h * kPlainStep + slot] * outs[h];
        }
        const Value place = out.index({has_own_copy ? Value(block_index()) : Value(0),
                                       list.gradient_start(step) + row, channel});
        if (has_own_copy) {
          out.memory()[place] += as_key + as_value;
        } else {
          out.memory().atomic_add(place, as_key + as_value);
        }
      });
      for (int h = 0; h < c_.heads; ++h) sums[h * c_.size + channel] = own[h];
    });
  }

  const PlainConfig& c_;
  const libs::Inputs& inputs_;
  const Shared<std::int32_t> rows_{kPlainStep};
  const Shared<float> products_{std::int64_t{c_.heads} * kPlainStep};
};

template <void (PlainBlock::*body)() const>
void trace_plain(const PlainConfig& config, const libs::Inputs& inputs) {
  release_next();
  await_previous();
  (PlainBlock(config, inputs).*body)();
}

PlainConfig configure_plain(const Job& job) {
  int heads = static_cast<int>(std::bit_ceil<unsigned>(std::min(job.pass.heads(), 8)));
  while (heads > 1 &&
         4 * heads * (job.pass.size() + 3 * kPlainStep) > job.target().shared_bytes * 3 / 4)
    heads /= 2;
  return {job.pass.size(), job.value_size, heads};
}

KernelOptions plain_options(const Target& target) {
  return {.block = target.has(Feature::serial_blocks) ? target.subgroup_size : kPlainStep,
          .resident_blocks = 1};
}

bool always_fits(const Job& /*job*/) { return true; }

void launch_plain_attend(const Job& job, libs::Arguments& arguments) {
  static libs::Family<PlainConfig> family("gathered_plain", trace_plain<&PlainBlock::attend>);
  const PlainConfig config = configure_plain(job);
  family.launch(job.stream, config, plain_options(job.target()),
                {.blocks = {job.queries(), job.parts, ceil_div(job.pass.heads(), config.heads)}},
                arguments);
}

void launch_plain_scores(const Job& job, libs::Arguments& arguments) {
  static libs::Family<PlainConfig> family("gathered_plain_scores",
                                          trace_plain<&PlainBlock::scores>);
  family.launch(job.stream, configure_plain(job), plain_options(job.target()),
                {.blocks = {job.queries(), job.parts}}, arguments);
}

void launch_plain_backward(const Job& job, libs::Arguments& arguments) {
  static libs::Family<PlainConfig> family("gathered_plain_backward",
                                          trace_plain<&PlainBlock::backward>);
  const bool is_serial = job.target().has(Feature::serial_blocks);
  family.launch(job.stream, configure_plain(job), plain_options(job.target()),
                {.blocks = is_serial ? job.parts : job.queries()},
                arguments.count("count", job.queries()));
}

}  // namespace

const GatheringKernel kPlainAttend{always_fits, launch_plain_attend};
const GatheringKernel kPlainScores{always_fits, launch_plain_scores};
const GatheringKernel kPlainBackward{always_fits, launch_plain_backward};

}  // namespace heddle::dnn::compressed
