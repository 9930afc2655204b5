// Manifold-constrained hyper-connections (mHC): a token's state is N streams of C channels, which
// each sublayer reads, mixes and writes to by gates of its own. docs/hybrid.md has the mathematics.
//
// They take f32, f16 and bf16, compute in f32, and ignore autocast. Every tensor has a gradient,
// but no second derivative.
#pragma once

#include <heddle/tensor/tensor.h>

namespace heddle {

/// With M gates for each token: N to read by, N to write by, and N * N to mix by; or for
/// `merge_streams`, only the first N.
struct HyperWeights {
  Tensor projection;  ///< [M, N * C].
  Tensor bias;        ///< [M].
  Tensor scales;      ///< One for each kind of gate: [3], or [1].
};

struct HyperOptions {
  /// Of Sinkhorn's, from 1 to 100.
  std::int64_t rounds = 20;
  /// Is added to each reading gate, to the first round's softmax, and to every later divisor.
  double epsilon = 1e-6;
  /// Is added to the streams' mean square.
  double norm_epsilon = 1e-6;
};

/// One sublayer's turn on the streams.
///
///     const StreamMixing mixing(streams, weights);
///     streams = mixing.write(sublayer(mixing.input()));
class StreamMixing {
 public:
  /// `streams` is [..., N, C], with N from 1 to 8.
  StreamMixing(const Tensor& streams, const HyperWeights& weights,
               const HyperOptions& options = {});

  /// [..., C]: the gated sum of the streams.
  const Tensor& input() const { return input_; }
  /// The next streams: a mixture of these, plus gated copies of `update` [..., C]. Throws
  /// `ValueError` if the streams have been written to since.
  Tensor write(const Tensor& update) const;
  /// f32 [..., N, N], off the tape: row `i` has each stream's share in the next stream `i`.
  Tensor matrix() const;

 private:
  Tensor streams_;
  std::int64_t version_;
  Tensor gates_;
  Tensor input_;
  Tensor writing_gates_;
  Tensor carrier_;
};

/// [..., C]: the sum of `streams` [..., N, C] by their reading gates.
Tensor merge_streams(const Tensor& streams, const HyperWeights& weights,
                     const HyperOptions& options = {});

}  // namespace heddle
