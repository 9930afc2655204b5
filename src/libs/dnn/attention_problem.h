// A checked `paged_attention` call, and the schedules that can run it.
#pragma once

#include <heddle/dnn.h>

#include "libs/family.h"

namespace heddle::dnn {

/// No size of `queries` is zero.
struct AttentionProblem {
  View out;
  View queries;
  PagedKeys keys;
  float scale;

  int head_size() const { return static_cast<int>(queries.size(2)); }
  int page_size() const { return static_cast<int>(keys.cache.size(2)); }
  /// Query heads for each head of keys.
  int group() const { return static_cast<int>(queries.size(1) / (keys.cache.size(1) / 2)); }

  /// Adds the arrays "out", "queries" and "cache", the f32 "scale", the i32 "heads" and
  /// "key_heads", and what `Sequence` needs.
  void bind(libs::Arguments& arguments) const;
};

/// One query's keys, inside a kernel.
class Sequence {
 public:
  static void bind(libs::Arguments& arguments, const PagedKeys& keys);

  Sequence(const libs::Inputs& inputs, const kernel::Value& query, int page_size);

  /// i32: the keys to attend to; 0 where the query is not `valid`.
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
};

void attention_gpu(const Stream& stream, const AttentionProblem& problem);
void attention_cpu(const Stream& stream, const AttentionProblem& problem);

}  // namespace heddle::dnn
