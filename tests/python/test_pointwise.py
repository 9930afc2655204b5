"""Pointwise operators against PyTorch's."""

import itertools
import math
import operator
from typing import Any

import numpy as np
import pytest
import torch
from oracle import FLOATS, LAYOUTS, assert_same, ours, theirs, values

import heddle

UNARY = "neg abs exp log sqrt rsqrt sin cos tanh sigmoid relu silu".split()
BINARY = "add sub mul div pow maximum minimum eq ne lt le gt ge".split()
DTYPES = [*FLOATS, "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.0, 100.0, -100.0, math.inf, -math.inf, math.nan]


def function(framework: Any, name: str) -> Any:
    return getattr(framework.nn.functional if name == "silu" else framework, name)


def check_all(names: list[str], operands: list[torch.Tensor], device: str) -> None:
    """Queues every operator before it reads a result, so that they share kernels."""
    copies = [ours(x, device) for x in operands]
    results = [function(heddle, name)(*copies) for name in names]
    for name, result in zip(names, results, strict=True):
        assert_same(result, function(torch, name)(*operands), name)


@pytest.mark.parametrize("dtype", [*FLOATS, "float64", "int32", "uint8"])
def test_every_operator(device: str, dtype: str) -> None:
    a, b = (values(1003, dtype=dtype, seed=seed) for seed in (1, 2))
    check_all(UNARY if "float" in dtype else UNARY[:-1], [a], device)
    check_all(BINARY, [a, b], device)


@pytest.mark.usefixtures("fusion")
def test_zeros_infinities_and_nans(device: str) -> None:
    a, b = torch.cartesian_prod(torch.tensor(SPECIAL), torch.tensor(SPECIAL)).t()
    check_all(UNARY, [a], device)
    check_all(BINARY, [a, b], device)


def test_bools(device: str) -> None:
    a, b = (values(67, dtype="bool", seed=seed) for seed in (1, 2))
    check_all([name for name in BINARY if name not in ("sub", "pow")], [a, b], device)
    with pytest.raises(ValueError, match="sub: it does not take bools"):
        ours(a, device) - ours(b, device)


def test_result_dtypes() -> None:
    def operands(framework: Any) -> list[Any]:
        kinds = itertools.product([(2,), ()], DTYPES)
        return [framework.empty(s, dtype=getattr(framework, d)) for s, d in kinds] + [True, 2, 2.5]

    pairs = list(zip(operands(heddle), operands(torch), strict=True))
    for (a, their_a), (b, their_b) in itertools.product(pairs[:-3], pairs):
        for apply in (operator.add, operator.truediv, operator.lt):
            assert f"torch.{apply(a, b).dtype.name}" == str(apply(their_a, their_b).dtype)
            assert f"torch.{apply(b, a).dtype.name}" == str(apply(their_b, their_a).dtype)


@pytest.mark.parametrize("source", DTYPES)
def test_conversions_and_mixed_operands(device: str, source: str) -> None:
    x = values(67, dtype=source)
    x = x.abs() if "float" in source else x
    copy = ours(x, device)
    casts = [copy.to(getattr(heddle, dtype)) for dtype in DTYPES]
    sums = [cast + copy for cast in casts]
    for dtype, cast, total in zip(DTYPES, casts, sums, strict=True):
        assert torch.equal(theirs(cast), x.to(getattr(torch, dtype))), dtype
        assert_same(total, x.to(getattr(torch, dtype)) + x, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_host_numbers(device: str, dtype: str) -> None:
    def compute(framework: Any, x: Any) -> list[Any]:
        return [
            *(x + 2, 2 - x, x * 0.1, 3 / x, x / 4, x**2, x**3, 2.0**x, x * 1e300),
            *(x == 0.1, 1 < x, np.float32(2) * x, x + np.int64(1), framework.where(x > 0, x, 7)),
        ]

    x = values(67, dtype=dtype)
    x[0] = 0.1
    results = compute(heddle, ours(x, device))
    for index, (result, expected) in enumerate(zip(results, compute(torch, x), strict=True)):
        assert_same(result, expected, index)


@pytest.mark.usefixtures("fusion")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device: str, layout: str, dtype: str) -> None:
    def compute(framework: Any, a: Any, b: Any) -> Any:
        x = LAYOUTS[layout](a)
        return framework.where(x > b[0, :19], x * b[:5, 8:27], b[:5, :1])

    a, b = (values(40, 40, dtype=dtype, seed=seed) for seed in (1, 2))
    assert_same(compute(heddle, ours(a, device), ours(b, device)), compute(torch, a, b))
    view = LAYOUTS[layout](ours(a, device))
    assert (view + 1).stride() == (LAYOUTS[layout](a) + 1).stride()


@pytest.mark.parametrize(
    "shape", [(), (0,), (3, 0, 2), (1,), (17,), (70001,), (3, 20000), (9000, 3), (3, 4, 5, 6)]
)
def test_sizes(device: str, shape: tuple[int, ...]) -> None:
    a, b = values(*shape, seed=1), values(*shape[-1:], seed=2)
    assert_same(ours(a, device) * ours(b, device), a * b)
    if len(shape) > 1:
        assert_same(ours(a, device).transpose(0, -1).contiguous(), a.transpose(0, -1))


def test_fusion_rounds_as_single_operators_do(device: str) -> None:
    x = values(1003, dtype="bfloat16")
    copy = ours(x, device)
    assert torch.equal(theirs((copy * copy + copy) * 3 - copy), (x * x + x) * 3 - x)


@pytest.mark.usefixtures("fusion")
@pytest.mark.parametrize("number", [1e5, 100_000])
def test_a_tensor_without_axes_is_not_narrowed_first(device: str, number: float) -> None:
    x, scale = torch.tensor([1e4, 1e-3], dtype=torch.float16), torch.tensor(number)
    assert_same(ours(x, device) / ours(scale, device), x / scale)
    assert_same(ours(x, device).mul_(ours(scale, device)), x * scale)


def test_in_place_forms(device: str) -> None:
    def compute(x: Any, wide: Any) -> Any:
        same = x
        x += wide
        x[1:] *= 3
        x **= 2
        x[:, ::2].sub_(wide[::2]).div_(2)
        assert x is same and x.mul_(x) is same
        return x

    x, wide = values(6, 10, dtype="float16"), values(10)
    assert_same(compute(ours(x, device), ours(wide, device)), compute(x.clone(), wide))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_with_aliasing(device: str, seed: int) -> None:
    views = [lambda x: x[:4, :4], lambda x: x[1:, 1:], lambda x: x[:4, :4].t()]
    generator = np.random.default_rng(seed)
    expected = [values(5, 5, dtype="int64", seed=i) for i in range(3)]
    actual = [ours(x, device) for x in expected]
    for action, i, j, k, u, v in generator.integers(3, size=(30, 6)):
        for pool in (expected, actual):
            source = views[v](pool[j])
            # PyTorch refuses a partial overlap, where Heddle reads the old values.
            source = source.clone() if pool is expected else source
            if action == 0:
                pool[k] = pool[i] - pool[j].t()
            elif action == 1:
                views[u](pool[i]).add_(source)
            else:
                views[u](pool[i]).copy_(source * 3)
    for result, wanted in zip(actual, expected, strict=True):
        assert_same(result, wanted)


def test_errors(device: str) -> None:
    x = heddle.ones(2, 3, device=device)
    with pytest.raises(ValueError, match=r"mul: the shapes \[2, 3\] and \[2\] do not broadcast"):
        x * x[:, 0]
    with pytest.raises(ValueError, match=r"does not broadcast to \[3\]"):
        x[0].add_(x)
    with pytest.raises(ValueError, match="the condition holds f32"):
        heddle.where(x, 1, 2)
    with pytest.raises(TypeError):
        x + "1"
    with pytest.raises(TypeError):
        x + 2**64
    if device != "cpu":
        with pytest.raises(ValueError, match=f"the tensors are on {device} and cpu"):
            x + x.cpu()
