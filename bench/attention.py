"""Flash attention against PyTorch's cuDNN and CPU kernels, and paged attention against a copy."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as T
from measure import (
    Backlog,
    Figure,
    Result,
    Work,
    against_copy,
    alternate,
    gpu,
    host_seconds,
    own_copy,
    require_close,
)
from torch.nn.attention import SDPBackend, sdpa_kernel

import heddle
import heddle.nn.functional as F

TOKENS = 16384
WIDTH = 2048
# A head's size, and the length.
SHAPES = [(128, 8192), (128, 2048), (64, 2048)]
CALLS = 5
PAGE = 16


def causal_operations(batch: int, heads: int, length: int, size: int) -> int:
    """Of the forward pass, whose two products each take half of the square."""
    return 2 * batch * heads * length**2 * size


def gpu_tensors(size: int, length: int, count: int) -> tuple[list[torch.Tensor], float]:
    shape = (TOKENS // length, WIDTH // size, length, size)
    tensors = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(count)]
    return tensors, 1e-12 * causal_operations(*shape)


def forward_works(size: int, length: int) -> tuple[float, Work, Work]:
    inputs, operations = gpu_tensors(size, length, 3)
    q, k, v = map(own_copy, inputs)
    ours = partial(F.scaled_dot_product_attention, q, k, v, is_causal=True)
    theirs = partial(T.scaled_dot_product_attention, *inputs, is_causal=True)
    require_close(torch.from_dlpack(ours()), theirs(), 2**-7)
    return operations, ours, theirs


def backward_works(size: int, length: int) -> tuple[float, Work, Work]:
    (grad, *inputs), operations = gpu_tensors(size, length, 4)
    own = [own_copy(x).requires_grad_() for x in inputs]
    q, k, v = (x.requires_grad_() for x in inputs)
    own_out = F.scaled_dot_product_attention(own[0], own[1], own[2], is_causal=True)
    out = T.scaled_dot_product_attention(q, k, v, is_causal=True)
    ours = partial(heddle.autograd.grad, own_out, own, own_copy(grad), retain_graph=True)
    theirs = partial(torch.autograd.grad, out, inputs, grad, retain_graph=True)
    for result, expected in zip(ours(), theirs(), strict=True):
        require_close(torch.from_dlpack(result), expected, 2**-7)
    return 2.5 * operations, ours, theirs


def against_cudnn(works: Callable[[int, int], tuple[float, Work, Work]]) -> Result:
    device = gpu()
    figures = {}
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for size, length in SHAPES:
            operations, ours, theirs = works(size, length)
            figure = Backlog(device).compare(operations, [ours] * CALLS, [theirs] * CALLS)
            figures[f"head {size}, length {length}"] = figure
    return Result("TFLOP/s", device.description, figures)


def forward() -> Result:
    return against_cudnn(forward_works)


def backward() -> Result:
    return against_cudnn(backward_works)


def decoding(sequences: int, length: int) -> tuple[Work, int]:
    """One query for each sequence, on pages in a random order; and the bytes of the cache."""
    pages = sequences * length // PAGE
    cache = torch.randn(pages, 2 * 8, PAGE, 128, device="cuda", dtype=torch.bfloat16)
    table = torch.randperm(pages, device="cuda").view(sequences, -1).int()
    queries = torch.randn(sequences, 32, 128, device="cuda", dtype=torch.bfloat16)
    rows = torch.arange(sequences, device="cuda").int()
    arguments = queries, cache, table, rows, torch.full_like(rows, length - 1)
    work = partial(F.paged_attention, *map(own_copy, arguments))
    k, v = cache[table[-1].long()].transpose(0, 1).flatten(1, 2)[None].chunk(2, 1)
    expected = T.scaled_dot_product_attention(queries[-1:, :, None], k, v, enable_gqa=True)
    require_close(torch.from_dlpack(work())[-1], expected[0, :, 0], 2**-7)
    return work, cache.nbytes


def paged() -> Result:
    device = gpu()
    figures = {
        f"{sequences} of {length}": against_copy(device, *decoding(sequences, length))
        for sequences, length in [(64, 4096), (1, 131072)]
    }
    return Result("GB/s", device.description, figures)


def cpu() -> Result:
    device = heddle.Device("cpu")
    torch.set_num_threads(device.processors)
    shape = (1, 8, 2048, 64)
    inputs = [torch.randn(shape) for _ in range(3)]
    q, k, v = map(own_copy, inputs)
    theirs = partial(T.scaled_dot_product_attention, *inputs, is_causal=True)

    def ours() -> heddle.Tensor:
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        device.synchronize()
        return out

    require_close(torch.from_dlpack(ours()), theirs(), 1e-5)
    operations = 1e-9 * causal_operations(*shape)
    figure: Figure = alternate(
        lambda: operations / host_seconds(ours, CALLS),
        lambda: operations / host_seconds(theirs, CALLS),
        rounds=15,
    )
    return Result(
        "GFLOP/s", device.description, {"8 heads": figure}, {"threads": device.processors}
    )
