"""The guides' recipes run, and their assertions hold."""

import re
from pathlib import Path

import pytest
from llamas import smollm2_folder

import heddle

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "tensors autograd blas attention dnn prim fft rng sparse modules data training".split()
ON_SMOLLM2 = ["inference", "finetuning"]
PAGES += ["quantized", "distributed", "hybrid", *ON_SMOLLM2]


@pytest.mark.parametrize("page", [f"{name}.md" for name in PAGES])
def test_recipes(page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    text = (DOCS / page).read_text(encoding="utf-8")
    recipes = list(re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
    assert recipes
    if page.removesuffix(".md") in ON_SMOLLM2:
        smollm2_folder()  # skips where it cannot be had
    (tmp_path / "examples").symlink_to(DOCS.parent / "examples")
    monkeypatch.chdir(tmp_path)
    heddle.manual_seed(0)
    names: dict[str, object] = {}
    try:
        for recipe in recipes:
            # With the lines before it blank, a traceback has the page's own line numbers.
            source = "\n" * text.count("\n", 0, recipe.start(1)) + recipe[1]
            exec(compile(source, DOCS / page, "exec"), names)
    finally:
        heddle.set_numerical_checks()
        heddle.distributed.destroy_process_group()
