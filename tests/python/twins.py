"""Runs one function on Heddle's tensors and on PyTorch's, and compares values and gradients."""

from collections.abc import Callable
from typing import Any

import torch
from oracle import assert_same, ours, theirs, values

import heddle


def derivatives(device: str) -> int:
    """How many to compare. They are the same calls everywhere, and `check` compiles nothing."""
    return 2 if "check" in device else 0


def _weighted(result: Any, weights: Any) -> Any:
    """A real number that depends on every element, and whose gradient does too."""
    total = (result * result * weights).sum()
    return total.real if "complex" in str(result.dtype) else total


def assert_twins(
    function: Callable[..., Any],
    inputs: list[torch.Tensor],
    device: str,
    order: int = 0,
    label: object = "",
) -> None:
    """`function` takes the library and the inputs. The inputs must end up equal too."""
    sides = [(heddle, [ours(x, device) for x in inputs]), (torch, [x.clone() for x in inputs])]
    wanted = [order > 0 and (x.is_floating_point() or x.is_complex()) for x in inputs]
    outcomes = []
    for library, tensors in sides:
        leaves = [x.requires_grad_() for x, wants in zip(tensors, wanted, strict=True) if wants]
        arguments = [x.clone() for x in tensors]
        results = [function(library, *arguments)]
        outcome = results + arguments
        for _ in range(order):
            loss = 0
            for result in results:
                weights = values(*result.shape, dtype="float64", seed=9)
                loss += _weighted(result, ours(weights, device) if library is heddle else weights)
            results = list(library.autograd.grad(loss, leaves, create_graph=True))
            outcome += results
        outcomes.append(outcome)
    for i, (actual, expected) in enumerate(zip(*outcomes, strict=True)):
        assert_same(actual.detach(), expected.detach(), f"{label}, tensor {i}")


def assert_same_bits(actual: heddle.Tensor, expected: torch.Tensor) -> None:
    """For dtypes that PyTorch cannot compare."""
    result = theirs(actual)
    assert result.dtype == expected.dtype
    assert torch.equal(*(x.contiguous().view(torch.uint8) for x in (result, expected)))
