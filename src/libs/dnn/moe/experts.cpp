// SwiGLU experts as two grouped products. The weights are applied between them, so the gradient of
// a weight needs no expert's output.
#include <heddle/blas.h>
#include <heddle/dnn/experts.h>
#include <heddle/prim.h>

#include "libs/checks.h"
#include "libs/map.h"
#include "libs/views.h"

namespace heddle::dnn {

using namespace kernel;

namespace {

/// Its threads take a token's choice, and a column of that one's row.
void trace_gates(const libs::Inputs& inputs, const libs::Coordinates& at) {
  const DType dtype = libs::wide_dtype(inputs.array("both").dtype());
  const Value row =
      clamp(libs::load_at(inputs.array("rows"), libs::leading(at)), 0, inputs.scalar("last_row"));
  const Value& column = at[2];
  const Value weight = cast(libs::load_at(inputs.array("weights"), libs::leading(at)), dtype);
  const Value gate = cast(inputs.array("both").load({row, 0, column}), dtype);
  const Value up = cast(inputs.array("both").load({row, 1, column}), dtype);
  const Value sigmoid = 1 / (1 + exp(-gate));
  const Value silu = gate * sigmoid;
  inputs.array("hidden").store({row, column}, silu * up * weight);
  if (!inputs.has("hidden_gradient")) return;
  const Value slope = cast(inputs.array("hidden_gradient").load({row, column}), dtype);
  inputs.array("both").store({row, 0, column},
                             slope * weight * up * (sigmoid + silu * (1 - sigmoid)));
  inputs.array("both").store({row, 1, column}, slope * weight * silu);
  if (inputs.has("weight_terms"))
    inputs.array("weight_terms").select(at).store({}, slope * silu * up);
}

/// Runs the first product when it is made.
struct ExpertPass {
  ExpertPass(const libs::Checks& check, const Stream& stream, const ExpertInputs& inputs,
             const Dispatch& plan)
      : stream(stream), inputs(inputs), plan(plan) {
    const View& x = inputs.x;
    check.array("the plan's offsets", plan.offsets, {libs::kAny}, {DType::i32});
    check.array("the plan's rows", plan.rows, {libs::kAny, libs::kAny}, {DType::i32});
    check.any_floats("x", x, {plan.rows.size(0), libs::kAny});
    check.any_floats("the weights", inputs.weights, plan.rows.shape());
    check.array("down", inputs.down, {plan.offsets.size(0), x.size(1), libs::kAny}, {x.dtype()});
    check.array("gate_up", inputs.gate_up,
                {plan.offsets.size(0), 2 * inputs.down.size(2), x.size(1)}, {x.dtype()});
    tokens = rows(x.size(1));
    dispatch(stream, tokens, x, plan);
    both = product(tokens, inputs.gate_up.transpose(1, 2));
    hidden = rows(inputs.down.size(2));
  }

  View rows(std::int64_t width) const {
    return libs::scratch(stream, inputs.x.dtype(), {element_count(plan.rows.shape()), width});
  }
  View product(const View& a, const View& b) const {
    View out = rows(b.size(2));
    blas::gemm_grouped(stream, out, a, b, plan.offsets);
    return out;
  }
  Shape gate_shape() const { return {plan.rows.size(0), plan.rows.size(1), hidden.size(1)}; }

  /// Writes `hidden`. With its gradient, it replaces `both` by theirs.
  void run_gates(const View& hidden_gradient = {}, const View& weight_terms = {}) const {
    static libs::Map map("expert_gates", trace_gates);
    libs::Arguments arguments;
    arguments.out("hidden", hidden).out("both", libs::split_axis(both, 1, 2, hidden.size(1)));
    arguments.in("rows", plan.rows)
        .in("weights", inputs.weights)
        .count("last_row", hidden.size(0) - 1);
    map.launch(stream, gate_shape(),
               arguments.in("hidden_gradient", hidden_gradient).out("weight_terms", weight_terms));
  }

  const Stream& stream;
  const ExpertInputs& inputs;
  const Dispatch& plan;
  View tokens;
  View both;
  View hidden;
};

}  // namespace

void swiglu_experts(const Stream& stream, const View& out, const ExpertInputs& inputs,
                    const Dispatch& plan) {
  const ExpertPass pass({"swiglu_experts", stream}, stream, inputs, plan);
  pass.run_gates();
  combine(stream, out, pass.product(pass.hidden, inputs.down.transpose(1, 2)), plan);
}

void swiglu_experts_backward(const Stream& stream, const ExpertInputs& gradients,
                             const View& out_gradient, const ExpertInputs& inputs,
                             const Dispatch& plan) {
  const libs::Checks check("swiglu_experts_backward", stream);
  const ExpertPass pass(check, stream, inputs, plan);
  for (const auto part :
       {&ExpertInputs::x, &ExpertInputs::weights, &ExpertInputs::gate_up, &ExpertInputs::down}) {
    if ((gradients.*part).defined())
      check.any_floats("a gradient", gradients.*part, (inputs.*part).shape());
    check.writable("a gradient", gradients.*part,
                   {&inputs.x, &inputs.weights, &inputs.gate_up, &inputs.down, &out_gradient});
  }
  const View slopes = pass.rows(inputs.x.size(1));
  dispatch(stream, slopes, out_gradient, plan);
  const View terms =
      gradients.weights.defined()
          ? libs::scratch(stream, libs::wide_dtype(inputs.x.dtype()), pass.gate_shape())
          : View();
  pass.run_gates(pass.product(slopes, inputs.down), terms);
  if (terms.defined()) prim::reduce(stream, gradients.weights, terms, -1);
  if (gradients.down.defined())
    blas::gemm_grouped(stream, gradients.down, slopes.transpose(0, 1), pass.hidden, plan.offsets);
  if (gradients.gate_up.defined())
    blas::gemm_grouped(stream, gradients.gate_up, pass.both.transpose(0, 1), pass.tokens,
                       plan.offsets);
  if (gradients.x.defined())
    combine(stream, gradients.x, pass.product(pass.both, inputs.gate_up), plan);
}

}  // namespace heddle::dnn
