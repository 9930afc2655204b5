// What a `Dataset` points to. A new kind of dataset is a `Source` and a constructor that makes it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <heddle/data/value.h>

namespace heddle::data {

using Indices = std::span<const std::int64_t>;

/// Threads call it at the same time, and only with indices that are in range.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::int64_t size() const = 0;
  /// `key` stands for the loader's seed and the epoch.
  virtual Sample read(std::int64_t index, std::uint64_t key) const = 0;
  /// What `default_collate` would make of those samples, where there is a quicker way to it.
  virtual std::optional<Batch> gather(Indices /*indices*/) const { return {}; }
  /// Where a person would find the sample, such as "line 7 of a.csv"; empty if the index says it.
  virtual std::string origin(std::int64_t /*index*/) const { return {}; }
  /// How many maps with a seed a sample has been through.
  virtual int seeded_maps() const { return 0; }
};

/// Slices each field of a record of tensors.
std::shared_ptr<const Source> tensor_source(Value tensors);

}  // namespace heddle::data
