"""All-reduces on Gloo between processes on this machine, in turns with torch.distributed's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed
from measure import Figure, Result, alternate

import heddle
from heddle import distributed

BYTES = 64 << 20
RANKS = (2, 4)
ROUNDS = 21


def rate_of(barrier: Callable[[], object], work: Callable[[], object]) -> float:
    """In MB/s, until the last rank has its result."""
    barrier()
    start = time.perf_counter()
    work()
    barrier()
    return BYTES / 1e6 / (time.perf_counter() - start)


def as_a_rank(out: Path) -> None:
    torch.distributed.init_process_group("gloo")
    rank = distributed.init_process_group("gloo", device="cpu").rank()
    values = torch.randn(BYTES // 4, generator=torch.Generator().manual_seed(rank))
    ours, theirs = heddle.tensor(values.numpy()), values.clone()
    distributed.all_reduce(ours)
    torch.distributed.all_reduce(theirs)
    torch.testing.assert_close(torch.from_numpy(ours.clone().numpy()), theirs)
    figure = alternate(
        lambda: rate_of(distributed.barrier, lambda: distributed.all_reduce(ours)),
        lambda: rate_of(distributed.barrier, lambda: torch.distributed.all_reduce(theirs)),
        ROUNDS,
    )
    if rank == 0:
        out.write_text(json.dumps([figure.ours, figure.peer]), encoding="utf-8")
    torch.distributed.destroy_process_group()


def on_gloo() -> Result:
    shapes = {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rates.json")
        for ranks in RANKS:
            launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
            launcher += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
            settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            subprocess.run([*launcher, __file__, out], env=settings, check=True)
            shapes[f"{ranks} ranks"] = Figure(*json.loads(out.read_text(encoding="utf-8")))
    return Result("MB/s", heddle.Device("cpu").description, shapes)


if __name__ == "__main__":
    as_a_rank(Path(sys.argv[1]))
