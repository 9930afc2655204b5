"""Pointwise operators against PyTorch's, where the operator table does not go."""

import itertools
import math
import operator
from typing import Any

import numpy as np
import pytest
import torch
from operator_table import BINARY, SELECTING, UNARY, Row
from oracle import FLOATS, LAYOUTS, assert_same, ours, theirs, values

import heddle

DTYPES = [*FLOATS, "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
COMPLEX = ["complex64", "complex128"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.0, 100.0, -100.0, math.inf, -math.inf, math.nan]
EXTREMES = [1, -1, 2, -3, 7, 8, 127, -127]


def check_rows(rows: list[Row], numbers: torch.Tensor, device: str) -> None:
    """On every pair of the numbers. All are queued before one is read, so they share kernels."""
    a, b = torch.cartesian_prod(numbers, numbers).t()
    given = [a, b, b.roll(5)]
    copies = [ours(x, device) for x in given]
    results = []
    for row in rows:
        count = len(row.operands)
        try:
            expected = row.call(torch, *given[:count])
        except (RuntimeError, TypeError):
            continue
        if isinstance(expected, torch.Tensor) and "mask" not in " ".join(row.operands):
            results.append((row.name, row.call(heddle, *copies[:count]), expected))
    assert len(results) > len(rows) / 2
    for name, found, expected in results:
        assert_same(found, expected, name)


def test_zeros_infinities_and_nans(device: str) -> None:
    check_rows([*UNARY, *BINARY, *SELECTING], torch.tensor(SPECIAL), device)


def test_integers_wrap_and_shift_out(device: str) -> None:
    check_rows([*UNARY[:10], *BINARY], torch.tensor(EXTREMES, dtype=torch.int8), device)


def test_the_branch_cuts_of_complex_functions() -> None:
    parts = torch.tensor([0.0, -0.0, 0.5, -0.5, 2, -2, 30, -30])
    z = torch.view_as_complex(torch.cartesian_prod(parts, parts))
    for name in "sqrt log log1p asin acos atan asinh acosh atanh tan tanh angle sgn".split():
        assert_same(getattr(ours(z, "check"), name)(), getattr(z, name)(), name)


def test_result_dtypes() -> None:
    def operands(framework: Any, **place: str) -> list[Any]:
        kinds = itertools.product([(2,), ()], DTYPES + COMPLEX)
        return [framework.empty(s, dtype=getattr(framework, d), **place) for s, d in kinds] + [
            True,
            2,
            2.5,
            1j,
        ]

    pairs = list(zip(operands(heddle), operands(torch, device="meta"), strict=True))
    for (a, their_a), (b, their_b) in itertools.product(pairs[:-4], pairs):
        for apply in (operator.add, operator.truediv, operator.eq):
            # There is no complex32 here.
            expected = str(apply(their_a, their_b).dtype).replace("complex32", "complex64")
            assert f"torch.{apply(a, b).dtype.name}" == expected
            assert f"torch.{apply(b, a).dtype.name}" == expected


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


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"])
def test_a_dtype_without_arithmetic_is_stored_viewed_and_cast(device: str, dtype: str) -> None:
    def compute(f: Any, x: Any) -> list[Any]:
        stored = x.to(getattr(f, dtype))
        return [
            stored.t()[1:].clone().float(),
            stored.view(f.uint8),
            stored == stored[0],
            stored.view(f.int8).view(stored.dtype).long(),
        ]

    x = values(4, 8).abs() * 20
    for found, expected in zip(compute(heddle, ours(x, device)), compute(torch, x), strict=True):
        assert torch.equal(theirs(found), expected)
    with pytest.raises(NotImplementedError, match="no arithmetic"):
        ours(x, device).to(getattr(heddle, dtype)) + 1


def test_errors(device: str) -> None:
    x = heddle.ones(2, 3, device=device)
    with pytest.raises(ValueError, match=r"mul: the shapes \[2, 3\] and \[2\] do not broadcast"):
        x * x[:, 0]
    with pytest.raises(ValueError, match=r"does not broadcast to \[3\]"):
        x[0].add_(x)
    with pytest.raises(ValueError, match="the condition holds f32"):
        heddle.where(x, 1, 2)
    for text, call in [
        ("sub: it does not take bools", lambda: x.bool() - x.bool()),
        ("bitwise_and: it takes integers", lambda: x & x),
        ("floor: it does not take complex", lambda: x.cfloat().floor()),
        ("divisor is zero", lambda: x.long() // 0),
        ("does not fit i8", lambda: x.char() // 256),
        ("does not fit i8", lambda: x.char() ** 256),
        ("does not fit i8", lambda: x.char().clamp_max(200)),
        ("does not fit f16", lambda: x.half().masked_fill(x > 0, -1e9)),
        ("no negative powers", lambda: x.long() ** -1),
        ("cannot scale", lambda: x.long().add(1, alpha=0.5)),
        ("at least one bound", lambda: x.clamp()),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
    with pytest.raises(TypeError):
        x + "1"
    with pytest.raises(TypeError):
        x + 2**64
    if device != "cpu":
        with pytest.raises(ValueError, match=f"the tensors are on {device} and cpu"):
            x + x.cpu()


def test_integers_past_int64() -> None:
    largest = heddle.full((1,), 2**64 - 1, dtype=heddle.uint64, device="check")
    assert largest.tolist() == [2**64 - 1]
    assert (largest == 2**64 - 1).tolist() == [True]
    assert (largest.double() - 2**63).tolist() == [2**63]
    for call in (
        lambda: largest.long() < 2**63,
        lambda: heddle.full((1,), 2**63),
        lambda: heddle.tensor([2**63, 1]),
    ):
        with pytest.raises(ValueError, match="does not fit"):
            call()
    with pytest.raises(OverflowError):
        _ = largest == 2**64
