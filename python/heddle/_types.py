"""What operators return besides tensors."""

from typing import NamedTuple

from heddle._core import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


class ExpertChoices(NamedTuple):
    weights: Tensor
    experts: Tensor
