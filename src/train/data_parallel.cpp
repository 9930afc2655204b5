#include <heddle/train/data_parallel.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "dist/agreement.h"
#include "dist/job.h"
#include "dist/weighted_pass.h"
#include "io/quote.h"
#include "nn/ties.h"
#include "optim/gradients.h"
#include "tensor/autograd/history.h"
#include "train/buckets.h"
#include "train/shared_values.h"

namespace heddle::train {
namespace {

/// All that replicas must agree on, but for the values.
std::vector<std::string> describe_replica(const nn::Module& module) {
  std::vector<std::string> lines;
  const auto add = [&](const char* role, const std::string& name, const Tensor& own, bool frozen) {
    lines.push_back(fmt::format("the {}{} {} of {} {}", frozen ? "frozen " : "", role,
                                io::quote(name), own.dtype(), to_string(own.shape())));
  };
  std::map<nn::Elements, std::string> first_names;
  for (const auto& [name, own] : module.state_dict()) {
    add("tensor", name, own, false);
    const auto [first, is_new] = first_names.emplace(nn::elements_of(own), name);
    if (!is_new) lines.back() += " tied to " + io::quote(first->second);
  }
  for (const auto& [name, own] : module.named_parameters())
    add("parameter", name, own, !own.requires_grad());
  for (const auto& [name, own] : module.named_buffers()) add("buffer", name, own, false);
  return lines;
}

}  // namespace

struct DataParallel::State : tensors::GradKeeper {
  State(nn::Module& module, const dist::Group& group, const DataParallelOptions& options)
      : module(module), group(group), options(options) {}

  /// From a step's first micro-batch to its end.
  struct Step {
    Buckets buckets;
    /// The weight, and the weight times the loss.
    Tensor totals;
  };
  /// During a backward pass.
  struct Pass {
    Pass(const Tensor& weight, std::optional<dist::Group> sends_on)
        : weight(weight), weighted(where(weight == 0, 1, weight)), sends_on(std::move(sends_on)) {}

    Tensor weight;
    dist::WeightedPass weighted;
    std::optional<dist::Group> sends_on;
  };

  bool holds_any() const override { return step.has_value(); }
  void drop_all() override {
    HEDDLE_REQUIRE(!pass, "DataParallel: its gradients cannot be dropped in its own backward pass");
    step.reset();
  }

  void take(std::size_t place) override {
    const auto& [name, parameter] = parameters[place];
    if (!pass) {
      fail<Error>(
          "backward: {} is in a DataParallel, and its gradient would stay on this rank; call the "
          "DataParallel's backward with the loss",
          io::quote(name));
    }
    const tensors::Unobserved unobserved;
    const Tensor grad = parameter.grad();
    parameter.set_grad({});
    // Without a weight, all that the pass has of its own is zeros and NaNs.
    const Tensor& factor =
        pass->weighted.has_foreign_gradients() ? pass->weighted.unit() : pass->weight;
    step->buckets.add(place, grad, factor, pass->sends_on);
  }

  /// Checks a micro-batch, adds it to the totals, and gives its weight.
  Tensor begin(const char* operation, const Tensor& loss, const TensorOrScalar& weight) {
    dist::Access::usable_team(group, operation);
    HEDDLE_REQUIRE(!pass, "{}: it was called from its own backward pass", operation);
    HEDDLE_REQUIRE(!loss.defined() || (loss.numel() == 1 && is_floating(loss.dtype())),
                   "{}: the loss must be one real number, not {} of {}", operation,
                   to_string(loss.shape()), loss.dtype());
    HEDDLE_REQUIRE(!loss.defined() || loss.requires_grad(),
                   "{}: the loss does not require a gradient; pass none for an empty batch",
                   operation);
    HEDDLE_REQUIRE(std::ranges::equal(module.parameters(), parameters, &Tensor::is_same, {},
                                      &NamedTensors::value_type::second),
                   "{}: the module has other parameters now; make a new DataParallel", operation);
    const tensors::Unobserved unobserved;
    const bool is_double = std::ranges::any_of(
        parameters, [](const auto& own) { return real_dtype(own.second.dtype()) == DType::f64; });
    const TensorOptions place{is_double ? DType::f64 : DType::f32, parameters[0].second.device()};
    const Tensor given = empty({}, place);
    optim::require_weight(operation, weight);
    optim::set_weight(given, weight);
    if (!step) step = {Buckets(parameters, options.bucket_bytes), zeros({2}, place)};
    if (!loss.defined()) return given;
    const Tensor own = loss.reshape({}).to(given.device(), given.dtype());
    step->totals += stack({given, where(given == 0, 0, given * own)});
    return given;
  }

  /// The parameters' gradients are the same afterwards.
  void run_pass(const Tensor& loss, const Tensor& weight,
                const std::optional<dist::Group>& sends_on) {
    if (!loss.defined()) return;
    std::vector<Tensor> earlier;
    for (const auto& [name, parameter] : parameters) {
      earlier.push_back(parameter.grad());
      parameter.set_grad({});
    }
    const auto restore = [&] {
      pass.reset();
      for (std::size_t i = 0; i < earlier.size(); ++i) parameters[i].second.set_grad(earlier[i]);
    };
    try {
      pass.emplace(weight, sends_on);
      loss.backward((weight != 0).to(loss.device(), loss.dtype()).view(loss.shape()));
    } catch (const std::exception&) {
      restore();
      throw;
    }
    restore();
  }

  /// Which parameters have had a gradient on any rank.
  std::string used_anywhere() const {
    dist::Team& team = dist::Access::team(group);
    const char* what = "the end of a DataParallel's backward";
    std::string used = step->buckets.used();
    bool uses_all = true;
    for (std::size_t i = 0; i < used.size(); ++i)
      uses_all &= used[i] == Buckets::kUsed || !parameters[i].second.requires_grad();
    if (uses_all) {
      team.tell("backward", what, used);  // So the host need not wait.
      return used;
    }
    for (const std::string& theirs : team.exchange("backward", what, used)) {
      for (std::size_t i = 0; i < std::min(used.size(), theirs.size()); ++i)
        used[i] = std::max(used[i], theirs[i]);
    }
    return used;
  }

  /// All that the other ranks wait for. Gives the mean loss, and which parameters were used.
  std::pair<Tensor, std::string> reduce(const Tensor& loss, const Tensor& weight) {
    // Differentiable collectives communicate in the pass too. A bucket that set off among them
    // would do so at another point on a rank that has not used all of its parameters.
    const std::int64_t taped = dist::Access::team(group).taped_calls();
    const bool overlaps = std::exchange(taped_calls, taped) == taped;
    dist::Request request = dist::Requests(group).all_reduce(step->totals, Reduce::sum);
    request.purpose = " for a DataParallel's backward";
    request.has_sole_use = true;
    if (overlaps) totals_work = dist::Access::submit(group, request, /*async=*/true);
    run_pass(loss, weight, overlaps ? std::optional(group) : std::nullopt);
    const tensors::Unobserved unobserved;
    if (!overlaps) totals_work = dist::Access::submit(group, request, /*async=*/true);
    step->buckets.send_rest(group);
    const std::string used = used_anywhere();
    totals_work.wait();
    const std::vector<Tensor> means = step->buckets.take_means(step->totals[0]);
    for (std::size_t i = 0; i < means.size(); ++i) {
      if (used[i] != Buckets::kUsed || !means[i].defined()) continue;
      const Tensor& parameter = parameters[i].second;
      const Tensor earlier = parameter.grad();
      parameter.set_grad(earlier.defined() ? earlier.add_(means[i]) : means[i]);
    }
    if (options.broadcast_buffers) values.share_written_buffers(module, group);
    return {step->totals[1] / step->totals[0], used};
  }

  nn::Module& module;
  const dist::Group group;
  const DataParallelOptions options;
  const NamedTensors parameters = module.named_parameters();
  std::int64_t taped_calls = dist::Access::team(group).taped_calls();
  SharedValues values;
  std::optional<Step> step;
  std::optional<Pass> pass;
  dist::Work totals_work;
};

DataParallel::DataParallel(nn::Module& module, const dist::Group& group,
                           const DataParallelOptions& options)
    : state_(std::make_shared<State>(module, group, options)) {
  HEDDLE_REQUIRE(options.bucket_bytes > 0, "DataParallel: bucket_bytes is {}, and must be above 0",
                 options.bucket_bytes);
  std::vector<std::string> lines = describe_replica(module);
  lines.insert(lines.begin(),
               fmt::format("bucket_bytes {}, allow_unused {} and broadcast_buffers {}",
                           options.bucket_bytes, options.allow_unused, options.broadcast_buffers));
  dist::require_same(group, "DataParallel", "their modules", lines);
  HEDDLE_REQUIRE(!state_->parameters.empty(), "DataParallel: the module has no parameters");
  for (const auto& [name, parameter] : state_->parameters) {
    HEDDLE_REQUIRE(!tensors::keeper_of(parameter),
                   "DataParallel: {} is in another; drop that first", io::quote(name));
  }
  for (std::size_t place = 0; place < state_->parameters.size(); ++place) {
    const auto slot = tensors::slot_of(state_->parameters[place].second);
    slot->keeper = state_;
    slot->place_in_keeper = place;
  }
  state_->values.share_all(module, group);
}

DataParallel::DataParallel(DataParallel&&) noexcept = default;
DataParallel& DataParallel::operator=(DataParallel&&) noexcept = default;
DataParallel::~DataParallel() = default;

void DataParallel::accumulate(const Tensor& loss, const TensorOrScalar& weight) {
  if (!loss.defined()) return optim::require_weight("accumulate", weight);
  const Tensor given = state_->begin("accumulate", loss, weight);
  try {
    state_->run_pass(loss, given, std::nullopt);
  } catch (const std::exception&) {
    state_->step.reset();
    throw;
  }
}

void DataParallel::drop_accumulated() { state_->drop_all(); }

Tensor DataParallel::backward(const Tensor& loss, const TensorOrScalar& weight) {
  State& state = *state_;
  const Tensor given = state.begin("backward", loss, weight);
  std::pair<Tensor, std::string> result;
  try {
    dist::or_fail_job(*dist::Access::team(state.group).membership().mesh,
                      {"backward", "a DataParallel's backward"},
                      [&] { result = state.reduce(loss, given); });
  } catch (const std::exception&) {
    state.step.reset();
    throw;
  }
  state.step.reset();
  const auto& [mean, used] = result;
  for (std::size_t i = 0; !state.options.allow_unused && i < used.size(); ++i) {
    const auto& [name, parameter] = state.parameters[i];
    HEDDLE_REQUIRE(used[i] == Buckets::kUsed || !parameter.requires_grad(),
                   "backward: no rank has a gradient for {}; freeze it, or set allow_unused",
                   io::quote(name));
  }
  return mean;
}

}  // namespace heddle::train
