"""Matrix products and einsum against PyTorch."""

from typing import Any

import pytest
import torch
from oracle import assert_matches, ours, theirs, values
from twins import assert_twins, derivatives

import heddle
import heddle.nn.functional as F

SHAPES = [
    [(3,), (3,)],
    [(2, 3), (3,)],
    [(3,), (2, 3, 4)],
    [(2, 2, 3), (1, 3, 4)],
    [(2, 1, 2, 3), (3, 3, 2)],
    [(2, 2, 0), (2, 0, 3)],
    [(0, 2, 3), (0, 3, 2)],
]


def operands(shapes: list[tuple[int, ...]], dtype: str = "float64") -> list[torch.Tensor]:
    inputs = [values(*shape, dtype="float64", seed=i) for i, shape in enumerate(shapes)]
    if "complex" in dtype:
        return [torch.complex(x, x.cos()) for x in inputs]
    return inputs


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_matmul(dtype: str, device: str) -> None:
    for shapes in SHAPES if "check" in device else SHAPES[4:]:
        inputs = operands(shapes, dtype)
        assert_twins(lambda _, a, b: a @ b, inputs, device, derivatives(device), shapes)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "bfloat16", "float32"])
def test_a_batch_is_one_launch(dtype: str, device: str) -> None:
    a, b = values(3, 19, 70, dtype=dtype), values(3, 33, 70, dtype=dtype, seed=1)
    left, right = ours(a, device), ours(b, device).transpose(1, 2)
    place = heddle.Device(device)
    place.synchronize()
    before = place.kernel_stats().launches
    result = heddle.bmm(left, right)
    place.synchronize()
    assert place.kernel_stats().launches == before + 1
    if "int" in dtype:
        assert torch.equal(theirs(result), a @ b.mT)
    else:
        assert_matches(result, lambda wide: a.to(wide) @ b.to(wide).mT)


CALLS = {
    "mm": (lambda h, a, b: h.mm(a, b.t()), (2, 3), (4, 3)),
    "mv": (lambda _, a, b: a.mv(b), (2, 3), (3,)),
    "dot": (lambda _, a, b: a.dot(b), (3,), (3,)),
    "outer": (lambda h, a, b: h.outer(a, b), (2,), (3,)),
    "addmm": (lambda _, x, a, b: x.addmm(a, b, beta=0.5, alpha=-2), (2, 1), (2, 3), (3, 4)),
    "no beta": (lambda h, x, a: h.addmm(x + float("nan"), a, a, beta=0), (3,), (3, 3)),
    "linear": (lambda h, *xs: h.nn.functional.linear(*xs), (2, 2, 3), (4, 3), (4,)),
    "tensordot": (lambda h, a, b: h.tensordot(a, b), (2, 3, 4), (3, 4, 2)),
    "by axes": (lambda h, a, b: h.tensordot(a, b, ([2, 0], [0, 1])), (2, 3, 4), (4, 1, 2)),
}


@pytest.mark.parametrize("name", CALLS)
def test_operators(name: str, device: str) -> None:
    function, *shapes = CALLS[name]
    assert_twins(function, operands(shapes), device, derivatives(device))


EQUATIONS = {
    "bqhd, bkhd -> bhqk": [(2, 3, 2, 4), (2, 5, 2, 4)],
    "...ij,...jk": [(2, 1, 2, 3), (3, 3, 2)],
    "bA": [(2, 3)],
    "ii": [(3, 3)],
    "iji,j->ji": [(2, 3, 2), (3,)],
    "i...i->...": [(2, 3, 2)],
    "...j->j": [(2, 2, 3)],
    "ij,jk->ik": [(2, 1), (3, 4)],
    "i,j,,ij->": [(2,), (3,), (), (2, 3)],
    "ab,cd,bc,de,ax->ea": [(2, 3), (4, 2), (3, 4), (2, 3), (2, 2)],
    "ij,kj": [(2, 0), (3, 0)],
}


def test_einsum(device: str) -> None:
    for equation, shapes in list(EQUATIONS.items())[: None if "check" in device else 2]:
        assert_twins(
            lambda h, *xs, equation=equation: h.einsum(equation, *xs),
            operands(shapes),
            device,
            derivatives(device),
            equation,
        )


def test_einsum_avoids_a_huge_product() -> None:
    long = heddle.ones(1).expand(1 << 20)
    assert heddle.einsum("i,j,i,j->", [long] * 4).item() == 2**40


def test_a_weight_gets_one_gradient_in_its_own_layout(device: str) -> None:
    x = ours(values(50, 1, 40), device)
    weight = ours(values(30, 40), device).requires_grad_()
    place = heddle.Device(device)
    loss = F.linear(x, weight).sum()
    place.synchronize()
    before = place.memory_stats().allocated_bytes
    place.reset_peak()
    (gradient,) = heddle.autograd.grad(loss, [weight])
    assert gradient.stride() == weight.stride()
    assert_matches(gradient, lambda wide: theirs(x).to(wide).sum(0).expand(30, 40))
    assert place.memory_stats().peak_allocated_bytes - before < 25 * weight.numel() * 4


def test_fused_linear_has_a_gradient(device: str) -> None:
    def layer(library: Any, x: Any, weight: Any, norm: Any, bias: Any, residual: Any) -> Any:
        if library is heddle:
            options = {"norm_weight": norm, "bias": bias, "residual": residual}
            return F.fused_linear(x, weight, swiglu=True, norm_eps=0.1, **options)
        twin = torch.nn.functional
        gate, up = twin.linear(twin.rms_norm(x, [3], norm, 0.1), weight, bias).chunk(2, -1)
        return twin.silu(gate) * up + residual

    inputs = [x.float() / 2 for x in operands([(2, 3), (4, 3), (3,), (4,), (2, 2)])]
    assert_twins(layer, inputs, device, 1)
    x, weight = ours(inputs[0], device).requires_grad_(), ours(inputs[1], device)
    with pytest.raises(NotImplementedError, match="cache has no gradient"):
        F.fused_linear(x, weight, cache=heddle.zeros(1, 1, 2, 2, device=device))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "inner sizes 3 and 2", lambda x: x @ x),
        (ValueError, "hold f32 and f64", lambda x: x @ x.t().to(heddle.float64)),
        (NotImplementedError, "bools", lambda x: (x > 0) @ (x > 0).t()),
        (ValueError, "mm: the shapes", lambda x: x.mm(x[0])),
        (ValueError, "2 and 1 matrices", lambda x: x[:, None].bmm(x.t()[None])),
        (ValueError, "does not broadcast", lambda x: x[:, None].addmm(x, x.t())),
        (ValueError, "given twice", lambda x: heddle.tensordot(x, x, ([0, 0], [0, 0]))),
        (ValueError, "only letters", lambda x: heddle.einsum("i1", x)),
        (ValueError, "does not name the axes", lambda x: heddle.einsum("i", x)),
        (ValueError, "names 2 operands", lambda x: heddle.einsum("ij,j", x)),
        (ValueError, "j has the sizes 3 and 2", lambda x: heddle.einsum("ij,jk", x, x)),
        (ValueError, "in one operand", lambda x: heddle.einsum("ii", x[:1])),
        (ValueError, "k, and no operand", lambda x: heddle.einsum("ij->k", x)),
        (ValueError, "i twice", lambda x: heddle.einsum("ij->ii", x)),
    ],
)
def test_errors(error: type[Exception], message: str, call: Any) -> None:
    with pytest.raises(error, match=message):
        call(heddle.ones(2, 3))
