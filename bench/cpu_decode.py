"""Decoding SmolLM2-135M on the CPU against llama.cpp, whose programs must be on PATH."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from measure import Result, Unavailable, alternate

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


def peer_rate(file: Path, flash_attention: int, threads: int) -> float:
    """llama-bench starts from an empty context, and leaves sampling out."""
    options = ["-p", 0, "-n", NEW_TOKENS, "-r", 1, "-t", threads, "-fa", flash_attention]
    return float(
        json.loads(output_of("llama-bench", "-m", file, *options, "-o", "json"))[0]["avg_ts"]
    )


def decode() -> Result:
    if not (shutil.which("llama-bench") and shutil.which("llama-simple")):
        raise Unavailable("llama.cpp's llama-bench and llama-simple are not on PATH")
    # A machine that runs only the GPU cases need not have these.
    import gguf
    import huggingface_hub
    from gguf_export import export

    device = heddle.Device("cpu")
    folder = Path(
        huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    )
    model = heddle.llm.load(str(folder), device=device)
    tokenizer = heddle.llm.Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(CHECK_PROMPT)
    text = tokenizer.decode(
        model.generate(prompt, max_tokens=CHECK_TOKENS, temperature=0).token_ids
    )

    def ours() -> float:
        # The prefill gives the first token.
        result = model.generate(prompt, max_tokens=NEW_TOKENS + 1, temperature=0, ignore_eos=True)
        return NEW_TOKENS / result.decode_seconds

    with tempfile.TemporaryDirectory() as scratch:
        settings = []
        for kind in (gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.BF16):
            file = Path(scratch) / f"{kind.name}.gguf"
            export(folder, file, kind)
            theirs = output_of("llama-simple", "-m", file, "-n", CHECK_TOKENS, CHECK_PROMPT)
            if theirs.strip() != (CHECK_PROMPT + text).strip():
                raise AssertionError(
                    f"llama.cpp continues with {theirs!r}, and Heddle with {text!r}"
                )
            settings += [(file, flash, device.processors) for flash in (0, 1)]
        best = max(settings, key=lambda setting: max(peer_rate(*setting) for _ in range(2)))
        figure = alternate(ours, lambda: peer_rate(*best), rounds=7)
    notes: dict[str, object] = {
        "threads": device.processors,
        "peer_setting": f"{best[0].stem}, flash attention {best[1]}",
    }
    return Result("tokens/s", device.description, {str(NEW_TOKENS): figure}, notes)
