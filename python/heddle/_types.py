"""What operators return besides tensors."""

from typing import NamedTuple

from heddle._core import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor
