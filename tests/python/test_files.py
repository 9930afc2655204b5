"""Safetensors and NumPy's files, against the libraries that define them."""

import io
import json
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import test_docs
import torch
from oracle import LAYOUTS, ours, theirs, values

import heddle
from heddle.io import Checkpoint

CONFORMANCE = Path(os.environ.get("HEDDLE_CONFORMANCE_DIR", "../shared/conformance")) / "tensors"
NUMPY_TYPES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()


def array(code: str, *shape: int) -> np.ndarray:
    real, imaginary = np.random.default_rng(0).uniform(0, 100, (2, *shape))
    whole = real > 50 if "b" in code else real + 1j * imaginary if "c" in code else real
    return np.asarray(whole).astype(code)


def assert_equal(actual: np.ndarray, expected: np.ndarray) -> None:
    native = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(actual, native, strict=True)


def npy(header: str, data: bytes = b"") -> bytes:
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


@pytest.mark.skipif(not CONFORMANCE.exists(), reason="no conformance data")
def test_conformance() -> None:
    for file, expected in json.loads((CONFORMANCE / "expected.json").read_text()).items():
        loaded = heddle.load(CONFORMANCE / file)
        assert isinstance(loaded, heddle.Tensor) == ("" in expected), file
        tensors = {"": loaded} if "" in expected else loaded
        assert tensors.keys() == expected.keys(), file
        for name, tensor in tensors.items():
            assert list(tensor.shape) == expected[name]["shape"], (file, name)
            assert (
                Checkpoint.open(CONFORMANCE / file).info(name).stored_type
                == expected[name]["dtype"]
            )
            flat = torch.from_dlpack(tensor).double().flatten()
            weighted = flat * (torch.arange(len(flat)) % 251 + 1)
            for key, terms in (("sum", flat), ("weighted", weighted)):
                error = abs(terms.sum() - expected[name][key])
                assert error <= 1e-12 * terms.abs().sum(), (file, name)


def test_safetensors_both_ways(tmp_path: Path) -> None:
    path = tmp_path / "a.safetensors"
    saved = {code: torch.from_numpy(array(code, 3, 5)) for code in NUMPY_TYPES if code != "c16"}
    saved |= {name: values(3, dtype=name) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}
    saved |= {"empty": values(0, 2), 'é "number"\n': values()}
    safetensors.torch.save_file(saved, path, {"step": "7"})
    heddle.save(heddle.load(path), path, metadata=Checkpoint.open(path).metadata())
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"step": "7"} and set(file.keys()) == saved.keys()
        for name, tensor in saved.items():
            torch.testing.assert_close(file.get_tensor(name), tensor, rtol=0, atol=0)


def test_saves_any_layout_on_any_device(device: str, tmp_path: Path) -> None:
    whole = values(40, 40)
    leaf = ours(whole, device).requires_grad_()
    heddle.save({name: view(leaf) for name, view in LAYOUTS.items()}, tmp_path / "a.npz")
    loaded = heddle.load(tmp_path / "a.npz", device=device)
    for name, view in LAYOUTS.items():
        assert loaded[name].device == leaf.device and torch.equal(theirs(loaded[name]), view(whole))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_every_npy(version: tuple[int, int], tmp_path: Path) -> None:
    for code in (order + code for order in "<>" for code in NUMPY_TYPES):
        for expected in (array(code), array(code, 0, 3), array(code, 4, 1, 3, 2).T, array(code, 5)):
            with open(tmp_path / "misnamed.bin", "wb") as file:
                np.lib.format.write_array(file, expected, version)
            assert_equal(heddle.load(file.name).numpy(), expected)


def test_numpy_both_ways(tmp_path: Path) -> None:
    path = tmp_path / "a.npz"
    arrays = {code: array(code, 3, 2).T for code in NUMPY_TYPES}
    arrays |= {"é/a.npy": array(">f4", 50_000), "scalar": array("i4"), "": array("u1", 0)}
    for write in (np.savez, np.savez_compressed):
        write(path, **arrays)
        heddle.save(heddle.load(path), path)
        with np.load(path) as file:
            assert set(file) == arrays.keys()
            for name, expected in arrays.items():
                assert_equal(file[name], expected)
    assert {member.date_time for member in zipfile.ZipFile(path).filelist} == {
        (1980, 1, 1, 0, 0, 0)
    }
    heddle.save({}, path)
    assert not np.load(path) and heddle.load(path) == {}
    for name, tensor in (
        ("scalar", array("i4")),
        ("row", array("c8", 3)),
        ("b", array("b1", 2, 2)),
    ):
        heddle.save(heddle.from_numpy(tensor), tmp_path / f"{name}.npy")
        assert_equal(np.load(tmp_path / f"{name}.npy"), tensor)


def test_other_arrays_are_listed_and_never_unpickled(tmp_path: Path) -> None:
    others = {"U5": np.array(["label"]), "O": np.array([{}]), "record": np.zeros(1, [("]", "f4")])}
    np.savez(tmp_path / "a.npz", x=array("f8", 2), **others)
    checkpoint = Checkpoint.open(tmp_path / "a.npz")
    assert checkpoint.load("x", dtype=heddle.float32, device="check").dtype == heddle.float32
    for name in others:
        assert name in checkpoint and not checkpoint.info(name).readable
        with pytest.raises(NotImplementedError, match=f"a.npz: tensor '{name}': the type .*{name}"):
            checkpoint.load(name)


def test_npy_headers_of_other_writers(tmp_path: Path) -> None:
    (tmp_path / "a").write_bytes(npy('{"shape":(2L,1L),"fortran_order":False,"descr":"u1"}', b"ab"))
    assert heddle.load(tmp_path / "a").tolist() == [[97], [98]]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("(3,)", "truncated"),
        ("(1,)", "1 bytes follow the array"),
        ("(-2,)", "in place of a size"),
        ("(99999999999999999999,)", "in place of a size"),
        ("(4294967296, 4294967296)", "2^63"),
        ("(" + "1," * 64 + "2)", "more than 64 axes"),
        ("(2,), 'shape': (2,)", "twice"),
        ("print(1)", "in place of '('"),
    ],
)
def test_bad_npy_shapes(shape: str, message: str, tmp_path: Path) -> None:
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}"
    (tmp_path / "bad.npy").write_bytes(npy(header, b"ab"))
    with pytest.raises(ValueError, match=f"bad.npy: .*{re.escape(message)}"):
        heddle.load(tmp_path / "bad.npy")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_damage_shows_when_a_tensor_is_read(write: object, tmp_path: Path) -> None:
    buffer = io.BytesIO()
    write(buffer, a=array("f4", 50_000), b=array("f4", 2))
    content = bytearray(buffer.getvalue())
    content[100_000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    checkpoint = Checkpoint.open(tmp_path / "a.npz")
    assert checkpoint.info("a").shape == (50_000,) and checkpoint.load("b").shape == (2,)
    for _ in range(2):
        with pytest.raises(ValueError, match="a.npz: tensor 'a': 'a.npy' in the archive is"):
            checkpoint.load("a")
    (tmp_path / "cut.npz").write_bytes(content[:-30])
    with pytest.raises(ValueError, match="truncated"):
        heddle.load(tmp_path / "cut.npz")


def test_the_limit_on_expansion(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    np.savez_compressed(tmp_path / "a.npz", a=np.zeros(3 << 19, "u1"), b=np.zeros(1 << 20, "u1"))
    monkeypatch.setenv("HEDDLE_MAX_EXPANSION", "2")
    with pytest.raises(ValueError, match="limit of 2097152 bytes.*HEDDLE_MAX_EXPANSION above 2"):
        Checkpoint.open(tmp_path / "a.npz")
    monkeypatch.setenv("HEDDLE_MAX_EXPANSION", "3")
    assert heddle.load(tmp_path / "a.npz")["b"].shape == (1 << 20,)


def test_what_is_not_a_file_of_tensors(tmp_path: Path) -> None:
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("model.safetensors", "")
    (tmp_path / "json").write_text('{"hidden_size": 8}')
    (tmp_path / "lfs").write_text("version https://git-lfs.github.com/spec/v1\n")
    os.mkfifo(tmp_path / "pipe")
    causes = {"zip": "unpack it", "json": "not a shard index", "lfs": "git lfs", "pipe": "a pipe"}
    for name, cause in causes.items():
        with pytest.raises((ValueError, OSError), match=f"{name}: .*{cause}"):
            heddle.load(tmp_path / name)


def test_save_says_which_value_is_no_tensor(tmp_path: Path) -> None:
    with pytest.raises(TypeError, match="'epoch' has the type int"):
        heddle.save({"w": heddle.tensor([1]), "epoch": 3}, tmp_path / "a.safetensors")
    with pytest.raises(TypeError, match="and then the path"):
        heddle.save(tmp_path / "a.safetensors", {})


def test_the_manuals_examples(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    test_docs.test_recipes("files.md", tmp_path, monkeypatch)
    assert (tmp_path / "model.safetensors").exists()


def test_a_named_tensor_takes_the_dtype_that_is_asked_for(tmp_path: Path) -> None:
    heddle.save({"count": heddle.tensor([3])}, tmp_path / "a.safetensors")
    index = tmp_path / "a.index.json"
    index.write_text('{"weight_map": {"count": "./a.safetensors"}}')
    assert Checkpoint.open(index).load("count", dtype=heddle.float32).dtype == heddle.float32
    with pytest.raises(TypeError, match="the metadata must be a str"):
        heddle.save({}, tmp_path / "b.safetensors", metadata={"epoch": 3})
    assert repr(Checkpoint.open(index)) == "<Checkpoint of 1 tensors>"
    index.write_text('{"weight_map": []}')
    with pytest.raises(ValueError, match="'weight_map' is not an object"):
        Checkpoint.open(index)
