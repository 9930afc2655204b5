// Fourier transforms of tensors, with the names and the arguments of NumPy and PyTorch. They take
// f32, f64 and their complex dtypes, and integers as f32.
#pragma once

#include <heddle/fft.h>
#include <heddle/tensor/factories.h>

namespace heddle::fft {

// Each takes one axis or several, as in `fft(x, {.axes = {0, 1}, .norm = Norm::ortho})`. A length
// of -1 is the usual one.

Tensor fft(const Tensor& x, const Transform& transform = {});
Tensor ifft(const Tensor& x, const Transform& transform = {});

/// From real numbers to the first `n / 2 + 1` places along the last of the axes.
Tensor rfft(const Tensor& x, const Transform& transform = {});
Tensor ihfft(const Tensor& x, const Transform& transform = {});

/// The reverse. The usual length along that axis is `2 * (size - 1)`.
Tensor irfft(const Tensor& x, const Transform& transform = {});
Tensor hfft(const Tensor& x, const Transform& transform = {});

/// The frequency of each place of `fft` and of `rfft`, for samples that are `spacing` apart.
Tensor fftfreq(std::int64_t length, double spacing = 1, const TensorOptions& options = {});
Tensor rfftfreq(std::int64_t length, double spacing = 1, const TensorOptions& options = {});

/// Rolls frequency 0 to the middle, and back. No `dims` means all.
Tensor fftshift(const Tensor& x, const Dims& dims = {});
Tensor ifftshift(const Tensor& x, const Dims& dims = {});

}  // namespace heddle::fft
