"""PyTorch's names and arguments for the convolutions."""

from typing import ClassVar

from heddle import _core
from heddle._core import Device
from heddle.nn._images import Sizes, _listed

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
]


class _Conv(_core.Convolution):
    _axes: ClassVar[int]
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device | str | None = None,
        dtype: _core.dtype | None = None,
        *,
        output_padding: Sizes = 0,
    ) -> None:
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"Conv: a named padding is 'same' or 'valid', not {padding!r}")
        widths = 0 if isinstance(padding, str) else padding
        kernel, strides, zeros, steps, extra = (
            tuple(_listed(sizes, self._axes))
            for sizes in (kernel_size, stride, widths, dilation, output_padding)
        )
        settings = {
            "in_channels": in_channels,
            "out_channels": out_channels,
            "kernel_size": kernel,
            "stride": strides,
            "padding": padding if isinstance(padding, str) else zeros,
            "dilation": steps,
            "groups": groups,
            "padding_mode": padding_mode,
            "output_padding": extra,
        }
        # A subclass's `reset_parameters` may look at them.
        self.__dict__["_settings"] = settings
        super().__init__(
            self._axes, self._transposed, in_channels, out_channels, kernel, strides, zeros, steps,
            groups, bias, padding_mode, padding == "same", extra, device, dtype,
        )  # fmt: skip

    def extra_repr(self) -> str:
        return "{in_channels}, {out_channels}, kernel_size={kernel_size}, stride={stride}".format(
            **self._settings
        )


def _setting(name: str) -> property:
    """It cannot be assigned, as the convolution would not follow."""
    return property(lambda self: self._settings[name])


for _name in ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation"):
    setattr(_Conv, _name, _setting(_name))
for _name in ("groups", "padding_mode", "output_padding"):
    setattr(_Conv, _name, _setting(_name))


class _ConvTranspose(_Conv):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device | str | None = None,
        dtype: _core.dtype | None = None,
    ) -> None:
        super().__init__(
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            *(padding_mode, device, dtype),
            output_padding=output_padding,
        )


class Conv1d(_Conv):
    _axes = 1


class Conv2d(_Conv):
    _axes = 2


class Conv3d(_Conv):
    _axes = 3


class ConvTranspose1d(_ConvTranspose):
    _axes = 1


class ConvTranspose2d(_ConvTranspose):
    _axes = 2


class ConvTranspose3d(_ConvTranspose):
    _axes = 3
