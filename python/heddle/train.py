"""What surrounds a training loop. `include/heddle/train/` gives the contracts."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

from heddle import _core
from heddle._core import Generator, Module, Progress, Tensor
from heddle._state import decode, encode
from heddle.optim import Optimizer

__all__ = ["Checkpointer", "Progress"]


def _has_own_state(part: object, base: Any) -> bool:
    methods = "state_dict", "load_state_dict"
    return isinstance(part, base) and any(
        getattr(type(part), m) is not getattr(base, m) for m in methods
    )


class Checkpointer:
    """Saves a run into numbered folders under `folder`, and resumes it.

    Each keyword names a part: a module, a tensor, a `Generator`, or anything with `state_dict` and
    `load_state_dict`. The devices' own generators are always saved.
    """

    def __init__(self, folder: str | os.PathLike[str], *, keep: int = 2, **parts: Any) -> None:
        self._native: _core.Checkpointer | None = _core.Checkpointer(folder, keep)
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
        if checkpoint is None:
            if not (known := self.checkpoints()):
                return None
            checkpoint = known[-1]
        state: dict[str, Any] = decode(self._run.restore(checkpoint))
        return state

    def checkpoints(self) -> list[str]:
        """Their paths, the oldest first."""
        return self._run.checkpoints()
