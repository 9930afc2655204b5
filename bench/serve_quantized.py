"""Quantised models: 8B on a GPU against its twin in bf16, and SmolLM2 against llama.cpp."""

import functools
import json
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

import cpu_decode
import torch
from gpu_decode import NEW_TOKENS, PROMPT_TOKENS, ROUNDS
from measure import Figure, Result, alternate, decoding_rate, gpu, require_close
from random_llamas import llama3
from safetensors.torch import save_file

import heddle

CONFIG = llama3("8B")
# Each matrix of a layer, with GGUF's name for it and its shape.
MATRICES = {
    "self_attn.q_proj": ("attn_q", (4096, 4096)),
    "self_attn.k_proj": ("attn_k", (1024, 4096)),
    "self_attn.v_proj": ("attn_v", (1024, 4096)),
    "self_attn.o_proj": ("attn_output", (4096, 4096)),
    "mlp.gate_proj": ("ffn_gate", (14336, 4096)),
    "mlp.up_proj": ("ffn_up", (14336, 4096)),
    "mlp.down_proj": ("ffn_down", (4096, 14336)),
}
NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
TABLE = (CONFIG.vocab_size, CONFIG.hidden_size)
# GGUF's numbers for the types.
F32, Q4_K, Q6_K = 0, 12, 14
CPU_PROMPT_TOKENS = 512

Tensors = dict[str, torch.Tensor]


def save_folder(
    folder: Path, outer: Tensors, layer: Callable[[int], Tensors], **more: object
) -> None:
    """A shard for each layer, which has its matrices and norms of ones."""
    folder.mkdir()
    settings = CONFIG.to_dict() | {"rope_parameters": {"rope_theta": 500000.0}} | more
    (folder / "config.json").write_text(json.dumps(settings))
    ones = torch.ones(CONFIG.hidden_size, dtype=outer["lm_head.weight"].dtype)
    shards = [outer | {"model.norm.weight": ones}]
    for i in range(CONFIG.num_hidden_layers):
        tensors = layer(i) | {f"{name}.weight": ones.clone() for name in NORMS}
        shards.append({f"model.layers.{i}.{name}": x for name, x in tensors.items()})
    for i, shard in enumerate(shards):
        save_file(shard, folder / f"{i}.safetensors")
    files = {name: f"{i}.safetensors" for i, shard in enumerate(shards) for name in shard}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def write_awq(scratch: Path) -> Path:
    """All layers have the same random weights, each in memory of its own."""
    nibbles = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], device="cuda")
    stored, dense = {}, {}
    for name, (_, (n, k)) in MATRICES.items():
        codes = torch.randint(16, (k // 128, 128, n), device="cuda")
        zeros = torch.randint(7, 9, (k // 128, 1, n), device="cuda")
        scales = (torch.rand(zeros.shape, device="cuda") * 0.002 + 0.001).half()
        dense[f"{name}.weight"] = (
            ((codes - zeros) * scales).view(k, n).t().bfloat16().contiguous().cpu()
        )
        for part, columns in [("qweight", codes), ("qzeros", zeros)]:
            stored[f"{name}.{part}"] = (columns.view(-1, n // 8, 8) << nibbles).sum(2).int().cpu()
        stored[f"{name}.scales"] = scales.view(-1, n).cpu()
    outer = {
        f"{name}.weight": (torch.randn(TABLE, device="cuda") * 0.02).bfloat16().cpu()
        for name in ("model.embed_tokens", "lm_head")
    }
    save_folder(scratch / "twin", outer, lambda _: dense)
    settings = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}
    halves = {name: x.half() for name, x in outer.items()}
    save_folder(scratch / "awq", halves, lambda _: stored, quantization_config=settings)
    return scratch / "awq"


def random_blocks(kind: int, shape: tuple[int, ...]) -> torch.Tensor:
    """Weights whose mean is 0, and whose deviation is about 0.01."""
    if kind == F32:
        return torch.ones(shape).view(torch.uint8)
    size, first, scales = (144, 0, [4e-5, 3e-4]) if kind == Q4_K else (210, 208, [7e-6])
    blocks = torch.randint(256, (shape[0], shape[1] // 256, size), dtype=torch.uint8, device="cuda")
    blocks[..., first : first + 2 * len(scales)] = torch.tensor(scales).half().view(torch.uint8)
    return blocks.cpu()


def save_gguf(path: Path, tensors: dict[str, tuple[int, tuple[int, ...]]]) -> None:
    """Needs no package, and every tensor's size is a multiple of the alignment."""

    def text(string: str) -> bytes:
        return struct.pack("<Q", len(string)) + string.encode()

    numbers = {
        "block_count": CONFIG.num_hidden_layers,
        "context_length": CONFIG.max_position_embeddings,
        "embedding_length": CONFIG.hidden_size,
        "feed_forward_length": CONFIG.intermediate_size,
        "attention.head_count": CONFIG.num_attention_heads,
        "attention.head_count_kv": CONFIG.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": CONFIG.rms_norm_eps,
        "rope.freq_base": 500000.0,
    }
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(numbers) + 1)
    header += text("general.architecture") + struct.pack("<I", 8) + text("llama")
    for key, value in numbers.items():
        layout, number = ("<If", 6) if isinstance(value, float) else ("<II", 4)
        header += text(f"llama.{key}") + struct.pack(layout, number, value)
    blocks_of = functools.cache(lambda role, kind, shape: random_blocks(kind, shape))
    data, offset = [], 0
    for name, (kind, shape) in tensors.items():
        header += text(name) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset
        )
        data.append(blocks_of(name.split(".")[-2], kind, shape))
        offset += data[-1].nbytes
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % 32))
        for blocks in data:
            file.write(blocks.numpy().data)


def write_q4_k_m(scratch: Path) -> Path:
    """With the types that llama-quantize gives these tensors."""

    def kind(layer: int, name: str) -> int:
        finer = layer < 4 or layer >= 28 or (layer - 4) % 3 == 2
        return Q6_K if finer and name in ("attn_v", "ffn_down") else Q4_K

    vector = (F32, (CONFIG.hidden_size,))
    tensors: dict[str, tuple[int, tuple[int, ...]]] = {
        "token_embd.weight": (Q4_K, TABLE),
        "output.weight": (Q6_K, TABLE),
        "output_norm.weight": vector,
    }
    for i in range(CONFIG.num_hidden_layers):
        tensors |= {f"blk.{i}.{name}.weight": vector for name in NORMS.values()}
        tensors |= {
            f"blk.{i}.{name}.weight": (kind(i, name), shape) for name, shape in MATRICES.values()
        }
    save_gguf(scratch / "model.gguf", tensors)
    file = heddle.io.Checkpoint.open(scratch / "model.gguf")

    @functools.cache
    def decoded(name: str) -> torch.Tensor:
        weight = torch.from_dlpack(file.load(name)).bfloat16()
        if "attn_q" not in name and "attn_k" not in name:
            return weight
        return weight.unflatten(0, (-1, 64, 2)).transpose(1, 2).flatten(0, 2)

    def layer(i: int) -> Tensors:
        # Layers 0 and 4 have each of the weights that there are.
        return {
            f"{own}.weight": decoded(
                f"blk.{0 if kind(i, name) == kind(0, name) else 4}.{name}.weight"
            )
            for own, (name, _) in MATRICES.items()
        }

    outer = {
        "model.embed_tokens.weight": decoded("token_embd.weight"),
        "lm_head.weight": decoded("output.weight"),
    }
    save_folder(scratch / "twin", outer, layer)
    return scratch / "model.gguf"


def against_bf16(write: Callable[[Path], Path]) -> Result:
    device = gpu()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        models = [
            heddle.llm.load(path, device) for path in (write(Path(scratch)), Path(scratch, "twin"))
        ]
    prompt = torch.randint(CONFIG.vocab_size, (1, PROMPT_TOKENS), device="cuda")
    # A single token takes the kernels of decoding. The limit is for the twin's rounding to bf16.
    for ids in (prompt, prompt[:, :1]):
        ours, twin = (torch.from_dlpack(model(heddle.from_dlpack(ids))) for model in models)
        require_close(ours, twin, 0.05)
    samples = [decoding_rate(model, prompt[0].tolist(), NEW_TOKENS, 0.8) for model in models]
    figure = alternate(samples[0], samples[1], rounds=ROUNDS)
    return Result("tokens/s", device.description, {f"{PROMPT_TOKENS}+{NEW_TOKENS}": figure})


def int4() -> Result:
    return against_bf16(write_awq)


def gguf() -> Result:
    return against_bf16(write_q4_k_m)


def cpu_figures(file: Path, device: heddle.Device) -> dict[str, Figure]:
    """As llama-bench has them: a prompt, and new tokens from an empty context."""
    model = heddle.llm.load(file, device)
    cpu_decode.require_same_text(model, file)

    def prefill() -> float:
        prompt = torch.randint(model.vocabulary_size, (CPU_PROMPT_TOKENS,)).tolist()
        return (
            CPU_PROMPT_TOKENS / model.generate(prompt, max_tokens=1, temperature=0).prefill_seconds
        )

    figures = {}
    for name, ours, tokens in [
        ("prompt", prefill, (CPU_PROMPT_TOKENS, 0)),
        ("new", decoding_rate(model, [1], cpu_decode.NEW_TOKENS, 0), (0, cpu_decode.NEW_TOKENS)),
    ]:
        peers = [
            functools.partial(cpu_decode.peer_rate, file, flash, device.processors, tokens)
            for flash in (0, 1)
        ]
        best = max(peers, key=lambda peer: max(peer(), peer()))
        figures[f"{file.stem} {name}"] = alternate(ours, best, rounds=5)
    return figures


def cpu() -> Result:
    cpu_decode.require_peer()
    device = heddle.Device("cpu")
    figures: dict[str, Figure] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for kind in ("q8_0", "q4_0"):
            figures |= cpu_figures(cpu_decode.converted(Path(scratch), "--quantize", kind), device)
    return Result("tokens/s", device.description, figures, {"threads": device.processors})
