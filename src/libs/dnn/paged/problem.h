// A checked call of paged attention, and the schedules that can run it.
#pragma once

#include <heddle/dnn.h>

#include "libs/dnn/parts.h"

namespace heddle::dnn::paged {

/// No size of `queries` is zero.
struct Problem {
  View out;
  View queries;
  PagedKeys keys;
  PagedOptions options;
  /// Whether the cache has one head, whose start is the values.
  bool latent = false;

  int head_size() const { return static_cast<int>(queries.size(2)); }
  int value_size() const { return static_cast<int>(out.size(2)); }
  int page_size() const { return static_cast<int>(keys.cache.size(2)); }
  std::int64_t key_heads() const { return latent ? 1 : keys.cache.size(1) / 2; }
  /// Query heads for each head of keys.
  int group() const { return static_cast<int>(queries.size(1) / key_heads()); }
  /// The most keys that a query can see.
  std::int64_t reach() const;

  /// Adds the arrays "queries" and "cache", the f32 "scale", the i32 "heads", "key_heads" and
  /// "to_values" (in heads), and what `Sequence` needs.
  void bind(libs::Arguments& arguments) const;
};

/// One query's keys, inside a kernel.
class Sequence {
 public:
  static void bind(libs::Arguments& arguments, const PagedKeys& keys,
                   std::optional<std::int64_t> window = {});

  Sequence(const libs::Inputs& inputs, const kernel::Value& query, int page_size);

  /// i32: the first key to attend to, which is 0 without a window.
  const kernel::Value& start() const { return start_; }
  /// i32: where those keys end; 0 where the query is not `valid`.
  const kernel::Value& length() const { return length_; }
  /// Whether the query's sequence and position lie in the page table.
  const kernel::Value& valid() const { return valid_; }
  /// The page of position `key`, or 0 unless `when`, which implies `key < length()`.
  kernel::Value page(const kernel::Value& key, const kernel::Operand<>& when) const;
  /// Whether the cache has that page.
  kernel::Value holds(const kernel::Value& page) const {
    return (page >= 0) & (page < page_count_);
  }

 private:
  libs::Array table_;
  int page_shift_;
  kernel::Value page_count_;
  kernel::Value row_;
  kernel::Value position_;
  kernel::Value valid_;
  kernel::Value length_;
  kernel::Value start_;
};

/// How many parts give `tasks` about `wanted` blocks, with none shorter than `shortest` keys.
inline int choose_parts(const Problem& problem, std::int64_t tasks, std::int64_t wanted,
                        std::int64_t shortest) {
  return Parts::choose(problem.reach(), tasks, wanted, shortest);
}

/// `Parts::run`, with arguments that have the problem's too.
inline void run_in_parts(const Stream& stream, const Problem& problem, int parts,
                         const std::function<void(libs::Arguments&)>& launch) {
  Parts::run(stream, problem.out, parts, [&](libs::Arguments& arguments) {
    problem.bind(arguments);
    launch(arguments);
  });
}

// `parts_scale` multiplies the number of parts that each would choose. The first runs Hopper's
// schedule too, where the options name that.
void run_general(const Stream& stream, const Problem& problem, double parts_scale);
void run_plain(const Stream& stream, const Problem& problem, double parts_scale);
void run_cpu(const Stream& stream, const Problem& problem, double parts_scale);

/// Why the general schedule cannot run the problem; empty if it can.
std::string general_objection(const Target& target, const Problem& problem);
std::string hopper_objection(const Target& target, const Problem& problem);
/// Whether there are prompts long enough for Hopper's larger tiles.
bool fills_warpgroups(const Problem& problem);
/// Whether a call is so short that latency counts, which is least in the plain schedule's one
/// kernel.
bool is_bound_by_latency(const Target& target, const Problem& problem);

}  // namespace heddle::dnn::paged
