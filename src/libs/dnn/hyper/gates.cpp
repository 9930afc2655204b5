// A thread takes a token's gates through all of Sinkhorn's rounds, or back through them.
#include "libs/dnn/hyper/logits.h"

namespace heddle::dnn::hyper {

using namespace kernel;

namespace {

/// It starts as a softmax of each row. The columns and the rows then take turns to be divided by
/// their sums, from the columns to the columns.
class Sinkhorn {
 public:
  /// With `keeps`, it can be run backwards.
  Sinkhorn(const TokenLogits& logits, int rounds, bool keeps) : logits_(logits), rounds_(rounds) {
    if (keeps) divisors_.emplace(std::int64_t{2} * rounds * n_);
    for (const Value& share : softmax()) matrix_.emplace_back(share + logits.epsilon());
    normalize(false, 0);
    for (const Value round : range(1, rounds).unroll(1)) {
      normalize(true, 2 * round - 1);
      normalize(false, 2 * round);
    }
  }

  Value at(int element) const { return matrix_[element]; }

  /// Turns the gradient of the matrix into that of its logits. Each step is undone by its divisors.
  void backward(std::vector<Variable>& gradient) {
    for (const Value done : range(1, rounds_).unroll(1)) {
      undo(gradient, false, 2 * (rounds_ - done));
      undo(gradient, true, 2 * (rounds_ - done) - 1);
    }
    undo(gradient, false, 0);
    const std::vector<Value> shares = softmax();
    for (int row = 0; row < n_; ++row) {
      Variable mean = 0.0F;
      for (const int i : line(true, row)) mean += gradient[i] * shares[i];
      for (const int i : line(true, row)) gradient[i] = shares[i] * (gradient[i] - mean);
    }
  }

 private:
  std::vector<int> line(bool is_row, int number) const {
    std::vector<int> elements(n_);
    for (int i = 0; i < n_; ++i) elements[i] = is_row ? number * n_ + i : i * n_ + number;
    return elements;
  }

  std::vector<Value> softmax() const {
    std::vector<Value> shares;
    for (int row = 0; row < n_; ++row) {
      std::vector<Variable> own;
      for (const int i : line(true, row)) own.emplace_back(logits_.logit(2 * n_ + i));
      Variable peak = own[0];
      for (const Variable& logit : own) peak = max(peak, logit);
      Variable total = 0.0F;
      for (Variable& logit : own) {
        logit = exp(logit - peak);
        total += logit;
      }
      const Value factor = 1 / total;
      for (const Variable& weight : own) shares.push_back(weight * factor);
    }
    return shares;
  }

  void normalize(bool by_rows, const Value& turn) {
    for (int number = 0; number < n_; ++number) {
      Variable divisor = logits_.epsilon();
      for (const int i : line(by_rows, number)) divisor += matrix_[i];
      if (divisors_) divisors_->store(turn * n_ + number, divisor);
      const Value factor = fast::reciprocal(divisor);
      for (const int i : line(by_rows, number)) matrix_[i] *= factor;
    }
  }

  void undo(std::vector<Variable>& gradient, bool by_rows, const Value& turn) {
    for (int number = 0; number < n_; ++number) {
      const Value divisor = divisors_.value()[turn * n_ + number];
      const Value factor = fast::reciprocal(divisor);
      Variable mean = 0.0F;
      for (const int i : line(by_rows, number)) mean += gradient[i] * matrix_[i];
      for (const int i : line(by_rows, number)) {
        gradient[i] = (gradient[i] - mean) * factor;
        matrix_[i] *= divisor;
      }
    }
  }

  const TokenLogits& logits_;
  int rounds_;
  int n_ = logits_.streams();
  std::vector<Variable> matrix_;
  std::optional<Local<float>> divisors_;
};

void trace_gates(const libs::Inputs& inputs, const Value& token) {
  const TokenLogits logits(inputs, token, inputs.array("factors").load({token}));
  const libs::Array out = inputs.array("out").select(std::array{token});
  const int n = logits.streams();
  for (int i = 0; i < n; ++i) out.store({i}, logits.reading_gate(i));
  if (logits.gates() == n) return;
  for (int i = n; i < 2 * n; ++i) out.store({i}, 2 * logits.sigmoid(i));
  const Sinkhorn matrix(logits, inputs.choice("rounds"), false);
  for (int i = 0; i < n * n; ++i) out.store({2 * n + i}, matrix.at(i));
}

void trace_gates_backward(const libs::Inputs& inputs, const Value& token) {
  const TokenLogits logits(inputs, token, inputs.array("factors").load({token}));
  const libs::Array given = inputs.array("gradient").select(std::array{token});
  const int n = logits.streams();
  const int gates = logits.gates();
  std::vector<Variable> slopes;
  for (int i = 2 * n; i < gates; ++i) slopes.emplace_back(given.load({i}));
  if (gates > n) Sinkhorn(logits, inputs.choice("rounds"), true).backward(slopes);
  const auto slope_of = [&](int gate) -> Value {
    if (gate >= 2 * n) return slopes[gate - 2 * n];
    const Value own = logits.sigmoid(gate);
    return given.load({gate}) * own * (1 - own) * (gate < n ? 1.0F : 2.0F);
  };
  const libs::Array terms = inputs.array("terms").select(std::array{token});
  std::vector<Variable> by_kind(logits.kind(gates - 1) + 1, Variable(0.0F));
  Variable along = 0.0F;
  for (int gate = 0; gate < gates; ++gate) {
    const Value slope = slope_of(gate);
    const Value term = slope * logits.normalized(gate);
    by_kind[logits.kind(gate)] += term;
    along += term * logits.scale(gate);
    inputs.array("out").store({token, gate}, slope * logits.scale(gate) * logits.factor());
    terms.store({gate}, slope);
  }
  for (int kind = 0; kind < std::ssize(by_kind); ++kind) terms.store({gates + kind}, by_kind[kind]);
  inputs.array("along").store({token},
                              -along * logits.factor() * logits.factor() * inputs.scalar("share"));
}

template <void (*body)(const libs::Inputs&, const Value&)>
void trace_tokens(const libs::NoConfig& /*config*/, const libs::Inputs& inputs) {
  // Started early, many blocks would crowd onto whichever few processors had room.
  if (inputs.has("is_short")) {
    release_next();
    await_previous();
  }
  if_(global_index() < inputs.scalar("tokens"), [&] { body(inputs, global_index()); });
}

/// A thread's work is long and its accesses are scattered, so small blocks spread them widely.
void launch_gates(libs::Family<>& family, const Stream& stream, const Logits& logits,
                  libs::Arguments& arguments) {
  const std::int64_t tokens = logits.factors.size(0);
  TokenLogits::bind(arguments, logits);
  arguments.in("factors", logits.factors).choice("rounds", logits.rounds).size("tokens", tokens);
  arguments.flag("is_short", tokens <= 128);
  family.launch(stream, {}, {.block = 32, .resident_blocks = 1}, {.threads = tokens}, arguments);
}

}  // namespace

void find_gates(const Stream& stream, const View& gates, const Logits& logits) {
  static libs::Family<> family("hyper_gates", trace_tokens<trace_gates>);
  launch_gates(family, stream, logits, libs::Arguments().out("out", gates));
}

void gates_backward(const Stream& stream, const GateGradients& out, const View& gradient,
                    const Logits& logits, std::int64_t elements) {
  static libs::Family<> family("hyper_gates_backward", trace_tokens<trace_gates_backward>);
  libs::Arguments arguments;
  arguments.out("out", out.products).out("along", out.along).out("terms", out.terms);
  arguments.in("gradient", gradient).scalar("share", DType::f32, 1 / static_cast<double>(elements));
  launch_gates(family, stream, logits, arguments);
}

}  // namespace heddle::dnn::hyper
