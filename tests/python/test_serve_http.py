"""The server's limits, and clients that are slow, wrong or gone."""

import contextlib
import gzip
import json
import random
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import openai
import pytest
from serving import (
    ENDLESS,
    HELLO,
    PROGRAM,
    Served,
    events,
    post,
    read_response,
    save_chat_model,
    serve,
    wait_until,
)
from templates import SMALL

# That is all that the client says of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")

SHORT = json.dumps({"prompt": "a", "max_tokens": 1}).encode()
LIMIT = 200_000
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("model")
    save_chat_model(path, SMALL["hermes"])
    return path


@pytest.fixture(scope="module")
def served(folder: Path) -> Iterator[Served]:
    limits = ["--max-queue", 4, "--max-sequences", 2, "--max-body-bytes", LIMIT]
    with serve(folder, *limits, "--max-step-tokens", 16) as server:
        yield server


def in_chunks(body: bytes) -> bytes:
    pieces = [body[i : i + 1000] for i in range(0, len(body), 1000)] + [b""]
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


BAD_REQUESTS = [
    (413, "larger than", post(b"", f"Content-Length: {LIMIT + 1}")),
    (413, "larger than", post(b"", f"Content-Length: {10**30}")),
    (413, "larger than", post(SHORT.ljust(20 * LIMIT))),
    (413, "larger than", post(in_chunks(SHORT.ljust(LIMIT + 1)), CHUNKED)),
    (413, "larger than", post(b"0" * 3 * LIMIT, CHUNKED)),
    (411, "Content-Length", post(SHORT, "Content-Length: -1")),
    (411, "Content-Length", post(SHORT, "Content-Length: 1", "Content-Length: 2")),
    (411, "Content-Length", b"POST /v1/completions HTTP/1.1\r\n\r\n"),
    (400, "encoding", post(b"zz\r\n", CHUNKED)),
    (400, "encoding", post(SHORT, "Content-Encoding: gzip")),
    (400, "nested more than 64 deep", post(b'{"metadata":' + b"[" * 100_000)),
    (400, "must be an object", post(b"[]")),
    (400, "the body", post(b"")),
    (400, "the body", post(b'{"prompt": "\xff"}')),
    (400, "the body", post(SHORT + b"\0")),
    (400, "the body", post(b"--a--", "Content-Type: multipart/form-data; boundary=a")),
    (400, "malformed", b"Hello\r\n\r\n"),
    (400, "too long", b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 20_000),
    (414, "too long", b"GET /" + b"a" * 100_000),
    (404, "no route", b"GET /%ff" + b"a" * 8000 + b" HTTP/1.1\r\n\r\n"),
    (405, "only GET", b"DELETE /v1/models/m HTTP/1.1\r\n\r\n"),
]


def test_bad_requests_get_error_objects(served: Served) -> None:
    for status, problem, data in BAD_REQUESTS:
        found, body = served.exchange(data)
        error = json.loads(body)["error"]
        assert (found, error.keys()) == (status, {"message", "type", "param", "code"}), data[:99]
        assert problem in error["message"], data[:99]


def test_bodies_up_to_the_limit_are_read(served: Served) -> None:
    full = SHORT.ljust(LIMIT)
    headers = ["Content-Type: application/x-www-form-urlencoded", "Range: bytes=0-1"]
    for data in (
        post(full, *headers),
        post(in_chunks(full), CHUNKED),
        post(b"\xef\xbb\xbf" + SHORT),
    ):
        status, body = served.exchange(data)
        assert (status, json.loads(body)["usage"]["prompt_tokens"]) == (200, 2)
    statuses = [
        served.exchange(post(gzip.compress(body), "Content-Encoding: gzip"))[0]
        for body in (full, full * 100)
    ]
    # cpp-httplib may have been built without zlib.
    assert statuses in ([200, 413], [400, 400])


def test_a_connection_is_kept_unless_a_body_is_left_unread(served: Served) -> None:
    health = b"GET /health HTTP/1.1\r\n\r\n"
    with served.connect(post(SHORT) * 9 + post(health, route="none") + health) as connection:
        statuses = re.findall(rb"HTTP/1.1 (\d+)", connection.makefile("rb").read())
    assert statuses == [b"200"] * 9 + [b"404"]
    with served.connect(post(SHORT, "Expect: 100-continue").removesuffix(SHORT)) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(SHORT)
        assert read_response(connection)[0] == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_hang_ups_empty_it(served: Served, stream: bool) -> None:
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(served.start(ENDLESS | {"stream": stream}))
        served.wait_for(sequences_running=2)
        with served.start(ENDLESS | {"stream": stream, "n": 2}):
            served.wait_for(sequences_waiting=2, queue_length=4)
            for _ in range(100):
                stack.enter_context(served.connect(b"POST /v1/compl"))
            assert served.get("/health")[0] == 200
            with pytest.raises(openai.RateLimitError) as caught:
                served.chat()
            assert caught.value.code == "queue_full"
        served.wait_for(sequences_running=2, sequences_waiting=0, queue_length=2)
        with pytest.raises(openai.RateLimitError):
            served.chat(n=3)
    served.wait_until_idle()


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_stops_a_long_prefill(served: Served, stream: bool) -> None:
    before = served.metrics()
    with served.start({"prompt": str(int(stream)) * 100_000, "stream": stream}):
        wait_until(lambda: served.metrics()["steps_total"] > before["steps_total"] + 2)
    served.wait_until_idle()
    after = served.metrics()
    assert after["generated_tokens_total"] == before["generated_tokens_total"]
    assert after["answers_total cancelled"] == before.get("answers_total cancelled", 0) + 1


def test_a_slow_reader_stalls_nobody_and_loses_nothing(folder: Path) -> None:
    # Some 10 MB, which is more than the sockets hold.
    fields = {"messages": HELLO, "n": 16, "max_tokens": 400, "logprobs": True, "top_logprobs": 20}
    fields |= {"stream": True, "ignore_eos": True}
    with serve(folder) as server, server.start(fields, "chat/completions") as slow:
        server.wait_for(generated_tokens_total=16 * 400)
        assert server.complete(max_tokens=1).usage.completion_tokens == 1
        assert server.metrics()["queue_length"] == 16
        choices = [event["choices"][0] for event in events(read_response(slow)[1])]
        assert sum(len(c["logprobs"]["content"]) for c in choices if c["logprobs"]) == 16 * 400


@pytest.mark.parametrize("by_flag", [False, True])
def test_an_api_key(folder: Path, by_flag: bool) -> None:
    with serve(folder, *(["--api-key", "new"] * by_flag), HEDDLE_API_KEY="old") as server:
        right = "new" if by_flag else "old"
        for wrong in {"old", "new", right[:2], right + "x"} - {right}:
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=wrong).completions.create(model="m", prompt="a")
        assert server.client.with_options(api_key=right).models.retrieve("m").id == "m"
        statuses = [server.get(path)[0] for path in ("/health", "/metrics", "/v1/models", "/other")]
        assert statuses == [200, 401, 401, 401]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(folder: Path, number: int) -> None:
    with serve(folder, "--max-sequences", 1) as server, server.connect(b""):
        with server.start(ENDLESS):
            server.wait_for(sequences_running=1)
            queued = server.complete(max_tokens=30, stream=True, extra_body={"ignore_eos": True})
            server.process.send_signal(number)
            wait_until(lambda: server.get("/health")[0] == 503)
            with pytest.raises(openai.InternalServerError, match="stopping"):
                server.chat()
        assert list(queued)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(20) == 0


def test_answers_that_outlast_the_drain_end_in_an_error(folder: Path) -> None:
    with serve(folder, "--drain-seconds", 0) as server, server.start(ENDLESS) as whole:
        stream = server.complete(stream=True, extra_body=ENDLESS)
        server.wait_for(sequences_running=2)
        server.process.terminate()
        with pytest.raises(openai.APIError, match="stopping"):
            list(stream)
        assert read_response(whole)[0] == 503
        assert server.process.wait(120) == 0


def test_starting(folder: Path, served: Served) -> None:
    assert served.url.startswith("http://127.0.0.1:")
    assert re.search(r"needs \d+ MiB .* weights .* cache", served.process.stderr.readline())
    for flags, problem in [
        (["--port", served.port, "--no-warm-up"], "already in use"),
        (["--port", 65536], "the port must be"),
        (["--port", 0, "--api-key", ""], "key is empty"),
        (["--port", 0, "--max-queue", 0], "queue's limit must be"),
    ]:
        command = [PROGRAM, "serve", folder, *map(str, flags)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 1 and problem in result.stderr.splitlines()[-1]


def misbehave(server: Served, chance: random.Random) -> str:
    """One request of a random kind, whose name it gives."""
    kind = chance.choice(["whole", "stream", "json", "hang-up", "cut", "bad", "damaged"])
    text = "shared " * 9 + "".join(chance.choices("ab é", k=chance.randrange(300)))
    fields: dict[str, Any] = {"messages": [{"role": "user", "content": text}], "temperature": 1}
    fields |= {"max_tokens": chance.randint(1, 60), "n": chance.randint(1, 2)}
    fields["stream"] = kind == "stream" or (kind != "whole" and chance.random() < 0.5)
    if kind == "json":
        schema = {"type": "array", "items": {"const": chance.random()}}
        fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    if kind == "hang-up":
        fields |= {"max_tokens": None, "ignore_eos": True}
    body = bytearray(json.dumps(fields).encode())
    if kind == "damaged":
        body[chance.randrange(len(body))] = chance.randrange(256)
    data = post(bytes(body), route="chat/completions")
    if kind in ("hang-up", "cut"):
        with server.connect(data[: chance.randrange(len(data))] if kind == "cut" else data):
            time.sleep(chance.random() / 20)
    elif kind == "bad":
        expected, _, data = chance.choice(BAD_REQUESTS)
        assert server.exchange(data)[0] in (expected, 429)
    else:
        status, answer = server.exchange(data)
        assert status in (200, 429) or (kind, status) == ("damaged", 400)
        assert b'"error"' not in answer or status != 200
        return kind if status != 429 else "refused"
    return kind


def test_a_load_leaves_every_page_free_and_memory_flat(
    folder: Path, request: pytest.FixtureRequest
) -> None:
    """--load-seconds sets its length. The first quarter lets the allocators fill."""
    seconds = request.config.getoption("--load-seconds") / 4
    limits = ["--max-queue", 14, "--max-sequences", 8, "--max-body-bytes", LIMIT]
    counts: Counter[str] = Counter()
    sizes = []
    with serve(folder, *limits, "--cache-tokens", 1024, warm_up=True) as server:
        process = Path(f"/proc/{server.process.pid}")

        def load(seed: int) -> list[str]:
            chance, end = random.Random(seed), time.monotonic() + seconds
            kinds = []
            while time.monotonic() < end or len(kinds) < 5:
                kinds.append(misbehave(server, chance))
            return kinds

        idle_files = len(list((process / "fd").iterdir()))
        for quarter in range(4):
            with ThreadPoolExecutor(16) as pool:
                for kinds in pool.map(load, range(16 * quarter, 16 * quarter + 16)):
                    counts.update(kinds)
            server.wait_until_idle()
            wait_until(lambda: len(list((process / "fd").iterdir())) <= idle_files)
            sizes.append(int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]))
        metrics = server.metrics()
    print(dict(counts), "KiB:", sizes, {k: v for k, v in metrics.items() if "total" in k})
    assert metrics["answers_total cancelled"] > 0 and "answers_total error" not in metrics
    assert sizes[-1] - sizes[0] < 16 * 1024
