"""PyTorch's schedulers, which set each group's `lr` from the host when you call `step`.

An optimizer's own `schedule` needs no call, and so can be captured with its step.
"""

import bisect
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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

# Several schedulers of one optimizer all start from the rates that the first one found.
_base_lrs: weakref.WeakKeyDictionary[Optimizer, list[float]] = weakref.WeakKeyDictionary()


class LRScheduler:
    """A subclass gives `get_lr` for `last_epoch` from `base_lrs`.

    Schedulers do not multiply: of several, use `SequentialLR`, or a `LambdaLR` of their product.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        known = _base_lrs.setdefault(optimizer, [])
        known += [group["lr"] for group in optimizer.param_groups[len(known) :]]
        self.base_lrs = list(known)
        self.last_epoch = 0
        self._apply()

    def get_lr(self) -> list[float]:
        raise NotImplementedError

    def _apply(self) -> None:
        rates = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            if group["lr"] != lr:
                group["lr"] = lr
        self._last_lr = rates

    def step(self) -> None:
        if [group["lr"] for group in self.optimizer.param_groups] != self._last_lr:
            raise RuntimeError(
                f"{type(self).__name__}: something else has changed the optimizer's rates or "
                "groups, and this step would undo that; use one scheduler, or change its base_lrs"
            )
        self.last_epoch += 1
        try:
            self._apply()
        except ValueError:
            self.last_epoch -= 1
            raise

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch, "base_lrs": list(self.base_lrs)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.last_epoch, self.base_lrs = state_dict["last_epoch"], list(state_dict["base_lrs"])
        self._apply()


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


class ConstantLR(LambdaLR):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        super().__init__(optimizer, lambda t: factor if t < total_iters else 1)


class StepLR(LambdaLR):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, lambda t: gamma ** (t // step_size))


class MultiStepLR(LambdaLR):
    def __init__(self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1) -> None:
        rising = sorted(milestones)
        super().__init__(optimizer, lambda t: gamma ** bisect.bisect_right(rising, t))


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class LinearLR(LambdaLR):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        rise = end_factor - start_factor
        super().__init__(optimizer, lambda t: start_factor + rise * min(t / total_iters, 1))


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
        self._starts = [0, *milestones]
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        index = bisect.bisect_right(self._starts, self.last_epoch) - 1
        current = self._schedulers[index]
        current.last_epoch = self.last_epoch - self._starts[index]
        current.base_lrs = self.base_lrs
        return current.get_lr()
