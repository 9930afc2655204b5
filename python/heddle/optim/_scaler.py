"""Loss scaling, which `heddle.amp` exports."""

from collections.abc import Mapping
from functools import partial

from heddle import _core
from heddle._core import Device, Tensor
from heddle.optim._optimizer import Optimizer


class GradScaler:
    """Keeps float16 gradients from underflowing. `include/heddle/optim/scaler.h` has the rules."""

    def __init__(
        self,
        device: Device | str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        settings = init_scale, growth_factor, backoff_factor, growth_interval
        self._core = _core.GradScaler(device, *settings) if enabled else None

    def is_enabled(self) -> bool:
        return self._core is not None

    def scale(self, outputs: Tensor) -> Tensor:
        return self._core.scale(outputs) if self._core else outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        if self._core:
            self._core.unscale_(optimizer._core)

    def step(self, optimizer: Optimizer) -> None:
        usual = optimizer._take_step
        if self._core:
            optimizer._take_step = partial(self._core.step, optimizer._core)
        try:
            optimizer.step()
        finally:
            optimizer._take_step = usual

    def update(self) -> None:
        if self._core:
            self._core.update()

    def get_scale(self) -> float:
        return self._core.get_scale() if self._core else 1.0

    def state_dict(self) -> dict[str, Tensor]:
        return self._core.state_dict() if self._core else {}

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        if self._core:
            self._core.load_state_dict(state_dict)
