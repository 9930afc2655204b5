"""heddle chat, with its input piped or from a terminal."""

import os
import pty
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

import pytest
from llamas import greedy
from PIL import Image
from serving import PROGRAM, save_chat_model
from templates import SMALL
from transformers import PreTrainedTokenizerFast

PIPES: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def command(folder: Path, *flags: Any) -> list[str]:
    return [str(word) for word in (PROGRAM, "chat", folder, *flags)]


def chat(folder: Path, lines: str, *flags: Any) -> tuple[int, str, str]:
    done = subprocess.run(command(folder, *flags), input=lines.encode(), timeout=300, **PIPES)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_turns_are_transformers_and_reuse_the_cache(tmp_path: Path) -> None:
    oracle = save_chat_model(tmp_path, SMALL["hermes"])
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    system = {"role": "system", "content": "Be brief."}
    expected, lengths = "", []
    for conversation in (["A first question, of some length", "Two\nlines"], ["/slash"]):
        messages = [system]
        for text in conversation:
            messages.append({"role": "user", "content": text})
            ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
            answer = tokenizer.decode(greedy(oracle, ids, 9), skip_special_tokens=True)
            messages.append({"role": "assistant", "content": answer})
            expected += answer + "\n"
            lengths.append(len(ids))
    lines = "\ufeffA first question, of some length\r\n\nTwo\\\nlines\n"
    lines += "/clear\n//slash\n/exit\nUnread\n"
    flags = ["--system", "Be brief.", "--max-tokens", 9, "--ignore-eos", "--temperature", 0]
    status, out, log = chat(tmp_path, lines, *flags)
    assert (status, out) == (0, expected)
    turns = [tuple(map(int, pair)) for pair in re.findall(r"read (\d+) tokens, (\d+) of", log)]
    assert [read for read, _ in turns] == lengths
    assert turns[0][1] == 0 and turns[1][1] > lengths[0] // 2


def test_reasoning_goes_to_standard_error(tmp_path: Path) -> None:
    script = {"<cue>": ["<think>", "Hmm.", "</think>", "\n\nYes."]}
    save_chat_model(tmp_path, SMALL["thinking"] + "<cue>", script)
    status, out, log = chat(tmp_path, "Well?")
    assert (status, out) == (0, "Yes.\n") and log.startswith("Hmm.\n")


def test_a_terminal_outlives_mistakes_and_ctrl_c(tmp_path: Path) -> None:
    save_chat_model(tmp_path, SMALL["hermes"])
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(command(tmp_path, "--ignore-eos"), stdin=terminal, **PIPES) as process:
        try:
            os.write(keyboard, b"/what\n/image absent.png\nGo on for ever\n")
            assert process.stdout.read(1)
            process.send_signal(signal.SIGINT)
            os.write(keyboard, b"/help\n/exit\n")
            log = process.communicate(timeout=120)[1].decode()
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert process.returncode == 0
    assert re.search(r"no command.*absent\.png.*\(cancelled\).*/clear forgets", log, re.DOTALL)


@pytest.mark.parametrize("by_flag", [False, True])
def test_a_script_ends_at_its_first_error(tmp_path: Path, by_flag: bool) -> None:
    save_chat_model(tmp_path, SMALL["hermes"])
    Image.new("RGB", (8, 8)).save(picture := tmp_path / "a picture.png")
    lines = "What is it?\nWell?\n" if by_flag else f"/image {picture}\nWhat is it?\nWell?\n"
    status, out, log = chat(tmp_path, lines, *(["--image", picture] * by_flag))
    assert (status, out, log.count("\n")) == (1, "", 1) and "takes no images" in log
    (tmp_path / "tokenizer_config.json").unlink()
    assert "no chat template" in chat(tmp_path, "")[2]
