"""Random tensors have their distributions. tests/libs has Philox's known answers."""

import collections
import math

import pytest
import scipy.stats
import torch
from oracle import theirs
from twins import assert_same_bits

import heddle

F = heddle.nn.functional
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


def test_parameters_from_tensors(device: str) -> None:
    heddle.manual_seed(5)
    means = heddle.tensor([[-3.0], [10.0]], device=device, requires_grad=True)
    drawn = heddle.normal(means, heddle.full((COUNT,), 2.0, device=device))
    assert not drawn.requires_grad
    assert drawn.mean(1).tolist() == pytest.approx([-3, 10], abs=0.15)
    assert drawn.std(1).tolist() == pytest.approx([2, 2], rel=0.05)
    assert heddle.normal(means, 0).tolist() == means.tolist()
    assert heddle.normal(1, means).isnan().tolist() == [[True], [False]]
    assert drawn.bernoulli(0.25).mean().item() == pytest.approx(0.25, abs=0.02)
    assert drawn.random_(3).unique().tolist() == [0, 1, 2]
    assert drawn.long().random_(-1, to=1).unique().tolist() == [-1, 0]
    assert drawn.uniform_(0, to=0.5).max() < 0.5


@pytest.mark.parametrize("nested", [False, True])
def test_a_checkpoint_that_seeds_does_not_rewind(nested: bool) -> None:
    own = heddle.Generator()

    def noisy(x):
        heddle.manual_seed(5)
        assert own.set_state(heddle.tensor([9, 0])).initial_seed() == 9
        return (x * heddle.rand(3) * heddle.rand(3, generator=own)).sin()

    def draws(run):
        x = heddle.ones(3, requires_grad=True)
        y = run(x)
        between = heddle.rand(2, generator=own.manual_seed(1)) + heddle.rand(2)
        y.sum().backward()
        return [z.tolist() for z in (x.grad, between, heddle.rand(2), own.get_state())]

    checkpoint = heddle.utils.checkpoint.checkpoint
    inner = (lambda x: checkpoint(noisy, x)) if nested else noisy
    assert draws(lambda x: checkpoint(lambda y: inner(y).cos(), x)) == draws(
        lambda x: noisy(x).cos()
    )


def test_models_and_complex_numbers() -> None:
    heddle.manual_seed(5)
    model = heddle.empty(COUNT // 2, 2, dtype=heddle.complex64).t()
    normal, uniform = theirs(heddle.randn_like(model)), theirs(heddle.rand_like(model))
    assert normal.stride() == uniform.stride() == model.stride()
    spreads = normal.real.var(), normal.imag.var(), uniform.real.var(), uniform.imag.mean()
    assert spreads == pytest.approx((0.5, 0.5, 1 / 12, 0.5), rel=0.1)
    assert float(heddle.normal(3, 0.1, (COUNT,)).mean()) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("dtype", [heddle.float32, heddle.float64])
def test_distributions(dtype: heddle.dtype) -> None:
    """Kolmogorov and Smirnov's test, the far tails, and the independence of neighbours."""
    heddle.manual_seed(6)
    x = heddle.empty(3, 2**21, dtype=dtype)
    x[0].uniform_(-1, 3), x[1].normal_(2, 3), x[2].exponential_(4)
    laws = scipy.stats.uniform(-1, 4), scipy.stats.norm(2, 3), scipy.stats.expon(scale=1 / 4)
    for drawn, law in zip(x.double().numpy(), laws, strict=True):
        assert scipy.stats.kstest(drawn, law.cdf).pvalue > 1e-3
        places = law.cdf(drawn)
        for tail in places < 5e-5, places > 1 - 5e-5:
            assert scipy.stats.binomtest(tail.sum(), len(drawn), 5e-5).pvalue > 1e-3
        cells = torch.tensor(places * 8).long().clamp(max=7).view(-1, 4)
        assert_even((cells @ torch.tensor([1, 8, 64, 512])).bincount())


def test_the_upper_bound_is_never_drawn() -> None:
    for dtype in heddle.bfloat16, heddle.float16, heddle.float32:
        assert heddle.rand(10**5, dtype=dtype).max() < 1
        high = 1 + 3 * heddle.finfo(dtype).eps
        assert heddle.empty(1000, dtype=dtype).uniform_(1, high).max() < high


def test_integers_have_no_bias() -> None:
    """A third of these would be twice as likely if 64 bits were only scaled to them."""
    heddle.manual_seed(7)
    drawn = theirs(heddle.randint(-(2**63), 2**62, (COUNT,)))
    assert_even((drawn % 3).bincount())


def test_multinomial(device: str) -> None:
    heddle.manual_seed(8)
    weights = heddle.tensor([4, 0, 1, 3], dtype=heddle.float32, device=device)
    counts = theirs(weights.multinomial(COUNT, replacement=True)).bincount()
    assert counts[1] == 0
    assert scipy.stats.chisquare(counts[[0, 2, 3]], [COUNT / 2, COUNT / 8, COUNT * 3 / 8])[1] > 1e-3
    pairs = collections.Counter(map(tuple, weights.expand(COUNT, 4).multinomial(2).tolist()))
    share = (weights / 8).tolist()
    expected = [COUNT * share[a] * share[b] / (1 - share[a]) for a, b in pairs]
    assert scipy.stats.chisquare([*pairs.values()], expected).pvalue > 1e-3
    for text, call in [
        ("too few", lambda: weights.multinomial(4)),
        ("too few", lambda: (weights * 0).multinomial(1, True)),
        ("not negative", lambda: (weights - 1).multinomial(1, True)),
        ("not from 0 to 1", lambda: weights.bernoulli()),
    ]:
        with pytest.raises(RuntimeError, match=text):
            call().tolist()


def draw_each(device: str) -> list[heddle.Tensor]:
    source = {"generator": heddle.Generator(device).manual_seed(9)}
    chances = heddle.rand(3, 1001, device=device, **source)
    return [
        chances,
        heddle.empty(5003, device=device).normal_(1, 3, **source),
        heddle.empty(7, 9, dtype=heddle.bfloat16, device=device).t().exponential_(3, **source),
        heddle.randn(501, dtype=heddle.float64, device=device, **source),
        heddle.randint(-(2**62), 2**63 - 1, (99,), device=device, **source),
        heddle.randperm(1500, device=device, **source),
        chances.bernoulli(**source),
        chances.multinomial(40, True, **source),
        chances.multinomial(40, **source),
        F.dropout(chances, 0.3, **source),
    ]


def test_one_seed_gives_the_same_bits_on_every_device(device: str) -> None:
    for found, expected in zip(draw_each(device), draw_each("check:1"), strict=True):
        assert_same_bits(found, theirs(expected))


def test_a_state_can_be_saved(device: str) -> None:
    own = heddle.Generator(device).manual_seed(2**64 - 3)
    heddle.rand(5, generator=own, device=device)
    saved, usual = own.get_state(), heddle.get_rng_state(device)
    first = heddle.rand(5, generator=own, device=device).tolist()
    assert heddle.equal(heddle.get_rng_state(device), usual)
    assert heddle.rand(5, generator=own, device=device).tolist() != first
    heddle.set_rng_state(saved)
    assert (heddle.rand(5).tolist(), heddle.initial_seed()) == (first, 2**64 - 3)


def test_each_replay_of_a_graph_draws_anew(device: str) -> None:
    own = heddle.Generator(device).manual_seed(1)
    expected = [heddle.rand(4, generator=own, device=device).tolist() for _ in range(3)]
    stream = own.device.stream()
    graph = heddle.Graph.capture(stream, lambda: heddle.rand(4, generator=own, device=device))
    own.manual_seed(1)
    assert [graph.launch(stream).tolist() for _ in expected] == expected


def test_dropout(device: str) -> None:
    heddle.manual_seed(10)
    x = heddle.ones(COUNT // 8, 8, device=device).t().requires_grad_()
    y = heddle.utils.checkpoint.checkpoint(lambda z: F.dropout(z, 0.75).square(), x)
    y.backward(heddle.ones(y.shape, device=device))
    assert heddle.equal(x.grad, 2 * y.detach())
    assert theirs(y.detach()).unique().tolist() == [0, 16]
    assert scipy.stats.binomtest(int((y == 0).sum()), COUNT, 0.75).pvalue > 1e-3
    assert F.dropout(x, training=False) is x
    assert not F.dropout(x, 1).any()
    planes = theirs(F.dropout2d(heddle.ones(9, 9, 2, 2, device=device))).flatten(2)
    assert (planes == planes[..., :1]).all()
    assert planes.unique().tolist() == [0, 2]


def test_errors() -> None:
    for text, call in [
        ("no number", lambda: heddle.randint(3, 3, (1,))),
        ("does not hold", lambda: heddle.randint(300, (1,), dtype=heddle.uint8)),
        ("does not hold", lambda: heddle.randperm(3000, dtype=heddle.float16)),
        ("from 0 to 1", lambda: heddle.empty(1).bernoulli_(2)),
        ("negative", lambda: heddle.empty(1).normal_(0, -1)),
        ("does not hold", lambda: heddle.empty(1).half().uniform_(0, 1e5)),
        ("does not hold", lambda: heddle.randint_like(heddle.empty(1).byte(), 300)),
        ("must be positive", lambda: heddle.empty(1).exponential_(0)),
        ("without replacement", lambda: heddle.ones(2).multinomial(3)),
        ("generator is on check", lambda: heddle.rand(1, generator=heddle.Generator("check"))),
        (r"is \[2\] of i64", lambda: heddle.set_rng_state(heddle.ones(2))),
        ("floating", lambda: heddle.ones(1).long().uniform_()),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
