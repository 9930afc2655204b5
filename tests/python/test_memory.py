"""The memory guard, from Python."""

import gc
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import run_program

import heddle

Policy = heddle.OutOfMemoryPolicy
# A size of its own, so that no block that another test left between its tensors fits it.
# Twice the segment that a stream keeps once a kernel with `assert_` has run on it.
UNIT = 33 << 20


def take(device: str, units: int) -> heddle.Tensor:
    tensor = heddle.empty(units * UNIT, dtype=heddle.uint8, device=device)
    tensor.data_ptr()  # A tensor has no memory until something needs it.
    return tensor


@pytest.fixture
def guard(device: str) -> Iterator[heddle.MemoryGuard]:
    """With room for three units and not for four."""
    opened = heddle.Device(device)
    gc.collect()
    opened.synchronize()
    opened.empty_cache()
    guard = opened.memory_guard()
    guard.set_budget(opened.memory_stats().reserved_bytes + 7 * UNIT // 2)
    yield guard
    guard.set_budget(None)
    guard.set_policy(Policy.fail())
    guard.remove_listener("test")
    for name in guard.hook_names():
        guard.remove_hook(name)


def test_the_error_gives_the_sizes(device: str, guard: heddle.MemoryGuard) -> None:
    held = take(device, 2)
    with pytest.raises(heddle.OutOfMemoryError, match="raise the budget") as caught:
        take(device, 2)
    error, opened = caught.value, heddle.Device(device)
    stats = opened.memory_stats()
    assert isinstance(error, MemoryError) and isinstance(error, RuntimeError)
    assert (error.requested_bytes, error.used_bytes) == (2 * UNIT, stats.used_bytes)
    assert error.budget_bytes == guard.budget == stats.budget_bytes
    assert 0 < error.free_bytes <= opened.memory_info().total_bytes
    assert stats.reserved_bytes == stats.used_bytes + stats.cached_bytes
    assert f"used_bytes={stats.used_bytes}," in repr(stats)
    assert held[:2].zero_().add_(1).tolist() == [1, 1]
    del held
    opened.reset_peak()
    assert opened.memory_stats().peak_allocated_bytes == stats.allocated_bytes - 2 * UNIT


def test_hooks_free_tensors_in_order(device: str, guard: heddle.MemoryGuard) -> None:
    caches = {name: take(device, 1) for name in "abc"}
    kept = []

    def spill(name: str, shortfall: int) -> None:
        assert 0 < shortfall < 2 * UNIT
        kept.append((name, (caches.pop(name)[:1].fill_(3) * 2).item()))

    for priority, name in enumerate("cab"):
        guard.add_hook(name, lambda bytes, name=name: spill(name, bytes), priority=priority)
    guard.add_hook("greedy", lambda bytes: take(device, 9), priority=-1)
    guard.set_policy(Policy.run_hooks())
    assert heddle.ones(UNIT // 2, device=device)[-1].item() == 1
    assert kept == [("c", 6), ("a", 6)]
    assert guard.remove_hook("a") and guard.hook_names() == ["c", "b", "greedy"]
    with pytest.raises(KeyError, match="c"):
        take(device, 3)


def test_waiting_lets_another_thread_free(device: str, guard: heddle.MemoryGuard) -> None:
    held = take(device, 3)
    guard.set_policy(Policy.wait(600))
    stats = heddle.Device(device).memory_stats
    before = stats().shortages
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(take, device, 2)
        while stats().shortages == before:
            time.sleep(0.001)
        del held
        assert waiting.result().numel() == 2 * UNIT


def test_checkpoint_then_fail(device: str, guard: heddle.MemoryGuard) -> None:
    weights = heddle.arange(3, device=device)
    saved = []
    guard.set_policy(
        Policy.checkpoint(lambda error: saved.append((error.requested_bytes, weights.tolist())))
    )
    with pytest.raises(heddle.OutOfMemoryError):
        heddle.ones(UNIT, device=device).tolist()
    assert saved == [(4 * UNIT, [0, 1, 2])]


def test_reservations_and_pressure(device: str, guard: heddle.MemoryGuard) -> None:
    guard.set_budget(heddle.Device(device).memory_stats().reserved_bytes + 20 * UNIT)
    heard = []
    guard.add_listener("test", lambda before, now: heard.append((before, now)))
    calm = guard.pressure
    with guard.reserve(20 * UNIT) as reservation:
        assert guard.pressure >= heddle.MemoryPressure.high > calm
        with pytest.raises(heddle.OutOfMemoryError):
            take(device, 1)
    assert reservation.bytes == 0
    assert (heard[0][0], heard[-1][1]) == (calm, calm)


def test_a_listener_runs_while_an_exception_is_raised(
    device: str, guard: heddle.MemoryGuard
) -> None:
    heard = []
    guard.add_listener("test", lambda before, now: heard.append(now))
    calm = guard.pressure
    with pytest.raises(ZeroDivisionError):
        print(take(device, 3), 1 // len(heard[:0]))
    heddle.Device(device).synchronize()
    assert len(heard) > 1 and heard[-1] == calm


@pytest.fixture
def watchable(device: str) -> None:
    """Skips the test on a device that does not tell its free memory."""
    if heddle.Device(device).memory_info().total_bytes == heddle.MemoryInfo.UNKNOWN:
        pytest.skip(f"{device} does not tell its free memory")


@pytest.mark.usefixtures("watchable")
def test_watchdog(device: str) -> None:
    total = heddle.Device(device).memory_info().total_bytes
    content = heddle.MemoryWatchdog(device, 1)
    assert content.pause_while_low() and 0 < content.least_free_bytes <= content.free_bytes
    greedy = heddle.MemoryWatchdog(device, total, interval_seconds=0.01)
    assert greedy.is_low() and not greedy.pause_while_low(0.15)
    with pytest.raises(ValueError, match="time-out"):
        greedy.pause_while_low(-1)


@pytest.mark.usefixtures("watchable")
def test_exit_with_callbacks_registered_and_a_pause_interrupted(device: str) -> None:
    program = """
device = heddle.Device(sys.argv[1])
x = heddle.ones(1 << 18, device=device)
device.synchronize()
guard = device.memory_guard()
guard.set_budget(1 << 20)
guard.add_listener("late", lambda before, now: print("too late"))
guard.add_hook("late", print)
watchdog = heddle.MemoryWatchdog(device, device.memory_info().total_bytes)
signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
signal.setitimer(signal.ITIMER_REAL, 0.05)
watchdog.pause_while_low()
"""
    assert run_program(program, device) == (7, "", "")


def test_a_signal_ends_a_wait_for_memory(device: str) -> None:
    program = """
guard = heddle.Device(sys.argv[1]).memory_guard()
guard.set_budget(0)
guard.set_policy(heddle.OutOfMemoryPolicy.wait(1e6))
signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
signal.setitimer(signal.ITIMER_REAL, 0.2)
heddle.empty(8, device=sys.argv[1]).data_ptr()
"""
    assert run_program(program, device) == (7, "", "")


def test_exit_while_other_threads_work(device: str) -> None:
    program = """
import time
guard = heddle.Device(sys.argv[1]).memory_guard()
guard.set_budget(5 << 20)
guard.set_policy(heddle.OutOfMemoryPolicy.wait(600))
guard.add_listener("slow", lambda before, now: time.sleep(0.001))
rounds = threading.Semaphore(0)
# The budget has room for one tensor, so two must not be fused, or queued ahead of their sums.
queuing = threading.Lock()
def work(size):
    while True:
        with queuing:
            total = heddle.ones(size, device=sys.argv[1]).sum()
        total.item()
        rounds.release()
for size in (1 << 20, 1000 << 10):
    threading.Thread(target=work, args=[size], daemon=True).start()
for _ in range(20):
    rounds.acquire()
"""
    assert [run_program(program, device) for _ in range(3)] == [(0, "", "")] * 3


def test_a_forked_child_refuses_its_parents_watchdog_and_exits() -> None:
    program = """
import warnings
warnings.simplefilter("ignore")
watchdog = heddle.MemoryWatchdog("cpu", 1)
if os.fork() == 0:
    try:
        watchdog.is_low()
    except ValueError as error:
        sys.exit(7 if "fork" in str(error) else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_program(program, "cpu") == (7, "", "")
