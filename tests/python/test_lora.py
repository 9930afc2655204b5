"""Training language models in one's own loop, against transformers and PEFT."""

import gc
from pathlib import Path
from typing import Any

import peft
import pytest
import torch
from llamas import logits, random_ids, relative_error, save_llama
from oracle import ours, theirs
from test_families import save_family
from test_nf4 import round_layers

import heddle
from heddle.llm import Example

FAMILIES = ["mistral", "qwen2", "qwen3_odd", "qwen3_moe_mixed", "qwen3_5", "gpt2_scaled"]


def save_tame(folder: Path, name: str) -> Any:
    """With the usual weights, the oracle's own gradients are up to 8e-5 from those in f64."""
    oracle = save_family(folder, name)
    for parameter in oracle.parameters():
        parameter.mul_(0.5 if parameter.dim() > 1 else 1)
    oracle.save_pretrained(folder)
    return oracle


def examples(*lengths: int, seed: int = 0) -> list[Example]:
    """The first third of each is a prompt."""
    rows = [random_ids(length, seed=seed + length).tolist() for length in lengths]
    return [Example(ids, [-100] * (len(ids) // 3) + ids[len(ids) // 3 :]) for ids in rows]


def oracle_loss(oracle: Any, batch: list[Example]) -> torch.Tensor:
    """Each example is a pass of its own."""
    count = sum(example.supervised_tokens for example in batch)
    return sum(
        oracle(
            input_ids=torch.tensor([example.ids]),
            labels=torch.tensor([example.labels]),
            num_items_in_batch=count,
        ).loss
        for example in batch
    )


def trained(model: Any) -> dict[str, Any]:
    """Under Heddle's names."""
    return {
        name.removeprefix("base_model.model.").replace(".default", ""): parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }


def wrap_alike(oracle: Any, model: heddle.llm.Model, **settings: Any) -> Any:
    """Gives the oracle the model's adapters."""
    own = trained(model)
    names = sorted({name.rsplit(".", 2)[0] for name in own})
    is_gpt2 = oracle.config.model_type == "gpt2"
    # By the type, PEFT would take a dense MLP's names for those of the experts.
    oracle.config.model_type = oracle.config.model_type.removesuffix("_moe")
    config = peft.LoraConfig(target_modules=names, fan_in_fan_out=is_gpt2, **settings)
    wrapped = peft.get_peft_model(oracle, config).eval()
    assert trained(wrapped).keys() == own.keys()
    for name, parameter in trained(wrapped).items():
        parameter.data.copy_(theirs(own[name].detach()))
    return wrapped


def disturb(model: heddle.llm.Model) -> None:
    """A new adapter's `up` is zeros, which would hide the gradient of its `down`."""
    heddle.manual_seed(1)
    for parameter in trained(model).values():
        parameter.detach().normal_(0, 0.05)


def gradient_errors(model: Any, oracle: Any) -> dict[str, float]:
    own, expected = trained(model), trained(oracle)
    assert own.keys() == expected.keys()
    grads = {name: p.grad if torch.is_tensor(p) else theirs(p.grad) for name, p in own.items()}
    return {name: relative_error(grads[name], expected[name].grad) for name in own}


def assert_same_gradients(model: Any, oracle: Any) -> None:
    errors = gradient_errors(model, oracle)
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


def test_twenty_steps_follow_peft(tmp_path: Path, device: str) -> None:
    oracle = save_llama(tmp_path)
    model = heddle.llm.load(tmp_path, device=device)
    heddle.manual_seed(0)
    heddle.llm.add_lora(model, rank=4, alpha=8)
    oracle = wrap_alike(oracle, model, r=4, lora_alpha=8)
    optimizers = [
        library.optim.AdamW(trained(side).values(), lr=1e-3, eps=1e-4)
        for library, side in [(heddle, model), (torch, oracle)]
    ]
    losses = []
    for step in range(20):
        batch = examples(31, 9, 24, seed=step % 2)
        loss, expected = model.loss(batch), oracle_loss(oracle, batch)
        losses.append(loss.item())
        assert losses[-1] == pytest.approx(expected.item(), rel=1e-4)
        loss.backward()
        expected.backward()
        if step > 0:  # At first the gradient of each `down` is zero.
            assert_same_gradients(model, oracle)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert losses[-2] < 0.9 * losses[0]


@pytest.mark.filterwarnings("ignore:.*(fan_in_fan_out|tie_word_embeddings)")
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_has_the_gradients_of_peft(tmp_path: Path, device: str, name: str) -> None:
    oracle = save_tame(tmp_path, name)
    model = heddle.llm.load(tmp_path, device=device)
    layers = heddle.llm.add_lora(model, rank=3, alpha=5, rslora=True)
    linear = (torch.nn.Linear, peft.tuners.lora.layer.Conv1D)
    every = [name for name, module in oracle.named_modules() if isinstance(module, linear)]
    assert sorted(layers) == sorted(set(every) - {"lm_head"})
    disturb(model)
    oracle = wrap_alike(oracle, model, r=3, lora_alpha=5, use_rslora=True)
    batch = examples(70, 1, 45)
    expected = oracle_loss(oracle, batch)
    expected.backward()
    for checkpoints in (False, True):
        model.zero_grad()
        loss = model.loss(batch, checkpoint_activations=checkpoints)
        assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
        loss.backward()
        assert_same_gradients(model, oracle)
    ids = random_ids(2, 20)
    with heddle.no_grad(), torch.no_grad():
        assert relative_error(logits(model, ids), oracle(ids).logits) < 1e-4


@pytest.mark.parametrize("name", ["qwen2", "qwen3_moe", "qwen3_5", "gpt2"])
def test_every_weight_has_a_gradient_through_the_logits_and_the_loss(
    tmp_path: Path, device: str, name: str
) -> None:
    oracle = save_tame(tmp_path, name).requires_grad_()
    model = heddle.llm.load(tmp_path, device=device).requires_grad_()
    ids = random_ids(2, 33)
    oracle(ids, labels=ids).loss.backward()
    own = ours(ids, device)
    scores = model(own)[:, :-1].flatten(0, 1)
    heddle.nn.functional.cross_entropy(scores, own[:, 1:].flatten()).backward()
    assert_same_gradients(model, oracle)
    model.zero_grad()
    model.loss([Example(row) for row in ids.tolist()]).backward()
    assert_same_gradients(model, oracle)


def test_gradients_pass_through_a_four_bit_base(tmp_path: Path, device: str) -> None:
    oracle = round_layers(save_tame(tmp_path, "qwen2"))
    model = heddle.llm.load(tmp_path, device=device, quantize="nf4")
    heddle.llm.add_lora(model, rank=4, alpha=8)
    disturb(model)
    oracle, batch = wrap_alike(oracle, model, r=4, lora_alpha=8), examples(31, 9, 24)
    model.loss(batch).backward()
    oracle_loss(oracle, batch).backward()
    assert_same_gradients(model, oracle)


def test_only_the_named_layers_are_adapted(tmp_path: Path, device: str) -> None:
    oracle = save_llama(tmp_path)
    model = heddle.llm.load(tmp_path, device=device).requires_grad_()
    layers = heddle.llm.add_lora(model, rank=3, targets=["v_proj", "1.mlp.up_proj", "lm_head"])
    values = [f"model.layers.{i}.self_attn.v_proj" for i in range(2)]
    assert layers == [*values, "model.layers.1.mlp.up_proj", "lm_head"]
    disturb(model)
    oracle = wrap_alike(oracle, model, r=3, lora_alpha=6)
    batch = examples(20, 12)
    model.loss(batch).backward()
    oracle_loss(oracle, batch).backward()
    assert_same_gradients(model, oracle)


def test_f32_adapters_on_a_bf16_base(tmp_path: Path, device: str) -> None:
    narrow = save_llama(tmp_path).to(torch.bfloat16)
    narrow.save_pretrained(tmp_path)
    model = heddle.llm.load(tmp_path, device=device)
    heddle.llm.add_lora(model, rank=8)
    disturb(model)
    assert {p.dtype for p in trained(model).values()} == {heddle.float32}
    kind = type(narrow)
    narrow, exact = (
        wrap_alike(kind.from_pretrained(tmp_path, dtype=dtype), model, r=8, lora_alpha=16)
        for dtype in (torch.bfloat16, torch.float32)
    )
    batch = examples(90, 38)
    model.loss(batch).backward()
    for oracle in (narrow, exact):
        oracle_loss(oracle, batch).backward()
    our_error, their_error = (max(gradient_errors(x, exact).values()) for x in (model, narrow))
    assert our_error <= 2 * their_error


def test_dropout_acts_only_in_training_and_is_recomputed_alike(tmp_path: Path, device: str) -> None:
    save_llama(tmp_path)
    model, plain = (heddle.llm.load(tmp_path, device=device) for _ in range(2))
    for each, dropout in [(model, 0.5), (plain, 0.0)]:
        heddle.llm.add_lora(each, rank=3, dropout=dropout)
        disturb(each)
    batch = examples(20, 12)

    def run(which: heddle.llm.Model, seed: int, **options: Any) -> tuple[float, torch.Tensor]:
        heddle.manual_seed(seed)
        loss = which.loss(batch, **options)
        grads = heddle.autograd.grad(loss, list(trained(which).values()))
        return loss.item(), torch.cat([theirs(grad).flatten() for grad in grads])

    loss, gradient = run(model, 5)
    assert len({loss, run(model, 6)[0], run(plain, 5)[0]}) == 3
    assert relative_error(run(model, 5, checkpoint_activations=True)[1], gradient) < 1e-4

    # With the masks fixed by the seed, the gradient is the loss's slope.
    def moved(step: float) -> float:
        parameters = list(trained(model).values())
        parts = (step * gradient / gradient.norm()).split([p.numel() for p in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.detach().add_(ours(part, device).view(parameter.shape))
        return run(model, 5)[0]

    slope = (moved(0.01) - moved(-0.02)) / 0.02
    assert slope == pytest.approx(float(gradient.norm()), rel=1e-2)
    disturb(model)
    with heddle.no_grad():
        assert model.loss(batch).item() == plain.loss(batch).item()
    assert run(model.eval(), 5)[0] == run(plain, 5)[0]


def test_the_tape_keeps_little(tmp_path: Path, device: str) -> None:
    rows, classes, inner, layers = 1024, 1 << 18, 1024, 4
    save_llama(
        tmp_path,
        vocab_size=classes,
        hidden_size=32,
        intermediate_size=inner,
        num_hidden_layers=layers,
    )
    model = heddle.llm.load(tmp_path, device=device)
    heddle.llm.add_lora(model, rank=8)
    place = heddle.Device(device)

    def kept_and_peak(batch: list[Example], **options: Any) -> tuple[int, int]:
        gc.collect()
        place.synchronize()
        before = place.memory_stats().allocated_bytes
        place.reset_peak()
        loss = model.loss(batch, **options)
        assert loss.item() > 0
        stats = place.memory_stats()
        return stats.allocated_bytes - before, stats.peak_allocated_bytes - before

    ids = random_ids(rows).tolist()
    few = [Example(ids, [-100] * (rows - 1) + ids[-1:])]
    # The gates and their partners stay, and SwiGLU's results do not.
    gates = layers * rows * 2 * inner * 4
    assert gates < kept_and_peak(few)[0] < 1.3 * gates
    assert kept_and_peak(few, checkpoint_activations=True)[0] < 0.1 * gates
    assert kept_and_peak([Example(ids)])[1] < 0.6 * rows * classes * 4


def test_nothing_supervised_gives_zeros(tmp_path: Path, device: str) -> None:
    save_llama(tmp_path)
    model = heddle.llm.load(tmp_path, device=device)
    heddle.llm.add_lora(model, targets=["q_proj"])
    loss = model.loss([Example([5, 6], [5, -100]), Example([]), Example([7])])
    loss.backward()
    assert loss.item() == 0
    assert not any(parameter.grad.any().item() for parameter in trained(model).values())


def test_mistakes_are_named_and_change_nothing(tmp_path: Path) -> None:
    save_llama(tmp_path)
    model = heddle.llm.load(tmp_path, device="cpu")
    names = list(model.state_dict())
    for settings, message in [
        ({"targets": ["q_proj", "proj"]}, "'proj' matches no .* q_proj, k_proj, v_proj, .*lm_head"),
        ({"targets": ["embed_tokens"]}, "matches no linear layer"),
        ({"targets": []}, "targets is empty"),
        ({"rank": 0}, "the rank is 0"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"dropout": 1.0}, "the dropout is 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            heddle.llm.add_lora(model, **settings)
    assert list(model.state_dict()) == names
    heddle.llm.add_lora(model)
    with pytest.raises(ValueError, match="has an adapter already"):
        heddle.llm.add_lora(model)
    for batch, error, message in [
        ([], ValueError, "have no tokens"),
        ([Example([1, 2], [1])], ValueError, "1 labels for 2 ids"),
        ([Example([1, 259])], IndexError, "259 is outside the vocabulary"),
        ([Example([1, 2], [1, -1])], IndexError, "-1 is outside the vocabulary"),
        ([Example([1] * 1025)], ValueError, "past the model's context length"),
    ]:
        with pytest.raises(error, match=message):
            model.loss(batch)
