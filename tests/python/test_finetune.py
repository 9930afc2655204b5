"""Whole fine-tuning runs: their numbers, their folders, and stopping and resuming them."""

import json
import math
import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest
import torch
from adapters import load_peft
from llamas import HYBRID, edit_json, random_ids, relative_error, save_random
from peft import PeftModel
from safetensors.torch import load_file, save_file
from serving import PROGRAM
from test_families import save_family
from test_quantized_models import write_awq, write_gguf
from test_vision import VISION
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GPT2Config,
    Qwen3_5Config,
)
from tuning import CHAT, save_base, write_rows

import heddle

ADAPTER = "adapter_model.safetensors"
DEVICE = os.environ.get("HEDDLE_DEVICE", "cpu")
# Ten rows are trained on, in epochs of four steps.
RUN: dict[str, Any] = {"steps": 10, "batch_size": 3, "lora_dropout": 0.2, "eval_fraction": 0.2}


@pytest.fixture(scope="module")
def base(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return save_base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def data(tmp_path_factory: pytest.TempPathFactory) -> Path:
    rows = ({"prompt": f"q{i}", "completion": "ab"[i % 2] * (i + 1)} for i in range(12))
    return write_rows(tmp_path_factory.mktemp("data") / "rows.jsonl", *rows)


@pytest.fixture(scope="module")
def unbroken(base: Path, data: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    out = tmp_path_factory.mktemp("unbroken")
    tune(base, data, out, **RUN)
    return out


def tune(model: Path, data: Path, out: Path, **options: Any) -> heddle.llm.FinetuneResult:
    return heddle.llm.finetune(model, data, out, **({"device": DEVICE} | options))


def command(model: Path, data: Path, out: Path, **options: Any) -> list[str]:
    words = [PROGRAM, "finetune", model, "--data", data, "--out", out, "--device", DEVICE]
    for name, value in options.items():
        words += ["--" + name.replace("_", "-"), *([] if value is True else [value])]
    return [str(word) for word in words]


def run(words: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, capture_output=True, text=True, timeout=600)


def logged(out: Path) -> list[dict[str, Any]]:
    """Without what differs from run to run."""
    entries = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    return [
        {k: v for k, v in e.items() if k not in ("seconds", "peak_memory_bytes")} for e in entries
    ]


def contents(folder: Path) -> dict[Path, tuple[bytes, int]]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def assert_same_run(out: Path, unbroken: Path) -> None:
    assert logged(out) == logged(unbroken)
    for name in (ADAPTER, "loss.svg"):
        assert (out / name).read_bytes() == (unbroken / name).read_bytes()


def mean_loss(oracle: Any, rows: list[dict[str, list[int]]]) -> torch.Tensor:
    total = sum(
        torch.nn.functional.cross_entropy(
            oracle(torch.tensor([row["input_ids"]])).logits[0, :-1],
            torch.tensor(row["labels"][1:]),
            reduction="sum",
        )
        for row in rows
    )
    return total / sum(label != -100 for row in rows for label in row["labels"][1:])


@pytest.mark.parametrize(
    "options",
    [
        {"micro_batch_tokens": 201},
        {"checkpoint_activations": True},
        {"micro_batch_tokens": 201, "full": True},
    ],
    ids=["two_passes", "one_pass", "full"],
)
def test_a_run_follows_pytorch(base: Path, tmp_path: Path, options: dict[str, Any]) -> None:
    """The step's rows have 2 and 200 supervised tokens, which all weigh the same."""
    short, long, other = (random_ids(n, seed=n).tolist() for n in (40, 201, 30))
    rows = [
        {"input_ids": short, "labels": [-100] * 38 + short[38:]},
        {"input_ids": long, "labels": long},
    ]
    held_out = {"input_ids": other, "labels": other}
    out = tmp_path / "out"
    steps: list[heddle.llm.FinetuneStep] = []
    tune(
        base,
        write_rows(tmp_path / "a.jsonl", *rows),
        out,
        steps=6,
        warmup_steps=2,
        learning_rate=1e-3,
        weight_decay=0.5,
        max_grad_norm=0.5,
        seed=3,
        eval_data=write_rows(tmp_path / "b.jsonl", held_out),
        on_step=steps.append,
        **options,
    )

    oracle: Any = AutoModelForCausalLM.from_pretrained(base)
    if options.get("full"):
        saved: Any = AutoModelForCausalLM.from_pretrained(out)
        assert heddle.llm.ChatTemplate.from_model(str(out))
    else:
        start = heddle.llm.load(base, device=DEVICE)
        heddle.manual_seed(3)
        heddle.llm.add_lora(start)
        heddle.llm.save_adapter(start, tmp_path / "start")
        oracle = PeftModel.from_pretrained(oracle, tmp_path / "start", is_trainable=True)
        saved = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), out)
    trained = [p for p in oracle.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(
        [
            {"params": [p for p in trained if p.dim() > 1], "weight_decay": 0.5},
            {"params": [p for p in trained if p.dim() == 1], "weight_decay": 0},
        ]
    )
    factors = [0.5, 1, *((1 + math.cos(math.pi * i / 4)) / 2 for i in range(4))]
    for step, factor in zip(steps, factors, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * factor
        loss = mean_loss(oracle, rows)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 0.5)
        optimizer.step()
        optimizer.zero_grad()
        assert norm > 0.5
        assert (step.tokens, step.supervised_tokens) == (241, 202)
        expected = [1e-3 * factor, loss.item(), norm.item(), mean_loss(oracle, [held_out]).item()]
        actual = [step.learning_rate, step.loss, step.grad_norm, step.eval_loss]
        assert actual == pytest.approx(expected, rel=1e-4)
    with torch.no_grad():
        ids = torch.tensor([other])
        assert relative_error(saved(ids).logits, oracle(ids).logits) < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": heddle.float16},
        {"dtype": heddle.bfloat16, "quantize": "nf4"},
        {"dtype": heddle.float16, "full": True, "learning_rate": 1e-3, "micro_batch_tokens": 100},
    ],
    ids=["f16", "nf4", "full_f16"],
)
def test_narrow_weights_learn_and_resume(
    base: Path, data: Path, tmp_path: Path, options: dict[str, Any]
) -> None:
    options = {"steps": 6, "batch_size": 12, "learning_rate": 3e-3} | options
    tune(base, data, tmp_path / "a", **options)
    tune(base, data, tmp_path / "b", on_step=lambda step: step.step < 3, **options)
    tune(base, data, tmp_path / "b", **options)
    losses = [entry["loss"] for entry in logged(tmp_path / "a")]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.8 * losses[0]
    assert logged(tmp_path / "b") == logged(tmp_path / "a")
    name = "model.safetensors" if options.get("full") else ADAPTER
    assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_step_that_overflows_f16_is_taken_again(base: Path, tmp_path: Path) -> None:
    """Small embeddings have large gradients, on the other side of the first norm."""
    model = shutil.copytree(base, tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["model.embed_tokens.weight"] *= 0.02
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    data = write_rows(tmp_path / "a.jsonl", {"input_ids": [1, 2]})
    for name, dtype in (("a", heddle.float32), ("b", heddle.float16)):
        tune(model, data, tmp_path / name, dtype=dtype, full=True, steps=2)
    for exact, narrow in zip(logged(tmp_path / "a"), logged(tmp_path / "b"), strict=True):
        assert exact["grad_norm"] * 4096 > 10 * 65504
        assert narrow["loss"] == pytest.approx(exact["loss"], rel=0.01)


def test_an_adapter_names_its_base_as_the_hub_does(
    base: Path, data: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    cached = tmp_path / "models--some--model"
    shutil.copytree(base, cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    tune(Path("some/model"), data, tmp_path / "out", steps=1)
    settings = json.loads((tmp_path / "out" / "adapter_config.json").read_text())
    assert settings["base_model_name_or_path"] == "some/model"


def test_gpt2_trains_on_text_without_a_template(base: Path, tmp_path: Path) -> None:
    model = tmp_path / "gpt2"
    sizes = {"n_embd": 64, "n_layer": 1, "n_head": 4, "vocab_size": 259}
    save_random(model, GPT2Config(**sizes, bos_token_id=256, eos_token_id=257))
    shutil.copy(base / "tokenizer.json", model)
    data = write_rows(tmp_path / "a.jsonl", {"prompt": "2+2=", "completion": "four"})
    done = run(command(model, data, tmp_path / "out", steps=30, lr=0.01, targets="c_attn, c_fc"))
    assert done.returncode == 0, done.stderr
    flags = ["--adapter", str(tmp_path / "out"), "--prompt", "2+2=", "--device", DEVICE]
    assert run([str(PROGRAM), "generate", str(model), *flags]).stdout == "four\n"


@pytest.mark.parametrize("full", [False, True], ids=["lora", "full"])
@pytest.mark.parametrize("name", ["mistral", "qwen2", "qwen3_odd", "qwen3_moe_mixed", "qwen3_5"])
def test_what_each_family_learns_is_what_it_saves(tmp_path: Path, name: str, full: bool) -> None:
    saved = save_family(tmp_path / "base", name)
    rows = [{"input_ids": x, "labels": x} for x in (random_ids(n).tolist() for n in (31, 9, 24))]
    data, out = write_rows(tmp_path / "a.jsonl", *rows), tmp_path / "out"
    before = mean_loss(saved, rows).item()
    result = tune(
        tmp_path / "base", data, out, steps=2, learning_rate=3e-4, eval_data=data, full=full
    )
    load = AutoModelForCausalLM.from_pretrained
    saved = load(out) if full else PeftModel.from_pretrained(saved, out)
    assert logged(out)[0]["loss"] == pytest.approx(before, rel=1e-4)
    assert result.eval_loss == pytest.approx(mean_loss(saved, rows).item(), rel=1e-4)
    assert result.eval_loss < 0.995 * before


@pytest.mark.parametrize("kind", ["gguf", "awq", "images"])
def test_other_kinds_of_base(tmp_path: Path, kind: str) -> None:
    model = tmp_path
    if kind == "gguf":
        model, twin = write_gguf(tmp_path, "llama")
    elif kind == "awq":
        twin = write_awq(tmp_path, "llama", {}, [])
    else:
        config = Qwen3_5Config(text_config=HYBRID, vision_config=VISION)
        twin = save_random(tmp_path, config, kind=AutoModelForImageTextToText)
    rows = [{"input_ids": x, "labels": x} for x in (random_ids(n).tolist() for n in (31, 9, 24))]
    data, out = write_rows(tmp_path / "a.jsonl", *rows), tmp_path / "out"
    before = mean_loss(twin, rows).item()
    result = tune(model, data, out, steps=2, eval_data=data, dtype=heddle.float32)
    assert logged(out)[0]["loss"] == pytest.approx(before, rel=1e-4)
    assert result.eval_loss == pytest.approx(mean_loss(load_peft(twin, out), rows).item(), rel=1e-4)
    assert result.eval_loss < 0.995 * before


def test_each_epoch_takes_every_row_once_in_a_new_order(
    base: Path, data: Path, tmp_path: Path
) -> None:
    orders = []
    for seed in (0, 1):
        tune(base, data, tmp_path / str(seed), epochs=2, batch_size=1, seed=seed, lora_rank=1)
        for epoch in (1, 2):
            entries = logged(tmp_path / str(seed))
            orders.append(tuple(e["supervised_tokens"] for e in entries if e["epoch"] == epoch))
    assert len(set(orders)) == 4
    assert all(sorted(order) == list(range(2, 14)) for order in orders)


def test_what_a_finished_run_leaves(base: Path, data: Path, unbroken: Path) -> None:
    names = {path.name for path in unbroken.iterdir()}
    assert names == {ADAPTER, "adapter_config.json", "finetune.json", "log.jsonl", "loss.svg"}
    entries = logged(unbroken)
    assert [entry["step"] for entry in entries] == list(range(1, 11))
    # The rows have 2 to 13 supervised tokens, and two of them are held out.
    assert 90 - 25 <= sum(entry["supervised_tokens"] for entry in entries[:4]) <= 90 - 5
    curves = ElementTree.parse(unbroken / "loss.svg").findall(".//{*}polyline")
    for curve, key in zip(curves, ("loss", "eval_loss"), strict=True):
        heights = [-float(point.split(",")[1]) for point in curve.attrib["points"].split()]
        pairs = torch.tensor([heights, [entry[key] for entry in entries]])
        assert torch.corrcoef(pairs)[0, 1] > 0.999

    before = contents(unbroken)
    again = tune(base, data, unbroken, **RUN)
    assert (again.finished, again.resumed_from, again.loss) == (True, 10, entries[-1]["loss"])
    assert again.eval_loss == entries[-1]["eval_loss"]
    done = run(command(base, data, unbroken, **RUN))
    assert done.returncode == 0
    assert "has already finished its 10 steps" in done.stdout
    assert contents(unbroken) == before


@pytest.mark.parametrize("way", ["returns", "raises", "interrupt"])
def test_a_run_stopped_in_its_second_epoch_resumes(
    base: Path, data: Path, unbroken: Path, tmp_path: Path, way: str
) -> None:
    def on_step(step: heddle.llm.FinetuneStep) -> bool:
        heddle.rand(3)  # It must not disturb the run's own random numbers.
        if step.step == 6 and way == "raises":
            raise LookupError
        if step.step == 6 and way == "interrupt":
            # A shell's background jobs start with it ignored.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.SIGINT)
        return step.step < 6

    if way == "returns":
        assert not tune(base, data, tmp_path, on_step=on_step, **RUN).finished
    else:
        with pytest.raises(LookupError if way == "raises" else KeyboardInterrupt):
            tune(base, data, tmp_path, on_step=on_step, **RUN)
    assert logged(tmp_path)[-1]["epoch"] == 2
    assert (tmp_path / ADAPTER).exists()
    [weights] = tmp_path.glob("checkpoints/*/weights.safetensors")
    assert all("lora_" in name for name in load_file(weights))
    with open(tmp_path / "log.jsonl", "a") as log:
        log.write('{"step": 7, "loss": 1}\n{"step": 8, "lo')
    assert tune(base, data, tmp_path, **RUN).resumed_from == 6
    assert_same_run(tmp_path, unbroken)


def test_a_template_that_writes_the_time_resumes_with_the_same_tokens(
    data: Path, tmp_path: Path
) -> None:
    model = save_base(tmp_path / "model", "{{ strftime_now('%d %H %M %S') }}" + CHAT)
    tune(model, data, tmp_path / "a", on_step=lambda step: step.step < 2, **RUN)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for name, zone in (("a", "AAA+12"), ("b", "BBB-12")):
        words = command(model, data, tmp_path / name, **RUN)
        subprocess.run(words, env=os.environ | {"TZ": zone}, check=True)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_damaged_folder_says_what_to_do(
    base: Path, data: Path, unbroken: Path, tmp_path: Path
) -> None:
    tune(base, data, tmp_path, save_every=2, on_step=lambda step: step.step < 3, **RUN)
    latest = max(tmp_path.glob("checkpoints/checkpoint-*"))
    (latest / "weights.safetensors").write_bytes(b"")
    with pytest.raises(ValueError, match=f"since it was saved; remove the folder {latest} to"):
        tune(base, data, tmp_path, **RUN)
    shutil.rmtree(latest)
    log = tmp_path / "log.jsonl"
    log.write_text("\n".join(log.read_text().splitlines()[:2]))  # As an editor may save it.
    assert tune(base, data, tmp_path, **RUN).resumed_from == 2
    assert_same_run(tmp_path, unbroken)
    with pytest.raises(OSError, match="give its base as the model"):
        heddle.llm.load(tmp_path)
    (tmp_path / ADAPTER).unlink()
    with pytest.raises(ValueError, match="its weights are gone"):
        tune(base, data, tmp_path, **RUN)


def test_ctrl_c_within_a_step_saves_after_it(base: Path, data: Path, tmp_path: Path) -> None:
    def on_step(step: heddle.llm.FinetuneStep) -> None:
        if step.step == 1:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)

    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tune(base, data, tmp_path, steps=10**6, on_step=on_step)
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    reached = len(logged(tmp_path))
    assert tune(base, data, tmp_path, steps=10**6, on_step=lambda _: False).resumed_from == reached


def wait_for_steps(process: subprocess.Popen[str], out: Path, count: int) -> None:
    log = out / "log.jsonl"
    while not log.exists() or log.read_text().count("\n") < count:
        assert process.poll() is None
        time.sleep(0.002)


def test_a_killed_run_resumes_to_the_same_adapter(base: Path, data: Path, tmp_path: Path) -> None:
    options = RUN | {"steps": 100}
    tune(base, data, tmp_path / "unbroken", **options)
    out = tmp_path / "out"
    words = command(base, data, out, save_every=4, **options)
    for count, number in ((6, signal.SIGKILL), (16, signal.SIGKILL), (22, signal.SIGKILL)):
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
            wait_for_steps(process, out, count)
            process.send_signal(number)
        assert process.returncode == -number
    done = run(words)
    assert done.returncode == 0, done.stderr
    assert "resuming after step" in done.stderr
    assert_same_run(out, tmp_path / "unbroken")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_a_second_run_is_kept_out(
    base: Path, data: Path, tmp_path: Path, number: int
) -> None:
    words = command(base, data, tmp_path, steps=10**6)
    heeding = ["env", "--default-signal=HUP", *words]
    with subprocess.Popen(heeding, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_steps(process, tmp_path, 2)
            second = run(words)
        finally:
            process.send_signal(number)
        said = process.communicate()[1]
    assert (second.returncode, process.returncode) == (1, 1)
    assert "another run is using" in second.stderr
    reached = len(logged(tmp_path))
    assert f"stopped and saved after step {reached} of 1000000" in said
    assert tune(base, data, tmp_path, steps=10**6, on_step=lambda _: False).resumed_from == reached


def test_ctrl_c_saves_though_it_has_ended_the_reader_of_the_output(
    base: Path, data: Path, tmp_path: Path
) -> None:
    words = command(base, data, tmp_path, steps=10**6)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        wait_for_steps(process, tmp_path, 2)
        assert process.stderr
        process.stderr.close()
        process.send_signal(signal.SIGINT)
    assert process.returncode == 1
    assert (tmp_path / ADAPTER).exists()


def test_a_run_under_nohup_outlives_its_terminal(base: Path, data: Path, tmp_path: Path) -> None:
    words = ["env", "--ignore-signal=HUP", *command(base, data, tmp_path, steps=10**6)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_steps(process, tmp_path, 1)
            process.send_signal(signal.SIGHUP)
            wait_for_steps(process, tmp_path, (tmp_path / "log.jsonl").read_text().count("\n") + 3)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_finishing_removes_only_its_own_checkpoints(base: Path, data: Path, tmp_path: Path) -> None:
    tune(base, data, tmp_path, on_step=lambda _: False, **RUN)
    best = shutil.copy(tmp_path / ADAPTER, tmp_path / "checkpoints" / "best.safetensors")
    assert tune(base, data, tmp_path, **RUN).finished
    assert list(tmp_path.glob("checkpoints/[!.]*")) == [best]


@pytest.mark.parametrize(("epochs", "steps"), [(0.01, 1), (0.5, 5), (1.1, 11), (1.11, 12)])
def test_a_fraction_of_an_epoch(base: Path, tmp_path: Path, epochs: float, steps: int) -> None:
    data = write_rows(tmp_path / "a.jsonl", *[{"text": "a"}] * 10)
    options = {"epochs": epochs, "batch_size": 1, "targets": ["all-linear"]}
    assert tune(base, data, tmp_path / "out", **options).steps == steps
    assert len(load_file(tmp_path / "out" / ADAPTER)) == 2 * 2 * 7


def test_a_change_is_refused_by_name(base: Path, data: Path, tmp_path: Path) -> None:
    out = tmp_path / "out"
    tune(base, data, out, on_step=lambda _: False, **RUN)
    before = contents(out)

    def assert_refused(cause: str, model: Path = base, rows: Path = data, **change: Any) -> None:
        with pytest.raises(ValueError, match=f"holds another run: {cause}"):
            tune(model, rows, out, **(RUN | change))
        assert contents(out) == before

    assert_refused("steps was 10 and is now 11", steps=11)
    assert_refused("learning_rate was 0.0003 and is now 0.1; seed was 0", learning_rate=0.1, seed=1)
    assert_refused("lora_alpha was 32.0 and is now 8.0; lora_rank was 16 and is now 4", lora_rank=4)
    assert_refused('quantize was null and is now "nf4"', quantize="nf4")
    assert_refused('dtype was "f32" and is now "bf16"', dtype=heddle.bfloat16)
    assert_refused("raw was false", raw=True)
    rows = tmp_path / "rows.jsonl"
    rows.write_text(data.read_text().replace("q3", "q4"))
    assert_refused("the data has changed", rows=rows)
    model = shutil.copytree(base, tmp_path / "model")
    edit_json(model / "config.json", rms_norm_eps=0.1)
    assert_refused(r"the base model differs .* in its config\.json;", model)
    weights = load_file(base / "model.safetensors")
    weights["lm_head.weight"][100, 7] += 1
    save_file(weights, model / "model.safetensors")
    assert_refused(r"the base model differs .* in its config\.json, weights;", model)

    # Neither where the files lie nor how memory is spent makes it another run.
    moved = shutil.copytree(base, tmp_path / "moved")
    shutil.copy(data, rows)
    freely = {"micro_batch_tokens": 50, "checkpoint_activations": True, "save_every": 5}
    assert tune(moved, rows, out, **RUN, **freely).resumed_from == 1
    edit_json(out / "finetune.json", format_version=2)
    with pytest.raises(NotImplementedError, match="format_version is 2"):
        tune(base, data, out, **RUN)


def test_a_folder_that_holds_something_else_is_left_alone(base: Path, data: Path) -> None:
    before = contents(base)
    with pytest.raises(ValueError, match="and no run to resume"):
        tune(base, data, base, full=True)
    with pytest.raises(ValueError, match="is a file"):
        tune(base, data, base / "config.json")
    assert contents(base) == before


def test_a_loss_that_is_not_finite_keeps_the_last_checkpoint(
    base: Path, data: Path, tmp_path: Path
) -> None:
    with pytest.raises(ValueError, match=r"is -?(nan|inf) at step \d+, and the checkpoint of step"):
        tune(base, data, tmp_path, steps=10, learning_rate=1e30, save_every=1)
    assert not (tmp_path / ADAPTER).exists()
    weights = max(tmp_path.glob("checkpoints/*/weights.safetensors"))
    assert all(tensor.isfinite().all() for tensor in load_file(weights).values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "steps must be from 1"),
        ({"steps": 1, "epochs": 1}, "steps or epochs, not both"),
        ({"epochs": math.nan}, "epochs must be above 0"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"learning_rate": math.nan}, "learning_rate must be finite"),
        ({"schedule": "steps"}, "cosine, linear, constant"),
        ({"steps": 2, "warmup_steps": 3}, "the run has only 2 steps"),
        ({"eval_fraction": 1}, "eval_fraction must be"),
        ({"eval_every": 1}, "eval_every needs"),
        ({"full": True, "quantize": "nf4"}, "full cannot train quantised weights"),
        ({"full": True, "lora_rank": 4}, "none of LoRA's options"),
        ({"targets": ["query"]}, "query.*q_proj"),
        ({"targets": []}, "the list of targets is empty"),
    ],
)
def test_bad_options(base: Path, data: Path, tmp_path: Path, options: Any, cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        tune(base, data, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_bad_rows_are_listed_before_any_weight_is_read(base: Path, tmp_path: Path) -> None:
    model = shutil.copytree(base, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    data = write_rows(tmp_path / "a.jsonl", {"text": "a" * 9}, {"text": "a"}, {"prompt": "a"})
    done = run(command(model, data, tmp_path / "out", max_length=5))
    assert done.returncode == 1
    assert [line.removeprefix(f"heddle: {data}: ") for line in done.stderr.splitlines()] == [
        "line 1: it reaches 11 tokens, and max_length is 5; shorten it, or ask to truncate",
        "line 3: 'completion' is missing",
        "2 of its 3 rows cannot be used",
    ]
    assert not (tmp_path / "out").exists()


def test_the_progress_bar_fits_a_terminal(
    base: Path, data: Path, tmp_path: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    tune(base, data, tmp_path / "quiet", steps=1)
    assert capfd.readouterr() == ("", "")
    ours, theirs = pty.openpty()
    subprocess.run(command(base, data, tmp_path / "out", steps=3), stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    first = shown.split("\rstep ")[1].removesuffix("\x1b[K")
    for part in ("1/3", " left", "loss ", " tokens/s"):
        assert part in first
    assert first.endswith(" MiB")
    assert len("step " + first) < 80
