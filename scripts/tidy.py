"""Runs clang-tidy on the project's sources, skipping those that passed with the same content."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The later one passes over the system's headers, and so takes a fraction of the time.
TIDY = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
FOLDERS = [ROOT / name for name in ("src", "python", "examples", "bench", "tests")]


@dataclass(frozen=True)
class Unit:
    """A source file, with the compiler's arguments less those that name outputs."""

    file: Path
    directory: Path
    arguments: tuple[str, ...]


def sources_of(file: Path) -> list[Path]:
    """The file itself, or those that a unity build has joined in it."""
    if file.parent.name != "Unity":
        return [file]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', file.read_text())]


def read_units(build: Path, under: list[Path]) -> list[Unit]:
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        if any(source.is_relative_to(path) for source in sources_of(file) for path in under):
            arguments = shlex.split(entry["command"])
            output = arguments.index("-o")
            del arguments[output : output + 2]
            units[file] = Unit(file, Path(entry["directory"]), tuple(arguments))
    return list(units.values())


@functools.cache
def file_hash(path: Path) -> str:
    # A unity file names its sources by their whole paths.
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


def content_key(unit: Unit, tool: str) -> str | None:
    """A hash of all that the verdict depends on, wherever the checkout lies."""
    rule = subprocess.run(
        [*unit.arguments, "-M"], cwd=unit.directory, capture_output=True, text=True, check=False
    )
    if rule.returncode != 0:
        return None
    inputs = shlex.split(rule.stdout.replace("\\\n", " "))[1:]
    parts = [tool, *unit.arguments, *(file_hash(unit.directory / name) for name in inputs)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(unit: Unit, build: Path, tool: str, passed: Path) -> bool:
    key = content_key(unit, tool)
    if key is not None and (passed / key).exists():
        return True
    result = subprocess.run(
        [TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", build, unit.file],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    elif key is not None:
        (passed / key).touch()
    return result.returncode == 0


def main() -> int:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build")
    parser.add_argument("--cache", type=Path, default=user_cache / "heddle-ci" / "tidy")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    units = read_units(options.build, [path.resolve() for path in options.paths] or FOLDERS)
    if not units:
        parser.error(f"{options.build} compiles no file under those paths")
    options.cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY, "--version"], text=True).splitlines()[0]
    tool = version + file_hash(ROOT / ".clang-tidy")
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(lambda u: check(u, options.build, tool, options.cache), units))
    print(f"clang-tidy: {sum(verdicts)} of {len(units)} units pass")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
