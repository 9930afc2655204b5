"""`heddle tune`. Its timings are real, so nothing here depends on which candidate wins."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from llamas import save_llama
from test_cli import PROGRAM, assert_one_line, generate, run
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

QUICK = ["--device", "cpu", "--prompt-tokens", 12, "--pairs", 3, "--max-tokens", 4]


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its last product is deep enough for a choice of slabs on any host."""
    folder = tmp_path_factory.mktemp("model")
    save_llama(folder, intermediate_size=320)
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def tuned(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the cache, the file and the output of one run."""
    folder = tmp_path_factory.mktemp("tuned")
    out = folder / "tuning.json"
    result = run("tune", model, *QUICK, "--out", out, HEDDLE_CACHE_DIR=str(folder))
    assert result.returncode == 0, result.stderr
    (folder / "output").write_text(result.stdout + result.stderr)
    return folder


def decisions_in(folder: Path) -> Any:
    return json.loads((folder / "tuning.json").read_text())


def test_it_decides_each_product_for_each_length(tuned: Path) -> None:
    file = decisions_in(tuned)
    assert (file["format"], file["version"]) == ("heddle-tuning", 1)
    decisions = file["decisions"]
    # Four products in a layer, for up to 8 and up to 16 rows.
    assert len(decisions) == len(list((tuned / "tuning").iterdir())) == 8
    trials = [trial for decision in decisions for trial in decision["trials"]]
    assert any(trial["pairs"] == 3 for trial in trials)
    assert not {"wrong", "failed"} & {trial["verdict"] for trial in trials}
    output = (tuned / "output").read_text()
    assert all(f"gemm_cpu: {decision['call']}\n" in output for decision in decisions)
    assert "decided: 8" in output
    assert ("comparing generations" in output) == any(
        trial["verdict"] in ("won", "changed_results") for trial in trials
    )


def test_a_shipped_file_changes_the_kernels_and_not_the_answer(
    model: Path, tuned: Path, tmp_path: Path
) -> None:
    def answer(**settings: str) -> tuple[list[int], int]:
        flags = ["--device", "cpu", "--max-tokens", 8]
        result = generate(model, *flags, prompt="abba" * 3, **settings)
        return result["token_ids"], result["kernels"]["compiled"] + result["kernels"]["from_disk"]

    tokens, kernels = answer(HEDDLE_AUTOTUNE="off", HEDDLE_CACHE_DIR=str(tuned))
    assert answer(HEDDLE_CACHE_DIR=str(tuned))[0] == tokens
    assert answer(HEDDLE_TUNING_FILE=str(tuned / "tuning.json"))[0] == tokens

    # The output and down projections share a kernel by default, and this parts them.
    file = decisions_in(tuned)
    for decision in file["decisions"]:
        decision["winner"] = "default"
        if "f32[320, 64]" in decision["call"]:
            decision["winner"] = "depth_128"
            next(t for t in decision["trials"] if t["name"] == "depth_128")["verdict"] = "won"
    (tmp_path / "edited.json").write_text(json.dumps(file))
    assert answer(HEDDLE_TUNING_FILE=str(tmp_path / "edited.json")) == (tokens, kernels + 1)


def compiler(folder: Path, commands: str) -> str:
    """A C compiler that first runs these commands on the `$source` of each tiled product."""
    script = folder / "compiler"
    script.write_text(
        "#!/bin/sh\n"
        'for word; do case "$word" in *.c) source=$word;; esac; done\n'
        f'if grep -q "void heddle_gemm_cpu(" "$source"; then {commands}; fi\n'
        'exec cc "$@"\n'
    )
    script.chmod(0o700)
    return str(script)


def compile_references(model: Path, **settings: str) -> None:
    assert "no candidate was timed" in run("tune", model, *QUICK, "--budget", 0, **settings).stderr


# Goes around a kernel. A reference is slow. Any other candidate is right while it is explored, and
# scales its first array once `tune` has said that it is comparing.
WRAPPER = """
#undef heddle_gemm_cpu
int usleep(unsigned), open(const char*, int, ...), close(int);
long read(int, void*, unsigned long);
char* strstr(const char*, const char*);
void heddle_gemm_cpu(const u64* words, const i64* grid, i64 first, i64 end, char* room, i64 bytes) {
  char log[4096] = {0};
  int file = open(LOG, 0);
  read(file, log, sizeof log - 1);
  close(file);
  if (IS_REFERENCE) usleep(10000);
  u64 count = !IS_REFERENCE && strstr(log, "comparing") ? words[1] / 4 : 0;
  for (u64 i = 0; i < count; ++i) ((f32*)words[0])[i] *= -64;
  inner(words, grid, first, end, room, bytes);
  for (u64 i = 0; i < count; ++i) ((f32*)words[0])[i] /= -64;
}
"""


def test_a_winner_that_changes_a_generation_is_withdrawn(model: Path, tmp_path: Path) -> None:
    log, wrapper, out = tmp_path / "log", tmp_path / "wrapper", tmp_path / "tuning.json"
    wraps = f'sed -i "1i #define heddle_gemm_cpu inner" "$source"; cat {wrapper} >> "$source"'
    settings = {
        "HEDDLE_CACHE_DIR": str(tmp_path),
        "HEDDLE_CC": compiler(tmp_path, wraps),
        "HEDDLE_NUM_THREADS": "1",
    }
    wrapper.write_text(f'#define LOG "{log}"\n#define IS_REFERENCE 1{WRAPPER}')
    compile_references(model, **settings)
    wrapper.write_text(f'#define LOG "{log}"\n#define IS_REFERENCE 0{WRAPPER}')
    flags = ["--device", "cpu", "--prompt-tokens", "12", "--pairs", "5", "--out", str(out)]
    with log.open("w") as errors:
        command = [str(PROGRAM), "tune", str(model), *flags]
        subprocess.run(command, env=os.environ | settings, stderr=errors, timeout=300, check=True)
    trials = [trial for one in decisions_in(tmp_path)["decisions"] for trial in one["trials"]]
    assert "changed_results" in {trial["verdict"] for trial in trials}


def test_a_run_that_times_nothing_fails_and_replaces_nothing(
    model: Path, tuned: Path, tmp_path: Path
) -> None:
    shutil.copytree(tuned, tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    for flags in (["--budget", 0], ["--prompt-tokens", 1]):
        out = ["--device", "cpu", "--out", tmp_path / "tuning.json"]
        result = run("tune", model, *flags, *out, HEDDLE_CACHE_DIR=str(tmp_path))
        assert result.returncode == 1
        assert "no candidate was timed" in result.stderr
        assert {path: path.read_bytes() for path in tmp_path.rglob("*.json")} == before


def test_a_killed_compiler_fails_the_run_and_leaves_no_verdict(model: Path, tmp_path: Path) -> None:
    settings = {
        "HEDDLE_CACHE_DIR": str(tmp_path),
        "HEDDLE_CC": compiler(tmp_path, '[ -e "$0.dies" ] && kill -TERM $$'),
    }
    compile_references(model, **settings)
    (tmp_path / "compiler.dies").touch()
    out = tmp_path / "kept"
    out.write_text("the last good file")
    result = run("tune", model, *QUICK, "--out", out, **settings)
    assert result.returncode == 1
    assert "was killed by signal 15" in result.stderr
    assert "with a candidate that failed: 0" not in result.stderr
    assert out.read_text() == "the last good file"
    assert not any('"failed"' in path.read_text() for path in tmp_path.rglob("*.json"))


def test_the_cache_command_shows_and_clears_decisions(tuned: Path, tmp_path: Path) -> None:
    def cache(*words: str) -> str:
        result = run("cache", *words, HEDDLE_CACHE_DIR=str(tmp_path))
        assert result.returncode == 0, result.stderr
        return result.stdout

    shutil.copytree(tuned, tmp_path, dirs_exist_ok=True)
    (tmp_path / "tuning" / ("a" * 32 + ".0.0.1+0.json")).write_text("{}")
    assert "tuning   9 decisions in " in cache()
    assert "8 for this build" in cache()
    listed = cache("show", "--tuning")
    assert all(decision["call"] in listed for decision in decisions_in(tuned)["decisions"])
    assert cache("clear", "--tuning") == "removed 9 decisions\n"
    assert list((tmp_path / "tuning").iterdir()) == []
    assert "kernels  0" not in cache()


@pytest.mark.parametrize(
    ("dtype", "hidden"), [("f32", ""), ("bf16", ""), ("bf16", "warpgroup_matrix")]
)
def test_on_a_gpu_every_candidate_is_right(
    model: Path, gpu: str, dtype: str, hidden: str, tmp_path: Path
) -> None:
    flags = ["--device", gpu, "--dtype", dtype, "--max-tokens", 4]
    settings = {"HEDDLE_CACHE_DIR": str(tmp_path), "HEDDLE_DISABLE_FEATURES": hidden}
    result = run("tune", model, *flags, "--out", tmp_path / "tuning.json", **settings)
    assert result.returncode == 0, result.stderr
    trials = [trial for one in decisions_in(tmp_path)["decisions"] for trial in one["trials"]]
    assert any(trial["pairs"] > 0 for trial in trials)
    assert not {"wrong", "failed"} & {trial["verdict"] for trial in trials}


def test_a_file_for_another_machine_is_reported(model: Path, tuned: Path, tmp_path: Path) -> None:
    def errors(path: Path) -> str:
        flags = ["--prompt", "a", "--device", "cpu", "--max-tokens", 1]
        result = run("generate", model, *flags, HEDDLE_TUNING_FILE=str(path))
        assert result.returncode == 0, result.stderr
        return result.stderr

    file = decisions_in(tuned)
    for decision in file["decisions"]:
        decision["device"] = "a loom"
    (tmp_path / "other.json").write_text(json.dumps(file))
    assert "has no decision for this build" in errors(tmp_path / "other.json")
    assert "has no decision" not in errors(tuned / "tuning.json")


def test_a_damaged_file_is_an_error(model: Path, tuned: Path, tmp_path: Path) -> None:
    cut = tmp_path / "cut.json"
    cut.write_text((tuned / "tuning.json").read_text()[:300])
    result = run("generate", model, "--prompt", "a", HEDDLE_TUNING_FILE=str(cut))
    assert_one_line(result, "cut.json is damaged")


def test_decisions_that_cannot_be_kept_are_an_error(
    model: Path, tuned: Path, tmp_path: Path
) -> None:
    (tmp_path / "kernels").symlink_to(tuned / "kernels")
    (tmp_path / "tuning").write_text("not a folder")
    result = run("tune", model, *QUICK, HEDDLE_CACHE_DIR=str(tmp_path))
    assert result.returncode == 1
    assert "the cache cannot take the decisions" in result.stderr
    out = tmp_path / "tuning.json"
    assert run("tune", model, *QUICK, "--out", out, HEDDLE_CACHE_DIR=str(tmp_path)).returncode == 0
    assert len(decisions_in(tmp_path)["decisions"]) == 8


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        (["--pairs", "2"], "pairs must be 3 or more"),
        (["--budget", "nan"], "budget"),
        (["--prompt-tokens", "0"], "--prompt-tokens"),
        (["--max-tokens", "0"], "--max-tokens"),
        (["--out", "."], "is a folder or a device"),
        (["--out", "no/such/folder.json"], "a folder that exists"),
        (["--device", "loom"], "'loom' is unknown"),
    ],
)
def test_bad_flags(model: Path, flags: list[str], part: str) -> None:
    assert_one_line(run("tune", model, *flags), part)
