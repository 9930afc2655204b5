"""What the cases share: results, clocks and the check before timing."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

import heddle

COPY_BYTES = 2**30
PROGRAM = os.environ.get("HEDDLE_PROGRAM", Path(__file__).parents[1] / "build/bin/heddle")

Work = Callable[[], object]
Sample = Callable[[], float]


class Unavailable(Exception):
    """This machine lacks the device or the peer."""


@dataclass(frozen=True)
class Figure:
    """Two rates, so that more is better."""

    ours: float
    peer: float


@dataclass(frozen=True)
class Result:
    unit: str
    device: str
    shapes: dict[str, Figure]
    notes: dict[str, object] = field(default_factory=dict)


def gpu() -> heddle.Device:
    if not torch.cuda.is_available():
        raise Unavailable("PyTorch finds no CUDA device")
    return heddle.Device("cuda:0")


def give_back_memory() -> None:
    """What one side keeps for reuse, the other and a child process cannot have."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        gpu().empty_cache()


def relative_error(ours: torch.Tensor, reference: torch.Tensor) -> float:
    wide = torch.promote_types(reference.dtype, torch.float32)
    return float((ours.to(wide) - reference.to(wide)).norm() / reference.to(wide).norm())


def require_close(ours: torch.Tensor, reference: torch.Tensor, limit: float) -> None:
    error = relative_error(ours, reference)
    if not error <= limit:
        raise AssertionError(f"the relative error is {error:.3g}, past {limit:.3g}")


def alternate(ours: Sample, peer: Sample, rounds: int) -> Figure:
    """The median of each side's rates, taken in turns after one round of warm-up."""
    pairs = [(ours(), peer()) for _ in range(rounds + 1)][1:]
    return Figure(*(statistics.median(side) for side in zip(*pairs, strict=True)))


# Each clock gives the seconds of one call. An untimed call comes first: on a GPU it keeps the
# device busy while the timed ones are queued, and on a CPU it wakes the threads. Results are held,
# since a lazy one that nobody holds is never computed.


def heddle_seconds(device: heddle.Device, work: Work, calls: int) -> float:
    held = [work()]
    start = device.stream().record()
    held += [work() for _ in range(calls)]
    return device.stream().record().seconds_since(start) / calls


def torch_gpu_seconds(work: Work, calls: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    held = [work()]
    start.record()
    held += [work() for _ in range(calls)]
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / calls


class Backlog:
    """Clocks for calls that take longer to queue than to run: the device starts with work in hand,
    which also flushes its cache. Each round of that lasts about 180 microseconds on an H100."""

    def __init__(self, device: heddle.Device) -> None:
        self._device = device
        self._theirs = torch.zeros(2**26, device="cuda")
        self._ours = heddle.zeros(2**26, device=device)

    def ours(self, works: Sequence[Work]) -> float:
        stream = self._device.stream()
        for _ in range(8 + len(works)):
            self._ours.add_(1)
            start = stream.record()
        held = [work() for work in works]
        return stream.record().seconds_since(start) / len(held)

    def theirs(self, works: Sequence[Work]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(8 + len(works)):
            self._theirs.add_(1)
        start.record()
        held = [work() for work in works]
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / len(held)

    def compare(
        self, amount: float, ours: Sequence[Work], theirs: Sequence[Work], rounds: int = 15
    ) -> Figure:
        """Each side's `amount` a second, for one of its calls."""
        return alternate(
            lambda: amount / self.ours(ours), lambda: amount / self.theirs(theirs), rounds
        )


def own_copy(tensor: torch.Tensor) -> heddle.Tensor:
    """In Heddle's own storage, with the same order of axes in memory."""
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    dense = heddle.from_dlpack(tensor.detach().permute(order).contiguous()).clone()
    return dense.permute([order.index(axis) for axis in range(tensor.dim())])


def host_seconds(finished_work: Work, calls: int) -> float:
    # The other side's threads spin for a while after its turn.
    time.sleep(0.25)
    finished_work()
    start = time.perf_counter()
    for _ in range(calls):
        finished_work()
    return (time.perf_counter() - start) / calls


def against_copy(device: heddle.Device, work: Work, moved_bytes: int) -> Figure:
    """In GB/s, against a copy on the GPU whose reads and writes both count."""
    source = torch.rand(COPY_BYTES // 4, device="cuda")
    destination = torch.empty_like(source)

    # Calls that wait in the queue together would fuse, and read their operands only once.
    def alone() -> object:
        result = work()
        device.stream().record()
        return result

    return alternate(
        lambda: 1e-9 * moved_bytes / heddle_seconds(device, alone, 10),
        lambda: 2e-9 * COPY_BYTES / torch_gpu_seconds(lambda: destination.copy_(source), 10),
        rounds=15,
    )


def decoding_rate(
    model: heddle.llm.Model, prompt: list[int], count: int, temperature: float
) -> Sample:
    """New tokens a second."""

    def sample() -> float:
        # The prefill gives the first token.
        result = model.generate(
            prompt, max_tokens=count + 1, temperature=temperature, ignore_eos=True
        )
        return count / result.decode_seconds

    return sample
