#pragma once

#include "libs/family.h"

namespace heddle::dnn {

/// Long contexts are cut into parts, each for a block of its own. A further kernel merges their
/// results.
class Parts {
 public:
  /// How many parts of that many keys give `tasks` about `wanted` blocks, with none under
  /// `shortest`.
  static int choose(std::int64_t keys, std::int64_t tasks, std::int64_t wanted,
                    std::int64_t shortest);

  /// Calls `launch` with arguments that say where its results for `out` [queries, heads, size] go.
  static void run(const Stream& stream, const View& out, int parts,
                  const std::function<void(libs::Arguments&)>& launch);

  /// The launch's blocks take the parts along y.
  explicit Parts(const libs::Inputs& inputs) : inputs_(inputs) {}

  /// This block's share of the keys from `begin` to `end`. Its bounds are multiples of `step`, but
  /// for those two.
  std::array<kernel::Value, 2> share(const kernel::Value& begin, const kernel::Value& end,
                                     int step) const;

  /// Stores elements of the weighted mean over this block's share.
  void store(const kernel::Value& query, const kernel::Value& head, const kernel::Value& element,
             const kernel::Value& mean, const kernel::Access& access) const;
  /// Each share needs this once: the natural logarithm of its total weight.
  void store_log_total(const kernel::Value& query, const kernel::Value& head,
                       const kernel::Value& log_total, const kernel::Value& when) const;

 private:
  const libs::Inputs& inputs_;
};

}  // namespace heddle::dnn
