"""Optimizers with PyTorch's names and arguments. `include/heddle/optim/` gives their contracts."""

from heddle._core import LrSchedule
from heddle.optim import lr_scheduler
from heddle.optim._optimizer import Optimizer
from heddle.optim._rules import LAMB, SGD, Adagrad, Adam, AdamW, Muon, RMSprop

__all__ = [
    "LAMB",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "LrSchedule",
    "Muon",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
