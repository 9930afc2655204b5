#include <heddle/nn/layers.h>

#include <algorithm>

#include "base/fail.h"
#include "nn/lora.h"
#include "nn/quantized.h"
#include "nn/registry.h"
#include "tensor/operators/fused_linear.h"
#include "tensor/storage.h"

namespace heddle::nn {
namespace {

std::int64_t total_features(const std::vector<PackedLinear::Part>& parts) {
  HEDDLE_REQUIRE(!parts.empty(), "PackedLinear: there are no parts");
  std::int64_t total = 0;
  for (const PackedLinear::Part& part : parts) {
    HEDDLE_REQUIRE(
        part.out_features >= 0 && !__builtin_add_overflow(total, part.out_features, &total),
        "PackedLinear: a part cannot have {} features", part.out_features);
  }
  return total;
}

/// `cat` along the first axis as a view, if the parts lie so.
std::optional<Tensor> view_of_rows(const std::vector<Tensor>& parts) {
  if (!parts[0].defined()) return parts[0];
  tensors::Region whole = tensors::region_of(parts[0]);
  whole.shape.at(0) = 0;
  for (const Tensor& part : parts) {
    const tensors::Region& region = tensors::region_of(part);
    const bool follows = region.storage == whole.storage && region.dtype() == whole.dtype() &&
                         region.strides == whole.strides &&
                         (part.dim() == 1 || part.size(1) == whole.shape[1]) &&
                         region.offset == whole.offset + whole.shape[0] * whole.strides[0];
    if (!follows || (is_grad_enabled() && part.requires_grad())) return std::nullopt;
    whole.shape[0] += part.size(0);
  }
  return tensors::Access::tensor(std::move(whole));
}

Tensor join_rows(const std::vector<Tensor>& parts) {
  const std::optional<Tensor> view = view_of_rows(parts);
  return view ? *view : cat(parts);
}

std::optional<QuantizedWeight> view_of_rows(const QuantizedWeight& a, const QuantizedWeight& b) {
  if (a.format() != b.format()) return std::nullopt;
  const auto codes = view_of_rows({a.codes(), b.codes()});
  const auto scales = view_of_rows({a.scales(), b.scales()});
  const auto zeros = view_of_rows({a.zeros(), b.zeros()});
  if (!codes || !scales || !zeros) return std::nullopt;
  return QuantizedWeight(a.format(), *codes, *scales, *zeros);
}

/// Neighbouring parts that are one product.
struct PartRun {
  std::vector<Tensor> dense;
  std::optional<QuantizedWeight> quantized;
  std::int64_t first = 0;
  std::int64_t columns = 0;

  Tensor forward(const Tensor& x, const LinearFusion& fusion) const {
    return quantized ? fused_linear(x, *quantized, fusion)
                     : fused_linear(x, join_rows(dense), fusion);
  }
};

std::vector<PartRun> find_runs(const std::vector<std::shared_ptr<Linear>>& parts) {
  std::vector<PartRun> runs;
  std::int64_t first = 0;
  for (const auto& part : parts) {
    const std::optional<QuantizedWeight> own = part->quantized_weight();
    const auto joined = own && !runs.empty() && runs.back().quantized
                            ? view_of_rows(*runs.back().quantized, *own)
                            : std::nullopt;
    if (runs.empty() || (own ? !joined : runs.back().dense.empty()))
      runs.push_back({.first = first});
    if (own) {
      runs.back().quantized = joined ? joined : own;
    } else {
      runs.back().dense.push_back(part->weight());
    }
    const std::int64_t columns = (own ? own->codes() : part->weight()).size(0);
    runs.back().columns += columns;
    first += columns;
  }
  return runs;
}

/// What is left of the heads' treatment for a run's own, of `total` columns.
LinearHeads heads_of_run(LinearHeads heads, const PartRun& run, std::int64_t total) {
  const std::int64_t size = heads.angles.size(-1);
  HEDDLE_REQUIRE(
      size > 0 && run.first % size == 0 && run.columns % size == 0 && heads.cache.dim() == 4,
      "PackedLinear: parts that are stored apart must be whole heads of {}, for a cache "
      "of four axes",
      size);
  const std::int64_t count = run.columns / size;
  const std::int64_t before_cache = total / size - heads.cache.size(1) - run.first / size;
  const std::int64_t cached = std::clamp<std::int64_t>(count - before_cache, 0, count);
  heads.rotated = std::clamp<std::int64_t>(heads.rotated - run.first / size, 0, count);
  heads.cache = heads.cache.narrow(1, std::max<std::int64_t>(-before_cache, 0), cached);
  return heads;
}

Tensor forward_apart(const std::vector<PartRun>& runs, const Tensor& x,
                     const LinearFusion& fusion) {
  const std::int64_t total = runs.back().first + runs.back().columns;
  const bool has_heads = fusion.heads.angles.defined();
  const bool finishes_apart = !has_heads && (fusion.swiglu || fusion.residual.defined());
  std::vector<Tensor> results;
  for (const PartRun& run : runs) {
    LinearFusion own = fusion;
    if (own.bias.defined()) own.bias = own.bias.narrow(0, run.first, run.columns);
    if (Tensor& up = own.low_rank.up; up.defined()) up = up.narrow(0, run.first, run.columns);
    if (has_heads) own.heads = heads_of_run(own.heads, run, total);
    if (finishes_apart) {
      own.swiglu = false;
      own.residual = {};
      own.dtype = DType::f32;
    }
    const Tensor result = run.forward(x, own);
    if (results.empty() || result.size(-1) > 0) results.push_back(result);
  }
  Tensor y = results.size() == 1 ? results[0] : cat(results, -1);
  if (!finishes_apart) return y;
  if (fusion.swiglu) {
    HEDDLE_REQUIRE(total % 2 == 0, "PackedLinear: swiglu cannot halve {} columns", total);
    y = silu(y.narrow(-1, 0, total / 2)) * y.narrow(-1, total / 2, total / 2);
  }
  if (fusion.residual.defined()) y = y + fusion.residual;
  return y.to(fusion.dtype.value_or(x.dtype()));
}

/// Gives the fusion the parts' biases and adapters. It returns what `apply_lora` does.
Tensor add_own_terms(const std::vector<std::shared_ptr<Linear>>& parts, const Tensor& x,
                     LinearFusion& fusion) {
  fusion.bias = {};
  if (std::ranges::any_of(parts, [](const auto& part) { return part->bias().defined(); })) {
    std::vector<Tensor> biases;
    for (const auto& part : parts) {
      const Tensor& rows = part->weight().defined() ? part->weight() : part->get_tensor("codes");
      biases.push_back(part->bias().defined()
                           ? part->bias()
                           : zeros({rows.size(0)}, {part->dtype(), rows.device()}));
    }
    fusion.bias = join_rows(biases);
  }
  std::vector<const Linear*> layers;
  layers.reserve(parts.size());
  for (const auto& part : parts) layers.push_back(part.get());
  return apply_lora(layers, x, fusion);
}

}  // namespace

PackedLinear::PackedLinear(Module& owner, std::int64_t in_features, const std::vector<Part>& parts,
                           bool bias, const ModuleOptions& options) {
  const Linear whole(in_features, total_features(parts), bias, options);
  std::int64_t first = 0;
  for (const Part& part : parts) {
    const auto rows = [&](const Tensor& all) {
      const Tensor own = all.detach().narrow(0, first, part.out_features).detach();
      return own.requires_grad_(options.requires_grad);
    };
    parts_.push_back(owner.register_module(
        part.name, Linear(rows(whole.weight()), bias ? rows(whole.bias()) : Tensor())));
    first += part.out_features;
  }
}

PackedLinear Registry::pack(const Module& owner, std::initializer_list<std::string_view> names) {
  PackedLinear packed;
  for (const std::string_view name : names) {
    const Module::Children& children = owner.named_children();
    const auto child = std::ranges::find(children, name, &Module::Children::value_type::first);
    auto part =
        child == children.end() ? nullptr : std::dynamic_pointer_cast<Linear>(child->second);
    HEDDLE_REQUIRE(part, "Module: its child {} must be a Linear", name);
    packed.parts_.push_back(std::move(part));
  }
  return packed;
}

Tensor PackedLinear::forward(const Tensor& x, LinearFusion fusion) const {
  const Tensor input = add_own_terms(parts_, x, fusion);
  const std::vector<PartRun> runs = find_runs(parts_);
  return runs.size() == 1 ? runs[0].forward(input, fusion) : forward_apart(runs, input, fusion);
}

Tensor swiglu_mlp(const PackedLinear& first, const Linear& next, const Tensor& x,
                  LinearFusion fusion, const Tensor& residual) {
  const std::vector<PartRun> runs = is_grad_enabled() && has_plain_lora(next)
                                        ? find_runs(Registry::parts(first))
                                        : std::vector<PartRun>();
  if (runs.size() != 1) return next.forward(first.forward(x, fusion), {.residual = residual});
  const Tensor input = add_own_terms(Registry::parts(first), x, fusion);
  LinearFusion last{.bias = next.bias(), .residual = residual};
  apply_lora(std::array{&next}, x, last);
  const PartRun& run = runs[0];
  return tensors::swiglu_mlp(input,
                             {run.quantized ? Tensor() : join_rows(run.dense), run.quantized},
                             fusion, {dense_matrix(next), next.quantized_weight()}, last);
}

}  // namespace heddle::nn
