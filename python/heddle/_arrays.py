"""Tensors from Python's and NumPy's data."""

from typing import Any

import numpy as np

from heddle import _core
from heddle._core import Device, Tensor
from heddle._core.functions import from_dlpack, stack

# What Python's own numbers become.
_NARROWED = {"float64": _core.dtype.float32, "complex128": _core.dtype.complex64}
_WIDE_NUMPYS = (np.ndarray, np.float64, np.complex128)


def _extremes(array: np.ndarray) -> list[int]:
    return [array.min().item(), array.max().item()] if array.size else []


def _require_fit(array: np.ndarray, dtype: _core.dtype) -> None:
    """As in `fill_`, an unsigned dtype takes small negative numbers as their complements."""
    end = np.iinfo(dtype.name).max + 1
    for number in array.flat if array.dtype.kind == "O" else _extremes(array):
        if not -end - 1 < number < end:
            raise ValueError(f"tensor: {number} does not fit {dtype.name}; give a wider dtype")


def _leaf_types(data: Any) -> set[type]:
    """Of what nested lists and tuples hold."""
    if not isinstance(data, list | tuple):
        return {type(data)}
    kinds = set(map(type, data))
    if not any(issubclass(kind, list | tuple) for kind in kinds):
        return kinds
    return set().union(*map(_leaf_types, data))


def _stacked(items: Any, dtype: _core.dtype | None, device: Device | str | None) -> Tensor:
    parts = [_copy(item, dtype, device) for item in items]
    place = next((part.device for part in parts if part.device.type != "cpu"), None)
    return stack([part.to(place) for part in parts])


def _from_numbers(data: Any, kinds: set[type], dtype: _core.dtype | None) -> np.ndarray:
    """Straight to an integer dtype, where NumPy would go through float64."""
    array = np.asarray(data)
    if dtype is None and kinds and kinds <= {int, bool} and array.dtype.kind in "ufO":
        dtype = _core.dtype.int64
    if dtype is None or "int" not in dtype.name or array.dtype.kind not in "biufO":
        return array
    if array.dtype.kind in "fO":
        array = np.asarray(data, dtype=object)
    _require_fit(array, dtype)
    if array.dtype.kind != "O":
        return array
    wrapped = [int(number) % 2**64 for number in array.flat]
    return np.array(wrapped, np.uint64).reshape(array.shape).astype(dtype.name)


def _copy(data: Any, dtype: _core.dtype | None, device: Device | str | None) -> Tensor:
    if not isinstance(dtype, _core.dtype | None):
        raise TypeError(f"tensor: the dtype is {dtype!r}; give one such as heddle.float32")
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        source = data.detach() if hasattr(data, "detach") else data
        for name in ("resolve_conj", "resolve_neg"):
            source = getattr(source, name)() if hasattr(source, name) else source
        source = source if isinstance(source, Tensor) else from_dlpack(source)
        return source.to(device, dtype, copy=True)
    kinds = _leaf_types(data)
    if any(issubclass(kind, Tensor) for kind in kinds):
        return _stacked(data, dtype, device)
    is_numpys = any(issubclass(kind, np.ndarray | np.generic) for kind in kinds)
    array = np.asarray(data) if is_numpys else _from_numbers(data, kinds, dtype)
    if array.dtype.kind not in "biufc" or array.real.itemsize > 8:
        raise TypeError(f"tensor: the data must be numbers or bools, not {array.dtype}")
    if dtype is not None and array.dtype.kind == "c" and not dtype.is_complex:
        raise TypeError(f"tensor: complex numbers do not fit {dtype.name}")
    stored = array.dtype.newbyteorder("=")
    if dtype is None and not any(issubclass(kind, _WIDE_NUMPYS) for kind in kinds):
        dtype = _NARROWED.get(stored.name)
    # Converting here spares a kernel.
    if dtype is not None and dtype in _NARROWED.values():
        stored = np.dtype(dtype.name)
    with np.errstate(over="ignore"):
        return _core.copy_array(np.asarray(array, stored, order="C"), dtype, device)


def tensor(
    data: Any,
    *,
    dtype: _core.dtype | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Copies a number, nested sequences, an array or a tensor into a new leaf."""
    return _copy(data, dtype, device).requires_grad_(requires_grad)


def as_tensor(
    data: Any, dtype: _core.dtype | None = None, device: Device | str | None = None
) -> Tensor:
    """As `tensor`, but with no copy of a tensor or an array that can be used as it is."""
    if isinstance(data, np.ndarray) and data.flags.writeable and data.dtype.isnative:
        is_usable = data.flags.aligned and min(data.strides, default=0) >= 0
        data = from_numpy(data) if is_usable else data
    return data.to(device, dtype) if isinstance(data, Tensor) else _copy(data, dtype, device)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def from_numpy(array: np.ndarray) -> Tensor:
    """A tensor on the memory of a writable array."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}")
    return from_dlpack(array)
