"""Sparse matrices. `include/heddle/tensor/sparse.h` gives the contracts.

The factories take tensors, arrays or lists. Where `size` is left out, it is the least that holds
the indices, which count from `base`.
"""

from collections.abc import Sequence
from typing import Any

from heddle import _core
from heddle._arrays import as_tensor
from heddle._core import Device, SparseTensor, Tensor, layout
from heddle._core.sparse import *  # noqa: F403

_Size = Sequence[int] | None


def _indices(data: Any) -> Tensor:
    indices = as_tensor(data)
    return indices.long() if indices.numel() == 0 else indices


def _least_size(form: layout, offsets: Tensor | None, indices: Tensor, base: int) -> list[int]:
    def reach(numbers: Tensor) -> int:
        return max(int(numbers.max()) + 1 - base, 0) if numbers.numel() else 0

    if form == layout.sparse_coo:
        return [reach(row) for row in indices.unbind()]
    sizes = [len(indices) if offsets is None else len(offsets) - 1, reach(indices)]
    return sizes[::-1] if form == layout.sparse_csc else sizes


def _make(
    form: layout,
    arrays: tuple[Any, Any, Any],
    size: _Size,
    dtype: _core.dtype | None,
    device: Device | str | None,
    requires_grad: bool,
    base: int,
) -> SparseTensor:
    offsets = None if arrays[0] is None else _indices(arrays[0])
    indices, values = _indices(arrays[1]), as_tensor(arrays[2], dtype, device)
    if requires_grad and not values.requires_grad:
        values = values.detach().requires_grad_()
    if size is None:
        block = values.shape[1:] if form == layout.sparse_bsr and values.dim() == 3 else (1, 1)
        least = _least_size(form, offsets, indices, base)
        size = [count * side for count, side in zip(least, block)] + least[2:]  # noqa: B905
    return SparseTensor(size, form, offsets, indices, values, base)


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: _Size = None,
    *,
    dtype: _core.dtype | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
    base: int = 0,
) -> SparseTensor:
    arrays = crow_indices, col_indices, values
    return _make(layout.sparse_csr, arrays, size, dtype, device, requires_grad, base)


def sparse_csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: _Size = None,
    *,
    dtype: _core.dtype | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
    base: int = 0,
) -> SparseTensor:
    arrays = ccol_indices, row_indices, values
    return _make(layout.sparse_csc, arrays, size, dtype, device, requires_grad, base)


def sparse_bsr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: _Size = None,
    *,
    dtype: _core.dtype | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
    base: int = 0,
) -> SparseTensor:
    """`values` is [blocks, R, C]."""
    arrays = crow_indices, col_indices, values
    return _make(layout.sparse_bsr, arrays, size, dtype, device, requires_grad, base)


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: _Size = None,
    *,
    dtype: _core.dtype | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
    base: int = 0,
) -> SparseTensor:
    """`indices` is [2, entries]."""
    arrays = None, indices, values
    return _make(layout.sparse_coo, arrays, size, dtype, device, requires_grad, base)


def sparse_ell_tensor(
    col_indices: Any,
    values: Any,
    size: _Size = None,
    *,
    dtype: _core.dtype | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
    base: int = 0,
) -> SparseTensor:
    """Both arrays are [rows, width], and an index of -1 marks an unused place."""
    arrays = None, col_indices, values
    return _make(layout.sparse_ell, arrays, size, dtype, device, requires_grad, base)
