// The kernels of hyper-connections, for T tokens with N streams of C channels. They trust their
// callers' shapes.
//
// A token has M gates: N to read the streams by, N to write to them by, and a matrix that mixes
// them, whose element `from * N + to` is the share of one stream in another. With M = N it has only
// the first kind.
#pragma once

#include <heddle/runtime.h>

namespace heddle::dnn::hyper {

inline constexpr std::int64_t kMostStreams = 8;
inline constexpr std::int64_t kMostRounds = 100;

/// What the gates are made from. A gate's logit is `scale * product * factor + bias`.
struct Logits {
  /// f32 [T, pieces, M]: those of the streams and the weights, summed over the pieces.
  View products;
  /// f32 [T]: the reciprocal root mean square of the streams.
  View factors;
  View bias;    ///< [M].
  View scales;  ///< One for each kind of gate.
  int streams;
  int rounds;
  float epsilon;
};

/// Writes the logits' `factors`, and the gated sum of `streams` [T, N, C] to `out` [T, C].
void read(const Stream& stream, const View& out, const View& streams, const Logits& logits,
          float norm_epsilon);

/// f32 `gates` [T, M], with all of Sinkhorn's rounds in registers.
void find_gates(const Stream& stream, const View& gates, const Logits& logits);

struct GateGradients {
  /// [T, M]: of the products.
  View products;
  /// f32 [T]: the streams times this is their gradient through the factor.
  View along;
  /// f32 [T, M + kinds]: the sums over the tokens are those of the bias and of the scales.
  View terms;
};
/// From the f32 `gradient` [T, M] of the gates. `elements` is N * C.
void gates_backward(const Stream& stream, const GateGradients& out, const View& gradient,
                    const Logits& logits, std::int64_t elements);

/// `out[i] = vector_gates[i] * vector + sum(matrix[i, j] * mixed[j]) + along * own[i] + added[i]`,
/// for each token. The last three terms are optional.
struct Mixture {
  View vector;        ///< [T, C].
  View vector_gates;  ///< f32 [T, N].
  View mixed = {};    ///< [T, N, C], as are `own` and `added`.
  View matrix = {};   ///< f32 [T, N, N].
  View own = {};
  View along = {};  ///< f32 [T].
  View added = {};
};
void mix(const Stream& stream, const View& out, const Mixture& mixture);

/// Products over the channels, in one pass over `streams` [T, N, C].
struct Dots {
  /// Writes f32 `with_vector` [T, N], with `vector` [T, C].
  View with_vector;
  View vector;
  /// Optionally, f32 [T, N, N]: element `[i, j]` is of stream `i` and `others[j]` [T, N, C].
  View with_others = {};
  View others = {};
  /// Optionally, [T, C]: the sum of the streams times f32 `gates` [T, N].
  View gated_sum = {};
  View gates = {};
};
void find_dots(const Stream& stream, const Dots& dots, const View& streams);

}  // namespace heddle::dnn::hyper
