"""What bench/run.py writes. The cases themselves are timed, and so are not tests."""

import json
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

import measure
import run


def absent() -> measure.Result:
    raise measure.Unavailable("no such device")


def test_chosen_cases_become_rows(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    shapes = {"small": measure.Figure(2, 1), "large": measure.Figure(8, 1)}
    cases = {"a.one": lambda: measure.Result("GB/s", "a device", shapes), "a.two": absent}
    monkeypatch.setattr(run, "CASES", cases | {"b": pytest.fail})
    monkeypatch.setattr(sys, "argv", ["run.py", "a.", "--out", str(tmp_path / "out")])
    assert run.main() == 1
    row = json.loads((tmp_path / "out").read_text())
    assert row.keys() >= {"case", "ratio", "ours", "peer", "unit", "device", "commit"}
    assert row["ratio"] == pytest.approx(4)
    assert row["shapes"]["large"]["ratio"] == 8
    assert "a.two: not measured: no such device" in capsys.readouterr().err
