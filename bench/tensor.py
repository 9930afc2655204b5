"""The tensor layer: single passes over memory, fused expressions, and the cost of a call."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from measure import (
    Figure,
    Result,
    against_copy,
    alternate,
    gpu,
    heddle_seconds,
    host_seconds,
    own_copy,
    require_close,
    torch_gpu_seconds,
)

import heddle

STREAM_SIDE = 2**14
GPU_SHAPE = (32768, 4096)
CPU_SHAPE = (4096, 4096)
CHAIN_CALLS = 1000
ROUNDS = 15
BACKLOG = 400

# Each expression runs on both libraries' tensors, and takes the library first.
Expression = Callable[[Any, Any, Any], Any]


def bias_gelu(library: Any, x: Any, bias: Any) -> Any:
    y = x + bias
    return 0.5 * y * (1 + library.tanh(0.7978845608028654 * (y + 0.044715 * y**3)))


def rms_norm(library: Any, x: Any, weight: Any) -> Any:
    wide = x.float()
    scale = library.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-6)
    return (wide * scale).to(x.dtype) * weight


EXPRESSIONS: dict[str, Expression] = {"bias_gelu": bias_gelu, "rms_norm": rms_norm}


def stream() -> Result:
    device = gpu()
    a, b = (torch.rand(STREAM_SIDE, STREAM_SIDE, device="cuda") for _ in range(2))
    our_a, our_b = own_copy(a), own_copy(b)
    # The work, and the arrays that it must move.
    cases: dict[str, tuple[Callable[[Any, Any], Any], int]] = {
        "add": (lambda x, y: x + y, 3),
        "sum": (lambda x, _: x.sum(), 1),
        "column_sum": (lambda x, _: x.sum(0), 1),
        "transpose": (lambda x, _: x.t().contiguous(), 2),
    }
    figures = {}
    for name, (work, arrays) in cases.items():
        require_close(torch.from_dlpack(work(our_a, our_b)), work(a, b), 1e-6)
        figures[name] = against_copy(device, partial(work, our_a, our_b), arrays * a.nbytes)
    return Result("GB/s", device.description, figures)


def training_step(
    library: Any, forward: Callable[..., Any], inputs: list[Any], between: Callable[[], object]
) -> Callable[[], list[Any]]:
    """The result and both gradients. `between` makes queued calls run."""
    *leaves, gradient = inputs
    for leaf in leaves:
        leaf.requires_grad_()

    def step() -> list[Any]:
        result = forward(*leaves)
        between()
        gradients = library.autograd.grad([result], leaves, [gradient])
        between()
        return [result.detach(), *gradients]

    return step


def fused_steps(
    device: heddle.Device, expression: Expression, peer: Callable[..., Any], like: torch.Tensor
) -> tuple[Callable[[], object], Callable[[], object]]:
    """Heddle's step and the peer's, each checked against PyTorch in f64."""
    inputs = [torch.randn_like(like), torch.randn_like(like[0]), torch.randn_like(like)]
    copies = [own_copy(each) for each in inputs]
    ours = training_step(heddle, partial(expression, heddle), copies, device.stream().record)
    wide = [each.double() for each in inputs]
    exact = training_step(torch, partial(expression, torch), wide, lambda: None)()
    theirs = training_step(torch, peer, inputs, lambda: None)
    limit = max(2 * torch.finfo(like.dtype).eps, 1e-5)
    for our_result, their_result, reference in zip(ours(), theirs(), exact, strict=True):
        require_close(torch.from_dlpack(our_result), reference, limit)
        require_close(their_result, reference, limit)
    return ours, theirs


def gpu_expression(device: heddle.Device, expression: Expression) -> Figure:
    like = torch.empty(GPU_SHAPE, device="cuda", dtype=torch.bfloat16)
    compiled = torch.compile(lambda x, vector: expression(torch, x, vector), dynamic=False)
    ours, theirs = fused_steps(device, expression, compiled, like)

    def their_rate() -> float:
        # A compiled step can take longer to queue than to run, so the device starts with a backlog.
        for _ in range(BACKLOG):
            like.zero_()
        return 1 / torch_gpu_seconds(theirs, 10)

    return alternate(lambda: 1 / heddle_seconds(device, ours, 10), their_rate, rounds=ROUNDS)


def gpu_fused() -> Result:
    device = gpu()
    figures = {name: gpu_expression(device, each) for name, each in EXPRESSIONS.items()}
    return Result("steps/s", device.description, figures)


def cpu_expression(device: heddle.Device, expression: Expression) -> Figure:
    peer = partial(expression, torch)
    ours, theirs = fused_steps(device, expression, peer, torch.empty(CPU_SHAPE))
    return alternate(
        lambda: 1 / host_seconds(ours, 3), lambda: 1 / host_seconds(theirs, 1), rounds=7
    )


def cpu_fused() -> Result:
    device = heddle.Device("cpu")
    torch.set_num_threads(device.processors)
    figures = {name: cpu_expression(device, each) for name, each in EXPRESSIONS.items()}
    return Result("steps/s", device.description, figures, {"threads": device.processors})


def chain(x: Any, other: Any) -> Any:
    for _ in range(CHAIN_CALLS // 4):
        x = (x * 0.75 + other).tanh() - 0.125
    return x


def overhead() -> Result:
    device = gpu()
    x, other = (torch.randn(16, device="cuda") for _ in range(2))
    our_x, our_other = own_copy(x), own_copy(other)
    require_close(torch.from_dlpack(chain(our_x, our_other)), chain(x, other), 1e-5)

    def rate(first: Any, second: Any, finish: Callable[[], None]) -> float:
        start = time.perf_counter()
        result = chain(first, second)
        finish()
        seconds = time.perf_counter() - start
        del result
        return CHAIN_CALLS / seconds / 1e3

    figure = alternate(
        lambda: rate(our_x, our_other, device.synchronize),
        lambda: rate(x, other, torch.cuda.synchronize),
        rounds=50,
    )
    return Result("calls/ms", device.description, {"16": figure})
