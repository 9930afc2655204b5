// Losses. What follows PyTorch's deprecated `size_average` and `reduce` there is given by keyword.
#include "operators.h"

namespace heddle::python {
namespace {

template <class Weight>
void bind_linear_loss(Operators& bind) {
  const auto none = nb::none();
  bind.layer(
      "linear_cross_entropy",
      [](Self x, const Weight& weight, Self target, Optional bias, Optional up, Optional down,
         Optional reduced, std::int64_t ignore, std::string_view how,
         std::optional<std::int64_t> chunk_rows) {
        const LowRank low_rank{or_undefined(up), or_undefined(down), or_undefined(reduced)};
        return linear_cross_entropy(
            x, weight, target,
            {or_undefined(bias), low_rank, ignore, parse_reduction(how), chunk_rows});
      },
      "input"_a, "linear_weight"_a, "target"_a, nb::kw_only(), "bias"_a = none, "up"_a = none,
      "down"_a = none, "reduced"_a = none, "ignore_index"_a = LinearLoss().ignore_index,
      "reduction"_a = "mean", "chunk_rows"_a = none);
}

}  // namespace

LossReduction parse_reduction(std::string_view name) {
  return parse_choice<LossReduction>("reduction", name, {"none", "mean", "sum"});
}

void bind_losses(Operators& bind) {
  bind_linear_loss<Tensor>(bind);
  bind_linear_loss<QuantizedWeight>(bind);
  using Name = std::string_view;
  const auto input = "input"_a;
  const auto target = "target"_a;
  const auto weight = "weight"_a = nb::none();
  const auto reduction = "reduction"_a = "mean";
  const auto ignored = "ignore_index"_a = ClassLoss().ignore_index;
  bind.layer(
      "cross_entropy",
      [](Self x, Self y, Optional weights, std::int64_t ignore, Name how, double smoothing) {
        return cross_entropy(x, y,
                             {or_undefined(weights), ignore, parse_reduction(how), smoothing});
      },
      input, target, weight, nb::kw_only(), ignored, reduction, "label_smoothing"_a = 0.0);
  bind.layer(
      "nll_loss",
      [](Self x, Self y, Optional weights, std::int64_t ignore, Name how) {
        return nll_loss(x, y, {or_undefined(weights), ignore, parse_reduction(how)});
      },
      input, target, weight, nb::kw_only(), ignored, reduction);
  for (const auto& [name, loss] : {std::pair{"mse_loss", &mse_loss}, {"l1_loss", &l1_loss}})
    bind.layer(
        name, [loss = loss](Self x, Self y, Name how) { return loss(x, y, parse_reduction(how)); },
        input, target, nb::kw_only(), reduction);
  bind.layer(
      "smooth_l1_loss",
      [](Self x, Self y, Name how, double beta) {
        return smooth_l1_loss(x, y, parse_reduction(how), beta);
      },
      input, target, nb::kw_only(), reduction, "beta"_a = 1.0);
  bind.layer(
      "binary_cross_entropy",
      [](Self x, Self y, Optional weights, Name how) {
        return binary_cross_entropy(x, y, or_undefined(weights), parse_reduction(how));
      },
      input, target, weight, nb::kw_only(), reduction);
  bind.layer(
      "binary_cross_entropy_with_logits",
      [](Self x, Self y, Optional weights, Name how, Optional positive) {
        return binary_cross_entropy_with_logits(x, y, or_undefined(weights), parse_reduction(how),
                                                or_undefined(positive));
      },
      input, target, weight, nb::kw_only(), reduction, "pos_weight"_a = nb::none());
}

}  // namespace heddle::python
