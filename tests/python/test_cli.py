"""The heddle program, as a user runs it."""

import hashlib
import itertools
import json
import os
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from llamas import PROMPTS, edit_json, greedy, save_byte_tokenizer, save_llama, smollm2_folder
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoTokenizer, LlamaForCausalLM

PROGRAM = Path(os.environ.get("HEDDLE_PROGRAM", "build/bin/heddle")).resolve()
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}>"


def run(*arguments: Any, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [PROGRAM, *map(str, arguments)],
        env=os.environ | {"HF_HUB_OFFLINE": "1"} | environment,
        capture_output=True,
        timeout=300,
        encoding="utf-8",
    )


def generate(model: Any, *flags: Any, prompt: str = "Hello", **environment: str) -> Any:
    result = run("generate", model, "--prompt", prompt, "--json", *flags, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_one_line(result: subprocess.CompletedProcess[str], part: str) -> None:
    assert result.returncode > 0
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert part in result.stderr


@pytest.fixture(scope="module")
def original(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A small model with a token for each byte. Its tokenizer and its template both write BOS."""
    folder = tmp_path_factory.mktemp("model")
    save_llama(folder)
    save_byte_tokenizer(folder)
    settings = {"bos_token": "<s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture
def model(original: Path, tmp_path: Path) -> Path:
    return shutil.copytree(original, tmp_path / "model")


def test_a_profile_changes_no_token(model: Path, tmp_path: Path) -> None:
    flags = ["--temperature", 0, "--max-tokens", 5, "--ignore-eos"]
    trace = tmp_path / "trace.json"
    result = run("generate", model, "--prompt", "Hello", "--json", "--profile", trace, *flags)
    assert json.loads(result.stdout)["token_ids"] == generate(model, *flags)["token_ids"]
    _, heading, *rows = result.stderr.splitlines()
    assert heading.split()[:2] == ["kernel", "calls"]
    spans = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    calls = {row.rsplit(maxsplit=6)[0]: int(row.split()[-6]) for row in rows}
    assert calls == Counter(span["name"] for span in spans) and len(calls) > 3


def test_smollm2_gives_transformers_tokens() -> None:
    folder = smollm2_folder()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    oracle = LlamaForCausalLM.from_pretrained(folder, dtype="float32")
    flags = ["--dtype", "f32", "--device", "cpu", "--max-tokens", 64, "--ignore-eos"]
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        result = generate(folder, *flags, prompt=prompt)
        assert result["prompt_ids"] == ids
        assert result["token_ids"] == greedy(oracle, ids, 64)
        assert result["text"] == tokenizer.decode(result["token_ids"], skip_special_tokens=True)


def test_smollm2_gives_the_same_tokens_on_webgpu() -> None:
    flags = ["--raw", "--dtype", "f32", "--max-tokens", 12, "--ignore-eos", "--device"]
    on_cpu, on_webgpu = (
        generate(smollm2_folder(), *flags, device, prompt="The sky is")
        for device in ("cpu", "webgpu")
    )
    assert on_webgpu["device"] == "webgpu:0"
    assert on_webgpu["token_ids"] == on_cpu["token_ids"]


def test_prompts_have_one_bos(model: Path) -> None:
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))

    def prompt(*flags: str) -> str:
        ids = generate(model, "--max-tokens", 1, *flags)["prompt_ids"]
        return tokenizer.decode(ids, skip_special_tokens=False)

    assert prompt() == "<s>user: Hello\n>"
    assert prompt("--system", "Be brief") == "<s>system: Be brief\nuser: Hello\n>"
    assert prompt("--raw") == "<s>Hello"
    (model / "tokenizer_config.json").unlink()
    assert prompt() == "<s>Hello"


def test_streamed_text_is_the_whole_text(model: Path) -> None:
    command = [PROGRAM, "generate", model, "--prompt", "Hello", "--max-tokens", "80"]
    streamed = subprocess.run(command, capture_output=True, check=True)
    whole = generate(model, "--max-tokens", 80)
    assert streamed.stdout.decode() == whole["text"] + "\n"
    assert b"tokens/s" in streamed.stderr
    assert (len(whole["token_ids"]), whole["finish_reason"]) == (80, "length")


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_every_stop_token_stops(model: Path, file: str) -> None:
    tokens = generate(model, "--max-tokens", 8)["token_ids"]
    edit_json(model / file, eos_token_id=[1000, tokens[3]])
    result = generate(model, "--max-tokens", 8)
    assert result["token_ids"] == tokens[: tokens.index(tokens[3]) + 1]
    assert result["finish_reason"] == "stop"
    assert generate(model, "--max-tokens", 8, "--ignore-eos")["token_ids"] == tokens


def test_the_models_settings_choose_the_temperature(model: Path) -> None:
    def tokens(*flags: Any) -> Any:
        return generate(model, "--max-tokens", 20, "--seed", 7, *flags)["token_ids"]

    likeliest, sampled = tokens("--temperature", 0), tokens("--temperature", 2)
    edit_json(model / "generation_config.json", temperature=2)
    assert tokens() == likeliest != sampled
    edit_json(model / "generation_config.json", do_sample=True)
    assert tokens() == sampled


def test_the_models_settings_choose_the_truncation_and_the_penalty(model: Path) -> None:
    def tokens(*flags: Any) -> Any:
        return generate(model, "--max-tokens", 30, "--seed", 7, *flags)["token_ids"]

    settings = {"top_k": 9, "top_p": 0.8, "min_p": 0.2, "repetition_penalty": 1.5}
    plain = tokens("--temperature", 2)
    flags = [
        part for name, value in settings.items() for part in ("--" + name.replace("_", "-"), value)
    ]
    by_flags = tokens("--temperature", 2, *flags)
    edit_json(model / "generation_config.json", do_sample=True, temperature=2, **settings)
    assert tokens() == by_flags != plain
    assert tokens("--top-k", 0, "--top-p", 1, "--min-p", 0, "--repetition-penalty", 1) == plain


def test_a_stop_string_and_a_schema(model: Path, tmp_path: Path) -> None:
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps({"enum": ["warp and weft"]}))
    assert json.loads(generate(model, "--schema", schema)["text"]) == "warp and weft"
    cut = generate(model, "--schema", schema, "--stop", "zz", "--stop", " and")
    assert (cut["text"].strip(), cut["finish_reason"]) == ('"warp', "stop")


def test_direct_ptx_generates_without_loading_nvrtc(model: Path) -> None:
    if "direct PTX" not in run("devices", HEDDLE_CUDA_COMPILER="ptx").stdout:
        pytest.skip("there is no CUDA GPU")
    flags = ["--dtype", "f32", "--temperature", 0, "--max-tokens", 16, "--ignore-eos"]
    command = ["generate", model, "--prompt", "Hello", "--json", "--device", "cuda", *flags]
    result = run(*command, HEDDLE_CUDA_COMPILER="ptx", LD_DEBUG="files")
    assert "libcuda.so" in result.stderr and "libnvrtc" not in result.stderr
    printed = json.loads(result.stdout)
    oracle = LlamaForCausalLM.from_pretrained(model, dtype="float32")
    assert printed["token_ids"] == greedy(oracle, printed["prompt_ids"], 16)


def test_later_runs_compile_nothing(model: Path, tmp_path: Path) -> None:
    def kernels(count: int) -> Any:
        cache = str(tmp_path / "kernels")
        return generate(model, "--max-tokens", count, HEDDLE_CACHE_DIR=cache)["kernels"]

    first = kernels(4)["compiled"]
    assert first > 0
    for count in (4, 900):
        assert kernels(count)["compiled"] == 0


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"architectures": ["MambaForCausalLM"]}, "architecture 'MambaForCausalLM'"),
        ({"model_type": "mamba"}, "architecture 'mamba'"),
        ({"rope_parameters": {"rope_type": "spiral"}}, "RoPE type 'spiral'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "RoPE type 'dynamic'"),
        ({"rope_parameters": {"rope_theta": 9.0, "twist": 2}}, "RoPE setting 'twist'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization 'gptq'"),
        ({"hidden_size": "wide"}, "hidden_size must be a whole number"),
        ({"num_attention_heads": 0}, "num_attention_heads must be"),
        ({"num_key_value_heads": 3}, "cannot share 3 key heads"),
        ({"intermediate_size": 128}, "gate_proj.weight' has the shape [96, 64]"),
        ({"num_hidden_layers": 3}, "'model.layers.2.self_attn.q_proj.weight' is missing"),
        ({"num_hidden_layers": 1}, "'model.layers.1.input_layernorm.weight' has no place"),
        ({"max_position_embeddings": 8}, "context length of 8"),
    ],
)
def test_bad_settings(model: Path, changes: dict[str, Any], part: str) -> None:
    edit_json(model / "config.json", **changes)
    assert_one_line(run("generate", model, "--prompt", "Hello"), part)


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        (["--device", "cuda:99"], "cuda"),
        (["--device", "loom"], "'loom' is unknown"),
        (["--dtype", "i8"], "--dtype"),
        (["--max-tokens", "-1"], "--max-tokens"),
        (["--temperature", "nan"], "temperature"),
        (["--raw", "--system", "Be brief"], "excludes"),
    ],
)
def test_bad_flags(model: Path, flags: list[str], part: str) -> None:
    assert_one_line(run("generate", model, "--prompt", "Hello", *flags), part)


@contextmanager
def hub_of(model: Path, home: Path, commits: Iterator[str]) -> Iterator[dict[str, str]]:
    """Gives the settings for a hub on loopback. Each look at its branch finds the next commit."""

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            file = model / Path(self.path).name
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            if "/resolve/main/" in self.path:
                self.send_header("X-Repo-Commit", next(commits))
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
        }
        hub.shutdown()


def test_fine_tuning_keeps_to_one_commit_of_a_hub_that_moves(model: Path, tmp_path: Path) -> None:
    data, home = tmp_path / "rows.jsonl", tmp_path / "home"
    data.write_text('{"text": "Hello"}')
    with hub_of(model, home, (str(digit) * 40 for digit in range(10))) as settings:
        done = run("finetune", "org/model", "--data", data, "--out", tmp_path / "out", **settings)
    assert done.returncode == 0, done.stderr
    assert [path.name for path in home.glob("hub/*/snapshots/*")] == ["0" * 40]


def test_a_download_shows_its_progress(model: Path, tmp_path: Path) -> None:
    with hub_of(model, tmp_path / "home", itertools.repeat("1" * 40)) as settings:
        flags = ["--prompt", "Hello", "--json", "--max-tokens", 4]
        first, second = (run("generate", "org/model", *flags, **settings) for _ in range(2))
    assert any(
        "model.safetensors" in line and "#] 100%" in line for line in first.stderr.splitlines()
    )
    assert "100%" not in second.stderr
    assert json.loads(first.stdout)["token_ids"] == generate(model, "--max-tokens", 4)["token_ids"]


def test_a_missing_model(tmp_path: Path) -> None:
    cache = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    assert_one_line(run("generate", "no/model", "--prompt", "Hello", **cache), "no/model")
    assert_one_line(run("generate", tmp_path, "--prompt", "Hello"), "config.json")


def test_truncated_weights(model: Path) -> None:
    weights = model / "model.safetensors"
    os.truncate(weights, weights.stat().st_size // 2)
    assert_one_line(run("generate", model, "--prompt", "Hello"), "model.safetensors")


def test_integer_weights(model: Path) -> None:
    weights = load_file(model / "model.safetensors")
    weights["lm_head.weight"] = weights["lm_head.weight"].char()
    save_file(weights, model / "model.safetensors")
    assert_one_line(run("generate", model, "--prompt", "Hello"), "'lm_head.weight' is i8")


def test_an_absent_c_compiler(model: Path, tmp_path: Path) -> None:
    bare = {"PATH": str(tmp_path), "CC": "", "HEDDLE_CC": "", "HEDDLE_CACHE_DIR": str(tmp_path)}
    result = run("generate", model, "--prompt", "Hello", "--device", "cpu", **bare)
    assert_one_line(result, "C compiler")


def test_devices_version_and_usage() -> None:
    devices = run("devices")
    assert devices.returncode == 0
    assert {"cpu", "cuda", "check"} <= {
        line.split()[0].split(":")[0] for line in devices.stdout.splitlines()
    }
    assert "\ncheck:1 an interpreter" in devices.stdout
    (hip, *_) = (line for line in devices.stdout.splitlines() if line.startswith("hip"))
    assert hip.endswith("has not been run on AMD hardware")
    assert run("--version").stdout.startswith("heddle 0.")
    assert_one_line(run(), "command is required")
    assert_one_line(run("weave"), "weave")
