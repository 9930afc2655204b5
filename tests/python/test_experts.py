"""Mixtures of experts, against the routers and the experts of transformers."""

import pytest
import torch
from oracle import assert_matches, assert_same, ours, values
from transformers import DeepseekV3Config, Qwen3MoeConfig
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3MoE
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import heddle

F = heddle.nn.functional
SIZES = {"hidden_size": 32, "moe_intermediate_size": 24, "num_experts_per_tok": 3}


def softmax_block() -> tuple[torch.nn.Module, dict]:
    config = Qwen3MoeConfig(num_experts=11, norm_topk_prob=False, **SIZES)
    return Qwen3MoeSparseMoeBlock(config), {"normalize": False}


def sigmoid_block() -> tuple[torch.nn.Module, dict]:
    options = {"n_routed_experts": 16, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
    block = DeepseekV3MoE(DeepseekV3Config(**options, **SIZES))
    block.gate.e_score_correction_bias.copy_(values(16).abs() / 8)
    return block, {"scoring": "sigmoid", "groups": 4, "kept_groups": 2, "scale": 2.5}


def mixture(x, router, gate_up, down, **routing):
    return F.swiglu_experts(x, *F.route_experts(F.linear(x, router), 3, **routing), gate_up, down)


@pytest.mark.parametrize("make", [softmax_block, sigmoid_block])
def test_values_and_gradients(device: str, make) -> None:
    block, routing = make()
    own = [block.gate.weight, block.experts.gate_up_proj, block.experts.down_proj]
    for parameter in block.parameters():
        parameter.data.zero_()
    for seed, parameter in enumerate(own):
        parameter.data.copy_(values(*parameter.shape, seed=seed) / 4)
    if "groups" in routing:
        routing["bias"] = ours(block.gate.e_score_correction_bias, device)
    x, weights = values(2, 19, 32, seed=5).requires_grad_(), values(2, 19, 32, seed=6)
    expected = block(x)
    leaves = [ours(each.detach(), device).requires_grad_() for each in (x, *own)]
    with heddle.no_grad():
        assert_matches(mixture(*leaves, **routing), lambda t: expected.detach().to(t))
    found = heddle.autograd.grad([mixture(*leaves, **routing)], leaves, [ours(weights, device)])
    for mine, other in zip(found, torch.autograd.grad(expected, [x, *own], weights), strict=True):
        assert_matches(mine, other.to)


def test_ties_go_to_the_lower_index(device: str) -> None:
    logits = heddle.tensor([[0.0, 1, 1, 0, 1, 1, 0, 1], [0.0] * 8], device=device)
    assert F.route_experts(logits, 4).experts.tolist() == [[1, 2, 4, 5], [0, 1, 2, 3]]
    grouped = F.route_experts(logits, 4, scoring="sigmoid", groups=4, kept_groups=2)
    assert grouped.experts.tolist() == [[1, 4, 5, 0], [0, 1, 2, 3]]
    assert grouped.weights[1].tolist() == [0.25] * 4
    bias = heddle.tensor([0, 0, 0, 0, 9, 9, 9, -heddle.inf], device=device)
    barred = F.route_experts(logits, 4, scoring="sigmoid", groups=2, bias=bias)
    assert barred.experts.tolist() == [[4, 5, 6, 7]] * 2


def test_a_nan_stays_with_its_token(device: str) -> None:
    weights = [ours(values(*shape), device) for shape in ((8, 32), (8, 32, 32), (8, 32, 16))]
    x = ours(values(5, 32, seed=1), device)
    clean = mixture(x, *weights)
    x[2, 7] = heddle.nan
    spoilt = mixture(x, *weights)
    assert spoilt[2].isnan().all()
    assert heddle.allclose(spoilt[[0, 1, 3, 4]], clean[[0, 1, 3, 4]], atol=1e-4)


def test_no_token_is_dropped(device: str) -> None:
    experts = torch.tensor([[2, 0]] * 700 + [[4, 2]])
    plan = F.ExpertDispatch(ours(experts, device), 6)
    assert plan.offsets.tolist() == [700, 700, 1401, 1401, 1402, 1402]
    x = values(701, 8)
    rows = plan.dispatch(ours(x, device))
    assert_same(rows, torch.cat([x[:700], x, x[700:]]))
    assert_same(plan.combine(rows), 2 * x)
    with pytest.raises(RuntimeError, match="token 700 chooses expert 4 of 4"):
        F.ExpertDispatch(ours(experts, device), 4).offsets.tolist()


def test_both_passes_can_be_captured(device: str) -> None:
    """A capture refuses every wait, and its replay routes other tokens."""
    shapes = (9, 32), (5, 32), (5, 16, 32), (5, 32, 8)
    leaves = [ours(values(*shape, dtype="bfloat16"), device).requires_grad_() for shape in shapes]

    def step():
        y = mixture(*leaves)
        return [y.detach(), *heddle.autograd.grad([y], leaves, [heddle.ones_like(y)])]

    stream = leaves[0].device.stream()
    graph = heddle.Graph.capture(stream, step)
    leaves[0].detach().copy_(ours(values(9, 32, seed=3), device))
    for replayed, eager in zip(graph.launch(stream), step(), strict=True):
        assert heddle.equal(replayed, eager)


def test_no_tokens() -> None:
    shapes = (0, 8), (4, 8), (4, 6, 8), (4, 8, 3)
    leaves = [heddle.ones(shape, device="check", requires_grad=True) for shape in shapes]
    mixture(*leaves).sum().backward()
    assert not leaves[3].grad.any()


def test_errors() -> None:
    logits = heddle.zeros(2, 6)
    for text, call in [
        ("choose 7 of 6", lambda: F.route_experts(logits, 7)),
        ("choose 3 of 2", lambda: F.route_experts(logits, 3, groups=3)),
        ("4 equal groups", lambda: F.route_experts(logits, 1, groups=4)),
        ("are not", lambda: F.swiglu_experts(logits, *F.route_experts(logits, 1), logits, logits)),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
