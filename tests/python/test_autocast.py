"""Autocast against PyTorch's, whose CUDA lists are read from fake tensors."""

import contextlib
import itertools
import threading
import warnings
from collections.abc import Iterator

import pytest
import torch
from operator_cases import REFUSALS, Case, Operand
from operator_table import ROWS, Row
from oracle import ours, theirs, values
from torch._subclasses import FakeTensorMode

import heddle

# The dtypes of the first operand, and of the rest.
MIXES = [("float32", "float32"), ("bfloat16", "bfloat16"), ("bfloat16", "float32")]
# Fake tensors pass these with dtypes that real ones would not.
LAX_FAKES = ("complex", "polar", "__setitem__", "index_add", "index_copy")


@contextlib.contextmanager
def their_autocast(kind: str, dtype: torch.dtype) -> Iterator[None]:
    """`torch.autocast` would turn itself off without a GPU."""
    usual = torch.get_autocast_dtype(kind)
    torch.set_autocast_enabled(kind, True)
    torch.set_autocast_dtype(kind, dtype)
    try:
        yield
    finally:
        torch.set_autocast_enabled(kind, False)
        torch.set_autocast_dtype(kind, usual)


def dtypes_of(result: object) -> list[str]:
    return [str(y.dtype).split(".")[1] for y in (result if isinstance(result, tuple) else [result])]


def their_dtypes(row: Row, given: list[torch.Tensor], kind: str) -> list[str]:
    # Fake tensors check little, so real ones decide whether the row takes floats.
    row.call(torch, *(x.float() if x.is_floating_point() else x for x in given))
    with their_autocast(kind, torch.bfloat16):
        if kind == "cpu":
            return dtypes_of(row.call(torch, *given))
        with FakeTensorMode():
            fakes = [torch.empty(x.shape, dtype=x.dtype, device=kind) for x in given]
            return dtypes_of(row.call(torch, *fakes))


@pytest.mark.parametrize(("device_name", "kind"), [("cpu", "cpu"), ("check", "cuda")])
def test_every_operator_gives_pytorchs_dtype(device_name: str, kind: str) -> None:
    warnings.simplefilter("ignore")
    wrong, compared = [], 0
    for row, (first, rest) in itertools.product(ROWS, MIXES):
        cases = [Case(dtype, "dense", "odd", True) for dtype in [first, *[rest] * 3]]
        pairs = zip(row.operands, cases, strict=False)
        given = [Operand.make(text, case, "dense").base for text, case in pairs]
        try:
            expected = their_dtypes(row, given, kind)
        except REFUSALS:
            continue
        try:
            with heddle.autocast(device_name, heddle.bfloat16):
                found = dtypes_of(row.call(heddle, *(ours(x, device_name) for x in given)))
        except ValueError as error:
            if kind == "cuda" and row.name.startswith(LAX_FAKES) and first == "bfloat16":
                continue
            found = [str(error)]
        compared += 1
        if found != expected:
            wrong.append(f"{row.name} of {first} and {rest}: {found}, not {expected}")
    assert compared > 2 * len(ROWS) and not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_values_and_gradients(device: str, dtype: str) -> None:
    given = [values(5, 8, seed=1), values(6, 8, seed=2), values(6, seed=3)]
    results = []
    for f, place, kind in [
        (heddle, lambda x: ours(x, device), device),
        (torch, torch.clone, "cpu"),
    ]:
        leaves = [place(x).requires_grad_() for x in given]
        with f.autocast(kind, getattr(f, dtype)):
            y = f.nn.functional.linear(*leaves)
            y.float().square().sum().backward()
        results.append([y.detach(), *(x.grad for x in leaves)])
    for found, expected in zip(*results, strict=True):
        step = torch.finfo(getattr(torch, dtype)).eps * float(expected.abs().max())
        torch.testing.assert_close(theirs(found), expected, rtol=0, atol=step)


def test_it_nests_and_belongs_to_its_thread_and_its_devices() -> None:
    x, elsewhere = heddle.ones(2, 2), heddle.ones(2, 2, device="check")
    seen = []

    def note() -> None:
        seen.append((x @ x).dtype.name)

    with heddle.autocast("cpu"):
        note()
        with heddle.autocast("cpu", heddle.float16):
            heddle.autocast("cpu", enabled=False)(note)()
            with heddle.autocast("cuda", enabled=False), heddle.autocast("cpu"):
                note()
        thread = threading.Thread(target=note)
        thread.start()
        thread.join()
        note()
        assert (elsewhere @ elsewhere).dtype == heddle.float32
        assert (x.double() @ x.double()).dtype == heddle.float64
        assert heddle.is_autocast_enabled("cpu") and not heddle.is_autocast_enabled("cuda")
    note()
    assert seen == "bfloat16 float32 float16 float32 bfloat16 float32".split()
    with pytest.raises(ValueError, match="f16 or bf16"), heddle.autocast("cpu", heddle.int8):
        pass
