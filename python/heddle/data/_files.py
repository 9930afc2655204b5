"""Datasets that read files."""

import codecs
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from heddle import _core
from heddle._arrays import tensor
from heddle._core import Tensor
from heddle._core import data as _data
from heddle.data._datasets import Dataset, Source

_Path = str | os.PathLike[str]
_ICONV_NAMES = {"iso8859-1": "latin1", "mac-roman": "macintosh", "utf-8-sig": "utf-8"}


def _listed(name: str, items: Iterable[Any]) -> list[Any]:
    if isinstance(items, str | bytes | dict):
        raise TypeError(f"{name}: expected a list, not {items!r}")
    return list(items)


def _iconv_name(encoding: str | None) -> str | None:
    """Python has spellings of its own, such as "latin-1"."""
    try:
        return encoding and _ICONV_NAMES.get(codecs.lookup(encoding).name, encoding)
    except LookupError:
        return encoding


class JsonlDataset(Dataset):
    """JSON Lines: a dict for each line that is not blank. The whole file is checked now."""

    def __init__(self, path: _Path) -> None:
        self._source = Source(_data.open_jsonl(path))


class CsvDataset(Dataset):
    """A dict for each row. A whole column is ints, floats, bools or str, and is checked now.

    What is left out is worked out from the file, and where that is in doubt, asked for by an error.
    `skip_rows` counts the lines above the header, and `skip_footer` the rows to drop at the end.
    `columns` names those of a file that has no header, and `text_columns` those that stay str.
    """

    def __init__(
        self,
        path: _Path,
        *,
        delimiter: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        skip_rows: int | None = None,
        skip_footer: int | None = None,
        columns: Iterable[str] = (),
        text_columns: Iterable[str] = (),
        quoted: bool | None = None,
        encoding: str | None = None,
    ) -> None:
        self._source = Source(
            _data.open_csv(
                path,
                delimiter,
                decimal,
                thousands,
                skip_rows,
                skip_footer,
                _listed("columns", columns),
                _listed("text_columns", text_columns),
                quoted,
                _iconv_name(encoding),
            )
        )


class SqliteDataset(Dataset):
    """A dict for each row of a table, or of a query with `parameters` for its `?`s.

    A blob is a tensor of uint8. The rows are copied to a temporary file now, so the database is
    only read, is then left alone, and may change.
    """

    def __init__(
        self,
        path: _Path,
        table: str | None = None,
        *,
        query: str | None = None,
        parameters: Iterable[float | str | None] = (),
    ) -> None:
        values = _listed("parameters", parameters)
        self._source = Source(_data.open_sqlite(path, table, query, values))


class TokenDataset(Dataset):
    """Windows of a mapped `.npy` file, or of a raw one, which needs a `dtype`.

    A sample has "input" and, one token later, "target": both int64 [length]. Windows start `stride`
    apart, by default `length`. Reading a token from `vocab_size` up is an error.
    """

    def __init__(
        self,
        path: _Path,
        length: int,
        *,
        stride: int | None = None,
        dtype: _core.dtype | npt.DTypeLike | None = None,
        vocab_size: int | None = None,
    ) -> None:
        if dtype is not None and not isinstance(dtype, _core.dtype):
            if not np.dtype(dtype).isnative:
                raise ValueError(f"TokenDataset: raw tokens are little-endian, not {dtype}")
            dtype = tensor(np.empty(0, dtype)).dtype
        self._source = Source(_data.open_tokens(path, length, stride, dtype, vocab_size))


class ImageFolder(Dataset):
    """A folder with a subfolder of PNG and JPEG files for each class.

    A sample has "image", as `read_image` gives it, and "label", its class's place in `classes`.
    Give another folder's `classes` to get its labels where this one lacks some.
    """

    def __init__(
        self,
        path: _Path,
        *,
        channels: int = 3,
        max_pixels: int = _data.MAX_PIXELS,
        classes: Iterable[str] = (),
    ) -> None:
        native, found = _data.open_images(path, channels, max_pixels, _listed("classes", classes))
        self._source = Source(native)
        self.classes = [os.fsdecode(name) for name in found]


def read_image(path: _Path, *, channels: int = 3, max_pixels: int = _data.MAX_PIXELS) -> Tensor:
    """A PNG or JPEG file as uint8 [channels, height, width], turned upright as its Exif data says.

    `channels` is 3 for RGB or 1 for grey, whatever the file holds.
    """
    return _data.read_image(path, channels, max_pixels)


def decode_image(
    data: bytes | bytearray | memoryview | npt.NDArray[np.uint8] | Tensor,
    *,
    channels: int = 3,
    max_pixels: int = _data.MAX_PIXELS,
) -> Tensor:
    """As `read_image`, of a file's bytes, which may be an array or a tensor of uint8."""
    encoded: Any = data.numpy(force=True) if isinstance(data, Tensor) else data
    return _data.decode_image(memoryview(encoded).tobytes(), channels, max_pixels)
