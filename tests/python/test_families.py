"""Each family of text models, against transformers."""

import json
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from llamas import (
    HYBRID,
    PROMPTS,
    SMALL,
    assert_as_close_as_transformers,
    assert_decodes_as,
    edit_json,
    hub_folder,
    logits,
    random_ids,
    relative_error,
    save_byte_tokenizer,
    save_random,
)
from safetensors.torch import load_file, save_file

import heddle

YARN = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 256,
}
WINDOW = {"use_sliding_window": True, "sliding_window": 40}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GPT2 = {
    "vocab_size": 259,
    "n_embd": 64,
    "n_layer": 2,
    "n_head": 4,
    "bos_token_id": None,
    "eos_token_id": None,
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama_yarn": ("llama", SMALL | {"rope_parameters": YARN}),
    "llama_yarn_tuned": (
        "llama",
        SMALL
        | {
            "rope_parameters": YARN
            | {
                "beta_fast": 8.0,
                "beta_slow": 2.0,
                "truncate": False,
                "mscale": 1.0,
                "mscale_all_dim": 0.5,
            }
        },
    ),
    "mistral": ("mistral", SMALL | {"sliding_window": 40}),
    "mistral_no_window": ("mistral", SMALL | {"sliding_window": None, "head_dim": 32}),
    "qwen2": ("qwen2", SMALL | {"tie_word_embeddings": True}),
    "qwen2_window": ("qwen2", SMALL | WINDOW | {"max_window_layers": 1}),
    "qwen3": ("qwen3", SMALL | {"head_dim": 32}),
    "qwen3_odd": (
        "qwen3",
        SMALL | {"head_dim": 10, "attention_bias": True, "rope_parameters": YARN},
    ),
    "qwen3_moe": ("qwen3_moe", SMALL | EXPERTS | {"norm_topk_prob": True}),
    "qwen3_moe_mixed": ("qwen3_moe", SMALL | EXPERTS | WINDOW | {"mlp_only_layers": [0]}),
    "qwen3_5": ("qwen3_5_text", HYBRID),
    "qwen3_5_odd": (
        "qwen3_5_text",
        HYBRID
        | {
            "linear_key_head_dim": 6,
            "linear_value_head_dim": 10,
            "linear_conv_kernel_dim": 2,
            "attention_bias": True,
            "tie_word_embeddings": True,
            "rope_parameters": YARN | {"partial_rotary_factor": 0.5},
        },
    ),
    "gpt2": ("gpt2", GPT2),
    "gpt2_scaled": (
        "gpt2",
        GPT2
        | {
            "scale_attn_by_inverse_layer_idx": True,
            "activation_function": "gelu",
            "n_inner": 96,
            "tie_word_embeddings": False,
        },
    ),
}


def save_family(folder: Path, name: str) -> Any:
    model_type, settings = FAMILIES[name]
    return save_random(folder, transformers.AutoConfig.for_model(model_type, **settings))


def assert_decoding_matches(model: heddle.llm.Model, oracle: Any, prompts: list[list[int]]) -> None:
    """The prompts run together, in chunks."""
    with heddle.llm.Engine(model, max_step_tokens=48) as engine:
        options = {"max_tokens": 12, "logprobs": 20, "ignore_eos": True}
        greedy = {"temperature": 0, "repetition_penalty": 1}
        requests = [engine.submit(prompt, **options, **greedy) for prompt in prompts]
        for prompt, request in zip(prompts, requests, strict=True):
            tokens = list(request)
            ids = torch.tensor([prompt + [token.id for token in tokens[:-1]]])
            assert_decodes_as(oracle(ids).logits[0, -12:], tokens)


@pytest.mark.parametrize("name", FAMILIES)
def test_prefill_and_cached_decoding_match(tmp_path: Path, device: str, name: str) -> None:
    oracle = save_family(tmp_path, name)
    model = heddle.llm.load(tmp_path, device=device)
    state = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    assert state == {name: tuple(tensor.shape) for name, tensor in oracle.state_dict().items()}
    ids = random_ids(3, 70)
    assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4
    assert_decoding_matches(model, oracle, [random_ids(n, seed=n).tolist() for n in (25, 1, 131)])


@pytest.mark.parametrize("name", ["mistral", "qwen2", "qwen3", "qwen3_5", "gpt2"])
def test_sixteen_bits(tmp_path: Path, device: str, name: str) -> None:
    save_family(tmp_path, name).bfloat16().save_pretrained(tmp_path)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    assert_as_close_as_transformers(
        heddle.llm.load(tmp_path, device=device), oracle, random_ids(2, 50)
    )


def test_experts_in_sixteen_bits(tmp_path: Path, device: str) -> None:
    # Every expert is chosen, as rounding may rightly change a close choice.
    settings = SMALL | EXPERTS | {"num_experts_per_tok": 6}
    save_random(tmp_path, transformers.Qwen3MoeConfig(**settings)).bfloat16().save_pretrained(
        tmp_path
    )
    oracle = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).requires_grad_(False)
    assert_as_close_as_transformers(
        heddle.llm.load(tmp_path, device=device), oracle, random_ids(2, 50)
    )


@pytest.mark.parametrize("name", ["openai-community/gpt2", "Qwen/Qwen2.5-0.5B-Instruct"])
def test_real_weights(device: str, name: str) -> None:
    folder = hub_folder(name)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    oracle.requires_grad_(False)
    model = heddle.llm.load(folder, device=device, dtype=heddle.float32)
    tokenizer = heddle.llm.Tokenizer.from_model(folder)
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS[2:]]
    assert prompts == transformers.AutoTokenizer.from_pretrained(folder)(PROMPTS[2:]).input_ids
    ids = torch.tensor(prompts[:1])
    assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4
    assert_decoding_matches(model, oracle, prompts)


def test_experts_stored_in_two_tensors(tmp_path: Path) -> None:
    oracle = save_family(tmp_path, "qwen3_moe")
    assert "model.layers.0.mlp.experts.5.up_proj.weight" in load_file(
        tmp_path / "model.safetensors"
    )
    save_file(oracle.state_dict(), tmp_path / "model.safetensors")
    ids = random_ids(1, 9)
    assert relative_error(logits(heddle.llm.load(tmp_path), ids), oracle(ids).logits) < 1e-4


def test_only_what_an_index_names_is_read(tmp_path: Path) -> None:
    oracle = save_random(tmp_path, transformers.Qwen2Config(**SMALL), shard_size="50KB")
    stray = {name: tensor * 0 for name, tensor in oracle.state_dict().items()}
    save_file(stray, tmp_path / "consolidated.safetensors")
    ids = random_ids(1, 9)
    assert relative_error(logits(heddle.llm.load(tmp_path), ids), oracle(ids).logits) < 1e-4


def test_yarn_lengthens_the_context(tmp_path: Path) -> None:
    save_family(tmp_path, "qwen2")
    older = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
    edit_json(tmp_path / "config.json", rope_scaling=older)
    assert heddle.llm.load(tmp_path).context_length == 4096


@pytest.mark.parametrize(
    ("name", "changes", "part"),
    [
        ("qwen3", {"layer_types": ["full_attention", "chunked"]}, "layer type 'chunked'"),
        ("qwen3", {"dual_chunk_attention_config": {}}, "dual_chunk_attention_config"),
        ("qwen2", {"architectures": ["Qwen2ForTokenClassification"]}, "Qwen2ForTokenClass"),
        ("qwen3_5", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3_5", {"model_type": "qwen3_5_moe_text"}, "qwen3_5_moe_text"),
        ("qwen3", {"is_causal": False}, "is_causal"),
        ("qwen3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("qwen2", {"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "auto_map"),
        ("mistral", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("gpt2", {"activation_function": "relu"}, "activation 'relu'"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("qwen3_moe", {"num_experts_per_tok": 7}, "7 of 6 experts"),
        ("qwen3_moe", {"num_experts": 7}, "mlp.gate.weight' has the shape|experts.6"),
    ],
)
def test_what_is_not_known_is_refused_by_name(
    tmp_path: Path, name: str, changes: dict[str, Any], part: str
) -> None:
    save_family(tmp_path, name)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises((ValueError, NotImplementedError), match=part):
        heddle.llm.load(tmp_path)


@pytest.mark.parametrize("listed", [True, False])
def test_the_tokenizers_end_of_turn_stops(tmp_path: Path, listed: bool) -> None:
    """Qwen3.5 has no generation_config.json, and its config.json names another token."""
    save_family(tmp_path, "qwen3_5")
    save_byte_tokenizer(tmp_path)
    (tmp_path / "generation_config.json").unlink()
    edit_json(tmp_path / "config.json", eos_token_id=7)
    added = {"added_tokens_decoder": {"256": {"content": "<s>"}}} if listed else {}
    token = "<s>" if listed else {"content": "<s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": token} | added))
    assert heddle.llm.load(tmp_path).stop_ids == [7, 256]


def test_generation_settings_that_heddle_lacks_are_refused(tmp_path: Path) -> None:
    oracle = save_family(tmp_path, "llama_yarn")
    edit_json(tmp_path / "config.json", rope_scaling={})
    neutral = {"top_k": -1, "num_beams": 1, "suppress_tokens": [], "typical_p": 1.0}
    edit_json(tmp_path / "generation_config.json", **neutral)
    ids = random_ids(1, 40)
    assert relative_error(logits(heddle.llm.load(tmp_path), ids), oracle(ids).logits) < 1e-4
    for name, value in {"num_beams": 4, "suppress_tokens": [3], "typical_p": 0.5}.items():
        edit_json(tmp_path / "generation_config.json", **(neutral | {name: value}))
        with pytest.raises(NotImplementedError, match=name):
            heddle.llm.load(tmp_path)
