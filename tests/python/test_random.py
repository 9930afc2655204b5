"""Random tensors have their distributions. test_tensors.py has `rand` and `randn`."""

import collections
import math

import pytest
import torch
from oracle import theirs

import heddle

COUNT = 4000


def assert_even(counts: torch.Tensor) -> None:
    """Chi-squared, within five of its standard deviations."""
    expected, freedom = counts.double().mean(), counts.numel() - 1
    assert ((counts - expected) ** 2 / expected).sum() < freedom + 5 * math.sqrt(2 * freedom)


def test_randint(device: str) -> None:
    heddle.manual_seed(1)
    drawn = theirs(heddle.randint(-3, 4, (COUNT,), dtype=heddle.int8, device=device))
    assert (drawn.min(), drawn.max()) == (-3, 3)
    assert_even((drawn + 3).bincount())
    wide = theirs(heddle.randint(-(2**63), 2**63 - 1, (COUNT,), device=device))
    assert_even(((wide >> 61) + 4).bincount())
    assert_even((wide & 7).bincount())


def test_randperm(device: str) -> None:
    heddle.manual_seed(2)
    for count in (0, 1, 300):
        assert (
            theirs(heddle.randperm(count, device=device)).sort().values.equal(torch.arange(count))
        )


def test_every_permutation_is_as_likely() -> None:
    heddle.manual_seed(3)
    orders = collections.Counter(tuple(heddle.randperm(4).tolist()) for _ in range(COUNT))
    assert len(orders) == 24
    assert_even(torch.tensor([*orders.values()]))


def test_fills(device: str) -> None:
    heddle.manual_seed(4)
    x = heddle.zeros(4, COUNT, dtype=heddle.bfloat16, device=device)
    x[0].uniform_(2, 3), x[1].normal_(5, 2), x[2].bernoulli_(0.2)
    x[3] = heddle.bernoulli(heddle.full_like(x[3], 0.75))
    drawn = theirs(x).double()
    assert (drawn[0].min(), drawn[0].max()) == (2, 3 - 2**-6)
    assert drawn.mean(1).tolist() == pytest.approx([2.5, 5, 0.2, 0.75], abs=0.02, rel=0.03)
    assert drawn.var(1).tolist() == pytest.approx([1 / 12, 4, 0.16, 0.1875], rel=0.1)


def test_models_and_complex_numbers() -> None:
    heddle.manual_seed(5)
    model = heddle.empty(COUNT // 2, 2, dtype=heddle.complex64).t()
    normal, uniform = theirs(heddle.randn_like(model)), theirs(heddle.rand_like(model))
    assert normal.stride() == uniform.stride() == model.stride()
    spreads = normal.real.var(), normal.imag.var(), uniform.real.var(), uniform.imag.mean()
    assert spreads == pytest.approx((0.5, 0.5, 1 / 12, 0.5), rel=0.1)
    assert float(heddle.normal(3, 0.1, (COUNT,)).mean()) == pytest.approx(3, abs=0.01)


def test_errors() -> None:
    for text, call in [
        ("no number", lambda: heddle.randint(3, 3, (1,))),
        ("does not hold", lambda: heddle.randint(300, (1,), dtype=heddle.uint8)),
        ("does not hold", lambda: heddle.randperm(3000, dtype=heddle.float16)),
        ("from 0 to 1", lambda: heddle.empty(1).bernoulli_(2)),
        ("negative", lambda: heddle.empty(1).normal_(0, -1)),
        ("floating", lambda: heddle.ones(1).long().uniform_()),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
