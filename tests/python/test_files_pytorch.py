"""What `torch.save` writes, and pickles that it would never write."""

import argparse
import collections
import json
import os
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from oracle import LAYOUTS, values

import heddle

DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float16
    bfloat16 float32 float64 complex64 complex128""".split()

Save = Callable[..., Path]


@pytest.fixture(params=["zip", "legacy"])
def save(request: pytest.FixtureRequest, tmp_path: Path) -> Save:
    def write(content: object, name: str = "model.pt", **options: Any) -> Path:
        is_zip = request.param == "zip"
        torch.save(content, tmp_path / name, _use_new_zipfile_serialization=is_zip, **options)
        return tmp_path / name

    return write


def assert_loads(path: Path, expected: dict[str, torch.Tensor]) -> None:
    loaded = {name: torch.from_dlpack(tensor) for name, tensor in heddle.load(path).items()}
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0)


def rezip(path: Path, change: Callable[[str, bytes], bytes | None]) -> None:
    """Compresses the archive, and drops the members for which `change` gives None."""
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function: Any, *arguments: object) -> None:
        self.call = (function, arguments)

    def __reduce__(self) -> Any:
        return self.call


def view_of_six(offset: object, shape: object, strides: object) -> Call:
    function, (storage, *_) = torch.arange(6.0).__reduce_ex__(2)
    return Call(function, storage, offset, shape, strides, False, {})


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_dtypes_and_views(save: Save, protocol: int) -> None:
    whole, waves = values(40, 40), torch.complex(values(2, 3), values(2, 3, seed=1))
    saved = {name: values(4, 3, dtype=name)[1:].t() for name in DTYPES}
    saved |= {name: view(whole) for name, view in LAYOUTS.items()}
    saved |= {
        "channels_last": values(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "overlapping": whole[0].unfold(0, 4, 1),
        "empty": whole[40:],
        "scalar": whole[39, 39],
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
    }
    assert_loads(save(saved, pickle_protocol=protocol), saved)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_training_checkpoint(save: Save, protocol: int) -> None:
    x = values(2)
    tagged, parameter = x.clone(), torch.nn.Parameter(x)
    tagged.note = parameter.note = "attributes"
    model = torch.nn.Linear(2, 2)
    plain = [None, 1.5, 2**70, -(2**40), b"\xff", b"", bytearray(2), 1j, {3}, frozenset([4])]
    plain += [np.float64(1), torch.Size([2]), torch.device("cpu"), torch.bfloat16, {1.5: 2}]
    checkpoint = {
        "model": model.state_dict(),
        "state": {0: {"step": x}, -(2**40): (None, [parameter])},
        "args": argparse.Namespace(rate=0.1, mean=tagged),
        "milestones": collections.Counter([30, 80]),
        "plain": plain,
        "parameter": torch.nn.Parameter(x),
    }
    expected = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    expected |= dict.fromkeys(
        ["state.0.step", f"state.{-(2**40)}.1.0", "args.mean", "parameter"], x
    )
    assert_loads(save(checkpoint, pickle_protocol=protocol), expected)
    assert heddle.load(save(x)).tolist() == x.tolist()


def test_python_2s_ordered_dict(save: Save) -> None:
    assert_loads(save(Call(collections.OrderedDict, [["a", values(2)]])), {"a": values(2)})


def test_shards(save: Save, tmp_path: Path) -> None:
    a, b = values(2), values(3)
    save({"a": a, "stray": a}, "one.bin")
    save({"b": b}, "two.bin")
    index = {"metadata": {"total_size": 20}, "weight_map": {"a": "one.bin", "b": "two.bin"}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert_loads(tmp_path, {"a": a, "b": b})


def test_archives_of_other_kinds(tmp_path: Path) -> None:
    path, whole = tmp_path / "model.pt", values(40, 40)
    saved = {name: view(whole) for name, view in LAYOUTS.items()}
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(saved, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_loads(path, saved)

    torch.save(saved, path)
    swapped = {"model/byteorder": b"big", "model/data/0": whole.numpy().byteswap().tobytes()}
    rezip(path, swapped.get)
    assert_loads(path, saved)
    rezip(path, lambda name, data: data[4:] if name == "model/data/0" else data)
    with pytest.raises(ValueError, match="has 6396 bytes, and should have 6400"):
        heddle.load(path)
    rezip(path, lambda name, data: None if name == "model/data/0" else data)
    with pytest.raises(ValueError, match="'model/data/0' is missing"):
        heddle.load(path)


def test_nothing_runs(save: Save, tmp_path: Path) -> None:
    path = save({"w": values(2), "hook": Call(os.mkdir, str(tmp_path / "ran"))})
    with pytest.raises(NotImplementedError, match="model.pt: the pickle needs 'posix.mkdir'"):
        heddle.load(path)
    assert not (tmp_path / "ran").exists()
    for content, name in ((torch.nn.ReLU(), "ReLU"), (values(2).to_sparse(), "sparse")):
        with pytest.raises(NotImplementedError, match=f"{name}.*state_dict"):
            heddle.load(save(content))
    path.write_bytes(pickle.dumps({"w": [1.0, 2.0]}))
    with pytest.raises(ValueError, match="torch.save did not write"):
        heddle.load(path)


def doubled(leaf: object, times: int) -> object:
    for _ in range(times):
        leaf = [leaf, leaf]
    return leaf


def holding_itself() -> object:
    items: list[object] = []
    items.append(items)
    return items


REFUSED: dict[str, Callable[[], object]] = {
    "ends 4 bytes past its data": lambda: view_of_six(1, (2, 3), (3, 1)),
    "not a whole number of 0 or more": lambda: view_of_six(5, (6,), (-1,)),
    "does not go with the strides": lambda: view_of_six(0, (2, 3), (1,)),
    "past 2^63": lambda: view_of_six(0, (5,), (2**62,)),
    "at most 64 sizes": lambda: view_of_six(0, (1,) * 65, (1,) * 65),
    "expands to more than its limit": lambda: values(1).expand(2**20, 2**20),
    "HEDDLE_MAX_EXPANSION": lambda: [values(2**16)] * 2000,
    "limit of 4000000 objects": lambda: doubled(None, 60),
    "limit of 100000 tensors": lambda: doubled(values(0), 17),
    "hold themselves": holding_itself,
    "more than 1024 bytes": lambda: {"a" * 1025: values(1)},
    "two tensors have the name 'a.0'": lambda: {"a": [values(1)], "a.0": values(1)},
    "neither text nor an integer": lambda: {(1, 2): values(1)},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(save: Save, message: str) -> None:
    with pytest.raises(ValueError, match=f"model.pt: .*{re.escape(message)}"):
        heddle.io.Checkpoint.open(save(REFUSED[message]()))


@pytest.mark.parametrize(
    ("message", "program"),
    [
        ("nested more than 128", lambda: b"N" + b"\x85" * 1_000_000),
        ("limit of 4000000 instructions", lambda: b"(1" * 2_000_001),
        ("memo index is too high", lambda: b"Nr\xff\xff\xff\xff"),
        ("memo entry is missing", lambda: b"h\0"),
        ("operand is missing", lambda: b"N(\x85"),
    ],
)
def test_hostile_pickles(message: str, program: Callable[[], bytes], tmp_path: Path) -> None:
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\2" + program() + b".")
    with pytest.raises(ValueError, match=message):
        heddle.load(tmp_path / "model.pt")


def test_every_truncation_is_refused(save: Save) -> None:
    path = save({"a": values(3)})
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="truncated"):
            heddle.load(path)


def test_a_second_save_in_a_legacy_file_is_not_dropped(tmp_path: Path) -> None:
    with open(tmp_path / "model.pt", "wb") as file:
        for _ in range(2):
            torch.save(values(2), file, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="several saves"):
        heddle.load(tmp_path / "model.pt")
