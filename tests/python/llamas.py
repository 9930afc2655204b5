"""Language models for tests, made or found by transformers, and comparisons with them."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import heddle

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Explain why the sky is blue.",
    "Write a Python function that reverses a linked list.",
    "Translate into French: the weather was lovely, so we walked to the café.",
    "What is 17 times 23? Show your steps.",
    "Tell me a story about a weaver 🧵 and her loom.",
]


SMALL = {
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
HYBRID = SMALL | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [4, 3, 1],
        "mrope_interleaved": True,
    },
}


def save_random(
    folder: Path, config: Any, shard_size: str = "1GB", kind: Any = AutoModelForCausalLM
) -> Any:
    """Saves a model in which every weight, norm and bias affects the logits."""
    torch.manual_seed(0)
    model = kind.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.normal_(1.0 if "norm" in name or "ln_" in name else 0.0, 0.2)
        if "A_log" in name:  # Some heads must remember for hundreds of tokens.
            parameter.copy_(torch.linspace(-6, 1, len(parameter)))
    model.save_pretrained(folder, max_shard_size=shard_size)
    return model


def save_llama(folder: Path, shard_size: str = "1GB", **settings: Any) -> LlamaForCausalLM:
    return save_random(folder, LlamaConfig(**(SMALL | settings)), shard_size)


def save_byte_tokenizer(folder: Path) -> Tokenizer:
    """A token for each byte, and "<s>", which it puts before a text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 256)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def edit_json(path: Path, **changes: Any) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def hub_folder(name: str) -> str:
    """Skips the test where the model is neither cached nor to be downloaded."""
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    for offline in (True, False):
        try:
            folder = snapshot_download(name, allow_patterns=files, local_files_only=offline)
        except Exception:  # The hub's client has many ways to say that it is offline.
            continue
        if Path(folder, "model.safetensors").exists():
            return folder
    pytest.skip(f"{name} cannot be had")


def smollm2_folder() -> str:
    return hub_folder(SMOLLM2)


def random_ids(*shape: int, vocabulary: int = 259, seed: int = 1) -> torch.Tensor:
    return torch.randint(vocabulary, shape, generator=torch.Generator().manual_seed(seed))


def logits(model: heddle.llm.Model, ids: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(model(heddle.from_numpy(ids.numpy())).to("cpu").numpy())


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    assert actual.shape == expected.shape
    return float((actual.float().cpu() - expected.cpu()).abs().max() / expected.abs().max())


def assert_decodes_as(rows: torch.Tensor, tokens: list[heddle.llm.Token]) -> None:
    """The tokens are the likeliest of those logits, and their 20 alternatives agree within 1e-4."""
    assert [token.id for token in tokens] == rows.argmax(-1).tolist()
    ids = torch.tensor([[one.id for one in token.alternatives] for token in tokens])
    ours = torch.tensor([[one.logprob for one in token.alternatives] for token in tokens])
    assert ids.size(1) == 20
    assert (ours - rows.log_softmax(-1).gather(1, ids)).abs().max() < 1e-4 * rows.abs().max()


def assert_as_close_as_transformers(
    model: heddle.llm.Model, oracle: Any, ids: torch.Tensor
) -> None:
    """`oracle` has the model's 16-bit dtype, and is left in f32."""
    theirs = oracle(ids.to(oracle.device)).logits
    exact = oracle.float()(ids.to(oracle.device)).logits
    our_error = relative_error(logits(model, ids), exact)
    their_error = relative_error(theirs, exact)
    print(f"error against f32: heddle {our_error:.3g}, transformers {their_error:.3g}")
    assert our_error <= 2 * their_error

    # Decoding has kernels of its own: each token must be the likeliest, give or take that error.
    prompt = ids[0].tolist()
    answer = model.generate(prompt, max_tokens=16, ignore_eos=True).token_ids
    rows = oracle(torch.tensor([prompt + answer[:-1]], device=oracle.device)).logits[0, -16:]
    shortfall = rows.amax(-1) - rows[range(16), answer]
    assert shortfall.max() <= 2 * their_error * exact.abs().max()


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
