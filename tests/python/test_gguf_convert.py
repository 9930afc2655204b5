"""`heddle convert` to GGUF, against the gguf package and llama.cpp."""

import json
import math
import os
import re
import shutil
import subprocess
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import numpy as np
import pytest
import torch
from llamas import edit_json, logits, random_ids, relative_error, smollm2_folder
from safetensors.torch import load_file, save_file
from test_cli import TEMPLATE, assert_one_line, generate, run
from test_quantized_models import FILES, random_oracle, write_hybrid_gguf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

import heddle

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))


def llama_command(program: str, *arguments: Any) -> list[str]:
    found = shutil.which(program, path=CACHE / "heddle-llama/bin") or shutil.which(program)
    if not found:
        pytest.skip(f"{program} is absent; `scripts/install.sh llama` fetches it")
    return [found, *map(str, arguments)]


def llama_cpp(program: str, *arguments: Any) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        llama_command(program, *arguments),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return result


def convert(model: Any, out: Path, *flags: str) -> Path:
    result = run("convert", model, out, *flags)
    assert result.returncode == 0, result.stderr
    return out


def save_model(folder: Path, name: str) -> Any:
    """With a token for each byte, one merge, and a chat template."""
    oracle = random_oracle(folder, name, FILES[name][1])
    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "<s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return oracle


def llama_perplexity(path: Path, text: str, context: int, chunks: int) -> float:
    """It drops its last lines if it exits, so it gets far more text and is stopped."""
    (path.parent / "text").write_text(text * (1 + 200_000 // len(text)))
    flags = ["-f", path.parent / "text", "-c", context, "-b", context, "--no-warmup", "-t", 1]
    command = llama_command("llama-perplexity", "-m", path, *flags)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        log = b""
        while not (found := re.search(rb"\[%d\]([\d.]+)," % chunks, log)):
            more = os.read(process.stdout.fileno(), 1 << 16)
            assert more, log[-2000:]
            log += more
        process.kill()
    return float(found[1])


def perplexities(path: Path, text: str, context: int, chunks: int) -> tuple[float, float]:
    """Ours and llama.cpp's, which scores the second half of each chunk."""
    theirs = llama_perplexity(path, text, context, chunks)
    ids = torch.tensor(heddle.llm.Tokenizer.from_model(str(path)).encode(text)[: chunks * context])
    model = heddle.llm.load(path, device="cpu")
    losses = [
        torch.nn.functional.cross_entropy(
            logits(model, chunk[None])[0, context // 2 : -1], chunk[context // 2 + 1 :]
        )
        for chunk in ids.view(chunks, context)
    ]
    return math.exp(sum(losses) / chunks), theirs


@pytest.mark.parametrize("name", FILES)
def test_each_family_comes_back_and_runs_in_llama_cpp(tmp_path: Path, name: str) -> None:
    oracle = save_model(tmp_path, name)
    path = convert(tmp_path, tmp_path / "out.gguf")
    ids = random_ids(1, 70)
    assert relative_error(logits(heddle.llm.load(path, "cpu"), ids), oracle(ids).logits) < 1e-4
    # It ignores Mistral's window, which is 40.
    ours, theirs = perplexities(path, topics["with"], 32 if name == "mistral" else 128, 2)
    assert ours == pytest.approx(theirs, rel=0.01)


def test_llama_cpp_reads_a_hybrid_file_alike(tmp_path: Path) -> None:
    def add_tokenizer(writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_list([*sorted(pre_tokenizers.ByteLevel.alphabet()), "th", "he", "in"])
        writer.add_token_merges(["t h", "h e", "i n"])

    path, _ = write_hybrid_gguf(tmp_path, add_tokenizer)
    ours, theirs = perplexities(path, topics["with"], 128, 4)
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "f16", "bf16"])
def test_blocks_are_those_of_the_gguf_package(tmp_path: Path, kind: str) -> None:
    save_model(tmp_path, "qwen2")
    weights = load_file(tmp_path / "model.safetensors")
    # Zeros, ties between the largest sizes, and halves to round.
    weights["model.layers.0.mlp.up_proj.weight"][0, :96] = torch.cat(
        [torch.zeros(32), torch.arange(32) - 15.5, (torch.arange(32) - 15.5).clamp_min(-15) / 8]
    )
    weights["model.layers.0.mlp.up_proj.weight"][1, :32] = torch.arange(32) + 95.5
    weights["model.layers.0.mlp.up_proj.weight"][1, 31] = 127
    save_file(weights, tmp_path / "model.safetensors")
    path = convert(tmp_path, tmp_path / "a.gguf", "--quantize" if "q" in kind else "--dtype", kind)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, 2)
    assert len(stored) == len(weights)
    for name, weight in weights.items():
        tensor = stored[names.get_name(name, (".weight", ".bias"))]
        finer = kind == "q4_0" and name == "lm_head.weight"
        expected = "F32" if weight.dim() == 1 else "Q8_0" if finer else kind.upper()
        assert tensor.tensor_type.name == expected
        blocks = gguf.quantize(weight.numpy(), tensor.tensor_type)
        np.testing.assert_array_equal(tensor.data.view(np.uint8), blocks.view(np.uint8))


def test_settings_come_back(tmp_path: Path) -> None:
    save_model(tmp_path, "qwen2")
    edit_json(tmp_path / "config.json", rope_scaling={}, eos_token_id=10)
    settings = tmp_path / "generation_config.json"
    settings.write_text(json.dumps({"eos_token_id": [11, 257], "top_k": 20}))
    out = convert(tmp_path, tmp_path / "out.gguf")
    folder, file = (heddle.llm.load(path, "cpu") for path in (tmp_path, out))
    ids = random_ids(1, 70)
    assert relative_error(logits(file, ids), logits(folder, ids)) < 1e-4
    assert file.stop_ids == folder.stop_ids == [10, 11, 257]
    greedy = folder.generate([1], max_tokens=8, temperature=0).token_ids
    assert file.generate([1], max_tokens=8).token_ids == greedy

    edit_json(settings, eos_token_id=[11, 12])
    assert_one_line(run("convert", tmp_path, tmp_path / "no.gguf"), "more than three stop tokens")
    (tmp_path / "alone").mkdir()
    out.rename(tmp_path / "alone/out.gguf")
    assert_one_line(run("generate", tmp_path / "alone", "--prompt", "a"), "give the file itself")


def test_a_failure_names_its_cause_and_leaves_no_file(tmp_path: Path) -> None:
    save_model(tmp_path, "qwen3_moe")
    out = tmp_path / "out.gguf"
    assert_one_line(run("convert", tmp_path, "a.npz", "--quantize", "q4_0"), "ends in .gguf")
    assert_one_line(run("convert", tmp_path, out, "--exclude", "*"), "a whole model")
    weights = load_file(tmp_path / "model.safetensors")
    weights["model.layers.1.self_attn.v_proj.weight"][3, 5] = math.nan
    save_file(weights, tmp_path / "model.safetensors")
    result = run("convert", tmp_path, out, "--quantize", "q8_0")
    assert_one_line(result, "'blk.1.attn_v.weight': a value is infinite or NaN")
    edit_json(tmp_path / "config.json", norm_topk_prob=False)
    assert_one_line(run("convert", tmp_path, out), "norm_topk_prob")
    edit_json(tmp_path / "config.json", num_hidden_layers=3)
    assert_one_line(run("convert", tmp_path, out), "is missing")
    assert not list(tmp_path.glob("*.gguf*"))


@pytest.fixture(scope="module")
def smollm2_q4_k_m(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("smollm2")
    whole = convert(smollm2_folder(), folder / "bf16.gguf")
    llama_cpp("llama-quantize", whole, folder / "q4_k_m.gguf", "Q4_K_M")
    whole.unlink()
    return folder / "q4_k_m.gguf"


def test_perplexity_is_within_a_percent_of_llama_cpp(smollm2_q4_k_m: Path) -> None:
    kinds = {tensor.tensor_type.name for tensor in gguf.GGUFReader(smollm2_q4_k_m).tensors}
    assert kinds >= {"Q4_K", "Q6_K", "Q5_0", "Q8_0"}
    ours, theirs = perplexities(smollm2_q4_k_m, topics["execmodel"], 256, 2)
    assert ours == pytest.approx(theirs, rel=0.01)


def test_generate_uses_the_files_tokenizer_template_and_stop_token(smollm2_q4_k_m: Path) -> None:
    prompt = "What is the capital of France?"
    answer = generate(smollm2_q4_k_m, "--device", "cpu", prompt=prompt)
    tokenizer = AutoTokenizer.from_pretrained(smollm2_folder())
    messages = [{"role": "user", "content": prompt}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert answer["prompt_ids"] == expected
    assert "Paris" in answer["text"] and answer["finish_reason"] == "stop"
