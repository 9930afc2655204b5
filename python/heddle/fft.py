"""Fourier transforms. `include/heddle/tensor/fft.h` gives the contracts."""

from heddle._core.fft import *  # noqa: F403
