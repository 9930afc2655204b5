"""Batches of samples."""

import atexit
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from heddle._core import Device, Tensor
from heddle._core import data as _data
from heddle.data._datasets import Samples, checked_seed, holdable, source_of


@dataclasses.dataclass(frozen=True)
class Padding:
    """Which tensors and lists of numbers grow along their first axis to the longest in the batch.

    `fields` says what fills each field that it names: by key, by place in a tuple, or dotted where
    nested. `value` fills all others, which without it are not padded. The length is rounded up to
    `multiple_of`, and with `left` the filling comes first.
    """

    value: float | None = None
    fields: Mapping[Any, float] = dataclasses.field(default_factory=dict)
    multiple_of: int = 1
    left: bool = False


def _native_padding(padding: Padding | None) -> _data.Padding:
    if not isinstance(padding, Padding | None):
        raise TypeError(f"padding: expected one such as Padding(0), not {padding!r}")
    padding = padding or Padding()
    return _data.Padding(padding.value, dict(padding.fields), padding.multiple_of, padding.left)


def default_collate(batch: Iterable[Any], padding: Padding | None = None) -> Any:
    """Joins samples as PyTorch does, but makes one tensor of lists of numbers.

    What holds no numbers, such as text or a list of messages, becomes a list.
    """
    return _data.default_collate(list(batch), _native_padding(padding))


class _Workers:
    """Ends every loader's threads while there is still an interpreter for them to run in."""

    def __init__(self) -> None:
        self._loaders: weakref.WeakSet[_data.Loader] = weakref.WeakSet()
        self._exiting = False
        atexit.register(self._stop)

    def watch(self, loader: _data.Loader) -> None:
        self._loaders.add(loader)
        if self._exiting:
            loader.stop_workers()

    def _stop(self) -> None:
        self._exiting = True
        for loader in list(self._loaders):
            loader.stop_workers()


_workers = _Workers()


class Loader:
    """Gives a dataset in batches, epoch after epoch, from a position that can be saved.

    A loop goes through the rest of the current epoch, and then moves to the next. The options are
    those of PyTorch's `DataLoader`, but workers are threads, and the batches do not depend on how
    many there are. `seed` fixes the shuffles and the seeds that `Dataset.map` gives, `padding` is
    for `default_collate`, and `device` is where a batch's tensors go.

    The batches of `world_size` ranks, joined, are those of one loader with that many times the
    `batch_size`. A rank that gets no sample of an epoch's short last batch gets None.

    What reading or collating raises is raised when that batch's turn comes, naming the sample. The
    position then stays, so the next loop tries that batch again.
    """

    def __init__(
        self,
        dataset: Samples,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        seed: int = 0,
        drop_last: bool = False,
        num_workers: int = 0,
        prefetch_factor: int = 2,
        padding: Padding | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        device: Device | str | None = None,
        rank: int | None = None,
        world_size: int = 1,
    ) -> None:
        if batch_size is None:
            raise TypeError("loader: batch_size cannot be None; go through the dataset itself")
        self._dataset = dataset
        self._source = source_of(dataset)
        self._collate = None if collate_fn is None else holdable("collate_fn", collate_fn)
        native, functions = self._source
        self._native = _data.Loader(
            native.collatable() if functions and collate_fn is None else native,
            batch_size,
            bool(shuffle),
            checked_seed("loader", seed),
            bool(drop_last),
            num_workers,
            prefetch_factor,
            _native_padding(padding),
            self._collate,
            device,
            rank,
            world_size,
        )
        _workers.watch(self._native)

    @property
    def dataset(self) -> Samples:
        return self._dataset

    @property
    def epoch(self) -> int:
        """From 0."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of that epoch."""
        self._native.set_epoch(epoch)

    def __len__(self) -> int:
        """The batches in an epoch."""
        return len(self._native)

    def __iter__(self) -> Iterator[Any]:
        if (now := len(self._dataset)) != (before := len(self._source.native)):
            raise ValueError(
                f"loader: the dataset has changed from {before} samples to {now}; make a new loader"
            )
        loop = self._native.begin_loop()
        try:
            while found := self._native.next(loop):
                yield found.pop()
        finally:
            # A loop that is left at the last batch, as by `zip`, ends the epoch too.
            self._native.leave_loop(loop)

    def state_dict(self) -> dict[str, Tensor]:
        """The position, which counts the batches handed out, and what fixes the order."""
        return dict(self._native.state_dict())

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Raises `ValueError`, and changes nothing, unless the state is of a loader like this."""
        for name, value in state_dict.items():
            if not (isinstance(name, str) and isinstance(value, Tensor)):
                raise ValueError(
                    f"load_state_dict: {name!r} names no tensor, so this is no loader's state"
                )
        self._native.load_state_dict(list(state_dict.items()))
