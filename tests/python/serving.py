"""Small chat models, and `heddle serve` in a process of its own."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import openai
import torch
from llamas import save_llama
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaForCausalLM
from transformers.convert_slow_tokenizer import bytes_to_unicode

PROGRAM = Path(os.environ.get("HEDDLE_PROGRAM", "build/bin/heddle")).resolve()
SPECIAL = ["<s>", "</s>", "<think>", "</think>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"]
BOS, EOS, THINK, END_THINK = range(256, 260)
VOCABULARY = 320
HELLO = [{"role": "user", "content": "Hello"}]
# An answer that outlasts any test.
ENDLESS = {"prompt": "a", "max_tokens": 10**6, "ignore_eos": True}


def save_chat_model(
    folder: Path, template: str, scripts: dict[str, list[str]] | None = None
) -> LlamaForCausalLM:
    """A byte's token has its value as its id. The tokenizer and the template both write BOS.

    With `scripts`, a prompt that ends in a key is answered by its pieces, each as one token.
    """
    letters = bytes_to_unicode()
    words = [bytes([byte]) for byte in range(256)] + [word.encode() for word in SPECIAL]
    chains = [[cue, *pieces, "</s>"] for cue, pieces in (scripts or {}).items()]
    words = list(dict.fromkeys(words + [word.encode() for chain in chains for word in chain]))
    words += [f" w{i}".encode() for i in range(len(words), VOCABULARY)]
    vocabulary = {"".join(letters[byte] for byte in word): i for i, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL + list(scripts or {}))
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    model = save_llama(
        folder, vocab_size=VOCABULARY, eos_token_id=EOS, max_position_embeddings=2**17
    )
    if scripts:
        steps = [[words.index(w.encode()) for w in pair] for c in chains for pair in pairwise(c)]
        follow(model, dict(steps))
        model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model


def follow(model: LlamaForCausalLM, steps: dict[int, int]) -> None:
    """Sets weights with which the last token alone decides the next."""
    for parameter in model.parameters():
        parameter.zero_()
    torch.nn.init.ones_(model.model.norm.weight)
    for axis, (token, following) in enumerate(steps.items()):
        model.model.embed_tokens.weight[token, axis] = 1
        model.lm_head.weight[following, axis] = 10


def allowed_tools(mode: str, *names: str) -> dict[str, Any]:
    """A `tool_choice`."""
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


class Served:
    def __init__(self, process: subprocess.Popen[str], key: str) -> None:
        self.process = process
        line = process.stdout.readline()
        assert line.startswith("Serving "), process.stderr.read()
        self.url = line.split()[-1]
        self.port = int(self.url.removesuffix("/v1").rsplit(":", 1)[1])
        self.client = openai.OpenAI(
            base_url=self.url,
            api_key=key,
            max_retries=0,
            timeout=120,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def chat(self, messages: Any = HELLO, **fields: Any) -> Any:
        return self.client.chat.completions.create(model="m", messages=messages, **fields)

    def complete(self, prompt: Any = "Hello", **fields: Any) -> Any:
        return self.client.completions.create(model="m", prompt=prompt, **fields)

    def streamed_chat(self, messages: Any = HELLO, **fields: Any) -> Any:
        """The completion that the client puts together from the events."""
        with self.client.chat.completions.stream(model="m", messages=messages, **fields) as stream:
            return stream.until_done().current_completion_snapshot

    def connect(self, data: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        connection.sendall(data)
        return connection

    def start(self, body: Any, route: str = "completions") -> socket.socket:
        """Sends a request, and leaves its response unread."""
        return self.connect(post(json.dumps(body).encode(), route=route))

    def exchange(self, data: bytes) -> tuple[int, bytes]:
        with self.connect(data) as connection:
            return read_response(connection)

    def get(self, path: str) -> tuple[int, bytes]:
        return self.exchange(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())

    def metrics(self) -> dict[str, float]:
        """By each sample's name without "heddle_", and then the values of its labels."""
        return {
            " ".join([sample.name.removeprefix("heddle_"), *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1].decode())
            for sample in family.samples
        }

    def wait_for(self, **expected: float) -> None:
        wait_until(lambda: self.metrics().items() >= expected.items())

    def wait_until_idle(self) -> None:
        self.wait_for(queue_length=0, sequences_running=0, sequences_waiting=0)
        metrics = self.metrics()
        assert metrics["cache_free_pages"] == metrics["cache_pages"] > 0


def post(body: bytes, *headers: str, route: str = "completions") -> bytes:
    """With a Content-Length, unless the headers have that or a Transfer-Encoding."""
    if not any(header.startswith(("Content-Length", "Transfer")) for header in headers):
        headers += (f"Content-Length: {len(body)}",)
    return (
        "\r\n".join([f"POST /v1/{route} HTTP/1.1", "Host: test", *headers, "", ""]).encode() + body
    )


def read_response(connection: socket.socket) -> tuple[int, bytes]:
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def events(body: bytes) -> list[Any]:
    *lines, done, end = body.decode().split("\n\n")
    assert (done, end) == ("data: [DONE]", "")
    return [json.loads(line.removeprefix("data: ")) for line in lines]


@contextlib.contextmanager
def serve(folder: Any, *flags: Any, warm_up: bool = False, **environment: str) -> Iterator[Served]:
    """Serves the model as "m" on a free port of loopback. It must end cleanly on SIGTERM."""
    command = [PROGRAM, "serve", folder, "--name", "m", "--port", 0, *flags]
    with subprocess.Popen(
        [*map(str, command), *([] if warm_up else ["--no-warm-up"])],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HEDDLE_API_KEY": ""} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            served = Served(process, environment.get("HEDDLE_API_KEY", "none"))
            with served.client:
                yield served
            process.terminate()
            assert process.wait(120) == 0
        finally:
            process.kill()
