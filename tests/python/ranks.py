"""Runs a test's function in several processes, as the ranks of a job on loopback.

The processes import the function's module, so that should leave PyTorch to the tests themselves.
"""

import atexit
import gc
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import traceback

import heddle
from heddle import distributed as dist

# With these and a host id of its own for each, NCCL lets ranks share one GPU.
SHARED_GPU = {f"NCCL_{way}_DISABLE": "1" for way in ("P2P", "SHM", "IB")}
SHARED_GPU["NCCL_SOCKET_IFNAME"] = "lo"
ENVIRONMENT = {"HEDDLE_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} | SHARED_GPU


class Died(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    def __init__(self, number):
        self.environment = os.environ | ENVIRONMENT | {"NCCL_HOSTID": f"host{number}"}
        self.child = None

    def start(self, function, *arguments):
        if self.child is None:
            self.child = subprocess.Popen(
                [sys.executable, __file__],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        pickle.dump((function, arguments), self.child.stdin)
        self.child.stdin.flush()

    def outcome(self):
        try:
            return pickle.load(self.child.stdout)
        except EOFError:
            return Died(self.end())

    def end(self):
        child, self.child = self.child, None
        if child is None:
            return None
        child.kill()
        child.communicate()
        return child.returncode


PROCESSES = [Process(number) for number in range(4)]
for process in PROCESSES:
    atexit.register(process.end)


def in_job(port, rank, count, options, function, arguments):
    dist.init_process_group(
        init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=count, **options
    )
    try:
        return function(rank, *arguments)
    finally:
        dist.destroy_process_group()


def start(count, function, *arguments, device="cpu", timeout=120, **options):
    port = free_port()
    options |= {"device": device, "timeout": timeout}
    for rank, process in enumerate(PROCESSES[:count]):
        process.start(in_job, port, rank, count, options, function, arguments)
    return PROCESSES[:count]


def outcomes(count, function, *arguments, **options):
    """What `function(rank, *arguments)` gives or raises on each rank."""
    return [process.outcome() for process in start(count, function, *arguments, **options)]


def results(count, function, *arguments, **options):
    found = outcomes(count, function, *arguments, **options)
    errors = [own for own in found if isinstance(own, BaseException)]
    if errors:
        raise next((own for own in errors if not isinstance(own, dist.DistError)), errors[0])
    return found


def counts_for(device):
    """A GPU takes seconds to join each job."""
    return [2] if device.startswith("cuda") else [2, 3]


def on_device(values, **options):
    return heddle.tensor(values, device=dist.get_device(), **options)


def launch(launcher, count, words, *, options=(), environment=None):
    """Starts a program under torchrun or mpirun."""
    port = free_port()
    own_host = ["sh", "-c", 'NCCL_HOSTID=host$RANK$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    if launcher == "torchrun":
        start = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        start += ["--master-addr=127.0.0.1", f"--master-port={port}", "--no-python"]
    else:
        start = [shutil.which("mpirun"), "-n", str(count), "--oversubscribe", "--bind-to", "none"]
        start += ["--allow-run-as-root"]
    return subprocess.Popen(
        [*start, *options, *own_host, *map(str, words)],
        env=os.environ | ENVIRONMENT | (environment or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(launched, succeeds=True):
    try:
        text = launched.communicate(timeout=600)[0]
    finally:
        launched.terminate()
    assert (launched.returncode == 0) == succeeds, text
    return text


def serve():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            outcome = function(*arguments)
        except BaseException as error:
            outcome = error
            if not isinstance(error, Exception | KeyboardInterrupt):
                outcome = AssertionError(str(error))  # pytest's own cannot be pickled.
            outcome.add_note(traceback.format_exc())
        pickle.dump(outcome, answers)
        outcome = None  # Its traceback holds what the function made.
        gc.collect()
        answers.flush()


if __name__ == "__main__":
    serve()
