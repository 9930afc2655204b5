"""Low-rank products in `fused_linear`, and the output layer fused with its loss."""

from typing import Any

import pytest
import torch
from oracle import assert_matches, ours, theirs, values
from twins import assert_twins, derivatives

import heddle
import heddle.nn.functional as F

twin = torch.nn.functional


def operands(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [values(*shape, seed=i) / 2 for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("second", ["down", "reduced"])
def test_a_low_rank_product_has_derivatives(device: str, second: str) -> None:
    def layer(library: Any, x: Any, weight: Any, up: Any, other: Any, residual: Any) -> Any:
        if library is heddle:
            return F.fused_linear(x, weight, up=up, residual=residual, **{second: other})
        return x @ weight.T + (x @ other.T if second == "down" else other) @ up.T + residual

    other = (2, 4) if second == "down" else (2, 3, 2)
    # With larger ones, the second derivatives cancel until PyTorch's own are 1e-4 off.
    inputs = [x / 2 for x in operands((2, 3, 4), (5, 4), (5, 2), other, (2, 3, 5))]
    assert_twins(layer, inputs, device, max(derivatives(device), 1))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_low_rank_product_joins_quantised_weights(device: str, rows: int, dtype: str) -> None:
    x, dense, up, down = operands((rows, 64), (48, 64), (48, 8), (8, 64))
    x = x.to(getattr(torch, dtype))
    weight = heddle.QuantizedWeight.quantize(ours(dense, device), "nf4", 64)
    decoded = theirs(weight.dequantize())

    def reference(wide: Any) -> list[torch.Tensor]:
        leaves = [each.to(wide).requires_grad_() for each in (x.clone(), up.clone(), down.clone())]
        y = leaves[0] @ decoded.to(wide).T + leaves[0] @ leaves[2].T @ leaves[1].T
        return [y.detach(), *torch.autograd.grad(y.square().sum(), leaves)]

    leaves = [ours(each, device).requires_grad_() for each in (x, up, down)]
    y = F.fused_linear(leaves[0], weight, up=leaves[1], down=leaves[2])
    results = [y.detach(), *heddle.autograd.grad((y * y).sum(), leaves)]
    assert [result.dtype for result in results[2:]] == [heddle.float32] * 2
    for i, result in enumerate(results):
        assert_matches(result.to(y.dtype), lambda wide, i=i: reference(wide)[i])
    with heddle.no_grad():
        y = F.fused_linear(leaves[0], weight, up=leaves[1], down=leaves[2])
    assert_matches(y, lambda wide: reference(wide)[0])


@pytest.mark.parametrize(("reduction", "chunk_rows"), [("mean", 4), ("sum", None)])
def test_the_fused_loss_is_the_composition(device: str, reduction: str, chunk_rows: Any) -> None:
    inputs = operands((2, 5, 8), (21, 8), (21,), (21, 3), (3, 8))
    target = torch.tensor([[3, -100, 20, 0, 7], [-100, -100, 1, 1, 9]])
    x, weight, bias, up, down = leaves = [ours(each, device).requires_grad_() for each in inputs]
    options = {"bias": bias, "up": up, "down": down, "chunk_rows": chunk_rows}
    loss = F.linear_cross_entropy(x, weight, ours(target, device), reduction=reduction, **options)
    results = [loss.detach(), *heddle.autograd.grad(3 * loss, leaves)]

    x, weight, bias, up, down = leaves = [each.double().requires_grad_() for each in inputs]
    scores = twin.linear(x, weight + up @ down, bias).flatten(0, 1)
    loss = twin.cross_entropy(scores, target.flatten(), reduction=reduction)
    for result, exact in zip(results, [loss, *torch.autograd.grad(3 * loss, leaves)], strict=True):
        assert_matches(result, lambda _, exact=exact: exact.detach())


def test_the_fused_loss_takes_quantised_weights_and_no_targets(device: str) -> None:
    given, dense = operands((6, 32), (21, 32))
    weight = heddle.QuantizedWeight.quantize(ours(dense, device), "int8", 32)
    x, target = ours(given, device).requires_grad_(), torch.arange(6)
    loss = F.linear_cross_entropy(x, weight, ours(target, device))
    scores = given @ theirs(weight.dequantize()).T
    assert_matches(loss.detach(), lambda wide: twin.cross_entropy(scores.to(wide), target))
    loss = F.linear_cross_entropy(x, weight, ours(target * 0 - 100, device))
    assert loss.isnan().item()
    assert not heddle.autograd.grad(loss, [x])[0].any().item()


def test_mistakes_are_named() -> None:
    x, weight, up = heddle.ones(2, 4).requires_grad_(), heddle.ones(5, 4), heddle.ones(5, 3)
    target = heddle.tensor([0, 1])
    for call, message in [
        (lambda: F.fused_linear(x, weight, up=up), "either `down` or `reduced`"),
        (lambda: F.fused_linear(x, weight, up=up.t(), down=x), r"`up` has the shape \[3, 5\]"),
        (lambda: F.fused_linear(x, weight, up=up, down=x), r"must have \[3, 4\]"),
        (lambda: F.fused_linear(x, weight, up=up, reduced=x), r"must have \[2, 3\]"),
        (lambda: F.linear_cross_entropy(x, weight, target[:1]), "an integer for each row"),
        (lambda: F.linear_cross_entropy(x, weight.half(), target), "convert one"),
        (lambda: F.linear_cross_entropy(x, weight, target, reduction="none"), "mean or the sum"),
        (lambda: F.linear_cross_entropy(x, weight, target, chunk_rows=0), "cannot have 0 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        heddle.autograd.grad(F.linear_cross_entropy(x, weight, target), [x], create_graph=True)
