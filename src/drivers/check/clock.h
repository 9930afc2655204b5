#pragma once

#include <cstdint>
#include <memory>

namespace heddle::drivers::check {

using Time = std::uint32_t;

/// A vector clock: a time for each agent, which is 0 unless it was raised.
///
/// It is an immutable radix tree whose copies share their nodes. So a copy is free, and joining two
/// clocks costs only as much as they differ, however many threads a chain of releases has passed.
class Clock {
 public:
  Time at(std::uint64_t agent) const {
    const Node* node = root_.get();
    while (node != nullptr && node->bit != 0)
      node = ((agent & node->bit) != 0 ? node->high : node->low).get();
    return node != nullptr && node->prefix == agent ? node->time : 0;
  }

  void raise(std::uint64_t agent, Time time);
  /// Raises each agent to its time in `other`.
  void join(const Clock& other) {
    if (other.root_ && other.root_ != root_) root_ = join(root_, other.root_);
  }

 private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;

  struct Node {
    std::uint64_t prefix;  ///< What its agents share above `bit`; in a leaf, the agent.
    std::uint64_t bit;     ///< The one that chooses a child; 0 in a leaf.
    Time time;
    Tree low;
    Tree high;
  };

  static Tree join(const Tree& a, const Tree& b);

  Tree root_;
};

/// What happens before some point.
struct Knowledge {
  Clock ordered;
  Clock fenced;  ///< The part that a `fence_async` follows on its way here.
  /// The part that has not passed to another block by an mbarrier, whose scope is the block. It is
  /// kept only where there are clusters.
  Clock visible;

  void join(const Knowledge& other) {
    visible.join(other.visible);
    ordered.join(other.ordered);
    fenced.join(other.fenced);
  }
};

}  // namespace heddle::drivers::check
