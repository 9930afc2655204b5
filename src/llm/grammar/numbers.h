#pragma once

#include "llm/grammar/graph.h"

namespace heddle::llm::grammar {

struct NumberBound {
  /// As JSON spells it.
  std::string number;
  bool is_upper;
  bool is_exclusive;
};

/// JSON's numbers within all the bounds. The digits are limited, so a model cannot loop on them.
NodeId add_number(Builder& builder, bool is_integer, const std::vector<NumberBound>& bounds);

}  // namespace heddle::llm::grammar
