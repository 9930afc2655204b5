"""`heddle.llm.save` and merged adapters, as transformers and PEFT read and make them."""

import fcntl
import os
import resource
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from llamas import (
    HYBRID,
    logits,
    random_ids,
    relative_error,
    save_byte_tokenizer,
    save_llama,
    save_random,
)
from safetensors.torch import load_file
from test_families import save_family
from test_nf4 import round_layers
from test_quantized_models import write_gguf
from test_vision import IMAGE, PROCESSOR, VISION

import heddle


def reload(folder: Path, kind: Any = transformers.AutoModelForCausalLM) -> Any:
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.requires_grad_(False)


def assert_same_weights(model: Any, oracle: Any) -> None:
    torch.testing.assert_close(model.state_dict(), oracle.state_dict(), rtol=0, atol=0)


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("quantize", [None, "nf4"])
@pytest.mark.parametrize("name", ["qwen2", "qwen3_moe_mixed", "qwen3_5", "gpt2", "gpt2_scaled"])
def test_transformers_reads_each_family(
    tmp_path: Path, device: str, name: str, quantize: str | None
) -> None:
    oracle = save_family(tmp_path / "in", name)
    model = heddle.llm.load(tmp_path / "in", device, quantize=quantize)
    assert model.name == str(tmp_path / "in")
    heddle.llm.save(model, tmp_path / "out")
    assert_same_weights(reload(tmp_path / "out"), round_layers(oracle) if quantize else oracle)
    before, after = (load_file(tmp_path / side / "model.safetensors") for side in ("in", "out"))
    assert after.keys() == before.keys()


def test_a_model_with_images_keeps_its_tower_and_files(tmp_path: Path) -> None:
    source, out, kind = tmp_path / "in", tmp_path / "out", transformers.AutoModelForImageTextToText
    config = transformers.Qwen3_5Config(
        text_config=HYBRID, vision_config=VISION, image_token_id=IMAGE
    )
    oracle = save_random(source, config, kind=kind)
    transformers.Qwen2VLImageProcessorPil(**PROCESSOR).save_pretrained(source)
    save_byte_tokenizer(source)
    (source / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (source / "notes.txt").write_text("no part of the model")
    heddle.llm.save(heddle.llm.load(source, "cpu", quantize="nf4"), out)
    assert_same_weights(reload(out, kind), round_layers(oracle))
    before, after = contents(source), contents(out)
    differing = {name for name in before if before[name] != after.get(name)}
    assert differing - {"config.json"} == {"model.safetensors", "notes.txt"}
    assert heddle.llm.load(out, "cpu").takes_images


def test_shards_dtypes_and_saving_in_place(tmp_path: Path) -> None:
    oracle = save_llama(tmp_path, tie_word_embeddings=True)
    (tmp_path / "log.jsonl").write_text("kept")
    others = set(contents(tmp_path)) - {"model.safetensors"}
    model = heddle.llm.load(tmp_path, "cpu")
    model.state_dict()["model.norm.weight"].mul_(2)
    oracle.model.norm.weight.mul_(2)
    heddle.llm.save(model, tmp_path, shard_bytes=70_000)
    shards = list(tmp_path.glob("model-*.safetensors"))
    assert len(shards) > 3 and not (tmp_path / "model.safetensors").exists()
    assert all(sum(x.nbytes for x in load_file(path).values()) <= 70_000 for path in shards)
    assert_same_weights(reload(tmp_path), oracle)
    ids = random_ids(1, 9)
    assert relative_error(logits(heddle.llm.load(tmp_path, "cpu"), ids), oracle(ids).logits) < 1e-4
    heddle.llm.save(model, tmp_path, dtype=heddle.bfloat16)
    assert set(contents(tmp_path)) == others | {"model.safetensors"}
    assert_same_weights(reload(tmp_path), oracle.bfloat16())


def test_links_are_replaced_and_not_written_through(tmp_path: Path) -> None:
    save_llama(tmp_path / "blobs")
    before = contents(tmp_path / "blobs")
    (tmp_path / "links").mkdir()
    for name in before:
        (tmp_path / "links" / name).symlink_to(tmp_path / "blobs" / name)
    heddle.llm.save(heddle.llm.load(tmp_path / "links", "cpu", heddle.float16), tmp_path / "links")
    assert contents(tmp_path / "blobs") == before
    assert reload(tmp_path / "links").dtype == torch.float16


def test_a_failure_leaves_the_folder_as_it_was(tmp_path: Path) -> None:
    source = tmp_path / "in"
    save_llama(source)
    before, model = contents(source), heddle.llm.load(source, "cpu")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            heddle.llm.save(model, source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    model.state_dict()["model.norm.weight"].fill_(1e6)
    for folder in (source, tmp_path / "out"):
        with pytest.raises(ValueError, match=r"'model\.norm\.weight' is too large for f16"):
            heddle.llm.save(model, folder, dtype=heddle.float16, shard_bytes=70_000)
    assert contents(source) == before and not (tmp_path / "out").exists()


def test_one_save_at_a_time(tmp_path: Path) -> None:
    save_llama(tmp_path)
    model = heddle.llm.load(tmp_path, device="cpu")
    other = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    with pytest.raises(OSError, match="another model is being saved"):
        heddle.llm.save(model, tmp_path)
    os.close(other)
    for _ in range(2):
        heddle.llm.save(model, tmp_path)


def test_what_cannot_be_saved(tmp_path: Path) -> None:
    path, _ = write_gguf(tmp_path, "qwen3")
    with pytest.raises(NotImplementedError, match="is a GGUF file"):
        heddle.llm.save(heddle.llm.load(path, "cpu"), tmp_path / "out")
    save_llama(tmp_path / "in")
    model = heddle.llm.load(tmp_path / "in", "cpu")
    with pytest.raises(OSError, match="cannot write"):
        heddle.llm.save(model, path)
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match="holds an adapter"):
        heddle.llm.save(model, tmp_path)
    (tmp_path / "used").mkdir()
    (tmp_path / "used/chat_template.jinja").write_text("another model's")
    with pytest.raises(ValueError, match=r"holds chat_template\.jinja, which this model lacks"):
        heddle.llm.save(model, tmp_path / "used")
    (tmp_path / "in").rename(tmp_path / "moved")
    with pytest.raises(OSError, match="is gone"):
        heddle.llm.save(model, tmp_path / "out")
