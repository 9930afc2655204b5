#include "optim/updates.h"

#include <algorithm>
#include <cmath>

#include "libs/views.h"

namespace heddle::optim {
namespace {

using kernel::block_index;
using kernel::if_;
using kernel::Value;
using kernel::Variable;
using libs::Inputs;
using Piece = Stretch::Piece;

enum class Formula : std::uint8_t { sgd, adam, adamw, adagrad, rmsprop, lamb, muon };
static_assert(std::is_same_v<Rule, std::variant<SGD, Adam, AdamW, Adagrad, RMSprop, LAMB, Muon>>,
              "`Formula`, and the names in rules.cpp, follow this order");

Value count_index(Count which) {
  return block_index() + kernel::block_count() * static_cast<int>(which);
}

Value read_count(const Inputs& inputs, Count which) {
  return inputs.array("counts").memory()[count_index(which)];
}

/// Every thread has read the old one before.
void write_count(const Inputs& inputs, Count which, const Value& count) {
  kernel::barrier();
  if_(kernel::thread_index() == 0,
      [&] { inputs.array("counts").memory()[count_index(which)] = count; });
}

Value control(const Inputs& inputs, Control which, DType dtype) {
  return cast(inputs.array("settings").memory()[static_cast<int>(which)], dtype);
}

Value has_gradient(const Inputs& inputs, const Stretch& stretch) {
  if (!inputs.has("accumulated")) return stretch.is_active();
  return read_count(inputs, Count::micro_batches) > 0;
}

Value load_gradient(const Inputs& inputs, const Piece& piece, DType dtype) {
  return inputs.has("sums") ? piece.load("sums") : piece.load_member("gradient", dtype);
}

void store_sum(const Inputs& inputs, const char* name, const Value& index,
               const Stretch::Sum& sum) {
  const Value total = sum.total();
  if_(kernel::thread_index() == 0, [&] { inputs.array(name).store({index}, total); });
}

/// What both passes of a step know in one block.
class Stepper {
 public:
  explicit Stepper(const Inputs& inputs)
      : inputs(inputs),
        stretch(inputs),
        stored(inputs.arrays("parameter")[0].dtype()),
        wide(libs::wide_dtype(stored)),
        formula(inputs.choice<Formula>("formula")),
        steps(has_gradient(inputs, stretch) & (control(inputs, Control::proceeds, wide) != 0)),
        lr(setting(Setting::lr) * control(inputs, Control::lr_factor, wide)) {}

  Value setting(Setting which) const {
    const Value place = inputs.scalar("first_setting") + static_cast<int>(which);
    return cast(inputs.array("settings").memory()[place], wide);
  }

  /// A master that no longer rounds to its parameter has been overtaken by another write.
  Value load_weight(const Piece& piece) const {
    Value own = piece.load_member("parameter", wide);
    if (stored == wide) return own;
    const Value master = piece.load("state", inputs.choice("moments"));
    return select(cast(cast(master, stored), wide) == own, master, own);
  }

  void store_weight(const Piece& piece, const Value& weight) const {
    if (stored != wide) piece.store("state", weight, inputs.choice("moments"));
    piece.store_member("parameter", weight);
  }

  void end_window() const {
    if (inputs.has("accumulated"))
      write_count(inputs, Count::micro_batches, kernel::constant(DType::i32, 0));
  }

  const Inputs& inputs;
  const Stretch stretch;
  const DType stored;
  const DType wide;
  const Formula formula;
  const Value steps;
  const Value lr;
};

/// The rules. Each updates its moments, and gives what the learning rate is to multiply.
class Direction {
 public:
  Direction(const Stepper& step, const Value& earlier_steps)
      : step_(step),
        settings_(load_settings(step)),
        is_first_(earlier_steps == 0),
        earlier_(cast(earlier_steps, step.wide)),
        first_debias_(-1 / expm1((earlier_ + 1) * setting(Setting::log_beta1))),
        second_debias_(1 / sqrt(-expm1((earlier_ + 1) * setting(Setting::log_beta2)))) {}

  Value operator()(const Value& weight, const Value& grad, std::vector<Variable>& moments) const {
    const Value decay = setting(Setting::weight_decay) * weight;
    switch (step_.formula) {
      case Formula::sgd:
        return sgd(grad + decay, moments);
      case Formula::adam:
        return adam(grad + decay, moments);
      case Formula::adamw:
      case Formula::lamb:
        return adam(grad, moments) + decay;
      case Formula::adagrad:
        return adagrad(grad + decay, moments[0]);
      case Formula::rmsprop:
        return rmsprop(grad + decay, moments);
      case Formula::muon:
        break;
    }
    moments[0] = setting(Setting::momentum) * moments[0] + grad;
    return nesterov(grad, moments[0]);
  }

 private:
  static std::vector<Value> load_settings(const Stepper& step) {
    std::vector<Value> all;
    all.reserve(kSettings);
    for (int i = 0; i < kSettings; ++i) all.push_back(step.setting(static_cast<Setting>(i)));
    return all;
  }

  Value setting(Setting which) const { return settings_[static_cast<int>(which)]; }
  bool has(const char* flag) const { return step_.inputs.has(flag); }

  Value nesterov(const Value& grad, const Value& velocity) const {
    return has("nesterov") ? grad + setting(Setting::momentum) * velocity : velocity;
  }

  Value sgd(const Value& grad, std::vector<Variable>& moments) const {
    if (moments.empty()) return grad;
    moments[0] =
        select(is_first_, grad,
               setting(Setting::momentum) * moments[0] + setting(Setting::undamped) * grad);
    return nesterov(grad, moments[0]);
  }

  Value adam(const Value& grad, std::vector<Variable>& moments) const {
    moments[0] += setting(Setting::first_rate) * (grad - moments[0]);
    moments[1] += setting(Setting::second_rate) * (grad * grad - moments[1]);
    if (has("amsgrad")) moments[2] = max(moments[2], moments[1]);
    return moments[0] * first_debias_ /
           (sqrt(moments.back()) * second_debias_ + setting(Setting::eps));
  }

  Value adagrad(const Value& grad, Variable& sum) const {
    sum += select(is_first_, setting(Setting::initial_sum), 0) + grad * grad;
    return grad /
           ((sqrt(sum) + setting(Setting::eps)) * (1 + earlier_ * setting(Setting::lr_decay)));
  }

  Value rmsprop(const Value& grad, std::vector<Variable>& moments) const {
    const Value rate = setting(Setting::second_rate);
    moments[0] += rate * (grad * grad - moments[0]);
    Variable variance = moments[0];
    if (has("centered")) {
      moments[1] += rate * (grad - moments[1]);
      variance -= moments[1] * moments[1];
    }
    Value scaled = grad / (sqrt(variance) + setting(Setting::eps));
    if (!has("momentum")) return scaled;
    moments.back() = setting(Setting::momentum) * moments.back() + scaled;
    return moments.back();
  }

  const Stepper& step_;
  std::vector<Value> settings_;  // Loaded before the loop.
  Value is_first_;
  Value earlier_;
  Value first_debias_;
  Value second_debias_;
};

void trace_update_parameters(const libs::NoConfig& /*config*/, const Inputs& inputs) {
  const Stepper step(inputs);
  const Value earlier_steps = read_count(inputs, Count::steps);
  const Direction direction_of(step, earlier_steps);
  const Value factor = control(inputs, Control::grad_factor, step.wide);
  const bool is_only_pass = !inputs.has("direction");
  Stretch::Sum weight_squares(step.wide);
  Stretch::Sum direction_squares(step.wide);
  if_(step.steps, [&] {
    step.stretch.for_each_piece([&](const Piece& piece) {
      const int count = inputs.choice("moments");
      std::vector<Variable> moments;
      moments.reserve(count);
      for (int i = 0; i < count; ++i) moments.emplace_back(piece.load("state", i));
      const Value grad = load_gradient(inputs, piece, step.wide);
      const Value weight = step.load_weight(piece);
      const Value direction = direction_of(weight, grad * factor, moments);
      for (int i = 0; i < count; ++i) piece.store("state", moments[i], i);
      if (is_only_pass) return step.store_weight(piece, weight - step.lr * direction);
      piece.store("direction", direction);
      weight_squares.add(weight * weight);
      direction_squares.add(direction * direction);
    });
  });
  write_count(inputs, Count::steps, earlier_steps + cast(step.steps, DType::i32));
  if (is_only_pass) return step.end_window();
  if (step.formula != Formula::lamb) return;
  const Value place = inputs.scalar("length") + 2 * block_index();
  store_sum(inputs, "direction", place, weight_squares);
  store_sum(inputs, "direction", place + 1, direction_squares);
}

void trace_apply_direction(const libs::NoConfig& /*config*/, const Inputs& inputs) {
  const Stepper step(inputs);
  const Value factor =
      inputs.array("direction").load({inputs.scalar("length") + step.stretch.member()});
  const Value decay = step.setting(Setting::weight_decay);
  if_(step.steps, [&] {
    step.stretch.for_each_piece([&](const Piece& piece) {
      Variable direction = piece.load("direction") * factor;
      const Value weight = step.load_weight(piece);
      if (step.formula == Formula::muon) direction += decay * weight;
      step.store_weight(piece, weight - step.lr * direction);
    });
  });
  step.end_window();
}

void trace_accumulate_gradients(const libs::NoConfig& /*config*/, const Inputs& inputs) {
  const Stretch stretch(inputs);
  const DType wide = inputs.array("sums").dtype();
  const Value weight = control(inputs, Control::grad_factor, wide);
  const Value earlier = read_count(inputs, Count::micro_batches);
  const Value adds = stretch.is_active() & (weight != 0);
  if_(adds, [&] {
    stretch.for_each_piece([&](const Piece& piece) {
      const Value sum = piece.load("sums");
      const Value grad = piece.load_member("gradient", wide);
      piece.store("sums", select(earlier > 0, sum, 0) + weight * grad);
    });
  });
  write_count(inputs, Count::micro_batches, earlier + cast(adds, DType::i32));
}

void trace_sum_squares(const libs::NoConfig& /*config*/, const Inputs& inputs) {
  const Stretch stretch(inputs);
  const DType wide =
      libs::wide_dtype(inputs.arrays(inputs.has("sums") ? "sums" : "gradient")[0].dtype());
  const Value factor = inputs.has("factor") ? cast(inputs.array("factor").load({0}), wide)
                                            : kernel::constant(wide, 1);
  Stretch::Sum squares(wide);
  if_(has_gradient(inputs, stretch), [&] {
    stretch.for_each_piece([&](const Piece& piece) {
      const Value grad = load_gradient(inputs, piece, wide) * factor;
      squares.add(grad * grad);
    });
  });
  store_sum(inputs, "squares", block_index(), squares);
}

void trace_scale_gradients(const libs::NoConfig& /*config*/, const Inputs& inputs) {
  const Stretch stretch(inputs);
  const DType wide = libs::wide_dtype(inputs.arrays("gradient")[0].dtype());
  const Value factor = cast(inputs.array("factor").load({0}), wide);
  if_(factor != 1, [&] {
    stretch.for_each_piece([&](const Piece& piece) {
      piece.store_member("gradient", piece.load_member("gradient", wide) * factor);
    });
  });
}

void trace_check_weight(const libs::NoConfig& /*config*/, const Inputs& inputs) {
  const Value weight = inputs.array("weight").load({});
  assert_(isfinite(weight) & (weight >= 0),
          "accumulate: the weight is {}, and must be finite and 0 or more", weight);
}

}  // namespace

std::array<double, kSettings> settings_of(const Rule& rule) {
  // For a beta of 0, any logarithm whose exponential is 0 will do.
  const auto logarithm = [&](const char* name) {
    return std::max(std::log(field(rule, name)), -1e4);
  };
  return {field(rule, "lr"),
          field(rule, "weight_decay"),
          field(rule, "eps"),
          field(rule, "momentum"),
          1 - field(rule, "dampening"),
          field(rule, "lr_decay"),
          field(rule, "initial_accumulator_value"),
          1 - field(rule, "beta1"),
          1 - field(rule, "beta2") - field(rule, "alpha"),
          logarithm("beta1"),
          logarithm("beta2")};
}

void describe_rule(libs::Arguments& arguments, const Rule& rule, std::size_t group) {
  arguments.choice("formula", rule.index()).choice("moments", moments_of(rule).size());
  for (const char* flag : {"nesterov", "amsgrad", "centered", "momentum"})
    arguments.flag(flag, field(rule, flag) != 0);
  arguments.count("first_setting", kControls + static_cast<std::int64_t>(group) * kSettings);
}

libs::Family<>& update_parameters() {
  static libs::Family<> family("optimizer_update", trace_update_parameters);
  return family;
}

libs::Family<>& apply_direction() {
  static libs::Family<> family("optimizer_apply", trace_apply_direction);
  return family;
}

libs::Family<>& accumulate_gradients() {
  static libs::Family<> family("accumulate_gradients", trace_accumulate_gradients);
  return family;
}

libs::Family<>& sum_squares() {
  static libs::Family<> family("gradient_squares", trace_sum_squares);
  return family;
}

libs::Family<>& scale_gradients() {
  static libs::Family<> family("scale_gradients", trace_scale_gradients);
  return family;
}

libs::Family<>& check_weight() {
  static libs::Family<> family("check_weight", trace_check_weight);
  return family;
}

}  // namespace heddle::optim
