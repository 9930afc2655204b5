"""Linear algebra. `include/heddle/tensor/products.h` gives the contracts."""

from heddle._core import solve_triangular

__all__ = ["solve_triangular"]
