"""Gradients. `include/heddle/tensor/autograd.h` gives their contracts."""

from collections.abc import Callable, Sequence
from typing import Any

from heddle import _core
from heddle._core import Tensor
from heddle._core.functions import zeros_like
from heddle._scopes import Function as _Function
from heddle._scopes import Scope

__all__ = [
    "Function",
    "FunctionCtx",
    "backward",
    "enable_grad",
    "grad",
    "no_grad",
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


class no_grad(_GradMode):
    """Keeps this thread's calls off the tape."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        super().__init__(False)


class enable_grad(_GradMode):
    def __init__(self) -> None:
        super().__init__(True)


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


class FunctionCtx:
    """What the two halves of a `Function` share. It takes any attribute."""

    def __init__(self) -> None:
        self.needs_input_grad: tuple[bool, ...] = ()
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: list[Tensor] = []
        self._constant: list[Tensor] = []

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *inputs: Tensor) -> None:
        self._dirty += inputs

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant += outputs

    def _hand_over(self) -> tuple[Sequence[Tensor | None], list[Tensor], list[Tensor]]:
        """From now on the tape holds the tensors, and frees them after the backward pass."""
        held = self.saved_tensors, self._dirty, self._constant
        self.saved_tensors, self._dirty, self._constant = (), [], []
        return held


class Function:
    """An operator of your own. Define the static methods `forward(ctx, *args)` and
    `backward(ctx, *grads)`, and call `apply`. With a static `setup_context(ctx, args, output)`,
    `forward` takes no `ctx`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx()
        results: list[Any] = []
        is_tensor: list[bool] = []

        def forward(needs: list[bool]) -> tuple[Any, ...]:
            ctx.needs_input_grad = tuple(needs)
            if setup_context := getattr(cls, "setup_context", None):
                result = cls.forward(*args)
                setup_context(ctx, args, result)
            else:
                result = cls.forward(ctx, *args)
            results.append(result)
            items = result if isinstance(result, tuple) else (result,)
            is_tensor.extend(isinstance(item, Tensor) for item in items)
            return [item for item in items if isinstance(item, Tensor)], *ctx._hand_over()

        def backward(needs: list[bool], saved: list[Tensor], grads: list[Tensor]) -> Any:
            if not hasattr(cls, "backward"):
                raise NotImplementedError(f"backward: {cls.__name__} has no backward function")
            ctx.needs_input_grad, ctx.saved_tensors = tuple(needs), tuple(saved)
            given = iter(grads)
            try:
                found = cls.backward(
                    ctx, *(next(given) if wanted else None for wanted in is_tensor)
                )
            finally:
                ctx.saved_tensors = ()
            return found if isinstance(found, tuple | list) else (found,)

        inputs = [arg if isinstance(arg, Tensor) else None for arg in args]
        outputs = iter(_core.apply_function(cls.__name__, inputs, forward, backward))
        if not isinstance(results[0], tuple):
            return next(outputs, results[0])
        return tuple(next(outputs) if isinstance(item, Tensor) else item for item in results[0])
