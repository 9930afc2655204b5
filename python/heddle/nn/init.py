"""Initialisers. Each fills a tensor off the tape, and gives it back."""

import math

from heddle._core import Generator, Tensor, functions, init
from heddle._core.init import constant_ as constant_
from heddle._core.init import normal_ as normal_
from heddle._core.init import orthogonal_ as orthogonal_
from heddle._core.init import trunc_normal_ as trunc_normal_
from heddle._core.init import uniform_ as uniform_
from heddle._core.init import xavier_normal_ as xavier_normal_
from heddle._core.init import xavier_uniform_ as xavier_uniform_

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = [f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)]
_GAINS = dict.fromkeys(["linear", "sigmoid", *_LINEAR], 1.0)
_GAINS |= {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: there is no nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.dim() != 2:
        raise ValueError(f"eye_: the shape {tensor.shape} is not that of a matrix")
    tensor.detach().copy_(functions.eye(*tensor.shape, device=tensor.device))
    return tensor


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return init.kaiming_uniform_(tensor, calculate_gain(nonlinearity, a), mode, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    return init.kaiming_normal_(tensor, calculate_gain(nonlinearity, a), mode, generator)
