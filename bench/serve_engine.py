"""The engine: decoding a batch, reading a prompt, and starting from nothing."""

import os
import random
import subprocess
import sys
import tempfile
import time
from typing import Any

import torch
from gpu_decode import copy_rate
from measure import PROGRAM, Result, alternate, gpu, relative_error, require_close
from random_llamas import llama3, make_oracle, saved, step_bytes
from torch.nn.attention import SDPBackend, sdpa_kernel

import heddle

FIRST_TOKEN_BY_TRANSFORMERS = """
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1]).to("cuda")
ids = tokenizer(sys.argv[2], return_tensors="pt").input_ids.to("cuda")
with torch.no_grad():
    print(tokenizer.decode(model(ids, logits_to_keep=1).logits[0, -1].argmax()), flush=True)
"""


def random_prompt(length: int) -> list[int]:
    """A new one each time, so that none is found in the cache."""
    return random.choices(range(128256), k=length)


def check_answers(engine: heddle.llm.Engine, prompts: list[list[int]], tokens: int) -> None:
    """The first two's log-probabilities are within twice transformers' own error against f32."""
    options: dict[str, Any] = {"max_tokens": tokens, "logprobs": 20, "ignore_eos": True}
    requests = [engine.submit(prompt, **options) for prompt in prompts]
    answers = [list(request) for request in requests][:2]
    ids = torch.tensor([p + [t.id for t in a[:-1]] for p, a in zip(prompts, answers, strict=False)])
    places = torch.tensor([[[one.id for one in t.alternatives] for t in a] for a in answers])
    ours = torch.tensor([[[one.logprob for one in t.alternatives] for t in a] for a in answers])

    def logprobs(oracle: Any) -> Any:
        logits = oracle(ids.cuda(), logits_to_keep=tokens).logits
        return logits.float().log_softmax(-1).cpu().gather(-1, places)

    oracle = make_oracle(llama3("8B"))
    rounded, exact = logprobs(oracle), logprobs(oracle.float())
    require_close(ours, exact, 2 * relative_error(rounded, exact))
    del oracle
    torch.cuda.empty_cache()


def batch() -> Result:
    sequences, length, steps = 64, 512, 64
    device, config = gpu(), llama3("8B")
    key_bytes = 4 * config.num_hidden_layers * 8 * 128
    moved = step_bytes(make_oracle(config, "meta")) + sequences * length * key_bytes
    with heddle.llm.Engine.load(saved("8B"), device=device) as engine:
        check_answers(engine, [random_prompt(length) for _ in range(sequences)], 32)

        def ours() -> float:
            # The last request's whole answer comes while all the others decode, around that length.
            prompts = [random_prompt(length - steps // 2) for _ in range(sequences)]
            options: dict[str, Any] = {"temperature": 0.8, "ignore_eos": True}
            others = [engine.submit(prompt, max_tokens=999, **options) for prompt in prompts[1:]]
            last = engine.submit(prompts[0], max_tokens=steps + 1, **options).result()
            for request in others:
                request.cancel()
            others[-1].result()
            device.stream().synchronize()  # A last step would slow the copy.
            return 1e-9 * moved * steps / last.decode_seconds

        figure = alternate(ours, copy_rate, rounds=5)
    notes: dict[str, object] = {"tokens_per_second": figure.ours * 1e9 / moved * sequences}
    return Result("GB/s", device.description, {f"{sequences}x{length}": figure}, notes)


def prefill() -> Result:
    length = 2048
    device = gpu()
    with heddle.llm.Engine.load(saved("8B"), device=device, cache_tokens=4 * length) as engine:
        check_answers(engine, [random_prompt(length) for _ in range(2)], 2)
        oracle = make_oracle(llama3("8B"))

        def ours() -> float:
            prompt = random_prompt(length)
            start = time.perf_counter()
            engine.submit(prompt, max_tokens=1).result()
            return length / (time.perf_counter() - start)

        def peer() -> float:
            prompt = torch.tensor([random_prompt(length)])
            start = time.perf_counter()
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), torch.inference_mode():
                oracle(prompt.cuda(), use_cache=True, logits_to_keep=1).logits.argmax().item()
            return length / (time.perf_counter() - start)

        figure = alternate(ours, peer, rounds=15)
    return Result("tokens/s", device.description, {str(length): figure})


def starts_a_minute(*command: object) -> float:
    """By the time to its first output, with Heddle's and the driver's kernel caches empty."""
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"HEDDLE_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache + "/driver"}
        start = time.perf_counter()
        words = [str(word) for word in command]
        with subprocess.Popen(words, stdout=subprocess.PIPE, env=settings) as child:
            assert child.stdout is not None
            child.stdout.read(1)
            seconds = time.perf_counter() - start
            child.stdout.read()
    if child.returncode != 0:
        raise AssertionError(f"{command[0]} failed")
    return 60 / seconds


def start() -> Result:
    device, folder = gpu(), saved("1B")
    prompt = "Tell me how a loom works, and what its heddles are for. " * 5
    flags = ["--raw", "--prompt", prompt, "--max-tokens", 1, "--device", device.name]
    figure = alternate(
        lambda: starts_a_minute(PROGRAM, "generate", folder, *flags),
        lambda: starts_a_minute(sys.executable, "-c", FIRST_TOKEN_BY_TRANSFORMERS, folder, prompt),
        rounds=3,
    )
    notes: dict[str, object] = {"seconds": 60 / figure.ours, "peer_seconds": 60 / figure.peer}
    return Result("starts/min", device.description, {"1B": figure}, notes)
