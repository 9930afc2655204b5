// Paged attention with a block for each head of each query.
//
// A team of neighbouring lanes shares one key, and keeps a running softmax over its keys. The teams
// are then merged within each subgroup, within the block, and across a cluster.
#include <algorithm>
#include <bit>
#include <limits>

#include "base/math.h"
#include "libs/dnn/paged/problem.h"
#include "libs/dnn/softmax.h"

namespace heddle::dnn::paged {

using namespace kernel;

namespace {

// Loads of keys that a thread has in flight, and as many of values.
constexpr int kLoadsInFlight = 4;
// The largest cluster that every GPU with clusters can run.
constexpr int kSplits = 8;

struct PlainConfig {
  int head_size;
  int value_size;
  int page_size;
  int width;   // Elements in one load.
  int splits;  // Blocks of a cluster that share a head's keys.
  bool latent;
  friend bool operator==(const PlainConfig&, const PlainConfig&) = default;
};

/// One element of a softmax-weighted sum in progress: the result is `sum / weight`, where both are
/// scaled by `2^-peak`.
struct Partial {
  Value peak;
  Value weight;
  Value sum;
};

Partial merge(const std::vector<Partial>& parts) {
  Variable peak = parts[0].peak;
  for (const Partial& part : parts) peak = max(peak, part.peak);
  Variable weight = 0.0F;
  Variable sum = 0.0F;
  for (const Partial& part : parts) {
    const Value factor = exp2(part.peak - peak);
    weight += part.weight * factor;
    sum += part.sum * factor;
  }
  return {peak, weight, sum};
}

class PlainAttention {
 public:
  PlainAttention(const PlainConfig& config, const libs::Inputs& inputs)
      : config_(config),
        inputs_(inputs),
        cache_(inputs.array("cache")),
        team_(std::min<int>(target().subgroup_size,
                            std::bit_ceil<unsigned>(config.head_size / config.width))),
        chunks_(static_cast<int>(ceil_div(config.head_size / config.width, team_))),
        keys_in_flight_(std::max(1, kLoadsInFlight / chunks_)),
        split_(block_index() % config.splits),
        task_(block_index() / config.splits),
        query_(task_ / inputs.scalar("heads")),
        head_(task_ % inputs.scalar("heads")),
        key_head_(head_ / (inputs.scalar("heads") / inputs.scalar("key_heads"))),
        value_head_(key_head_ + inputs.scalar("to_values")),
        sequence_(inputs, query_, config.page_size),
        parts_(inputs),
        keys_(parts_.share(sequence_.start(), sequence_.length(), config.page_size)),
        sums_(chunks_, Variable(constant({DType::f32, config.width}, 0))),
        shared_(DType::f32, std::int64_t{subgroups()} * record_size()) {}

  void trace() {
    release_next();
    std::vector<Variable> pages;
    pages.reserve(keys_in_flight_);
    for (int i = 0; i < keys_in_flight_; ++i) pages.emplace_back(page_of(key_at(keys_[0], i)));
    const std::optional<MBarrier> arrived =
        config_.splits > 1 ? std::optional(expect_records()) : std::nullopt;
    await_previous();
    attend(pages);
    share_subgroup_result();
    barrier();
    if (arrived) {
      merge_cluster(*arrived);
    } else {
      for_each_element([&](const Value& i) { finish(i, merge_records(shared_, subgroups(), i)); });
    }
  }

 private:
  static int subgroups() { return block_size() / target().subgroup_size; }
  /// A subgroup's or a block's result is its sums, then its peak and its weight.
  int record_size() const { return config_.head_size + 2; }
  Value element(int chunk) const {
    return ((thread_index() & (team_ - 1)) + chunk * team_) * config_.width;
  }
  Value inside(int chunk) const {
    return (chunk + 1) * team_ * config_.width <= config_.head_size
               ? Value(true)
               : element(chunk) < config_.head_size;
  }

  /// The keys that the cluster takes at once, one for each team.
  int sweep() const { return block_size() / team_ * config_.splits; }
  Value key_at(const Value& first, int i) const {
    return first + i * sweep() + split_ * (block_size() / team_) + thread_index() / team_;
  }
  Value page_of(const Value& key) const { return sequence_.page(key, key < keys_[1]); }

  std::vector<Value> load_row(const Value& page, const Value& head, const Value& key,
                              const Value& when) const {
    std::vector<Value> row;
    row.reserve(chunks_);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      row.push_back(cache_.load({page, head, key & (config_.page_size - 1), element(chunk)},
                                config_.width, {.when = when & inside(chunk), .aligned = true}));
    }
    return row;
  }

  Value score(const std::vector<Value>& query, const std::vector<Value>& key) const {
    Variable total = 0.0F;
    for (int chunk = 0; chunk < chunks_; ++chunk)
      total += reduce_lanes(query[chunk] * cast(key[chunk], DType::f32));
    for (int step = team_ / 2; step > 0; step /= 2) total += shuffle_xor(total, step);
    return total;
  }

  /// `pages` holds those of the first round's keys: each round looks up the next one's.
  void attend(std::vector<Variable>& pages) {
    const Value scale = inputs_.scalar("scale") * kLog2E;
    std::vector<Value> query;
    query.reserve(chunks_);
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      query.push_back(inputs_.array("queries").load_f32({query_, head_, element(chunk)},
                                                        config_.width,
                                                        {.when = inside(chunk), .aligned = true}));
    }
    const int round = sweep() * keys_in_flight_;
    for (const Value first : range(keys_[0], keys_[1], round).unroll(1)) {
      std::vector<std::vector<Value>> keys;
      std::vector<std::vector<Value>> values;
      std::vector<Value> penalties;
      for (int i = 0; i < keys_in_flight_; ++i) {
        const Value key = key_at(first, i);
        const Value wanted = key < keys_[1];
        const Value page = pages[i];
        pages[i] = page_of(key + round);
        const Value present = wanted & sequence_.holds(page);
        keys.push_back(load_row(page, key_head_, key, present));
        values.push_back(config_.latent ? keys.back() : load_row(page, value_head_, key, present));
        penalties.push_back(select(present, 0.0F, select(wanted, kNan, -kInfinity)));
      }
      std::vector<Value> scores;
      Variable peak = peak_;
      for (int i = 0; i < keys_in_flight_; ++i) {
        scores.push_back(score(query, keys[i]) * scale + penalties[i]);
        peak = max(peak, scores.back());
      }
      rescale(peak);
      for (int i = 0; i < keys_in_flight_; ++i) {
        const Value weight = exp2(scores[i] - peak_);
        weight_ += weight;
        for (int chunk = 0; chunk < chunks_; ++chunk)
          sums_[chunk] += weight * cast(values[i][chunk], DType::f32);
      }
    }
  }

  void rescale(const Value& peak) {
    const Value factor = exp2(peak_ - peak);
    peak_ = peak;
    weight_ *= factor;
    for (Variable& sum : sums_) sum *= factor;
  }

  void share_subgroup_result() {
    const int size = target().subgroup_size;
    Variable peak = peak_;
    for (int step = team_; step < size; step *= 2) peak = max(peak, shuffle_xor(peak, step));
    rescale(peak);
    for (int step = team_; step < size; step *= 2) {
      weight_ += shuffle_xor(weight_, step);
      for (Variable& sum : sums_) sum += shuffle_xor(sum, step);
    }
    const Value record = thread_index() / size * record_size();
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      shared_.store(record + element(chunk), sums_[chunk],
                    {.when = (lane_index() < team_) & inside(chunk)});
    }
    shared_.store(record + config_.head_size, concatenate({peak_, weight_}),
                  {.when = lane_index() == 0});
  }

  void for_each_element(const std::function<void(const Value&)>& body) const {
    for (const Value i : range(thread_index(), config_.head_size, block_size()).unroll(1)) body(i);
  }

  Partial merge_records(const In<Dynamic>& records, int count, const Value& i) const {
    std::vector<Partial> parts;
    for (int n = 0; n < count; ++n) {
      const int start = n * record_size();
      parts.push_back({records[start + config_.head_size], records[start + config_.head_size + 1],
                       records[start + i]});
    }
    return merge(parts);
  }

  MBarrier expect_records() const {
    MBarrier arrived;
    if_(thread_index() == 0, [&] {
      arrived.init(1);
      arrived.arrive_expecting(config_.splits * record_size() * 4);
    });
    cluster_barrier();
    return arrived;
  }

  /// Each block sends its result straight to the first one's shared memory.
  void merge_cluster(const MBarrier& arrived) const {
    const Shared<Dynamic> records(DType::f32, std::int64_t{config_.splits} * record_size());
    const Value start = split_ * record_size();
    for_each_element([&](const Value& i) {
      const Partial own = merge_records(shared_, subgroups(), i);
      arrived.send(0, records, start + i, own.sum);
      if_(i == 0, [&] {
        arrived.send(0, records, start + config_.head_size, own.peak);
        arrived.send(0, records, start + config_.head_size + 1, own.weight);
      });
    });
    if_(split_ == 0, [&] {
      for_each_element([&](const Value& i) {
        arrived.wait(0);
        finish(i, merge_records(records, config_.splits, i));
      });
    });
  }

  void finish(const Value& i, const Partial& total) const {
    const Value mean = select(total.weight == 0, 0.0F, total.sum / total.weight);
    parts_.store(query_, head_, i, select(sequence_.valid(), mean, kNan),
                 {.when = i < config_.value_size});
    parts_.store_log_total(query_, head_, total.peak * (1 / kLog2E) + log(total.weight), i == 0);
  }

  const PlainConfig& config_;
  const libs::Inputs& inputs_;
  libs::Array cache_;
  int team_;
  int chunks_;  // Loads that a lane makes from each key.
  int keys_in_flight_;
  Value split_;
  Value task_;
  Value query_;
  Value head_;
  Value key_head_;
  Value value_head_;
  Sequence sequence_;
  Parts parts_;
  std::array<Value, 2> keys_;
  // Finite, so that a team with no keys has factors of 0 or 1 and never NaN.
  Variable peak_ = std::numeric_limits<float>::lowest();
  Variable weight_ = 0.0F;
  std::vector<Variable> sums_;
  Shared<Dynamic> shared_;
};

bool has_few_tasks(const Target& target, const Problem& problem) {
  return problem.queries.size(0) * problem.queries.size(1) <= target.processors / 2;
}

}  // namespace

bool is_bound_by_latency(const Target& target, const Problem& problem) {
  constexpr std::int64_t kLongestShortContext = 4096;
  return has_few_tasks(target, problem) && !problem.latent &&
         problem.reach() <= kLongestShortContext;
}

void run_plain(const Stream& stream, const Problem& problem, double parts_scale) {
  static libs::Family<PlainConfig> family(
      "paged_plain", [](const PlainConfig& config, const libs::Inputs& inputs) {
        PlainAttention(config, inputs).trace();
      });
  const Target& target = stream.device().target();
  const View& cache = problem.keys.cache;
  const std::int64_t tasks = problem.queries.size(0) * problem.queries.size(1);
  // With few tasks, as in decoding, latency counts: each gets more threads, and a cluster if it
  // can.
  const bool few = has_few_tasks(target, problem);
  const int splits = few && target.has(Feature::clusters) ? kSplits : 1;
  const int width = libs::has_whole_vectors(cache) ? 16 / size_of(cache.dtype()) : 1;
  int threads = few ? 256 : 128;
  // Each subgroup has a record in shared memory, whose merging is unrolled; narrow ones are many.
  const std::int64_t records =
      target.shared_bytes / ((problem.head_size() + 2) * size_of(DType::f32));
  while (threads / target.subgroup_size > std::clamp<std::int64_t>(records, 1, 32)) threads /= 2;
  const auto wanted = static_cast<std::int64_t>(parts_scale * 4 * target.processors);
  const int parts = choose_parts(problem, tasks * splits, wanted, std::int64_t{512} * splits);
  const PlainConfig config{
      problem.head_size(), problem.value_size(), problem.page_size(), width, splits,
      problem.latent};
  run_in_parts(stream, problem, parts, [&](const libs::Arguments& arguments) {
    // Unless told that a few small blocks are enough, ptxas spills to fit one more.
    family.launch(stream, config,
                  {.block = threads,
                   .cluster = splits,
                   .resident_blocks = problem.latent ? 1
                                      : few          ? 0
                                                     : 4},
                  {.blocks = {tasks * splits, parts}}, arguments);
  });
}

}  // namespace heddle::dnn::paged
