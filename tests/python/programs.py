"""Runs a program in a process of its own, with a device's name as its argument."""

import subprocess
import sys
from pathlib import Path

import heddle


def run_program(program: str, device: str) -> tuple[int, str, str]:
    done = subprocess.run(
        [sys.executable, "-c", "import heddle, os, signal, sys, threading\n" + program, device],
        cwd=Path(heddle.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.returncode, done.stdout, done.stderr
