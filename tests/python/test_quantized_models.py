"""GGUF files and AWQ checkpoints, against transformers on the values that they stand for."""

import os
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
import torch
import transformers
from llamas import (
    SMALL,
    assert_as_close_as_transformers,
    edit_json,
    logits,
    random_ids,
    relative_error,
    save_random,
)
from quantized import kind_of, random_awq, random_blocks
from safetensors.torch import load_file, save_file
from test_families import YARN, assert_decoding_matches
from tokenizers.pre_tokenizers import ByteLevel

import heddle

WIDE = SMALL | {"hidden_size": 256, "intermediate_size": 96, "head_dim": 16, "rms_norm_eps": 1e-5}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
HYBRID = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# The architecture, transformers' settings, and the types that differ from the first.
FILES: dict[str, tuple[str, dict[str, Any], dict[str, str]]] = {
    "llama": (
        "llama",
        {"rope_parameters": LLAMA3, "tie_word_embeddings": True, "attention_bias": True},
        {"": "q4_k", "attn_v": "q6_k", "token_embd": "q6_k"},
    ),
    "mistral": ("llama", {"sliding_window": 40}, {"": "q8_0", "attn_k": "f16", "ffn_up": "q4_1"}),
    "qwen2": ("qwen2", {"rope_parameters": YARN, "head_dim": 64}, {"": "q8_0"}),
    "qwen3": ("qwen3", {}, {"": "q8_0", "attn_v": "q4_k"}),
    "qwen3_moe": ("qwen3moe", EXPERTS, {"": "q8_0", "ffn_gate_inp": "f32"}),
}


def random_oracle(folder: Path, model_type: str, settings: dict[str, Any]) -> Any:
    return save_random(folder, transformers.AutoConfig.for_model(model_type, **WIDE | settings))


def add_settings(writer: gguf.GGUFWriter, config: Any) -> None:
    rope = config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if config.model_type == "mistral":
        writer.add_sliding_window(config.sliding_window)
    if config.model_type == "qwen3_moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def named_weights(oracle: Any) -> dict[str, torch.Tensor]:
    """Views of the parameters, with the experts' gates apart."""
    weights = {}
    for name, weight in oracle.named_parameters():
        if name.endswith("gate_up_proj"):
            for part, half in zip(["gate", "up"], weight.chunk(2, 1), strict=True):
                weights[name.replace("gate_up", part) + ".weight"] = half
        else:
            weights[name + ".weight" * name.endswith("_proj")] = weight
    return weights


def write_gguf(folder: Path, name: str, change: Any = None, **options: Any) -> tuple[Path, Any]:
    """A file of random blocks, as the gguf package writes it, and its twin in transformers."""
    architecture, settings, types = FILES[name]
    oracle = random_oracle(folder, name, settings)
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture, **options)
    add_settings(writer, oracle.config)
    number = next(key for key, value in gguf.MODEL_ARCH_NAMES.items() if value == architecture)
    names = gguf.get_tensor_name_map(number, 2)
    for own, weight in named_weights(oracle).items():
        stored = str(names.get_name(own, (".weight", ".bias")))
        kind = types.get(stored.split(".")[-2], types[""]) if weight.dim() > 1 else "f32"
        if kind.endswith("k") and weight.size(-1) % 256:
            kind = "q5_0"
        if kind.startswith("q"):
            data, values = random_blocks(kind, weight.shape, zlib.crc32(own.encode()), 0.1)
        else:
            values = weight.half().float()
            data = values.numpy().astype(np.float16 if kind == "f16" else np.float32)
        if architecture == "llama" and ("q_proj" in own or "k_proj" in own):
            # In these files a head's rows are the pairs that RoPE turns, side by side.
            values = values.unflatten(0, (-1, 8, 2)).transpose(1, 2).flatten(0, 2)
        weight.copy_(values)
        writer.add_tensor(stored, data, raw_dtype=kind_of(kind))
    if oracle.config.rope_parameters["rope_type"] == "llama3":
        plain = LLAMA3["rope_theta"] ** -(torch.arange(8) / 8)
        writer.add_tensor("rope_freqs.weight", (plain / oracle.model.rotary_emb.inv_freq).numpy())
    return finish(writer, folder, change), oracle


def finish(writer: gguf.GGUFWriter, folder: Path, change: Any) -> Path:
    if change:
        change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return min(folder.glob("*.gguf"))


def write_awq(folder: Path, model_type: str, settings: dict[str, Any], dense: list[str]) -> Any:
    random_oracle(folder, model_type, settings).half().save_pretrained(folder)
    twin = load_file(folder / "model.safetensors")
    stored = dict(twin)
    for name, weight in list(twin.items()):
        if name.endswith("_proj.weight") and not any(part in name for part in dense):
            parts, twin[name] = random_awq(weight.shape, 32, zlib.crc32(name.encode()), 0.1)
            del stored[name]
            stored |= {name.removesuffix("weight") + key: part for key, part in parts.items()}
    save_file({name: x.contiguous() for name, x in twin.items()}, folder / "model.safetensors")
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    # The weights are mapped from the file that is about to change.
    (folder / "model.safetensors").unlink()
    save_file(stored, folder / "model.safetensors")
    awq = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
    edit_json(folder / "config.json", quantization_config=awq | {"modules_to_not_convert": dense})
    return oracle.requires_grad_(False)


def assert_matches_twin(path: Path, oracle: Any, device: str) -> None:
    model = heddle.llm.load(path, device=device, dtype=heddle.float32)
    ids = random_ids(2, 70)
    assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4
    assert_decoding_matches(model, oracle, [random_ids(25).tolist()])


@pytest.mark.parametrize("name", FILES)
def test_gguf_logits_match_the_twin(tmp_path: Path, device: str, name: str) -> None:
    assert_matches_twin(*write_gguf(tmp_path, name), device)


@pytest.mark.parametrize(
    ("model_type", "settings", "dense"),
    [
        ("llama", {}, ["0.self_attn.k_proj"]),
        ("qwen2", {}, []),
        ("qwen3_moe", EXPERTS, ["mlp.gate."]),
    ],
    ids=["llama", "qwen2", "qwen3_moe"],
)
def test_awq_logits_match_the_twin(
    tmp_path: Path, device: str, model_type: str, settings: Any, dense: list[str]
) -> None:
    assert_matches_twin(tmp_path, write_awq(tmp_path, model_type, settings, dense), device)


@pytest.mark.parametrize(("dtype", "tokens"), [("bfloat16", 1), ("bfloat16", 5), ("float32", 1)])
def test_quantized_experts_by_the_schedules_of_a_gpu(
    tmp_path: Path, dtype: str, tokens: int
) -> None:
    # Every expert is chosen, as rounding may rightly change a close choice.
    settings = EXPERTS | {"num_experts_per_tok": 4, "hidden_size": 64, "num_hidden_layers": 1}
    oracle = write_awq(tmp_path, "qwen3_moe", settings, [])
    ids = random_ids(1, tokens)
    exact = oracle(ids).logits
    allowed = max(2 * relative_error(oracle.to(getattr(torch, dtype))(ids).logits, exact), 1e-4)
    model = heddle.llm.load(tmp_path, "check", getattr(heddle, dtype))
    assert relative_error(logits(model, ids), exact) < allowed


def write_hybrid_gguf(folder: Path, change: Any = None) -> tuple[Path, Any]:
    """Qwen3.5, whose files have each key head's first value head, then each one's second."""
    oracle = random_oracle(folder, "qwen3_5_text", HYBRID)
    writer = gguf.GGUFWriter(folder / "model.gguf", "qwen35")
    add_settings(writer, oracle.config)
    writer.add_rope_dimension_count(8)
    writer.add_rope_dimension_sections([2, 1, 1, 0])
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_state_size(32)
    writer.add_ssm_group_count(2)
    writer.add_ssm_time_step_rank(8)
    writer.add_ssm_inner_size(256)
    writer.add_full_attention_interval(2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, 2)
    for own, weight in oracle.named_parameters():
        stored = str(names.get_name(own.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias")))
        kind = "f32" if weight.dim() != 2 else "q4_k" if weight.size(1) == 256 else "q8_0"
        if kind == "f32":
            values = data = weight.squeeze().clone()
            if "A_log" in own:
                data = -values.exp()
            elif own.endswith("norm.weight") and "linear_attn" not in own:
                data = values + 1
            data = data.numpy()
        else:
            data, values = random_blocks(kind, weight.shape, zlib.crc32(own.encode()), 0.1)
        if "linear_attn" in own and "norm" not in own:
            axis, keyed = int("out_proj" in own), 128 * ("qkv" in own or "conv1d" in own)
            kept, heads = values.movedim(axis, 0).tensor_split([keyed])
            heads = heads.unflatten(0, (4, 2, -1)).transpose(0, 1).flatten(0, 2)
            values = torch.cat([kept, heads]).movedim(0, axis)
        weight.copy_(values.view_as(weight))
        writer.add_tensor(
            stored.replace("ffn_norm", "post_attention_norm"), data, raw_dtype=kind_of(kind)
        )
    return finish(writer, folder, change), oracle


def merge_inputs_and_add_a_guessing_layer(writer: gguf.GGUFWriter) -> None:
    for parts, merged, kind in [
        (["attn_qkv", "attn_gate"], "attn_qkv_gate", "q4_k"),
        (["ssm_beta", "ssm_alpha"], "ssm_beta_alpha", "q4_k"),
    ]:
        blocks = [writer.tensors[0].pop(f"blk.0.{part}.weight").tensor for part in parts]
        writer.add_tensor(f"blk.0.{merged}.weight", np.concatenate(blocks), raw_dtype=kind_of(kind))
    replace_key("qwen35.block_count", 3)(writer)
    writer.add_nextn_predict_layers(1)
    replace_tensor("blk.2.nextn.enorm.weight", (256,))(writer)


@pytest.mark.parametrize("change", [None, merge_inputs_and_add_a_guessing_layer])
def test_hybrid_gguf_logits_match_the_twin(tmp_path: Path, device: str, change: Any) -> None:
    assert_matches_twin(*write_hybrid_gguf(tmp_path, change), device)


def test_gguf_in_sixteen_bits(tmp_path: Path, device: str) -> None:
    path, oracle = write_gguf(tmp_path, "qwen2")
    model = heddle.llm.load(path, device=device)
    assert model.dtype == heddle.bfloat16
    frequencies = oracle.model.rotary_emb.inv_freq
    oracle.bfloat16().model.rotary_emb.inv_freq = frequencies
    assert_as_close_as_transformers(model, oracle, random_ids(2, 50))


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_weights_stay_quantized_and_are_never_dense(tmp_path: Path, name: str) -> None:
    path, oracle = write_gguf(tmp_path, name)
    device = heddle.Device("cpu")
    planned = heddle.llm.plan_memory(path, device, heddle.float32).weight_bytes
    assert 0.9 < planned / path.stat().st_size < 1.25
    device.stream().synchronize()
    before = device.memory_stats().allocated_bytes
    device.reset_peak()
    model = heddle.llm.load(path, device=device, dtype=heddle.float32)
    device.stream().synchronize()
    stats = device.memory_stats()
    assert stats.allocated_bytes - before == pytest.approx(planned, rel=0.1)
    assert stats.peak_allocated_bytes - before < 1.5 * planned < 2 * oracle.num_parameters()
    assert "model.embed_tokens.codes" in model.state_dict()


def test_a_model_in_several_files(tmp_path: Path) -> None:
    first, oracle = write_gguf(tmp_path, "qwen2", split_max_tensors=10)
    assert first.name == "model-00001-of-00003.gguf"
    assert_matches_twin(first, oracle, "cpu")
    second = tmp_path / "model-00002-of-00003.gguf"
    with pytest.raises(ValueError, match="part 2 of a model; give the first"):
        heddle.llm.load(second)
    second.unlink()
    with pytest.raises(OSError, match=second.name):
        heddle.llm.load(first)


def test_stop_tokens_and_sampling_come_from_the_file(tmp_path: Path) -> None:
    def add(writer: gguf.GGUFWriter) -> None:
        writer.add_token_list(["a", "</s>", "<|eom_id|>", "b", "c"])
        writer.add_token_types([1, 1, 3, 3, 3])
        writer.add_eos_token_id(3)
        writer.add_eot_token_id(4)
        writer.add_sampling_temp(0.5)

    model = heddle.llm.load(write_gguf(tmp_path, "qwen2", add)[0], device="cpu")
    forced = [model.generate([1], max_tokens=2, logit_bias={i: 100}) for i in range(5)]
    assert [answer.finish_reason for answer in forced] == 2 * ["length"] + 3 * ["stop"]
    answers = [model.generate([1], max_tokens=8, seed=1, temperature=t) for t in (None, 0.5, 0)]
    assert answers[0].token_ids == answers[1].token_ids != answers[2].token_ids


def test_top_k_alone_turns_sampling_on(tmp_path: Path) -> None:
    path, _ = write_gguf(tmp_path, "qwen2", lambda writer: writer.add_sampling_top_k(20))
    model = heddle.llm.load(path, device="cpu")
    answers = [model.generate([1], max_tokens=8, seed=1, temperature=t) for t in (None, 1, 0)]
    assert answers[0].token_ids == answers[1].token_ids != answers[2].token_ids


@pytest.mark.parametrize(
    ("start", "adds_bos"), [("", True), ("{{ bos_token }}", True), ("", False)]
)
def test_a_chat_has_its_bos_and_an_unmarked_end(tmp_path: Path, start: str, adds_bos: bool) -> None:
    def add(writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("llama-bpe")
        writer.add_token_list([*sorted(ByteLevel.alphabet()), "th", "<s>", "<|im_end|>"])
        writer.add_token_types([1] * 257 + [3, 1])
        writer.add_token_merges(["t h"])
        writer.add_bos_token_id(257)
        writer.add_add_bos_token(adds_bos)
        writer.add_chat_template(start + "{{ messages[0].content }}<|im_end|>")

    path, _ = write_gguf(tmp_path, "qwen2", add)
    text = heddle.llm.ChatTemplate.from_model(path).render([{"role": "user", "content": "th"}])
    with heddle.llm.Engine.load(path, device="cpu") as engine:
        ids = engine.tokenizer.encode(text, add_special_tokens=False)
        assert ids == [257] * adds_bos + [256, 258]
        assert engine.submit(ids, logit_bias={258: 100}).result().token_ids == [258]


def replace_key(key: str, value: Any) -> Any:
    def change(writer: gguf.GGUFWriter) -> None:
        writer.kv_data[0].pop(key, None)
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    return change


def replace_tensor(name: str, shape: tuple[int, ...] | None, kind: str = "f32") -> Any:
    def change(writer: gguf.GGUFWriter) -> None:
        writer.tensors[0].pop(name, None)
        if shape:
            data = np.ones(shape, np.float32 if kind == "f32" else np.uint8)
            writer.add_tensor(name, data, raw_dtype=kind_of(kind))

    return change


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (replace_key("general.architecture", "gemma3"), NotImplementedError, "'gemma3'"),
        (replace_key("general.type", "adapter"), NotImplementedError, "'adapter'"),
        (replace_key("general.sampling.mirostat", 2), NotImplementedError, "sampling.mirostat"),
        (replace_key("llama.logit_scale", 2.0), NotImplementedError, "'llama.logit_scale'"),
        (replace_key("llama.expert_count", 8), NotImplementedError, "llama.expert_count '8'"),
        (replace_key("llama.rope.dimension_count", 8), NotImplementedError, "dimension_count '8'"),
        (replace_key("llama.rope.scaling.type", "longrope"), NotImplementedError, "'longrope'"),
        (replace_key("llama.attention.causal", False), NotImplementedError, "attention.causal"),
        (replace_key("llama.block_count", [1, 2]), ValueError, "block_count must be a whole"),
        (replace_key("llama.block_count", 1), ValueError, "'blk.1.attn_norm.weight' has no place"),
        (replace_tensor("blk.0.attn_q.weight", (64, 84), "q2_k"), NotImplementedError, "Q2_K"),
        (replace_tensor("blk.0.attn_q.weight", (63, 256)), ValueError, "attn_q.weight' has the sh"),
        (replace_tensor("blk.0.attn_sinks.weight", (4,)), NotImplementedError, "attn_sinks"),
        (replace_tensor("blk.1.ffn_up.weight", None), ValueError, "up_proj.weight' is missing"),
        (replace_tensor("rope_freqs.weight", (4,)), ValueError, "rope_freqs.weight has the shape"),
    ],
)
def test_what_a_gguf_file_cannot_have(
    tmp_path: Path, change: Any, error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=f"model.gguf: .*{message}"):
        heddle.llm.load(write_gguf(tmp_path, "llama", change)[0], device="cpu")


def test_other_quantizations_are_refused_by_name(tmp_path: Path) -> None:
    write_awq(tmp_path, "llama", {}, [])
    for settings, message in [
        ({"quant_method": "gptq"}, "quantization 'gptq'"),
        ({"version": "gemv"}, "AWQ version 'gemv'"),
        ({"bits": 8}, "bits '8'"),
        ({"zero_point": False}, "zero_point"),
        ({"group_size": 16}, "group_size '16'"),
    ]:
        edit_json(tmp_path / "config.json", quantization_config={"quant_method": "awq"} | settings)
        with pytest.raises(NotImplementedError, match=message):
            heddle.llm.load(tmp_path, device="cpu")
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "awq"})
    with pytest.raises(ValueError, match="do not have the group_size"):
        heddle.llm.load(tmp_path, device="cpu")


def test_a_damaged_header_loads_or_is_refused(tmp_path: Path) -> None:
    path, _ = write_hybrid_gguf(tmp_path)
    whole = path.read_bytes()
    end = gguf.GGUFReader(path).data_offset
    generator = np.random.default_rng(0)
    refused = 0
    with path.open("r+b", buffering=0) as file:
        for place in generator.integers(4, end, 400).tolist():
            os.pwrite(file.fileno(), bytes([generator.choice([0, 1, 3, 64, 255])]), place)
            try:
                heddle.llm.load(path, "cpu")
            except (ValueError, NotImplementedError):
                refused += 1
            os.pwrite(file.fileno(), whole[place : place + 1], place)
    assert 200 < refused < 400
