"""Qwen3.5 with images, against transformers and its image processor."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers
from llamas import (
    HYBRID,
    assert_decodes_as,
    edit_json,
    random_ids,
    relative_error,
    save_byte_tokenizer,
    save_random,
)
from PIL import Image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

import heddle

IMAGE = 257
VISION = {
    "depth": 2,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_heads": 2,
    "patch_size": 8,
    "out_hidden_size": 64,
    "num_position_embeddings": 36,
}
PROCESSOR = {
    "size": {"shortest_edge": 3000, "longest_edge": 20000},
    "patch_size": 8,
    "image_mean": [0.5, 0.4, 0.3],
    "image_std": [0.5, 0.3, 0.2],
}
TEMPLATE = (
    "{% for m in messages %}{% for part in m.content %}"
    "{{ '[<image>]' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Any]:
    folder = tmp_path_factory.mktemp("model")
    config = transformers.Qwen3_5Config(
        text_config=HYBRID, vision_config=VISION, image_token_id=IMAGE
    )
    oracle = save_random(folder, config, kind=transformers.AutoModelForImageTextToText)
    transformers.Qwen2VLImageProcessorPil(**PROCESSOR).save_pretrained(folder)
    tokenizer = save_byte_tokenizer(folder)
    tokenizer.add_special_tokens(["<image>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder, oracle


@pytest.fixture(scope="module")
def files(tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    """A photograph, which must shrink, and two parts of it: one to enlarge, and one that fits."""
    photo = Path(pytest.importorskip("sklearn.datasets").__file__).with_name("images") / "china.jpg"
    folder = tmp_path_factory.mktemp("images")
    Image.open(photo).crop((200, 100, 219, 150)).save(folder / "small.png")
    Image.open(photo).crop((100, 100, 172, 188)).save(folder / "near.png")
    return [photo, folder / "small.png", folder / "near.png"]


def expected(oracle: Any, ids: list[int], files: list[Path], **options: Any) -> torch.Tensor:
    processor = transformers.Qwen2VLImageProcessorPil(**PROCESSOR)
    inputs = processor([Image.open(file) for file in files], return_tensors="pt", **options)
    counts = iter((inputs["image_grid_thw"].prod(-1) // 4).tolist())
    long = torch.tensor([[x for i in ids for x in ([i] * next(counts) if i == IMAGE else [i])]])
    return oracle(long, mm_token_type_ids=(long == IMAGE).int(), use_cache=False, **inputs).logits[
        0
    ]


def text(length: int) -> list[int]:
    return random_ids(length, vocabulary=256, seed=length).tolist()


def read(files: list[Path]) -> list[heddle.Tensor]:
    return [heddle.data.read_image(file) for file in files]


def logits_of(model: heddle.llm.Model, ids: list[int], images: list[heddle.Tensor]) -> torch.Tensor:
    return torch.from_numpy(model.prompt_logits(ids, images=images).to("cpu").numpy())


def test_prefill_and_cached_decoding_match(
    saved: tuple[Path, Any], files: list[Path], device: str
) -> None:
    folder, oracle = saved
    model = heddle.llm.load(folder, device=device)
    assert set(model.state_dict()) == set(oracle.state_dict())
    ids = [*text(5), IMAGE, *text(2), IMAGE, *text(1), IMAGE, *text(9)]
    assert relative_error(logits_of(model, ids, read(files)), expected(oracle, ids, files)) < 1e-4
    plain = oracle(torch.tensor([text(40)])).logits[0]
    assert relative_error(logits_of(model, text(40), []), plain) < 1e-4

    # The chunks cut the images, and the requests differ in nothing but those.
    jobs = [(ids, files), (ids, files[::-1]), ([IMAGE], files[1:2])]
    options = {"max_tokens": 10, "logprobs": 20, "logit_bias": {IMAGE: -100.0}}
    with heddle.llm.Engine(model, max_step_tokens=29) as engine:
        requests = [engine.submit(own, images=read(shown), **options) for own, shown in jobs]
        for (own, shown), request in zip(jobs, requests, strict=True):
            tokens = list(request)
            rows = expected(oracle, own + [token.id for token in tokens[:-1]], shown)
            assert_decodes_as(rows[-10:], tokens)
            assert request.result().prompt_tokens == len(rows) - 9


def test_sixteen_bits(saved: tuple[Path, Any], files: list[Path], device: str) -> None:
    oracle = transformers.AutoModelForImageTextToText.from_pretrained(saved[0], dtype="bfloat16")
    ids = [*text(5), IMAGE, *text(9)]
    theirs = expected(oracle.requires_grad_(False), ids, files[:1])
    exact = expected(oracle.float(), ids, files[:1])
    model = heddle.llm.load(saved[0], device=device, dtype=heddle.bfloat16)
    assert relative_error(logits_of(model, ids, read(files[:1])), exact) <= 2 * relative_error(
        theirs, exact
    )


@pytest.mark.parametrize("sides", [(1, 1), (24, 40), (8, 1500), (1300, 9), (137, 150), (701, 333)])
def test_any_size_is_resized_as_pillow_does(
    saved: tuple[Path, Any], tmp_path: Path, sides: tuple[int, int]
) -> None:
    noise = np.random.default_rng(0).choice(np.array([0, 90, 255], np.uint8), (*sides, 3))
    Image.fromarray(noise).save(file := tmp_path / "noise.png")
    ours = logits_of(heddle.llm.load(saved[0]), [IMAGE, 1], read([file]))
    # Pillow 13 sometimes resizes the height first, where earlier ones and torchvision never do.
    height, width = smart_resize(*sides, 16, *PROCESSOR["size"].values())
    Image.open(file).resize((width, sides[0])).resize((width, height)).save(file)
    assert relative_error(ours, expected(saved[1], [IMAGE, 1], [file], do_resize=False)) < 1e-4


def test_a_large_image_is_encoded_between_others_tokens(
    saved: tuple[Path, Any], files: list[Path], tmp_path: Path
) -> None:
    folder = shutil.copytree(saved[0], tmp_path / "model")
    edit_json(
        folder / "preprocessor_config.json", size={"shortest_edge": 3000, "longest_edge": 1 << 20}
    )
    ids, images = [IMAGE, 1], read(files[:1])
    with heddle.llm.Engine.load(folder, max_image_pixels=20000) as engine:
        tokens = list(engine.submit(ids, images=images, max_tokens=1, logprobs=20))
        assert_decodes_as(expected(saved[1], ids, files[:1])[-1:], tokens)

    images = [images[0][:, :320, :400]]
    with heddle.llm.Engine.load(folder, max_step_tokens=16) as engine:
        large = engine.submit(ids, images=images, max_tokens=1, logprobs=20)
        # The image takes sixteen turns, so a later request overtakes it.
        assert (
            engine.submit([1], max_tokens=1).result().prefill_seconds
            < large.result().prefill_seconds
        )
        rows = logits_of(engine.model, ids, images)
        assert_decodes_as(rows[-1:], list(large))
        before = engine.stats().prompt_tokens
        dropped = engine.submit(ids, images=images)
        dropped.cancel()
        assert dropped.result().finish_reason == "cancelled"
        assert engine.stats().prompt_tokens == before


def test_bad_images(saved: tuple[Path, Any], tmp_path: Path) -> None:
    def blank(*shape: int) -> heddle.Tensor:
        return heddle.zeros(*shape, dtype=heddle.uint8)

    with heddle.llm.Engine.load(saved[0], context_length=100) as engine:
        for ids, images, part in [
            ([1], [blank(3, 9, 9)], "0 image tokens for 1 images"),
            ([IMAGE], [blank(9, 9, 3)], r"u8 \[3, height, width\]"),
            ([IMAGE], [blank(3, 0, 9)], "at least one pixel"),
            ([IMAGE], [blank(3, 1, 201)], "200 times as long"),
            ([IMAGE] * 2, [blank(3, 999, 999)] * 2, "with its images, a prompt of 128 tokens"),
        ]:
            with pytest.raises(ValueError, match=part):
                engine.submit(ids, images=images)
    folder = shutil.copytree(saved[0], tmp_path / "model")
    edit_json(folder / "preprocessor_config.json", resample=1)
    with pytest.raises(NotImplementedError, match="resampling filter '1'"):
        heddle.llm.load(folder)
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(ValueError, match=r"has no preprocessor_config\.json"):
        heddle.llm.load(folder).prompt_logits([IMAGE], images=[blank(3, 9, 9)])


def test_the_program_takes_an_image(saved: tuple[Path, Any], files: list[Path]) -> None:
    folder, oracle = saved
    program = os.environ.get("HEDDLE_PROGRAM", "build/bin/heddle")
    flags = ["--image", files[0], "--image", files[1], "--max-tokens", "6"]
    command = [program, "generate", folder, "--prompt", "What is it?", "--json", *flags]
    printed = json.loads(subprocess.check_output(command))
    rows = expected(oracle, printed["prompt_ids"] + printed["token_ids"][:-1], files[:2])
    assert printed["token_ids"] == rows[-6:].argmax(-1).tolist()
    chat = subprocess.run(
        [program, "chat", folder, *flags], input=b"What is it?\n", capture_output=True
    )
    assert printed["text"].strip() in chat.stdout.decode()


def test_the_server_takes_an_image(saved: tuple[Path, Any], files: list[Path]) -> None:
    serving = pytest.importorskip("serving", exc_type=ImportError)
    folder, oracle = saved
    urls = [f"data:image/{kind};base64," for kind in ("jpeg", "png")]
    parts: list[Any] = [
        {
            "type": "image_url",
            "image_url": {"url": url + base64.b64encode(file.read_bytes()).decode()},
        }
        for url, file in zip(urls, files, strict=False)
    ]
    with serving.serve(folder) as served:
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "Well?"}]}]
        answer = served.chat(messages, max_tokens=1, logprobs=True, temperature=0)
    ids = heddle.llm.Tokenizer.from_model(folder).encode("[<image>][<image>]Well?", False)
    rows = expected(oracle, ids, files[:2])
    assert answer.usage.prompt_tokens == len(rows)
    best = float(rows[-1].log_softmax(0).max())
    assert answer.choices[0].logprobs.content[0].logprob == pytest.approx(best, abs=1e-3)
