#pragma once

#include "optim/layout.h"
#include "tensor/modes.h"

namespace heddle::optim {

// A scaler expects NaNs.
using tensors::Unobserved;

/// Greater at each call. It tells whether a scaler's update came within a window.
std::uint64_t next_moment();

/// What a `GradScaler` gives a step.
struct Scaling {
  Tensor scale;  ///< Undefined where the gradients have been unscaled.
  Tensor has_overflowed;
};

/// The optimizer's own numbers on the device.
struct Numbers {
  Tensor settings;
  Tensor steps;
  Tensor window_weight;
  Tensor grad_norm;
};

struct Optimizer::State {
  /// Gives the groups these, if they pass every check, and state that suits them.
  void adopt(const char* operation, std::vector<ParameterGroup> given,
             const std::optional<dist::Group>& shard_over = {});
  /// Lays the state out again if the parameters have changed.
  void refresh(const char* operation);
  /// With room for the parameters of `states`, and their values.
  void lay_out(const std::vector<ParameterGroup>& given, const ParameterStates& states,
               const Shards& shards);
  /// For groups that the layout suits. It sends their settings to the device.
  void set_groups(std::vector<ParameterGroup> given);
  /// Makes the graphs that have captured a step refuse to replay.
  void outdate_captures() const;
  void set_options(const OptimizerOptions& given);
  std::vector<Tensor> parameters() const { return parameters_of(groups); }

  /// With `scaling`, it gives whether the gradients overflowed.
  Tensor step(const Scaling* scaling);
  void check_window(bool has_gradients);
  void accumulate(const TensorOrScalar& weight);

  std::vector<ParameterGroup> groups;
  OptimizerOptions options;
  Layout layout;
  Numbers numbers;
  /// Whether `accumulate` came after the last step. A replay does not change it.
  bool is_in_window = false;
  std::uint64_t window_began = 0;
  /// Whether replays may have added to the sums, or taken them.
  bool has_captured_sums = false;
};

void require_valid(const OptimizerOptions& options);

}  // namespace heddle::optim
