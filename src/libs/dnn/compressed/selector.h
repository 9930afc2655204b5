// What becomes of a query's scores: they are stored, or else only the best are kept.
#pragma once

#include "libs/dnn/compressed/lists.h"

namespace heddle::dnn::compressed {

/// A block's best K of the scores that it is given a step at a time. They join a list, which is cut
/// to its best K whenever it fills. The list stays in the order of its indices, so a cut needs no
/// sort: it finds the Kth score by bisection, and closes up those that reach it.
class Selector {
 public:
  /// The shared memory that it takes, which is none for a long list.
  static int shared_bytes(const Target& target, std::int64_t count);
  /// Calls `launch` with the arguments for choosing `out` [T, K]. Its blocks take the queries along
  /// x, and the parts along y.
  static void run(const Stream& stream, const View& out, bool best_first, int parts,
                  const std::function<void(libs::Arguments&)>& launch);

  /// A step has that many places, and each is given one score.
  Selector(const libs::Inputs& inputs, int step);

  /// `index` rises with the place. It is left out unless it is `present`.
  void give(const kernel::Value& place, const kernel::Value& score, const kernel::Value& index,
            const kernel::Value& present, const kernel::Value& when) const;
  // Every thread calls these two.
  void end_step();
  void finish();

 private:
  /// Both hold u32. The rank falls as the score rises.
  struct Key {
    kernel::Value rank;
    kernel::Value index;
  };

  static void merge(const libs::NoConfig& config, const libs::Inputs& inputs);

  Key key_at(const kernel::Value& place, const kernel::Value& when) const;
  void set_key(const kernel::Value& place, const Key& key, const kernel::Value& when) const;
  /// How many ranks are below that one.
  kernel::Value count_below(const kernel::Value& rank) const;
  void cut();
  void sort() const;

  const libs::Inputs& inputs_;
  int step_;
  int capacity_;
  /// The ranks, and then the indices.
  kernel::InOut<kernel::Dynamic> keys_;
  kernel::Value start_;
  kernel::Variable count_ = 0;
};

/// Takes the sum over the heads for each slot of a `KeyList`, for `score_entries` or
/// `select_entries`.
class ScoreSink {
 public:
  /// For steps of that many slots.
  ScoreSink(const libs::Inputs& inputs, int size);

  /// This block's steps, of that many.
  std::array<kernel::Value, 2> share(const kernel::Value& steps) const;
  /// Once for each slot of a step. `present` is whether it has an entry.
  void take(const kernel::Value& step, const kernel::Value& slot, const kernel::Value& score,
            const kernel::Value& present, const kernel::Value& when) const;
  // Every thread calls these two.
  void end_step();
  void finish(const kernel::Value& steps);

 private:
  const libs::Inputs& inputs_;
  int size_;
  std::optional<Selector> selector_;
};

}  // namespace heddle::dnn::compressed
