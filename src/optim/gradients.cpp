#include "optim/gradients.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/fail.h"
#include "optim/updates.h"
#include "tensor/checks.h"
#include "tensor/layout.h"
#include "tensor/operators/library.h"

namespace heddle::optim {

Tensor laid_out(const Tensor& tensor, const Strides& strides) {
  const tensors::Region& region = tensors::region_of(tensor);
  tensors::Region wanted = region;
  wanted.strides = strides;
  if (wanted.coincides_with(region)) return tensor;
  const NoGrad untaped;
  return tensors::make_result(tensors::queue_of(tensor), tensor.dtype(), tensor.shape(), strides)
      .copy_(tensor);
}

Tensor joint_norm(std::span<Sweep> sweeps, const TensorOptions& place) {
  std::int64_t blocks = 0;
  for (const Sweep& sweep : sweeps) blocks += sweep.blocks();
  const Tensor squares = empty({blocks}, place);
  std::int64_t first = 0;
  for (Sweep& sweep : sweeps) {
    sweep.out("squares", squares.narrow(0, first, sweep.blocks())).run();
    first += sweep.blocks();
  }
  return sqrt(sum(squares));
}

Tensor clipping_factor(const Tensor& norm, double max_norm) {
  constexpr double kSlack = 1e-6;  // As in PyTorch.
  return clamp_max(max_norm / (norm + kSlack), 1);
}

void require_max_norm(const char* operation, double max_norm) {
  HEDDLE_REQUIRE(max_norm > 0, "{}: the greatest norm is {}, and must be above 0", operation,
                 max_norm);
}

void require_weight(const char* operation, const TensorOrScalar& weight) {
  if (const Tensor& given = tensors::Access::tensor_of(weight); given.defined()) {
    HEDDLE_REQUIRE(given.numel() == 1 && !is_complex(given.dtype()),
                   "{}: the weight must be one real number, not {} of {}", operation,
                   to_string(given.shape()), given.dtype());
    return;
  }
  const auto number = tensors::Access::scalar_of(weight)->to<double>();
  HEDDLE_REQUIRE(std::isfinite(number) && number >= 0,
                 "{}: the weight is {}, and must be finite and 0 or more", operation, number);
}

void set_weight(const Tensor& number, const TensorOrScalar& weight) {
  const Tensor& given = tensors::Access::tensor_of(weight);
  if (!given.defined()) {
    number.fill_(*tensors::Access::scalar_of(weight));
    return;
  }
  number.copy_(given.view(Shape{}));
  tensors::run_library("accumulate", {number}, {number},
                       [](const Stream& stream, tensors::Views /*writes*/, tensors::Views reads) {
                         libs::Arguments arguments;
                         check_weight().launch(stream, {}, {.block = 1}, {.blocks = 1},
                                               arguments.in("weight", reads[0]));
                       });
}

Gradients::Gradients(const char* operation, const std::vector<Tensor>& parameters) {
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    const Tensor grad = parameter.grad();
    if (!grad.defined() || !seen.insert(tensors::Access::state(parameter).get()).second) continue;
    if (!is_floating(grad.dtype()) || size_of(grad.dtype()) == 1)
      fail<UnsupportedError>("{}: it does not take gradients of {}", operation, grad.dtype());
    if (!parts_.empty()) tensors::require_same_device(operation, parts_[0].given[0], grad);
    auto part = std::ranges::find_if(parts_, [&](const Part& own) {
      return own.given[0].dtype() == grad.dtype() &&
             own.bundle.has_room(grad.device().target(), grad.numel());
    });
    if (part == parts_.end()) part = parts_.insert(part, Part());
    part->bundle.add(grad.device().target(), grad.numel());
    part->given.push_back(grad);
    part->dense.push_back(laid_out(grad, tensors::dense_strides_like(tensors::region_of(grad))));
  }
  HEDDLE_REQUIRE(!parts_.empty(),
                 "{}: no parameter has a gradient; with accumulate, use the optimizer's "
                 "max_grad_norm and grad_norm",
                 operation);
}

Tensor Gradients::norm() const {
  std::vector<Sweep> sweeps;
  DType wide = DType::f32;
  for (const Part& part : parts_) {
    sweeps.emplace_back(sum_squares(), part.bundle).members("gradient", part.dense, false);
    if (part.given[0].dtype() == DType::f64) wide = DType::f64;
  }
  return joint_norm(sweeps, {wide, parts_[0].given[0].device()});
}

void Gradients::scale(const Tensor& factor) const {
  const NoGrad untaped;
  for (const Part& part : parts_) {
    Sweep(scale_gradients(), part.bundle)
        .members("gradient", part.dense, true)
        .in("factor", factor)
        .run();
    for (std::size_t i = 0; i < part.given.size(); ++i) {
      if (!part.dense[i].is_same(part.given[i])) part.given[i].copy_(part.dense[i]);
    }
  }
}

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm) {
  require_max_norm("clip_grad_norm_", max_norm);
  const Gradients gradients("clip_grad_norm_", parameters);
  Tensor norm = gradients.norm();
  gradients.scale(clipping_factor(norm, max_norm));
  return norm;
}

}  // namespace heddle::optim
