"""Files of tensors. `heddle.load` and `heddle.save` read and write whole ones."""

from heddle._core import Checkpoint, TensorInfo

__all__ = ["Checkpoint", "TensorInfo"]
