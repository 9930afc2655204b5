#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "ir/integer_facts.h"

namespace heddle::ir {

/// An index as something that it may share with others, plus a constant.
struct IndexForm {
  int base = -1;      ///< Equal for indices that differ by a constant; -1 where that is not known.
  int zero_bits = 0;  ///< The base is a multiple of 2 to this power.
  std::int64_t offset = 0;
};

/// Takes a kernel's indices apart, through sums and products with constants.
class IndexForms {
 public:
  IndexForms(const Kernel& kernel, const std::vector<IntegerFacts>& facts);

  IndexForm find(ValueId index);

 private:
  /// A factor for each value.
  using Multiples = std::map<ValueId, std::uint64_t>;
  /// In arithmetic that wraps as `dtype` does.
  struct Sum {
    DType dtype;
    Multiples multiples;
    std::uint64_t constant = 0;
  };
  void add_to(Sum& sum, ValueId value, std::uint64_t factor, int depth) const;

  const Kernel& kernel_;
  const std::vector<IntegerFacts>& facts_;
  std::vector<std::pair<std::optional<Op>, std::vector<ValueId>>> arithmetic_;
  std::map<std::pair<DType, Multiples>, int> bases_;
};

}  // namespace heddle::ir
