"""Decoding one sequence, as the rate at which it reads weights against that of a plain copy."""

import tempfile

import torch
import transformers
from measure import Result, Sample, alternate, gpu, require_close, torch_gpu_seconds

import heddle

PROMPT_TOKENS = 128
NEW_TOKENS = 256
ROUNDS = 5


def llama3(
    layers: int, width: int, mlp: int, factor: float, tied: bool
) -> transformers.LlamaConfig:
    return transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=mlp,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=tied,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": factor,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    )


def copy_rate() -> float:
    """In GB/s, counting bytes read and written."""
    source = torch.randn(2**28, device="cuda")
    destination = torch.empty_like(source)
    return 2e-9 * source.nbytes / torch_gpu_seconds(lambda: destination.copy_(source), 20)


def decode_sample(device: heddle.Device, config: transformers.LlamaConfig) -> tuple[Sample, int]:
    """The rate in GB/s, and the bytes that a step reads."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        oracle = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    with tempfile.TemporaryDirectory() as folder:
        oracle.save_pretrained(folder)
        model = heddle.llm.load(folder, device=device)
    # A step reads one row of an untied embedding, and all of every other weight.
    weight_bytes = sum(parameter.nbytes for parameter in oracle.parameters())
    if not config.tie_word_embeddings:
        weight_bytes -= oracle.get_input_embeddings().weight.nbytes

    prompt = torch.randint(config.vocab_size, (1, PROMPT_TOKENS), device="cuda")
    with torch.no_grad():
        rounded = oracle(prompt).logits
        exact = oracle.float()(prompt).logits
    oracle_error = float((rounded - exact).norm() / exact.norm())
    require_close(torch.from_dlpack(model(heddle.from_dlpack(prompt))), exact, 2 * oracle_error)
    del oracle
    torch.cuda.empty_cache()

    def ours() -> float:
        result = model.generate(
            prompt[0].tolist(), max_tokens=NEW_TOKENS, temperature=0.8, ignore_eos=True
        )
        # The prefill gives the first token.
        return 1e-9 * weight_bytes * (len(result.token_ids) - 1) / result.decode_seconds

    return ours, weight_bytes


def decode(config: transformers.LlamaConfig) -> Result:
    device = gpu()
    ours, weight_bytes = decode_sample(device, config)
    figure = alternate(ours, copy_rate, rounds=ROUNDS)
    notes: dict[str, object] = {"tokens_per_second": figure.ours * 1e9 / weight_bytes}
    return Result("GB/s", device.description, {f"{PROMPT_TOKENS}+{NEW_TOKENS}": figure}, notes)


def config_1b() -> transformers.LlamaConfig:
    return llama3(layers=16, width=2048, mlp=8192, factor=32.0, tied=True)


def decode_1b() -> Result:
    return decode(config_1b())


def decode_8b() -> Result:
    return decode(llama3(layers=32, width=4096, mlp=14336, factor=8.0, tied=False))
