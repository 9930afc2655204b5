// Random numbers on the device, from the counter-based generator Philox4x32-10. They depend on the
// seed and the counter alone, never on the device or the launch.
#pragma once

#include <heddle/runtime.h>

namespace heddle::rng {

/// Fills u32 `out` [N, 4]: row `n` is Philox's output for the key `seed` and the counter
/// `(first + n, subsequence)`, each of which is two words, the low one first.
void philox(const Stream& stream, const View& out, std::uint64_t seed,
            std::uint64_t subsequence = 0, std::uint64_t first = 0);

/// How each row is sampled. They live on the device, so a captured graph can change them.
struct Sampling {
  /// f32 [M]. At 0 or below, the largest logit wins, and the lowest index among equals.
  View temperatures;
  /// i64 [M].
  View seeds;
  /// i32 [M]: which draw from its seed this is.
  View draws;
};

/// Draws i32 `tokens` [M] from the softmax of `logits` [M, V] (f32, f16 or bf16) over the
/// temperature. A row that holds a NaN, or nothing above minus infinity, gives -1.
void sample(const Stream& stream, const View& tokens, const View& logits, const Sampling& sampling);

}  // namespace heddle::rng
