#include <heddle/train/data_parallel.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "dist/agreement.h"
#include "dist/bulk.h"
#include "dist/job.h"
#include "io/quote.h"
#include "nn/ties.h"
#include "optim/gradients.h"
#include "tensor/autograd/history.h"
#include "train/buckets.h"

namespace heddle::train {
namespace {

using Watcher = std::function<void()>;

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

/// An expanded tensor cannot be written, but what it repeats can.
std::vector<Tensor> distinct_elements(const NamedTensors& named) {
  std::vector<Tensor> all;
  for (const auto& [name, tensor] : named) {
    Tensor own = tensor.detach();
    for (int axis = 0; axis < own.dim(); ++axis) {
      if (own.stride(axis) == 0 && own.size(axis) > 1) own = own.narrow(axis, 0, 1);
    }
    all.push_back(own);
  }
  return all;
}

NamedTensors persistent_buffers(const nn::Module& module) {
  NamedTensors buffers = module.named_buffers();
  if (buffers.empty()) return buffers;
  std::set<std::string> stored;
  for (const auto& named : module.state_dict()) stored.insert(named.first);
  std::erase_if(buffers, [&](const auto& named) { return !stored.contains(named.first); });
  return buffers;
}

}  // namespace

struct DataParallel::State {
  /// From a step's first micro-batch to its end.
  struct Step {
    Buckets buckets;
    /// The weight, and the weight times the loss.
    Tensor totals;
  };
  /// During a backward pass.
  struct Pass {
    Tensor weight;
    std::optional<dist::Group> sends_on;
  };

  void watch_parameters() {
    for (std::size_t place = 0; place < parameters.size(); ++place) {
      const auto slot = tensors::slot_of(parameters[place].second);
      HEDDLE_REQUIRE(slot->watcher.expired(), "DataParallel: {} is in another; drop that first",
                     io::quote(parameters[place].first));
      slot->watcher =
          watchers.emplace_back(std::make_shared<Watcher>([this, place] { take(place); }));
    }
  }

  void take(std::size_t place) {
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
    step->buckets.add(place, grad, pass->weight, pass->sends_on);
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
  void run_pass(const Tensor& loss, Pass given) {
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
    pass = std::move(given);
    try {
      loss.backward();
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
    run_pass(loss, {weight, overlaps ? std::optional(group) : std::nullopt});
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
    if (options.broadcast_buffers) {
      dist::broadcast_all(group, distinct_elements(persistent_buffers(module)), 0,
                          " for a DataParallel's buffers");
    }
    return {step->totals[1] / step->totals[0], used};
  }

  nn::Module& module;
  const dist::Group group;
  const DataParallelOptions options;
  const NamedTensors parameters = module.named_parameters();
  std::int64_t taped_calls = dist::Access::team(group).taped_calls();
  std::vector<std::shared_ptr<const Watcher>> watchers = {};
  std::optional<Step> step = {};
  std::optional<Pass> pass = {};
  dist::Work totals_work = {};
};

DataParallel::DataParallel(nn::Module& module, const dist::Group& group,
                           const DataParallelOptions& options)
    : state_(std::make_unique<State>(module, group, options)) {
  HEDDLE_REQUIRE(options.bucket_bytes > 0, "DataParallel: bucket_bytes is {}, and must be above 0",
                 options.bucket_bytes);
  std::vector<std::string> lines = describe_replica(module);
  lines.insert(lines.begin(),
               fmt::format("bucket_bytes {}, allow_unused {} and broadcast_buffers {}",
                           options.bucket_bytes, options.allow_unused, options.broadcast_buffers));
  dist::require_same(group, "DataParallel", "their modules", lines);
  HEDDLE_REQUIRE(!state_->parameters.empty(), "DataParallel: the module has no parameters");
  state_->watch_parameters();
  for (const NamedTensors& tensors : {state_->parameters, module.named_buffers()})
    dist::broadcast_all(group, distinct_elements(tensors), 0, " for a new DataParallel");
}

DataParallel::DataParallel(DataParallel&&) noexcept = default;
DataParallel& DataParallel::operator=(DataParallel&&) noexcept = default;
DataParallel::~DataParallel() = default;

void DataParallel::accumulate(const Tensor& loss, const TensorOrScalar& weight) {
  const Tensor given = state_->begin("accumulate", loss, weight);
  try {
    state_->run_pass(loss, {given});
  } catch (const std::exception&) {
    state_->step.reset();
    throw;
  }
}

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
