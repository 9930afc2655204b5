"""Scans, sorts and searches at sizes that take several blocks, unlike the operator table's."""

import math

import pytest
import torch
from oracle import assert_matches, assert_same, ours, theirs, values
from twins import assert_twins, derivatives

import heddle


@pytest.mark.parametrize(("shape", "dim"), [((300_007,), 0), ((3, 9001), 1), ((5003, 37), 0)])
def test_long_scans(device: str, shape: tuple[int, ...], dim: int) -> None:
    x, whole = values(*shape), values(*shape, dtype="int64")
    assert_matches(ours(x, device).cumsum(dim), lambda dtype: x.to(dtype).cumsum(dim))
    assert_same(ours(whole, device).exclusive_scan(dim), whole.cumsum(dim) - whole)


def test_a_long_sum_keeps_its_precision_and_its_bits(device: str) -> None:
    count = 2**18 if "check" in device else 2**25
    x = heddle.full((count,), 0.1, device=device)
    first = x.cumsum(0)
    assert float(first[-1]) == pytest.approx(count * 0.1, rel=1e-5)
    assert heddle.equal(first, x.cumsum(0))


@pytest.mark.parametrize(
    "start",
    [[0.0], [1e-30, *[1.0] * 63, 1e30, 1e30, 1e-35], [1e30, *[1.0] * 63, -1e-30, 1e-30, 1e30]],
    ids=["zero", "over", "under"],
)
def test_a_running_product_overflows_only_where_its_result_does(device: str, start: list) -> None:
    x = torch.tensor([*start, *[10.0 if start == [0] else -1.01] * 299])
    torch.testing.assert_close(theirs(ours(x, device).cumprod(0)), x.cumprod(0), rtol=1e-5, atol=0)


def test_the_gradient_of_a_running_product_past_two_zeros() -> None:
    x = heddle.tensor([2.0, 0, 3, 0, *[10] * 200], device="check", requires_grad=True)
    x.cumprod(0).sum().backward()
    assert x.grad.tolist() == [1, 8, *[0] * 202]


def test_exclusive_scans(device: str) -> None:
    x = heddle.tensor([[2.0, -1.0, 3.0]], device=device, requires_grad=True)
    inf = math.inf
    for how, result, gradient in [
        ("sum", [0, 2, 1], [2, 1, 0]),
        ("prod", [1, 2, -2], [0, 2, 0]),
        ("min", [inf, 2, -1], [1, 1, 0]),
        ("max", [-inf, 2, 2], [2, 0, 0]),
    ]:
        y = x.exclusive_scan(1, how)
        assert y.tolist() == [result]
        assert heddle.autograd.grad(y, x, heddle.ones_like(y))[0].tolist() == [gradient]
    assert x.detach().char().exclusive_scan(1, "max").tolist() == [[-128, 2, 2]]


@pytest.mark.parametrize("length", [1, 2, 37])
def test_an_operator_of_ones_own(length: int) -> None:
    """`h = a * h + b` is associative, and not commutative."""

    def run(f, a, b):
        if f is heddle:
            scan = f.associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (a, b), 1)
            return scan[1] + f.associative_reduce(f.maximum, a, 1).unsqueeze(1)
        states = [b[:, 0]]
        for i in range(1, length):
            states.append(a[:, i] * states[-1] + b[:, i])
        return f.stack(states, 1) + a.amax(1, True)

    inputs = [values(2, length, dtype="float64", seed=seed) for seed in (1, 2)]
    assert_twins(run, inputs, "check", order=1)


def test_segments(device: str) -> None:
    lengths = torch.tensor([0, 3, 20_000, 0, 1, 700])
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    for x in values(20_704), values(20_704, 5):
        for how in "sum", "max":
            result = heddle.segment_reduce(ours(x, device), how, offsets=ours(offsets, device))
            expected = torch.segment_reduce(x.double(), how, offsets=offsets)
            torch.testing.assert_close(theirs(result).double(), expected, rtol=1e-4, atol=1e-4)
    ties = heddle.tensor([1.0, 1.0, 0.0, 5.0], device=device, requires_grad=True)
    (-heddle.segment_reduce(ties, "max", offsets=heddle.tensor([0, 3]))).sum().backward()
    assert ties.grad.tolist() == [-0.5, -0.5, 0, 0]
    with pytest.raises(RuntimeError, match="segment 1 runs from 3 to 2"):
        heddle.segment_reduce(ties, "max", offsets=heddle.tensor([0, 3, 2])).tolist()


def test_the_second_derivatives_of_a_segments_product_at_zeros() -> None:
    def run(f, x):
        if f is heddle:
            return f.segment_reduce(x, "prod", offsets=f.tensor([1, 4, 4, 7]))
        return f.stack([x[1] * x[2] * x[3], f.ones_like(x[0]), x[4] * x[5] * x[6]])

    x = values(8, 2, dtype="float64")
    x[1, 0] = x[5] = x[6, 1] = 0
    x[0], x[7] = math.nan, math.inf
    assert_twins(run, [x], "cpu", derivatives("cpu"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "uint8"])
def test_long_sorts_are_stable(device: str, dtype: str) -> None:
    x = values(2, 9001, dtype=dtype)
    if x.is_floating_point():
        x[0, ::97], x[1, 1::53], x[1, 2::53], x[1, 3::53] = math.nan, -0.0, 0.0, -math.inf
    down = dtype != "float32"
    expected = x.sort(dim=1, descending=down, stable=True)
    found = ours(x.t(), device).sort(0, down)
    assert_same(found.indices.t(), expected.indices)
    assert torch.equal(
        *(y.view(torch.uint8) for y in (theirs(found.values.t().contiguous()), expected.values))
    )


@pytest.mark.parametrize("count", [1, 50, 300])
def test_top_k_takes_the_lowest_indices(device: str, count: int) -> None:
    x = (values(2, 20_011) * 8).round()
    x[1, -1] = math.nan
    expected = x.sort(dim=1, descending=True, stable=True)
    for found, wanted in zip(ours(x, device).topk(count), expected, strict=True):
        assert_same(found, wanted[:, :count])


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float64"])
@pytest.mark.parametrize(("length", "count"), [(129, 64), (600, 256), (4096, 64), (4097, 129)])
def test_top_k_of_keys_in_any_order(device: str, dtype: str, length: int, count: int) -> None:
    places = torch.arange(length)
    # The last has all of its largest keys in half of a block's teams.
    lines = (
        places * 200 // length,
        places * 0 + 255,
        places % 128,
        (places - places // 128 * 13) % 128,
    )
    x = torch.stack(lines).to(getattr(torch, dtype))
    for largest in True, False:
        expected = x.sort(dim=1, descending=largest, stable=True)
        for found, wanted in zip(ours(x, device).topk(count, 1, largest), expected, strict=True):
            assert_same(found, wanted[:, :count])


def test_gradients_follow_the_order(device: str) -> None:
    def run(f, x):
        return f.cat([x.sort(0).values, x.topk(2, 0).values])

    assert_twins(run, [values(5, 3, dtype="float64")], device, derivatives(device))


def test_counting(device: str) -> None:
    ids = (values(10_007, dtype="int64") ** 3).abs()
    found = ours(ids, device).unique(return_inverse=True, return_counts=True)
    for mine, other in zip(found, ids.unique(return_inverse=True, return_counts=True), strict=True):
        assert_same(mine, other)
    for each in ids, ids % 100:
        assert_same(ours(each, device).bincount(), each.bincount())
    assert heddle.tensor([math.nan, 1, math.nan], device=device).unique().numel() == 3


def test_searching() -> None:
    keys, order = heddle.tensor([5, 1, 3]), heddle.tensor([1, 2, 0])
    assert heddle.searchsorted(keys, 3, side="right", sorter=order).item() == 2
    assert heddle.searchsorted(keys[order], 3.5, out_int32=True).dtype == heddle.int32


def test_errors() -> None:
    x = heddle.ones(4)
    for text, call in [
        ("round the counts", lambda: x.half().histogram(2)),
        ("no first 5", lambda: x.topk(5)),
        ("cannot hold complex64", lambda: x.cfloat().sort()),
        ("run from -1", lambda: (-x.long()).bincount()),
        ("no finite range", lambda: (x / 0).histc()),
        ("do not add up", lambda: heddle.segment_reduce(x, "sum", lengths=heddle.tensor([3]))),
        ("in the shape", lambda: heddle.associative_scan(lambda a, b: a.sum(), x, 0)),
        ("the sorter", lambda: heddle.searchsorted(x, x, sorter=heddle.tensor([1]))),
        ("differ before", lambda: heddle.searchsorted(x.view(2, 2), x.view(4, 1))),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
    with pytest.raises(TypeError, match="must give tensors, and gave int"):
        heddle.associative_scan(lambda a, b: 1, x, 0)
    with pytest.raises(RuntimeError, match="must rise"):
        x.histogram(heddle.tensor([0.0, 3, 2])).hist.tolist()
