// The launches of a step, and of an accumulation.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "optim/gradients.h"
#include "optim/state.h"
#include "runtime/no_capture.h"
#include "tensor/autograd/history.h"

namespace heddle::optim {
namespace {

bool any_defined(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, &Tensor::defined);
}

bool has_any_gradient(const std::vector<Tensor>& parameters) {
  return std::ranges::any_of(parameters, [](const Tensor& own) { return own.grad().defined(); });
}

/// Each in its parameter's order of memory, or undefined.
std::vector<Tensor> gradients_of(const Bucket& bucket) {
  std::vector<Tensor> all;
  for (const Bucket::Member& member : bucket.members) {
    const Tensor grad = member.parameter.grad();
    all.push_back(grad.defined() ? laid_out(grad, member.strides) : grad);
  }
  return all;
}

/// A bucket's part in a step. Without gradients, the step takes its sums.
struct Work {
  bool is_accumulated() const { return gradients.empty(); }

  Sweep sweep(libs::Family<>& family) const {
    Sweep sweep(family, bucket.bundle);
    sweep.arguments().flag("accumulated", is_accumulated());
    return sweep;
  }

  Sweep& with_gradients(Sweep& sweep) const {
    return is_accumulated() ? sweep.in("sums", bucket.sums)
                            : sweep.members("gradient", gradients, false);
  }

  const Bucket& bucket;
  std::vector<Tensor> gradients;
};

Tensor norm_of(const std::vector<Work>& all, const Tensor& factor, const TensorOptions& place) {
  std::vector<Sweep> sweeps;
  for (const Work& work : all) {
    Sweep& sweep = sweeps.emplace_back(work.sweep(sum_squares()));
    if (work.is_accumulated()) sweep.in("counts", work.bucket.counts);
    work.with_gradients(sweep).in("factor", factor);
  }
  return joint_norm(sweeps, place);
}

/// Makes each matrix of the batch nearly orthogonal.
Tensor newton_schulz(const Tensor& matrices, DType dtype) {
  const bool is_tall = matrices.size(1) > matrices.size(2);
  const Tensor wide = is_tall ? matrices.transpose(1, 2) : matrices;
  Tensor x = (wide / clamp_min(norm(wide, 2, {1, 2}, /*keepdim=*/true), 1e-7)).to(dtype);
  for (int round = 0; round < 5; ++round) {
    const Tensor gram = bmm(x, x.transpose(1, 2));
    x = 3.4445 * x + bmm(-4.775 * gram + 2.0315 * bmm(gram, gram), x);
  }
  return is_tall ? x.transpose(1, 2) : x;
}

/// Turns what the first pass wrote into what the second takes.
void finish_direction(const Bucket& bucket, const Rule& rule, const Tensor& direction) {
  const Bundle& bundle = bucket.bundle;
  const std::int64_t count = std::ssize(bucket.members);
  const Tensor factors = direction.narrow(0, bundle.length(), count);
  const auto* muon = std::get_if<Muon>(&rule);
  if (muon == nullptr) {
    const Tensor squares = direction.slice(0, bundle.length()).view({bundle.blocks(), 2});
    const Tensor norms = sqrt(segment_reduce(squares, Reduce::sum, bucket.block_offsets)).t();
    factors.copy_(where((norms[0] > 0) & (norms[1] > 0), norms[0] / norms[1], 1));
    return;
  }
  if (bundle.length() == 0) return;
  tensors::Region region = tensors::region_of(bucket.part(direction, 0));
  const auto rows = static_cast<double>(region.shape[0]);
  const auto columns = static_cast<double>(region.shape[1]);
  region.shape.insert(region.shape.begin(), count);
  region.strides.insert(region.strides.begin(), bundle.length() / count);
  const Tensor matrices = tensors::Access::tensor(std::move(region));
  matrices.copy_(newton_schulz(matrices, muon->bf16_rounds ? DType::bf16 : bucket.wide()));
  factors.fill_(muon->match_rms_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                      : std::sqrt(std::max(1.0, rows / columns)));
}

void update(const Work& work, const Rule& rule, const Tensor& settings) {
  const Bucket& bucket = work.bucket;
  std::vector<Tensor> parameters;
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    const Bucket::Member& member = bucket.members[i];
    const bool steps = work.is_accumulated() || work.gradients[i].defined();
    parameters.push_back(steps ? laid_out(member.parameter, member.strides) : Tensor());
  }
  const auto pass = [&](libs::Family<>& family, bool writes) {
    Sweep sweep = work.sweep(family);
    describe_rule(sweep.arguments(), rule, bucket.group);
    sweep.in("settings", settings).out("counts", bucket.counts).out("state", bucket.state);
    sweep.members("parameter", parameters, writes);
    return sweep;
  };
  Sweep first = pass(update_parameters(), !has_two_passes(rule));
  if (has_two_passes(rule)) {
    const Tensor direction = zeros({bucket.bundle.length() + 2 * bucket.bundle.blocks()},
                                   {bucket.wide(), settings.device()});
    work.with_gradients(first).out("direction", direction).run();
    finish_direction(bucket, rule, direction);
    pass(apply_direction(), true).in("direction", direction).run();
  } else {
    work.with_gradients(first).run();
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& own = bucket.members[i].parameter;
    if (parameters[i].defined() && !parameters[i].is_same(own)) own.copy_(parameters[i]);
  }
}

}  // namespace

void Optimizer::State::check_window(bool has_gradients) {
  const bool captures = runtime::is_capturing_any();
  if (!has_gradients) {
    has_captured_sums |= captures && layout.has_sums();
    HEDDLE_REQUIRE(
        is_in_window || has_captured_sums,
        "step: no parameter has a gradient; call backward first, on a loss that depends on "
        "this optimizer's parameters");
    return;
  }
  if (has_captured_sums && !captures) is_in_window = numbers.window_weight.item<double>() != 0;
  HEDDLE_REQUIRE(!is_in_window,
                 "step: the last backward pass has not been accumulated, as those before it were");
}

Tensor Optimizer::State::step(const Scaling* scaling) {
  const Unobserved unobserved;
  if (layout.shards().group()) runtime::require_no_capture("step", "a sharded one communicates");
  refresh("step");
  std::vector<Work> all;
  for (const Bucket& bucket : layout.buckets()) {
    Work work{bucket, gradients_of(bucket)};
    if (any_defined(work.gradients)) all.push_back(std::move(work));
  }
  const bool is_accumulated = all.empty() && !has_any_gradient(parameters());
  check_window(!is_accumulated);
  for (std::size_t i = 0; is_accumulated && i < layout.buckets().size(); ++i)
    all.push_back({layout.buckets()[i]});

  const Tensor& settings = numbers.settings;
  const TensorOptions place{settings.dtype(), settings.device()};
  Tensor factor = ones({}, place);
  Tensor proceeds = ones({}, {DType::boolean, place.device});
  if (is_accumulated) {
    proceeds = numbers.window_weight > 0;
    factor = where(proceeds, 1 / numbers.window_weight, 1);
    numbers.window_weight.zero_();
  }
  if (scaling != nullptr && scaling->scale.defined()) factor = factor / scaling->scale;
  Tensor overflows;
  if (scaling != nullptr || options.max_grad_norm) {
    const bool is_scaled = is_accumulated || scaling != nullptr;
    const Tensor norm =
        layout.shards().joint_norm(norm_of(all, is_scaled ? factor : Tensor(), place));
    numbers.grad_norm.copy_(norm);
    if (options.max_grad_norm) factor = factor * clipping_factor(norm, *options.max_grad_norm);
    if (scaling != nullptr) {
      overflows = ~isfinite(norm) | scaling->has_overflowed;
      proceeds = proceeds & ~overflows;
    }
  }
  {
    const Tensor rate = options.schedule.at(numbers.steps.to(settings.dtype()));
    const Tensor which = arange(kControls, {DType::i32, place.device});
    settings.narrow(0, 0, kControls)
        .copy_(where(which == static_cast<int>(Control::grad_factor), factor,
                     where(which == static_cast<int>(Control::lr_factor), rate, proceeds)));
  }
  numbers.steps += proceeds;
  factor = proceeds = {};  // So that they need not be stored.

  for (const Work& work : all) update(work, groups[work.bucket.group].rule, settings);
  is_in_window = false;
  if (layout.shards().group()) layout.shards().share(parameters());
  return overflows;
}

void Optimizer::State::accumulate(const TensorOrScalar& weight) {
  const Unobserved unobserved;
  require_weight("accumulate", weight);
  refresh("accumulate");
  const std::vector<Tensor> all = parameters();
  HEDDLE_REQUIRE(
      std::ranges::none_of(all, [](const Tensor& own) { return bool(tensors::keeper_of(own)); }),
      "accumulate: the parameters are in a DataParallel, whose ranks would each give "
      "their own weight; call its accumulate instead");
  HEDDLE_REQUIRE(has_any_gradient(all),
                 "accumulate: no parameter has a gradient; call backward first");
  if (!layout.has_sums()) {
    runtime::require_no_capture("accumulate",
                                "its first call allocates, so run one step before capturing");
    layout.allocate_sums();
  }
  const Tensor factor = numbers.settings[static_cast<int>(Control::grad_factor)];
  set_weight(factor, weight);
  numbers.window_weight += factor;
  has_captured_sums |= runtime::is_capturing_any();
  if (!std::exchange(is_in_window, true)) window_began = next_moment();
  for (const Bucket& bucket : layout.buckets()) {
    const std::vector<Tensor> gradients = gradients_of(bucket);
    if (!any_defined(gradients)) continue;
    Sweep(accumulate_gradients(), bucket.bundle)
        .in("settings", numbers.settings)
        .out("counts", bucket.counts)
        .out("sums", bucket.sums)
        .members("gradient", gradients, false)
        .run();
  }
  for (const Tensor& parameter : all) parameter.set_grad({});
}

}  // namespace heddle::optim
