"""Language models, against transformers."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from llamas import (
    PROMPTS,
    assert_as_close_as_transformers,
    edit_json,
    greedy,
    logits,
    random_ids,
    relative_error,
    save_llama,
    smollm2_folder,
)
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import heddle

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "untied": {},
    "tied": {"tie_word_embeddings": True},
    "sharded": {"shard_size": "50KB"},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "llama3": {"rope_parameters": LLAMA3_ROPE},
    "linear": {"rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}},
    "odd": {
        "hidden_size": 54,
        "intermediate_size": 75,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "head_dim": 10,
    },
}


def assert_matches(folder: Path | str, oracle: Any, device: str) -> None:
    ids = random_ids(3, 70)
    model = heddle.llm.load(folder, device=device)
    assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4


@pytest.mark.parametrize("variant", VARIANTS)
def test_prefill_and_decoding_match(tmp_path: Path, device: str, variant: str) -> None:
    oracle = save_llama(tmp_path, **VARIANTS[variant])
    assert_matches(tmp_path, oracle, device)
    model = heddle.llm.load(tmp_path, device=device)
    assert list(model.state_dict()) == list(oracle.state_dict())
    assert [name for name, _ in model.named_parameters()] == list(dict(oracle.named_parameters()))
    # The first answer crosses into a new page, and the second prompt has two chunks.
    for length in (25, 531):
        prompt = random_ids(length).tolist()
        assert model.generate(prompt, max_tokens=16).token_ids == greedy(oracle, prompt, 16)


def test_rope_settings_in_their_older_form(tmp_path: Path, device: str) -> None:
    oracle = save_llama(tmp_path, rope_parameters=LLAMA3_ROPE)
    config = json.loads((tmp_path / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_matches(tmp_path, oracle, device)


@pytest.mark.parametrize("stored", ["same", "different", "only"])
def test_a_tied_model_with_a_stored_head(tmp_path: Path, device: str, stored: str) -> None:
    save_llama(tmp_path)
    edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    weights = load_file(tmp_path / "model.safetensors")
    if stored == "same":
        weights["model.embed_tokens.weight"] = weights["lm_head.weight"].clone()
    elif stored == "only":
        del weights["model.embed_tokens.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    oracle = AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    assert_matches(tmp_path, oracle, device)
    names = dict(heddle.llm.load(tmp_path, device=device).named_parameters())
    assert ("lm_head.weight" in names) == (stored == "different")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bits(tmp_path: Path, device: str, dtype: str) -> None:
    save_llama(tmp_path).to(getattr(torch, dtype)).save_pretrained(tmp_path)
    oracle = AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    model = heddle.llm.load(tmp_path, device=device)
    assert model.dtype == getattr(heddle, dtype)
    assert_as_close_as_transformers(model, oracle, random_ids(2, 50))


def test_the_shape_of_llama_1b_in_bf16(tmp_path: Path, device: str) -> None:
    if not device.startswith("cuda") or not torch.cuda.is_available():
        pytest.skip("it needs a GPU, and a PyTorch that can use it")
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
        rope_parameters=LLAMA3_ROPE | {"original_max_position_embeddings": 8192},
    )
    torch.manual_seed(0)
    with torch.device(device):
        oracle = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    oracle.eval().requires_grad_(False).save_pretrained(tmp_path)
    model = heddle.llm.load(tmp_path, device=device)
    (tmp_path / "model.safetensors").unlink()
    assert_as_close_as_transformers(model, oracle, random_ids(2, 150, vocabulary=128256))


def test_smollm2_logits(device: str) -> None:
    folder = smollm2_folder()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    oracle = AutoModelForCausalLM.from_pretrained(folder, dtype="float32").requires_grad_(False)
    model = heddle.llm.load(folder, device=device, dtype=heddle.float32)
    for prompt in PROMPTS:
        ids = torch.tensor([tokenizer.encode(prompt)])
        assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4


def test_sampling_follows_the_softmax(tmp_path: Path, device: str) -> None:
    oracle = save_llama(tmp_path, vocab_size=8)
    model = heddle.llm.load(tmp_path, device=device)
    draws = [
        model.generate([1, 2], max_tokens=1, temperature=2, seed=i).token_ids[0]
        for i in range(2000)
    ]
    expected = torch.softmax(oracle(torch.tensor([[1, 2]])).logits[0, -1] / 2, 0)
    # Four standard deviations of the most variable share.
    assert (torch.tensor(draws).bincount(minlength=8) / 2000 - expected).abs().max() < 0.045


def test_a_callback_sees_stops_and_raises(tmp_path: Path, device: str) -> None:
    save_llama(tmp_path)
    model = heddle.llm.load(tmp_path, device=device)
    seen: list[int] = []
    result = model.generate([1], max_tokens=5, on_token=seen.append)
    assert (result.token_ids, result.finish_reason) == (seen, "length")
    assert result.prefill_seconds > 0 and result.decode_seconds > 0
    result = model.generate([1], on_token=lambda _: False)
    assert (result.token_ids, result.finish_reason) == (seen[:1], "cancelled")
    with pytest.raises(ZeroDivisionError):
        model.generate([1], on_token=lambda token: token / 0 > 1)
    with pytest.raises(IndexError, match="259 is outside the vocabulary"):
        model.generate([259])
