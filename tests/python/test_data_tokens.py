"""Token files, against NumPy's windows."""

import numpy as np
import pytest

import heddle
from heddle.data import Loader, TokenDataset


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int64"])
@pytest.mark.parametrize("name", ["tokens.bin", "tokens.npy"])
@pytest.mark.parametrize(("count", "stride"), [(9, None), (32, None), (33, None), (33, 3)])
def test_windows(tmp_path, dtype, name, count, stride):
    tokens = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, count, dtype)
    path = tmp_path / name
    is_raw = name.endswith(".bin")
    tokens.tofile(path) if is_raw else np.save(path, tokens)
    dataset = TokenDataset(path, 8, stride=stride, dtype=getattr(heddle, dtype) if is_raw else None)
    windows = np.lib.stride_tricks.sliding_window_view(tokens, 9)[:: stride or 8]
    (batch,) = Loader(dataset, 100)
    assert batch["input"].dtype == heddle.int64
    assert batch["input"].tolist() == windows[:, :-1].tolist()
    assert batch["target"].tolist() == windows[:, 1:].tolist()
    assert dataset[-1]["target"].tolist() == windows[-1, 1:].tolist()


@pytest.mark.parametrize(
    ("name", "tokens", "options", "message"),
    [
        ("t.bin", np.zeros(9, "u2"), {}, "give the dtype"),
        ("t.bin", np.zeros(9, "u2"), {"dtype": heddle.uint32}, "no whole number of u32"),
        ("t.bin", np.ones(16, "u2"), {"dtype": heddle.uint32, "vocab_size": 9}, "0 is 65537"),
        ("t.bin", np.zeros(4, "u2"), {"dtype": heddle.uint16}, "4 tokens are too few"),
        ("t.bin", np.full(9, 20240520, "i4"), {"dtype": np.uint16}, "a file of llm.c"),
        ("t.bin", np.frombuffer(b"PK\3\4" * 9, "u2"), {"dtype": "uint16"}, "a zip archive"),
        ("t.bin", np.zeros(9, "u2"), {"dtype": ">u2"}, "little-endian"),
        ("t.pt", np.zeros(9, "u2"), {"dtype": heddle.uint16}, "holds no raw tokens"),
        ("t.npy", np.zeros(9, "u2"), {"dtype": heddle.uint32}, "holds u16, not u32"),
        ("t.npy", np.zeros(9, "u2"), {"stride": 0}, "at least 1"),
        ("t.npy", np.zeros(9, "f4"), {}, "integers, not f32"),
        ("t.npy", np.zeros((9, 9), "u2"), {}, "one axis"),
        ("t.npy", np.full(9, -1), {}, "token 0 is -1"),
    ],
)
def test_refusals(tmp_path, name, tokens, options, message):
    path = tmp_path / name
    np.save(path, tokens) if name.endswith(".npy") else tokens.tofile(path)
    with pytest.raises(ValueError, match=message):
        TokenDataset(path, 4, **options)[0]
