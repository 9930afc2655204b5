#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <heddle/dist/group.h>
#include <heddle/optim/rules.h>
#include <heddle/optim/schedule.h>

namespace heddle::optim {

struct ParameterGroup {
  /// Leaves that hold f16, bf16, f32 or f64. One that is given twice steps once.
  std::vector<Tensor> parameters;
  Rule rule;
};

/// Once they change, a step that was captured before refuses to replay.
struct OptimizerOptions {
  LrSchedule schedule = {};
  /// A step scales all the gradients down together where their norm is above this.
  std::optional<double> max_grad_norm = {};
};

/// Steps the parameters of one device, many in each launch. It is for one thread at a time.
///
///     Optimizer optimizer(model.parameters(), AdamW{.lr = 3e-4}, {.max_grad_norm = 1});
///
/// A 16-bit parameter has f32 state and an f32 master. Where something else writes such a
/// parameter, its master follows.
///
/// The state is laid out again, keeping its values, when a parameter is thawed or converted, or a
/// group is added or changes a flag. That cannot be captured, and earlier captures refuse to
/// replay.
///
/// With `shard_over`, each rank of that group keeps the state of some parameters, steps those, and
/// sends them to the others. All must have the same parameters and gradients, as under a
/// `train::DataParallel`, and make the optimizer and step it together. Its step cannot be captured.
class Optimizer {
 public:
  Optimizer(std::vector<Tensor> parameters, const Rule& rule, const OptimizerOptions& options = {},
            const std::optional<dist::Group>& shard_over = {});
  explicit Optimizer(const std::vector<ParameterGroup>& groups,
                     const OptimizerOptions& options = {},
                     const std::optional<dist::Group>& shard_over = {});
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  /// Uses the parameters' gradients, and passes over those that have none. After `accumulate`, it
  /// uses the weighted mean of what that took, and starts a new window.
  void step();
  /// Drops the parameters' gradients, but not what `accumulate` has taken.
  void zero_grad();

  /// Moves each gradient into a sum in f32 or f64, times `weight`: the count of tokens or samples
  /// that the loss was the mean of. Micro-batches then equal one large batch. A weight of 0 adds
  /// nothing, not even a NaN. The first call allocates the sums, and cannot be captured. Under a
  /// `train::DataParallel` it throws `ValueError`: that has its own, which weighs the ranks too.
  void accumulate(const TensorOrScalar& weight = 1);
  /// Forgets what `accumulate` has taken since the last step.
  void drop_accumulated();

  const std::vector<ParameterGroup>& groups() const;
  void add_group(const ParameterGroup& group);
  /// For a rule of the same kind. Captured steps follow its numbers.
  void set_rule(std::size_t group, const Rule& rule);
  /// The schedule's factor multiplies it. Without a group it is for all, which must have one rate.
  void set_lr(double lr, std::optional<std::size_t> group = {});

  /// Nothing where one rank holds all the state.
  const std::optional<dist::Group>& shard_over() const;
  const OptimizerOptions& options() const;
  void set_options(const OptimizerOptions& options);

  /// The norm of the latest step's gradients, unscaled and before clipping. It is measured only
  /// with `max_grad_norm` or a scaler, and is NaN until then.
  Tensor grad_norm() const;

  // These wait for the device.

  /// Without those that were skipped.
  std::int64_t steps_taken() const;
  /// What the next step will use.
  double scheduled_lr(std::size_t group = 0) const;

  /// The counts, rules and options, and views of the state and of an unfinished window's sums.
  /// Parameters go by their places, as in "3.exp_avg". A shard is only for the same rank of as
  /// many.
  NamedTensors state_dict() const;
  /// All ranks call it between steps, and each gets on "cpu" a copy of the state that an optimizer
  /// without shards would have. That loads with any number of ranks.
  NamedTensors full_state_dict() const;
  /// Takes all of that, so change a rate or a schedule afterwards. Throws `ValueError`, and changes
  /// nothing, unless the kinds of rule and the parameters' shapes are the same.
  void load_state_dict(const NamedTensors& state);

 private:
  friend class GradScaler;
  struct State;
  std::unique_ptr<State> state_;
};

/// Scales the gradients in place as `max_grad_norm` would, and gives their norm from before. Throws
/// `ValueError` if no parameter has one, as after `Optimizer::accumulate`.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm);

}  // namespace heddle::optim
