"""What bench/run.py writes. The cases themselves are timed, and so are not tests."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers

import heddle

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

import finetune
import measure
import networks
import random_llamas
import run
import serve_http
import training

import tensor


def absent() -> measure.Result:
    raise measure.Unavailable("no such device")


def test_chosen_cases_become_rows(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    shapes = {"small": measure.Figure(2, 1), "large": measure.Figure(8, 1)}
    cases = {"a.one": lambda: measure.Result("GB/s", "a device", shapes), "a.two": absent}
    monkeypatch.setattr(run, "CASES", cases | {"b": pytest.fail})
    monkeypatch.setattr(sys, "argv", ["run.py", "a.", "--out", str(tmp_path / "out")])
    assert run.main() == 1
    row = json.loads((tmp_path / "out").read_text())
    assert row.keys() >= {"case", "ratio", "ours", "peer", "unit", "device", "commit"}
    assert row["ratio"] == pytest.approx(4)
    assert row["shapes"]["large"]["ratio"] == 8
    assert "a.two: not measured: no such device" in capsys.readouterr().err


@pytest.mark.parametrize("name", tensor.EXPRESSIONS)
def test_a_fused_step_is_checked_and_takes_a_kernel_each_way(name: str) -> None:
    device = heddle.Device("cpu")
    expression = tensor.EXPRESSIONS[name]
    like = torch.empty(512, 256)
    ours, _ = tensor.fused_steps(device, expression, partial(expression, torch), like)
    before = device.kernel_stats().launches
    ours()
    # The third adds up the partial sums of the vector's gradient.
    assert device.kernel_stats().launches - before == 3
    with pytest.raises(AssertionError, match="relative error"):
        tensor.fused_steps(device, expression, lambda x, vector: x + vector, like)


@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_small_networks_take_pytorchs_steps_under_autocast(name: str) -> None:
    torch.manual_seed(0)
    if name == "gpt2":
        network = partial(networks.gpt2, layers=1, width=64, vocabulary=4099, context=16)
        optimizer, batch = training.adamw, torch.randint(4099, (2, 2, 16))
    else:
        network = partial(networks.resnet, depths=(1, 1), width=8, classes=5)
        optimizer, batch = training.sgd, (torch.randn(4, 3, 32, 32), torch.randint(5, (4,)))
    ours, theirs = training.twin_steps(heddle.Device("cpu"), network, optimizer, batch)
    assert ours().item() == pytest.approx(theirs().item(), rel=0.01)


def save_small(folder: Path) -> None:
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=2000, num_hidden_layers=1, **sizes)
    random_llamas.save_model(folder, config, "cpu")


def test_a_small_adapter_takes_the_steps_of_peft(tmp_path: Path) -> None:
    save_small(tmp_path)
    ours, theirs, _ = finetune.twins(tmp_path, heddle.Device("cpu"), torch.randint(2000, (2, 24)))
    assert ours.step().item() == pytest.approx(theirs.step().item(), rel=0.01)


def test_the_http_case_checks_its_answer_and_gives_latencies(tmp_path: Path) -> None:
    save_small(tmp_path)
    load = serve_http.Load(4, 2, 1, prompt_tokens=(4, 40), answer_tokens=(100, 200), rounds=1)
    result = serve_http.compare(tmp_path, heddle.Device("cpu"), load)
    assert result.shapes.keys() == {"4 clients"}
    for name in ("first_token_ms", "between_tokens_ms"):
        assert 0 < result.notes[name]["median"] <= result.notes[name]["p99"]
