"""The collectives that write into given tensors."""

from collections.abc import Callable, Sequence

from heddle._core import Tensor, functions, is_grad_enabled
from heddle._core import distributed as _dist
from heddle._core.distributed import ReduceOp
from heddle.distributed._groups import ProcessGroup, native_group, rank_within

Group = ProcessGroup | None


class Work:
    """A call that took its inputs' values when it was made. Its outputs change only in `wait`.

    Dropping it waits too.
    """

    def __init__(self, native: _dist.Work, finish: Callable[[], object] | None = None) -> None:
        self._native = native
        self._finish = finish

    def is_completed(self) -> bool:
        """Whether the transfer has ended. It still needs `wait`."""
        return self._native.done()

    def wait(self) -> bool:
        """On NCCL the device's stream waits, and the host does not."""
        self._native.wait()
        finish, self._finish = self._finish, None
        if finish:
            finish()
        return True

    def __del__(self) -> None:
        # A failure is left to the job's next call, if only to its end.
        if self._native.succeeds_unattended():
            self.wait()


def _result(
    native: _dist.Work, async_op: bool, finish: Callable[[], object] | None = None
) -> Work | None:
    if async_op:
        return Work(native, finish)
    if finish:
        finish()
    return None


def _parts(
    operation: str, given: Sequence[Tensor] | None, like: Tensor, native: _dist.Group
) -> list[Tensor]:
    parts = list(given or ())
    forms = [(tuple(part.shape), part.dtype) for part in parts]
    if forms != [(tuple(like.shape), like.dtype)] * native.size():
        raise ValueError(
            f"{operation}: the list must have {native.size()} tensors of {tuple(like.shape)} and "
            f"{like.dtype}, but has {forms}"
        )
    return parts


def _stacked_like(part: Tensor, native: _dist.Group) -> Tensor:
    return part.new_empty((native.size(), *part.shape))


def _spreader(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> Callable[[], object]:
    if is_grad_enabled() and any(target.requires_grad for target in targets):
        raise ValueError(
            "distributed: an output requires a gradient, which would not pass between ranks; "
            "detach it, or use the differentiable form"
        )
    pairs = [(target.detach(), source) for target, source in zip(targets, sources, strict=True)]
    return lambda: [target.copy_(source) for target, source in pairs]


def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    native = native_group(group)
    return _result(native.broadcast(tensor, rank_within(native, src), async_op), async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    return _result(native_group(group).all_reduce(tensor, op, async_op), async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Only the tensor of `dst` changes."""
    native = native_group(group)
    return _result(native.reduce(tensor, rank_within(native, dst), op, async_op), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """The output has the inputs stacked, or joined on the first axis."""
    return _result(native_group(group).all_gather(output_tensor, input_tensor, async_op), async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    native = native_group(group)
    whole = _stacked_like(tensor, native)
    spread = _spreader(_parts("all_gather", tensor_list, tensor, native), whole.unbind())
    return _result(native.all_gather(whole, tensor, async_op), async_op, spread)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """The input has a part for each rank, stacked or joined on the first axis."""
    return _result(native_group(group).reduce_scatter(output, input, op, async_op), async_op)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    whole = functions.stack(_parts("reduce_scatter", input_list, output, native_group(group)))
    return reduce_scatter_tensor(output, whole, op, group, async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Only `dst` needs the list."""
    native = native_group(group)
    root = rank_within(native, dst)
    if native.rank() != root:
        return _result(native.gather(tensor, tensor, root, async_op), async_op)
    whole = _stacked_like(tensor, native)
    spread = _spreader(_parts("gather", gather_list, tensor, native), whole.unbind())
    return _result(native.gather(whole, tensor, root, async_op), async_op, spread)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Only `src` needs the list."""
    native = native_group(group)
    root = rank_within(native, src)
    whole = tensor
    if native.rank() == root:
        whole = functions.stack(_parts("scatter", scatter_list, tensor, native))
    return _result(native.scatter(tensor, whole, root, async_op), async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """The sizes are along the first axis, and equal where they are left out."""
    sizes = list(output_split_sizes or ()), list(input_split_sizes or ())
    return _result(native_group(group).all_to_all(output, input, *sizes, async_op), async_op)


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """The tensors may differ in their first size."""
    native = native_group(group)
    outputs, inputs = list(output_tensor_list), list(input_tensor_list)
    rows = [own if own.dim() > 0 else own.unsqueeze(0) for own in outputs + inputs]
    forms = {(tuple(own.shape[1:]), own.dtype) for own in rows}
    if not len(outputs) == len(inputs) == native.size() or len(forms) > 1:
        raise ValueError(
            f"all_to_all: each list must have {native.size()} tensors, which differ only in their "
            "first size"
        )
    targets, sources = rows[: len(outputs)], rows[len(outputs) :]
    received, sent = ([own.shape[0] for own in side] for side in (targets, sources))
    whole = targets[0].new_empty((sum(received), *targets[0].shape[1:]))
    spread = _spreader(targets, whole.split(received))
    work = native.all_to_all(whole, functions.cat(sources), received, sent, async_op)
    return _result(work, async_op, spread)


def send(tensor: Tensor, dst: int, group: Group = None) -> None:
    native = native_group(group)
    native.send(tensor, rank_within(native, dst), False)


def recv(tensor: Tensor, src: int, group: Group = None) -> int:
    native = native_group(group)
    native.recv(tensor, rank_within(native, src), False)
    return src


def isend(tensor: Tensor, dst: int, group: Group = None) -> Work:
    """A group's calls run in order, so ranks that send to each other at once need `send_recv`."""
    native = native_group(group)
    return Work(native.send(tensor, rank_within(native, dst), True))


def irecv(tensor: Tensor, src: int, group: Group = None) -> Work:
    native = native_group(group)
    return Work(native.recv(tensor, rank_within(native, src), True))


def send_recv(
    sent: Tensor, dst: int, received: Tensor, src: int, group: Group = None, async_op: bool = False
) -> Work | None:
    """Both at once, as around a ring."""
    native = native_group(group)
    to, of = rank_within(native, dst), rank_within(native, src)
    return _result(native.send_recv(sent, to, received, of, async_op), async_op)


def barrier(group: Group = None, async_op: bool = False) -> Work | None:
    return _result(native_group(group).barrier(async_op), async_op)
