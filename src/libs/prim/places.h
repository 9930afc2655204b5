// How the kernels of `indexed.h` find the element that a position names.
#pragma once

#include "libs/nest.h"
#include "libs/prim/indexed.h"

namespace heddle::prim {

/// The arrays of those kernels' nests, in order. There is one for each index.
enum Strand : std::uint8_t { kTable, kValues, kLosers, kFirstIndex };

class Places {
 public:
  struct Place {
    kernel::Value offset;  ///< In the table's memory.
    kernel::Value exists;
  };

  static void bind(libs::Arguments& arguments, const View& table, const Lookup& lookup);

  explicit Places(const libs::Inputs& inputs);

  std::size_t strands() const { return kFirstIndex + indices_.size(); }
  /// For a position's offset in each strand. With an `operation`, it asserts that the place exists.
  Place find(std::span<const kernel::Value> offsets, std::string_view operation = {}) const;

 private:
  std::vector<libs::Array> indices_;
  std::vector<kernel::Value> sizes_;
  std::vector<kernel::Value> strides_;
  bool wraps_;
};

/// For each position of `nest`, an integer that is 0 unless a later one names the same element.
View find_losers(const Stream& stream, const libs::Nest& nest, const View& table,
                 const Lookup& lookup);

}  // namespace heddle::prim
