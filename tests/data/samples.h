#pragma once

#include <heddle/data.h>
#include <heddle/tensor.h>

#include <numeric>

#include "support/errors.h"

namespace heddle::data {

using test::fails_with;
using Integers = std::vector<std::int64_t>;
using List = Value::List;

inline Integers integers(const Value& value) { return value.tensor().to_vector<std::int64_t>(); }

inline Integers count_to(std::int64_t end) {
  Integers all(end);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// Sample `i` is `{"i": i}`.
inline Dataset counting(std::int64_t size) {
  return {size, [](std::int64_t i) { return Sample{{"i", i}}; }};
}

/// One integer field of every sample.
inline Integers column_of(const Dataset& dataset, const char* name = "i") {
  Integers all;
  for (std::int64_t i = 0; i < dataset.size(); ++i) all.push_back(dataset[i][name].integer());
  return all;
}

/// One field of the batches that are left in the epoch, end to end.
inline Integers rest_of_epoch(Loader& loader, const char* name = "i") {
  Integers all;
  for (const auto& batch : loader) std::ranges::copy(integers(batch[name]), back_inserter(all));
  return all;
}

}  // namespace heddle::data
