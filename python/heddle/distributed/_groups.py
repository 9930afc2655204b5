"""The job that this process has joined, and its groups."""

import atexit
import sys
from collections.abc import Iterable
from datetime import timedelta
from urllib.parse import urlsplit

from heddle._core import Device
from heddle._core import distributed as _dist


class ProcessGroup:
    """Some of the job's ranks, from `init_process_group` or `new_group`."""

    def __init__(self, native: _dist.Group | None, ranks: list[int]) -> None:
        self._native = native
        self._ranks = ranks

    def rank(self) -> int:
        """-1 where this process is not in it."""
        return self._native.rank() if self._native else -1

    def size(self) -> int:
        return len(self._ranks)

    def __repr__(self) -> str:
        return f"ProcessGroup({self._ranks})"


class _Groups:
    WORLD: ProcessGroup | None = None


group = _Groups()


def _or_world(chosen: ProcessGroup | None) -> ProcessGroup:
    if not isinstance(chosen, ProcessGroup | None):
        raise TypeError(f"distributed: a group is a ProcessGroup, not {type(chosen).__name__}")
    found = chosen or group.WORLD
    if found is None:
        raise ValueError("distributed: there is no group; call init_process_group first")
    return found


def native_group(chosen: ProcessGroup | None) -> _dist.Group:
    """The world's, for None."""
    found = _or_world(chosen)
    if found._native is None:
        raise ValueError(f"distributed: this process is not among the ranks of {found}")
    return found._native


def optional_group(chosen: ProcessGroup | None) -> _dist.Group | None:
    """For what works in one process too, and does unless it is given a group."""
    return None if chosen is None else native_group(chosen)


def rank_within(native: _dist.Group, rank: int) -> int:
    ranks = native.world_ranks()
    if rank not in ranks:
        raise ValueError(f"distributed: there is no rank {rank} in the group of {ranks}")
    return ranks.index(rank)


def _rendezvous(
    init_method: str | None, rank: int | None, world_size: int | None
) -> _dist.Rendezvous:
    if init_method in (None, "env://"):
        found = _dist.Rendezvous.from_environment() or _dist.Rendezvous()
        if rank not in (None, found.rank) or world_size not in (None, found.world_size):
            raise ValueError(
                f"init_process_group: the environment makes this rank {found.rank} of "
                f"{found.world_size}; to choose them, give init_method='tcp://HOST:PORT'"
            )
        return found
    url = urlsplit(str(init_method))
    if url.scheme != "tcp" or not url.hostname or url.port is None or url.path or url.query:
        raise ValueError(
            f"init_process_group: init_method is 'env://' or 'tcp://HOST:PORT', not {init_method!r}"
        )
    if rank is None or world_size is None:
        raise ValueError("init_process_group: with an address, give rank and world_size too")
    given = _dist.Rendezvous()
    given.address, given.port = url.hostname, url.port
    given.rank, given.world_size = rank, world_size
    return given


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | float | None = None,
    world_size: int | None = None,
    rank: int | None = None,
    *,
    job_id: str | None = None,
    local_rank: int | None = None,
    device: Device | str | None = None,
    check: bool | None = None,
) -> ProcessGroup:
    """Joins a job, waits for its other ranks, and gives the group of them all.

    The job is the launcher's, or this process alone under none, unless `init_method` is
    "tcp://HOST:PORT". `backend` is "nccl" or "gloo". A `device` without an ordinal means that of
    the local rank. With `check`, a call on NCCL waits until the ranks are known to agree on it.
    """
    if group.WORLD is not None:
        raise ValueError("init_process_group: it has been called; call destroy_process_group first")
    if backend not in (None, *_dist.Backend.__members__):
        raise ValueError(f"init_process_group: the backend is 'gloo' or 'nccl', not {backend!r}")
    rendezvous = _rendezvous(init_method, rank, world_size)
    if job_id is not None:
        rendezvous.job_id = job_id
    if local_rank is not None:
        rendezvous.local_rank = local_rank
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    engine = _dist.Backend[backend] if backend else None
    native = _dist.Group(rendezvous, device, engine, seconds, check)
    group.WORLD = ProcessGroup(native, native.world_ranks())
    return group.WORLD


def destroy_process_group() -> None:
    """Waits for this rank's calls, and leaves the job with all its groups, as exiting does.

    While an exception is being handled, a call that has not ended fails the job instead.
    """
    _leave(is_on_error=sys.exc_info()[1] is not None)


def _leave(is_on_error: bool) -> None:
    world, group.WORLD = group.WORLD, None
    if world is None:
        return
    if is_on_error:
        native_group(world).abandon()
    native_group(world).close()


atexit.register(lambda: _leave(is_on_error=hasattr(sys, "last_value")))


def is_initialized() -> bool:
    return group.WORLD is not None


def new_group(ranks: Iterable[int] | None = None) -> ProcessGroup:
    """Every rank of the job calls it, with the same ranks. They stand in rising order."""
    members = list(range(get_world_size())) if ranks is None else sorted(ranks)
    return ProcessGroup(native_group(None).subgroup(members), members)


def get_rank(group: ProcessGroup | None = None) -> int:
    return _or_world(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    return _or_world(group).size()


def get_process_group_ranks(group: ProcessGroup | None = None) -> list[int]:
    return list(_or_world(group)._ranks)


def get_backend(group: ProcessGroup | None = None) -> str:
    return native_group(group).backend().name


def get_local_rank() -> int:
    """This rank's place among those of its machine."""
    return native_group(None).local_rank()


def get_device() -> Device:
    """This rank's."""
    return native_group(None).device()
