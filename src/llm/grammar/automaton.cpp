#include "llm/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace heddle::llm::grammar {
namespace {

/// Of the readings that go on after a byte, and of those that they expand to. Only ambiguity gets
/// this far, such as a recursive `anyOf` whose branches start alike and so double at each level.
constexpr std::size_t kMaxStacks = 2048;
constexpr std::size_t kMaxReadings = 8 * kMaxStacks;

/// A state's table of steps, in the units of `work`.
constexpr std::int64_t kStateWork = 64;
/// Looking at a reading takes far less time than finding a frame, which is one unit.
constexpr std::int64_t kReadingsPerWork = 16;

/// The answers of a batch wait for each other's masks, so one answer may take this much work at
/// once, and this much a token in the long run.
constexpr std::int64_t kFullBudget = 2'000'000;
constexpr std::int64_t kBudgetPerToken = 40'000;

}  // namespace

std::size_t Automaton::FrameHash::operator()(const Frame& frame) const {
  constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
  return (frame.node * kOdd + frame.position) * kOdd + frame.below;
}

Automaton::Automaton(const Graph* graph) : graph_(graph), budget_(kFullBudget) {
  frame_id({-1, 0, kEnd});
  state_id({});
}

Automaton::Automaton(const Graph& graph) : Automaton(&graph) {
  state_id(expand({frame_id({graph.root, 0, kEnd})}));
}

Automaton Automaton::restarted_at(StateId state) const {
  State start = *states_[state];
  std::vector<bool> is_live(frames_.size());
  for (FrameId id : start.readings) {
    for (; id != kEnd && !is_live[id]; id = frames_[id].below) is_live[id] = true;
  }
  // A frame comes after the one below it, so one pass renumbers them all and keeps their order.
  Automaton fresh(graph_);
  std::vector<FrameId> renumbered(frames_.size(), kEnd);
  for (std::size_t id = 0; id < frames_.size(); ++id) {
    const auto [node, position, below] = frames_[id];
    if (is_live[id]) renumbered[id] = fresh.frame_id({node, position, renumbered[below]});
  }
  for (FrameId& id : start.readings) id = renumbered[id];
  fresh.state_id(std::move(start));
  fresh.budget_ = budget_;
  return fresh;
}

void Automaton::refill_budget() { budget_ = std::min(budget_ + kBudgetPerToken, kFullBudget); }

void Automaton::spend(std::int64_t work) {
  work_ += work;
  budget_ -= work;
}

Automaton::FrameId Automaton::frame_id(const Frame& frame) {
  spend(1);
  const auto [place, is_new] = frame_ids_.try_emplace(frame, static_cast<FrameId>(frames_.size()));
  if (is_new) {
    frames_.push_back(frame);
    visits_.push_back(0);
  }
  return place->second;
}

StateId Automaton::state_id(State state) {
  const auto [place, is_new] =
      state_ids_.try_emplace(std::move(state), static_cast<StateId>(states_.size()));
  if (is_new) {
    spend(kStateWork);
    states_.push_back(&place->first);
    steps_.emplace_back().fill(kUnknown);
  }
  return place->second;
}

Automaton::State Automaton::expand(std::vector<FrameId> stacks) {
  ++expansions_;
  State state;
  while (!stacks.empty() && state.readings.size() < kMaxReadings) {
    HEDDLE_REQUIRE(
        budget_ > 0,
        "grammar: it is too ambiguous to follow, as the answer so far can be read in too "
        "many ways; make the branches of each 'anyOf' or pattern start differently");
    const FrameId id = stacks.back();
    stacks.pop_back();
    if (std::exchange(visits_[id], expansions_) == expansions_) continue;
    if (id == kEnd) {
      state.can_end = true;
      continue;
    }
    const auto [node_id, position, below] = frames_[id];
    const Node& node = graph_->nodes[node_id];
    const auto enter = [&](NodeId child, FrameId then) {
      stacks.push_back(frame_id({child, 0, then}));
    };
    switch (node.kind) {
      case Node::Kind::byte:
        state.readings.push_back(id);
        break;
      case Node::Kind::choice:
        for (const NodeId child : node.children) enter(child, below);
        break;
      case Node::Kind::sequence:
        if (node.children.empty()) {
          stacks.push_back(below);
        } else {
          const bool is_last = position + 1 == std::ssize(node.children);
          enter(node.children[position],
                is_last ? below : frame_id({node_id, position + 1, below}));
        }
        break;
      case Node::Kind::repeat:
        if (position >= node.low) stacks.push_back(below);
        if (position < node.high) {
          const bool counts = node.high != kUnbounded || position < node.low;
          enter(node.children[0], counts ? frame_id({node_id, position + 1, below}) : id);
        }
        if (node.is_free_text) {
          state.free_characters = std::max(state.free_characters, node.high - position);
        }
        break;
    }
  }
  if (state.readings.size() > kMaxStacks) state.free_characters = 0;
  std::ranges::sort(state.readings);
  return state;
}

void Automaton::drop_excess(std::vector<FrameId>& stacks) const {
  if (stacks.size() <= kMaxStacks) return;
  // Those in free text stay, as `free_characters` has promised. A character is few frames deep.
  std::ranges::stable_partition(stacks, [&](FrameId id) {
    for (int depth = 0; depth < 4 && id != kEnd; ++depth, id = frames_[id].below) {
      if (graph_->nodes[frames_[id].node].is_free_text) return true;
    }
    return false;
  });
  stacks.resize(kMaxStacks);
}

StateId Automaton::step(StateId state, Symbol symbol) {
  if (steps_[state][symbol] != kUnknown) return steps_[state][symbol];
  const int byte = symbol % kSpecial;
  const int special = symbol - byte;
  // The neighbouring bytes that every reading treats as it does this one.
  int first = 0;
  int last = 255;
  std::vector<FrameId> stacks;
  for (const FrameId id : states_[state]->readings) {
    const Node& node = graph_->nodes[frames_[id].node];
    if (special != 0 && !node.spelled) continue;
    if (node.high < byte) {
      first = std::max(first, node.high + 1);
    } else if (node.low > byte) {
      last = std::min(last, node.low - 1);
    } else {
      first = std::max(first, node.low);
      last = std::min(last, node.high);
      stacks.push_back(frames_[id].below);
    }
  }
  spend(1 + std::ssize(states_[state]->readings) / kReadingsPerWork);
  drop_excess(stacks);
  const StateId next = stacks.empty() ? kDead : state_id(expand(std::move(stacks)));
  std::fill_n(&steps_[state][special + first], last - first + 1, next);
  return next;
}

}  // namespace heddle::llm::grammar
