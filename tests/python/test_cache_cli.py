"""`heddle cache`, and generating text from a bundle."""

import shutil
from pathlib import Path

import pytest
from test_cli import assert_one_line, generate, original, run  # noqa: F401

import heddle

FLAGS = ["--device", "cpu", "--temperature", 0, "--max-tokens", 12, "--ignore-eos"]


@pytest.fixture(autouse=True)
def cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("HEDDLE_CACHE_DIR", str(tmp_path / "cache"))
    for name in ["HEDDLE_CACHE_LIMIT", "HEDDLE_KERNEL_BUNDLE"]:
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cache"


def shown() -> dict[str, str]:
    result = run("cache")
    assert result.returncode == 0, result.stderr
    assert result.stdout == run("cache", "show").stdout
    return dict(line.split(maxsplit=1) for line in result.stdout.splitlines())


def test_text_from_a_bundle_with_no_c_compiler(
    original: Path,  # noqa: F811
    cache: Path,
    tmp_path: Path,
) -> None:
    expected = generate(original, *FLAGS, HEDDLE_NUM_THREADS="1")
    assert len(expected["token_ids"]) == 12
    assert expected["text"]
    count = int(shown()["kernels"])
    bundle = tmp_path / "my kernels.bundle"
    assert run("cache", "export", bundle).stdout == f"wrote {count} kernels to {bundle}\n"
    assert run("cache", "clear").stdout == f"removed {count} kernels\n"
    assert shown()["kernels"] == "0"

    shutil.rmtree(cache)
    bundle.chmod(0o444)
    bare = {"PATH": str(tmp_path / "absent"), "CC": "", "HEDDLE_CC": "", "HEDDLE_NUM_THREADS": "3"}
    command = ["generate", original, "--prompt", "Hello", *FLAGS]
    assert_one_line(run(*command, **bare), "no C compiler")
    bare["HEDDLE_KERNEL_BUNDLE"] = str(bundle)
    result = generate(original, *FLAGS, **bare)
    assert (result["text"], result["token_ids"]) == (expected["text"], expected["token_ids"])
    assert result["kernels"]["compiled"] == 0
    assert not cache.exists()

    log = run(*command, HEDDLE_LOG_COMPILES="1", **bare).stderr
    assert log.count("read from a bundle") >= count
    assert_one_line(run(*command, "--dtype", "f16", **bare), "not in the bundle")
    bundle.chmod(0o644)
    bundle.write_bytes(bundle.read_bytes()[:-1])
    assert_one_line(run(*command, **bare), "damaged or cut short")


def test_text_from_a_bundle_on_a_gpu(
    original: Path,  # noqa: F811
    gpu: str,
    cache: Path,
    tmp_path: Path,
) -> None:
    if "NVRTC" not in heddle.Device(gpu).description:
        pytest.skip("direct PTX is not exported")
    flags = [gpu if flag == "cpu" else flag for flag in FLAGS]
    expected = generate(original, *flags)
    assert run("cache", "export", tmp_path / "bundle").returncode == 0
    shutil.rmtree(cache)
    result = generate(original, *flags, HEDDLE_KERNEL_BUNDLE=str(tmp_path / "bundle"))
    assert result["token_ids"] == expected["token_ids"]
    assert result["kernels"]["compiled"] == 0 < expected["kernels"]["compiled"]
    assert not cache.exists()


def test_an_empty_cache(cache: Path, tmp_path: Path) -> None:
    assert shown() == {
        "folder": str(cache / "kernels"),
        "kernels": "0",
        "size": "0 bytes",
        "limit": "1 GiB",
        "tuning": "0 decisions in 0 bytes, 0 for this build",
    }
    assert run("cache", "clear").stdout == "removed 0 kernels\n"
    assert_one_line(run("cache", "export", tmp_path / "bundle"), "run the program first")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("limit", ["1G", "1536M", "1000", "0", "2048T"])
def test_the_limit_is_shown_as_it_can_be_set(limit: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HEDDLE_CACHE_LIMIT", limit)
    info = heddle.kernel_cache_info()
    assert f"problem='', entries=0, bytes=0, limit_bytes={info.limit_bytes})" in repr(info)
    monkeypatch.setenv("HEDDLE_CACHE_LIMIT", shown()["limit"])
    assert heddle.kernel_cache_info().limit_bytes == info.limit_bytes


def test_mistakes(cache: Path) -> None:
    assert_one_line(run("cache", "export"), "FILE is required")
    assert_one_line(run("cache", "purge"), "purge")
    assert_one_line(run("cache", HEDDLE_CACHE_LIMIT="big"), "HEDDLE_CACHE_LIMIT: 'big'")
    (cache / "kernels").mkdir(parents=True)
    (cache / "kernels").chmod(0o777)
    assert "other users can write" in run("cache").stdout
    assert_one_line(run("cache", "clear"), "other users can write")
    (cache / "kernels").rename(cache / "tuning")
    assert "other users can write" in run("cache").stdout
    assert_one_line(run("cache", "clear", "--tuning"), "other users can write")
