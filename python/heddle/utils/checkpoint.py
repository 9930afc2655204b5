"""Trades computing for memory: the backward pass runs a part of the forward pass again."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from heddle import _core
from heddle._core import CheckpointPolicy, Tensor

__all__ = ["CheckpointPolicy", "checkpoint", "checkpoint_sequential"]

_Layer = Callable[[Any], Any]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Calls `function`, and keeps its arguments but nothing that its operators save.

    It runs again with the same random numbers and autocast, and must make the same calls. There is
    one way to do this, so PyTorch's `use_reentrant` and `preserve_rng_state` change nothing.
    """
    places = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]
    others = [None if isinstance(arg, Tensor) else arg for arg in args]
    first_results: list[Any] | None = []

    def run(tensors: list[Tensor]) -> list[Tensor]:
        arguments = list(others)
        for place, tensor in zip(places, tensors, strict=True):
            arguments[place] = tensor
        result = function(*arguments, **kwargs)
        if first_results is not None:
            first_results.append(result)
        return []

    _core.checkpoint(run, [args[i] for i in places])
    # The tape keeps `run`, which must not keep a tensor that leads back to the tape.
    # If the function takes gradients itself, it runs again before its first run ends.
    (*_, result), first_results = first_results or [], None
    return result


def _in_turn(layers: list[_Layer], x: Any) -> Any:
    return functools.reduce(lambda value, layer: layer(value), layers, x)


def checkpoint_sequential(
    functions: Iterable[_Layer],
    segments: int | CheckpointPolicy,
    input: Any,
    use_reentrant: bool | None = None,
) -> Any:
    """Runs the layers in turn. A policy says which are recomputed; a number cuts them into that
    many runs, of which all but the last are.
    """
    layers = list(functions)
    if isinstance(segments, CheckpointPolicy):
        for index, layer in enumerate(layers):
            input = checkpoint(layer, input) if segments.recomputes(index) else layer(input)
        return input
    if not 0 < segments <= len(layers):
        raise ValueError(f"checkpoint: {len(layers)} layers do not make {segments} segments")
    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(_in_turn, layers[start : start + size], input)
    return _in_turn(layers[size * (segments - 1) :], input)
