"""Llama checkpoints for tests, made or found by transformers."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import LlamaConfig, LlamaForCausalLM

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Explain why the sky is blue.",
    "Write a Python function that reverses a linked list.",
    "Translate into French: the weather was lovely, so we walked to the café.",
    "What is 17 times 23? Show your steps.",
    "Tell me a story about a weaver 🧵 and her loom.",
]


def save_llama(folder: Path, shard_size: str = "1GB", **settings: Any) -> LlamaForCausalLM:
    """Saves a small Llama in which every weight, norm and bias affects the logits."""
    small = {
        "vocab_size": 259,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**(small | settings))).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.normal_(1.0 if "norm" in name else 0.0, 0.2)
    model.save_pretrained(folder, max_shard_size=shard_size)
    return model


def edit_json(path: Path, **changes: Any) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def smollm2_folder() -> str:
    """Skips the test where the model is neither cached nor to be downloaded."""
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    for offline in (True, False):
        try:
            folder = snapshot_download(SMOLLM2, allow_patterns=files, local_files_only=offline)
        except Exception:  # The hub's client has many ways to say that it is offline.
            continue
        if Path(folder, "model.safetensors").exists():
            return folder
    pytest.skip(f"{SMOLLM2} cannot be had")


def greedy(model: Any, prompt: list[int], count: int) -> list[int]:
    """The model's likeliest `count` tokens, past any stop token."""
    tokens: list[int] = []
    ids, cache = prompt, None
    with torch.no_grad():
        for _ in range(count):
            output = model(torch.tensor([ids]), past_key_values=cache, use_cache=True)
            ids, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
            tokens += ids
    return tokens
