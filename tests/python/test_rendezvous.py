"""How ranks find each other, and how a job fails."""

import os
import re
import signal
import socket
import threading
import time
from datetime import timedelta

import pytest
import ranks
from ranks import PROCESSES, free_port, on_device, outcomes, results

import heddle
from heddle import distributed as dist

# Long enough that a test which waited for it would be noticed.
NEVER = 3000


def join(port, rank, size, options):
    options = {"device": "cpu", "timeout": timedelta(minutes=2)} | options
    dist.init_process_group(None, f"tcp://localhost:{port}", rank=rank, world_size=size, **options)
    return dist.get_rank(), dist.get_world_size(), dist.get_local_rank(), dist.get_device().name


def sum_and_leave():
    dist.all_reduce(x := heddle.ones(1))
    dist.destroy_process_group()
    return x.item()


def test_strangers_are_refused_and_the_job_goes_on():
    port, job = free_port(), {"job_id": "ours"}
    first, second, stranger = PROCESSES[:3]

    def refusal(rank, size, options):
        stranger.start(join, port, rank, size, options)
        error = stranger.outcome()
        assert isinstance(error, dist.DistError)
        return str(error)

    first.start(join, port, 0, 2, job)
    theirs = {"job_id": "theirs"}
    assert 'its job id is "theirs", but the job there is "ours"' in refusal(1, 2, theirs)
    assert "its world size is 3, but the job's is 2" in refusal(1, 3, job)
    for junk in (b"GET / HTTP/1.1\r\n\r\n", b"\x03\0\0\0abc", b"\x01\0\0\0\x80"):
        with socket.create_connection(("127.0.0.1", port)) as other:
            other.sendall(junk)
    second.start(join, port, 1, 2, job)
    assert [first.outcome(), second.outcome()] == [(0, 2, 0, "cpu"), (1, 2, 1, "cpu")]
    assert f"rank 1 is taken, by process {second.child.pid} on" in refusal(1, 2, job)
    assert f"rank 0 is taken, by process {first.child.pid} on" in refusal(0, 2, job)
    for process in (first, second):
        process.start(sum_and_leave)
    assert [first.outcome(), second.outcome()] == [2, 2]


def join_again_and_again(port, rank):
    totals = []
    for job in range(5):
        join(port, rank, 3, {"job_id": str(job // 2)})
        dist.all_reduce(x := heddle.ones(1))
        time.sleep(0.05 * (rank == 0))
        dist.destroy_process_group()
        totals.append(x.item())
    return totals


def test_a_port_can_be_used_again_at_once():
    port = free_port()
    for rank in range(3):
        PROCESSES[rank].start(join_again_and_again, port, rank)
    assert [process.outcome() for process in PROCESSES[:3]] == [[3] * 5] * 3


def test_a_rendezvous_that_cannot_be_says_why():
    brief = {"timeout": 0.3}
    with pytest.raises(dist.DistError, match="rank 0 timed out .*: ranks 1 and 2 did not join"):
        join(free_port(), 0, 3, brief)
    with pytest.raises(dist.DistError, match="rank 0 is not there"):
        join(free_port(), 1, 2, brief)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with pytest.raises(dist.DistError, match="cannot listen on port .*; choose another"):
            join(taken.getsockname()[1], 0, 2, brief)
        with pytest.raises(dist.DistError, match="no Heddle job"):
            join(taken.getsockname()[1], 1, 2, brief)
    for arguments, message in [
        ((1, 2, 2, {}), "no rank 2 in a world of 2"),
        ((1, 0, 5000, {}), "from 1 to 1024"),
        ((1, 0, 1, {"timeout": 0}), "time-out is 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            join(*arguments)
    with pytest.raises(ValueError, match="NCCL needs a cuda device"):
        dist.init_process_group("nccl", device="cpu")
    with pytest.raises(ValueError, match="'tcp://HOST:PORT'"):
        dist.init_process_group(init_method="file:///x")
    assert not dist.is_initialized()


def placement(rank):
    return dist.get_device().name


def test_a_kind_of_device_goes_by_the_local_rank():
    assert results(2, placement, device="check") == ["check:0", "check:1"]
    assert results(2, placement, device="check:1") == ["check:1"] * 2
    assert results(2, placement, device="check", local_rank=0) == ["check:0"] * 2
    for error in outcomes(3, placement, device="check"):
        assert "it is for local rank 2, so start fewer ranks" in str(error)


def from_environment(variables):
    os.environ.update(variables)
    try:
        dist.init_process_group(device="cpu")
        return dist.get_rank(), dist.get_local_rank(), sum_and_leave()
    finally:
        for name in variables:
            del os.environ[name]


def slurm(rank):
    step = {"SLURM_PROCID": rank, "SLURM_LOCALID": 0, "SLURM_STEP_NUM_TASKS": 2}
    step |= {"SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NODELIST": "127.0.0.[1-2,9],other"}
    return step | {"SLURM_JOB_ID": os.getpid(), "SLURM_STEP_ID": 0}


def mpich(rank):
    own = {"PMI_RANK": rank, "PMI_SIZE": 2, "MPI_LOCALRANKID": 0, "MPI_LOCALNRANKS": 1}
    return slurm(0) | own | {"MASTER_ADDR": "localhost"}


def by_hand(rank):
    return {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_RANK": 0, "MASTER_ADDR": "127.0.0.1"}


def outcome_under(process, variables):
    process.start(from_environment, {name: str(value) for name, value in variables.items()})
    return process.outcome


@pytest.mark.parametrize("launcher", [slurm, mpich, by_hand])
def test_the_variables_of_other_launchers(launcher):
    port = {} if launcher is slurm else {"MASTER_PORT": free_port()}
    waits = [outcome_under(PROCESSES[rank], launcher(rank) | port) for rank in range(2)]
    assert [wait() for wait in waits] == [(0, 0, 2), (1, 0, 2)]


def test_what_is_no_launcher_and_what_is_wrong():
    process = PROCESSES[0]
    for variables in ({}, {"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, slurm(0) | {"SLURM_PTY_PORT": 1}):
        assert outcome_under(process, variables)() == (0, 0, 1)
    for variables, message in [
        ({"RANK": 0}, "RANK is set, but WORLD_SIZE is not"),
        ({"RANK": "x", "WORLD_SIZE": 2}, "RANK"),
        ({"RANK": 0, "WORLD_SIZE": 2}, "set MASTER_ADDR"),
        (by_hand(0) | {"HEDDLE_DIST_BACKEND": "mpi"}, "must be gloo or nccl"),
    ]:
        error = outcome_under(process, variables)()
        assert isinstance(error, ValueError) and message in str(error)


def test_the_settings():
    own = {"HEDDLE_DIST_PORT": free_port(), "MASTER_PORT": 1, "HEDDLE_DIST_TIMEOUT": 3}
    waits = [
        outcome_under(PROCESSES[rank], by_hand(rank) | own | {"HEDDLE_DIST_JOB_ID": rank})
        for rank in range(2)
    ]
    first, second = (str(wait()) for wait in waits)
    assert f"timed out at 127.0.0.1:{own['HEDDLE_DIST_PORT']}: rank 1 did not join" in first
    assert 'its job id is "1", but the job there is "0"' in second


def with_settings(variables):
    os.environ.update(variables)


def in_fresh_processes(variables, function, **options):
    try:
        for process in PROCESSES[:2]:
            process.end()
            process.start(with_settings, variables)
            process.outcome()
        return outcomes(2, function, **options)
    finally:
        for process in PROCESSES[:2]:
            process.end()


def reduces_another_way(rank):
    x = on_device([1.0])
    with pytest.raises(dist.DistError, match="ranks disagree"):
        dist.all_reduce(x, [dist.ReduceOp.SUM, dist.ReduceOp.AVG][rank])
    return x.item()


def test_the_settings_of_nccl(gpu):
    assert in_fresh_processes({"HEDDLE_DIST_CHECK": "1"}, reduces_another_way, device=gpu) == [1, 1]
    for error in in_fresh_processes({"HEDDLE_NCCL_LIBRARY": "absent.so"}, placement, device=gpu):
        assert "absent.so" in str(error) and "HEDDLE_DIST_BACKEND=gloo" in str(error)


def reduce_four():
    dist.all_reduce(x := on_device([1.0] * 4))
    return x.tolist()


DISAGREEMENTS = {
    "shape": (lambda: dist.all_reduce(on_device([[1.0, 1]] * 2)), "all_reduce(sum) of f32 [2, 2]"),
    "dtype": (lambda: dist.all_reduce(on_device([1] * 4).int()), "all_reduce(sum) of i32 [4]"),
    "op": (lambda: dist.all_reduce(on_device([1.0] * 4), dist.ReduceOp.MAX), "all_reduce(max)"),
    "kind": (lambda: dist.broadcast(on_device([1.0] * 4), 0), "broadcast of f32 [4] from rank 0"),
    "order": (lambda: (dist.barrier(), reduce_four()), "barrier"),
    "send": (lambda: dist.send(on_device([1.0]), 0), "send of f32 [1] to rank 0"),
}


def disagrees(rank, name):
    dist.barrier()
    with pytest.raises(dist.DistError) as first:
        DISAGREEMENTS[name][0]() if rank == 1 else reduce_four()
        dist.barrier()
    with pytest.raises(dist.DistError, match="ranks disagree"):
        reduce_four()
    return str(first.value)


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_a_disagreement_names_both_sides(name, device):
    # Three ranks, so that one learns of it from the others.
    count = 2 if device.startswith("cuda") else 3
    for check in (True, False)[: 2 if device.startswith("cuda") else 1]:
        for message in results(count, disagrees, name, device=device, timeout=NEVER, check=check):
            assert f"rank 1 is in {DISAGREEMENTS[name][1]}" in message
            assert any(
                f"rank {rank} is in all_reduce(sum) of f32 [4]" in message for rank in (0, 2)
            )


def crossed(rank, how):
    if how == "sends":
        dist.send(heddle.ones(2), 1 - rank)
    elif how == "axes":
        dist.functional.all_gather(heddle.ones(2, 2), rank)
    elif how == "sizes":
        dist.recv(heddle.ones(3), 0) if rank else dist.send(heddle.ones(2), 1)
    else:
        dist.all_to_all_single(heddle.ones(2), heddle.ones(2 + rank), [1, 1], [1 + rank, 1])


@pytest.mark.parametrize(
    ("how", "sides"),
    [
        ("sends", ["send of f32 [2] to rank 1", "send of f32 [2] to rank 0", "need send_recv"]),
        ("axes", ["along axis 0", "along axis 1"]),
        ("sizes", ["send of f32 [2] to rank 1", "recv of f32 [3] from rank 0"]),
        ("rows", ["sending rows [1, 1]", "sending rows [2, 1]"]),
    ],
)
def test_pairs_that_disagree(how, sides):
    for error in outcomes(2, crossed, how, timeout=NEVER):
        assert isinstance(error, dist.DistError) and all(side in str(error) for side in sides)


def meets_its_end(rank, victim, number):
    reduce_four()
    dist.barrier()
    if rank == victim:
        if os.fork() == 0:  # A child that lives on must not hide the death.
            os.closerange(0, 4)
            time.sleep(30)
            os._exit(0)
        os.kill(os.getpid(), number)
    return reduce_four()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_fails_the_others_at_once(victim, device):
    count = 2 if device.startswith("cuda") else 3
    found = outcomes(count, meets_its_end, victim, signal.SIGKILL, device=device, timeout=NEVER)
    assert isinstance(found.pop(victim), ranks.Died)
    for error in found:
        assert isinstance(error, dist.DistError) and f"rank {victim} has died" in str(error)


def stalls(rank, patience):
    reduce_four()
    if rank == 1:
        time.sleep(patience + 1)
    return reduce_four()


def test_a_stalled_rank_fails_the_others_at_the_time_out(device):
    if not device.startswith(("cpu", "cuda")):
        pytest.skip("staging changes nothing here")
    count, patience = (3, 2) if device == "cpu" else (2, 15)
    results(count, placement, device=device)  # The processes' start must not count.
    for error in outcomes(count, stalls, patience, device=device, timeout=patience):
        assert f"rank 1 did not come within {patience} s to all_reduce(sum) of f32" in str(error)


def is_hit_in_a_transfer(rank, number):
    x = heddle.ones(1 << 22, device=dist.get_device())
    dist.all_reduce(x)
    if rank == 1:
        threading.Timer(0.1, os.kill, (os.getpid(), number)).start()
    while True:
        dist.all_reduce(x.fill_(1))
        assert x.min().item() == dist.get_world_size()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGINT])
def test_a_rank_that_is_hit_in_the_midst_of_transfers(number, device):
    if not device.startswith(("cpu", "cuda")):
        pytest.skip("staging changes nothing here")
    count, patience = (3, 3) if device == "cpu" else (2, 15)
    results(count, placement, device=device)
    timeout = patience if number == signal.SIGSTOP else NEVER
    processes = ranks.start(count, is_hit_in_a_transfer, number, device=device, timeout=timeout)
    victim = processes.pop(1)
    found = [process.outcome() for process in processes]
    victim.end()
    for error in found:
        assert isinstance(error, dist.DistError), error
        how = {signal.SIGKILL: "has died", signal.SIGSTOP: "stopped answering"}
        # Ctrl-C may come within a call, or between two.
        assert re.search(f"rank 1 {how.get(number, '(gave up|has left|stopped on)')}", str(error))


def reads_a_result_that_never_comes(rank):
    reduce_four()
    if rank == 1:
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(x := on_device([1.0] * 4))
    with pytest.raises(dist.DistError, match="rank 1 has died"):
        (x + 1).tolist()
    dist.destroy_process_group()
    return (heddle.ones(1, device=x.device) + 1).item()


def test_a_failure_on_nccl_reaches_the_next_read(gpu):
    assert outcomes(2, reads_a_result_that_never_comes, device=gpu, timeout=NEVER)[0] == 2


def leaves_early(rank):
    if rank == 0:
        return None
    return reduce_four()


def test_a_rank_that_leaves_is_named():
    _, error = outcomes(2, leaves_early, timeout=NEVER)
    assert "rank 0 has left the job, but rank 1 is in all_reduce(sum) of f32 [4]" in str(error)


def raises_with_a_call_open(rank):
    other = dist.new_group()
    if rank == 1:
        dist.barrier(other)
    work = dist.irecv(heddle.ones(1), 1)
    raise KeyError(work.is_completed())


def test_a_rank_that_stops_on_an_error_does_not_wait_for_its_calls():
    own, theirs = outcomes(2, raises_with_a_call_open, timeout=NEVER)
    assert isinstance(own, KeyError)
    assert "rank 0 stopped on an error, in recv of f32 [1] from rank 1" in str(theirs)


def drops_its_work(rank):
    dist.barrier()
    if rank == 1:
        time.sleep(0.3)
    else:
        dist.all_reduce(heddle.ones(1), async_op=True)


def test_the_failure_of_a_dropped_call_is_raised_at_the_end():
    assert "rank 1 has left the job, but rank 0 is in all_reduce" in str(
        outcomes(2, drops_its_work)[0]
    )


def outlives_rank_0(rank):
    pair = dist.new_group([1, 2])
    x = heddle.ones(1)
    for _ in range(10 if rank else 0):
        time.sleep(0.02)
        dist.all_reduce(x, group=pair)
    return x.item()


def test_others_go_on_without_a_rank_that_they_do_not_need():
    assert results(3, outlives_rank_0) == [1, 1024, 1024]
