// The gated delta rule token by token, with the state in registers.
//
// A team of threads holds a few lines of one head's state. The lines are its columns for the
// output, r and du. Once those are known the rows can go alone too, which gives the gradients of
// the queries and the keys with no sum across blocks.
#include <heddle/prim.h>

#include <bit>

#include "base/math.h"
#include "libs/blocks.h"
#include "libs/dnn/delta/problem.h"
#include "libs/map.h"
#include "libs/nest.h"
#include "libs/views.h"

namespace heddle::dnn::delta {

using namespace kernel;

namespace {

enum class Pass : std::uint8_t { columns, columns_back, rows, rows_back };

struct StepsConfig {
  Pass pass;
  int length;  // Of a line.
  int lines;   // In a state.
  int team;
  int width;  // Lines that a team holds.
  friend bool operator==(const StepsConfig&, const StepsConfig&) = default;
};

class Steps {
 public:
  Steps(const StepsConfig& config, const libs::Inputs& inputs) : config_(config), inputs_(inputs) {}

  void trace() {
    if (inputs_.has("from")) {
      const Value row = stretch_.row_of(true);
      for_each_element([&](const Element& i) { set(i, load("from", row, i)); });
    } else {
      for_each_element([&](const Element& i) { set(i, constant({DType::f32, config_.width}, 0)); });
    }
    const bool goes_back = config_.pass == Pass::columns_back || config_.pass == Pass::rows_back;
    for (const Value turn : range(stretch_.chunks()).unroll(1)) {
      const Value chunk = goes_back ? stretch_.chunks() - 1 - turn : turn;
      const Value first = stretch_.begin + chunk * kChunk;
      const Value count = min(stretch_.end - first, kChunk);
      for (const Value i : range(count).unroll(1)) {
        const Value place = goes_back ? count - 1 - i : i;
        const auto at_last = [&](const auto& body) { if_(place == count - 1, body); };
        if (config_.pass == Pass::columns && inputs_.has("kept"))
          at_last([&] { store("kept", stretch_.slot(chunk)); });
        step(first + place);
        if (config_.pass == Pass::columns_back) {
          at_last([&] { anchor(stretch_.slot(chunk)); });
          give("decay_terms", first + place, product_);
        }
      }
    }
    if (inputs_.has("to")) store("to", stretch_.row_of(false));
  }

 private:
  /// One of this thread's elements of its lines.
  struct Element {
    int unrolled;
    Value index;
  };
  using Vector = std::function<Value(const Element&)>;
  /// A line's change by a vector times the line's own factor.
  struct Update {
    Vector along;
    Value own;
  };

  Value own_lines() const {
    const bool are_whole = config_.lines % config_.width == 0;
    return (are_whole ? line_ : line_ + iota(DType::i32, config_.width)) < config_.lines;
  }
  Value exists(const Value& index) const {
    const int covered = is_looped_ ? static_cast<int>(round_up(each_, 4)) : each_ * config_.team;
    return covered == config_.length ? Value(true) : index < config_.length;
  }

  /// A core's state is too large for its registers, and takes seconds to compile when unrolled.
  void for_each_element(const std::function<void(const Element&)>& body) const {
    if (!is_looped_) {
      for (int i = 0; i < each_; ++i) body({i, element_ + i});
      return;
    }
    for (const Value first : range(0, each_, 4).unroll(1)) {
      for (int i = 0; i < 4; ++i) body({i, first + i});
    }
  }
  Value get(const Element& i) const {
    return is_looped_ ? memory_.load(i.index * config_.width, config_.width)
                      : state_.get(i.unrolled);
  }
  void set(const Element& i, const Value& value) const {
    is_looped_ ? memory_.store(i.index * config_.width, value) : state_.set(i.unrolled, value);
  }

  Access within(const Value& row, const Element& i) const {
    return {.when = own_lines() & exists(i.index) & (row >= 0), .aligned = true};
  }
  Value load(std::string_view name, const Value& row, const Element& i) const {
    return inputs_.array(name).load({row, head_, i.index, line_}, config_.width, within(row, i));
  }
  void store(std::string_view name, const Value& row) const {
    for_each_element([&](const Element& i) {
      inputs_.array(name).store({row, head_, i.index, line_}, get(i), within(row, i));
    });
  }

  /// A token's vector that runs along the lines.
  Vector along(std::string_view name, const Value& token, const Value& head) const {
    const auto read = [=, this](const Value& index, int lanes) {
      return inputs_.array(name).load_f32({token, head, index}, lanes,
                                          {.when = exists(index), .aligned = true});
    };
    if (is_looped_) return [=](const Element& i) { return read(i.index, 1); };
    const int lanes = each_ % 4 == 0 && config_.length % 4 == 0 ? 4 : 1;
    std::vector<Value> elements;
    for (int i = 0; i < each_; i += lanes) {
      const Value loaded = read(element_ + i, lanes);
      for (int j = 0; j < lanes; ++j) elements.push_back(lanes > 1 ? lane(loaded, j) : loaded);
    }
    return [=](const Element& i) { return elements[i.unrolled]; };
  }
  /// The team's elements of one that runs across them.
  Value own(std::string_view name, const Value& token, const Value& head) const {
    return inputs_.array(name).load_f32({token, head, line_}, config_.width,
                                        {.when = own_lines(), .aligned = true});
  }
  void give(std::string_view name, const Value& token, const Value& value) const {
    inputs_.array(name).store({token, head_, line_}, value,
                              {.when = own_lines() & (element_ == 0), .aligned = true});
  }

  /// Each line's sum of a term for each element.
  Value sum(const Vector& term) const {
    std::vector<Variable> sums(4, Variable(constant({DType::f32, config_.width}, 0)));
    for_each_element([&](const Element& i) { sums[i.unrolled % 4] += term(i); });
    return libs::across_team(config_.team, (sums[0] + sums[1]) + (sums[2] + sums[3]), Combine::add);
  }
  /// Replaces each element, and gives the lines' products with `probe`.
  Value change(const Vector& next, const Vector& probe) const {
    return sum([&](const Element& i) {
      const Value element = next(i);
      set(i, element);
      return element * probe(i);
    });
  }
  Value dot(const Vector& probe) const {
    return sum([&](const Element& i) { return get(i) * probe(i); });
  }
  Value decay(const Value& factor, const Vector& probe) const {
    return change([&](const Element& i) { return get(i) * factor; }, probe);
  }
  Value add(const Update& update, const Vector& probe) const {
    return change([&](const Element& i) { return get(i) + update.own * update.along(i); }, probe);
  }
  void subtract_and_decay(const Update& update, const Value& factor) const {
    for_each_element(
        [&](const Element& i) { set(i, (get(i) - update.own * update.along(i)) * factor); });
  }

  /// A decay's gradient is the product of G and S, which each token changes by a simple term. It is
  /// taken afresh before each chunk's last token, so that rounding cannot add up. What a token
  /// reads of its own update would cancel, and is left out: it would swamp the gradient of a quick
  /// decay.
  void anchor(const Value& slot) {
    product_ = dot([&](const Element& i) { return load("kept", slot, i); });
  }

  void step(const Value& t) {
    const Value factor = exp(inputs_.array("log_decays").load_f32({t, head_}));
    const Value rate = inputs_.array("rates").load_f32({t, head_});
    const Value scale = inputs_.scalar("scale");
    if (config_.pass == Pass::columns) {
      const Vector key = along("keys", t, key_head_);
      const Vector query = along("queries", t, key_head_);
      const Value value = own("values", t, head_);
      const Value recalled = decay(factor, key);
      const Value r = value - recalled;
      const Value update = r * rate;
      if (inputs_.has("r")) {
        give("r", t, r);
        give("recalled", t, recalled);
        give("asked", t, dot(query) * scale);
        for_each_element([&](const Element& i) { set(i, get(i) + update * key(i)); });
      } else {
        give("out", t, add({key, update}, query) * scale);
      }
    } else if (config_.pass == Pass::columns_back) {
      const Vector key = along("keys", t, key_head_);
      const Value dy = own("dy", t, head_);
      const Value r = own("r", t, head_);
      const Value to_later = dot(key) * r;
      const Value du = add({along("queries", t, key_head_), dy * scale}, key);
      subtract_and_decay({key, du * rate}, factor);
      product_ += own("asked", t, head_) * dy - (own("recalled", t, head_) * du + to_later) * rate;
      give("rate_terms", t, du * r);
      give("du", t, du);
      give("dv", t, du * rate);
    } else if (config_.pass == Pass::rows) {
      give("dk_part", t, decay(factor, along("du", t, head_)));
      const Update update{along("r", t, head_), own("keys", t, key_head_) * rate};
      give("dq", t, add(update, along("dy", t, head_)) * scale);
    } else {
      const Update update{along("dy", t, head_), own("queries", t, key_head_) * scale};
      const Value gained = add(update, along("r", t, head_));
      give("dk", t, (gained - own("dk_part", t, head_)) * rate);
      subtract_and_decay({along("du", t, head_), own("keys", t, key_head_) * rate}, factor);
    }
  }

  const StepsConfig& config_;
  const libs::Inputs& inputs_;
  const int each_ = static_cast<int>(ceil_div(config_.length, config_.team));
  const std::vector<Value> place_ = libs::coordinates_at(inputs_.scalars("grid"), block_index());
  const Stretch stretch_{inputs_, place_[0]};
  const Value head_ = place_[1];
  const Value key_head_ = head_ / inputs_.scalar("group");
  const Value line_ =
      (place_[2] * (block_size() / config_.team) + thread_index() / config_.team) * config_.width;
  const Value element_ = thread_index() % config_.team * each_;
  const bool is_looped_ = target().has(Feature::serial_blocks);
  const Registers state_{{DType::f32, config_.width}, is_looped_ ? 1 : each_};
  const Shared<Dynamic> memory_{
      DType::f32, is_looped_ ? round_up(each_, 4) * config_.width : 1, {.alignment = 64}};
  Variable product_ = constant({DType::f32, config_.width}, 0);
};

void launch_steps(const Stream& stream, const Problem& problem, Pass pass, Ends ends,
                  libs::Arguments& arguments) {
  static libs::Family<StepsConfig> family(
      "delta_steps", [](const StepsConfig& config, const libs::Inputs& inputs) {
        release_next();
        await_previous();
        Steps(config, inputs).trace();
      });
  const Target& target = stream.device().target();
  StepsConfig config{pass, problem.key_size(), problem.value_size(), 1, 4};
  if (pass == Pass::rows || pass == Pass::rows_back) {
    std::swap(config.length, config.lines);
    if (ends.from.defined()) ends.from = ends.from.transpose(2, 3);
  }
  int threads = 1;
  if (target.has(Feature::serial_blocks)) {
    config.width = target.vector_bytes / size_of(DType::f32);
  } else {
    // Eight elements of four lines leave registers for the vectors of a token.
    const auto wanted = std::bit_ceil(static_cast<unsigned>(ceil_div(config.length, 8)));
    config.team = std::min(static_cast<int>(wanted), target.subgroup_size);
    threads = 128;
  }
  const Shape grid{problem.sequences(), problem.heads(),
                   ceil_div(config.lines, threads / config.team * config.width)};
  for (const std::int64_t size : grid) arguments.count("grid", size);
  const DeltaInputs& inputs = problem.inputs;
  arguments.in("queries", inputs.queries).in("keys", inputs.keys).in("values", inputs.values);
  problem.bind(arguments);
  ends.bind(arguments);
  family.launch(stream, config, {.block = threads, .resident_blocks = 1},
                {.blocks = element_count(grid)}, arguments);
}

/// A core reads each element of a query and a key once for every few columns, so it converts first.
View widened_for_cpu(const Stream& stream, const View& view) {
  if (view.dtype() == DType::f32 || !stream.device().target().has(Feature::serial_blocks))
    return view;
  View wide = libs::scratch(stream, DType::f32, view.shape());
  libs::copy(stream, wide, view);
  return wide;
}

Problem widened_for_cpu(const Stream& stream, Problem problem) {
  problem.inputs.queries = widened_for_cpu(stream, problem.inputs.queries);
  problem.inputs.keys = widened_for_cpu(stream, problem.inputs.keys);
  return problem;
}

}  // namespace

void run_steps(const Stream& stream, const Problem& problem, const View& out, const Ends& ends) {
  libs::Arguments arguments;
  launch_steps(stream, widened_for_cpu(stream, problem), Pass::columns, ends,
               arguments.out("out", out));
}

void run_steps_backward(const Stream& stream, const Problem& given, const Backward& backward) {
  const Problem problem = widened_for_cpu(stream, given);
  const DeltaInputs& gradients = backward.gradients;
  const View dy = widened_for_cpu(stream, backward.out_gradient);
  const auto like = [&](const View& view) {
    return libs::scratch(stream, DType::f32, view.shape());
  };
  const Ends forwards{problem.options.initial_states, {}};
  const View r = like(dy);
  const View du = like(dy);
  {
    const View asked = like(dy);
    const View recalled = like(dy);
    const View kept =
        libs::scratch(stream, DType::f32,
                      {problem.slots(), problem.heads(), problem.key_size(), problem.value_size()});
    libs::Arguments first;
    launch_steps(stream, problem, Pass::columns, forwards,
                 first.out("asked", asked).out("recalled", recalled).out("r", r).out("kept", kept));
    const View decay_terms = like(dy);
    const View rate_terms = like(dy);
    libs::Arguments second;
    second.in("asked", asked).in("recalled", recalled).in("r", r).in("kept", kept).in("dy", dy);
    second.out("du", du)
        .out("dv", gradients.values)
        .out("decay_terms", decay_terms)
        .out("rate_terms", rate_terms);
    launch_steps(stream, problem, Pass::columns_back, backward.ends, second);
    for (const auto& [terms, gradient] :
         {std::pair{decay_terms, gradients.log_decays}, {rate_terms, gradients.rates}}) {
      const View sums = like(gradient);
      prim::reduce(stream, sums, terms, 2);
      libs::copy(stream, gradient, sums);
    }
  }
  const View part = like(gradients.keys);
  libs::Arguments third;
  third.in("r", r).in("du", du).in("dy", dy).out("dq", gradients.queries).out("dk_part", part);
  launch_steps(stream, problem, Pass::rows, forwards, third);
  libs::Arguments fourth;
  fourth.in("r", r).in("du", du).in("dy", dy).out("dk", gradients.keys).in("dk_part", part);
  launch_steps(stream, problem, Pass::rows_back, {backward.ends.from, {}}, fourth);
}

}  // namespace heddle::dnn::delta
