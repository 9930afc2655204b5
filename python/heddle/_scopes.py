"""Settings of one thread that hold within a `with` block, or for a decorated function."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _Endings(threading.local):
    def __init__(self) -> None:
        self.stack: list[Callable[[], None]] = []


class Scope:
    """One object may be entered again, and by several threads at once."""

    def __init__(self) -> None:
        self._endings = _Endings()

    def _begin(self) -> Callable[[], None]:
        """Makes the setting, and gives what undoes it."""
        raise NotImplementedError

    def __enter__(self) -> None:
        self._endings.stack.append(self._begin())

    def __exit__(self, *exception: object) -> None:
        self._endings.stack.pop()()

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The setting holds while the generator runs, and not between its items."""
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(Function, functools.wraps(function)(wrapper))
