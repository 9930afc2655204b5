"""Decoding SmolLM2-135M on the CPU against llama.cpp, whose programs must be on PATH."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from measure import PROGRAM, Result, Unavailable, alternate, decoding_rate

import heddle

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 128
CHECK_PROMPT = "One, two, three, four,"
CHECK_TOKENS = 12


def output_of(*command: object) -> str:
    arguments = [str(part) for part in command]
    return subprocess.run(
        arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    ).stdout


def peer_rate(
    file: Path, flash_attention: int, threads: int, tokens: tuple[int, int] = (0, NEW_TOKENS)
) -> float:
    """For prompt tokens or new ones. llama-bench starts from an empty context, without sampling."""
    options = ["-p", tokens[0], "-n", tokens[1], "-r", 1, "-t", threads, "-fa", flash_attention]
    return float(
        json.loads(output_of("llama-bench", "-m", file, *options, "-o", "json"))[0]["avg_ts"]
    )


def require_peer() -> None:
    if not (shutil.which("llama-bench") and shutil.which("llama-simple")):
        raise Unavailable("llama.cpp's llama-bench and llama-simple are not on PATH")


def converted(folder: Path, option: str, kind: str) -> Path:
    output_of(PROGRAM, "convert", MODEL, folder / f"{kind}.gguf", option, kind)
    return folder / f"{kind}.gguf"


def require_same_text(model: heddle.llm.Model, file: Path) -> None:
    tokenizer = heddle.llm.Tokenizer.from_model(str(file))
    answer = model.generate(tokenizer.encode(CHECK_PROMPT), max_tokens=CHECK_TOKENS, temperature=0)
    text = tokenizer.decode(answer.token_ids)
    theirs = output_of("llama-simple", "-m", file, "-n", CHECK_TOKENS, CHECK_PROMPT)
    if theirs.strip() != (CHECK_PROMPT + text).strip():
        raise AssertionError(f"llama.cpp continues with {theirs!r}, and Heddle with {text!r}")


def decode() -> Result:
    require_peer()
    device = heddle.Device("cpu")
    model = heddle.llm.load(MODEL, device=device)
    prompt = heddle.llm.Tokenizer.from_model(MODEL).encode(CHECK_PROMPT)
    ours = decoding_rate(model, prompt, NEW_TOKENS, 0)
    with tempfile.TemporaryDirectory() as scratch:
        settings = []
        for kind in ("f16", "bf16"):
            file = converted(Path(scratch), "--dtype", kind)
            require_same_text(model, file)
            settings += [(file, flash, device.processors) for flash in (0, 1)]
        best = max(settings, key=lambda setting: max(peer_rate(*setting) for _ in range(2)))
        figure = alternate(ours, lambda: peer_rate(*best), rounds=7)
    notes: dict[str, object] = {
        "threads": device.processors,
        "peer_setting": f"{best[0].stem}, flash attention {best[1]}",
    }
    return Result("tokens/s", device.description, {str(NEW_TOKENS): figure}, notes)
