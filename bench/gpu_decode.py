"""Decoding one sequence, as the rate at which it reads weights against that of a plain copy."""

import torch
from measure import (
    Result,
    Sample,
    alternate,
    decoding_rate,
    gpu,
    relative_error,
    require_close,
    torch_gpu_seconds,
)
from random_llamas import llama3, make_oracle, saved, step_bytes

import heddle

PROMPT_TOKENS = 128
NEW_TOKENS = 256
ROUNDS = 5


def copy_rate() -> float:
    """In GB/s, counting bytes read and written."""
    source = torch.randn(2**28, device="cuda")
    destination = torch.empty_like(source)
    return 2e-9 * source.nbytes / torch_gpu_seconds(lambda: destination.copy_(source), 20)


def decode_sample(device: heddle.Device, size: str) -> tuple[Sample, int]:
    """The rate in GB/s, and the bytes that a step reads."""
    config = llama3(size)
    model = heddle.llm.load(saved(size), device=device)
    oracle = make_oracle(config)
    weight_bytes = step_bytes(oracle)

    prompt = torch.randint(config.vocab_size, (1, PROMPT_TOKENS), device="cuda")
    with torch.no_grad():
        rounded = oracle(prompt).logits
        exact = oracle.float()(prompt).logits
    oracle_error = relative_error(rounded, exact)
    require_close(torch.from_dlpack(model(heddle.from_dlpack(prompt))), exact, 2 * oracle_error)
    del oracle
    torch.cuda.empty_cache()

    # With the prefill's token, the answer has NEW_TOKENS.
    rate = decoding_rate(model, prompt[0].tolist(), NEW_TOKENS - 1, 0.8)
    return lambda: 1e-9 * weight_bytes * rate(), weight_bytes


def decode(size: str) -> Result:
    device = gpu()
    ours, weight_bytes = decode_sample(device, size)
    figure = alternate(ours, copy_rate, rounds=ROUNDS)
    notes: dict[str, object] = {"tokens_per_second": figure.ours * 1e9 / weight_bytes}
    return Result("GB/s", device.description, {f"{PROMPT_TOKENS}+{NEW_TOKENS}": figure}, notes)
