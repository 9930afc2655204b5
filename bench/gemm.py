"""Matrix multiplication against PyTorch's cuBLAS and MKL."""

import torch
from measure import (
    Figure,
    Result,
    Sample,
    alternate,
    gpu,
    heddle_seconds,
    host_seconds,
    own_copy,
    require_close,
    torch_gpu_seconds,
)

import heddle

LARGE_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (8192, 14336, 4096), (8192, 4096, 14336)]
GPU_ROUNDS = 30


def gpu_samples(device: heddle.Device, m: int, n: int, k: int) -> tuple[Sample, Sample]:
    """A times B transposed. The three matrices of the smallest shape are twice the L2 cache."""
    a = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
    b = torch.randn(n, k, device="cuda", dtype=torch.bfloat16)
    our_a, our_b = own_copy(a), own_copy(b)
    require_close(torch.from_dlpack(our_a @ our_b.t()), a @ b.t(), 2**-8)
    operations = 2e-12 * m * n * k
    return (
        lambda: operations / heddle_seconds(device, lambda: our_a @ our_b.t(), 5),
        lambda: operations / torch_gpu_seconds(lambda: a @ b.t(), 5),
    )


def gpu_large() -> Result:
    device = gpu()
    figures = {
        f"{m}x{n}x{k}": alternate(*gpu_samples(device, m, n, k), rounds=GPU_ROUNDS)
        for m, n, k in LARGE_SHAPES
    }
    return Result("TFLOP/s", device.description, figures)


def cpu_shape(device: heddle.Device, size: int) -> Figure:
    a, b = torch.randn(size, size), torch.randn(size, size)
    our_a, our_b = own_copy(a), own_copy(b)

    def ours() -> heddle.Tensor:
        product = our_a @ our_b
        device.synchronize()
        return product

    require_close(torch.from_dlpack(ours()), a @ b, 1e-5)
    operations = 2e-9 * size**3
    calls = max(2, round(20 / operations))
    return alternate(
        lambda: operations / host_seconds(ours, calls),
        lambda: operations / host_seconds(lambda: a @ b, calls),
        rounds=15,
    )


def cpu_f32() -> Result:
    device = heddle.Device("cpu")
    torch.set_num_threads(device.processors)
    figures = {f"{size}x{size}x{size}": cpu_shape(device, size) for size in (512, 2048)}
    return Result("GFLOP/s", device.description, figures, {"threads": device.processors})
