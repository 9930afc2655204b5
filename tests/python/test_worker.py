"""`heddle worker`, and models run through it. Every connection is to the test's own worker."""

import json
import os
import secrets
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from llamas import PROMPTS, smollm2_folder

PROGRAM = Path(os.environ.get("HEDDLE_PROGRAM", "build/bin/heddle")).resolve()
TOKEN = secrets.token_hex(16)
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("HEDDLE_REMOTE_")
} | {"HF_HUB_OFFLINE": "1"}
GREEDY = ["--dtype", "f32", "--temperature", 0, "--ignore-eos", "--json"]


def run(*arguments: Any, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [PROGRAM, *map(str, arguments)],
        env=ENVIRONMENT | environment,
        capture_output=True,
        timeout=300,
        encoding="utf-8",
    )


def generate(device: str, count: int, token: str = TOKEN) -> subprocess.CompletedProcess[str]:
    flags = ["--prompt", PROMPTS[0], "--device", device, "--max-tokens", count, *GREEDY]
    return run("generate", smollm2_folder(), *flags, HEDDLE_REMOTE_TOKEN=token)


def tokens(device: str, count: int) -> list[int]:
    result = generate(device, count)
    assert result.returncode == 0, result.stderr
    return list(json.loads(result.stdout)["token_ids"])


def assert_one_line(result: subprocess.CompletedProcess[str], part: str) -> None:
    assert result.returncode > 0
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert part in result.stderr


@dataclass
class Worker:
    process: subprocess.Popen[str]
    device: str

    @property
    def port(self) -> int:
        return int(self.device.rsplit(":", 1)[1].split("/")[0])

    def stop(self) -> str:
        """Gives all that it has written since its first line."""
        self.process.kill()
        return "".join(self.process.communicate())


@contextmanager
def serving(folder: Path, *flags: Any) -> Iterator[Worker]:
    (folder / "token").write_text(TOKEN + "\n")
    arguments = ["worker", "--port", 0, "--device", "cpu", "--token-file", folder / "token", *flags]
    with subprocess.Popen(
        [PROGRAM, *map(str, arguments)],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    ) as process:
        try:
            assert process.stdout is not None
            yield Worker(process, process.stdout.readline().split()[0])
        finally:
            process.kill()


class Relay:
    """Passes one client's frames on, and counts the replies: each ends a round trip."""

    REPLY = b"\x02"

    def __init__(self, worker: Worker, kill_at: int | None = None) -> None:
        self.worker = worker
        self.kill_at = kill_at
        self.replies = 0
        self.door = socket.create_server(("127.0.0.1", 0))
        self.device = f"remote://127.0.0.1:{self.door.getsockname()[1]}/cpu"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        with self.door:
            client, _ = self.door.accept()
        with client, socket.create_connection(("127.0.0.1", self.worker.port)) as worker:
            threading.Thread(target=self.forward, args=(client, worker, False), daemon=True).start()
            self.forward(worker, client, True)

    def forward(self, source: socket.socket, sink: socket.socket, counts: bool) -> None:
        with suppress(OSError), source.makefile("rb") as frames:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while header := frames.read(4):
                frame = frames.read(int.from_bytes(header, "little"))
                self.replies += counts and frame.startswith(self.REPLY)
                if self.replies == self.kill_at:
                    self.worker.process.kill()
                sink.sendall(header + frame)
        # Closing would not tell the other side while a thread still reads from it.
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def test_smollm2_gives_the_cpus_tokens_in_at_most_one_round_trip_each(tmp_path: Path) -> None:
    expected = tokens("cpu", 32)
    with serving(tmp_path) as worker:
        assert worker.device == f"remote://127.0.0.1:{worker.port}/cpu"
        short, long = Relay(worker), Relay(worker)
        assert tokens(long.device, 32) == expected
        assert tokens(short.device, 3) == expected[:3]
        # A token that has come while the next step was being queued takes none.
        assert long.replies - short.replies <= 32

        dying = Relay(worker, kill_at=short.replies - 10)
        assert_one_line(generate(dying.device, 32), "the worker is lost")
        log = worker.stop()
    assert "opened cpu" in log and TOKEN not in log


def test_refusals_reach_the_user_and_the_log_without_a_token(tmp_path: Path) -> None:
    wrong = secrets.token_hex(16)
    with serving(tmp_path, "--client-memory", 64) as worker:
        result = generate(worker.device, 1, token=wrong)
        assert_one_line(result, "the worker refused: the token is wrong")
        assert_one_line(generate(worker.device, 1), "memory")
        log = worker.stop()
    assert "was refused: the token is wrong" in log
    assert not any(token in log + result.stderr for token in (TOKEN, wrong))


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--token", TOKEN], "use --token-file"),
        (["--token-file", TOKEN], "cannot read the token's file: No such file"),
        (["--certificate", "", "--key", ""], "the path is empty"),
        (["--port", 70000], "the port 70000"),
        (["--certificate", "alone.pem"], "both a certificate and its key"),
        (["--device", "tpu"], "'tpu' is unknown"),
        ([], "a token is needed"),
    ],
    ids=["token", "token file", "empty path", "port", "certificate", "device", "nothing"],
)
def test_a_worker_that_cannot_start_says_why(flags: list[Any], problem: str) -> None:
    result = run("worker", *flags)
    assert_one_line(result, problem)
    assert TOKEN not in result.stderr
