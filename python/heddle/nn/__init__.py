"""Neural-network modules and operators."""

from heddle._core import Embedding, Linear, Module, RMSNorm
from heddle.nn import functional
from heddle.nn._containers import ModuleList

__all__ = ["Embedding", "Linear", "Module", "ModuleList", "RMSNorm", "functional"]
