"""`heddle tune`. Its timings are real, so nothing here depends on which candidate wins."""

import json
from pathlib import Path
from typing import Any

import pytest
from llamas import save_llama
from test_cli import assert_one_line, generate, run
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
