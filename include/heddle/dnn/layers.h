// Norms, softmax, dropout and embedding. They compute in f32 on views of f32, f16 or bf16, and in
// f64 for an `x` of that. `out` has the shape of `x`, and may be `x`.
#pragma once

#include <heddle/runtime.h>

namespace heddle::dnn {

/// Along the axis; a negative one counts from the end.
void softmax(const Stream& stream, const View& out, const View& x, int axis = -1);
void log_softmax(const Stream& stream, const View& out, const View& x, int axis = -1);

/// `out = x / sqrt(mean(x^2) + epsilon) * weight` along the last axis of `x` [..., K]. `weight` [K]
/// is optional.
void rms_norm(const Stream& stream, const View& out, const View& x, const View& weight,
              double epsilon);

/// `out = (x - mean) / sqrt(variance + epsilon) * weight + bias`. Both views are optional.
struct Affine {
  View weight;
  View bias;
  double epsilon = 1e-5;
};

/// Along the last axis of `x` [..., K], with a weight and a bias [K].
void layer_norm(const Stream& stream, const View& out, const View& x, const Affine& affine = {});

/// Over each group of neighbouring channels of each sample of `x` [N, C, ...], with a weight and a
/// bias [C].
void group_norm(const Stream& stream, const View& out, const View& x, std::int64_t groups,
                const Affine& affine = {});

/// What a batch norm keeps of each channel.
struct RunningStatistics {
  /// [C]. Training may leave out both.
  View mean;
  View variance;
  /// Whether to use the batch's own statistics, and move these towards its mean and its unbiased
  /// variance.
  bool training = false;
  double momentum = 0.1;
};

/// Over each channel of `x` [N, C, ...].
void batch_norm(const Stream& stream, const View& out, const View& x,
                const RunningStatistics& running, const Affine& affine = {});

/// Multiplies each element by 0 with that probability, and else by `1 / (1 - probability)`. The
/// same `rng::Draw` chooses the same positions, so this is its own gradient.
void dropout(const Stream& stream, const View& out, const View& x, const Buffer<std::int64_t>& draw,
             double probability);

/// `out[m] = table[ids[m]]`, for `table` [V, K] and i32 or i64 `ids` [M]. An id outside the table
/// gives a row of NaN.
void embedding(const Stream& stream, const View& out, const View& table, const View& ids);

}  // namespace heddle::dnn
