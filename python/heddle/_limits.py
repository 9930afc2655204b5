"""The ranges of the dtypes."""

import numpy as np

from heddle import _core

# The bits after the point, the least normal exponent, and the largest number.
_FLOATS = {
    "float8_e4m3fn": (3, -6, 448.0),
    "float8_e5m2": (2, -14, 57344.0),
    "float16": (10, -14, 65504.0),
    "bfloat16": (7, -126, float.fromhex("0x1.fep127")),
    "float32": (23, -126, float.fromhex("0x1.fffffep127")),
    "float64": (52, -1022, float.fromhex("0x1.fffffffffffffp1023")),
}
_PARTS = {"complex64": "float32", "complex128": "float64"}


class finfo:
    """Of a floating dtype, or of a complex one's parts."""

    def __init__(self, type: _core.dtype = _core.dtype.float32) -> None:
        name = _PARTS.get(type.name, type.name)
        if name not in _FLOATS:
            raise TypeError(f"finfo: {name} is not a floating dtype; use iinfo")
        fraction_bits, least_exponent, self.max = _FLOATS[name]
        self.bits = 8 * _core.dtype[name].itemsize
        self.min = -self.max
        self.eps = 2.0**-fraction_bits
        self.tiny = self.smallest_normal = 2.0**least_exponent


class iinfo:
    """Of an integer dtype."""

    def __init__(self, type: _core.dtype) -> None:
        if "int" not in type.name:
            raise TypeError(f"iinfo: {type.name} is not an integer dtype; use finfo")
        limits = np.iinfo(type.name)
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max
