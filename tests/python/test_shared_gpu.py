"""The memory guard against PyTorch in another process. These fill the GPU."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

import heddle

GIB = 1 << 30
RIVAL = """
import sys, torch
for line in sys.stdin:
    held = None
    torch.cuda.empty_cache()
    try:
        held = torch.zeros(int(line), dtype=torch.uint8, device=sys.argv[1])
    except torch.OutOfMemoryError:
        pass
    print(held is not None, flush=True)
"""


class Rival:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        assert self.holds(1)  # Its context has its memory from here on.

    def holds(self, size: int) -> bool:
        """Whether it could have this much in place of what it had."""
        print(size, file=self.process.stdin, flush=True)
        return {"True\n": True, "False\n": False}[self.process.stdout.readline()]


@pytest.fixture
def rival(gpu: str) -> Iterator[Rival]:
    heddle.Device(gpu).empty_cache()
    command = [sys.executable, "-c", RIVAL, gpu]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        yield Rival(run)
    heddle.Device(gpu).memory_guard().set_policy(heddle.OutOfMemoryPolicy.fail())


def all_but(size: int, gpu: str) -> int:
    return heddle.Device(gpu).memory_info().free_bytes - size


def test_a_reservation_is_kept_from_it_until_released(gpu: str, rival: Rival) -> None:
    with heddle.Device(gpu).memory_guard().reserve(all_but(GIB, gpu)):
        assert not rival.holds(2 * GIB)
    assert rival.holds(2 * GIB)


def test_a_wait_ends_when_it_frees(gpu: str, rival: Rival) -> None:
    def total() -> int:
        held = heddle.ones(2 * GIB, dtype=heddle.uint8, device=gpu)
        return held.sum().item()

    assert rival.holds(all_but(GIB, gpu))
    with pytest.raises(heddle.OutOfMemoryError) as caught:
        total()
    assert caught.value.free_bytes < 2 * GIB < caught.value.budget_bytes
    heddle.Device(gpu).memory_guard().set_policy(heddle.OutOfMemoryPolicy.wait(60))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(total)
        with pytest.raises(TimeoutError):
            waiting.result(0.2)
        assert rival.holds(1)
        assert waiting.result() == 2 * GIB


def test_the_watchdog_pauses_until_it_frees(gpu: str, rival: Rival) -> None:
    assert rival.holds(all_but(GIB, gpu))
    watchdog = heddle.MemoryWatchdog(gpu, 2 * GIB, interval_seconds=0.01)
    assert not watchdog.pause_while_low(0.1)
    assert rival.holds(1)
    assert watchdog.pause_while_low(60)
    assert watchdog.least_free_bytes < 2 * GIB <= watchdog.free_bytes
