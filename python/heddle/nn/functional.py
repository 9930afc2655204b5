"""The operators of a transformer. `include/heddle/tensor/layers.h` gives their contracts."""

from collections.abc import Sequence

from heddle import _core
from heddle._core import (
    Tensor,
    cache_slots,
    embedding,
    fused_linear,
    linear,
    paged_attention,
    relu,
    rotary_angles,
    rotate,
    sample,
    sigmoid,
    silu,
    softmax,
    tanh,
)

__all__ = [
    "cache_slots",
    "embedding",
    "fused_linear",
    "linear",
    "paged_attention",
    "relu",
    "rms_norm",
    "rotary_angles",
    "rotate",
    "sample",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]

_FLOAT32_EPSILON = 2.0**-23


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides by the root mean square over the last axes, whose sizes are `normalized_shape`."""
    shape = tuple(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(f"rms_norm: the shape {input.shape} does not end with {shape}")
    if weight is not None and weight.shape != shape:
        raise ValueError(f"rms_norm: the weight has the shape {weight.shape}, not {shape}")
    rows = input.flatten(-len(shape))
    flat_weight = None if weight is None else weight.flatten()
    epsilon = _FLOAT32_EPSILON if eps is None else eps
    return _core.rms_norm(rows, flat_weight, epsilon).view(input.shape)
