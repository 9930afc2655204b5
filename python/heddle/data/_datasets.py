"""Datasets in memory, and those that are made of others."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from heddle._arrays import as_tensor
from heddle._core import data as _data


class Samples(Protocol):
    """Anything that has a length and is indexed from 0."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


class Source(NamedTuple):
    """A native dataset, and the functions that it calls but holds only weakly."""

    native: _data.Dataset
    functions: tuple[Callable[..., Any], ...] = ()


def holdable(operation: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """As an object that a weak reference can follow, which a bound method is not."""
    if not callable(function):
        raise TypeError(f"{operation}: expected a function, not {type(function).__name__}")
    return functools.partial(function)


def checked_seed(operation: str, seed: int) -> int:
    if not 0 <= (seed := operator.index(seed)) < 2**64:
        raise ValueError(f"{operation}: the seed is {seed}, and must be from 0 to 2**64 - 1")
    return seed


def source_of(samples: Samples) -> Source:
    kind = type(samples)
    if isinstance(samples, Dataset) and (
        kind.__getitem__ is Dataset.__getitem__ and kind.__len__ is Dataset.__len__
    ):
        return samples._own_source()
    if isinstance(samples, str | bytes) or not (
        hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    ):
        raise TypeError(f"dataset: expected samples with a length and indices, not {kind.__name__}")
    if isinstance(samples, Mapping) and samples and 0 not in samples:
        raise TypeError("dataset: a mapping holds no sample 0; for columns, use TensorDataset")
    read = functools.partial(operator.getitem, samples)
    return Source(_data.from_function(len(samples), read), (read,))


class Dataset:
    """A fixed number of samples.

    Wrap a list, or anything else with `__len__` and `__getitem__`; or derive from this class and
    define those two. A loader's workers call them, and mapped functions, at the same time.
    """

    _source: Source

    def __init__(self, samples: Samples | None = None) -> None:
        if samples is not None:
            self._source = source_of(samples)

    def __len__(self) -> int:
        return len(self._own_source().native)

    def __getitem__(self, index: int) -> Any:
        """As a loader with seed 0 gets it in epoch 0, unless another dataset is being read."""
        return self._own_source().native.read(operator.index(index))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def map(self, function: Callable[..., Any], *, with_seed: bool = False) -> Dataset:
        """Calls `function(sample)` whenever a sample is read.

        With `with_seed` the call is `function(sample, seed)`. The seed is below 2**63, and depends
        only on the loader's seed, the epoch, the sample's index here and how many such maps came
        before. Draw from nothing else, and a run can be resumed with any number of workers.
        """
        native, functions = source_of(self)
        change = holdable("map", function)
        return _wrap(Source(native.map(change, bool(with_seed)), (*functions, change)))

    def filter(self, function: Callable[[Any], object]) -> Dataset:
        """Reads every sample now, and remembers those for which `function` is true."""
        native, functions = source_of(self)
        return _wrap(Source(native.filter(holdable("filter", function)), functions))

    def subset(self, indices: Iterable[int]) -> Dataset:
        """Those samples, in that order."""
        native, functions = source_of(self)
        return _wrap(Source(native.subset([_position(index) for index in indices]), functions))

    def split(self, lengths: Sequence[float], seed: int = 0) -> list[Dataset]:
        """Deals the samples at random into parts: of these counts, or of these fractions."""
        native, functions = source_of(self)
        parts = native.split([float(length) for length in lengths], checked_seed("split", seed))
        return [_wrap(Source(part, functions)) for part in parts]

    def _own_source(self) -> Source:
        if not hasattr(self, "_source"):
            raise TypeError(
                f"{type(self).__name__}: give it samples, or define __len__ and __getitem__"
            )
        return self._source


def _wrap(source: Source) -> Dataset:
    dataset = Dataset()
    dataset._source = source
    return dataset


def _position(index: Any) -> int:
    number = index.item() if hasattr(index, "item") else index
    if isinstance(number, bool):
        raise TypeError("subset: expected indices, not a mask of bools")
    return operator.index(number)


class TensorDataset(Dataset):
    """Slices tensors or arrays along axis 0: into tuples, or with keywords into dicts.

    The tensors are shared, and each sample is a copy. Unless it is mapped or padded, a batch is
    gathered in one step.
    """

    def __init__(self, /, *tensors: Any, **named: Any) -> None:
        if tensors and named:
            raise TypeError("TensorDataset: name all of the tensors, or none")
        fields = {name: as_tensor(values) for name, values in named.items()}
        self._source = Source(_data.from_tensors(fields or tuple(map(as_tensor, tensors))))
