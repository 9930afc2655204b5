// Sets of a subgroup's threads.
#pragma once

#include <bit>
#include <cstdint>

namespace heddle::drivers::check {

/// A bit for each thread.
using Lanes = std::uint64_t;
inline constexpr int kMostLanes = 64;

inline Lanes only(int lane) { return Lanes{1} << lane; }
inline int first(Lanes lanes) { return std::countr_zero(lanes); }

template <class Visit>
void for_each_lane(Lanes lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(first(lanes));
}

/// Calls `visit(run, key)` for each run of neighbours that agree on `key_of(lane)`.
template <class KeyOf, class Visit>
void for_each_run(Lanes lanes, KeyOf key_of, Visit visit) {
  while (lanes != 0) {
    const Lanes before = lanes;
    const auto key = key_of(first(lanes));
    lanes &= lanes - 1;
    while (lanes != 0 && key_of(first(lanes)) == key) lanes &= lanes - 1;
    visit(before ^ lanes, key);
  }
}

}  // namespace heddle::drivers::check
