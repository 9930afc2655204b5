"""Tensors from Python's and NumPy's data."""

from typing import Any

import numpy as np

from heddle import _core
from heddle._core import Device, Tensor


def _require_fit(array: np.ndarray, dtype: _core.dtype) -> None:
    """As in `fill_`, an unsigned dtype takes small negative numbers as their complements."""
    if "int" not in dtype.name or array.size == 0:
        return
    end = np.iinfo(dtype.name).max + 1
    for number in (array.min().item(), array.max().item()):
        if not -end - 1 < number < end:
            raise ValueError(f"tensor: {number} does not fit {dtype.name}; give a wider dtype")


def tensor(
    data: Any, *, dtype: _core.dtype | None = None, device: Device | str | None = None
) -> Tensor:
    """Copies a number, nested sequences, an array or a tensor. Python's floats give float32."""
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        source = data if isinstance(data, Tensor) else _core.from_dlpack(data)
        return source.to(device, dtype).clone()
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise TypeError(f"tensor: the data must be real numbers or bools, not {array.dtype}")
    stored = array.dtype.newbyteorder("=")
    if not isinstance(data, np.ndarray | np.generic):
        if dtype is not None:
            _require_fit(array, dtype)
        elif stored == np.float64:
            dtype = _core.dtype.float32
    # Converting here spares a kernel.
    if dtype == _core.dtype.float32:
        stored = np.dtype(np.float32)
    with np.errstate(over="ignore"):
        return _core.copy_array(np.asarray(array, stored, order="C"), dtype, device)


def from_numpy(array: np.ndarray) -> Tensor:
    """A tensor on the memory of a writable array."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}")
    return _core.from_dlpack(array)
