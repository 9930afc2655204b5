"""`heddle inspect` and `heddle convert`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import values
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from test_cli import assert_one_line, run

TENSORS = {
    "module.0.gamma": values(2, 3),
    "module.steps": torch.tensor(7),
    "optimizer.m": values(4),
}


@pytest.fixture
def weights(tmp_path: Path) -> Path:
    save_file(TENSORS, tmp_path / "in.safetensors", {"format": "pt"})
    return tmp_path / "in.safetensors"


def test_inspect(weights: Path) -> None:
    assert run("inspect", weights).stdout.splitlines() == [
        "format = pt",
        "",
        "module.0.gamma  F32      [2, 3]",
        "module.steps    I64      []",
        "optimizer.m     F32      [4]",
        "3 tensors, 11 elements",
    ]
    listing = json.loads(run("inspect", weights, "--json").stdout)
    assert listing["metadata"] == {"format": "pt"} and listing["tensors"].keys() == TENSORS.keys()
    assert listing["tensors"]["module.0.gamma"] == {"dtype": "F32", "shape": [2, 3]}


def test_inspect_escapes_and_shortens_a_files_text(weights: Path) -> None:
    save_file({"\x1b[2J\n": values(1)}, weights, {"long": '"' * 1000})
    long, _, tensor, _ = run("inspect", weights).stdout.splitlines()
    assert long == "long = " + '"' * 60 + "... (1000 bytes)" and tensor.startswith(r'"\x1b[2J\n"')


def test_convert_filters_renames_and_casts(weights: Path) -> None:
    renaming = ["--rename", "module.*=*", "--rename", "*.gam*=layers.*.sig*"]
    result = run("convert", "--exclude", "opt*", weights, weights, "--dtype", "bf16", *renaming)
    assert (result.stdout, result.stderr) == (f"wrote 2 tensors to {weights}\n", "")
    expected = {"layers.0.sigma": values(2, 3).bfloat16(), "steps": torch.tensor(7)}
    torch.testing.assert_close(load_file(weights), expected, rtol=0, atol=0)
    assert safe_open(weights, "pt").metadata() == {"format": "pt"}
    assert run("convert", weights, weights, "--drop-metadata").returncode == 0
    assert safe_open(weights, "pt").metadata() is None


def test_convert_between_formats(weights: Path, tmp_path: Path) -> None:
    result = run("convert", weights, tmp_path / "a.npy", "--include", "*.gamma")
    assert "metadata is left out" in result.stderr
    run("convert", tmp_path / "a.npy", tmp_path / "a.npz", "--rename", "=w")
    assert np.array_equal(np.load(tmp_path / "a.npz")["w"], values(2, 3).numpy())


def test_convert_warns_of_overflow(tmp_path: Path) -> None:
    torch.save({"w": torch.tensor([1e5, 1, torch.inf]), "empty": values(0)}, tmp_path / "a.pt")
    result = run("convert", tmp_path / "a.pt", tmp_path / "a.npz", "--dtype", "f16")
    assert result.stderr == "heddle: warning: 1 value of 'w' overflowed f16 to infinity\n"
    assert np.load(tmp_path / "a.npz")["w"].tolist() == [np.inf, 1, np.inf]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--include", "module"], "--include 'module' matches no tensor"),
        (["--exclude", "*.0"], "--exclude '*.0' matches no tensor"),
        (["--rename", "model.*=*"], "matches no tensor"),
        (["--rename", "module"], "takes OLD=NEW"),
        (["--rename", "module.*=a"], "as many * on each side"),
        (["--rename", "module.steps=optimizer.m"], "two tensors have the name 'optimizer.m'"),
        (["--dtype", "bf16"], "NumPy has no bf16"),
    ],
)
def test_convert_refusals(weights: Path, flags: list[str], message: str) -> None:
    result = run("convert", weights, weights.with_name("out.npz"), *flags)
    assert_one_line(result, message)
    assert list(weights.parent.iterdir()) == [weights]


def test_convert_warns_of_a_split_model(weights: Path) -> None:
    save_file(TENSORS, weights, {"split.count": "3"})
    assert "only one of a model's '3' files" in run("convert", weights, weights).stderr
