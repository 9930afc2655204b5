"""The guides' recipes run, and their assertions hold."""

import re
from pathlib import Path

import pytest
from llamas import smollm2_folder

import heddle

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "tensors autograd blas attention dnn prim fft rng sparse modules data training".split()
PAGES += ["quantized", "inference"]


@pytest.mark.parametrize("page", [f"{name}.md" for name in PAGES])
def test_recipes(page: str) -> None:
    text = (DOCS / page).read_text(encoding="utf-8")
    recipes = list(re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
    assert recipes
    if page == "inference.md":
        smollm2_folder()  # skips where it cannot be had
    heddle.manual_seed(0)
    names: dict[str, object] = {}
    try:
        for recipe in recipes:
            # With the lines before it blank, a traceback has the page's own line numbers.
            source = "\n" * text.count("\n", 0, recipe.start(1)) + recipe[1]
            exec(compile(source, DOCS / page, "exec"), names)
    finally:
        heddle.set_numerical_checks()
