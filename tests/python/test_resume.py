"""Training checkpoints."""

import ctypes
import gc
import itertools
import json
import math
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import resumable_run
import safetensors.torch
import torch
from resumable_run import Run

import heddle
from heddle import nn, optim, train

FIXTURES = Path(__file__).parents[1] / "train" / "fixtures"


def files_of(checkpoint):
    return {path.name: path.read_bytes() for path in Path(checkpoint).iterdir()}


def latest(folder):
    return train.Checkpointer(folder).checkpoints()[-1]


def test_a_run_that_is_killed_20_times_ends_bit_for_bit(tmp_path):
    def start(folder, *moment):
        command = [sys.executable, resumable_run.__file__, tmp_path / folder, *map(str, moment)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    with start("unbroken") as unbroken:
        assert unbroken.communicate()[0].count("stepped") > 30
    chance = random.Random(0)
    moments = []
    for kill in range(20):
        moment = chance.randrange(1, 9)
        # Half are killed at a known point, and half wherever they have got to just after one.
        with start("broken", moment if kill % 2 else moment + 3) as process:
            lines = [process.stdout.readline().strip() for _ in range(moment + 1)]
            time.sleep(chance.uniform(0, 0.004))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        if kill % 2:
            moments.append(lines[-1])
            assert lines[-1] != "saving" or (tmp_path / "broken" / ".unfinished").exists()
    assert min(moments.count("saving"), moments.count("within")) >= 2
    with start("broken") as last:
        assert "stepped" in last.communicate()[0]
    assert (unbroken.returncode, last.returncode) == (0, 0)
    assert files_of(latest(tmp_path / "broken")) == files_of(latest(tmp_path / "unbroken"))
    assert len(list((tmp_path / "broken").glob("[!.]*"))) == 2


def learn(run, count):
    for batch in itertools.islice(run.batches(), count):
        run.learn(*batch)


def test_a_resume_within_the_second_epoch_and_a_window(device, tmp_path):
    run = Run(tmp_path, device)
    learn(run, 13)
    run.save()
    learn(run, 8)
    assert 0 < run.optimizer.steps_taken() < 7
    resumed = Run(tmp_path, device)
    learn(resumed, 8)
    assert resumed.losses == run.losses


def test_the_first_format_still_opens(tmp_path):
    """The fixture is a `Run` that was saved after 20 micro-batches, and went on as in next.json."""
    shutil.copytree(FIXTURES / "version-1", tmp_path / "run")
    run = Run(tmp_path / "run")
    assert (len(run.losses), run.loader.epoch) == (20, 2)
    learn(run, 10)
    expected = json.loads((FIXTURES / "version-1" / "next.json").read_text())
    assert run.losses[20:] == pytest.approx(expected["losses"], rel=2e-3)
    assert (run.optimizer.steps_taken(), run.scaler.get_scale()) == (
        expected["steps"],
        expected["scale"],
    )


def test_other_libraries_read_each_parameter_in_its_own_dtype(tmp_path):
    run = Run(tmp_path)
    learn(run, 1)
    checkpoint = Path(run.save())
    weights = safetensors.torch.load_file(checkpoint / "model.safetensors")
    assert (weights["0.weight"].dtype, weights["3.weight"].dtype) == (torch.float32, torch.float16)
    state = safetensors.torch.load_file(checkpoint / "optimizer.safetensors")
    assert state["4.master"].dtype == state["4.accumulated"].dtype == torch.float32
    assert json.loads((checkpoint / "checkpoint.json").read_text())["version"] == 1


def test_gradients_schedulers_and_the_callers_own_state_come_back(tmp_path):
    def parts():
        model = nn.Linear(2, 2)
        optimizer = optim.SGD(model.parameters(), 1)
        scheduler = optim.lr_scheduler.StepLR(optimizer, 2)
        return (
            model,
            scheduler,
            train.Checkpointer(tmp_path, model=model, optimizer=optimizer, rate=scheduler),
        )

    model, scheduler, checkpoints = parts()
    model.weight.sum().backward()
    for _ in range(3):
        scheduler.step()
    own = {"best": math.inf, "$text": "é\n", "big": 2**70, 3: (None, b"\0", [0.1, True])}
    own["random"] = random.Random(1).getstate()
    checkpoints.save(own | {"mean": heddle.ones(2), "array": np.arange(3), "one": np.float32(1)})

    model, scheduler, checkpoints = parts()
    model.bias.sum().backward()
    state = checkpoints.restore()
    assert (state.pop("mean").tolist(), state.pop("array").tolist()) == ([1, 1], [0, 1, 2])
    assert type(state.pop("one")) is np.float32 and state == own
    assert (model.weight.grad == 1).all() and model.bias.grad is None
    scheduler.step()
    assert scheduler.optimizer.param_groups[0]["lr"] == pytest.approx(0.01)


def test_a_save_that_fails_leaves_the_others_whole(tmp_path):
    checkpoints = train.Checkpointer(tmp_path, model=nn.Linear(2, 2))
    before = {path: files_of(path) for path in [checkpoints.save({"n": n}) for n in range(2)]}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    large = heddle.zeros(2**20)
    large.numpy()
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            checkpoints.save({"large": large})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(TypeError, match="a set cannot be saved"):
        checkpoints.save({"set": {1}})
    assert {str(path): files_of(path) for path in tmp_path.iterdir() if path.is_dir()} == before
    assert checkpoints.restore() == {"n": 1}


def test_damage_and_other_runs_are_refused(tmp_path):
    model = nn.Linear(2, 2)
    first = train.Checkpointer(tmp_path, model=model)
    earlier, newest = first.save({"n": 0}), Path(first.save({"n": 1}))
    second = train.Checkpointer(tmp_path, model=model)
    with pytest.raises(ValueError, match="holds a run that saving would replace"):
        second.save()
    second.restore()
    with pytest.raises(OSError, match="another Checkpointer is saving"):
        second.save()
    for parts, message in [
        ({}, "'model' is not tracked"),
        ({"model": model, "more": model}, "no part 'more'"),
        ({"model": nn.Linear(2, 2).half()}, "model: .*holds f32, but the module needs f16"),
    ]:
        with pytest.raises(ValueError, match=message):
            train.Checkpointer(tmp_path, **parts).restore()

    weights = bytearray((newest / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (newest / "model.safetensors").write_bytes(weights)
    with pytest.raises(ValueError, match="'model.safetensors' has changed"):
        first.restore()
    assert first.restore(earlier) == {"n": 0}
    manifest = newest / "checkpoint.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(NotImplementedError, match="its version is '2'"):
        first.restore()


def heap_bytes():
    class Info(ctypes.Structure):
        _fields_ = [
            ("before", ctypes.c_size_t * 7),
            ("used", ctypes.c_size_t),
            ("after", ctypes.c_size_t * 2),
        ]

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    gc.collect()
    return mallinfo().used


def test_memory_is_flat_over_epochs(device, tmp_path):
    run = Run(tmp_path, device)
    used, heap = [], []
    for _ in range(5):
        for _ in range(6):
            for batch in run.loader:
                run.learn(*batch)
        run.losses.clear()
        run.save()
        heddle.Device(device).synchronize()
        used.append(heddle.Device(device).memory_stats().used_bytes)
        heap.append(heap_bytes())
    # One tensor's record is over 200 bytes, and each round has 48 micro-batches.
    assert min(np.diff(heap)) < 48 * 100
    assert len(set(used[1:])) == 1


def test_a_restore_reaches_a_graphs_gradients_and_the_frozen_flags(tmp_path):
    model = nn.Linear(1, 1)
    model.bias.requires_grad_(False)
    stream = model.weight.device.stream()
    checkpoints = train.Checkpointer(tmp_path, model=model)
    without = checkpoints.save()
    model.weight.sum().backward()
    graph = heddle.Graph.capture(stream, lambda: model.weight.sum().backward())
    checkpoints.save()
    graph.launch(stream)
    model.requires_grad_()
    checkpoints.restore()
    graph.launch(stream)
    assert (model.weight.grad.item(), model.bias.requires_grad) == (2, False)
    checkpoints.restore(without)
    with pytest.raises(RuntimeError, match="capture it again"):
        graph.launch(stream)


def test_nothing_is_left_out_in_silence(tmp_path):
    class Counted(nn.Sequential):
        count = 0

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    model, heat = Counted(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Parameter(heddle.ones(1))
    optimizer = optim.SGD([*model.parameters(), heat])
    checkpoints = train.Checkpointer(tmp_path, model=model, optimizer=optimizer)
    with pytest.raises(ValueError, match=r"a parameter of shape \[1\] that would not be saved"):
        checkpoints.save()
    checkpoints.track("heat", heat)
    model.count = 7
    checkpoints.save()
    model.count = heat.data[0] = 0
    late = train.Checkpointer(tmp_path, model=model, optimizer=optimizer, heat=heat)
    late.restore()
    assert (model.count, heat.item()) == (7, 1)
    checkpoints.save()
    checkpoints.close()
    with pytest.raises(ValueError, match="holds a run that saving would replace"):
        late.save()
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match="is tied to another tensor now"):
        late.restore()


def test_the_callers_state_keeps_its_order_and_its_type(tmp_path):
    lone = heddle.zeros(1)
    checkpoints = train.Checkpointer(tmp_path, lone=lone)
    checkpoints.save({"z": lone, "a": lone})
    assert list(checkpoints.restore()) == ["z", "a"]
    checkpoints.save([])
    assert checkpoints.restore() == [] and not isinstance(lone, nn.Parameter)


def test_a_recovery_keeps_the_checkpoint_that_it_came_from(tmp_path):
    checkpoints = train.Checkpointer(tmp_path)
    good, _ = checkpoints.save(), checkpoints.save()
    checkpoints.restore(good)
    first = checkpoints.save()
    assert good in checkpoints.checkpoints()
    second = checkpoints.save()
    assert checkpoints.checkpoints() == [first, second]
