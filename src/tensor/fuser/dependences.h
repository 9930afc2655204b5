#pragma once

#include <span>
#include <vector>

#include "tensor/record.h"

namespace heddle::tensors {

/// Which records must come before which, because one writes memory that the other uses. Records go
/// by their index. Dependences that follow from others may be left out.
class Dependences {
 public:
  struct Access {
    const Storage* storage;
    int record;
    bool writes;
    const Region* region;
  };
  struct Edge {
    const Access* earlier;
    const Access* later;
  };

  /// The `later` records are numbered after the others, and have accesses but no edges.
  Dependences(std::span<const Record* const> records, std::span<const Record> later);
  Dependences(const Dependences&) = delete;
  Dependences& operator=(const Dependences&) = delete;

  /// The edges that end at the record.
  std::span<const Edge> edges_to(int record) const {
    return {edges_.begin() + starts_[record], edges_.begin() + starts_[record + 1]};
  }
  std::span<const Access> accesses_to(const Storage* storage) const;

 private:
  void add_edges_to(std::size_t access);

  std::vector<Access> accesses_;  // By storage, and then in the order in which they happen.
  std::vector<Edge> edges_;
  std::vector<std::ptrdiff_t> starts_;
};

}  // namespace heddle::tensors
