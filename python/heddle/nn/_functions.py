"""Modules that only call an operator. Their arguments are PyTorch's, and become attributes."""

from collections.abc import Callable
from typing import Any, ClassVar

from heddle._core import Module, Tensor, functions
from heddle.nn import functional as F

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
    "Flatten",
    "GELU",
    "Identity",
    "L1Loss",
    "LeakyReLU",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "NLLLoss",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Tanh",
    "Unflatten",
    "Upsample",
]

_REQUIRED = object()
# Each of these is a buffer, so that it moves with the module.
_WEIGHTS = ("weight", "pos_weight")


class _Function(Module):
    _call: ClassVar[Callable[..., Any]]
    _defaults: ClassVar[dict[str, Any]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        given = dict(zip(self._defaults, args, strict=False))
        wrong = [name for name in kwargs if name in given or name not in self._defaults]
        settings = self._defaults | given | kwargs
        if wrong or len(args) > len(given) or any(x is _REQUIRED for x in settings.values()):
            taken = ", ".join(self._defaults) or "no arguments"
            raise TypeError(f"{type(self).__name__} takes {taken}")
        for name, value in settings.items():
            if name in _WEIGHTS:
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults}

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        return type(self)._call(*inputs, **named, **self._settings())

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self._settings().items() if k not in _WEIGHTS)


class _Loss(_Function):
    def __init__(self, weight: Tensor | None = None, /, **kwargs: Any) -> None:
        """Only the weight goes by position, as PyTorch has obsolete arguments after it."""
        super().__init__(**({} if weight is None else {"weight": weight}), **kwargs)


class _Dropout(_Function):
    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"training": self.training}


def _module(name: str, call: Callable[..., Any], base: type = _Function, /, **defaults: Any) -> Any:
    return type(name, (base,), {"_call": call, "_defaults": defaults, "__module__": "heddle.nn"})


def _forms(name: str, function: str, base: type = _Function, /, **defaults: Any) -> list[Any]:
    calls = {axes: getattr(F, f"{function}{axes}d") for axes in (1, 2, 3)}
    return [_module(f"{name}{axes}d", call, base, **defaults) for axes, call in calls.items()]


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


Flatten = _module("Flatten", functions.flatten, start_dim=1, end_dim=-1)
Unflatten = _module(
    "Unflatten",
    lambda input, dim, unflattened_size: input.unflatten(dim, unflattened_size),
    dim=_REQUIRED,
    unflattened_size=_REQUIRED,
)

# A result that is not stored fuses better than a write in place, so `inplace` changes nothing.
ReLU = _module("ReLU", lambda input, inplace: F.relu(input), inplace=False)
SiLU = _module("SiLU", lambda input, inplace: F.silu(input), inplace=False)
LeakyReLU = _module(
    "LeakyReLU",
    lambda input, negative_slope, inplace: F.leaky_relu(input, negative_slope),
    negative_slope=0.01,
    inplace=False,
)
GELU = _module("GELU", F.gelu, approximate="none")
Sigmoid = _module("Sigmoid", F.sigmoid)
Tanh = _module("Tanh", F.tanh)
Softplus = _module("Softplus", F.softplus, beta=1.0, threshold=20.0)
Softmax = _module("Softmax", functions.softmax, dim=_REQUIRED)
LogSoftmax = _module("LogSoftmax", functions.log_softmax, dim=_REQUIRED)

Dropout1d, Dropout2d, Dropout3d = _forms("Dropout", "dropout", _Dropout, p=0.5, inplace=False)

_WINDOW = {"kernel_size": _REQUIRED, "stride": None, "padding": 0}
MaxPool1d, MaxPool2d, MaxPool3d = _forms(
    "MaxPool", "max_pool", **_WINDOW, dilation=1, return_indices=False, ceil_mode=False
)
AvgPool1d, AvgPool2d, AvgPool3d = _forms(
    "AvgPool", "avg_pool", **_WINDOW, ceil_mode=False, count_include_pad=True, divisor_override=None
)
AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d = _forms(
    "AdaptiveMaxPool", "adaptive_max_pool", output_size=_REQUIRED, return_indices=False
)
AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d = _forms(
    "AdaptiveAvgPool", "adaptive_avg_pool", output_size=_REQUIRED
)
Upsample = _module(
    "Upsample",
    F.interpolate,
    size=None,
    scale_factor=None,
    mode="nearest",
    align_corners=None,
    recompute_scale_factor=None,
)

_MEAN = {"reduction": "mean"}
_CLASSES = {"weight": None, "ignore_index": -100, **_MEAN}
CrossEntropyLoss = _module(
    "CrossEntropyLoss", F.cross_entropy, _Loss, **_CLASSES, label_smoothing=0.0
)
NLLLoss = _module("NLLLoss", F.nll_loss, _Loss, **_CLASSES)
MSELoss = _module("MSELoss", F.mse_loss, _Loss, **_MEAN)
L1Loss = _module("L1Loss", F.l1_loss, _Loss, **_MEAN)
SmoothL1Loss = _module("SmoothL1Loss", F.smooth_l1_loss, _Loss, **_MEAN, beta=1.0)
BCELoss = _module("BCELoss", F.binary_cross_entropy, _Loss, weight=None, **_MEAN)
BCEWithLogitsLoss = _module(
    "BCEWithLogitsLoss",
    F.binary_cross_entropy_with_logits,
    _Loss,
    weight=None,
    **_MEAN,
    pos_weight=None,
)
