"""Scans and reductions by an operator of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from heddle import _core
from heddle._core import Tensor

Element = TypeVar("Element", bound=Tensor | Sequence[Tensor])


def _tensors(results: Any) -> list[Tensor]:
    listed = list(results) if isinstance(results, Sequence) else [results]
    for result in listed:
        if not isinstance(result, Tensor):
            raise TypeError(f"combine_fn must give tensors, and gave {type(result).__name__}")
    return listed


def _on_lists(
    run: Callable[..., list[Tensor]], combine: Callable[[Any, Any], Any], xs: Any, *options: int
) -> Any:
    if isinstance(xs, Tensor):
        return run(lambda a, b: _tensors(combine(a[0], b[0])), [xs], *options)[0]
    return tuple(run(lambda a, b: _tensors(combine(tuple(a), tuple(b))), list(xs), *options))


def associative_scan(
    combine_fn: Callable[[Element, Element], Element], xs: Element, dim: int, reverse: bool = False
) -> Element:
    """The running results of `combine_fn(earlier, later)` along `dim`, of a tensor or a tuple."""
    return cast(Element, _on_lists(_core.associative_scan, combine_fn, xs, dim, reverse))


def associative_reduce(
    combine_fn: Callable[[Element, Element], Element], xs: Element, dim: int
) -> Element:
    """The last of those results, without that axis."""
    return cast(Element, _on_lists(_core.associative_reduce, combine_fn, xs, dim))
