"""`heddle convert --adapter`, against PEFT's own merge."""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
from adapters import save_peft
from llamas import logits, random_ids, relative_error
from test_cli import assert_one_line, generate, run
from test_families import save_family
from test_gguf_convert import convert, save_model
from test_nf4 import round_layers, save_by_bitsandbytes
from test_saving import contents, reload
from transformers import AutoModelForCausalLM, AutoTokenizer
from tuning import CHAT, END, save_base

import heddle

IDS = random_ids(2, 30)


def merge(base: Path, adapter: Path, out: Path, *flags: str) -> Any:
    return reload(convert(base, out, "--adapter", str(adapter), *flags))


@pytest.mark.parametrize("name", ["qwen2", "qwen3_moe", "qwen3_5", "gpt2"])
def test_each_family_merges_as_in_peft(tmp_path: Path, name: str) -> None:
    base = save_family(tmp_path / "base", name)
    targets = ["q_proj", "o_proj"] if name == "qwen3_moe" else "all-linear"
    oracle = save_peft(base, tmp_path / "adapter", target_modules=targets, use_rslora=True)
    merged = merge(tmp_path / "base", tmp_path / "adapter", tmp_path / "out")
    assert relative_error(base(IDS).logits, oracle(IDS).logits) > 1e-2
    torch.testing.assert_close(merged.state_dict(), oracle.merge_and_unload().state_dict())


def test_an_adapted_output_layer_leaves_the_embeddings_it_was_tied_to(tmp_path: Path) -> None:
    base = reload(save_base(tmp_path / "base", tie_word_embeddings=True))
    oracle = save_peft(base, tmp_path / "adapter", target_modules=["lm_head"])
    merged = merge(tmp_path / "base", tmp_path / "adapter", tmp_path / "out")
    assert relative_error(merged(IDS).logits, oracle(IDS).logits) < 1e-4


@pytest.mark.parametrize("is_stored_so", [False, True], ids=["on_request", "checkpoint"])
def test_a_four_bit_base_gives_sixteen_bit_weights(tmp_path: Path, is_stored_so: bool) -> None:
    folder = save_base(tmp_path / "base")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [END, 7]}))
    dense = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    dense.save_pretrained(folder)
    if is_stored_so:
        save_by_bitsandbytes(folder, tmp_path / "nf4")
        (folder / "model.safetensors").unlink()
        shutil.copytree(tmp_path / "nf4", folder, dirs_exist_ok=True)
    decoded = round_layers(dense.float().requires_grad_(False))
    exact = save_peft(decoded, tmp_path / "adapter").merge_and_unload()
    flags = [] if is_stored_so else ["--base-quantize", "nf4"]
    merged = merge(folder, tmp_path / "adapter", tmp_path / "out", *flags)

    assert merged.dtype == torch.bfloat16
    assert not hasattr(merged.config, "quantization_config")
    # Half a step of bf16, which is one rounding.
    torch.testing.assert_close(
        merged.float().state_dict(), exact.state_dict(), rtol=2**-8, atol=1e-6
    )
    assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == CHAT
    assert merged.generation_config.eos_token_id == [END, 7]
    assert {END, 7} <= set(heddle.llm.load(tmp_path / "out", "cpu").stop_ids)


def test_merging_into_a_gguf_file(tmp_path: Path) -> None:
    oracle = save_peft(save_model(tmp_path, "llama"), tmp_path / "adapter")
    path = convert(tmp_path, tmp_path / "out.gguf", "--adapter", str(tmp_path / "adapter"))
    assert relative_error(logits(heddle.llm.load(path, "cpu"), IDS), oracle(IDS).logits) < 1e-4
    flags = ["--max-tokens", 6, "--temperature", 0]
    apart = generate(tmp_path, "--adapter", tmp_path / "adapter", *flags)
    assert generate(path, *flags)["token_ids"] == apart["token_ids"]


def test_mistakes_write_nothing(tmp_path: Path) -> None:
    base, adapter, out = save_base(tmp_path / "base"), tmp_path / "adapter", tmp_path / "out"
    save_peft(reload(base), adapter)
    other = save_base(tmp_path / "other")
    before = contents(base), contents(adapter), contents(other)
    for words, cause in [
        ([base, "--adapter", adapter], "would replace its base"),
        ([adapter, "--adapter", adapter], "holds an adapter"),
        ([other, "--adapter", adapter], "holds a model already"),
        ([out, "--adapter", tmp_path / "absent"], "there is no folder"),
        ([tmp_path / "out.safetensors", "--adapter", adapter], "a model's folder or a GGUF file"),
        ([out, "--adapter", adapter, "--quantize", "q8_0"], "ends in .gguf"),
        ([out, "--adapter", adapter, "--exclude", "lm_head*"], "do not apply"),
        ([out, "--base-quantize", "nf4"], "requires --adapter"),
    ]:
        assert_one_line(run("convert", base, *words), cause)
    assert (contents(base), contents(adapter), contents(other)) == before
    assert set(tmp_path.iterdir()) == {base, adapter, other}
