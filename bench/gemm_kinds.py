"""Products of other shapes, layouts and dtypes on a GPU, against PyTorch's cuBLAS."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from operator import matmul
from typing import Any

import torch
from measure import Backlog, Figure, Result, Work, gpu, own_copy, require_close

import heddle
import heddle.nn.functional as F

# Operands are taken in turn from sets that together are four times the L2 cache.
ROTATED_BYTES = 200 * 2**20
HOPPER_FEATURES = "warpgroup_matrix,tensor_copy,clusters,dependent_launch"
LIMITS = {torch.bfloat16: 2**-8, torch.float32: 1e-5, torch.float64: 1e-14}

Operands = Sequence[torch.Tensor]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda").to(dtype)


def rotation(function: Callable[..., Any], sets: Sequence[Sequence[Any]]) -> list[Work]:
    return [partial(function, *sets[i % len(sets)]) for i in range(max(len(sets), 5))]


def compare(
    amount: float,
    make: Callable[[], Operands],
    ours: Callable[..., heddle.Tensor] = matmul,
    theirs: Callable[..., torch.Tensor] = matmul,
    limit: float | None = None,
    rounds: int = 15,
) -> Figure:
    sets = [make()]
    sets += [make() for _ in range(min(40, ROTATED_BYTES // sum(x.nbytes for x in sets[0])))]
    own_sets = [[own_copy(x) for x in each] for each in sets]
    expected = theirs(*sets[0])
    require_close(torch.from_dlpack(ours(*own_sets[0])), expected, limit or LIMITS[expected.dtype])
    return Backlog(gpu()).compare(amount, rotation(ours, own_sets), rotation(theirs, sets), rounds)


def product(
    m: int, n: int, k: int, dtype: torch.dtype = torch.bfloat16, limit: float | None = None
) -> Figure:
    """A times B transposed, in TFLOP/s."""
    return compare(
        2e-12 * m * n * k,
        lambda: (normal(m, k, dtype=dtype), normal(n, k, dtype=dtype).t()),
        limit=limit,
    )


def in_teraflops(figures: Callable[[], dict[str, Figure]]) -> Result:
    return Result("TFLOP/s", gpu().description, figures())


def products(
    *shapes: tuple[int, int, int], dtype: torch.dtype = torch.bfloat16, limit: float | None = None
) -> Result:
    return in_teraflops(
        lambda: {f"{m}x{n}x{k}": product(m, n, k, dtype, limit) for m, n, k in shapes}
    )


def layouts() -> Result:
    size, square, batch = 2e-12 * 4096**3, (4096, 4096), (64, 1024, 1024)
    return in_teraflops(
        lambda: {
            "A B": compare(size, lambda: (normal(*square), normal(*square))),
            "A^T B": compare(size, lambda: (normal(*square).t(), normal(*square))),
            "batch": compare(size, lambda: (normal(*batch), normal(*batch))),
        }
    )


def small() -> Result:
    return products((1024, 1024, 1024), (2048, 2048, 2048), (512, 4096, 4096))


def ragged() -> Result:
    return products((4097, 4095, 4093))


def skinny() -> Result:
    device, n, k = gpu(), 14336, 4096
    figures = {
        f"M={m}": compare(2e-9 * n * k, lambda m=m: (normal(m, k), normal(n, k).t()))  # type: ignore[misc]
        for m in (1, 16, 64)
    }
    return Result("GB/s", device.description, figures)


def general() -> Result:
    """In a process of its own, since a device's features are fixed when it opens."""
    device = gpu()
    masked = os.environ | {"HEDDLE_DISABLE_FEATURES": HOPPER_FEATURES}
    figure = json.loads(subprocess.check_output([sys.executable, __file__], env=masked))
    return Result("TFLOP/s", device.description, {"4096x4096x4096": Figure(**figure)})


def fp8() -> Result:
    size = 8192

    def make() -> Operands:
        a, b = (normal(size, size, dtype=torch.float8_e4m3fn).view(torch.uint8) for _ in range(2))
        return a, b.t(), torch.tensor(0.5, device="cuda"), torch.tensor(0.25, device="cuda")

    def ours(a: heddle.Tensor, b: heddle.Tensor, *scales: heddle.Tensor) -> heddle.Tensor:
        return F.scaled_mm(a.view(heddle.float8_e4m3fn), b.view(heddle.float8_e4m3fn), *scales)

    def theirs(a: torch.Tensor, b: torch.Tensor, *scales: torch.Tensor) -> torch.Tensor:
        a, b = a.view(torch.float8_e4m3fn), b.view(torch.float8_e4m3fn)
        return torch._scaled_mm(a, b, *scales, out_dtype=torch.bfloat16)

    return in_teraflops(lambda: {"8192x8192x8192": compare(2e-12 * size**3, make, ours, theirs)})


def squares(dtype: torch.dtype, limit: float | None = None) -> Result:
    def plain() -> Operands:
        return normal(4096, 4096, dtype=dtype), normal(4096, 4096, dtype=dtype)

    return in_teraflops(
        lambda: {
            "A B": compare(2e-12 * 4096**3, plain, limit=limit),
            "A B^T": product(4096, 4096, 4096, dtype, limit),
        }
    )


def tf32() -> Result:
    libraries: list[Any] = [torch, heddle]
    for library in libraries:
        library.set_float32_matmul_precision("high")
    try:
        return squares(torch.float32, 5e-4)
    finally:
        for library in libraries:
            library.set_float32_matmul_precision("highest")


def f32() -> Result:
    return squares(torch.float32)


def f64() -> Result:
    return squares(torch.float64)


def grouped() -> Result:
    experts, m, n, k = 64, 512, 1536, 2048
    rows = experts * m

    def spread(shares: torch.Tensor) -> Figure:
        ends = (shares.double().cumsum(0) / shares.sum() * rows).round().int().cuda()
        return compare(
            2e-12 * rows * n * k,
            lambda: (normal(rows, k), normal(experts, n, k).mT, ends),
            lambda a, b, offs: F.grouped_mm(a, b, offs=offs),
            torch._grouped_mm,
        )

    uneven = torch.empty(experts).exponential_(generator=torch.Generator().manual_seed(0))
    return in_teraflops(lambda: {"even": spread(torch.ones(experts)), "uneven": spread(uneven)})


def int4() -> Result:
    device, n, k = gpu(), 14336, 4096
    weights = [
        heddle.QuantizedWeight.quantize(own_copy(normal(n, k)), "int4", 128) for _ in range(8)
    ]
    decoded = [torch.from_dlpack(weight.dequantize(heddle.bfloat16)) for weight in weights]
    figures = {}
    for m in (1, 16):
        x = normal(m, k)
        ours = rotation(F.quantized_linear, [(own_copy(x), weight) for weight in weights * 2])
        theirs = rotation(torch.nn.functional.linear, [(x, weight) for weight in decoded * 2])
        require_close(torch.from_dlpack(ours[0]()), x @ decoded[0].t(), 2**-8)
        figures[f"M={m}"] = Backlog(device).compare(1e-3, ours, theirs)
    return Result("products/ms", device.description, figures)


if __name__ == "__main__":
    print(json.dumps(asdict(product(4096, 4096, 4096))))
