"""The batch norms, which differ only in the axes that they accept."""

from typing import ClassVar

from heddle import _core
from heddle._core import Tensor

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _BatchNorm(_core.BatchNorm):
    _ranks: ClassVar[tuple[int, ...]]

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() not in self._ranks:
            needed = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: the shape {input.shape} needs {needed} axes")
        return super().forward(input)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)
