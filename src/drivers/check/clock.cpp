#include "drivers/check/clock.h"

#include <bit>

namespace heddle::drivers::check {
namespace {

std::uint64_t above(std::uint64_t agent, std::uint64_t bit) { return agent & ~(bit | (bit - 1)); }

}  // namespace

void Clock::raise(std::uint64_t agent, Time time) {
  if (at(agent) < time) root_ = join(root_, std::make_shared<const Node>(Node{agent, 0, time}));
}

Clock::Tree Clock::join(const Tree& a, const Tree& b) {
  if (!a || a == b) return b;
  if (a->bit < b->bit) return join(b, a);
  // Giving back a tree that exists keeps later joins short.
  const auto with_children = [&](Tree low, Tree high) {
    if (low == a->low && high == a->high) return a;
    if (low == b->low && high == b->high) return b;
    return std::make_shared<const Node>(
        Node{a->prefix, a->bit, 0, std::move(low), std::move(high)});
  };
  if (a->bit == b->bit && a->prefix == b->prefix) {
    if (a->bit == 0) return a->time >= b->time ? a : b;
    return with_children(join(a->low, b->low), join(a->high, b->high));
  }
  if (a->bit > b->bit && above(b->prefix, a->bit) == a->prefix) {
    return (b->prefix & a->bit) != 0 ? with_children(a->low, join(a->high, b))
                                     : with_children(join(a->low, b), a->high);
  }
  const std::uint64_t bit = std::bit_floor(a->prefix ^ b->prefix);
  const bool a_is_high = (a->prefix & bit) != 0;
  return std::make_shared<const Node>(
      Node{above(a->prefix, bit), bit, 0, a_is_high ? b : a, a_is_high ? a : b});
}

}  // namespace heddle::drivers::check
