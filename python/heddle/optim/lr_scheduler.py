"""PyTorch's schedulers, which set each group's `lr` from the host when you call `step`.

An optimizer's own `schedule` needs no call, and so can be captured with its step.
"""

import bisect
import copy
import math
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from heddle import _core
from heddle._core import Tensor
from heddle.optim._optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "SequentialLR",
    "StepLR",
]

# For each optimizer, the rates that its latest scheduler found and set, until that one steps. The
# schedulers of a sequence are made one after another, and all start from what the first one found.
_Rates = list[float]
_unstarted: weakref.WeakKeyDictionary[Optimizer, tuple[_Rates, _Rates]] = (
    weakref.WeakKeyDictionary()
)


def _is_data(value: object) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_data, value.values()))
    if isinstance(value, Collection) and not isinstance(value, str | bytes | np.ndarray | Tensor):
        return all(map(_is_data, value))
    return value is None or isinstance(value, Number | str | bytes | np.ndarray | Tensor)


class LRScheduler:
    """A subclass gives `get_lr` for `last_epoch` from `base_lrs`, the rates that it started from.

    Schedulers do not multiply: of several, use `SequentialLR`, or a `LambdaLR` of their product.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        rates = [group["lr"] for group in optimizer.param_groups]
        found, given = _unstarted.get(optimizer, (rates, rates))
        self.base_lrs = list(found if given == rates else rates)
        self.last_epoch = 0
        self._apply(self.get_lr())
        _unstarted[optimizer] = self.base_lrs, self._last_lr

    def _factor(self) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        return [base * self._factor() for base in self.base_lrs]

    def _apply(self, rates: list[float]) -> None:
        _unstarted.pop(self.optimizer, None)
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            if group["lr"] != lr:
                group["lr"] = lr
        self._last_lr = [float(lr) for lr in rates]

    def step(self) -> None:
        _core.require_no_capture(
            type(self).__name__, "step it between replays, or give the optimizer a schedule"
        )
        if [group["lr"] for group in self.optimizer.param_groups] != self._last_lr:
            raise RuntimeError(
                f"{type(self).__name__}: something else has changed the optimizer's rates or "
                "groups, and this step would undo that; use one scheduler, or change its base_lrs"
            )
        self.last_epoch += 1
        try:
            self._apply(self.get_lr())
        except ValueError:
            self.last_epoch -= 1
            raise

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """Its position and settings, and those of any scheduler that it wraps, but no function."""
        state = {
            name: copy.copy(value)
            for name, value in vars(self).items()
            if _is_data(value) or not (name[0] == "_" or name == "optimizer" or callable(value))
        }
        return state | {name: inner.state_dict() for name, inner in self._wrapped().items()}

    def _wrapped(self) -> dict[str, "LRScheduler"]:
        return {name: own for name, own in vars(self).items() if isinstance(own, LRScheduler)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if state_dict.keys() != LRScheduler.state_dict(self).keys():
            raise ValueError(f"load_state_dict: this is not the state of a {type(self).__name__}")
        own = copy.deepcopy(dict(state_dict))
        for name, inner in self._wrapped().items():
            inner.load_state_dict(own.pop(name))
        vars(self).update(own)
        self._apply(self._last_lr)


class LambdaLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        groups = len(optimizer.param_groups)
        self._factors = [lr_lambda] * groups if callable(lr_lambda) else list(lr_lambda)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self._factors, strict=True)
        return [float(base * factor(self.last_epoch)) for base, factor in pairs]


class ConstantLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        self.factor = factor
        self.total_iters = total_iters
        super().__init__(optimizer)

    def _factor(self) -> float:
        return self.factor if self.last_epoch < self.total_iters else 1


class StepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = step_size
        self.gamma = gamma
        super().__init__(optimizer)

    def _factor(self) -> float:
        return self.gamma ** (self.last_epoch // self.step_size)


class MultiStepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1) -> None:
        self.milestones = sorted(milestones)
        self.gamma = gamma
        super().__init__(optimizer)

    def _factor(self) -> float:
        return self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class LinearLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor = start_factor
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer)

    def _factor(self) -> float:
        done = min(self.last_epoch / self.total_iters, 1)
        return self.start_factor + (self.end_factor - self.start_factor) * done


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max = T_max
        self.eta_min = eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        left = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return [self.eta_min + (base - self.eta_min) * left for base in self.base_lrs]


class SequentialLR(LRScheduler):
    """Each scheduler starts afresh at its milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(schedulers) != len(milestones) + 1 or list(milestones) != sorted(milestones):
            raise ValueError("SequentialLR: give a rising milestone between each two schedulers")
        self._schedulers = list(schedulers)
        self.milestones = list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        index = bisect.bisect_right(self.milestones, self.last_epoch)
        current = self._schedulers[index]
        current.last_epoch = self.last_epoch - [0, *self.milestones][index]
        current.base_lrs = self.base_lrs
        return current.get_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"parts": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        own = dict(state_dict)
        for part, state in zip(self._schedulers, own.pop("parts"), strict=True):
            part.load_state_dict(state)
        super().load_state_dict(own)
