"""The two numerical checks. tests/tensor has a device that fails the second."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator

import pytest
from operator_cases import Case, Refused, check
from operator_table import ROWS

import heddle


@pytest.fixture(autouse=True)
def turn_off() -> Iterator[None]:
    yield
    heddle.set_numerical_checks()


def test_the_first_operator_that_makes_one_is_named(device: str) -> None:
    heddle.set_numerical_checks(finite=True)
    x = heddle.tensor([0.0, 1.0], device=device, requires_grad=True)
    for text, call in [
        ("log: it made a NaN", lambda: (x - 1).log().exp()),
        ("div: it made an infinity", lambda: x.clone().div_(x - 1)),
        ("to: it made an infinity", lambda: (x * 1e6).half()),
        ("matmul: it made an infinity", lambda: (x * 1e30) @ (x * 1e30)),
        ("copy: it made an infinity", lambda: (x + math.inf).half().__setitem__(0, x[1] * 1e6)),
        ("var: it made a NaN", lambda: x[:1].var()),
        ("softmax: it made a NaN", lambda: x.masked_fill(x >= 0, -math.inf).softmax(0)),
        ("backward of sqrt: it made an infinity", lambda: (x.sqrt() + 1).sum().backward()),
    ]:
        with pytest.raises(heddle.NumericalError, match=f"^{text}"):
            call()


def test_what_was_given_or_stays_inside_an_operator_passes() -> None:
    heddle.set_numerical_checks(finite=True)
    x = heddle.tensor([0.0, 1.0], device="check", requires_grad=True)
    (x.masked_fill(x == 0, -math.inf).softmax(0).sum() + (x * 0).norm() + (x**x)[1]).backward()
    assert x.grad.isfinite().all()
    unset = heddle.empty(4, device="check")
    unset[:1], unset[[2]] = 1, 2
    assert math.isnan(heddle.tensor(math.nan, device="check") + 1)


@pytest.mark.parametrize("setting", ["HEDDLE_CHECK_FINITE", "HEDDLE_CHECK_AGAINST_CPU"])
def test_each_has_a_setting(setting: str) -> None:
    program = "import heddle; c = heddle.numerical_checks(); print(c.finite, c.against_cpu)"
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env={**os.environ, setting: "1"}
    )
    assert printed.split() == [str(name in setting).encode() for name in ("FINITE", "CPU")]


@pytest.mark.parametrize("name", ["softmax.-1", "linear", "scatter_add", "gelu", "max.last"])
def test_a_sound_device_passes_both(
    device: str, name: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    heddle.set_numerical_checks(finite=True, against_cpu=True)
    (row,) = [row for row in ROWS if row.name == name]
    try:
        check(
            row, Case("float32", "transposed", "odd", True, bool(row.in_place)), device, monkeypatch
        )
    except Refused:
        pytest.fail("PyTorch takes this case")


def test_rounding_in_a_chain_of_writes_is_no_difference() -> None:
    heddle.set_numerical_checks(against_cpu=True)
    x = heddle.linspace(1, 2, 64)
    squares = x * x
    squares.tolist()
    assert (x * x).sub_(squares).sign_().abs().sum().item() == 0
