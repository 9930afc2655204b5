#include <heddle/tensor.h>

#include "base/fail.h"
#include "tensor/call.h"
#include "tensor/operators/library.h"
#include "tensor/operators/reduce.h"

namespace heddle {

using namespace tensors;

namespace {

/// The tensors of a `dnn::Dispatch`.
struct RowPlan {
  Tensor offsets;
  Tensor rows;
  Tensor choices;

  /// `dnn::dispatch` if it is `outward`, and else `dnn::combine`.
  Tensor move(bool outward, const Tensor& x, const Tensor& weights) const {
    const char* name = outward ? "dispatch" : "combine";
    Primitive call(name, {x, weights});
    for (const Tensor& kept : {offsets, rows, choices, call.wants(1) ? x : Tensor(), weights})
      call.save(kept);
    const Tensor out = result_beside(x, x.dtype(), {(outward ? choices : rows).size(0), x.size(1)});
    run_library(name, {out}, {offsets, rows, choices, x, weights},
                [outward](const Stream& stream, Views writes, Views reads) {
                  (outward ? dnn::dispatch : dnn::combine)(
                      stream, writes[0], reads[3], {reads[0], reads[1], reads[2]}, reads[4]);
                });
    return call.result(out, [outward](const Backward& back) {
      const RowPlan plan{back.saved(0), back.saved(1), back.saved(2)};
      Gradients gradients(2);
      if (back.wants(0)) gradients[0] = plan.move(!outward, back.grad(), back.saved(4));
      if (back.wants(1))
        gradients[1] =
            outward ? plan.dots(back.saved(3), back.grad()) : plan.dots(back.grad(), back.saved(3));
      return gradients;
    });
  }

  /// For each choice, of its token and its row.
  Tensor dots(const Tensor& tokens, const Tensor& own_rows) const {
    const Tensor by_row = sum(widened(move(true, tokens, {})) * own_rows, {1});
    return index_select(by_row, 0, rows.flatten()).view(rows.shape());
  }
};

/// The kernel's twin, for gradients.
Tensor composed_weights(const Tensor& logits, const Tensor& experts, const ExpertRouting& routing) {
  const Tensor scores = routing.scoring == dnn::Scoring::softmax ? softmax(widened(logits), -1)
                                                                 : sigmoid(widened(logits));
  const Tensor chosen = gather(scores, -1, experts);
  return (routing.normalize ? chosen / (sum(chosen, {-1}, /*keepdim=*/true) + 1e-20) : chosen) *
         routing.scale;
}

}  // namespace

ExpertChoices route_experts(const Tensor& logits, std::int64_t count,
                            const ExpertRouting& routing) {
  const char* name = "route_experts";
  require_floating(name, logits);
  const Shape tokens = leading_shape(name, "the tensor of logits", logits, 1);
  HEDDLE_REQUIRE(count >= 1 && count <= logits.size(-1),
                 "{}: a token cannot choose {} of {} experts", name, count, logits.size(-1));
  const Composition call(name, {logits});
  const Shape shape = joined(tokens, {count});
  const Tensor weights = result_beside(logits, accumulator_for(logits.dtype()), shape);
  const Tensor experts = result_beside(logits, DType::i32, shape);
  run_library(
      name, {as_rows(name, "the weights", weights, 1), as_rows(name, "the experts", experts, 1)},
      {as_rows(name, "the logits", logits.detach(), 1), routing.bias},
      [how = dnn::Routing{routing.scoring,
                          {},
                          routing.groups,
                          routing.kept_groups,
                          routing.normalize,
                          routing.scale}](const Stream& stream, Views writes, Views reads) mutable {
        how.bias = reads[1];
        dnn::route(stream, writes[0], writes[1], reads[0], how);
      });
  return {
      call.result(would_record({logits}) ? composed_weights(logits, experts, routing) : weights),
      experts};
}

ExpertDispatch::ExpertDispatch(const Tensor& experts, std::int64_t count)
    : shape_(experts.shape()) {
  const char* name = "dispatch";
  HEDDLE_REQUIRE(count >= 1 && count < 1 << 30, "{}: there must be from 1 to 2^30 experts, not {}",
                 name, count);
  const Tensor chosen = as_rows(name, "the tensor of experts", experts, 1);
  offsets_ = result_beside(experts, DType::i32, {count});
  rows_ = result_beside(experts, DType::i32, chosen.shape());
  choices_ = result_beside(experts, DType::i32, {chosen.numel()});
  run_library(name, {offsets_, rows_, choices_}, {chosen},
              [](const Stream& stream, Views writes, Views reads) {
                dnn::plan_dispatch(stream, {writes[0], writes[1], writes[2]}, reads[0]);
              });
}

Tensor ExpertDispatch::dispatch(const Tensor& x) const {
  HEDDLE_REQUIRE(joined(leading_shape("dispatch", "the input", x, 1), {shape_.back()}) == shape_,
                 "dispatch: the input has the shape {}, and its choices {}", to_string(x.shape()),
                 to_string(shape_));
  return RowPlan{offsets_, rows_, choices_}.move(true, as_rows("dispatch", "the input", x, 1), {});
}

Tensor ExpertDispatch::combine(const Tensor& rows, const Tensor& weights) const {
  HEDDLE_REQUIRE(rows.dim() == 2, "combine: the rows have the shape {}, and need two axes",
                 to_string(rows.shape()));
  HEDDLE_REQUIRE(!weights.defined() || weights.shape() == shape_,
                 "combine: the weights have the shape {}, and the choices {}",
                 to_string(weights.shape()), to_string(shape_));
  const Tensor sums = RowPlan{offsets_, rows_, choices_}.move(
      false, rows, as_rows("combine", "the weights", weights, 1));
  return sums.view(joined({shape_.begin(), shape_.end() - 1}, {rows.size(1)}));
}

Tensor swiglu_experts(const Tensor& input, const ExpertChoices& choices, const Tensor& gate_up,
                      const Tensor& down) {
  const char* name = "swiglu_experts";
  HEDDLE_REQUIRE(down.dim() == 3 && input.dim() > 0 && down.size(1) == input.size(-1) &&
                     gate_up.shape() == (Shape{down.size(0), 2 * down.size(2), down.size(1)}),
                 "{}: the shapes {}, {} and {} are not [..., H], [E, 2 * I, H] and [E, H, I]", name,
                 to_string(input.shape()), to_string(gate_up.shape()), to_string(down.shape()));
  const std::vector<Tensor> cast = autocast(name, {input, gate_up, down});
  const Composition call(name, {input, choices.weights, gate_up, down});
  const ExpertDispatch plan(choices.experts, down.size(0));
  const auto product = [&](const Tensor& rows, const Tensor& weights) {
    return grouped_mm(rows, weights.transpose(1, 2), plan.offsets());
  };
  const auto gated = [&](const Tensor& both) {
    return silu(both.narrow(1, 0, down.size(2))) * both.narrow(1, down.size(2), down.size(2));
  };
  const Tensor hidden = gated(product(plan.dispatch(cast[0]), cast[1]));
  return call.result(plan.combine(product(hidden, cast[2]), choices.weights));
}

}  // namespace heddle
