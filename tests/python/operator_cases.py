"""Runs a row of the operator table in Heddle and in PyTorch, and compares values and gradients."""

import contextlib
import math
import warnings
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from operator_table import Row
from oracle import ours, theirs

import heddle

FLOATS = ["float32", "float16", "bfloat16", "float64"]
DTYPES = [*FLOATS, "complex64", "complex128", "bool", "uint8", "int8", "int16", "int32", "int64"]
LAYOUTS = ["dense", "transposed", "sliced", "broadcast"]
SIZES = {
    "empty": {"a": 2, "b": 0, "c": 3},
    "one": {"a": 1, "b": 1, "c": 1},
    "odd": {"a": 3, "b": 5, "c": 19},
}
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)


@dataclass(frozen=True)
class Case:
    dtype: str
    layout: str
    size: str
    fused: bool
    in_place: bool = False


class Refused(Exception):
    """PyTorch has nothing to compare with."""


def draw(kind: str, shape: list[int], dtype: torch.dtype, sizes: dict[str, int]) -> torch.Tensor:
    """Values of that kind, from PyTorch's seeded generator."""
    if kind.startswith(("index_", "distinct_")):
        length = sizes[kind[-1]]
        if kind.startswith("distinct_"):
            return torch.rand(shape).argsort(-1)
        if length == 0 and math.prod(shape) > 0:
            raise Refused
        return torch.randint(max(length, 1), shape)
    if kind == "mask":
        return torch.rand(shape) < 0.5
    if dtype.is_complex:
        return torch.complex(
            draw(kind, shape, dtype.to_real(), sizes),
            draw("ties" if kind == "ties" else "unit", shape, dtype.to_real(), sizes),
        )
    normal = torch.randn(shape, dtype=torch.float64)
    if dtype == torch.bool:
        return (normal > 0) | (kind in ("nonzero", "positive"))
    if not dtype.is_floating_point and kind in ("", "nonzero", "positive", "above_one"):
        normal = normal * 4
    numbers = {
        "": lambda: normal,
        "unit": lambda: 0.9 * normal.tanh(),
        "positive": lambda: normal.abs() + (0.3 if dtype.is_floating_point else 1),
        "above_one": lambda: normal.abs() + 1.2,
        "near_one": lambda: 1 + 0.2 * normal,
        "nonzero": lambda: normal + normal.sign(),
        "small": lambda: 1.5 + 1.4 * normal.tanh(),
        "ties": lambda: (1.2 * normal).round() + 0,
        "chance": lambda: normal.sigmoid(),
        "nans": lambda: normal.where((normal < 1.8) | (not dtype.is_floating_point), math.nan),
    }[kind]()
    return (numbers.abs() if dtype == torch.uint8 else numbers).to(dtype)


@dataclass(frozen=True)
class Operand:
    """Dense values, and the view of it that has the layout under test."""

    base: torch.Tensor
    shape: list[int]
    layout: str

    @staticmethod
    def make(text: str, case: Case, layout: str) -> "Operand":
        axes, _, kind = text.partition(":")
        sizes = SIZES[case.size]
        shape = [sizes[axis] if axis in sizes else int(axis) for axis in axes]
        if not shape or kind.startswith("distinct_"):
            layout = "dense"
        stored = {
            "dense": shape,
            "transposed": shape[::-1],
            "sliced": [2 * size + 1 for size in shape],
            "broadcast": [*shape[:-1], 1],
        }[layout]
        return Operand(draw(kind, stored, getattr(torch, case.dtype), sizes), shape, layout)

    def leaf(self, base: Any) -> Any:
        """A broadcast one is its own view, so that each element's gradient is compared."""
        return base.expand(self.shape) if self.layout == "broadcast" else base

    def view(self, base: Any) -> Any:
        if self.layout == "transposed":
            return base.permute(tuple(reversed(range(base.dim()))))
        if self.layout == "sliced":
            return base[(slice(1, None, 2),) * base.dim()]
        return base


def is_continuous(x: Any) -> bool:
    return x.is_floating_point() or x.is_complex()


def widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float64)) if is_continuous(x) else x


class Run:
    """The stages of a case in one framework. `place` brings a tensor of PyTorch's to it."""

    def __init__(self, framework: Any, place: Any, operands: list[Operand]) -> None:
        self.framework, self.place, self.operands = framework, place, operands
        self.bases = [operand.leaf(place(operand.base)) for operand in operands]
        self.leaves = [base.requires_grad_() for base in self.bases if is_continuous(base)]

    def values(self, row: Row, in_place: bool) -> list[Any]:
        bases = [self.bases[0].clone(), *self.bases[1:]] if in_place else self.bases
        views = [operand.view(base) for operand, base in zip(self.operands, bases, strict=True)]
        if not in_place:
            result = row.call(self.framework, *views)
            return list(result) if isinstance(result, tuple) else [result]
        assert row.in_place and row.in_place(self.framework, *views) is views[0]
        return [bases[0]]

    def gradients(self, outputs: list[Any], weights: list[Any], again: bool) -> list[Any]:
        """Of the outputs that have a weight."""
        pairs = [(y, self.place(w)) for y, w in zip(outputs, weights, strict=True) if w is not None]
        # One framework may see that a gradient is constant where the other does not.
        pairs = [(y, weight.to(y.dtype)) for y, weight in pairs if y.requires_grad]
        if not pairs:
            return [self.framework.zeros_like(leaf) for leaf in self.leaves]
        chosen, given = zip(*pairs, strict=True)
        options = {"create_graph": again, "allow_unused": True, "materialize_grads": True}
        return list(self.framework.autograd.grad(chosen, self.leaves, given, **options))


def weights_for(outputs: list[torch.Tensor]) -> list[torch.Tensor | None]:
    return [draw("", list(y.shape), y.dtype, {}) if y.requires_grad else None for y in outputs]


def compare(
    actual: heddle.Tensor, expected: torch.Tensor, exact: torch.Tensor, unit: float
) -> None:
    """In f32, within 1e-4. In 16 bits, within twice PyTorch's own error, which counts as one
    rounding at the least. `unit` is the precision of the coarsest operand.
    """
    found = theirs(actual.detach())
    expected, exact = (x.detach().resolve_conj().resolve_neg() for x in (expected, exact))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if not is_continuous(found):
        return torch.testing.assert_close(found, expected)
    unit = max(unit, torch.finfo(found.dtype).eps)
    finite = expected.isfinite()
    largest = float(expected[finite].abs().max()) if finite.any() else 0
    if unit > 1e-4:
        exact = torch.where(finite & exact.isfinite(), exact, expected)
        own = float((exact - expected)[finite].abs().max()) if finite.any() else 0
        options = {"rtol": 0, "atol": max(2 * own, unit * largest)}
        return torch.testing.assert_close(widened(found), widened(exact), equal_nan=True, **options)
    relative = 1e-4 if unit > 1e-10 else 1e-10
    # The operands are near 1, so a result that cancels has an error of their size.
    options = {"rtol": relative, "atol": relative / 20 * max(largest, 1)}
    torch.testing.assert_close(found, expected, equal_nan=True, **options)


def compare_all(stage: str, results: list[list[Any]], unit: float) -> None:
    for index, trio in enumerate(zip(*results, strict=True)):
        try:
            compare(*trio, unit)
        except AssertionError as error:
            raise AssertionError(f"{stage} {index}: {error}") from None


def lacks_kernel(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) or "not implemented" in str(error)


def check(row: Row, case: Case, device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    """Raises `Refused` where PyTorch does not take the case."""
    warnings.simplefilter("ignore")
    monkeypatch.setenv("HEDDLE_FUSION", str(int(case.fused)))
    torch.manual_seed(0)
    # A tensor that repeats its elements cannot be written.
    first_layout = "dense" if case.in_place and case.layout == "broadcast" else case.layout
    layouts = [first_layout, *[case.layout] * len(row.operands)]
    operands = [
        Operand.make(t, case, layout) for t, layout in zip(row.operands, layouts, strict=False)
    ]
    mine = Run(heddle, lambda x: ours(x, device), operands)
    oracle = Run(torch, torch.clone, operands)
    try:
        expected = oracle.values(row, case.in_place)
    except REFUSALS as error:
        if not (row.lenient or lacks_kernel(error)):
            with contextlib.suppress(*REFUSALS):
                mine.values(row, case.in_place)
                raise AssertionError(f"only PyTorch refuses it: {error}") from None
        raise Refused from None
    if any(y.dtype == torch.complex32 for y in expected):
        raise Refused

    dtype = getattr(torch, case.dtype)
    unit = torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0
    runs = [mine, oracle, Run(torch, lambda x: widened(x).clone(), operands)]
    results = [mine.values(row, case.in_place), expected, runs[2].values(row, case.in_place)]
    compare_all("value", results, unit)
    assert [y.requires_grad for y in results[0]] == [y.requires_grad for y in expected]

    stages = ["gradient", "second gradient"] if 0 < unit < 1e-10 else ["gradient"]
    for stage in stages:
        weights = weights_for(results[1])
        if all(weight is None for weight in weights):
            return
        again = stage != stages[-1]
        try:
            wanted = [
                run.gradients(y, weights, again)
                for run, y in zip(runs[1:], results[1:], strict=True)
            ]
        except RuntimeError:
            return  # PyTorch has no such derivative.
        results = [mine.gradients(results[0], weights, again), *wanted]
        compare_all(stage, results, unit)
