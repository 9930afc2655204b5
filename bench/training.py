"""Whole training steps under bf16 autocast: forward, backward and the optimizer."""

from collections.abc import Callable, Sequence
from typing import Any

import networks
import torch
from measure import Result, Work, alternate, gpu, heddle_seconds, own_copy, torch_gpu_seconds

import heddle

CHECKED_STEPS = 3


def stepper(
    library: Any, kind: str, model: Any, optimizer: Any, batch: Sequence[Any], autocast: bool = True
) -> Work:
    def step() -> Any:
        optimizer.zero_grad()
        with library.autocast(kind, dtype=library.bfloat16, enabled=autocast):
            loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def require_same_losses(ours: Any, peer: Any, steps: int = CHECKED_STEPS) -> None:
    for number in range(steps):
        mine, other = ours().item(), peer().item()
        if not abs(mine - other) <= 0.01 * abs(other):
            raise AssertionError(f"the loss of step {number} is {mine}, and the peer's is {other}")


def twin_steps(
    device: heddle.Device,
    network: Callable[[Any], Any],
    optimizer: Callable[[Any, Any], Any],
    batch: Sequence[torch.Tensor],
    prepare: Callable[[Any], Any] = lambda model: model,
) -> tuple[Work, Work]:
    """Ours and PyTorch's from the same start, once their first losses have agreed within 1%."""
    torch.manual_seed(0)
    theirs = network(torch).to(device.name, memory_format=torch.channels_last)
    ours = network(heddle).to(device, memory_format=heddle.channels_last)
    ours.load_state_dict({name: own_copy(value) for name, value in theirs.state_dict().items()})
    copies = [own_copy(part) for part in batch]
    steps: tuple[Any, Any] = (
        stepper(heddle, device.type, ours, optimizer(heddle, ours.parameters()), copies),
        stepper(torch, device.type, prepare(theirs), optimizer(torch, theirs.parameters()), batch),
    )
    require_same_losses(*steps)
    return steps


def adamw(library: Any, parameters: Any) -> Any:
    return library.optim.AdamW(parameters, 1e-4, weight_decay=0.1, fused=True)


def sgd(library: Any, parameters: Any) -> Any:
    return library.optim.SGD(parameters, 1e-3, momentum=0.9, weight_decay=1e-4, fused=True)


def race(unit: str, name: str, amount: float, steps: tuple[Work, Work]) -> Result:
    device = gpu()
    figure = alternate(
        lambda: amount / heddle_seconds(device, steps[0], 5),
        lambda: amount / torch_gpu_seconds(steps[1], 5),
        rounds=7,
    )
    return Result(unit, device.description, {name: figure})


def gpt() -> Result:
    device = gpu()
    tokens = torch.randint(50257, (16, 1025), device="cuda")
    batch = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
    steps = twin_steps(device, networks.gpt2, adamw, batch, torch.compile)
    return race("thousand tokens/s", "16x1024", 16 * 1024 / 1e3, steps)


def resnet() -> Result:
    device = gpu()
    torch.backends.cudnn.benchmark = True
    images = torch.randn(128, 224, 224, 3, device="cuda").permute(0, 3, 1, 2)
    batch = images, torch.randint(1000, (128,), device="cuda")
    return race("images/s", "128x224", 128, twin_steps(device, networks.resnet, sgd, batch))
