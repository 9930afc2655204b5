"""Products of random shapes and layouts on a GPU, checked in f64 and timed against cuBLAS."""

import random
from collections.abc import Iterator
from functools import partial

import torch
from gemm_kinds import Operands, compare, normal
from measure import Result, gpu, own_copy, require_close

COUNT = 200
LONGEST_SIDE = 8192


def shapes() -> Iterator[tuple[int, int, int, bool, bool]]:
    """M, N and K, even in their logarithms; and whether each factor is transposed."""
    generator = random.Random(0)
    for _ in range(COUNT):
        step = generator.choice([1, 8, 64, 64])
        m = round(LONGEST_SIDE ** generator.random())
        n, k = (round(64 * (LONGEST_SIDE / 64) ** generator.random() / step) * step for _ in "nk")
        yield m, n, k, generator.random() < 0.25, generator.random() < 0.5


def factors(m: int, n: int, k: int, a_turned: bool, b_turned: bool) -> Operands:
    return (
        normal(k, m).t() if a_turned else normal(m, k),
        normal(n, k).t() if b_turned else normal(k, n),
    )


def gemm() -> Result:
    device = gpu()
    figures = {}
    for m, n, k, a_turned, b_turned in shapes():
        make = partial(factors, m, n, k, a_turned, b_turned)
        a, b = make()
        require_close(torch.from_dlpack(own_copy(a) @ own_copy(b)), a.double() @ b.double(), 2**-8)
        name = f"{m}x{n}x{k} A{'^T' * a_turned} B{'^T' * b_turned}"
        figures[name] = compare(2e-12 * m * n * k, make, limit=2**-7, rounds=3)
    worst = min(figures, key=lambda name: figures[name].ours / figures[name].peer)
    return Result("TFLOP/s", device.description, figures, {"worst": worst})
