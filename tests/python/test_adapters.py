"""PEFT folders, read and written, against PEFT."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from adapters import adapted_layers, load_peft, save_peft
from llamas import (
    HYBRID,
    edit_json,
    greedy,
    logits,
    random_ids,
    relative_error,
    save_llama,
    save_random,
)
from safetensors.torch import load_file, save_file
from test_families import save_family
from test_quantized_models import write_awq, write_gguf, write_hybrid_gguf
from test_vision import VISION

import heddle
from heddle.llm import load_adapter, remove_adapter, save_adapter

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
BLOCK = ["q_proj", "v_proj"]
IDS = random_ids(2, 70)


@pytest.fixture(scope="module")
def llama(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Any]:
    """A folder that has "base" and "adapter"."""
    folder = tmp_path_factory.mktemp("llama")
    base = save_llama(folder / "base")
    save_peft(base, folder / "adapter", target_modules=["q_proj", "v_proj", "lm_head"])
    return folder, base


def load_f32(path: Path, device: str = "cpu") -> heddle.llm.Model:
    return heddle.llm.load(path, device=device, dtype=heddle.float32)


def assert_same_logits(model: heddle.llm.Model, oracle: Any) -> None:
    assert relative_error(logits(model, IDS), oracle(IDS).logits) < 1e-4


def assert_round_trip(model: heddle.llm.Model, base: Any, folder: Path, **settings: Any) -> None:
    """PEFT's adapter runs here, and PEFT runs what is then saved."""
    oracle = save_peft(base, folder / "theirs", **settings)
    assert relative_error(base(IDS).logits, oracle(IDS).logits) > 1e-2
    assert sorted(load_adapter(model, folder / "theirs")) == adapted_layers(oracle)
    assert_same_logits(model, oracle)
    save_adapter(model, folder / "ours")
    again = load_peft(base, folder / "ours")
    assert adapted_layers(again) == adapted_layers(oracle)
    assert_same_logits(model, again)


@pytest.mark.parametrize("name", ["mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "gpt2"])
def test_every_family(tmp_path: Path, device: str, name: str) -> None:
    base = save_family(tmp_path, name)
    targets = ATTENTION if name == "qwen3_moe" else "all-linear"
    assert_round_trip(load_f32(tmp_path, device), base, tmp_path, target_modules=targets)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_rslora": True, "r": 5, "lora_alpha": 2.5, "lora_dropout": 0.5},
        {
            "rank_pattern": {"1.self_attn.[qv]_proj": 2, r"^model\.layers\.\d\.mlp.down_proj": 9},
            "alpha_pattern": {"1.mlp.up_proj": 1, "up_proj": 20},
        },
        {"target_modules": r".*\blayers\.1\.\w+\.(k|up)_proj", "init_lora_weights": "gaussian"},
        {"target_modules": ["o_proj", "0.mlp.gate_proj", "lm_head"]},
        {"target_modules": ATTENTION, "layers_to_transform": [1], "layers_pattern": "layers"},
        {"target_modules": ATTENTION, "exclude_modules": ["0.self_attn.v_proj"]},
        {"target_modules": ["q_proj", "model.layers.1.mlp.up_proj"], "layers_to_transform": 0},
    ],
    ids=["rslora", "patterns", "regex", "head", "blocks", "excluded", "one_block"],
)
def test_options(llama: tuple[Path, Any], tmp_path: Path, settings: dict[str, Any]) -> None:
    assert_round_trip(load_f32(llama[0] / "base"), llama[1], tmp_path, **settings)


def test_quantized_bases(tmp_path: Path) -> None:
    path, twin = write_gguf(tmp_path, "llama")
    assert_round_trip(load_f32(path), twin, tmp_path)
    twin = write_awq(tmp_path / "awq", "llama", {}, ["0.self_attn.k_proj"])
    assert_round_trip(load_f32(tmp_path / "awq"), twin, tmp_path)


def test_a_hybrid_gguf_file_whose_heads_have_another_order(tmp_path: Path) -> None:
    path, twin = write_hybrid_gguf(tmp_path)
    assert_round_trip(load_f32(path), twin, tmp_path)


def test_dense_layers_among_experts(tmp_path: Path) -> None:
    base = save_family(tmp_path, "qwen3_moe_mixed")
    dense = [f"model.layers.0.mlp.{name}_proj.weight" for name in ("gate", "up", "down")]
    # A parameter's name ends in ".weight" for the patterns too, so the first matches nothing.
    for modules, key in ((["q_proj"], "up_proj"), ([], "up_proj.weight")):
        settings = {
            "target_modules": modules,
            "target_parameters": dense,
            "alpha_pattern": {key: 40},
        }
        assert_round_trip(load_f32(tmp_path), base, tmp_path, **settings)

    save_peft(base, tmp_path / "experts")
    with pytest.raises(NotImplementedError, match="target_parameters"):
        load_adapter(load_f32(tmp_path), tmp_path / "experts")


def test_a_hybrid_with_and_without_its_image_encoder(tmp_path: Path) -> None:
    config = transformers.Qwen3_5Config(text_config=HYBRID, vision_config=VISION)
    whole = save_random(tmp_path / "whole", config, kind=transformers.AutoModelForImageTextToText)
    text = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    text.requires_grad_(False).save_pretrained(tmp_path / "text")
    settings = {"target_modules": ["q_proj", "0.mlp.up_proj"], "rank_pattern": {"q_proj": 2}}
    model, text_model = load_f32(tmp_path / "whole"), load_f32(tmp_path / "text")
    assert_round_trip(model, whole, tmp_path, **settings)
    load_adapter(text_model, tmp_path / "theirs")
    assert_same_logits(text_model, load_peft(whole, tmp_path / "theirs"))

    oracle = save_peft(text, tmp_path / "of_text", seed=1)
    load_adapter(model, tmp_path / "of_text")
    assert_same_logits(model, oracle)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_pickles(llama: tuple[Path, Any], tmp_path: Path, dtype: torch.dtype) -> None:
    folder, base = llama
    shutil.copy(folder / "adapter" / CONFIG, tmp_path)
    tensors = {name: x.to(dtype) for name, x in load_file(folder / "adapter" / WEIGHTS).items()}
    torch.save(tensors, tmp_path / "adapter_model.bin")
    model = load_f32(folder / "base")
    load_adapter(model, tmp_path)
    assert {x.dtype for x in model.parameters()} == {heddle.float32}
    # PEFT would take the rounded copy of the output layer too.
    del tensors["base_model.model.lm_head.base_layer.weight"]
    save_file(tensors, tmp_path / WEIGHTS)
    assert_same_logits(model, load_peft(base, tmp_path))


def test_frozen_or_trainable(llama: tuple[Path, Any]) -> None:
    model = heddle.llm.load(llama[0] / "base", device="cpu", dtype=heddle.bfloat16)
    load_adapter(model, llama[0] / "adapter")
    assert not any(x.requires_grad for x in model.parameters())
    layers = load_adapter(model, llama[0] / "adapter", trainable=True)
    trained = {name: x.dtype for name, x in model.named_parameters() if x.requires_grad}
    assert trained == {f"{name}.lora_{m}.weight": heddle.float32 for name in layers for m in "AB"}
    dict(model.named_parameters())["model.norm.weight"].requires_grad_()
    with pytest.raises(ValueError, match=r"model\.norm\.weight is being trained"):
        save_adapter(model, llama[0] / "partial")
    assert not (llama[0] / "partial").exists()


def test_generate_follows_the_adapter(llama: tuple[Path, Any], tmp_path: Path, device: str) -> None:
    folder, base = llama
    model, prompt = load_f32(folder / "base", device), random_ids(9).tolist()
    answers = []

    def assert_answers_as(oracle: Any) -> None:
        answers.append(model.generate(prompt, max_tokens=8).token_ids)
        assert answers[-1] == greedy(oracle, prompt, 8)

    assert_answers_as(base)
    for seed, alpha in [(0, 6), (0, 20), (1, 20)]:
        oracle = save_peft(base, tmp_path, seed, lora_alpha=alpha)
        load_adapter(model, tmp_path, trainable=True)
        assert_answers_as(oracle)
    # As an optimizer's step does.
    with heddle.no_grad():
        for name, parameter in [*model.named_parameters(), *oracle.named_parameters()]:
            if "lora_B" in name:
                parameter.mul_(-1)
    assert_answers_as(oracle)
    assert len(set(map(tuple, answers))) == 5
    remove_adapter(model)
    assert_answers_as(base)
    assert set(model.state_dict()) == set(base.state_dict())


def test_saving_is_repeatable_and_keeps_to_its_files(
    llama: tuple[Path, Any], tmp_path: Path
) -> None:
    model = load_f32(llama[0] / "base")
    with pytest.raises(ValueError, match="no LoRA"):
        save_adapter(model, tmp_path / "a")
    assert not (tmp_path / "a").exists()
    load_adapter(model, llama[0] / "adapter")
    (tmp_path / "notes.txt").write_text("mine")
    save_adapter(model, tmp_path)
    load_adapter(model, tmp_path)
    save_adapter(model, tmp_path / "a/b")
    assert {x.name for x in tmp_path.iterdir()} == {CONFIG, WEIGHTS, "notes.txt", "a"}
    for file in (CONFIG, WEIGHTS):
        assert (tmp_path / file).read_bytes() == (tmp_path / "a/b" / file).read_bytes()
    settings = json.loads((tmp_path / CONFIG).read_text())
    assert settings["target_modules"] == ["lm_head", "q_proj", "v_proj"]
    with pytest.raises(OSError, match=r"notes\.txt"):
        save_adapter(model, tmp_path / "notes.txt")


class Spoiled:
    """A copy of an adapter to spoil, and a model that has another."""

    def __init__(self, llama: tuple[Path, Any], folder: Path) -> None:
        self.folder = Path(shutil.copytree(llama[0] / "adapter", folder / "spoiled"))
        self.model = load_f32(llama[0] / "base")
        self.oracle = save_peft(llama[1], folder / "kept", target_modules=["q_proj", "up_proj"])
        load_adapter(self.model, folder / "kept")
        self.files = {name: (self.folder / name).read_bytes() for name in (CONFIG, WEIGHTS)}

    def assert_refused(self, kind: type[Exception], message: str) -> None:
        """It then mends the copy."""
        with pytest.raises(kind, match=re.escape(message)):
            load_adapter(self.model, self.folder)
        assert_same_logits(self.model, self.oracle)
        for name, content in self.files.items():
            (self.folder / name).write_bytes(content)


def test_other_options_are_refused_by_name(llama: tuple[Path, Any], tmp_path: Path) -> None:
    spoiled = Spoiled(llama, tmp_path)
    for key, value in [
        ("use_dora", True),
        ("modules_to_save", ["norm"]),
        ("bias", "all"),
        ("lora_bias", True),
        ("target_parameters", ["mlp.experts.down_proj"]),
        ("layer_replication", [[0, 1]]),
        ("alora_invocation_tokens", [1, 2]),
        ("trainable_token_indices", [0]),
        ("init_lora_weights", "pissa_niter_4"),
        ("init_lora_weights", "olora"),
        ("init_lora_weights", "loftq"),
        ("peft_type", "IA3"),
        ("task_type", "SEQ_CLS"),
        ("from_the_future", 0),
    ]:
        edit_json(spoiled.folder / CONFIG, **{key: value})
        spoiled.assert_refused(NotImplementedError, f"the option '{key}' is not supported")
    edit_json(spoiled.folder / CONFIG, a=None, b=False, c=[], d={}, e="")
    assert len(load_adapter(spoiled.model, spoiled.folder)) == 5


def test_wrong_settings(llama: tuple[Path, Any], tmp_path: Path) -> None:
    spoiled = Spoiled(llama, tmp_path)
    for changes, message in [
        ({"r": 8}, "gives it a rank of 8"),
        ({"rank_pattern": {"v_proj": 2}}, "gives it a rank of 2"),
        ({"r": 0}, "r must be a whole number"),
        ({"lora_alpha": "6"}, "lora_alpha must be a number"),
        ({"lora_dropout": 1}, "lora_dropout must be under 1"),
        ({"peft_type": None}, "peft_type is missing"),
        ({"target_modules": None}, "target_modules is missing"),
        ({"target_modules": "(q_proj"}, "'(q_proj' is not a regular expression"),
        ({"target_modules": r"lm_head|((.*)*)*\d"}, "takes too long"),
        ({"target_modules": ["q_proj", "lm_head"]}, "v_proj', which is not among the targets"),
        (
            {"layers_to_transform": [0], "target_modules": [*BLOCK, "lm_head"]},
            "layers.1.self_attn.q_proj', which is not",
        ),
        (
            {"layers_to_transform": [0, 1], "target_modules": [*BLOCK, "lm_head", "k_proj"]},
            "no matrices for",
        ),
        ({"layers_to_transform": [0, 1], "layers_pattern": "h"}, "which is not among the targets"),
        ({"target_modules": ".*"}, "no matrices for 'model.layers.0.self_attn.k_proj'"),
    ]:
        edit_json(spoiled.folder / CONFIG, **changes)
        spoiled.assert_refused(ValueError, message)
    for file in (CONFIG, WEIGHTS):
        (spoiled.folder / file).write_bytes(spoiled.files[file][:-9])
        spoiled.assert_refused(ValueError, file)
        (spoiled.folder / file).unlink()
        spoiled.assert_refused(OSError, f"has no {file}")
    with pytest.raises(OSError, match="there is no folder"):
        load_adapter(spoiled.model, tmp_path / "absent")


def test_wrong_tensors(llama: tuple[Path, Any], tmp_path: Path) -> None:
    spoiled = Spoiled(llama, tmp_path)
    tensors = load_file(llama[0] / "adapter" / WEIGHTS)
    down, up = f"{QUERY}.lora_A.weight", f"{QUERY}.lora_B.weight"
    deeper = {name.replace(".0.", ".7."): tensors[name].clone() for name in (down, up)}
    head = "base_model.model.lm_head.base_layer.weight"
    embedding = "base_model.model.model.embed_tokens.lora_embedding_A"
    for changes, kind, message in [
        ({up: None}, ValueError, f"'{up}' is missing"),
        (dict.fromkeys(tensors), ValueError, "no LoRA matrices"),
        ({down: torch.ones(4, 63)}, ValueError, "[64, 63], and the model's is [64, 64]"),
        ({down: torch.ones(4)}, ValueError, "of [4] has no place"),
        ({down: tensors[down].int()}, ValueError, "is 'I32'"),
        ({up: tensors[up].log()}, ValueError, f"'{up}' holds a NaN"),
        ({down: tensors[down].half() / 0}, ValueError, f"'{down}' holds a NaN or an infinity"),
        ({up: torch.full((64, 4), 3e38)}, ValueError, "too large for f32"),
        (deeper, ValueError, "'model.layers.7.self_attn.q_proj', which is no linear layer"),
        ({f"{QUERY}.lora_magnitude_vector": torch.ones(64)}, ValueError, "lora_magnitude_vector"),
        ({embedding: torch.ones(4, 259)}, NotImplementedError, "LoRA on an embedding"),
        ({head: tensors[head] * 1.1}, NotImplementedError, "differs from the model's"),
        ({head: torch.ones(300, 64)}, ValueError, "[300, 64], and the model's is [259, 64]"),
    ]:
        kept = {name: x for name, x in (tensors | changes).items() if x is not None}
        save_file(kept, spoiled.folder / WEIGHTS)
        spoiled.assert_refused(kind, message)
