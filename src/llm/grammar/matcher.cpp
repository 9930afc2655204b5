#include "llm/grammar/matcher.h"

#include <algorithm>

#include "base/fail.h"
#include "llm/grammar/token_table.h"

namespace heddle::llm {
namespace {

/// What an answer keeps for its later tokens: a few megabytes of each.
constexpr std::size_t kMaxKeptMasks = 64;
constexpr std::int64_t kMaxKeptWork = 100'000;

}  // namespace

class GrammarMatcher::State {
 public:
  State(std::shared_ptr<const grammar::Graph> graph, std::shared_ptr<const TokenTable> tokens)
      : graph_(std::move(graph)), tokens_(std::move(tokens)), automaton_(*graph_) {}

  const TokenMask& mask() {
    if (const auto found = masks_.find(place_); found != masks_.end()) return found->second;
    if (masks_.size() == kMaxKeptMasks) masks_.clear();
    return masks_[place_] = tokens_->allowed(automaton_, place_);
  }

  void accept(std::int32_t id) {
    const std::vector<grammar::Symbol> symbols = tokens_->symbols_of(id);
    grammar::StateId next = symbols.empty() ? grammar::Automaton::kDead : place_;
    for (const grammar::Symbol symbol : symbols) next = automaton_.step(next, symbol);
    HEDDLE_REQUIRE(next != grammar::Automaton::kDead, "grammar: the token {} cannot come next", id);
    place_ = next;
    automaton_.refill_budget();
    if (automaton_.work() < work_limit_) return;
    automaton_ = automaton_.restarted_at(place_);
    place_ = grammar::Automaton::kStart;
    masks_.clear();
    // Deep nesting leaves many frames, and copying them must stay a share of the work.
    work_limit_ = kMaxKeptWork + 2 * automaton_.work();
  }

  bool can_end() const { return automaton_.can_end(place_); }

 private:
  std::shared_ptr<const grammar::Graph> graph_;
  std::shared_ptr<const TokenTable> tokens_;
  grammar::Automaton automaton_;
  grammar::StateId place_ = grammar::Automaton::kStart;
  std::unordered_map<grammar::StateId, TokenMask> masks_;
  std::int64_t work_limit_ = kMaxKeptWork;
};

GrammarMatcher::GrammarMatcher(Grammar grammar, std::shared_ptr<const TokenTable> tokens)
    : state_(std::make_unique<State>(std::move(grammar.rules_), std::move(tokens))) {}
GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

void GrammarMatcher::fill_mask(std::span<std::uint32_t> mask) {
  const TokenMask& allowed = state_->mask();
  const auto rest =
      std::copy_n(allowed.begin(), std::min(allowed.size(), mask.size()), mask.begin());
  std::fill(rest, mask.end(), 0);
}

void GrammarMatcher::accept(std::int32_t id) { state_->accept(id); }

bool GrammarMatcher::can_end() const { return state_->can_end(); }

}  // namespace heddle::llm
