"""NF4 weights and models, against bitsandbytes."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import pytest
import torch
import transformers
from llamas import (
    assert_as_close_as_transformers,
    edit_json,
    logits,
    random_ids,
    relative_error,
    save_byte_tokenizer,
    save_llama,
)
from oracle import ours, theirs, values
from safetensors.torch import load_file, save_file
from test_cli import generate
from test_families import save_family
from test_quantized_models import write_awq

import heddle
from heddle import QuantizedWeight

LEVELS = bnb.get_4bit_type("nf4", device="cpu")
HALVES = (LEVELS[:-1] + LEVELS[1:]) / 2


def unpacked(packed: torch.Tensor) -> torch.Tensor:
    return torch.stack([packed >> 4, packed & 15], -1).flatten()


def rounded(weight: torch.Tensor) -> torch.Tensor:
    if weight.size(1) % 32 != 0:
        return weight
    packed, state = bnb.quantize_4bit(weight.contiguous(), quant_type="nf4")
    return bnb.dequantize_4bit(packed, state).view(weight.shape)


def round_layers(oracle: Any) -> Any:
    """Gives a model the values of its weights in NF4."""
    for name, module in oracle.named_modules():
        if isinstance(module, torch.nn.Linear) and name != "lm_head":
            module.weight.copy_(rounded(module.weight))
        elif isinstance(module, transformers.Conv1D):
            module.weight.copy_(rounded(module.weight.t()).t())
        elif name.endswith(".experts"):
            for matrix in [*module.gate_up_proj, *module.down_proj]:
                matrix.copy_(rounded(matrix))
    return oracle


def save_by_bitsandbytes(source: Path, folder: Path, **settings: Any) -> Any:
    """Gives the source's model with the weights that bitsandbytes decodes."""
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", **settings
    )
    load = transformers.AutoModelForCausalLM.from_pretrained
    quantized = load(source, quantization_config=config, device_map="cpu")
    quantized.save_pretrained(folder)
    oracle = load(source).requires_grad_(False)
    for name, weight in quantized.named_parameters():
        if state := getattr(weight, "quant_state", None):
            decoded = bnb.dequantize_4bit(weight.data, state)
            oracle.get_parameter(name).copy_(decoded.t() if "transformer." in name else decoded)
    return oracle


@pytest.mark.parametrize(
    ("shape", "block", "dtype"),
    [
        ((40, 128), 64, "float32"),
        ((40, 96), 64, "bfloat16"),
        ((7, 32), 64, "float16"),
        ((6, 192), 256, "float32"),
    ],
)
def test_codes_and_layout(device: str, shape: tuple[int, int], block: int, dtype: str) -> None:
    x = values(*shape, dtype=dtype)
    packed, state = bnb.quantize_4bit(x, blocksize=block, quant_type="nf4")
    made = QuantizedWeight.quantize(ours(x, device), "nf4", block)
    read = QuantizedWeight.from_bitsandbytes(
        ours(packed, device), ours(state.absmax, device), shape, block
    )
    state.dtype = torch.float32
    for weight in (made, read):
        our_packed, our_absmax = map(theirs, weight.to_bitsandbytes(block))
        assert torch.equal(our_packed, packed) and torch.equal(our_absmax, state.absmax)
        assert torch.equal(theirs(weight.dequantize()), bnb.dequantize_4bit(packed, state))


def ties_and_zeros(sizes: torch.Tensor) -> torch.Tensor:
    """A block for each size, of the floats around the bounds between codes. The last is zeros."""
    near = torch.stack([(HALVES.view(torch.int32) + i).view(torch.float32) for i in range(-2, 2)])
    return torch.cat([near.flatten(), torch.ones(4)]) * torch.cat([sizes, torch.zeros(1)])[:, None]


def test_codes_equal_those_of_the_gpu_kernel(gpu: str) -> None:
    """Its approximate reciprocal is exact for powers of two, and near enough for any bf16."""
    sizes = 1 + torch.arange(128)[:, None, None] / 128
    weights = (sizes.flatten() * 2.0 ** -torch.arange(7)[:, None]).view(56, 16).minimum(sizes)
    blocks = torch.cat([weights, -weights, sizes.expand(-1, 56, 32)], 2)
    every_pair = blocks.view(-1, 64).bfloat16()
    for x in (ties_and_zeros(2.0 ** torch.arange(-9, 9)), every_pair):
        weight = QuantizedWeight.quantize(ours(x, gpu), "nf4", 64)
        expected = bnb.quantize_4bit(x.to(gpu), quant_type="nf4")[0].cpu()
        assert torch.equal(theirs(weight.to_bitsandbytes()[0]), expected)


def test_ties_and_zeros() -> None:
    x = ties_and_zeros(torch.cat([torch.ones(1), values(198).abs()]))
    weight = QuantizedWeight.quantize(ours(x, "cpu"), "nf4", 64)
    codes = unpacked(theirs(weight.to_bitsandbytes()[0])).view(x.shape)
    expected = unpacked(bnb.quantize_4bit(x, quant_type="nf4")[0]).view(x.shape)
    # bitsandbytes' GPU kernel has four bounds that are one float from those on the CPU.
    scaled = x * (1 / x[:, -1:])
    for i, bound in [(0, -0.84809643), (8, 0.120255254), (12, 0.5016634), (14, 0.8614784)]:
        between = scaled == max(HALVES[i], torch.tensor(bound))
        assert between.any()
        expected[between] = i + 1 if bound < HALVES[i] else i
    expected[-1] = 0  # It also gives zeros the code 0, where the CPU gives 7.
    assert torch.equal(codes, expected)
    assert not theirs(weight.dequantize())[-1].any()
    assert not torch.equal(torch.bucketize(x / x[:, -1:], HALVES), torch.bucketize(scaled, HALVES))


def test_bad_layouts() -> None:
    weight = QuantizedWeight.quantize(heddle.randn(4, 64), "nf4", 32)
    packed, absmax = weight.to_bitsandbytes(32)
    read = QuantizedWeight.from_bitsandbytes
    for message, call in [
        ("would need several scales", weight.to_bitsandbytes),
        ("must be nf4", QuantizedWeight.quantize(heddle.randn(4, 64), "int8", 64).to_bitsandbytes),
        ("need 128 u8 and 4 f32", lambda: read(packed, absmax, (4, 64))),
        ("multiple of 32", lambda: read(packed, absmax, (16, 16), 32)),
        ("multiple of 32", lambda: QuantizedWeight.quantize(heddle.randn(4, 48), "nf4", 64)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("name", ["qwen2", "qwen3_odd", "qwen3_moe", "qwen3_5", "gpt2_scaled"])
def test_logits_follow_the_rounded_weights(tmp_path: Path, device: str, name: str) -> None:
    oracle, ids = save_family(tmp_path, name), random_ids(2, 20)
    if name == "qwen3_moe":  # The second layer has its experts in two tensors, the first apart.
        stored = load_file(tmp_path / "model.safetensors")
        experts = "model.layers.1.mlp.experts"
        stored = {key: x.clone() for key, x in stored.items() if experts not in key}
        stored |= {key: x for key, x in oracle.state_dict().items() if experts in key}
        save_file(stored, tmp_path / "model.safetensors")
    model = heddle.llm.load(tmp_path, device, quantize="nf4")
    assert relative_error(logits(model, ids), round_layers(oracle)(ids).logits) < 1e-4
    dense = {key.split(".")[-2] for key, x in model.named_parameters() if x.ndim > 1}
    kept = {"embed_tokens", "wte", "wpe", "lm_head", "gate", "conv1d"}
    assert dense - kept == ({"o_proj"} if name == "qwen3_odd" else set())


def test_weights_take_the_dtype_before_they_are_rounded(tmp_path: Path, device: str) -> None:
    oracle = round_layers(save_llama(tmp_path).bfloat16())
    model = heddle.llm.load(tmp_path, device, heddle.bfloat16, "nf4")
    assert_as_close_as_transformers(model, oracle, random_ids(2, 20))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen2", {}),
        ("gpt2_scaled", {"bnb_4bit_quant_storage": "bfloat16"}),
        ("qwen3_odd", {"bnb_4bit_use_double_quant": True}),
    ],
)
def test_checkpoints_of_bitsandbytes(tmp_path: Path, name: str, settings: dict[str, Any]) -> None:
    save_family(tmp_path / "dense", name)
    oracle = save_by_bitsandbytes(tmp_path / "dense", tmp_path / "nf4", **settings)
    model, ids = heddle.llm.load(tmp_path / "nf4", "cpu"), random_ids(2, 20)
    assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4
    same = tmp_path / ("nf4" if "bnb_4bit_use_double_quant" in settings else "dense")
    state, other = model.state_dict(), heddle.llm.load(same, "cpu", quantize="nf4").state_dict()
    assert state.keys() == other.keys() and any(key.endswith(".codes") for key in state)
    assert all(torch.equal(theirs(state[key]), theirs(other[key])) for key in state)


def test_what_is_refused(tmp_path: Path) -> None:
    save_llama(tmp_path / "dense")
    write_awq(tmp_path / "awq", "llama", {}, [])
    for folder, format, message in [("dense", "int8", "not to int8"), ("awq", "nf4", "already")]:
        with pytest.raises(NotImplementedError, match=message):
            heddle.llm.load(tmp_path / folder, "cpu", quantize=format)
    save_by_bitsandbytes(tmp_path / "dense", tmp_path)
    stored = {key: x.clone() for key, x in load_file(tmp_path / "model.safetensors").items()}
    name = "model.layers.0.mlp.up_proj.weight"
    for part, value, message in [
        ("", stored[name][1:], "need 3072 of u8"),
        (".absmax", torch.ones(3), "need 96 of f32"),
        (".quant_map", -LEVELS, "only the levels of NF4"),
    ]:
        save_file(stored | {name + part: value}, tmp_path / "model.safetensors")
        with pytest.raises((ValueError, NotImplementedError), match=message):
            heddle.llm.load(tmp_path, "cpu")
    for flag, message in [("load_in_4bit", "format 'fp4'"), ("load_in_8bit", "format '8-bit'")]:
        edit_json(tmp_path / "config.json", quantization_config={flag: True})
        with pytest.raises(NotImplementedError, match=message):
            heddle.llm.load(tmp_path, "cpu")


def test_generate_and_the_engine_take_it(tmp_path: Path) -> None:
    oracle = round_layers(save_llama(tmp_path))
    save_byte_tokenizer(tmp_path)
    flags = ["--raw", "--max-tokens", "8", "--quantize", "nf4"]
    answer = generate(tmp_path, *flags)
    rows = oracle(torch.tensor([answer["prompt_ids"] + answer["token_ids"][:-1]])).logits
    assert answer["token_ids"] == rows[0, -8:].argmax(-1).tolist()
    with heddle.llm.Engine.load(tmp_path, "cpu", quantize="nf4") as engine:
        result = engine.submit(answer["prompt_ids"], max_tokens=8).result()
    assert result.token_ids == answer["token_ids"]


MEASURE = """
import re, sys, heddle
def status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
device = heddle.Device("cpu")
before = status("VmRSS")
model = heddle.llm.load(sys.argv[1], device, quantize="nf4")
device.stream().synchronize()
stats = device.memory_stats()
print(stats.allocated_bytes, stats.peak_allocated_bytes, status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_dense_model_is_never_in_memory(tmp_path: Path) -> None:
    save_llama(tmp_path, hidden_size=512, intermediate_size=1056, num_hidden_layers=16)
    dense = (tmp_path / "model.safetensors").stat().st_size
    planned = heddle.llm.plan_memory(tmp_path, "cpu", quantize="nf4").weight_bytes
    output = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path])
    held, peak, resident = map(int, output.split())
    print(f"{dense=} {planned=} {held=} {peak=} {resident=}")
    assert held == pytest.approx(planned, rel=0.05)
    assert peak < 1.25 * planned < dense / 4
    assert resident < dense / 2
