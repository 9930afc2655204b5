"""Streaming clients of `heddle serve`, against the same requests made to the engine directly."""

import contextlib
import json
import random
import statistics
import string
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from http_clients import run_client
from measure import PROGRAM, Result, alternate, gpu
from random_llamas import saved

import heddle

Request = dict[str, Any]


@dataclass(frozen=True)
class Load:
    clients: int = 64
    processes: int = 8
    requests_each: int = 2
    prompt_tokens: tuple[int, int] = (64, 768)
    answer_tokens: tuple[int, int] = (64, 384)
    rounds: int = 3

    def requests(self, seed: int) -> list[list[Request]]:
        """Each client's. They are new in each round, so no prompt is found in the cache."""
        chance = random.Random(seed)

        def one() -> Request:
            text = "".join(
                chance.choices(string.ascii_letters, k=chance.randint(*self.prompt_tokens))
            )
            return {
                "messages": [{"role": "user", "content": text}],
                "max_tokens": chance.randint(*self.answer_tokens),
                "temperature": 0.8,
                "seed": chance.getrandbits(32),
                "ignore_eos": True,
            }

        return [[one() for _ in range(self.requests_each)] for _ in range(self.clients)]


@contextlib.contextmanager
def started(*command: object) -> Iterator[tuple[Any, Any]]:
    """The standard input and output of a process that ends with the block."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child.stdin, child.stdout
        finally:
            child.terminate()


def through_http(
    port: int, clients: list[list[Request]], processes: int
) -> tuple[float, list[Any]]:
    """The seconds that all took, and what each request did."""
    script = Path(__file__).with_name("http_clients.py")
    with contextlib.ExitStack() as stack:
        pipes = [stack.enter_context(started(sys.executable, script)) for _ in range(processes)]
        for i, (sink, source) in enumerate(pipes):
            print(json.dumps([port, clients[i::processes]]), file=sink, flush=True)
            source.readline()
        start = time.monotonic()
        for sink, _ in pipes:
            print(file=sink, flush=True)
        reports = [json.load(source) for _, source in pipes]
    seconds = max(report["end"] for report in reports) - start
    return seconds, [result for report in reports for result in report["results"]]


def directly(engine: Any, folder: Path, clients: list[list[Request]]) -> tuple[float, list[Any]]:
    """Prompts are encoded beforehand, and Python sees no token until its answer is whole."""
    chat = heddle.llm.ChatTemplate.from_model(folder)
    assert chat is not None

    def encode(request: Request) -> tuple[list[int], Request]:
        options = dict(request)
        return engine.tokenizer.encode(chat.render(options.pop("messages")), False), options

    def run(own: list[tuple[list[int], Request]]) -> list[Any]:
        return [engine.submit(ids, **options).result() for ids, options in own]

    encoded = [[encode(request) for request in own] for own in clients]
    with ThreadPoolExecutor(len(clients)) as pool:
        start = time.monotonic()
        results = [result for own in pool.map(run, encoded) for result in own]
        return time.monotonic() - start, results


def milliseconds(seconds: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"median": 1e3 * cuts[49], "p99": 1e3 * cuts[98]}


def compare(folder: Path, device: heddle.Device, load: Load) -> Result:
    # The two engines share the device, so neither may take most of it.
    cache_tokens = load.clients * (load.prompt_tokens[1] + load.answer_tokens[1] + 64)
    with contextlib.ExitStack() as stack:
        engine = heddle.llm.Engine.load(folder, device=device, cache_tokens=cache_tokens)
        stack.callback(engine.close)
        engine.warm_up()
        flags = ["--device", device.name, "--cache-tokens", cache_tokens, "--port", 0]
        _, output = stack.enter_context(started(PROGRAM, "serve", folder, *flags))
        port = int(output.readline().strip().removesuffix("/v1").rsplit(":", 1)[1])

        sample = load.requests(seed=-1)[0][:1]
        if run_client(port, sample)[0]["text"] != directly(engine, folder, [sample])[1][0].text:
            raise AssertionError("the server's answer is not the engine's")

        our_seeds, peer_seeds = count(2), count(2)
        rounds: list[list[Any]] = []

        def ours() -> float:
            seconds, results = through_http(port, load.requests(next(our_seeds)), load.processes)
            rounds.append(results)
            return float(sum(result["tokens"] for result in results) / seconds)

        def peer() -> float:
            seconds, results = directly(engine, folder, load.requests(next(peer_seeds)))
            return sum(len(result.token_ids) for result in results) / seconds

        figure = alternate(ours, peer, load.rounds)
    timed = [result for results in rounds[1:] for result in results]
    notes: dict[str, object] = {
        "first_token_ms": milliseconds([r["times"][0] - r["start"] for r in timed]),
        "between_tokens_ms": milliseconds([b - a for r in timed for a, b in pairwise(r["times"])]),
    }
    return Result("tokens/s", device.description, {f"{load.clients} clients": figure}, notes)


def http() -> Result:
    device = gpu()
    return compare(saved("8B"), device, Load())
