"""Gradients. `include/heddle/tensor/autograd.h` gives their contracts."""

from collections.abc import Callable, Sequence
from typing import Any, overload

from heddle import _core
from heddle._core import Tensor
from heddle._core.functions import zeros_like
from heddle._function import Function, FunctionCtx, once_differentiable
from heddle._scopes import Function as _Function
from heddle._scopes import Scope

__all__ = [
    "Function",
    "FunctionCtx",
    "backward",
    "enable_grad",
    "grad",
    "no_grad",
    "once_differentiable",
    "set_grad_enabled",
]

_Tensors = Tensor | Sequence[Tensor]
_Gradients = Tensor | Sequence[Tensor | None] | None


class _GradMode(Scope):
    def __init__(self, mode: bool) -> None:
        super().__init__()
        self._mode = mode

    def _begin(self) -> Callable[[], None]:
        outer = _core.is_grad_enabled()
        _core.set_grad_enabled(self._mode)
        return lambda: _core.set_grad_enabled(outer)


class _FixedMode(_GradMode):
    """As a decorator, it may go without its parentheses."""

    _MODE: bool

    @overload
    def __new__(cls) -> "_FixedMode": ...
    @overload
    def __new__(cls, function: _Function) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, function: Any = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self, function: Any = None) -> None:
        super().__init__(self._MODE)


class no_grad(_FixedMode):
    """Keeps this thread's calls off the tape."""

    _MODE = False


class enable_grad(_FixedMode):
    _MODE = True


class set_grad_enabled(_GradMode):
    """Sets the mode at once. As a `with` block or a decorator, it holds only within that."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        self._undo_call: Callable[[], None] | None = super()._begin()

    def _take_back(self) -> None:
        if self._undo_call:
            self._undo_call()
        self._undo_call = None

    def _begin(self) -> Callable[[], None]:
        self._take_back()
        return super()._begin()

    def __call__(self, function: _Function) -> _Function:
        self._take_back()
        return super().__call__(function)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, Tensor) else list(given)


def backward(
    tensors: _Tensors,
    grad_tensors: _Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: _Tensors | None = None,
) -> None:
    """Adds to the `grad` of every leaf that the tensors depend on, or of `inputs` alone."""
    targets = _listed(inputs)
    if inputs is not None and not targets:
        raise ValueError("backward: inputs is empty; give None for every leaf")
    _core.backward(_listed(tensors), _listed(grad_tensors), retain_graph, create_graph, targets)


def grad(
    outputs: _Tensors,
    inputs: _Tensors,
    grad_outputs: _Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient for each input. An unused one gives `None`, or zeros, if that is allowed."""
    targets = _listed(inputs)
    options = retain_graph, create_graph, allow_unused or materialize_grads
    grads = _core.grad(_listed(outputs), targets, _listed(grad_outputs), *options)
    return tuple(
        zeros_like(target) if found is None and materialize_grads else found
        for target, found in zip(targets, grads, strict=True)
    )
