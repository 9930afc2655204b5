// The gated delta rule: linear attention with a state of fixed size. docs/attention.md has the
// schedules.
#pragma once

#include <optional>

#include <heddle/libs/schedule.h>
#include <heddle/runtime.h>

namespace heddle::dnn {

/// T tokens of packed sequences, in f32, f16 or bf16. G divides H,
/// and neighbouring heads share their queries and keys. K and V are from 1 to 256.
struct DeltaInputs {
  View queries;     ///< [T, G, K].
  View keys;        ///< [T, G, K].
  View values;      ///< [T, H, V].
  View log_decays;  ///< [T, H], at most 0.
  View rates;       ///< [T, H].
};

struct DeltaOptions {
  /// i32 [sequences + 1], rising from 0 to T: where each sequence starts, and the last one ends.
  View offsets;
  /// f32 [sequences, H, K, V]. Without it, each starts from zeros.
  View initial_states;
  /// i32 [sequences], for states that are kept in a larger array: each sequence's row of the
  /// initial states, or -1 for zeros; and of the final ones, or -1 for none. They have no backward
  /// pass.
  View initial_rows;
  View final_rows;
  /// Of the output: `1 / sqrt(K)` where it is left out.
  std::optional<float> scale = {};
  /// Whether a further small kernel makes the next wait for the stream throw `KernelError` where
  /// the offsets or the rows are wrong. No memory outside the arrays is touched either way.
  bool validate = true;
  Schedule schedule = Schedule::automatic;
};

/// With a state S [K, V] for each head, each token does this:
///
///     S = exp(log_decay) * S
///     S = S + outer(key, rate * (value - key * S))
///     out = scale * query * S
///
/// Tensor cores round the queries and the keys to the values' dtype.
/// `out` is like the values. The optional `final_states` may be the initial ones.
void gated_delta(const Stream& stream, const View& out, const View& final_states,
                 const DeltaInputs& inputs, const DeltaOptions& options);

/// Writes all of the `gradients`, and the optional one of the initial states. That of the final
/// states is optional too. It runs the forward pass again, and keeps a state for each 64 tokens.
void gated_delta_backward(const Stream& stream, const DeltaInputs& gradients,
                          const View& initial_gradient, const View& out_gradient,
                          const View& final_gradient, const DeltaInputs& inputs,
                          const DeltaOptions& options);

}  // namespace heddle::dnn
