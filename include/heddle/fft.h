// Discrete Fourier transforms of any length, on views of buffers with any strides. Each queues its
// work on the stream, and throws `ValueError` where the arguments do not fit. docs/fft.md has the
// methods.
#pragma once

#include <vector>

#include <heddle/runtime.h>

namespace heddle::fft {

inline constexpr std::int64_t kLongestTransform = std::int64_t{1} << 28;

/// Which direction is divided by the number of points, as in NumPy.
enum class Norm : std::uint8_t {
  backward,  ///< The inverse.
  ortho,     ///< Both, by its square root.
  forward,
};

struct Transform {
  /// They differ. A negative one counts from the end.
  std::vector<int> axes = {-1};
  /// NumPy's `n` or `s`: the input is cut, or filled with zeros, to these. Where they are left out,
  /// the sizes of `x`, or of `out` if that is real.
  Shape lengths = {};
  Norm norm = Norm::backward;
};

/// Both views are of f32 or complex64, or both of f64 or complex128. `out` may be a complex `x`.
///
///     x         out       along the last of the axes, of length n
///     complex   complex
///     real      complex   `out` has all n places, or only the first n / 2 + 1
///     complex   real      `x` is the first n / 2 + 1 places of a Hermitian signal
void forward(const Stream& stream, const View& out, const View& x, const Transform& transform = {});
void inverse(const Stream& stream, const View& out, const View& x, const Transform& transform = {});

/// The first transform of a length waits while its tables are made. The latest 64 such plans stay,
/// and of those only as many as fit 256 MiB, or the last.
std::size_t cached_plans();
void clear_plans();

}  // namespace heddle::fft
