// An optimizer's groups and settings. step.cpp has its work.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "optim/gradients.h"
#include "optim/state.h"
#include "runtime/no_capture.h"
#include "tensor/queue.h"

namespace heddle::optim {
namespace {

/// Drops the repeats within a group, and refuses those across groups.
void require_distinct(std::vector<ParameterGroup>& groups) {
  std::map<const void*, std::size_t> owners;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    std::vector<Tensor> distinct;
    for (const Tensor& parameter : groups[group].parameters) {
      HEDDLE_REQUIRE(parameter.is_leaf(), "Optimizer: {} made a parameter, so it is no leaf",
                     parameter.grad_fn());
      const auto [owner, is_new] = owners.emplace(tensors::Access::state(parameter).get(), group);
      HEDDLE_REQUIRE(owner->second == group,
                     "Optimizer: a parameter of shape {} is in both group {} and group {}",
                     to_string(parameter.shape()), owner->second, group);
      if (is_new) distinct.push_back(parameter);
    }
    groups[group].parameters = std::move(distinct);
  }
  HEDDLE_REQUIRE(!owners.empty(), "Optimizer: there are no parameters");
}

void require_group(const char* operation, std::size_t group, std::span<const ParameterGroup> all) {
  if (group >= all.size())
    fail<IndexError>("{}: there is no group {} among {}", operation, group, all.size());
}

/// Where the numbers live: with the state, and in f64 if any of that is.
TensorOptions place_for(const std::vector<ParameterGroup>& groups, const Layout& layout) {
  // Other ranks' parameters count too, so that all choose alike.
  std::vector<Tensor> stepped;
  const std::vector<Tensor> all = parameters_of(groups);
  for (std::size_t place = 0; place < all.size(); ++place) {
    if (layout.has(place) || layout.shards().is_dealt(place)) stepped.push_back(all[place]);
  }
  const bool is_double = std::ranges::count(stepped, DType::f64, &Tensor::dtype) > 0;
  return {is_double ? DType::f64 : DType::f32, (stepped.empty() ? all : stepped)[0].device()};
}

}  // namespace

void require_valid(const OptimizerOptions& options) {
  if (options.max_grad_norm) require_max_norm("Optimizer", *options.max_grad_norm);
}

void Optimizer::State::lay_out(const std::vector<ParameterGroup>& given,
                               const ParameterStates& states, const Shards& shards) {
  Layout fresh(given, states, shards);
  if (layout.has_sums()) fresh.allocate_sums();
  if (!states.empty()) fresh.load(states);
  const TensorOptions place = place_for(given, fresh);
  const Numbers made{zeros({kControls + std::ssize(given) * kSettings}, place),
                     zeros({}, {DType::i64, place.device}), zeros({}, place), full({}, NAN, place)};
  if (numbers.steps.defined()) {
    made.steps.copy_(numbers.steps);
    made.window_weight.copy_(numbers.window_weight);
  }
  // The state gets its memory now, and not in a capture that follows.
  tensors::queue_of(made.steps).flush();
  outdate_captures();
  layout = std::move(fresh);
  numbers = made;
}

void Optimizer::State::adopt(const char* operation, std::vector<ParameterGroup> given,
                             const std::optional<dist::Group>& shard_over) {
  runtime::require_no_capture(operation,
                              "do it between replays, and run one step before capturing");
  for (const ParameterGroup& group : given) require_valid(group.rule);
  if (given.size() != groups.size() || !layout.suits(given)) {
    require_distinct(given);
    for (const Bucket& bucket : layout.buckets()) {
      for (const Bucket::Member& member : bucket.members) {
        HEDDLE_REQUIRE(member.parameter.shape() == member.shape,
                       "{}: parameter {} has changed its shape from {} to {}; make a new optimizer",
                       operation, member.place, to_string(member.shape),
                       to_string(member.parameter.shape()));
      }
    }
    lay_out(given, layout.states(/*with_sums=*/true),
            shard_over ? Shards(*shard_over, given) : layout.shards());
  }
  set_groups(std::move(given));
}

void Optimizer::State::refresh(const char* operation) {
  if (!layout.suits(groups)) adopt(operation, groups);
}

void Optimizer::State::set_groups(std::vector<ParameterGroup> given) {
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (!has_same_flags(groups[group].rule, given[group].rule)) outdate_captures();
  }
  groups = std::move(given);
  std::vector<double> all(kControls);
  for (const ParameterGroup& group : groups)
    std::ranges::copy(settings_of(group.rule), std::back_inserter(all));
  if (numbers.settings.dtype() == DType::f64) {
    numbers.settings.copy_from_host(all.data());
  } else {
    numbers.settings.copy_from_host(std::vector<float>(all.begin(), all.end()).data());
  }
}

void Optimizer::State::outdate_captures() const {
  if (numbers.settings.defined()) ++tensors::region_of(numbers.settings).storage->displacements;
}

void Optimizer::State::set_options(const OptimizerOptions& given) {
  require_valid(given);
  if (given.max_grad_norm != options.max_grad_norm ||
      ScheduleCodec::encode(given.schedule) != ScheduleCodec::encode(options.schedule))
    outdate_captures();
  options = given;
}

Optimizer::Optimizer(std::vector<Tensor> parameters, const Rule& rule,
                     const OptimizerOptions& options, const std::optional<dist::Group>& shard_over)
    : Optimizer({ParameterGroup{std::move(parameters), rule}}, options, shard_over) {}

Optimizer::Optimizer(const std::vector<ParameterGroup>& groups, const OptimizerOptions& options,
                     const std::optional<dist::Group>& shard_over)
    : state_(std::make_unique<State>()) {
  HEDDLE_REQUIRE(!groups.empty(), "Optimizer: there are no parameters");
  set_options(options);
  state_->adopt("Optimizer", groups, shard_over);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::step() { state_->step(nullptr); }
void Optimizer::accumulate(const TensorOrScalar& weight) { state_->accumulate(weight); }

void Optimizer::drop_accumulated() {
  state_->layout.clear_sums();
  state_->numbers.window_weight.zero_();
  state_->is_in_window = false;
}

void Optimizer::zero_grad() {
  for (const Tensor& parameter : state_->parameters()) parameter.set_grad({});
}

const std::vector<ParameterGroup>& Optimizer::groups() const { return state_->groups; }

void Optimizer::add_group(const ParameterGroup& group) {
  std::vector<ParameterGroup> all = groups();
  all.push_back(group);
  state_->adopt("add_group", std::move(all));
}

void Optimizer::set_rule(std::size_t group, const Rule& rule) {
  std::vector<ParameterGroup> all = groups();
  require_group("set_rule", group, all);
  HEDDLE_REQUIRE(rule.index() == all[group].rule.index(), "set_rule: group {} has {}, and not {}",
                 group, name_of(all[group].rule), name_of(rule));
  all[group].rule = rule;
  state_->adopt("set_rule", std::move(all));
}

void Optimizer::set_lr(double lr, std::optional<std::size_t> group) {
  std::vector<ParameterGroup> all = groups();
  require_group("set_lr", group.value_or(0), all);
  for (std::size_t i = group.value_or(0); i <= group.value_or(all.size() - 1); ++i) {
    HEDDLE_REQUIRE(group || field(all[i].rule, "lr") == field(groups()[0].rule, "lr"),
                   "set_lr: groups 0 and {} have different rates; name the group", i);
    std::visit([lr](auto& rule) { rule.lr = lr; }, all[i].rule);
  }
  state_->adopt("set_lr", std::move(all));
}

const std::optional<dist::Group>& Optimizer::shard_over() const {
  return state_->layout.shards().group();
}

const OptimizerOptions& Optimizer::options() const { return state_->options; }

void Optimizer::set_options(const OptimizerOptions& options) { state_->set_options(options); }

Tensor Optimizer::grad_norm() const { return state_->numbers.grad_norm.clone(); }

std::int64_t Optimizer::steps_taken() const { return state_->numbers.steps.item<std::int64_t>(); }

double Optimizer::scheduled_lr(std::size_t group) const {
  require_group("scheduled_lr", group, groups());
  return field(groups()[group].rule, "lr") * options().schedule.at(steps_taken());
}

}  // namespace heddle::optim
