#include "llm/finetune/plan.h"

#include <algorithm>
#include <map>

#include "data/permutation.h"

namespace heddle::llm::tuning {

Places Plan::batch(std::int64_t step) const {
  const data::Permutation order(examples, data::epoch_key(seed, step / steps_per_epoch()));
  const std::int64_t first = step % steps_per_epoch() * batch_size;
  Places places(std::min(batch_size, examples - first));
  for (std::int64_t i = 0; i < std::ssize(places); ++i) places[i] = order[first + i];
  return places;
}

// The longest first, each to the rank that has the least.
Places share_of(const std::vector<Example>& examples, Places places, int rank, int ranks) {
  const auto length = [&](std::int64_t place) { return std::ssize(examples[place].ids); };
  std::ranges::stable_sort(places, std::greater(), length);
  std::vector<std::int64_t> tokens(ranks);
  Places own;
  for (const std::int64_t place : places) {
    const auto least = std::ranges::min_element(tokens);
    *least += length(place);
    if (least - tokens.begin() == rank) own.push_back(place);
  }
  return own;
}

// The longest first, each into the fullest pass that has room for it.
std::vector<Places> pack(const std::vector<Example>& examples, Places places, std::int64_t budget) {
  const auto length = [&](std::int64_t place) { return std::ssize(examples[place].ids); };
  std::ranges::stable_sort(places, std::greater(), length);
  std::vector<Places> passes;
  std::multimap<std::int64_t, std::size_t> by_room;
  for (const std::int64_t place : places) {
    auto fitting = by_room.lower_bound(length(place));
    if (fitting == by_room.end()) {
      fitting = by_room.emplace(budget, passes.size());
      passes.emplace_back();
    }
    const auto [room, pass] = *fitting;
    by_room.erase(fitting);
    by_room.emplace(room - length(place), pass);
    passes[pass].push_back(place);
  }
  return passes;
}

}  // namespace heddle::llm::tuning
