"""Steps of LoRA on every linear layer: the loss, its gradients and AdamW."""

from pathlib import Path
from typing import Any

import peft
import random_llamas
import torch
import training
import transformers
from measure import (
    Figure,
    Result,
    Sample,
    Work,
    alternate,
    give_back_memory,
    gpu,
    heddle_seconds,
    own_copy,
    relative_error,
    require_close,
    torch_gpu_seconds,
)

import heddle

RANK = 16
LENGTH = 2048
SEQUENCES = {"1B": 4, "8B": 2}
UNIT = "thousand tokens/s"


def trained(model: Any) -> list[Any]:
    """In the same order on both sides."""
    named = sorted(model.named_parameters(), key=lambda pair: pair[0])
    return [parameter for _, parameter in named if parameter.requires_grad]


class Ours:
    def __init__(self, folder: Path, device: heddle.Device, ids: torch.Tensor, **load: Any) -> None:
        self.model = heddle.llm.load(folder, device=device, **load)
        heddle.manual_seed(0)
        heddle.llm.add_lora(self.model, rank=RANK)
        self._optimizer = training.adamw(heddle, trained(self.model))
        self._examples = [heddle.llm.Example(row) for row in ids.tolist()]

    def step(self) -> Any:
        self._optimizer.zero_grad()
        loss = self.model.loss(self._examples)
        loss.backward()
        self._optimizer.step()
        return loss.detach()


class Theirs:
    def __init__(self, folder: Path, device: heddle.Device, ids: torch.Tensor, **load: Any) -> None:
        base = transformers.AutoModelForCausalLM.from_pretrained(
            folder, device_map=device.name, **load
        )
        config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
        self.model: Any = peft.get_peft_model(base, config).train()
        optimizer = training.adamw(torch, trained(self.model))
        is_narrow = base.dtype == torch.bfloat16
        self.step = training.stepper(
            torch, device.type, self._loss, optimizer, [ids.to(device.name)], autocast=is_narrow
        )

    def _loss(self, ids: torch.Tensor) -> Any:
        return self.model(input_ids=ids, labels=ids, use_cache=False).loss


def first_steps(library: Any, side: Any) -> tuple[list[float], torch.Tensor]:
    """Their losses, and the gradients of the first."""
    losses = [side.step().item()]
    gradients = library.cat([parameter.grad.flatten() for parameter in trained(side.model)])
    losses += [side.step().item() for _ in range(training.CHECKED_STEPS - 1)]
    return losses, torch.from_dlpack(gradients)


def twins(
    folder: Path, device: heddle.Device, ids: torch.Tensor
) -> tuple[Ours, Theirs, dict[str, object]]:
    """From the same start, with how near each one's first steps are to PEFT's in f32.

    PEFT in bf16 is no oracle: it rounds a layer's result before it adds a young adapter's share.
    """
    theirs = Theirs(folder, device, ids)
    wide = Theirs(folder, device, ids, dtype=torch.float32)
    wide.model.gradient_checkpointing_enable({"use_reentrant": False})
    for own, other in zip(trained(wide.model), trained(theirs.model), strict=True):
        own.detach().copy_(other.detach())
    exact_losses, exact = first_steps(torch, wide)
    del wide
    give_back_memory()
    ours = Ours(folder, device, ids)
    for own, other in zip(trained(ours.model), trained(theirs.model), strict=True):
        own.detach().copy_(own_copy(other))
    losses, gradients = first_steps(heddle, ours)
    peer_losses, peer_gradients = first_steps(torch, theirs)
    errors = {
        "ours": relative_error(gradients, exact),
        "peer": relative_error(peer_gradients, exact),
    }
    require_close(gradients, exact, min(0.1, 1.1 * errors["peer"]))
    for loss, exact_loss in zip(losses, exact_losses, strict=True):
        require_close(torch.tensor(loss), torch.tensor(exact_loss), 0.01)
    all_losses = {"ours": losses, "peer": peer_losses, "f32": exact_losses}
    return ours, theirs, {"gradient_error": errors, "losses": all_losses}


def random_batch(size: str) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    vocabulary = random_llamas.llama3(size).vocab_size
    return torch.randint(vocabulary, (SEQUENCES[size], LENGTH), generator=generator)


def rate(size: str, step: Work, device: heddle.Device | None) -> Sample:
    """PyTorch's step has no `device`."""

    def sample() -> float:
        give_back_memory()
        seconds = heddle_seconds(device, step, 3) if device else torch_gpu_seconds(step, 3)
        return SEQUENCES[size] * LENGTH / 1e3 / seconds

    return sample


def label(size: str) -> str:
    return f"{size} {SEQUENCES[size]}x{LENGTH}"


def against_peft(size: str) -> Result:
    device = gpu()
    ours, theirs, notes = twins(random_llamas.saved(size), device, random_batch(size))
    figure = alternate(rate(size, ours.step, device), rate(size, theirs.step, None), rounds=3)
    return Result(UNIT, device.description, {label(size): figure}, notes)


def nf4() -> Result:
    device = gpu()
    start = random_llamas.saved("8B"), device, random_batch("8B")
    narrow, wide = Ours(*start, quantize="nf4"), Ours(*start)
    training.require_same_losses(narrow.step, wide.step)
    figure = alternate(rate("8B", narrow.step, device), rate("8B", wide.step, device), rounds=3)
    return Result(UNIT, device.description, {label("8B"): figure})


def memory() -> Result:
    """The most bytes that each side has allocated, with its weights and its optimizer's state."""
    device = gpu()
    folder = random_llamas.saved("1B")
    give_back_memory()
    before = device.memory_stats().allocated_bytes, torch.cuda.memory_allocated()
    ours, theirs, _ = twins(folder, device, random_batch("1B"))
    device.synchronize()
    device.reset_peak()
    torch.cuda.reset_peak_memory_stats()
    training.require_same_losses(ours.step, theirs.step, 1)
    after = device.memory_stats().peak_allocated_bytes, torch.cuda.max_memory_allocated()
    own, other = ((peak - base) / 2**30 for peak, base in zip(after, before, strict=True))
    tokens = SEQUENCES["1B"] * LENGTH
    figure = Figure(tokens / own, tokens / other)
    notes: dict[str, object] = {"peak_gib": {"ours": own, "peer": other}}
    return Result("tokens/GiB", device.description, {label("1B"): figure}, notes)
