"""Neural-network operators. The headers in `include/heddle/tensor/` give their contracts."""

from collections.abc import Sequence

from heddle import _core
from heddle._core import ExpertDispatch as ExpertDispatch
from heddle._core import StreamMixing as StreamMixing
from heddle._core import Tensor
from heddle._core.layers import *  # noqa: F403
from heddle.nn._images import *  # noqa: F403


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
    usual = 2.0**-52 if input.dtype == _core.dtype.float64 else 2.0**-23
    epsilon = usual if eps is None else eps
    return _core.rms_norm(rows, flat_weight, epsilon).view(input.shape)
