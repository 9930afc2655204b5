"""Activation checkpointing."""

from typing import Any

import pytest
import torch
from oracle import assert_same, ours, theirs, values

import heddle
from heddle.utils.checkpoint import CheckpointPolicy, checkpoint, checkpoint_sequential

LAYERS = 12


def test_each_policy_lowers_the_peak_and_keeps_the_gradients(device: str) -> None:
    place = heddle.Device(device)
    rows = 32 if place.type == "check" else 256
    weights = [ours(values(2, 8, 64, seed=i) / 8, device).requires_grad_() for i in range(LAYERS)]
    layers = [lambda x, w=w: x + (x @ w[0]).tanh() @ w[1].t() for w in weights]
    x = ours(values(rows, 8), device)

    def run(policy: Any) -> tuple[int, torch.Tensor]:
        place.synchronize()
        place.reset_peak()
        before = place.memory_stats().allocated_bytes
        loss = checkpoint_sequential(layers, policy, x).sum()
        (grad,) = heddle.autograd.grad(loss, weights[0])
        values = theirs(grad)
        return place.memory_stats().peak_allocated_bytes - before, values

    policies = (
        CheckpointPolicy.store_all(),
        CheckpointPolicy.every(2),
        CheckpointPolicy.recompute_all(),
    )
    (whole, expected), *others = map(run, [*policies, 4])
    for _, grad in others:
        torch.testing.assert_close(grad, expected)
    (half, _), (least, _), (segments, _) = others
    assert least < half < 0.8 * whole and least < 0.5 * whole and segments < 0.6 * whole


def test_what_only_the_first_run_does_with_a_generator() -> None:
    def gradient_after(once):
        pending = [once]

        def noisy(x):
            while pending:
                pending.pop()()
            return x * heddle.rand(3) * heddle.rand(3)

        x = heddle.ones(3, requires_grad=True)
        y = checkpoint(noisy, x)
        y.sum().backward()
        return x.grad.tolist(), y.tolist()

    found, expected = gradient_after(heddle.initial_seed)
    assert found == expected
    with pytest.raises(RuntimeError, match="draws fewer random tensors"):
        gradient_after(lambda: heddle.rand(3))


def test_a_function_may_take_gradients_itself() -> None:
    def run(x):
        return heddle.autograd.grad([x.sin().sum()], [x], create_graph=True)[0] * x

    x = heddle.tensor([1.0, 2.0], requires_grad=True)
    (found,) = heddle.autograd.grad([checkpoint(run, x).sum()], [x])
    assert heddle.allclose(found, x.cos() - x * x.sin())


def test_random_numbers_and_autocast_are_those_of_the_first_run() -> None:
    def gradients(wrap: Any) -> list[heddle.Tensor]:
        heddle.manual_seed(3)
        x, w = (ours(values(4, 4, seed=seed), "check").requires_grad_() for seed in (1, 2))

        def inner(h: heddle.Tensor) -> heddle.Tensor:
            return (h @ w).sin() * heddle.rand_like(h)

        def outer(h: heddle.Tensor, *, scale: float) -> dict[str, heddle.Tensor]:
            return {"y": wrap(inner, h * heddle.randn_like(h)).exp() * scale}

        with heddle.autocast("check", heddle.bfloat16):
            y = wrap(outer, x, scale=2)["y"]
        between = heddle.rand(3, device="check")
        first = heddle.autograd.grad(y.sum(), [x, w], create_graph=True)
        second = heddle.autograd.grad(first[0].square().sum(), w)
        return [*first, *second, between, heddle.rand(3, device="check")]

    plain = gradients(lambda function, *args, **kwargs: function(*args, **kwargs))
    for found, expected in zip(gradients(checkpoint), plain, strict=True):
        assert_same(found.detach(), theirs(expected.detach()))


def test_its_result_may_be_written() -> None:
    x = heddle.zeros(2, device="check", requires_grad=True)
    checkpoint(heddle.exp, x, preserve_rng_state=False).add_(1).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_a_function_that_changes_is_an_error() -> None:
    x = heddle.ones(4, device="check", requires_grad=True)
    for second, text in [
        (lambda h: h[1:].sin(), "and now \\[3\\]"),
        (lambda h: h + 1, "and now 0"),
    ]:
        runs = iter([heddle.sin, second])
        with pytest.raises(RuntimeError, match=f"the same calls each time.*{text}"):
            checkpoint(lambda h, runs=runs: next(runs)(h), x).sum().backward()
    weight = heddle.ones(4, device="check")
    y = checkpoint(lambda h: h * weight, x)
    weight += 1
    with pytest.raises(RuntimeError, match="overwritten"):
        y.sum().backward()
