#include "llm/finetune/learner.h"

#include <heddle/llm.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/permutation.h"
#include "io/quote.h"
#include "llm/finetune/settings.h"

namespace heddle::llm::tuning {
namespace {

// An overflow costs a repeated step, so the scale starts lower than it usually does.
constexpr optim::ScalerOptions kScaling{.init_scale = 4096, .growth_interval = 200};
// That many halvings take any scale that can have worked to far below 1.
constexpr int kMostAttempts = 40;

std::shared_ptr<Model> ready_to_train(std::shared_ptr<Model> model,
                                      const FinetuneOptions& options) {
  if (options.full) {
    model->requires_grad_();
  } else {
    Generator::of(Device("cpu")).manual_seed(options.seed);
    add_lora(*model, options.lora);
  }
  return model;
}

NamedTensors thawed_parameters(const Model& model) {
  NamedTensors all = model.named_parameters();
  std::erase_if(all, [](const auto& named) { return !named.second.requires_grad(); });
  return all;
}

optim::Optimizer make_optimizer(const NamedTensors& trained, const FinetuneOptions& options) {
  const double lr = *options.learning_rate;
  std::vector<optim::ParameterGroup> groups{
      {{}, optim::AdamW{.lr = lr, .weight_decay = options.weight_decay}},
      {{}, optim::AdamW{.lr = lr, .weight_decay = 0}}};
  for (const auto& [name, parameter] : trained)
    groups[parameter.dim() > 1 ? 0 : 1].parameters.push_back(parameter);
  std::erase_if(groups, [](const auto& group) { return group.parameters.empty(); });
  // The norm is measured only where it has a limit, so no clipping is a limit that is never met.
  const double limit =
      options.max_grad_norm > 0 ? options.max_grad_norm : std::numeric_limits<float>::max();
  // An adapter's state is too small to be worth a broadcast at each step.
  return optim::Optimizer(groups, {schedule_of(options), limit},
                          options.full ? options.group : std::nullopt);
}

std::vector<Example> pick(const std::vector<Example>& examples, const Places& places) {
  std::vector<Example> picked;
  for (const std::int64_t place : places) picked.push_back(examples[place]);
  return picked;
}

std::int64_t count_supervised(const std::vector<Example>& examples, const Places& places) {
  std::int64_t count = 0;
  for (const std::int64_t place : places) count += examples[place].supervised_tokens();
  return count;
}

}  // namespace

Learner::Learner(std::shared_ptr<Model> model, const FinetuneOptions& options)
    : options_(options),
      model_(ready_to_train(std::move(model), options)),
      trained_(thawed_parameters(*model_)),
      optimizer_(make_optimizer(trained_, options)) {
  if (model_->dtype() == DType::f16) scaler_.emplace(model_->device(), kScaling);
}

std::int64_t Learner::trained_parameters() const {
  std::int64_t count = 0;
  for (const auto& [name, parameter] : trained_) count += parameter.numel();
  return count;
}

void Learner::be_tracked_by(train::Checkpointer& checkpoints) {
  const NamedTensors own = rank() == 0 ? trained_ : NamedTensors();
  const auto load = [this, own](const train::State& state) {
    const auto name = &NamedTensors::value_type::first;
    HEDDLE_REQUIRE(std::ranges::equal(state.tensors, own, {}, name, name),
                   "it holds other parameters than the ones that are trained");
    model_->load_state_dict(state.tensors, {.strict = false, .cast = false});
  };
  checkpoints.track("weights", [own] { return train::State{own}; }, load);
  // As a plain part, since on most ranks its parameters are not saved.
  checkpoints.track<optim::Optimizer>("optimizer", optimizer_);
  if (scaler_) checkpoints.track("scaler", *scaler_);
}

void Learner::join_ranks() {
  if (!options_.group) return;
  for (auto [name, parameter] : trained_) {
    std::ranges::replace(name, '.', '/');
    shared_.register_parameter(name, parameter);
  }
  replicas_.emplace(shared_, *options_.group);
}

std::vector<Places> Learner::passes_for(const std::vector<Example>& examples,
                                        const Places& places) const {
  const int ranks = options_.group ? options_.group->size() : 1;
  return pack(examples, share_of(examples, places, rank(), ranks), options_.micro_batch_tokens);
}

Tensor Learner::loss_of(const std::vector<Example>& examples, const Places& pass) const {
  return model_->loss(pick(examples, pass),
                      {.checkpoint_activations = options_.checkpoint_activations});
}

Tensor Learner::backward_on_ranks(const std::vector<Example>& examples,
                                  const std::vector<Places>& passes) {
  const GradMode taped(true);
  const Tensor one = ones({}, {DType::f32, model_->device()});
  const Tensor scale = scaler_ ? scaler_->scale(one) : one;
  Tensor loss;
  std::int64_t weight = 0;
  for (const Places& pass : passes) {
    if (loss.defined()) replicas_->accumulate(loss, weight);
    loss = loss_of(examples, pass) * scale;
    weight = count_supervised(examples, pass);
  }
  return replicas_->backward(loss, weight) / scale;
}

/// Leaves the gradients of the mean over all the passes' tokens, and gives that mean.
Tensor Learner::backward(const std::vector<Example>& examples, const std::vector<Places>& passes,
                         std::int64_t supervised_tokens) {
  const GradMode taped(true);
  Tensor total = zeros({}, {DType::f32, model_->device()});
  for (const Places& pass : passes) {
    const Tensor loss = loss_of(examples, pass);
    (scaler_ ? scaler_->scale(loss) : loss).backward();
    const std::int64_t weight = count_supervised(examples, pass);
    if (passes.size() > 1) optimizer_.accumulate(weight);
    total = total + loss.detach() * (double(weight) / double(supervised_tokens));
  }
  return total;
}

FinetuneStep Learner::learn(std::int64_t step, const std::vector<Example>& examples,
                            const Places& batch) {
  FinetuneStep taken{.learning_rate = *options_.learning_rate * schedule_of(options_).at(step),
                     .supervised_tokens = count_supervised(examples, batch)};
  for (const std::int64_t place : batch) taken.tokens += std::ssize(examples[place].ids);
  const std::vector<Places> passes = passes_for(examples, batch);
  model_->train();
  // The scaler skips a step whose gradients overflow. It is tried again, so no batch is lost.
  for (int attempt = 0; attempt < (scaler_ ? kMostAttempts : 1); ++attempt) {
    if (options_.lora.dropout > 0) {
      const std::uint64_t key = data::derive_key(options_.seed, data::kKeyForMaps);
      Generator::of(model_->device()).manual_seed(data::derive_key(key, step) + rank());
    }
    const Tensor loss = replicas_ ? backward_on_ranks(examples, passes)
                                  : backward(examples, passes, taken.supervised_tokens);
    if (scaler_) {
      scaler_->step(optimizer_);
      scaler_->update();
    } else {
      optimizer_.step();
    }
    optimizer_.zero_grad();
    // The step's one wait for the device.
    const auto numbers = stack({loss, optimizer_.grad_norm()}).to_vector<float>();
    taken.loss = numbers[0];
    taken.grad_norm = numbers[1];
    if (std::isfinite(taken.grad_norm) || !std::isfinite(taken.loss)) break;
  }
  return taken;
}

double Learner::evaluate(const std::vector<Example>& examples) {
  const NoGrad untaped;
  model_->eval();
  Places all(examples.size());
  std::iota(all.begin(), all.end(), 0);
  Tensor total = zeros({}, {DType::f32, model_->device()});
  for (const Places& pass : passes_for(examples, all))
    total = total + model_->loss(pick(examples, pass), {.reduction = LossReduction::sum});
  if (options_.group) options_.group->all_reduce(total);
  return total.item<double>() / double(count_supervised(examples, all));
}

void Learner::save_result(const std::string& folder) const {
  options_.full ? save(*model_, folder) : save_adapter(*model_, folder);
}

}  // namespace heddle::llm::tuning
