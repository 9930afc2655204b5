"""Operators of your own."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from heddle import _core
from heddle._core import Tensor


class FunctionCtx:
    """What the two halves of a `Function` share. It takes any attribute."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def __init__(self) -> None:
        self.needs_input_grad: tuple[bool, ...] = ()
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: list[Tensor] = []
        self._constant: list[Tensor] = []
        self._materialize = True
        self._output_names: list[str] = []

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *inputs: Tensor) -> None:
        self._dirty += inputs

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constant += outputs

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value

    def _hand_over(self, outputs: list[Tensor]) -> tuple[Any, ...]:
        """From now on the tape holds the tensors, and frees them after the backward pass.

        An output that is an attribute is saved too, or it would have no place on the tape.
        """
        identities = set(map(id, outputs))
        self._output_names = [name for name, item in vars(self).items() if id(item) in identities]
        saved = [*map(vars(self).pop, self._output_names), *self.saved_tensors]
        held = saved, self._dirty, self._constant, self._materialize
        self.saved_tensors, self._dirty, self._constant = (), [], []
        return held

    def _take_back(self, saved: list[Tensor] | None) -> None:
        """For the time of one backward call, which ends with `None`."""
        for index, name in enumerate(self._output_names):
            setattr(self, name, None if saved is None else saved[index])
        self.saved_tensors = tuple((saved or [])[len(self._output_names) :])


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
            outputs = [item for item in items if isinstance(item, Tensor)]
            return outputs, *ctx._hand_over(outputs)

        def backward(needs: list[bool], saved: list[Tensor], grads: list[Tensor]) -> Any:
            if not hasattr(cls, "backward"):
                raise NotImplementedError(f"backward: {cls.__name__} has no backward function")
            ctx.needs_input_grad = tuple(needs)
            ctx._take_back(saved)
            given = iter(grads)
            try:
                found = cls.backward(
                    ctx, *(next(given) if wanted else None for wanted in is_tensor)
                )
            finally:
                ctx._take_back(None)
            return found if isinstance(found, tuple | list) else (found,)

        inputs = [arg if isinstance(arg, Tensor) else None for arg in args]
        outputs = iter(_core.apply_function(cls.__name__, inputs, forward, backward))
        result = results.pop()
        if not isinstance(result, tuple):
            return next(outputs, result)
        return tuple(next(outputs) if isinstance(item, Tensor) else item for item in result)


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """For a `backward` that the tape cannot follow: a second derivative through it is an error."""

    def forward(_: FunctionCtx, ctx: FunctionCtx, count: int, *given: Any) -> Any:
        return backward(ctx, *given[:count])

    methods = {"forward": staticmethod(forward)}
    barrier: Any = type(f"the once_differentiable {backward.__qualname__}", (Function,), methods)

    @functools.wraps(backward)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        return barrier.apply(ctx, len(grads), *grads, *ctx.saved_tensors)

    return wrapper
