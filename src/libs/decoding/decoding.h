// The small kernels around a language model's step. All that varies by row is on the device, so a
// captured graph can serve other requests.
#pragma once

#include <heddle/runtime.h>

namespace heddle::libs {

/// `tokens[m] = ids[m]`, or for a negative id, `chosen[-1 - id]`: a token that the host has not
/// read yet. All are i32 vectors.
void resolve_tokens(const Stream& stream, const View& tokens, const View& ids, const View& chosen);

/// What a sequence's earlier tokens do to its logits. The vectors are [M].
struct Penalties {
  /// i32: each row's row of the two tables, or -1 for no change.
  View entries;
  /// i32 [entries, V]: twice the times that the answer has a token, plus 1 if the prompt has it.
  View counts;
  /// f32 [entries, V].
  View biases;
  View repetition;
  View presence;
  View frequency;
};

/// Which tokens may come.
struct TokenMasks {
  /// i32 [M]: each row's row of `bits`, or -1 for any token.
  View entries;
  /// i32 [entries, ceil(V / 32)]: a bit for each token, the lowest first.
  View bits;
};

/// Changes f32 `logits` [M, V] in place. Either part may be left undefined.
void adjust_logits(const Stream& stream, const View& logits, const Penalties& penalties,
                   const TokenMasks& masks);

/// Adds i32 `chosen` [M] to the counts. A negative one is passed over.
void count_tokens(const Stream& stream, const Penalties& penalties, const View& chosen);

/// Each is [M], and f32 but for the i32 `top_k`. A row whose temperature is 0 is left alone.
struct Truncation {
  View temperatures;
  View top_k;  ///< 0 keeps all.
  View top_p;  ///< Of what top-k has kept; 1 keeps all.
  View min_p;  ///< 0 keeps all.
};

/// Sets to minus infinity those of f32 `logits` [M, V] that are dropped. Equal logits stay or go
/// together, and the result is the same in every run.
void truncate_logits(const Stream& stream, const View& logits, const Truncation& truncation);

/// What `place_heads` does to the queries and the keys, in this order.
struct HeadSteps {
  /// [D] each, and optional: RMS-normalises each head, and scales it by `norm_offset + weight`.
  View query_norm;
  View key_norm;
  float norm_epsilon = 1e-6F;
  float norm_offset = 0;
  /// f32 [M, R], from `dnn::rotary_angles`: turns the first R elements of each head.
  View angles;
};

/// Readies heads for `dnn::paged_attention`: the queries go to `out` [M, H, D], and `keys_values`
/// [M, 2 * KV, D] to their `slots` of the cache, as with `blas::Heads`.
void place_heads(const Stream& stream, const View& out, const View& cache, const View& queries,
                 const View& keys_values, const View& slots, const HeadSteps& steps);

/// The last inputs of each sequence. The indices are i32, and are not checked.
struct History {
  /// f32 [entries, taps - 1, C].
  View inputs;
  /// [M]: each row's sequence.
  View sequences;
  /// As in `dnn::DeltaOptions`.
  View offsets;
  View from_rows;
  View to_rows;
};

/// `silu` of each channel's causal convolution, for `x` [M, C] and `weights` [C, taps]. It goes on
/// from the history, and brings that up to date.
void convolve_history(const Stream& stream, const View& out, const View& x, const View& weights,
                      const History& history);

}  // namespace heddle::libs
