"""GGUF files, as the `gguf` package writes and dequantizes them."""

import json
import os
import struct
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import heddle
from heddle.io import Checkpoint

DECODED = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K".split()


def write(path: Path, fill: Callable[[gguf.GGUFWriter], object], **options: object) -> Path:
    writer = gguf.GGUFWriter(path, "test", **options)
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


# No file holds Q8_1, and ggml and its Python package disagree on its size.
@pytest.mark.parametrize(
    "kind", [t for t, (size, _) in gguf.GGML_QUANT_SIZES.items() if size > 1 and t != Type.Q8_1]
)
def test_quantized_types(kind: Type, tmp_path: Path) -> None:
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (2, 5, 3 * size), np.uint8)
    path = write(tmp_path / "a.gguf", lambda writer: writer.add_tensor("w", blocks, raw_dtype=kind))
    checkpoint = Checkpoint.open(path)
    info = checkpoint.info("w")
    assert (info.stored_type, info.shape) == (kind.name, (2, 5, 3 * elements))
    np.testing.assert_array_equal(checkpoint.blocks("w").numpy(), blocks, strict=True)
    assert info.readable == (kind.name in DECODED)
    if not info.readable:
        with pytest.raises(NotImplementedError, match=f"a.gguf: tensor 'w': .*{kind.name}"):
            checkpoint.load("w")
        return
    with np.errstate(invalid="ignore"):
        expected = gguf.dequantize(blocks, kind)
    np.testing.assert_array_equal(checkpoint.load("w").numpy(), expected, strict=True)


def test_plain_types_and_metadata(tmp_path: Path) -> None:
    arrays = {
        code: np.arange(6, dtype=code).reshape(2, 3) for code in "f2 f4 f8 i1 i2 i4 i8".split()
    }
    lists = {"tokens": ['"é\\', "\n\0"], "scores": [0.5, float("-inf")], "nested": [[1], [2, 3]]}

    def fill(writer: gguf.GGUFWriter) -> None:
        writer.add_custom_alignment(256)
        for bits in (8, 16, 32, 64):
            getattr(writer, f"add_int{bits}")(f"i{bits}", -(2 ** (bits - 1)))
            getattr(writer, f"add_uint{bits}")(f"u{bits}", 2**bits - 1)
        writer.add_float32("f32", 1e-5)
        writer.add_float64("f64", 0.1 + 0.2)
        writer.add_bool("flag", True)
        writer.add_string("bytes", b"\xff")
        for key, items in lists.items():
            writer.add_array(key, items)
        for name, array in arrays.items():
            writer.add_tensor(name, array)

    checkpoint = Checkpoint.open(write(tmp_path / "a.gguf", fill))
    for name, array in arrays.items():
        np.testing.assert_array_equal(checkpoint.load(name).numpy(), array, strict=True)
    with pytest.raises(ValueError, match="not quantized"):
        checkpoint.blocks("f4")
    metadata = checkpoint.metadata()
    assert metadata.pop("general.architecture") == "test"
    assert metadata.pop("bytes").encode(errors="surrogateescape") == b"\xff"
    expected = {"general.alignment": 256, "f32": 1e-5, "f64": 0.1 + 0.2, "flag": True} | lists
    for bits in (8, 16, 32, 64):
        expected |= {f"i{bits}": -(2 ** (bits - 1)), f"u{bits}": 2**bits - 1}
    assert {key: json.loads(text) for key, text in metadata.items()} == expected


def test_truncated_and_big_endian_files(tmp_path: Path) -> None:
    def fill(writer: gguf.GGUFWriter) -> None:
        writer.add_tensor("w", np.ones(8, "f4"))

    path = write(tmp_path / "a.gguf", fill)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="a.gguf: .*truncated"):
            heddle.load(path)
    with pytest.raises(NotImplementedError, match="big-endian"):
        heddle.load(write(path, fill, endianess=gguf.GGUFEndian.BIG))


def named(name: str, layout: str, *fields: int) -> bytes:
    return struct.pack(f"<Q{len(name)}s{layout}", len(name), name.encode(), *fields)


def row(name: str, size: int, kind: int = Type.F32, offset: int = 0) -> bytes:
    return named(name, "IQIQ", 1, size, kind, offset)


REFUSED = {
    "overlaps": (2, 0, row("a", 16) + row("b", 8, offset=32)),
    "not a multiple of 32": (1, 0, row("a", 1, offset=4)),
    "ends past it": (1, 0, row("a", 8, offset=2**64 - 32)),
    "not whole Q4_0 blocks": (1, 0, row("a", 33, Type.Q4_0)),
    "negative size": (1, 0, row("a", 2**63)),
    r"past 2\^63": (1, 0, row("a", 2**62)),
    "type number 99": (1, 0, row("a", 1, 99)),
    "two tensors have the name": (2**60, 0, b""),
    "appears twice": (0, 2**60, b""),
    "more than 64 axes": (1, 0, named("a", "I", 2**32 - 1)),
    "power of two": (0, 1, named("general.alignment", "II", 4, 0)),
    "an array claims": (0, 1, named("a", "IIQ", 9, 0, 2**60)),
    "nested more than 128": (0, 1, named("a", "I", 9) + struct.pack("<IQ", 9, 1) * 10_000),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message: str, tmp_path: Path) -> None:
    tensors, keys, fields = REFUSED[message]
    header = b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + fields
    (tmp_path / "a.gguf").write_bytes(header + bytes(256))
    with pytest.raises((ValueError, NotImplementedError), match=f"a.gguf: .*{message}"):
        Checkpoint.open(tmp_path / "a.gguf")
