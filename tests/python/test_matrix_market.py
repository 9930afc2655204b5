"""Matrix Market files, against SciPy and the conformance data."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import heddle
from heddle.sparse import read_matrix_market, write_matrix_market

CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance" / "matrix_market"
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def read(folder: Path, content: str | bytes) -> list:
    (folder / "a.mtx").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_matrix_market(folder / "a.mtx").to_dense().tolist()


@pytest.mark.skipif(not CONFORMANCE.exists(), reason="the conformance data is absent")
def test_conformance() -> None:
    for name, expected in json.loads((CONFORMANCE / "expected.json").read_text()).items():
        x = read_matrix_market(CONFORMANCE / name).to_dense().numpy()
        assert list(x.shape) == expected["shape"], name
        sums = x.sum(), x.flatten() @ (np.arange(x.size) % 251 + 1)
        assert sums == pytest.approx((expected["sum"], expected["weighted"])), name


@pytest.mark.parametrize("dtype", ["float64", "complex128", "int64"])
def test_both_ways_with_scipy(tmp_path: Path, dtype: str) -> None:
    parts = np.random.default_rng(0).standard_normal((2, 4, 4)) * 9
    x = np.triu(parts[0] + 1j * parts[1] if "complex" in dtype else parts[0], -1).astype(dtype)
    path = tmp_path / "a.mtx"
    forms = {"general": x[:3], "symmetric": x + x.T, "skew-symmetric": x - x.T}
    for symmetry, matrix in (forms | {"hermitian": x + x.T.conj()}).items():
        for stored in matrix, scipy.sparse.coo_array(matrix):
            scipy.io.mmwrite(path, stored, symmetry=symmetry)
            found = read_matrix_market(path, device="check")
            np.testing.assert_array_equal(found.to_dense().cpu().numpy(), matrix, strict=True)
    write_matrix_market(path, found.to_sparse_bsr((2, 2)))
    np.testing.assert_array_equal(
        scipy.io.mmread(path, spmatrix=False).toarray(), matrix, strict=True
    )


def test_files_as_people_save_them(tmp_path: Path) -> None:
    clean = BANNER + "% café\n2 2 2\n1 1 1.5\n2 1 -2e1\n"
    for text in [
        "\ufeff" + clean,
        clean.replace("\n", "\r\n"),
        clean.replace("\n", "\r"),
        "\n" + clean.replace("\n", " \n\n").replace(" ", "\t"),
        clean.rstrip().replace("1.5", "+.15D+01"),
        clean + "% the end\n",
    ]:
        assert read(tmp_path, text) == [[1.5, 0], [-20, 0]]
    assert read(tmp_path, BANNER.replace("real", "pattern") + "1 2 1\n1 2\n") == [[0, 1]]
    assert read(tmp_path, "%%MatrixMarket vector array integer general\n2\n7\n8\n") == [[7], [8]]
    assert read_matrix_market(tmp_path / "a.mtx", dtype=heddle.float16).dtype == heddle.float16


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the banner is missing"),
        ("1 1 1\n", "the banner is '1'"),
        (gzip.compress(BANNER.encode(), mtime=0), "compressed"),
        (BANNER.encode("utf-16"), "UTF-16"),
        (BANNER.replace("real", "text"), "the field is 'text'"),
        (BANNER + "2 2 1\n3 1 1\n", "line 3: the row is 3, and must be from 1 to 2"),
        (BANNER + "2 2 1\n1 0 1\n", "the column is 0"),
        (BANNER + "2 2 1\n1 1 1,5\n", "'1,5', which is not a number"),
        (BANNER + "2 2 1\n1 1\n", "the value is missing"),
        (BANNER + "2 2 1\n1 1 1 2\n", "one word too many"),
        (BANNER + "2 2 1000000000\n1 1 1\n", "ends after 1 of its 1000000000 entries"),
        (BANNER + "2 2 1\n1 1 1\n2 2 1\n", "line 4: there are more than the 1 entries"),
        (BANNER + "2 99999999999 0\n", "must be from 0 to"),
        (BANNER.replace("general", "symmetric") + "2 3 0\n", "square"),
        (BANNER.replace("real", "integer") + "1 1 1\n1 1 0.5\n", "not a whole number"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_files(tmp_path: Path, content: str | bytes, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_a_dtype_that_would_lose_a_value_is_refused(tmp_path: Path) -> None:
    read(tmp_path, BANNER + "1 1 1\n1 1 300\n")
    assert read_matrix_market(tmp_path / "a.mtx", dtype=heddle.int16).values().tolist() == [300]
    with pytest.raises(ValueError, match="i8 does not hold"):
        read_matrix_market(tmp_path / "a.mtx", dtype=heddle.int8)
