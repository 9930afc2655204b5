// Goes through a sequence's chunks in order, or backwards.
//
// All is transposed, so that the state is the left operand and never leaves the registers. A
// subgroup has 16 columns of V to itself, and a block's subgroups share only the tiles that they
// load.
#include "libs/dnn/delta/chunk.h"
#include "libs/dnn/softmax.h"
#include "libs/nest.h"
#include "libs/pack.h"

namespace heddle::dnn::delta {

using namespace kernel;

namespace {

constexpr int kOtherBytes = 4096;

/// Two where they fit.
int sweep_stages(const Target& target, const ChunkConfig& config) {
  const int bytes = kChunk * (2 * (2 * config.key_size + 3 * kChunk) + 4 * kTableRows);
  return std::min((target.shared_bytes - kOtherBytes) / bytes, 2);
}

class Sweep {
 public:
  Sweep(const ChunkConfig& config, const libs::Inputs& inputs) : config_(config), inputs_(inputs) {}

  void trace() {
    if (inputs_.has("from")) {
      for_each_of_state("from", [&](int i, const Value& index, const Access& access) {
        state_.set(i, inputs_.array("from").memory().load(index, 1, access));
      });
    }
    if (stages_ > 1) fetch(0);
    for (const Value turn : range(stretch_.chunks()).unroll(1)) {
      if (stages_ == 1) {
        barrier();
        fetch(turn);
      }
      copy_wait();
      barrier();
      if (stages_ > 1) fetch(turn + 1);
      stage_ = turn % stages_;
      first_ = stretch_.begin + chunk(turn) * kChunk;
      if (inputs_.has("kept")) keep(stretch_.slot(chunk(turn)));
      goes_back_ ? step_back() : step();
    }
    copy_wait();
    if (!inputs_.has("to")) return;
    for_each_of_state("to", [&](int i, const Value& index, const Access& access) {
      inputs_.array("to").memory().store(index, state_.get(i), access);
    });
  }

 private:
  using Element = std::function<Value(int index)>;

  Value chunk(const Value& turn) const { return goes_back_ ? stretch_.chunks() - 1 - turn : turn; }
  /// The column of V that a register belongs to.
  Value column(int index) const { return first_column_ + own_ + libs::fragment_row(index); }
  /// The two ends share no arithmetic, which would hold registers through the whole sweep.
  void for_each_of_state(std::string_view name,
                         const std::function<void(int, const Value&, const Access&)>& visit) const {
    const libs::Array array = inputs_.array(name);
    const Value row = stretch_.row_of(name == "from");
    for (int i = 0; i < state_.size(); ++i) {
      const Value start = array.index({row, head_, Accumulator::column(i % 4), column(i)});
      const Value inside = (row >= 0) & (column(i) < inputs_.scalar("value_size")) &
                           (inputs_.scalar("key_size") > i / 4 * 8);
      visit(i, start + array.stride(2) * (i / 4 * 8), {.when = inside});
    }
  }

  void fetch(const Value& turn) const {
    if_(turn < stretch_.chunks(), [&] {
      const Value stage = turn % stages_;
      const Value slot = stretch_.slot(chunk(turn));
      const Value first = stretch_.begin + chunk(turn) * kChunk;
      const Value key_head = head_ / inputs_.scalar("group");
      const libs::Corner end{stretch_.end, inputs_.scalar("key_size")};
      fetch_tokens(keys_.stage(stage), inputs_.array("keys"), key_head, {first, 0}, end);
      fetch_tokens(queries_.stage(stage), inputs_.array("queries"), key_head, {first, 0}, end);
      fetch_tokens(given_.stage(stage), inputs_.array(goes_back_ ? "dy" : "values"), head_,
                   {first, first_column_}, {stretch_.end, inputs_.scalar("value_size")});
      for (int which = 0; which < 2; ++which) {
        const std::array<Value, 3> place{slot, head_, which};
        libs::copy_matrix(matrices_.stage(2 * stage + which),
                          inputs_.array("matrices").select(place), {0, 0}, {kChunk, kChunk});
      }
      fetch_table(tables_, stage * (kTableRows * kChunk), inputs_, slot, head_);
    });
    copy_commit();
  }

  void keep(const Value& slot) const {
    for (int i = 0; i < state_.size(); i += 2) {
      inputs_.array("kept").store({slot, head_, column(i), Accumulator::column(i)},
                                  libs::get_vector(state_, i, 2), {.aligned = true});
    }
  }

  Value entry(Token row, const Operand<>& token) const {
    return tables_[(stage_ * kTableRows + static_cast<int>(row)) * kChunk +
                   constant(DType::i32, token)];
  }
  /// For the token that a register belongs to.
  Value of(Token row, int index) const { return entry(row, Accumulator::column(index)); }

  static Registers make(const Element& element) {
    Registers made(DType::f32, kChunk / 2);
    for (int i = 0; i < made.size(); ++i) made.set(i, element(i));
    return made;
  }
  std::vector<Value> operands(const Element& element) const {
    return as_operands(make(element), dtype_);
  }
  /// Sums are turned back through the subgroup's own columns of `given_`, which it has read. This
  /// puts there those of `count` tokens from `first`.
  void hold(const Operand<>& first, int count, const Element& element) const {
    const SharedTile tile = given_.stage(stage_).rows(first, count);
    subgroup_barrier();
    for (int i = 0; i < count / 2; ++i) {
      const Value index =
          tile.rows(i / 4 * 8, 8).index(Accumulator::column(i % 4), own_ + libs::fragment_row(i));
      tile.memory().store(index, cast(element(i), dtype_));
    }
  }
  void give(std::string_view name, const Element& element) const {
    hold(0, kChunk, element);
    give_held(name);
  }
  void give_held(std::string_view name) const {
    const SharedTile tile = given_.stage(stage_);
    subgroup_barrier();
    const Value place = own_ + (lane_index() & 1) * 8;
    for (const Value row : range(lane_index() >> 1, kChunk, libs::kWarp / 2).unroll(1)) {
      const Value inside =
          (first_ + row < stretch_.end) & (first_column_ + place < inputs_.scalar("value_size"));
      inputs_.array(name).store({first_ + row, head_, first_column_ + place},
                                tile.memory().load(tile.index(row, place), 8, {.aligned = true}),
                                {.when = inside, .aligned = true});
    }
  }
  void decay_state() const {
    const Value factor = entry(Token::rise, kChunk - 1);
    scale_rows(state_, {factor, factor});
  }

  void step() const {
    const std::vector state = as_operands(state_, dtype_);
    const Registers seen = products(kChunk, state, {keys_.stage(stage_)});
    const std::vector values = left_operands({given_.stage(stage_), true}, own_);
    const auto missed = [&](int i) {
      return cast(lane(values[i / 8], i % 8), DType::f32) - seen.get(i) * of(Token::rise, i);
    };
    const Registers r = products(kChunk, operands(missed), {matrices_.stage(2 * stage_)});
    const auto update = [&](int i) { return r.get(i) * of(Token::rate, i); };
    if (inputs_.has("r")) give("r", [&](int i) { return r.get(i); });
    const std::vector updates = operands(update);
    const std::vector decayed = operands([&](int i) { return update(i) * of(Token::fall, i); });
    decay_state();
    add_products(state_, decayed, {keys_.stage(stage_), true});
    if (!inputs_.has("out")) return;
    // By halves, for want of registers.
    constexpr int kHalf = kChunk / 2;
    for (const Value first : range(0, kChunk, kHalf).unroll(1)) {
      const Registers out = products(kHalf, state, {queries_.stage(stage_).rows(first, kHalf)});
      for (int i = 0; i < out.size(); ++i) {
        const Value rise = entry(Token::rise, first + Accumulator::column(i));
        out.set(i, out.get(i) * rise * inputs_.scalar("scale"));
      }
      add_products(out, updates, {matrices_.stage(2 * stage_ + 1).rows(first, kHalf)});
      hold(first, kHalf, [&](int i) { return out.get(i); });
    }
    give_held("out");
  }

  void step_back() const {
    const Registers seen = products(kChunk, as_operands(state_, dtype_), {keys_.stage(stage_)});
    const Registers sums = make([&](int i) { return seen.get(i) * of(Token::fall, i); });
    const std::vector dy = left_operands({given_.stage(stage_), true}, own_);
    add_products(sums, dy, {matrices_.stage(2 * stage_ + 1), true});
    const Registers du =
        products(kChunk, as_operands(sums, dtype_), {matrices_.stage(2 * stage_), true});
    const auto dv = [&](int i) { return du.get(i) * of(Token::rate, i); };
    give("du", [&](int i) { return du.get(i); });
    give("dv", dv);
    decay_state();
    add_products(state_, operands([&](int i) { return -dv(i) * of(Token::rise, i); }),
                 {keys_.stage(stage_), true});
    const auto asked = [&](int i) {
      return cast(lane(dy[i / 8], i % 8), DType::f32) * of(Token::rise, i) *
             inputs_.scalar("scale");
    };
    add_products(state_, operands(asked), {queries_.stage(stage_), true});
  }

  const ChunkConfig& config_;
  const libs::Inputs& inputs_;
  const int stages_ = sweep_stages(target(), config_);
  const bool goes_back_ = inputs_.has("dy");
  const DType dtype_ = inputs_.array("keys").dtype();
  const std::vector<Value> place_ = libs::coordinates_at(inputs_.scalars("grid"), block_index());
  const Stretch stretch_{inputs_, place_[0]};
  const Value head_ = place_[1];
  const Value first_column_ = place_[2] * kChunk;
  const Value own_ = subgroup_index() * libs::kWarpRows;
  const SharedTile keys_{{dtype_, kChunk, config_.key_size}, stages_};
  const SharedTile queries_{{dtype_, kChunk, config_.key_size}, stages_};
  /// The values, or the output's gradient.
  const SharedTile given_{{dtype_, kChunk, kChunk}, stages_};
  const SharedTile matrices_{{dtype_, kChunk, kChunk}, 2 * stages_};
  const Shared<Dynamic> tables_{DType::f32, std::int64_t{stages_} * kTableRows* kChunk};
  const Registers state_{DType::f32, config_.key_size / 2};
  Variable stage_ = 0;
  Variable first_ = 0;
};

void sweep(const Stream& stream, const Problem& problem, const Prepared& prepared, const Ends& ends,
           libs::Arguments& arguments) {
  static libs::Family<ChunkConfig> family(
      "delta_sweep", [](const ChunkConfig& config, const libs::Inputs& inputs) {
        release_next();
        await_previous();
        Sweep(config, inputs).trace();
      });
  const ChunkConfig config = ChunkConfig::of(problem);
  const Shape grid{problem.sequences(), problem.heads(), config.value_size / kChunk};
  for (const std::int64_t size : grid) arguments.count("grid", size);
  bind_chunks(arguments.in("matrices", prepared.matrices).in("tables", prepared.tables), problem);
  ends.bind(arguments);
  family.launch(stream, config, {.block = kChunkThreads, .resident_blocks = 1},
                {.blocks = element_count(grid)}, arguments);
}

View aligned(const Stream& stream, const View& view, DType dtype) {
  return libs::has_whole_vectors(view) && view.dtype() == dtype ? view
                                                                : libs::pack(stream, view, dtype);
}

Problem aligned(const Stream& stream, Problem problem) {
  for (View* view : {&problem.inputs.queries, &problem.inputs.keys, &problem.inputs.values})
    *view = aligned(stream, *view, problem.inputs.values.dtype());
  return problem;
}

}  // namespace

std::string chunks_objection(const Target& target, const Problem& problem, bool is_backward) {
  const ChunkConfig config = ChunkConfig::of(problem);
  if (size_of(problem.inputs.values.dtype()) != 2) return "takes values of f16 or bf16";
  if (problem.key_size() % 8 != 0 || problem.value_size() % 8 != 0 || config.key_size > 128 ||
      config.value_size > 128)
    return "takes heads of a multiple of 8, up to 128";
  const bool fits = sweep_stages(target, config) > 0 &&
                    (!is_backward || finish_bytes(config) + kOtherBytes <= target.shared_bytes);
  return fits ? "" : "lacks the shared memory for heads of this size";
}

void run_chunks(const Stream& stream, const Problem& given, const View& out, const Ends& ends) {
  const Problem problem = aligned(stream, given);
  libs::Arguments arguments;
  sweep(stream, problem, prepare_chunks(stream, problem, false), ends, arguments.out("out", out));
}

void run_chunks_backward(const Stream& stream, const Problem& given, const Backward& asked) {
  const Problem problem = aligned(stream, given);
  Backward backward = asked;
  backward.out_gradient = aligned(stream, asked.out_gradient, given.inputs.values.dtype());
  const ChunkConfig config = ChunkConfig::of(problem);
  const auto make = [&](const Shape& shape) {
    return libs::scratch(stream, problem.inputs.keys.dtype(), shape);
  };
  const Shape states{problem.slots(), problem.heads(), config.value_size, config.key_size};
  Swept swept{make(problem.inputs.values.shape()), make(problem.inputs.values.shape()),
              make(states), make(states)};
  libs::Arguments forwards;
  sweep(stream, problem, prepare_chunks(stream, problem, false),
        {problem.options.initial_states, {}}, forwards.out("r", swept.r).out("kept", swept.states));
  const Prepared prepared = prepare_chunks(stream, problem, true);
  libs::Arguments backwards;
  backwards.in("dy", by_head(backward.out_gradient))
      .out("du", swept.du)
      .out("kept", swept.state_gradients);
  sweep(stream, problem, prepared, backward.ends, backwards.out("dv", backward.gradients.values));
  swept.tables = prepared.tables;
  finish_chunks(stream, problem, backward, swept);
}

}  // namespace heddle::dnn::delta
