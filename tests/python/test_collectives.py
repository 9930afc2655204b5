"""Each collective between real processes, against NumPy; and their gradients, against PyTorch."""

import os
import time

import numpy as np
import pytest
from ranks import counts_for, on_device, outcomes, results

import heddle
from heddle import distributed as dist
from heddle.distributed import ReduceOp
from heddle.distributed import functional as across
from heddle.utils.checkpoint import checkpoint

REDUCTIONS = {"SUM": np.sum, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max, "AVG": np.mean}
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def values(rank, *shape):
    """Small whole numbers, whose sums are exact in every dtype."""
    return np.random.RandomState(rank).randint(-4, 5, shape).astype("f")


def of_all(*shape):
    return np.stack([values(rank, *shape) for rank in range(dist.get_world_size())])


def blank(*shape):
    return heddle.full(shape, 99.0, device=dist.get_device())


def check(tensor, expected):
    np.testing.assert_array_equal(tensor.cpu().numpy(), expected)


def every_collective(rank, rows, async_op):
    size = dist.get_world_size()
    last, whole, mine = size - 1, of_all(rows, 3), values(rank, rows, 3)

    def call(collective, *arguments):
        work = collective(*arguments, async_op=async_op)
        assert work.wait() if async_op else work is None

    call(dist.broadcast, x := on_device(mine), last)
    check(x, whole[last])
    call(dist.all_reduce, x := on_device(mine))
    check(x, whole.sum(0))
    call(dist.reduce, x := on_device(mine), last)
    check(x, whole.sum(0) if rank == last else mine)
    for shape in ((size, rows, 3), (size * rows, 3)):
        call(dist.all_gather_into_tensor, x := blank(*shape), on_device(mine))
        check(x, whole.reshape(shape))
        call(dist.reduce_scatter_tensor, x := blank(rows, 3), on_device(values(rank, *shape)))
        check(x, of_all(size, rows, 3).sum(0)[rank])
    call(dist.all_gather, parts := [blank(rows, 3) for _ in whole], on_device(mine))
    check(heddle.stack(parts), whole)
    call(dist.reduce_scatter, x := blank(rows, 3), [on_device(own) for own in whole])
    check(x, size * mine)
    parts = [blank(rows, 3) for _ in whole] if rank == last else None
    call(dist.gather, on_device(mine), parts, last)
    if parts:
        check(heddle.stack(parts), whole)
    call(dist.scatter, x := blank(rows, 3), parts, last)
    check(x, mine)
    call(dist.all_to_all_single, x := blank(size, rows), on_device(values(rank, size, rows)))
    check(x, of_all(size, rows)[:, rank])
    # Rank a sends rank b as many rows as a * b, so rank 0 has none at all.
    sent = [on_device(values(10 * rank + other, rank * other, 2)) for other in range(size)]
    call(dist.all_to_all, parts := [blank(rank * other, 2) for other in range(size)], sent)
    for other, part in enumerate(parts):
        check(part, values(10 * other + rank, rank * other, 2))
    call(dist.send_recv, on_device(mine), (rank + 1) % size, x := blank(rows, 3), (rank - 1) % size)
    check(x, whole[rank - 1])
    if size > 1 and rank == 0:
        dist.isend(on_device(mine), last).wait() if async_op else dist.send(on_device(mine), last)
    elif size > 1 and rank == last:
        x = blank(rows, 3)
        dist.irecv(x, 0).wait() if async_op else dist.recv(x, 0)
        check(x, whole[0])
    call(dist.barrier)


def every_size(rank, largest):
    for rows in (0, 1, 7, largest):
        for async_op in (False, True):
            every_collective(rank, rows, async_op)
    return dist.get_backend()


def test_every_collective(device):
    for count in (1, *counts_for(device), *([4] if device == "cpu" else [])):
        largest = 20 if device.startswith("check") else 200_003
        backends = results(count, every_size, largest, device=device)
        assert set(backends) == {"nccl" if device.startswith("cuda") else "gloo"}


def test_a_gpu_can_go_through_the_host(gpu):
    assert results(3, every_size, 1000, device=gpu, backend="gloo") == ["gloo"] * 3


def on_host_and_gpu(rank):
    for device in ("cpu", dist.get_device(), "cpu"):
        dist.all_reduce(x := heddle.tensor(values(rank, 5), device=device))
        check(x, of_all(5).sum(0))


def test_a_group_on_nccl_takes_host_tensors_too(gpu):
    results(2, on_host_and_gpu, device=gpu, check=True)


def reductions(rank, names):
    size = dist.get_world_size()
    for name in names:
        dtype = getattr(heddle, name)
        whole = of_all(size, 5)
        whole = whole > 0 if name == "bool" else abs(whole) if name[0] == "u" else whole
        for op, oracle in REDUCTIONS.items():
            x = on_device(whole[rank]).to(dtype)
            if op == "AVG" and not dtype.is_floating_point:
                with pytest.raises(ValueError, match="there is no mean of"):
                    dist.all_reduce(x, ReduceOp.AVG)
                continue
            expected = heddle.tensor(oracle(whole.astype("f"), 0)).to(dtype).float().numpy()
            part, rooted = x[0].clone(), x.clone()
            dist.reduce_scatter_tensor(part, x, ReduceOp[op])
            dist.reduce(rooted, 0, ReduceOp[op])
            dist.all_reduce(x, ReduceOp[op])
            assert x.dtype == dtype
            check(x.float(), expected)
            check(part.float(), expected[rank])
            check(rooted.float(), expected if rank == 0 else whole[rank])


def test_every_reduction_of_every_dtype(device):
    names = ["float32", "bfloat16", "int32", "bool"]
    if device == "cpu" or device.startswith("cuda"):
        names += ["float16", "float64", "float8_e4m3fn", *INTEGERS]
    results(counts_for(device)[-1], reductions, names, device=device)


def awkward_values(rank):
    nan, inf = np.nan, np.inf
    rows = np.array([[nan, 1, -inf, -2, 1e-30, -nan], [1, nan, inf, -3, -1e-30, 5]], "f")
    for op in ("MIN", "MAX"):
        for dtype in (heddle.float32, heddle.float64):
            dist.all_reduce(x := on_device(rows[rank]).to(dtype), ReduceOp[op])
            check(x, REDUCTIONS[op](rows, 0))
    dist.all_reduce(x := on_device([60000.0]).half(), ReduceOp.AVG)
    assert x.item() == 60000
    dist.all_reduce(x := on_device(2**62 + rank), ReduceOp.MAX)
    assert x.item() == 2**62 + 1
    dist.all_reduce(x := on_device(np.array([rank + 2j], "F")))
    check(x, [1 + 4j])
    with pytest.raises(ValueError, match="there is no max of complex64"):
        dist.all_reduce(x, ReduceOp.MAX)


def test_a_nan_wins_and_nothing_overflows_on_the_way(device):
    if device.startswith("webgpu"):
        pytest.skip("WGSL may assume that there are no NaNs")
    results(2, awkward_values, device=device)


def views_and_order(rank):
    size, total = dist.get_world_size(), of_all(4, 6).sum(0)
    x = on_device(values(rank, 4, 6))
    dist.all_reduce(x.t()[::2])
    check(x, np.where(np.arange(6) % 2 == 0, total, values(rank, 4, 6)))
    # A part that lies in its whole.
    x = on_device(values(rank, size, 3))
    dist.all_gather_into_tensor(x, x[rank])
    check(x, [of_all(size, 3)[other, other] for other in range(size)])

    # Queued calls see the values of their own moment, before and after.
    x = on_device(values(rank, 4, 6)) * 2
    before = x + 1
    dist.all_reduce(x)
    after = x + 1
    work = dist.all_reduce(x, async_op=True)
    x.zero_()
    check(x, 0 * total)
    while not work.is_completed():
        time.sleep(0.001)
    work.wait()
    check(before, 2 * values(rank, 4, 6) + 1)
    check(after, 2 * total + 1)
    check(x, 2 * size * total)
    dist.all_reduce(x := on_device([1.0]), async_op=True)  # Dropping it waits.
    assert x.item() == size

    weight = on_device([1.0], requires_grad=True)
    loss = (weight * x).sum()
    dist.all_reduce(x)
    with pytest.raises(RuntimeError, match="in place|in-place|overwritten"):
        loss.backward()


def test_views_and_the_order_of_work(device):
    results(2, views_and_order, device=device)


def behind_slow_work(rank):
    a = heddle.eye(4096, device=dist.get_device())
    for _ in range(3):
        x = a * (rank + 1)
        for _ in range(10 * (rank + 1)):
            x = x @ a
        dist.all_reduce(x)
        assert (x @ a).sum().item() == 3 * 4096


def test_nccl_is_ordered_with_slow_kernels(gpu):
    results(2, behind_slow_work, device=gpu)


def subgroups(rank):
    size = dist.get_world_size()
    ends, alone, everyone = dist.new_group([size - 1, 0]), dist.new_group([1]), dist.new_group()
    x = on_device([rank + 1.0])
    assert ends.size() == 2 and dist.get_process_group_ranks(ends) == [0, size - 1]
    if rank in (0, size - 1):
        assert dist.get_rank(ends) == min(rank, 1)
        dist.all_reduce(x, group=ends)
        assert x.item() == size + 1
        dist.broadcast(x.fill_(rank), size - 1, ends)
        assert x.item() == size - 1
    else:
        assert dist.get_rank(ends) == -1
        with pytest.raises(ValueError, match="not among the ranks"):
            dist.all_reduce(x, group=ends)
    if rank == 1:
        dist.all_reduce(x.fill_(5), group=alone)
        assert x.item() == 5
    # Groups are independent, so their calls may start in either order.
    first, second = on_device([1.0]), on_device([2.0])
    calls = [(first, everyone), (second, None)][
        :: 1 if rank or dist.get_backend() == "nccl" else -1
    ]
    for work in [dist.all_reduce(own, group=group, async_op=True) for own, group in calls]:
        work.wait()
    assert (first.item(), second.item()) == (size, 2 * size)


def test_subgroups(device):
    results(counts_for(device)[-1], subgroups, device=device)


def misuses(rank):
    x = heddle.ones(4, 2)
    for call, message in [
        (lambda: dist.broadcast(x, 2), "no rank 2"),
        (lambda: dist.all_gather_into_tensor(x, x), r"\[4, 2\] is not 2 parts of \[4, 2\]"),
        (lambda: dist.all_gather_into_tensor(x, x[:2].int()), "hold f32 and i32"),
        (lambda: dist.all_gather([x], x), "must have 2 tensors"),
        (lambda: dist.all_to_all_single(x, x, [1, 2], [2, 2]), "does not divide the output's 4"),
        (lambda: dist.all_to_all_single(x, x, [1, 3], [2, 2]), "sends itself 2 rows"),
        (lambda: dist.all_to_all_single(x[:3], x[:3]), "not 2 equal shares"),
        (lambda: dist.send(x, rank), "to itself"),
        (lambda: dist.all_reduce(x[:1].expand(3, 2)), "all_reduce: "),
        (lambda: dist.all_reduce(heddle.ones(2, requires_grad=True)), "requires a gradient"),
        (lambda: dist.all_gather([x.clone().requires_grad_(), x], x), "requires a gradient"),
        (lambda: across.reduce_scatter(x[:3]), "3 is not 2 equal shares"),
        (lambda: dist.new_group([0, 0]), "different ranks"),
        (lambda: heddle.Graph.capture(x.device.stream(), lambda: dist.all_reduce(x)), "capture"),
        (dist.init_process_group, "it has been called"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except ValueError as error:
            dist.destroy_process_group()
            os._exit(0 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    dist.all_reduce(x)
    check(x, np.full((4, 2), 2))
    world = dist.group.WORLD
    dist.destroy_process_group()
    with pytest.raises(ValueError, match="has been closed"):
        dist.barrier(world)
    with pytest.raises(ValueError, match="call init_process_group"):
        dist.barrier()


def test_a_misuse_sends_nothing():
    results(2, misuses)


def uneven(a, b):
    """What rank a sends rank b, of the six that it has."""
    return [[1, 5, 0], [6, 0, 0], [2, 1, 3]][a][b]


def differentiable_forms(size, torch=None):
    """Ours on one rank, and PyTorch's on a list of all ranks' tensors."""

    def shares(rank):
        return [uneven(rank, other) for other in range(size)]

    last = size - 1
    return {
        "broadcast": (lambda x, r: across.broadcast(x, last), lambda xs, r: xs[last]),
        "sum": (lambda x, r: across.all_reduce(x), lambda xs, r: sum(xs)),
        "mean": (lambda x, r: across.all_reduce(x, ReduceOp.AVG), lambda xs, r: sum(xs) / size),
        "max": (
            lambda x, r: across.all_reduce(x, ReduceOp.MAX),
            lambda xs, r: torch.stack(xs).amax(0),
        ),
        "reduce": (lambda x, r: across.reduce(x, last), lambda xs, r: sum(xs) * (r == last)),
        "reduce_min": (
            lambda x, r: across.reduce(x, 0, ReduceOp.MIN),
            lambda xs, r: torch.stack(xs).amin(0) * (r == 0),
        ),
        "all_gather": (lambda x, r: across.all_gather(x, -1), lambda xs, r: torch.cat(xs, -1)),
        "reduce_scatter": (
            lambda x, r: across.reduce_scatter(x, 1, ReduceOp.AVG),
            lambda xs, r: (sum(xs) / size).chunk(size, 1)[r],
        ),
        "scatter_max": (
            lambda x, r: across.reduce_scatter(x, -2, ReduceOp.MAX),
            lambda xs, r: torch.stack(xs).amax(0).chunk(size, 1)[r],
        ),
        "gather": (
            lambda x, r: across.gather(x, last, 1),
            lambda xs, r: torch.cat(xs, 1)[:, : None if r == last else 0],
        ),
        "scatter": (
            lambda x, r: across.scatter(x, last, 1),
            lambda xs, r: xs[last].chunk(size, 1)[r],
        ),
        "all_to_all": (
            lambda x, r: across.all_to_all(x, 1, 2),
            lambda xs, r: torch.cat([x.chunk(size, 1)[r] for x in xs], 2),
        ),
        "all_to_all_back": (
            lambda x, r: across.all_to_all(x, 1, 0),
            lambda xs, r: torch.cat([x.chunk(size, 1)[r] for x in xs], 0),
        ),
        "uneven": (
            lambda x, r: across.all_to_all_uneven(
                x, [uneven(other, r) for other in range(size)], shares(r), 1
            ),
            lambda xs, r: torch.cat([x.split(shares(a), 1)[r] for a, x in enumerate(xs)], 1),
        ),
        "ring": (
            lambda x, r: across.send_recv(x, (r + 1) % size, (r - 1) % size),
            lambda xs, r: xs[r - 1],
        ),
        "line": (
            lambda x, r: across.send_recv(x, r + 1 if r < last else None, r - 1 if r else None),
            lambda xs, r: xs[r - 1] * (r > 0),
        ),
    }


def derivatives(rank):
    found = {}
    for name, (form, _) in differentiable_forms(dist.get_world_size()).items():
        x = on_device(values(rank, 2, 6, 3), requires_grad=True)
        y = form(x * x, rank)
        loss = (y * y * on_device(values(9 + rank, *y.shape))).sum()
        (first,) = heddle.autograd.grad(loss, x, create_graph=True)
        (second,) = heddle.autograd.grad((first * x).sum(), x)
        found[name] = [own.detach().cpu().numpy() for own in (y, first, second)]
    return found


def test_differentiable_forms_follow_pytorch(device):
    import torch

    for size in counts_for(device):
        found = results(size, derivatives, device=device)
        for name, (_, form) in differentiable_forms(size, torch).items():
            xs = [torch.tensor(values(rank, 2, 6, 3), requires_grad=True) for rank in range(size)]
            ys = [form([x * x for x in xs], rank) for rank in range(size)]
            loss = sum(
                (y * y * torch.tensor(values(9 + rank, *y.shape))).sum()
                for rank, y in enumerate(ys)
            )
            firsts = torch.autograd.grad(loss, xs, create_graph=True, materialize_grads=True)
            again = sum((first * x).sum() for first, x in zip(firsts, xs, strict=True))
            seconds = torch.autograd.grad(again, xs, materialize_grads=True)
            for rank in range(size):
                for ours, all_ranks in zip(found[rank][name], (ys, firsts, seconds), strict=True):
                    expected = all_ranks[rank].detach().numpy()
                    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-3, err_msg=name)


def recomputed(rank, recomputes):
    """Where one rank recomputes and another does not, any repeated call would be a mismatch."""
    runs = []

    def maybe(function, x):
        return checkpoint(function, x) if rank in recomputes else function(x)

    def inner(x):
        dist.all_reduce(scale := x.detach().abs().sum(), async_op=True).wait()
        dist.barrier()
        return across.all_gather(x.sin(), 1).tanh() / scale

    def outer(x):
        runs.append(1)
        y = across.all_reduce(maybe(inner, x).exp()).mul_(0.5).cos()
        (slope,) = heddle.autograd.grad((y * y).sum(), x, create_graph=True)
        return across.reduce_scatter(y, 1) * slope

    x = on_device(values(rank, 2, 3), requires_grad=True)
    maybe(outer, x).sum().backward()
    dist.barrier()
    assert (len(runs) > 1) == (rank in recomputes)
    return x.grad.cpu().numpy()


def test_recomputation_repeats_no_communication(device):
    plain = results(2, recomputed, [], device=device)
    for recomputes in ([0], [0, 1]):
        found = results(2, recomputed, recomputes, device=device)
        np.testing.assert_allclose(found, plain, rtol=1e-4, atol=1e-7)


def uses_another_result(rank):
    x = heddle.ones(3, requires_grad=True)
    [across.all_reduce(x), across.all_reduce(2 * x)][rank].sum().backward()


def test_backward_passes_that_differ_are_an_error():
    for error in outcomes(2, uses_another_result):
        assert error.args[0].count("in the backward pass of differentiable call") == 2
