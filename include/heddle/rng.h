// Random numbers on the device, from the counter-based generator Philox4x32-10. Each is a function
// of a draw and of its row-major position alone: the bits are the same on every device, for any
// strides and any launch. docs/rng.md has the methods.
#pragma once

#include <array>

#include <heddle/kernel/memory.h>
#include <heddle/runtime.h>

namespace heddle::rng {

/// All that there is to save of a generator.
struct State {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;

  friend bool operator==(const State&, const State&) = default;
};

/// A `State` on a device, as two numbers. It names an endless array of random bits.
using Draw = Buffer<std::int64_t>;

/// Its state lives on the device, so each replay of a graph draws anew. Copies share it.
class Generator {
 public:
  Generator(const Device& device, std::uint64_t seed);
  /// On a state that is there already.
  explicit Generator(Draw state);

  /// Queues a copy of the state, and then counts that draw.
  Draw next(const Stream& stream) const;
  /// The same into a buffer of yours.
  void next(const Stream& stream, const Draw& draw) const;

  const Draw& buffer() const { return state_; }
  /// Waits for the draws that have been queued.
  State state() const;
  void set_state(const Stream& stream, const State& state) const;

 private:
  Draw state_;
};

// Each queues the filling of `out`, which has any shape. Floats have 16 bits or more, and the
// narrow ones are drawn in f32 and rounded.

/// From `low` to before `high`.
void uniform(const Stream& stream, const View& out, const Draw& draw, double low = 0,
             double high = 1);
void normal(const Stream& stream, const View& out, const Draw& draw, double mean = 0,
            double deviation = 1);
/// Positive, with the mean `1 / rate`.
void exponential(const Stream& stream, const View& out, const Draw& draw, double rate = 1);

/// 1 with that probability, rounded down to a multiple of 2^-32, and else 0, in any real dtype.
void bernoulli(const Stream& stream, const View& out, const Draw& draw, double probability);
/// The same with floats in the shape of `out`. If one is not from 0 to 1, the next wait for the
/// stream throws `KernelError`.
void bernoulli(const Stream& stream, const View& out, const Draw& draw, const View& probabilities);

/// Whole numbers from `low` to before `high`, each exactly as likely. The dtype holds them all.
void integers(const Stream& stream, const View& out, const Draw& draw, std::int64_t low,
              std::int64_t high);

/// Fills i32 or i64 `out` [N] with the numbers below N, shuffled. N is less than 2^31.
void permutation(const Stream& stream, const View& out, const Draw& draw);

/// Fills i32 or i64 `out` [M, K] with columns of `weights` [M, V], in proportion to each row's
/// weights. The next wait for the stream throws `KernelError` for a weight that is negative or not
/// finite, and for a row with no positive weight, or without `replacement` with fewer than K.
void multinomial(const Stream& stream, const View& out, const Draw& draw, const View& weights,
                 bool replacement = false);

/// A draw, inside a kernel of yours. A position is an integer of 64 bits or fewer, and each
/// function gives what the one of its name above writes there.
class Philox {
 public:
  explicit Philox(const kernel::In<std::int64_t>& draw);
  /// From integers of 64 bits or fewer.
  Philox(const kernel::Value& seed, const kernel::Value& draws) : seed_(seed), draws_(draws) {}

  /// The generator's output for the counter `(index, draws)`. It serves four positions of f32.
  std::array<kernel::Val<std::uint32_t>, 4> words(const kernel::Value& index) const;

  kernel::Val<float> uniform(const kernel::Value& position) const;
  kernel::Val<float> normal(const kernel::Value& position) const;
  kernel::Val<float> exponential(const kernel::Value& position) const;
  /// From 0 to before `count`, which is positive.
  kernel::Val<std::uint64_t> integer(const kernel::Value& position,
                                     const kernel::Value& count) const;

 private:
  kernel::Value seed_;
  kernel::Value draws_;
};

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
