"""Several adapters in one engine, and in the program, against PEFT."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
import pytest
import torch
from adapters import load_peft, save_peft
from llamas import assert_decodes_as, edit_json, greedy, random_ids, relative_error
from safetensors.torch import load_file, save_file
from serving import HELLO, PROGRAM, save_chat_model, serve
from templates import SMALL
from test_families import save_family
from test_quantized_models import write_gguf
from transformers import PreTrainedTokenizerFast

import heddle
from heddle.llm import Engine

WEIGHTS = "adapter_model.safetensors"
GREEDY: dict[str, Any] = {"max_tokens": 12, "temperature": 0, "ignore_eos": True}


class Tuned:
    """A model with the adapters "a" and "b", which differ in their ranks and their layers."""

    def __init__(self, folder: Path, base: Any, every: Any = "all-linear", some: str = "v_proj"):
        self.folder = folder
        self.adapters = {name: folder / name for name in "ab"}
        self.oracles = {
            None: base,
            "a": save_peft(base, folder / "a", 1, target_modules=every),
            "b": save_peft(base, folder / "b", 2, target_modules=[some, "lm_head"], r=7),
        }

    def assert_answers(self, engine: Engine, jobs: list[tuple[str | None, int]]) -> None:
        """Each is an adapter and a prompt's length. They run together."""
        prompts = [random_ids(length, seed=length).tolist() for _, length in jobs]
        requests = [
            engine.submit(prompt, adapter=name, logprobs=20, **GREEDY)
            for (name, _), prompt in zip(jobs, prompts, strict=True)
        ]
        for (name, _), prompt, request in zip(jobs, prompts, requests, strict=True):
            tokens = list(request)
            ids = torch.tensor([prompt + [token.id for token in tokens[:-1]]])
            assert_decodes_as(self.oracles[name](ids).logits[0, -12:], tokens)


MIXED = [("a", 25), (None, 25), ("b", 25), ("b", 1), ("a", 131)]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory: pytest.TempPathFactory) -> Tuned:
    folder = tmp_path_factory.mktemp("tuned")
    return Tuned(folder, save_chat_model(folder, SMALL["hermes"]))


def test_requests_mix_freely(tuned: Tuned, device: str) -> None:
    model = heddle.llm.load(tuned.folder, device=device)
    with Engine(model, adapters=tuned.adapters, max_step_tokens=48) as engine:
        assert engine.adapters == ["a", "b"]
        tuned.assert_answers(engine, MIXED)
        assert engine.stats().steps < 12 * len(MIXED) / 2
        for job in MIXED[:3]:
            tuned.assert_answers(engine, [job])
    assert set(model.state_dict()) == set(tuned.oracles[None].state_dict())


def test_one_adapter_with_preemption(tuned: Tuned, device: str) -> None:
    options: dict[str, Any] = {"adapters": {"b": tuned.adapters["b"]}, "cache_tokens": 96}
    with Engine.load(tuned.folder, device, **options) as engine:
        tuned.assert_answers(engine, [("b", 9), ("b", 10)])
        tuned.assert_answers(engine, [("b", 15), (None, 15), ("b", 14), (None, 14)] * 2)


@pytest.mark.parametrize("name", ["gpt2", "qwen3_5", "qwen3_moe", "gguf"])
def test_other_families(tmp_path: Path, name: str) -> None:
    if name == "gguf":  # Its queries, keys and values are in different formats.
        path, base = write_gguf(tmp_path, "llama")
    else:
        path, base = tmp_path, save_family(tmp_path, name)
    every = ["q_proj", "o_proj"] if name == "qwen3_moe" else "all-linear"
    tuned = Tuned(tmp_path, base, every, "c_attn" if name == "gpt2" else "v_proj")
    model = heddle.llm.load(path, device="cpu", dtype=heddle.float32)
    with Engine(model, adapters=tuned.adapters, max_step_tokens=48) as engine:
        tuned.assert_answers(engine, MIXED)


def test_sixteen_bits(tuned: Tuned) -> None:
    prompt = random_ids(25).tolist()
    with Engine.load(tuned.folder, "cpu", heddle.bfloat16, adapters=tuned.adapters) as engine:
        answer = engine.submit(prompt, adapter="a", logprobs=0, **GREEDY).result()
    ids = torch.tensor([prompt + answer.token_ids[:-1]])
    oracle = load_peft(tuned.oracles[None], tuned.adapters["a"])
    exact = oracle(ids).logits[0, -12:].log_softmax(-1)
    theirs = oracle.bfloat16()(ids).logits[0, -12:].float().log_softmax(-1)
    error = torch.tensor(answer.logprobs) - exact[range(12), answer.token_ids]
    assert error.abs().max() / exact.abs().max() <= 2 * relative_error(theirs, exact)


def test_prefixes_are_shared_within_an_adapter_and_never_between(tuned: Tuned) -> None:
    prompt = random_ids(70).tolist()
    with Engine.load(tuned.folder, "cpu", adapters=tuned.adapters) as engine:
        for cached in (0, 64):
            for name, oracle in reversed(tuned.oracles.items()):
                answer = engine.submit(prompt, adapter=name, **GREEDY).result()
                assert answer.cached_tokens == cached
                assert answer.token_ids == greedy(oracle, prompt, 12)


def scaled_copy(source: Path, folder: Path, matrix: str, factor: float) -> Path:
    (folder / "adapter_config.json").write_bytes((source / "adapter_config.json").read_bytes())
    tensors = load_file(source / WEIGHTS)
    save_file({n: x * factor if matrix in n else x for n, x in tensors.items()}, folder / WEIGHTS)
    return folder


def test_an_overflow_stays_in_its_adapters_rows(tuned: Tuned, tmp_path: Path) -> None:
    adapters = tuned.adapters | {"wild": scaled_copy(tuned.adapters["a"], tmp_path, "lora_A", 3e38)}
    with Engine.load(tuned.folder, "cpu", adapters=adapters, max_step_tokens=48) as engine:
        wild = engine.submit(random_ids(300).tolist(), adapter="wild", **GREEDY)
        tuned.assert_answers(engine, MIXED)
        with pytest.raises(RuntimeError, match="NaN"):
            wild.result()
    scaled_copy(tuned.adapters["a"], tmp_path, "lora_B", 1e6)
    with pytest.raises(ValueError, match="too large for f16"):
        Engine.load(tuned.folder, "cpu", heddle.float16, adapters=adapters)


def test_the_plan_counts_adapters(tuned: Tuned) -> None:
    model = heddle.llm.load(tuned.folder, device="cpu")
    used, planned = [], []
    for adapters in (None, tuned.adapters):
        with Engine(model, adapters=adapters) as engine:
            engine.submit([1], max_tokens=1).result()
            model.device.synchronize()
            used.append(model.device.memory_stats().used_bytes)
        planned.append(heddle.llm.plan_memory(tuned.folder, "cpu", adapters=adapters).weight_bytes)
    assert 0 < used[1] - used[0] <= planned[1] - planned[0] < 2 * (used[1] - used[0])


def test_wrong_names(tuned: Tuned) -> None:
    with (
        Engine.load(tuned.folder, "cpu", adapters=tuned.adapters) as engine,
        pytest.raises(ValueError, match="no adapter 'c'; the engine has a, b"),
    ):
        engine.submit([1], adapter="c")
    with pytest.raises(ValueError, match="name is empty"):
        Engine.load(tuned.folder, "cpu", adapters={"": tuned.adapters["a"]})


def run(*words: Any, lines: str = "") -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (PROGRAM, *words)]
    return subprocess.run(command, input=lines, capture_output=True, encoding="utf-8", timeout=300)


def expected_reply(tuned: Tuned, name: str | None) -> tuple[list[int], str]:
    """The prompt that `HELLO` becomes, and its answer."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tuned.folder)
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    return ids, tokenizer.decode(greedy(tuned.oracles[name], ids, 12), skip_special_tokens=True)


def test_generate_and_chat(tuned: Tuned) -> None:
    flags = ["--adapter", tuned.adapters["a"], "--max-tokens", 12, "--ignore-eos"]
    ids, text = expected_reply(tuned, "a")
    answer = json.loads(run("generate", tuned.folder, "--prompt", "Hello", "--json", *flags).stdout)
    assert answer["token_ids"] == greedy(tuned.oracles["a"], ids, 12)
    assert run("chat", tuned.folder, *flags, lines="Hello").stdout.split() == text.split()
    for folder in ("", tuned.folder):
        done = run("generate", tuned.folder, "--prompt", "Hello", "--adapter", folder)
        assert done.returncode == 1 and done.stderr.startswith("heddle: adapter: ")


def test_serve_chooses_by_the_model_field(tuned: Tuned) -> None:
    names = {"m": None, "a": "a", "team/b": "b"}
    expected = {model: expected_reply(tuned, name) for model, name in names.items()}
    assert len({text for _, text in expected.values()}) == 3
    flags = [f"--adapter={model}={tuned.adapters[name]}" for model, name in names.items() if name]
    with serve(tuned.folder, *flags, "--max-sequences", 4, warm_up=True) as served:
        client = served.client
        assert [model.id for model in client.models.list()] == list(names)
        assert client.models.retrieve("team/b").parent == "m"
        fields: dict[str, Any] = {"max_tokens": 12, "extra_body": {"ignore_eos": True}}

        def ask(model: str) -> None:
            ids, text = expected[model]
            whole = client.completions.create(model=model, prompt=ids, n=2, **fields)
            assert (whole.model, [one.text for one in whole.choices]) == (model, [text] * 2)
            chunks = list(
                client.chat.completions.create(model=model, messages=HELLO, stream=True, **fields)
            )
            assert {chunk.model for chunk in chunks} == {model}
            content = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            assert content.strip() == text.strip()

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(ask, list(names) * 2))
        with pytest.raises(openai.NotFoundError, match="this server has") as error:
            client.chat.completions.create(model="b", messages=HELLO)
        assert error.value.code == "model_not_found"
        served.wait_until_idle()


def test_serve_refuses_adapters_before_it_loads(tuned: Tuned, tmp_path: Path) -> None:
    a, dora = tuned.adapters["a"], scaled_copy(tuned.adapters["a"], tmp_path, "lora_A", 1)
    edit_json(dora / "adapter_config.json", use_dora=True)
    for adapters, message in [
        ([a], "takes NAME=DIR"),
        ([f"={a}"], "takes NAME=DIR"),
        ([f"x={a}", f"x={a}"], "two adapters are named 'x'"),
        ([f"m={a}"], "'m' names both the model and an adapter"),
        ([f"x={dora}"], "'use_dora' is not supported"),
    ]:
        flags = [f"--adapter={one}" for one in adapters]
        done = run("serve", tuned.folder, "--name", "m", "--port", 0, *flags)
        assert done.returncode == 1 and message in done.stderr and "needs" not in done.stderr


@pytest.mark.parametrize("change", ["step", "write", "adapter"])
def test_an_engine_refuses_a_model_that_has_changed(tuned: Tuned, change: str) -> None:
    model = heddle.llm.load(tuned.folder, "cpu")
    heddle.llm.load_adapter(model, tuned.adapters["a"], trainable=True)
    with Engine(model, cache_tokens=64) as engine:
        model.loss([heddle.llm.Example([1, 2, 3])]).backward()
        assert len(engine.submit([1, 2], **GREEDY).result().token_ids) == 12
        if change == "step":
            heddle.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1).step()
        elif change == "write":
            model.state_dict()["model.norm.weight"].mul_(2)
        else:
            heddle.llm.load_adapter(model, tuned.adapters["b"])
        with pytest.raises(ValueError, match="have changed since the engine was made"):
            engine.submit([1, 2])
