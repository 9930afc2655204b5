"""What surrounds a training loop. `include/heddle/train/` gives the contracts."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

from heddle import _core
from heddle._core import Generator, Module, Progress, Tensor
from heddle._state import decode, encode
from heddle.distributed._groups import ProcessGroup, native_group, optional_group
from heddle.optim import Optimizer

__all__ = ["Checkpointer", "DataParallel", "Progress"]


def _has_own_state(part: object, base: Any) -> bool:
    methods = "state_dict", "load_state_dict"
    return isinstance(part, base) and any(
        getattr(type(part), m) is not getattr(base, m) for m in methods
    )


class Checkpointer:
    """Saves a run into numbered folders under `folder`, and resumes it.

    Each keyword names a part: a module, a tensor, a `Generator`, or anything with `state_dict` and
    `load_state_dict`. The devices' own generators are always saved. With a `group`, all its ranks
    save and restore together, each in a folder of its own.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        keep: int = 2,
        group: ProcessGroup | None = None,
        **parts: Any,
    ) -> None:
        self._native: _core.Checkpointer | None = _core.Checkpointer(
            folder, keep, optional_group(group)
        )
        self._parts: dict[str, Any] = {}
        for name, part in parts.items():
            self.track(name, part)

    @property
    def _run(self) -> _core.Checkpointer:
        if self._native is None:
            raise ValueError("Checkpointer: it has been closed")
        return self._native

    def track(self, name: str, part: Any) -> None:
        if isinstance(part, (Module, Optimizer, Generator, Tensor)):
            if isinstance(part, Module):
                part.state_dict()  # It refuses parts whose state would be passed over.
            native: Any = part._core if isinstance(part, Optimizer) else part
            self._run.track_native(name, native)
            self._parts[name] = part
            if any(_has_own_state(part, base) for base in (Module, Optimizer)):
                self._track_methods(f"{name}_own", part)
        elif hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
            self._track_methods(name, part)
        else:
            raise TypeError(
                f"Checkpointer: {name} is a {type(part).__name__}, which has no state_dict and "
                "load_state_dict; pass plain values to save"
            )

    def _track_methods(self, name: str, part: Any) -> None:
        # The part may hold this object, and the collector cannot see what C++ holds.
        owner = weakref.proxy(self)
        self._run.track(
            name,
            lambda: encode(owner._parts[name].state_dict()),
            lambda state: owner._parts[name].load_state_dict(decode(state)),
        )
        self._parts[name] = part

    def close(self) -> None:
        """Lets another `Checkpointer` save into the folder, as dropping this one does."""
        self._native = None

    def save(self, state: Mapping[str, Any] | None = None) -> str:
        """Gives the new checkpoint's path.

        `state` is the caller's own: numbers, text, bytes, None, tensors and NumPy arrays, in any
        lists, tuples and dicts.
        """
        return self._run.save(encode({} if state is None else state))

    def restore(self, checkpoint: str | os.PathLike[str] | None = None) -> dict[str, Any] | None:
        """Loads that one or the latest, and gives the caller's own state; None if there is none."""
        own = self._run.restore_latest() if checkpoint is None else self._run.restore(checkpoint)
        state: dict[str, Any] | None = None if own is None else decode(own)
        return state

    def checkpoints(self) -> list[str]:
        """Their paths on this rank, the oldest first."""
        return self._run.checkpoints()


class DataParallel:
    """Keeps a module the same on every rank of a group, while each works on its part of a batch.

    Call the module itself for the forward pass, and this object's `backward` in place of the
    loss's. The group is the whole job unless one is given.
    """

    def __init__(
        self,
        module: Module,
        group: ProcessGroup | None = None,
        *,
        bucket_bytes: int = 25 << 20,
        allow_unused: bool = True,
        broadcast_buffers: bool = True,
    ) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel: a {type(module).__name__} is no heddle module")
        module.state_dict()  # It refuses parts whose state would be passed over.
        self._module = module
        options = bucket_bytes, allow_unused, broadcast_buffers
        self._core = _core.DataParallel(module, native_group(group), *options)

    def backward(self, loss: Tensor | None, weight: Tensor | float = 1) -> Tensor:
        """Adds the gradients of the mean of all ranks' losses, and gives that mean.

        `weight` is the count of tokens or samples that `loss` is the mean of. A rank with no batch
        passes None.
        """
        return self._core.backward(loss, weight)

    def accumulate(self, loss: Tensor | None, weight: Tensor | float = 1) -> None:
        """The same for a micro-batch before the step's last, with no communication."""
        self._core.accumulate(loss, weight)

    def drop_accumulated(self) -> None:
        """Forgets what `accumulate` has taken on this rank, which `zero_grad` does not."""
        self._core.drop_accumulated()
