"""Reductions against PyTorch's, where the operator table does not go."""

import math

import pytest
import torch
from oracle import LAYOUTS, assert_matches, assert_same, ours, values

import heddle


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device: str, layout: str) -> None:
    whole = values(40, 40)
    x, copy = LAYOUTS[layout](whole), LAYOUTS[layout](ours(whole, device))
    for dim in (0, -1, None):
        assert_same(copy.sum(dim), x.sum(dim), dim)
        assert_same(copy.argmax(dim), x.argmax(dim), dim)


@pytest.mark.parametrize("dims", [(0,), (1, 2), (0, 2), (3, 1), (0, 1, 2, 3)])
@pytest.mark.parametrize("keepdim", [False, True])
def test_axes(device: str, dims: tuple[int, ...], keepdim: bool) -> None:
    x = values(3, 4, 5, 6)
    assert_same(heddle.mean(ours(x, device), dims, keepdim), x.mean(dims, keepdim))


@pytest.mark.parametrize("shape", [(1, 3_000_001), (300_001, 3), (3, 70_001), (2000, 700)])
def test_long_axes(device: str, shape: tuple[int, int]) -> None:
    x = values(*shape) + 1
    copy = ours(x, device)
    for dim in (0, 1):
        assert_matches(copy.sum(dim), lambda dtype, dim=dim: x.to(dtype).sum(dim))
        assert_same(copy.argmax(dim), x.argmax(dim))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_rows_that_end_within_a_vector(device: str, dtype: str) -> None:
    x = (torch.arange(3 * 9008).reshape(3, 9008) % 3).to(getattr(torch, dtype))
    copy = ours(x, device)
    for length in (1, 7, 8, 1029, 9007):
        assert_same(copy[:, :length].sum(1), x[:, :length].sum(1), length)
        assert_same(copy[:, 1 : length + 1].amax(1), x[:, 1 : length + 1].amax(1), length)


def test_ties_and_nans(device: str) -> None:
    x = torch.zeros(4, 50_000)
    x[1, [777, 778, 40_000]] = 1
    x[2, [5, 30_001, 45_000]] = torch.tensor([math.inf, math.nan, math.nan])
    x[3] = -math.inf
    copy = ours(x, device)
    assert copy.argmax(1).tolist() == [0, 777, 30_001, 0]
    assert_same(copy.amax(1), x.amax(1))


def test_empty_and_single_elements(device: str) -> None:
    empty = heddle.empty(3, 0, device=device)
    assert empty.sum(1).tolist() == [0, 0, 0]
    assert empty.amax(0).shape == empty.sum(0).shape == (0,)
    assert math.isnan(empty.mean().item())
    assert empty.softmax(1).shape == (3, 0)
    single = heddle.tensor(2.0, device=device)
    assert (single.sum(0).item(), single.argmax().item(), single.softmax(-1).item()) == (2, 0, 1)
    with pytest.raises(IndexError, match="is empty"):
        empty.amax(1)
    with pytest.raises(ValueError, match="axis 1 is given twice"):
        empty.sum((1, -1))
    with pytest.raises(ValueError, match="mean: the tensor holds i64"):
        heddle.arange(3, device=device).mean()


def test_half_softmax_sums_to_one(device: str) -> None:
    assert heddle.zeros(4096, dtype=heddle.float16, device=device).softmax(0).sum().item() == 1


@pytest.mark.usefixtures("fusion")
def test_variance_of_a_transpose(device: str) -> None:
    x = values(33, 17)
    turned = ours(x, device).t()
    assert_same(((turned - turned.mean(1, True)) ** 2).mean(1), x.t().var(1, correction=0))


def test_special_values_and_their_gradients() -> None:
    rows = [[0, 0, 0], [1, 1, -2], [0, 3, 0], [0, 2, 5], [-math.inf, 1, 2], [math.nan, 1, 2]]
    rows += [[-math.inf] * 3, [math.inf, 1, 2], [1e30, -1e30, 100]]
    x = torch.tensor(rows, dtype=torch.float64, requires_grad=True)
    copy = ours(x.detach(), "check").requires_grad_()
    for name in "prod std var logsumexp softmax log_softmax amax amin norm".split():
        found, expected = (getattr(each, name)(dim=1) for each in (copy, x))
        assert_same(found.detach(), expected.detach(), name)
        (found,), (expected,) = (
            heddle.autograd.grad(found.sum(), copy),
            torch.autograd.grad(expected.sum(), x),
        )
        assert_same(found[:4], expected[:4], name)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_equal_numbers_have_no_variance(device: str, dtype: str) -> None:
    x = ours((values(64, 1) * 1000).expand(64, 19).to(getattr(torch, dtype)), device)
    assert x.std(1).tolist() == [0] * 64


def test_a_variance_keeps_its_digits_and_its_overflow(device: str) -> None:
    x = torch.stack([2**24 + 2 * (values(19) > 0), values(19) * 1e30]).float()
    assert_same(ours(x, device).var(1), x.double().var(1).float())
