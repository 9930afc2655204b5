// What becomes of a query's scores: they are stored, or else only the best are kept.
#pragma once

#include "libs/dnn/compressed/lists.h"

namespace heddle::dnn::compressed {

/// A block's best K of the scores that it is offered a few at a time. Those that beat the Kth so far
/// join a list, which is sorted and cut whenever it fills: a few times for each doubling of them.
class Selector {
 public:
  /// The most that may be offered between two calls of `settle`.
  static constexpr int kMostOffers = 128;

  /// The shared memory that it takes, which is none for a long list.
  static int shared_bytes(const Target& target, std::int64_t count);
  /// Calls `launch` with the arguments for choosing `out` [T, K]. Its blocks take the queries along
  /// x, and the parts along y.
  static void run(const Stream& stream, const View& out, int parts,
                  const std::function<void(libs::Arguments&)>& launch);

  // Every thread calls all but the offers.

  explicit Selector(const libs::Inputs& inputs);
  void offer(const kernel::Value& score, const kernel::Value& index,
             const kernel::Value& when) const;
  /// A barrier must follow before the next offer.
  void settle();
  void finish();

  /// The body of the kernel that merges the parts.
  static void merge(const libs::NoConfig& config, const libs::Inputs& inputs);

 private:
  void offer_key(const kernel::Value& key, const kernel::Value& when) const;
  kernel::Value key_at(const kernel::Value& place) const;
  void set_key(const kernel::Value& place, const kernel::Value& key,
               const kernel::Value& when) const;
  void sort(const kernel::Value& count) const;

  const libs::Inputs& inputs_;
  int capacity_;
  /// Keys are pairs of u32: a rank that falls as the score rises, and an index.
  kernel::InOut<kernel::Dynamic> keys_;
  kernel::Value start_;
  kernel::Shared<std::int32_t> count_{1};
  kernel::Variable bar_;
};

/// Takes the sum over the heads for each slot of a `KeyList`, for `score_entries` or `select_entries`.
class ScoreSink {
 public:
  explicit ScoreSink(const libs::Inputs& inputs);

  /// This block's steps, of that many.
  std::array<kernel::Value, 2> share(const kernel::Value& steps) const;
  /// `present` is whether the slot has an entry.
  void take(const kernel::Value& slot, const kernel::Value& score, const kernel::Value& present,
            const kernel::Value& when) const;
  /// Every thread calls these two. A barrier must follow the first before the next `take`.
  void end_step();
  void finish(const kernel::Value& slots_taken);

 private:
  const libs::Inputs& inputs_;
  std::optional<Selector> selector_;
};

}  // namespace heddle::dnn::compressed
