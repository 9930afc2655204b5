"""Clipping gradients in place. An optimizer's `max_grad_norm` does so without a pass of its own."""

from collections.abc import Iterable

from heddle import _core
from heddle._core import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2
) -> Tensor:
    """Gives the Euclidean norm of all the gradients before clipping, and waits for nothing."""
    if norm_type != 2:
        raise NotImplementedError(f"clip_grad_norm_: the norm's order is 2, not {norm_type}")
    return _core.clip_grad_norm_(_listed(parameters), max_norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    grads = [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]
    if not grads:
        raise ValueError("clip_grad_value_: no parameter has a gradient")
    for grad in grads:
        grad.detach().clamp_(-clip_value, clip_value)
