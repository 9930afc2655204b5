// A deterministic automaton for a grammar, whose states are made when a text first reaches them.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "llm/grammar/graph.h"

namespace heddle::llm::grammar {

using StateId = std::int32_t;

/// A byte, plus `kSpecial` where a special token has it.
using Symbol = std::uint16_t;
constexpr Symbol kSpecial = 256;

/// A state is the set of readings of the text so far, and a reading is a stack of unfinished nodes.
/// Of too many readings some are dropped, which loses texts but never admits a wrong one.
class Automaton {
 public:
  static constexpr StateId kDead = 0;
  static constexpr StateId kStart = 1;
  static constexpr StateId kUnknown = -1;

  /// `graph` must outlive it.
  explicit Automaton(const Graph& graph);

  /// An automaton that starts at `state`, and has forgotten the rest.
  Automaton restarted_at(StateId state) const;

  /// `kUnknown` until `step` has worked it out.
  StateId known_step(StateId state, Symbol symbol) const { return steps_[state][symbol]; }
  StateId step(StateId state, Symbol symbol);

  bool can_end(StateId state) const { return states_[state]->can_end; }
  /// Any text of up to this many characters may follow, if JSON needs no escape for it.
  std::int32_t free_characters(StateId state) const { return states_[state]->free_characters; }

  /// Grows in proportion to the time spent, and bounds the memory held at some 64 bytes a unit.
  std::int64_t work() const { return work_; }
  /// Work draws on a budget, and `step` throws `ValueError` once that is spent. This gives back one
  /// token's share.
  void refill_budget();

 private:
  using FrameId = std::int32_t;
  /// The bottom of every stack.
  static constexpr FrameId kEnd = 0;

  /// What is left of a node after `position` children or repeats, and then `below`.
  struct Frame {
    NodeId node;
    std::int32_t position;
    FrameId below;

    bool operator==(const Frame&) const = default;
  };
  struct FrameHash {
    std::size_t operator()(const Frame& frame) const;
  };
  struct State {
    /// Each has a byte on top.
    std::vector<FrameId> readings;
    bool can_end = false;
    std::int32_t free_characters = 0;

    auto operator<=>(const State&) const = default;
  };

  explicit Automaton(const Graph* graph);

  void spend(std::int64_t work);
  FrameId frame_id(const Frame& frame);
  StateId state_id(State state);
  State expand(std::vector<FrameId> stacks);
  void drop_excess(std::vector<FrameId>& stacks) const;

  const Graph* graph_;
  std::vector<Frame> frames_;
  std::unordered_map<Frame, FrameId, FrameHash> frame_ids_;
  /// For each frame, the last expansion that met it.
  std::vector<std::int64_t> visits_;
  std::int64_t expansions_ = 0;
  std::map<State, StateId> state_ids_;
  std::vector<const State*> states_;
  std::vector<std::array<StateId, 2 * kSpecial>> steps_;
  std::int64_t work_ = 0;
  std::int64_t budget_;
};

}  // namespace heddle::llm::grammar
