"""Collectives that give new tensors and have gradients, as in `heddle/dist/differentiable.h`.

A gradient is that of the sum of all the ranks' losses.
"""

from collections.abc import Sequence

from heddle._core import Tensor
from heddle._core import distributed as _dist
from heddle._core.distributed import ReduceOp
from heddle.distributed._groups import ProcessGroup, native_group, rank_within

__all__ = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "all_to_all_uneven",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send_recv",
]


def broadcast(tensor: Tensor, src: int, *, group: ProcessGroup | None = None) -> Tensor:
    native = native_group(group)
    return _dist.broadcast(tensor, native, rank_within(native, src))


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, *, group: ProcessGroup | None = None
) -> Tensor:
    return _dist.all_reduce(tensor, native_group(group), op)


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, *, group: ProcessGroup | None = None
) -> Tensor:
    """The other ranks get zeros."""
    native = native_group(group)
    return _dist.reduce(tensor, native, rank_within(native, dst), op)


def all_gather(tensor: Tensor, dim: int = 0, *, group: ProcessGroup | None = None) -> Tensor:
    """Every rank's tensor, joined along `dim`."""
    return _dist.all_gather(tensor, native_group(group), dim)


def reduce_scatter(
    tensor: Tensor, dim: int = 0, op: ReduceOp = ReduceOp.SUM, *, group: ProcessGroup | None = None
) -> Tensor:
    """This rank's equal share along `dim` of what `all_reduce` gives."""
    return _dist.reduce_scatter(tensor, native_group(group), dim, op)


def gather(tensor: Tensor, dst: int, dim: int = 0, *, group: ProcessGroup | None = None) -> Tensor:
    """The other ranks get a tensor whose size along `dim` is 0."""
    native = native_group(group)
    return _dist.gather(tensor, native, rank_within(native, dst), dim)


def scatter(tensor: Tensor, src: int, dim: int = 0, *, group: ProcessGroup | None = None) -> Tensor:
    """This rank's equal share along `dim` of the tensor of `src`, whose shape the others' have."""
    native = native_group(group)
    return _dist.scatter(tensor, native, rank_within(native, src), dim)


def all_to_all(
    tensor: Tensor, split_dim: int = 0, concat_dim: int = 0, *, group: ProcessGroup | None = None
) -> Tensor:
    """Deals out equal shares along `split_dim`, and joins those that come along `concat_dim`."""
    return _dist.all_to_all(tensor, native_group(group), split_dim, concat_dim)


def all_to_all_uneven(
    tensor: Tensor,
    output_split_sizes: Sequence[int],
    input_split_sizes: Sequence[int],
    dim: int = 0,
    *,
    group: ProcessGroup | None = None,
) -> Tensor:
    """The same along one axis, with the size that comes from each rank and that goes to it."""
    sizes = list(output_split_sizes), list(input_split_sizes)
    return _dist.all_to_all_uneven(tensor, native_group(group), *sizes, dim)


def send_recv(
    tensor: Tensor, dst: int | None, src: int | None, *, group: ProcessGroup | None = None
) -> Tensor:
    """Sends the tensor, and gives one like it from `src`, or zeros without one."""
    native = native_group(group)
    to, of = (None if rank is None else rank_within(native, rank) for rank in (dst, src))
    return _dist.send_recv(tensor, native, to, of)
