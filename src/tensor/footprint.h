#pragma once

#include <span>
#include <vector>

#include "tensor/record.h"

namespace heddle::tensors {

/// The storage that some work reads and writes. It keeps none of it alive.
class Footprint {
 public:
  using Records = std::span<const Record>;

  Footprint() = default;
  explicit Footprint(Records records) { add(records); }

  void add(const Region& region, bool writes);
  void add(Records records);
  void add_reads(const Record& record);

  /// Whether the order of this work and the records could matter.
  bool conflicts_with(Records records) const;
  bool reads_result_of(Records records) const;

 private:
  std::vector<const Storage*> reads_;
  std::vector<const Storage*> writes_;
};

}  // namespace heddle::tensors
