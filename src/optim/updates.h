// The kernels of a step, and the numbers that they read from the device.
#pragma once

#include <array>

#include "optim/bundle.h"
#include "optim/rules.h"

namespace heddle::optim {

/// The settings start with these, which a step or an accumulation writes for its kernels.
enum class Control : std::uint8_t { grad_factor, lr_factor, proceeds, count };

/// And then have these for each group. What f32 would lose in `1 - beta` is worked out on the host.
enum class Setting : std::uint8_t {
  lr,
  weight_decay,
  eps,
  momentum,
  undamped,
  lr_decay,
  initial_sum,
  first_rate,   ///< `1 - beta1`.
  second_rate,  ///< `1 - beta2`, or `1 - alpha`.
  log_beta1,
  log_beta2,
  count,
};

inline constexpr int kControls = static_cast<int>(Control::count);
inline constexpr int kSettings = static_cast<int>(Setting::count);

std::array<double, kSettings> settings_of(const Rule& rule);

/// Each block has its own copy of these two counts of its parameter, so none waits for another.
enum class Count : std::uint8_t { steps, micro_batches, count };

/// Whether the step's direction is stored, worked on as a whole, and applied by `apply_direction`.
inline bool has_two_passes(const Rule& rule) {
  return std::holds_alternative<LAMB>(rule) || std::holds_alternative<Muon>(rule);
}

/// Adds what the two kernels below are specialised on.
void describe_rule(libs::Arguments& arguments, const Rule& rule, std::size_t group);

// They take "settings", "counts", the members "parameter", and "state": the moments, and then the
// master if there is one. With the flag "accumulated", only members with micro-batches are active.

/// Takes the members "gradient", or else "sums". With two passes, it writes "direction": a flat
/// array, and then each block's sums of squares of its parameter and of that.
libs::Family<>& update_parameters();
/// Takes "direction", where a factor for each member follows the flat array.
libs::Family<>& apply_direction();

/// Adds the members "gradient", times the control `grad_factor`, to "sums".
libs::Family<>& accumulate_gradients();

/// Writes each block's sum of squares to "squares": of the members "gradient" or else of "sums",
/// times the optional "factor".
libs::Family<>& sum_squares();
/// Multiplies the members "gradient" by "factor".
libs::Family<>& scale_gradients();

/// Unless the one number "weight" is finite and 0 or more, the next wait throws.
libs::Family<>& check_weight();

}  // namespace heddle::optim
