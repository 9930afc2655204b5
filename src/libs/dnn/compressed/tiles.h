// How the kernels on tensor cores get their queries and keys into shared memory.
#pragma once

#include "libs/dnn/compressed/schedules.h"
#include "libs/fragments.h"

namespace heddle::dnn::compressed {

struct Tiling {
  int size;
  int value_size;
  /// A block's heads, in whole strips of 16.
  int heads;
  /// In a step. The block has at least as many threads.
  int keys;
  int stages;
  /// Subgroups that share a strip.
  int sharers = 1;
  bool by_warpgroups = false;

  /// In whole swizzled rows.
  static int padded(int size) { return (size + 63) / 64 * 64; }
  int strips() const { return heads / libs::kWarpRows; }
  /// Of the queries and the keys, with room for small arrays and for alignment.
  int shared_bytes() const { return 2 * padded(size) * (heads + stages * keys) + 4096; }
  friend bool operator==(const Tiling&, const Tiling&) = default;
};

/// Starts copying some heads of one query, of an array with `size` channels, with zeros around.
kernel::SharedTile fetch_heads(const libs::Inputs& inputs, std::string_view name, int size,
                               const kernel::Value& first_head, int heads);

/// A ring of stages that asynchronous copies fill with the rows of the block's query's list. Each
/// row is looked up a step before its copy starts.
class KeyTiles {
 public:
  KeyTiles(const Tiling& tiling, const libs::Inputs& inputs);

  const KeyList& list() const { return list_; }
  /// A barrier comes before each step, by when earlier copies have ended too. An empty slot holds
  /// zeros. All copies have ended on return.
  void each_step(const kernel::Value& begin, const kernel::Value& end,
                 const std::function<void(const kernel::Value& step,
                                          const kernel::SharedTile& keys)>& body) const;
  /// During a step: the rows in some neighbouring slots.
  kernel::Value rows(const kernel::Value& step, const kernel::Value& slot, int count = 1) const {
    return rows_.load(place(step) + slot, count);
  }

 private:
  kernel::Value place(const kernel::Value& step) const { return (step & 3) * tiling_.keys; }
  void fetch(const kernel::Value& step, const kernel::Value& end, const kernel::Value& stage) const;

  const Tiling& tiling_;
  KeyList list_;
  /// For four steps, which is one more than the most stages.
  kernel::Shared<std::int32_t> rows_;
  kernel::SharedTile stages_;
};

}  // namespace heddle::dnn::compressed
