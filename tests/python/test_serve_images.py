"""What images cost `heddle serve` and `heddle chat`."""

from pathlib import Path
from typing import Any

import pytest
from PIL import Image
from serving import serve, wait_until
from test_chat_cli import chat
from test_serve_tools import png_url, with_images
from test_vision import PROCESSOR, expected, saved  # noqa: F401

import heddle

# 64 pixels square, which is 16 tokens.
SHRINK = ["--shrink-images-to", 4096]


def test_images_are_shrunk_and_shared(saved: tuple[Path, Any], tmp_path: Path) -> None:  # noqa: F811
    folder, oracle = saved
    Image.new("RGB", (200, 200)).save(picture := tmp_path / "black.png")
    messages = with_images(png_url(200))
    messages[0]["content"][0]["image_url"]["detail"] = "low"
    with serve(folder, *SHRINK) as served:
        answer = served.chat(messages, max_tokens=1, n=3, logprobs=True, temperature=0)
    ids = heddle.llm.Tokenizer.from_model(folder).encode("[<image>]What is it?", False)
    rows = expected(oracle, ids, [picture], size=PROCESSOR["size"] | {"longest_edge": 4096})
    assert answer.usage.prompt_tokens == len(rows) == len(ids) + 15
    best = pytest.approx(float(rows[-1].log_softmax(0).max()), abs=1e-3)
    assert [choice.logprobs.content[0].logprob for choice in answer.choices] == [best] * 3
    log = chat(folder, "What is it?", "--image", picture, "--max-tokens", 1, *SHRINK)[2]
    assert f"read {len(rows)} tokens" in log


def test_a_hang_up_is_noticed_between_images(saved: tuple[Path, Any]) -> None:  # noqa: F811
    # Read to its end, the request would be a 400.
    messages = with_images(*[png_url(900)] * 60, "data:image/png;base64,abcd")
    with serve(saved[0]) as served:
        served.start({"messages": messages}, "chat/completions").close()
        wait_until(lambda: any("completions" in name for name in served.metrics()))
        assert served.metrics()["responses_total /v1/chat/completions 499"] == 1
