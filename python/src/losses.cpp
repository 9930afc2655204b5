// Losses. What follows PyTorch's deprecated `size_average` and `reduce` there is given by keyword.
#include "operators.h"

namespace heddle::python {
namespace {

LossReduction parse_reduction(std::string_view name) {
  return parse_choice<LossReduction>("reduction", name, {"none", "mean", "sum"});
}

}  // namespace

void bind_losses(Operators& bind) {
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
