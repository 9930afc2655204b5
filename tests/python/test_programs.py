"""Seeded programs of views, in-place writes, reductions and backward passes, against PyTorch.

A step is a function of a framework and its pool of tensors. PyTorch takes each first, and one that
it refuses is left out.
"""

import random
import warnings
from collections.abc import Callable
from typing import Any

import pytest
import torch
from oracle import ours, theirs

import heddle

Step = Callable[[Any, list[Any]], Any]
STEPS = 24
POOL = 7
BATCHES = 16


class Writer:
    """Chooses steps that suit the shapes in PyTorch's pool."""

    def __init__(self, seed: int, pool: list[torch.Tensor]) -> None:
        self.random, self.pool = random.Random(seed), pool

    def pick(self, suits: Callable[[torch.Tensor], bool] = lambda _: True) -> int | None:
        places = [i for i, x in enumerate(self.pool) if suits(x)]
        return self.random.choice(places) if places else None

    def partner(self, i: int) -> int | None:
        """One that broadcasts to tensor `i`."""
        shape = self.pool[i].shape
        return self.pick(
            lambda y: (
                y.dim() <= len(shape)
                and all(n in (1, m) for n, m in zip(y.shape[::-1], shape[::-1], strict=False))
            )
        )

    def axis(self, i: int) -> int:
        return self.random.randrange(max(self.pool[i].dim(), 1))

    def view(self, i: int) -> Step:
        a, b, start, step = self.axis(i), self.axis(i), *self.random.choices([0, 1, 2], k=2)
        leading = (slice(None),) * a
        view = self.random.choice([
            lambda x: x.transpose(a, b),
            lambda x: x[(*leading, slice(start, None, step + 1))],
            lambda x: x[(*leading, slice(None, -1))],
            lambda x: x.select(a, start - 1),
            lambda x: x.reshape(-1),
            lambda x: x.reshape(2, -1),
            lambda x: x.unsqueeze(a) if x.dim() < 4 else x.squeeze(),
            lambda x: x.expand(2, *x.shape) if x.dim() < 3 else x[0],
            lambda x: x.diagonal(start - 1, a, b),
            lambda x: x.chunk(2, a)[-1],
            lambda x: x.detach(),
        ])  # fmt: skip
        return lambda _, pool: view(pool[i])

    def compute(self, i: int) -> Step:
        j, number = self.partner(i), self.random.uniform(-1, 1)
        compute = self.random.choice([
            lambda f, x, y: x + y,
            lambda f, x, y: (x * y).tanh(),
            lambda f, x, y: y - x * number,
            lambda f, x, y: x / (y * y + 1),
            lambda f, x, y: (x + number).sin() * x,
            lambda f, x, y: f.where(y > number, x, y.sigmoid()),
            lambda f, x, y: x.clone(),
            lambda f, x, y: x.contiguous(),
            lambda f, x, y: f.zeros_like(x),
        ])  # fmt: skip
        return lambda f, pool: compute(f, pool[i], pool[j])

    def reduce(self, i: int) -> Step:
        a, keep = self.axis(i), self.random.random() < 0.5
        reduce = self.random.choice([
            lambda f, x: x.sum(a, keepdim=keep),
            lambda f, x: x.sum(),
            lambda f, x: x - x.sum(a, keepdim=True) / 4,
            lambda f, x: x * ((x * x).sum(a, keepdim=True) + 1).rsqrt(),
            lambda f, x: x.softmax(a),
            lambda f, x: x.amax(a, keepdim=keep).detach(),
            lambda f, x: (x @ x.transpose(-1, -2)).tanh(),
            lambda f, x: f.cat([x, x.cos()], a) if x.numel() < 40 else x.clone(),
        ])  # fmt: skip
        return lambda f, pool: reduce(f, pool[i])

    def write(self, i: int) -> Step:
        j, number, on_tape = self.partner(i), self.random.uniform(-1, 1), self.random.random() < 0.8
        write = self.random.choice([
            lambda x, y: x.add_(y),
            lambda x, y: x.mul_((y + 1).cos()),
            lambda x, y: x.copy_(y),
            lambda x, y: x.sub_(y, alpha=number),
            lambda x, y: x.mul_(number),
            lambda x, y: x.tanh_(),
            lambda x, y: x.sin_(),
            lambda x, y: x.fill_(number),
            lambda x, y: x.masked_fill_(y > number, 0.5),
        ])  # fmt: skip
        x, y = self.pool[i], self.pool[j]
        overlaps = x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()

        def step(f: Any, pool: list[Any]) -> None:
            if 0 in x.stride() and x.numel() > 1:
                raise RuntimeError("PyTorch refuses only some writes to repeated elements")
            with f.set_grad_enabled(on_tape):
                # Where the two overlap, Heddle reads the old values and PyTorch any.
                write(pool[i], pool[j].clone() if overlaps and f is torch else pool[j])

        return step

    def look(self, i: int) -> Step:
        """Runs the queue, or lets the memory out."""
        if self.random.random() < 0.8:
            return lambda _, pool: pool[i].tolist() and None
        return lambda _, pool: pool[i].data_ptr() and None

    def backward(self, i: int) -> Step:
        again = self.random.random() < 0.25

        def step(f: Any, pool: list[Any]) -> Any:
            loss = (pool[i] * pool[i].detach().cos()).sum()
            if not again:
                return loss.backward(retain_graph=True)
            (grad,) = f.autograd.grad(loss, pool[0], create_graph=True)
            return grad.clone(memory_format=torch.contiguous_format) if f is torch else dense(grad)

        return step

    def step(self) -> Step:
        kinds = [self.view, self.compute, self.reduce, self.write, self.look, self.backward]
        (kind,) = self.random.choices(kinds, [5, 5, 3, 6, 0.5, 1.5])
        return kind(self.pick())


def dense(x: heddle.Tensor) -> heddle.Tensor:
    return x.contiguous().clone()


def assert_agree(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(theirs(actual.detach()), expected.detach(), rtol=1e-8, atol=1e-9)


def run_program(seed: int, device: str) -> None:
    torch.manual_seed(seed)
    given = [torch.randn(shape, dtype=torch.float64) for shape in [(4, 4), (4,), (2, 4, 4), (4, 4)]]
    expected, actual = [x.clone() for x in given], [ours(x, device) for x in given]
    # The first three stay in the pool, and only the first two are leaves with gradients.
    for leaf in (*expected[:2], *actual[:2]):
        leaf.requires_grad_()
    writer = Writer(seed, expected)
    steps = (
        writer.step() if n < STEPS else writer.backward(n % len(expected)) for n in range(STEPS + 3)
    )
    for step in steps:
        before = [None if x.grad is None else x.grad.clone() for x in expected[:2]]
        try:
            wanted = step(torch, expected)
        except (RuntimeError, IndexError):
            expected[0].grad, expected[1].grad = before
            continue
        found = step(heddle, actual)
        if isinstance(wanted, torch.Tensor):
            place = writer.random.randrange(3, POOL) if len(expected) == POOL else len(expected)
            expected[place : place + 1], actual[place : place + 1] = [wanted], [found]
        del wanted, found
    for x, y in zip(actual, expected, strict=True):
        assert_agree(x, y)
    for x, y in zip(actual[:2], expected[:2], strict=True):
        zeros = torch.zeros_like(y)
        assert_agree(
            ours(zeros, device) if x.grad is None else x.grad, zeros if y.grad is None else y.grad
        )


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_programs(device: str, batch: int, pytestconfig: pytest.Config) -> None:
    warnings.simplefilter("ignore")
    # `check` compiles nothing, so it can take many.
    count = pytestconfig.getoption("programs") or (400 if device.startswith("check") else 6)
    for seed in range(batch, count, BATCHES):
        try:
            run_program(seed, device)
        except Exception as error:
            raise AssertionError(f"the program with the seed {seed}: {error}") from error
