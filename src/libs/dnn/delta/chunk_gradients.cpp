// The gradients that need sums over V, for all chunks at once. A block takes one head of a chunk,
// and a subgroup 16 of its tokens.
//
// Each term joins an earlier token, or the state, to a later one, or the next state. It counts in
// the gradient of every decay between the two.
#include "libs/blocks.h"
#include "libs/dnn/delta/chunk.h"
#include "libs/dnn/softmax.h"

namespace heddle::dnn::delta {

using namespace kernel;

namespace {

class ChunkGradients {
 public:
  ChunkGradients(const ChunkConfig& config, const libs::Inputs& inputs, const Value& slot,
                 const Value& first, const Value& end)
      : config_(config), inputs_(inputs), slot_(slot), first_(first), end_(end) {}

  void trace() const {
    fetch();
    copy_wait();
    const Value scale = inputs_.scalar("scale");
    const auto asks = [&](const Value& /*later*/) { return scale; };
    const auto corrects = [&](const Value& later) { return -entry(Token::rate, later); };

    const Registers dq = through(dy_, state_, Token::rise, asks);
    add_within(dq, {dy_, r_, keys_, true, true}, asks);
    give("dq", dq);
    note(Term::asked, dq, queries_);

    const Registers dk = through(du_, state_, Token::rise, corrects);
    add_within(dk, {du_, r_, keys_, true, false}, corrects);
    give("dk", dk);
    note(Term::corrected, dk, keys_);

    const Registers given = through(r_, gradient_, Token::fall,
                                    [&](const Value& token) { return entry(Token::rate, token); });
    note(Term::to_next, given, keys_);
    add_within(given, {r_, dy_, queries_, false, true}, asks);
    add_within(given, {r_, du_, keys_, false, false}, corrects);
    note(Term::to_all, given, keys_);
    give("dk", given, /*adds=*/true);
    barrier();
    finish_tokens();
  }

 private:
  /// What a token gets from earlier ones for its output and for its update; and what it gives to
  /// the next state, and to that and later tokens.
  enum class Term : std::uint8_t { asked, corrected, to_next, to_all };
  using ByToken = std::function<Value(const Value& token)>;
  /// `(own * other^T * D) * weighed`, over the other tokens on one side of this subgroup's.
  struct Pairing {
    const SharedTile& own;
    const SharedTile& other;
    const SharedTile& weighed;
    bool is_later;
    bool with_diagonal;
  };

  Value token(int index) const { return own_ + libs::fragment_row(index); }
  Value entry(Token row, const Value& token) const {
    return table_[static_cast<int>(row) * kChunk + token];
  }

  void fetch() const {
    const Value key_head = head_ / inputs_.scalar("group");
    const libs::Corner keys_end{end_, inputs_.scalar("key_size")};
    fetch_tokens(queries_, inputs_.array("queries"), key_head, {first_, 0}, keys_end);
    fetch_tokens(keys_, inputs_.array("keys"), key_head, {first_, 0}, keys_end);
    for (const auto& [tile, name] : {std::pair{&dy_, "dy"}, {&r_, "r"}, {&du_, "du"}})
      fetch_tokens(*tile, inputs_.array(name), head_, {first_, 0},
                   {end_, inputs_.scalar("value_size")});
    const std::array place{slot_, head_};
    for (const auto& [tile, name] :
         {std::pair{&state_, "states"}, {&gradient_, "state_gradients"}}) {
      libs::copy_matrix(*tile, inputs_.array(name).select(place), {0, 0},
                        {config_.value_size, config_.key_size});
    }
    fetch_table(table_, 0, inputs_, slot_, head_);
    copy_commit();
  }

  // The next three start with a barrier. Without it, a compiler keeps what an earlier one has
  // loaded from the same tile, and runs out of registers.

  /// The terms that join this subgroup's tokens to a state.
  Registers through(const SharedTile& own, const SharedTile& state, Token decay,
                    const ByToken& factor) const {
    barrier();
    Registers sums = products(config_.key_size, left_operands({own}, own_), {state, true});
    scale_rows(sums, {entry(decay, token(0)) * factor(token(0)),
                      entry(decay, token(2)) * factor(token(2))});
    return sums;
  }

  /// A pair's weight is rounded alike from both of its sides, so the two cancel in a decay's
  /// gradient.
  void add_within(const Registers& sums, const Pairing& pairing, const ByToken& of_later) const {
    barrier();
    constexpr int kPart = kChunk / 2;
    for (const Value first : range(0, kChunk, kPart).unroll(1)) {
      const Registers weights =
          products(kPart, left_operands({pairing.own}, own_), {pairing.other.rows(first, kPart)});
      for (int i = 0; i < weights.size(); ++i) {
        const Value other = first + Accumulator::column(i);
        const Value later = pairing.is_later ? token(i) : other;
        const Value earlier = pairing.is_later ? other : token(i);
        const Value decay = exp(entry(Token::sum, later) - entry(Token::sum, earlier));
        const Value weight =
            weights.get(i) * (decay * entry(Token::rate, earlier) * of_later(later));
        weights.set(i,
                    select(pairing.with_diagonal ? earlier <= later : earlier < later, weight, 0));
      }
      add_products(sums, as_operands(weights, dtype_), {pairing.weighed.rows(first, kPart), true});
    }
  }

  /// Each row of the sums, times that row of the tile.
  void note(Term term, const Registers& sums, const SharedTile& tile) const {
    barrier();
    std::array<Variable, 2> totals{0.0F, 0.0F};
    const std::vector<Value> rows = left_operands({tile}, own_);
    for (int i = 0; i < sums.size(); ++i)
      totals.at(i / 2 % 2) += sums.get(i) * cast(lane(rows[i / 8], i % 8), DType::f32);
    for (int half = 0; half < 2; ++half) {
      terms_.store(static_cast<int>(term) * kChunk + token(2 * half),
                   libs::across_team(4, totals.at(half), Combine::add),
                   {.when = lane_index() % 4 == 0});
    }
  }

  void give(std::string_view name, const Registers& sums, bool adds = false) const {
    const libs::Array array = inputs_.array(name);
    for (int i = 0; i < sums.size(); i += 2) {
      const Value column = Accumulator::column(i);
      const Value inside = (first_ + token(i) < end_) & (column < inputs_.scalar("key_size"));
      const Access access{.when = inside, .aligned = true};
      Variable pair = libs::get_vector(sums, i, 2);
      if (adds) pair += array.load({first_ + token(i), head_, column}, 2, access);
      array.store({first_ + token(i), head_, column}, pair, access);
    }
  }

  static Value row_dot(const SharedTile& a, const SharedTile& b, const Value& row) {
    Variable sum = 0.0F;
    for (const Value column : range(0, a.layout().columns, 8).unroll(4)) {
      const auto load = [&](const SharedTile& tile) {
        return cast(tile.memory().load(tile.index(row, column), 8, {.aligned = true}), DType::f32);
      };
      sum += reduce_lanes(load(a) * load(b));
    }
    return sum;
  }

  void finish_tokens() const {
    const Value t = thread_index();
    const Value of_states = row_dot(state_, gradient_, min(t, config_.value_size - 1));
    const Value across = block_reduce(select(t < config_.value_size, of_states, 0));
    const auto own = [&](Term term) {
      return terms_.load(static_cast<int>(term) * kChunk + t, 1, {.when = t < kChunk});
    };
    const Scan<Dynamic> within = block_scan(own(Term::asked) + own(Term::corrected) -
                                            (own(Term::to_all) - own(Term::to_next)));
    const Scan<Dynamic> to_next = block_scan(own(Term::to_next));
    if_((t < kChunk) & (first_ + t < end_), [&] {
      const Value sum = within.total - within.exclusive + to_next.exclusive +
                        across * entry(Token::rise, kChunk - 1);
      inputs_.array("d_decays").store({first_ + t, head_}, sum);
      inputs_.array("d_rates").store({first_ + t, head_}, row_dot(r_, du_, t));
    });
  }

  const ChunkConfig& config_;
  const libs::Inputs& inputs_;
  const Value slot_;
  const Value first_;
  const Value end_;
  const Value head_ = block_index() % inputs_.scalar("heads");
  const Value own_ = subgroup_index() * libs::kWarpRows;
  const DType dtype_ = inputs_.array("keys").dtype();
  const SharedTile queries_{{dtype_, kChunk, config_.key_size}};
  const SharedTile keys_{{dtype_, kChunk, config_.key_size}};
  const SharedTile dy_{{dtype_, kChunk, config_.value_size}};
  const SharedTile r_{{dtype_, kChunk, config_.value_size}};
  const SharedTile du_{{dtype_, kChunk, config_.value_size}};
  const SharedTile state_{{dtype_, config_.value_size, config_.key_size}};
  const SharedTile gradient_{{dtype_, config_.value_size, config_.key_size}};
  const Shared<Dynamic> table_{DType::f32, std::int64_t{kTableRows} * kChunk};
  const Shared<Dynamic> terms_{DType::f32, std::int64_t{4} * kChunk};
};

void trace_gradients(const ChunkConfig& config, const libs::Inputs& inputs) {
  with_own_chunk(inputs, [&](const Value& slot, const Value& first, const Value& end) {
    ChunkGradients(config, inputs, slot, first, end).trace();
  });
}

}  // namespace

int finish_bytes(const ChunkConfig& config) {
  return 2 * (kChunk * (2 * config.key_size + 3 * config.value_size) +
              2 * config.key_size * config.value_size);
}

void finish_chunks(const Stream& stream, const Problem& problem, const Backward& backward,
                   const Swept& swept) {
  static libs::Family<ChunkConfig> family("delta_gradients", trace_gradients);
  const DeltaInputs& gradients = backward.gradients;
  libs::Arguments arguments;
  arguments.out("dq", gradients.queries).out("dk", gradients.keys);
  arguments.out("d_decays", gradients.log_decays).out("d_rates", gradients.rates);
  arguments.in("dy", by_head(backward.out_gradient))
      .in("r", by_head(swept.r))
      .in("du", by_head(swept.du));
  arguments.in("states", swept.states).in("state_gradients", swept.state_gradients);
  bind_chunks(arguments.in("tables", swept.tables), problem);
  family.launch(stream, ChunkConfig::of(problem), {.block = kChunkThreads, .resident_blocks = 1},
                {.blocks = problem.slots() * problem.heads()}, arguments);
}

}  // namespace heddle::dnn::delta
