"""What surrounds a training loop. `include/heddle/train/` gives the contracts."""

import os
from collections.abc import Mapping
from typing import Any

from heddle import _core
from heddle._core import Progress
from heddle._state import decode, encode

__all__ = ["Checkpointer", "Progress"]


class Checkpointer:
    """Saves a run into numbered folders under `folder`, and resumes it.

    Each keyword names a part: a module, a `Generator`, or anything with `state_dict` and
    `load_state_dict`. The devices' own generators are always saved.
    """

    def __init__(self, folder: str | os.PathLike[str], *, keep: int = 2, **parts: Any) -> None:
        self._core = _core.Checkpointer(folder, keep)
        for name, part in parts.items():
            self.track(name, part)

    def track(self, name: str, part: Any) -> None:
        if isinstance(part, _core.Module):
            self._core.track_module(name, part)
        elif isinstance(part, _core.Generator):
            self._core.track_generator(name, part)
        elif hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
            self._core.track(
                name,
                lambda: encode(part.state_dict()),
                lambda state: part.load_state_dict(decode(state)),
            )
        else:
            raise TypeError(
                f"Checkpointer: {name} is a {type(part).__name__}, which has no state_dict and "
                "load_state_dict; pass plain values to save"
            )

    def save(self, state: Mapping[str, Any] | None = None) -> str:
        """Gives the new checkpoint's path.

        `state` is the caller's own: numbers, text, bytes, None, tensors and NumPy arrays, in any
        lists, tuples and dicts.
        """
        return self._core.save(encode(state or {}))

    def restore(self, checkpoint: str | os.PathLike[str] | None = None) -> dict[str, Any] | None:
        """Loads that one or the latest, and gives the caller's own state; None if there is none."""
        if checkpoint is None:
            if not (known := self.checkpoints()):
                return None
            checkpoint = known[-1]
        state: dict[str, Any] = decode(self._core.restore(checkpoint))
        return state

    def checkpoints(self) -> list[str]:
        """Their paths, the oldest first."""
        return self._core.checkpoints()
