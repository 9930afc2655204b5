"""Python values as a checkpoint's tensors and JSON. Nothing is pickled.

A dict from names to tensors needs no JSON. What JSON lacks is an object with one key, which starts
with "$".
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from heddle._arrays import tensor
from heddle._core import Tensor

State = tuple[Sequence[tuple[str, Tensor]], str]


def encode(value: Any) -> State:
    tensors: list[tuple[str, Tensor]] = []

    def stored(kind: str, own: Tensor) -> dict[str, str]:
        tensors.append((str(len(tensors)), own))
        return {kind: tensors[-1][0]}

    def plain(item: Any) -> Any:
        if isinstance(item, Tensor):
            return stored("$tensor", item)
        if isinstance(item, (np.ndarray, np.generic)) and item.dtype.kind in "biufc":
            return stored(
                "$array" if isinstance(item, np.ndarray) else "$scalar", tensor(np.asarray(item))
            )
        if isinstance(item, float) and not math.isfinite(item):
            return {"$float": repr(item)}
        if item is None or isinstance(item, (bool, int, float, str)):
            return item
        if isinstance(item, list):
            return [plain(part) for part in item]
        if isinstance(item, tuple):
            return {"$tuple": [plain(part) for part in item]}
        if isinstance(item, bytes):
            return {"$bytes": item.hex()}
        if not isinstance(item, Mapping):
            kind = f"{type(item).__module__}.{type(item).__name__}".removeprefix("builtins.")
            raise TypeError(f"save: a {kind} cannot be saved; convert it")
        if all(isinstance(key, str) and not key.startswith("$") for key in item):
            return {key: plain(part) for key, part in item.items()}
        return {"$dict": [[plain(key), plain(part)] for key, part in item.items()]}

    is_flat = isinstance(value, Mapping) and all(
        isinstance(key, str) and isinstance(part, Tensor) for key, part in value.items()
    )
    return (list(value.items()), "") if is_flat else (tensors, json.dumps(plain(value)))


def decode(state: State) -> Any:
    tensors = dict(state[0])
    readers: dict[str, Any] = {
        "$tensor": lambda name: tensors[name],
        "$array": lambda name: tensors[name].numpy(),
        "$scalar": lambda name: tensors[name].numpy()[()],
        "$float": float,
        "$tuple": tuple,
        "$bytes": bytes.fromhex,
        "$dict": dict,
    }

    def revive(item: dict[str, Any]) -> Any:
        kind = next(iter(item), "")
        return readers[kind](item[kind]) if len(item) == 1 and kind in readers else item

    return json.loads(state[1], object_hook=revive) if state[1] else tensors
