import enum
import os
from collections.abc import Sequence

from heddle._core import Device

class Mode(enum.Enum):
    off = 0
    cached = 1
    explore = 2

class Policy:
    warm_ups: int
    pairs: int
    max_candidates: int
    budget_seconds: float
    max_workspace_bytes: int
    min_gain: float
    max_spread: float
    relative_tolerance: float | None
    absolute_tolerance: float
    expiry_seconds: float
    def __init__(
        self,
        *,
        warm_ups: int = ...,
        pairs: int = ...,
        max_candidates: int = ...,
        budget_seconds: float = ...,
        max_workspace_bytes: int = ...,
        min_gain: float = ...,
        max_spread: float = ...,
        relative_tolerance: float | None = ...,
        absolute_tolerance: float = ...,
        expiry_seconds: float = ...,
    ) -> None: ...
    def replace(self, **changes: float | None) -> Policy: ...

class Verdict(enum.Enum):
    reference = 0
    won = 1
    beaten = 2
    small_gain = 3
    unsteady = 4
    wrong = 5
    failed = 6
    no_memory = 7
    unsuited = 8
    not_tried = 9
    changed_results = 10

class Trial:
    name: str
    revision: int
    verdict: Verdict
    detail: str
    pairs: int
    seconds: float
    reference_seconds: float
    gain: float
    spread: float

class Report:
    operation: str
    device: str
    build: str
    call: str
    winner: str
    reason: str
    decided_at: int
    relative_tolerance: float | None
    absolute_tolerance: float
    trials: list[Trial]
    def applies_to(self, device: Device | str) -> bool: ...
    def text(self) -> str: ...

def mode() -> Mode: ...
def set_mode(mode: Mode) -> None: ...
def policy() -> Policy: ...
def set_policy(policy: Policy) -> None: ...
def reports() -> list[Report]: ...
def save(path: str | os.PathLike[str], decisions: Sequence[Report] | None = None) -> None: ...
def load(path: str | os.PathLike[str]) -> list[Report]: ...
def reset() -> None: ...
def clear() -> None: ...
