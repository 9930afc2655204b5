"""Moves values between Heddle and PyTorch, which computes the expected ones on the CPU."""

from collections.abc import Callable
from typing import Any

import torch

import heddle

FLOATS = ["float32", "float16", "bfloat16"]

# Each gives a view of shape [5, 19] on a tensor of shape [40, 40].
LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "dense": lambda x: x.view(-1)[:95].view(5, 19),
    "padded": lambda x: x[:5, :19],
    "transposed": lambda x: x[:19, :5].t(),
    "stepped": lambda x: x[1:11:2, 1:39:2],
    "broadcast": lambda x: x[3:8, :1].expand(5, 19),
}


def values(*shape: int, dtype: str = "float32", seed: int = 0) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    normal = torch.randn(shape, generator=generator, dtype=torch.float64)
    if dtype == "bool":
        return normal > 0
    if "int" in dtype:
        normal = normal.abs() * 5 if dtype.startswith("u") else normal * 5
    return normal.to(getattr(torch, dtype))


def ours(x: torch.Tensor, device: str) -> heddle.Tensor:
    """A copy that PyTorch cannot see, so that calls on it are queued and fused."""
    return heddle.tensor(x.contiguous(), device=device)


def theirs(x: heddle.Tensor) -> torch.Tensor:
    return torch.from_dlpack(x.cpu().clone())


def assert_same(actual: heddle.Tensor, expected: torch.Tensor, label: object = "") -> None:
    """Compares shapes, dtypes and values, within PyTorch's own tolerance for the dtype."""
    torch.testing.assert_close(
        theirs(actual), expected, equal_nan=True, msg=lambda text: f"{label}: {text}"
    )


def assert_matches(actual: heddle.Tensor, reference: Callable[[Any], torch.Tensor]) -> None:
    """In f32, within 1e-4 of the largest value; in 16 bits, within twice PyTorch's own error.

    `reference` computes the expected values in the dtype that it is given.
    """
    result = theirs(actual)
    exact = reference(torch.float64)
    assert result.shape == exact.shape
    if exact.numel() == 0:
        return
    allowed = 1e-4 * exact.abs().max()
    if result.dtype != torch.float32:
        allowed = 2 * (reference(result.dtype).double() - exact).abs().max()
    assert (result.double() - exact).abs().max() <= allowed
