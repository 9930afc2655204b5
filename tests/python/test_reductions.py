"""Reductions against PyTorch's."""

import math

import pytest
import torch
from oracle import FLOATS, LAYOUTS, assert_matches, assert_same, ours, values

import heddle


@pytest.mark.parametrize("dtype", [*FLOATS, "float64", "int32", "uint8", "bool"])
def test_dtypes(device: str, dtype: str) -> None:
    x = values(7, 37, dtype=dtype)
    copy = ours(x, device)
    assert_same(copy.sum(1), x.sum(1))
    assert_same(copy.amax(0), x.amax(0))
    if dtype != "bool":
        assert_same(copy.argmax(1), x.argmax(1))
    if "float" in dtype:
        assert_same(copy.mean(1), x.mean(1))
        assert_same(copy.softmax(1), x.softmax(1))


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
