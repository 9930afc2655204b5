"""Adapters on a whole MLP in 16 bits, which Hopper GPUs train as one operator, against PEFT."""

from pathlib import Path
from typing import Any

import pytest
import torch
from llamas import random_ids, save_llama
from oracle import ours
from test_lora import disturb, examples, gradient_errors, oracle_loss, trained, wrap_alike
from test_nf4 import round_layers

import heddle


def twins(folder: Path, device: str, dtype: str, rank: int, **load: Any) -> list[Any]:
    """Ours, PEFT's in the same dtype, and PEFT's in f32."""
    sizes = {"num_hidden_layers": 1, "intermediate_size": 320, "attn_implementation": "eager"}
    base = save_llama(folder, mlp_bias=True, **sizes).to(getattr(torch, dtype))
    base.save_pretrained(folder)
    model = heddle.llm.load(folder, device=device, **load)
    heddle.llm.add_lora(model, rank=rank, targets=["o_proj", "gate_proj", "up_proj", "down_proj"])
    disturb(model)
    oracles = [
        type(base).from_pretrained(folder, dtype=each, attn_implementation="eager")
        for each in (base.dtype, torch.float32)
    ]
    oracles = [round_layers(each.requires_grad_(False)) if load else each for each in oracles]
    return [model, *(wrap_alike(each, model, r=rank, lora_alpha=2 * rank) for each in oracles)]


def assert_as_near_as_peft(model: Any, narrow: Any, exact: Any) -> None:
    own, other = gradient_errors(model, exact), gradient_errors(narrow, exact)
    assert {name: error for name, error in own.items() if not error <= 2 * other[name]} == {}


@pytest.mark.parametrize(
    ("dtype", "rank", "load", "checkpoints"),
    [("bfloat16", 16, {}, False), ("float16", 3, {"quantize": "nf4"}, True)],
)
def test_gradients(
    tmp_path: Path, device: str, dtype: str, rank: int, load: Any, checkpoints: bool
) -> None:
    model, *oracles = twins(tmp_path, device, dtype, rank, **load)
    batch = examples(90, 45)
    place = heddle.Device(device)
    with heddle.Profiler(place) as profiler:
        model.loss(batch, checkpoint_activations=checkpoints).backward()
    names = {kernel.name for kernel in profiler.profile.kernels}
    assert ("swiglu_backward" in names) == ("attention_hopper" in names)
    for oracle in oracles:
        oracle_loss(oracle, batch).backward()
    assert_as_near_as_peft(model, *oracles)


def test_second_derivatives(tmp_path: Path, device: str) -> None:
    sides = twins(tmp_path, device, "bfloat16", 8)
    ids = random_ids(1, 20)
    scores = [sides[0](ours(ids, device)), *(oracle(ids).logits for oracle in sides[1:])]
    for library, side, own in zip((heddle, torch, torch), sides, scores, strict=True):
        parameters = list(trained(side).values())
        slopes = library.autograd.grad(own.float().square().mean(), parameters, create_graph=True)
        sum(slope.square().sum() for slope in slopes).backward()
    assert_as_near_as_peft(*sides)
