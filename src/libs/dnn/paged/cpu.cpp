// Paged attention, for targets whose blocks run on one core.
//
// A block takes one query and a few heads that share their keys. It goes through the keys a tile at
// a time, with a running maximum and total for the softmax.
#include <algorithm>
#include <functional>
#include <limits>

#include "base/math.h"
#include "libs/dnn/paged/problem.h"
#include "libs/dnn/softmax.h"
#include "libs/serial.h"

namespace heddle::dnn::paged {
namespace {

using namespace kernel;
using libs::floats;

constexpr int kTileKeys = 64;
constexpr int kMostHeads = 4;

struct SerialConfig {
  int head_size;
  int value_size;
  int page_size;
  int heads;  ///< For each block; it divides the group.
  friend bool operator==(const SerialConfig&, const SerialConfig&) = default;
};

/// For as many vectors as each has lanes: the vector of their sums.
Value sum_each(std::vector<Value> vectors) {
  const int width = vectors[0].lanes();
  while (vectors.size() > 1) {
    std::vector<Value> halved;
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      const Value pair = concatenate({vectors[i], vectors[i + 1]});
      const Value even = slice_lanes(pair, 0, width, 2);
      halved.push_back(even + slice_lanes(pair, 1, width, 2));
    }
    vectors.swap(halved);
  }
  return vectors[0];
}

class SerialAttention {
 public:
  SerialAttention(const SerialConfig& config, const libs::Inputs& inputs)
      : config_(config), inputs_(inputs) {}

  void run() {
    for (int head = 0; head < config_.heads; ++head) {
      // Not minus infinity, whose difference from itself is NaN.
      maxima_[head] = std::numeric_limits<float>::lowest();
      totals_.store(head * width_, constant(vector_, 0));
      for (int part = 0; part < parts_; ++part) {
        const Value query = inputs_.array("queries").load_f32(
            {query_, first_head_ + head, part * width_}, width_, within_head(part));
        queries_.push_back(query * inputs_.scalar("scale"));
      }
    }
    // Scores are summed for whole vectors of keys, though some may be past the end or on a bad
    // page.
    for (const Value key : range(min((keys_[1] - keys_[0] + (width_ - 1)) & -width_, kTileKeys))) {
      for (int head = 0; head < config_.heads; ++head)
        products_.store((key + head * kTileKeys) * width_, constant(vector_, 0));
    }
    for (const Value first : range(keys_[0], keys_[1], kTileKeys)) {
      const Value count = min(keys_[1] - first, kTileKeys);
      multiply_keys(first, count);
      for (const auto head : range(config_.heads).unroll(1)) find_weights(head, count);
      add_values(first, count);
    }
    store();
  }

 private:
  Access within_head(int part) const {
    const int left = config_.head_size - part * width_;
    return left >= width_ ? Access{} : Access{.when = iota(DType::i32, width_) < left};
  }
  Value load_part(const Value& row, int part) const {
    return cast(cache_.memory().load(row + part * width_, width_, within_head(part)), DType::f32);
  }

  /// Calls `visit` with each key's place in the tile and the index of its row in the cache.
  void for_each_key(const Value& first, const Value& count,
                    const std::function<void(const Value&, const Value&)>& visit) {
    const int size = config_.page_size;
    for (const Value page_start : range(first & -size, first + count, size)) {
      const Value page = sequence_.page(page_start, true);
      valid_ &= sequence_.holds(page);
      if_(sequence_.holds(page), [&] {
        const Value row = cache_.index({page, key_head_, 0, 0});
        const Value offset = page_start - first;
        for (const Value place : range(max(-offset, 0), min(count - offset, size)).unroll(1))
          visit(offset + place, row + place * cache_.stride(2));
      });
    }
  }

  /// Leaves a vector for each head and key, whose lanes add up to the score.
  void multiply_keys(const Value& first, const Value& count) {
    for_each_key(first, count, [&](const Value& key, const Value& row) {
      cache_.memory().prefetch(row + to_values_, config_.head_size * size_of(cache_.dtype()));
      const Registers sums(vector_, config_.heads);
      for (int part = 0; part < parts_; ++part) {
        const Value keys = load_part(row, part);
        for (int head = 0; head < config_.heads; ++head) {
          sums.set(head, sums.get(head) + keys * queries_[head * parts_ + part]);
        }
      }
      for (int head = 0; head < config_.heads; ++head) {
        products_.store((key + head * kTileKeys) * width_, sums.get(head));
      }
    });
  }

  void find_weights(const Value& head, const Value& count) const {
    const Value first = head * kTileKeys;
    const Value previous = maxima_[head];
    Variable highest = splat(previous, width_);
    for (const Value key : range(0, count, width_)) {
      std::vector<Value> products;
      products.reserve(width_);
      for (int i = 0; i < width_; ++i) {
        products.push_back(products_.load((first + key + i) * width_, width_));
      }
      const Value inside = iota(DType::i32, width_) < count - key;
      const Value scores = select(inside, sum_each(products), -kInfinity);
      weights_.store(first + key, scores);
      highest = max(highest, scores);
    }
    const Value maximum = reduce_lanes(highest, Combine::max);
    const Value fade = exp(splat(previous - maximum, width_));
    Variable total = totals_.load(head * width_, width_) * fade;
    for (const Value key : range(0, count, width_)) {
      const Value weights = exp(weights_.load(first + key, width_) - maximum);
      weights_.store(first + key, weights);
      total += weights;
    }
    maxima_[head] = maximum;
    fades_[head] = lane(fade, 0);
    totals_.store(head * width_, total);
  }

  void add_values(const Value& first, const Value& count) {
    for (int i = 0; i < results_.size(); ++i)
      results_.set(i, results_.get(i) * fades_[i / value_parts_]);
    for_each_key(first, count, [&](const Value& key, const Value& row) {
      for (int part = 0; part < value_parts_; ++part) {
        const Value values = load_part(row + to_values_, part);
        for (int head = 0; head < config_.heads; ++head) {
          const int result = head * value_parts_ + part;
          results_.set(result, results_.get(result) + values * weights_[key + head * kTileKeys]);
        }
      }
    });
  }

  void store() const {
    for (int head = 0; head < config_.heads; ++head) {
      const Value total = reduce_lanes(totals_.load(head * width_, width_));
      const Value share = select(total == 0, total, 1 / total);
      const Value factor = select(valid_, share, kNan);
      out_.store_log_total(query_, first_head_ + head, maxima_[head] + log(total), true);
      for (int part = 0; part < value_parts_; ++part) {
        const int left = config_.value_size - part * width_;
        out_.store(query_, first_head_ + head, part * width_,
                   results_.get(head * value_parts_ + part) * factor,
                   left >= width_ ? Access{} : Access{.when = iota(DType::i32, width_) < left});
      }
    }
  }

  const SerialConfig config_;
  const libs::Inputs& inputs_;
  const int width_ = target().vector_bytes / size_of(DType::f32);
  const int parts_ = static_cast<int>(ceil_div(config_.head_size, width_));
  const int value_parts_ = static_cast<int>(ceil_div(config_.value_size, width_));
  const Type vector_{DType::f32, width_};
  const libs::Array cache_ = inputs_.array("cache");
  const Value query_ = block_index(0);
  const Value first_head_ = block_index(2) * config_.heads;
  const Value key_head_ = first_head_ / (inputs_.scalar("heads") / inputs_.scalar("key_heads"));
  const Value to_values_ = cache_.stride(1) * inputs_.scalar("to_values");
  const Sequence sequence_{inputs_, query_, config_.page_size};
  const Parts out_{inputs_};
  const std::array<Value, 2> keys_ = out_.share(sequence_.start(), sequence_.length(), kTileKeys);
  Variable valid_ = sequence_.valid();
  std::vector<Value> queries_;
  const Registers results_{vector_, config_.heads* value_parts_};
  const Shared<Dynamic> products_ = floats(config_.heads * kTileKeys * width_);
  const Shared<Dynamic> weights_ = floats(config_.heads * kTileKeys);
  const Shared<Dynamic> totals_ = floats(config_.heads * width_);
  const Shared<Dynamic> maxima_ = floats(config_.heads);
  const Shared<Dynamic> fades_ = floats(config_.heads);
};

libs::Family<SerialConfig> attention_kernel{
    "paged_cpu", [](const SerialConfig& config, const libs::Inputs& inputs) {
      SerialAttention(config, inputs).run();
    }};

}  // namespace

void run_cpu(const Stream& stream, const Problem& problem, double parts_scale) {
  const Target& target = stream.device().target();
  // The results of a block's heads should fit in the registers.
  const int room = target.vector_registers * target.vector_bytes / size_of(DType::f32);
  int heads = std::clamp(room / problem.head_size(), 1, kMostHeads);
  while (problem.group() % heads != 0) --heads;
  const std::int64_t queries = problem.queries.size(0);
  const std::int64_t teams = problem.queries.size(1) / heads;
  const auto wanted = static_cast<std::int64_t>(parts_scale * 2 * target.processors);
  const int parts = choose_parts(problem, queries * teams, wanted, 1024);
  run_in_parts(stream, problem, parts, [&](const libs::Arguments& arguments) {
    attention_kernel.launch(stream,
                            {problem.head_size(), problem.value_size(), problem.page_size(), heads},
                            {.block = 1}, {.blocks = {queries, parts, teams}}, arguments);
  });
}

}  // namespace heddle::dnn::paged
