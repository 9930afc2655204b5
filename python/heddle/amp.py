"""Mixed precision. `include/heddle/tensor/autocast.h` gives its contract."""

from collections.abc import Callable

from heddle import _core
from heddle._core import Device
from heddle._scopes import Scope
from heddle.optim._scaler import GradScaler

__all__ = ["GradScaler", "autocast", "get_autocast_dtype", "is_autocast_enabled"]


def _backend(device_type: Device | str) -> str:
    """The usual ones need not be present."""
    if isinstance(device_type, str) and device_type in ("cpu", "cuda", "hip", "webgpu"):
        return device_type
    return Device(device_type).type if isinstance(device_type, str) else device_type.type


def is_autocast_enabled(device_type: Device | str = "cuda") -> bool:
    return _core.autocast_dtype(_backend(device_type)) is not None


def get_autocast_dtype(device_type: Device | str) -> _core.dtype:
    """The dtype in force, else the usual one: bfloat16 on cpu, and float16 elsewhere."""
    backend = _backend(device_type)
    usual = _core.dtype.bfloat16 if backend == "cpu" else _core.dtype.float16
    chosen = _core.autocast_dtype(backend)
    return usual if chosen is None else chosen


class autocast(Scope):
    """Runs this thread's matrix products on one kind of device in float16 or bfloat16."""

    def __init__(
        self,
        device_type: Device | str,
        dtype: _core.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        """No converted weight is kept, so PyTorch's `cache_enabled` changes nothing."""
        super().__init__()
        self._backend = _backend(device_type)
        self._dtype = dtype
        self._enabled = enabled

    def _begin(self) -> Callable[[], None]:
        dtype = get_autocast_dtype(self._backend) if self._dtype is None else self._dtype
        return _core.AutocastScope(dtype if self._enabled else None, self._backend).end
