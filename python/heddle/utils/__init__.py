"""Tools around training."""

from heddle.utils import checkpoint

__all__ = ["checkpoint"]
