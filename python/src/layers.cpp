// The operators of a transformer.
#include "operators.h"

namespace heddle::python {
namespace {

template <class Weight>
void bind_fused_linear(Operators& bind) {
  const auto none = nb::none();
  bind.layer(
      "fused_linear",
      [](Self x, const Weight& weight, Optional norm_weight, float norm_eps, Optional bias,
         bool swiglu, Optional angles, std::int64_t rotated, Optional cache, Optional slots,
         Optional residual, std::optional<DType> dtype, Optional up, Optional down,
         Optional reduced) {
        const LinearHeads heads{or_undefined(angles), rotated, or_undefined(cache),
                                or_undefined(slots)};
        const LowRank low_rank{or_undefined(up), or_undefined(down), or_undefined(reduced)};
        return fused_linear(x, weight,
                            {or_undefined(norm_weight), norm_eps, low_rank, or_undefined(bias),
                             swiglu, heads, or_undefined(residual), dtype});
      },
      "input"_a, "weight"_a, nb::kw_only(), "norm_weight"_a = none,
      "norm_eps"_a = LinearFusion().norm_epsilon, "bias"_a = none, "swiglu"_a = false,
      "angles"_a = none, "rotated"_a = 0, "cache"_a = none, "slots"_a = none, "residual"_a = none,
      "dtype"_a = none, "up"_a = none, "down"_a = none, "reduced"_a = none);
}

}  // namespace

void bind_layers(Operators& bind) {
  bind_fused_linear<Tensor>(bind);
  bind_fused_linear<QuantizedWeight>(bind);
  bind.layer("rotary_angles", rotary_angles, "positions"_a, "frequencies"_a);
  bind.layer("rotate", rotate, "input"_a, "angles"_a);
  bind.layer("sample", sample, "logits"_a, "temperatures"_a, "seeds"_a, "draws"_a);
}

}  // namespace heddle::python
