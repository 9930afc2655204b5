// Which examples a step takes, and in which passes. Nothing here has state, so any step can be
// planned alone: by a run that resumes, or by one of several ranks.
#pragma once

#include <cstdint>
#include <vector>

#include <heddle/llm/model.h>

namespace heddle::llm::tuning {

/// Places in a list of examples.
using Places = std::vector<std::int64_t>;

struct Plan {
  std::int64_t examples;
  std::int64_t batch_size;
  std::uint64_t seed;

  std::int64_t steps_per_epoch() const { return (examples - 1) / batch_size + 1; }
  /// `step` counts from 0. Each epoch has an order of its own.
  Places batch(std::int64_t step) const;
};

/// One rank's part of them. The parts have about as many tokens, and some may be empty.
Places share_of(const std::vector<Example>& examples, Places places, int rank, int ranks);

/// Deals them into passes of up to `budget` tokens. A longer one has a pass to itself.
std::vector<Places> pack(const std::vector<Example>& examples, Places places, std::int64_t budget);

}  // namespace heddle::llm::tuning
