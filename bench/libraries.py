"""Convolution, row kernels, primitives, Fourier transforms, random numbers and sparse products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from measure import (
    Backlog,
    Figure,
    Result,
    against_copy,
    alternate,
    gpu,
    host_seconds,
    own_copy,
    require_close,
)

import heddle

# Channels, and the image's side.
CONV_SHAPES = [(64, 56), (256, 14)]
CONV_BATCH = 128
SPARSE_ROWS = 2**21
MEAN_ROW = 32
SPARSE_COLUMNS = 64
FFT_POINTS = 2**26

# It runs on both libraries' tensors, and takes the library first.
Call = Callable[..., Any]


def compare(amount: float, call: Call, sets: Sequence[Sequence[Any]], limit: float) -> Figure:
    """Checks the call, and times it on each set of operands in turn."""
    copies = [[own_copy(each) for each in operands] for operands in sets]
    ours, theirs = call(heddle, *copies[0]), call(torch, *sets[0])
    for mine, other in zip(
        *(x if isinstance(x, tuple) else (x,) for x in (ours, theirs)), strict=True
    ):
        if limit == 0 and not torch.equal(torch.from_dlpack(mine), other):
            raise AssertionError("the results differ")
        require_close(torch.from_dlpack(mine), other, limit)
    return Backlog(gpu()).compare(
        amount,
        [partial(call, heddle, *operands) for operands in copies],
        [partial(call, torch, *operands) for operands in sets],
    )


def conv_operands(channels: int, side: int) -> list[torch.Tensor]:
    """The input, the weight and the output's gradient, with their channels last."""
    image, weight = (CONV_BATCH, side, side, channels), (channels, 3, 3, channels)
    return [
        torch.randn(shape, device="cuda", dtype=torch.bfloat16).permute(0, 3, 1, 2)
        for shape in (image, weight, image)
    ]


def conv_flops(batch: int, channels: int, side: int) -> float:
    return 2.0 * batch * side * side * channels * channels * 9


def convolve(library: Any, x: Any, weight: Any, *_: Any) -> Any:
    return library.nn.functional.conv2d(x, weight, padding=1)


def conv_forward() -> Result:
    device = gpu()
    torch.backends.cudnn.benchmark = True
    figures = {
        f"{channels}x{side}": compare(
            1e-12 * conv_flops(CONV_BATCH, channels, side),
            convolve,
            [conv_operands(channels, side) for _ in range(6)],
            2**-7,
        )
        for channels, side in CONV_SHAPES
    }
    return Result("TFLOP/s", device.description, figures)


def backward_pass(library: Any, x: Any, weight: Any, gradient: Any) -> Callable[[], Any]:
    leaves = [x.requires_grad_(), weight.requires_grad_()]
    out = convolve(library, *leaves)
    return lambda: library.autograd.grad([out], leaves, [gradient], retain_graph=True)


def conv_backward() -> Result:
    device = gpu()
    torch.backends.cudnn.benchmark = True
    figures = {}
    for channels, side in CONV_SHAPES:
        sets = [conv_operands(channels, side) for _ in range(4)]
        ours = [backward_pass(heddle, *map(own_copy, operands)) for operands in sets]
        theirs = [backward_pass(torch, *operands) for operands in sets]
        for mine, other in zip(ours[0](), theirs[0](), strict=True):
            require_close(torch.from_dlpack(mine), other, 2**-7)
        flops = 2e-12 * conv_flops(CONV_BATCH, channels, side)
        figures[f"{channels}x{side}"] = Backlog(device).compare(flops, ours, theirs)
    return Result("TFLOP/s", device.description, figures)


def conv_cpu() -> Result:
    device = heddle.Device("cpu")
    torch.set_num_threads(device.processors)
    x, weight = torch.randn(8, 64, 56, 56), torch.randn(64, 64, 3, 3)
    ours = partial(convolve, heddle, own_copy(x), own_copy(weight))
    theirs = partial(convolve, torch, x, weight)
    require_close(torch.from_dlpack(ours()), theirs(), 1e-5)
    flops = 1e-9 * conv_flops(8, 64, 56)

    def ours_to_the_end() -> None:
        ours()
        device.synchronize()

    figure = alternate(
        lambda: flops / host_seconds(ours_to_the_end, 20),
        lambda: flops / host_seconds(theirs, 20),
        rounds=9,
    )
    return Result("GFLOP/s", device.description, {"64x56": figure}, {"threads": device.processors})


ROW_KERNELS: dict[str, Call] = {
    "softmax": lambda _, x, *__: x.softmax(-1),
    "rms_norm": lambda f, x, weight, _: f.nn.functional.rms_norm(x, x.shape[1:], weight, 1e-6),
    "layer_norm": lambda f, x, *affine: f.nn.functional.layer_norm(x, x.shape[1:], *affine),
}


def rows(count: int, length: int) -> Result:
    device = gpu()
    shapes = (count, length), (length,), (length,)
    operands = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
    copies = [own_copy(each) for each in operands]
    figures = {}
    for name, call in ROW_KERNELS.items():
        require_close(torch.from_dlpack(call(heddle, *copies)), call(torch, *operands), 2**-8)
        figures[name] = against_copy(device, partial(call, heddle, *copies), 2 * operands[0].nbytes)
    return Result("GB/s", device.description, figures)


def scan() -> Result:
    device = gpu()
    x = torch.rand(2**28, device="cuda")
    figure = compare(2e-9 * x.nbytes, lambda _, x: x.cumsum(0), [[x]] * 3, 1e-5)
    return Result("GB/s", device.description, {"2^28": figure})


def sort() -> Result:
    device = gpu()
    x = torch.randint(-(2**31), 2**31, (2**26,), device="cuda", dtype=torch.int32)
    figure = compare(1e-9 * len(x), lambda _, x: x.sort(stable=True), [[x]] * 2, 0)
    return Result("Gkeys/s", device.description, {"2^26": figure})


def topk() -> Result:
    device = gpu()
    sets = [[torch.randn(64, 131072, device="cuda")] for _ in range(6)]
    figure = compare(1e-9 * sets[0][0].nbytes, lambda _, x: x.topk(50).values, sets, 0)
    return Result("GB/s", device.description, {"50": figure})


def fft(*lengths: int) -> Result:
    device = gpu()
    figures = {}
    for length in lengths:
        x = torch.randn(FFT_POINTS // length, length, device="cuda", dtype=torch.complex64)
        figures[str(length)] = compare(2e-9 * x.nbytes, lambda f, x: f.fft.fft(x), [[x]] * 3, 2e-6)
    return Result("GB/s", device.description, figures)


def rand() -> Result:
    device = gpu()
    count = 2**28
    figures = {}
    for name, mean, variance in ("rand", 0.5, 1 / 12), ("randn", 0, 1):
        ours = partial(getattr(heddle, name), count, device=device)
        drawn = torch.from_dlpack(ours())
        if max(abs(drawn.mean() - mean), abs(drawn.var() - variance)) > 1e-3:
            raise AssertionError(f"{name} has the wrong mean or variance")
        theirs = partial(getattr(torch, name), count, device="cuda")
        figures[name] = Backlog(device).compare(4e-9 * count, [ours] * 3, [theirs] * 3)
    return Result("GB/s", device.description, figures)


def band() -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's length, and the columns."""
    places = torch.arange(SPARSE_ROWS, device="cuda")
    first = (places - MEAN_ROW // 2).clamp(0, SPARSE_ROWS - MEAN_ROW)
    return torch.full_like(places, MEAN_ROW), (first[:, None] + places[:MEAN_ROW]).flatten()


def power_law() -> tuple[torch.Tensor, torch.Tensor]:
    """Pareto lengths of index 1.5 and about that mean, in random columns."""
    generator = torch.Generator("cuda").manual_seed(0)
    tail = (1 - torch.rand(SPARSE_ROWS, device="cuda", generator=generator)) ** (-1 / 1.5)
    owners = torch.repeat_interleave((tail * MEAN_ROW / 3).clamp(max=SPARSE_ROWS // 8).long())
    columns = torch.randint(SPARSE_ROWS, owners.shape, device="cuda", generator=generator)
    keys = (owners * SPARSE_ROWS + columns).unique()
    return (keys // SPARSE_ROWS).bincount(), keys % SPARSE_ROWS


def sparse_product(*columns: int) -> Result:
    device = gpu()
    figures = {}
    for pattern in band, power_law:
        lengths, indices = pattern()
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        arrays = offsets.int(), indices.int(), torch.randn(len(indices), device="cuda")
        size = SPARSE_ROWS, SPARSE_ROWS
        x = torch.randn(SPARSE_ROWS, *columns, device="cuda")
        theirs = partial(torch.matmul, torch.sparse_csr_tensor(*arrays, size), x)
        matrix = heddle.sparse_csr_tensor(arrays[0], arrays[1], own_copy(arrays[2]), size)
        ours = partial(heddle.sparse.mm, matrix, own_copy(x))
        require_close(torch.from_dlpack(ours()), theirs(), 1e-5)
        moved = 1e-9 * (sum(each.nbytes for each in arrays) + 2 * x.nbytes)
        figures[pattern.__name__] = Backlog(device).compare(moved, [ours] * 3, [theirs] * 3)
    return Result("GB/s", device.description, figures)
