"""PyTorch's names and arguments for convolution, pooling and interpolation.

Each operator is written once, and its forms for one, two and three axes differ in a check.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from heddle import _core
from heddle._core import Tensor
from heddle._core.layers import dropout, pad

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "interpolate",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

Sizes = int | Sequence[int]
Sides = int | Sequence[int | None]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Operator = Callable[Concatenate[Tensor, Arguments], Result]


def _listed(sizes: Any, count: int = 1) -> list[Any]:
    if sizes is None:
        return []
    return [sizes] * count if not hasattr(sizes, "__len__") else list(sizes)


def _for_axes(axes: int, operator: Operator[Arguments, Result]) -> Operator[Arguments, Result]:
    """It takes [N, C, ...], and the result takes one sample [C, ...] too."""

    def call(input: Tensor, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if input.dim() == axes + 2:
            return operator(input, *args, **kwargs)
        if input.dim() != axes + 1:
            needed = f"{axes + 1} or {axes + 2} axes"
            raise ValueError(f"{call.__name__}: the shape {input.shape} does not have {needed}")
        result: Any = operator(input.unsqueeze(0), *args, **kwargs)
        return result[0] if isinstance(result, Tensor) else type(result)(*(x[0] for x in result))

    call.__name__ = call.__qualname__ = f"{operator.__name__[1:]}{axes}d"
    call.__dict__["__wrapped__"] = operator
    return call


def _forms(
    operator: Operator[Arguments, Result],
) -> tuple[Operator[Arguments, Result], Operator[Arguments, Result], Operator[Arguments, Result]]:
    return _for_axes(1, operator), _for_axes(2, operator), _for_axes(3, operator)


def _conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    if weight.dim() != input.dim():
        raise ValueError(f"conv: the weight's shape {weight.shape} needs {input.dim()} axes")
    if padding == "valid":
        padding = 0
    elif padding == "same" and set(_listed(stride)) == {1}:
        steps = _listed(dilation) * weight.dim()
        spans = [(taps - 1) * step for taps, step in zip(weight.shape[2:], steps, strict=False)]
        padding = [span // 2 for span in spans]
        if any(span % 2 for span in spans):
            input = pad(input, [width for span in spans[::-1] for width in (0, span % 2)])
    elif isinstance(padding, str):
        raise ValueError("conv: a named padding must be 'valid', or 'same' with a stride of 1")
    geometry = _listed(stride), _listed(padding), _listed(dilation)
    return _core.convolution(input, weight, bias, *geometry, groups)


def _conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    if weight.dim() != input.dim():
        raise ValueError(f"conv: the weight's shape {weight.shape} needs {input.dim()} axes")
    geometry = _listed(stride), _listed(padding), _listed(dilation)
    return _core.convolution(input, weight, bias, *geometry, groups, _listed(output_padding))


def _max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    geometry = _listed(kernel_size), _listed(stride), _listed(padding), _listed(dilation)
    pool = _core.max_pool_with_indices if return_indices else _core.max_pool
    return pool(input, *geometry, ceil_mode)


def _avg_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    geometry = _listed(kernel_size), _listed(stride), _listed(padding)
    return _core.avg_pool(input, *geometry, ceil_mode, count_include_pad, divisor_override)


def _sides(input: Tensor, sizes: Sides) -> list[int]:
    """None keeps a side as it is."""
    given = _listed(sizes, input.dim() - 2)
    if len(given) != input.dim() - 2:
        raise ValueError(f"there are {len(given)} sizes for the shape {input.shape}")
    return [own if size is None else size for size, own in zip(given, input.shape[2:], strict=True)]


def _adaptive_max_pool(input: Tensor, output_size: Sides, return_indices: bool = False) -> Any:
    both = _core.adaptive_max_pool(input, _sides(input, output_size))
    return both if return_indices else both.values


def _adaptive_avg_pool(input: Tensor, output_size: Sides) -> Tensor:
    return _core.adaptive_avg_pool(input, _sides(input, output_size))


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Of whole channels."""
    scales = dropout(input.new_ones(*input.shape[:2], *[1] * (input.dim() - 2)), p, training)
    return input.mul_(scales) if inplace else input * scales


conv1d, conv2d, conv3d = _forms(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = _forms(_conv_transpose)
max_pool1d, max_pool2d, max_pool3d = _forms(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _forms(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _forms(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _forms(_adaptive_avg_pool)
dropout1d, _dropout2d, dropout3d = _forms(_dropout)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Of whole channels. As in PyTorch, three axes are a batch [N, C, L] and not one sample."""
    return (dropout1d if input.dim() == 3 else _dropout2d)(input, p, training, inplace)


# Each has its rule along one axis, and its number of axes.
_SMOOTH_MODES = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
}


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after the first two, to a `size` or by a `scale_factor`."""
    axes = input.dim() - 2
    if antialias:
        raise NotImplementedError("interpolate: there is no antialiasing; use the mode 'area'")
    if mode not in (*_SMOOTH_MODES, "nearest", "nearest-exact", "area"):
        raise NotImplementedError(f"interpolate: there is no mode {mode!r}")
    rule, needed = _SMOOTH_MODES.get(mode, (mode, axes))
    if needed != axes:
        raise ValueError(f"interpolate: {mode} needs {needed + 2} axes, not {input.shape}")
    if align_corners is not None and mode not in _SMOOTH_MODES:
        raise ValueError(f"interpolate: {mode} aligns no corners")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give the size or the scale factor")
    scales = _listed(scale_factor, axes)
    if size is None:
        if len(scales) != axes:
            raise ValueError(f"interpolate: there are {len(scales)} factors for {axes} axes")
        size = [math.floor(own * by) for own, by in zip(input.shape[2:], scales, strict=True)]
    if mode == "area":
        return _adaptive_avg_pool(input, size)
    kept = [] if recompute_scale_factor else scales
    return _core.interpolate(input, _sides(input, size), rule, bool(align_corners), kept)
