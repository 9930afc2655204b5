"""Whole runs under torchrun and mpirun: a training loop, and `heddle finetune`."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
import replicated_run
import test_finetune
import torch
from ranks import launch, output_of
from safetensors.torch import load_file
from test_finetune import ADAPTER, DEVICE, command, logged, tune

DOCS = Path(__file__).parents[2] / "docs"
LAUNCHERS = ["torchrun", "mpirun"]
base, data = test_finetune.base, test_finetune.data


def loop(folder, *words):
    return [sys.executable, replicated_run.__file__, folder, *words]


def result_in(folder, count):
    first, *others = (json.loads((folder / f"result{r}.json").read_text()) for r in range(count))
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_losses_are_those_of_pytorch_on_the_joined_batch(launcher, count, tmp_path):
    output_of(launch(launcher, count, loop(tmp_path, 0)))
    result = result_in(tmp_path, count)
    model = replicated_run.make_model(torch.nn, 0)
    model.load_state_dict({name: torch.tensor(own) for name, own in result["start"].items()})
    optimizer = torch.optim.AdamW(model.parameters(), 0.02)
    loader, losses = replicated_run.make_loader(), []
    while loader.epoch < replicated_run.EPOCHS:
        for batch in loader:
            inputs, labels = (torch.tensor(own.numpy()).flatten(0, 1) for own in batch)
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    assert result["losses"] == pytest.approx(losses, rel=1e-4)
    for name, own in model.state_dict().items():
        torch.testing.assert_close(torch.tensor(result["end"][name]), own, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    output_of(launch("mpirun", 3, loop(folder, 0.2)))
    return result_in(folder, 3)


@pytest.mark.parametrize(("moment", "saved"), [("step", 6), ("save", 5)])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_killed_rank_leads_to_the_same_run(launcher, moment, saved, unbroken, tmp_path):
    words = loop(tmp_path, 0.2, moment)
    if launcher == "mpirun":
        output_of(launch(launcher, 3, words), succeeds=False)
    restarts = ["--max-restarts=1"] if launcher == "torchrun" else []
    output_of(launch(launcher, 3, words, options=restarts))
    assert (tmp_path / "killed").exists()
    assert result_in(tmp_path, 3) == unbroken | {"resumed_from": saved}


def test_the_guides_loop_runs_on_ranks(tmp_path, monkeypatch):
    page = (DOCS / "distributed.md").read_text(encoding="utf-8")
    recipes = re.findall(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(tmp_path)
    words = [sys.executable, "-c", "\n".join(recipes)]
    output_of(launch("mpirun", 2, words, environment={"HEDDLE_DEVICE": DEVICE}))


# Ten rows are trained on. Each epoch's last step has one, so only one rank has any.
RUN = {"steps": 9, "batch_size": 3, "eval_fraction": 0.2, "micro_batch_tokens": 16}


def assert_close_runs(out, other, weights, tolerance):
    for ours, theirs in zip(logged(out), logged(other), strict=True):
        assert ours == pytest.approx(theirs, rel=tolerance)
    ours, theirs = load_file(out / weights), load_file(other / weights)
    assert ours.keys() == theirs.keys()
    for name, own in theirs.items():
        assert (ours[name] - own).float().norm() <= 10 * tolerance * own.float().norm(), name


@pytest.mark.parametrize(
    ("launcher", "count", "options"),
    [
        ("torchrun", 2, {"dtype": "f32"}),
        ("mpirun", 4, {"dtype": "f32", "full": True, "checkpoint_activations": True}),
        ("mpirun", 2, {"dtype": "f16"}),
    ],
)
def test_finetune_under_a_launcher_is_the_run_of_one_process(
    launcher,
    count,
    options,
    base,
    data,
    tmp_path,
):
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    output_of(launch("mpirun", 1, command(base, data, alone, **RUN, **options)))
    words = command(base, data, shared, save_every=4, **RUN, **options)
    text = output_of(launch(launcher, count, words))
    assert text.count(f"{count} ranks on") == text.count("holds the") == 1
    weights = "model.safetensors" if "full" in options else ADAPTER
    assert_close_runs(shared, alone, weights, 1e-4 if options["dtype"] == "f32" else 1e-2)
    assert sorted(os.listdir(shared)) == sorted(os.listdir(alone))
    assert output_of(launch("mpirun", count, words)).count("already finished") == 1


def process_of_rank(rank, out):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_ours = str(out).encode() in (process / "cmdline").read_bytes().split(b"\0")
            if (
                is_ours
                and b"\0OMPI_COMM_WORLD_RANK=%d\0" % rank in (process / "environ").read_bytes()
            ):
                return int(process.name)
        except OSError:
            continue
    raise AssertionError(f"rank {rank} is not running")


@pytest.mark.parametrize("options", [{"lora_dropout": 0.2}, {"full": True}], ids=["lora", "full"])
def test_finetune_resumes_on_ranks(options, base, data, tmp_path):
    def words(out):
        return command(base, data, out, **(RUN | {"steps": 150, "save_every": 7}), **options)

    unbroken, out = tmp_path / "unbroken", tmp_path / "out"
    output_of(launch("mpirun", 2, words(unbroken)))
    log = out / "log.jsonl"
    for number, steps in ((signal.SIGKILL, 10), (signal.SIGTERM, 30)):
        launched = launch("mpirun", 2, words(out))
        while not log.exists() or log.read_text().count("\n") < steps:
            assert launched.poll() is None, launched.stdout.read()
            time.sleep(0.002)
        os.kill(process_of_rank(1, out), number)
        text = output_of(launched, succeeds=False)
    assert "resuming after step" in text and "stopped and saved" in text
    with pytest.raises(ValueError, match="holds a run of 2 ranks, and this one has 1"):
        tune(base, data, out, **(RUN | {"steps": 150}), **options)
    output_of(launch("mpirun", 2, words(out)))
    weights = "model.safetensors" if "full" in options else ADAPTER
    # On a GPU, the gradient of an embedding adds in no fixed order.
    assert_close_runs(
        out, unbroken, weights, 0 if DEVICE == "cpu" or "full" not in options else 1e-2
    )


def test_finetune_refuses_ranks_that_differ(base, data, tmp_path):
    script = (
        "import sys, heddle\n"
        "world = heddle.distributed.init_process_group(device='cpu')\n"
        "heddle.llm.finetune(*sys.argv[1:], group=world, seed=world.rank())"
    )
    launched = launch("mpirun", 2, [sys.executable, "-c", script, base, data, tmp_path / "out"])
    assert "rank 0 has seed 0, but rank 1 has seed 1" in output_of(launched, succeeds=False)
    assert not (tmp_path / "out").exists()
