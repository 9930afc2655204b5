"""Fake quantisation, against PyTorch's with learned scales."""

import copy
import math
from typing import Any

import pytest
import torch
from oracle import assert_same, ours, theirs, values

import heddle
import heddle.nn.functional as F
from heddle.nn import FakeQuantize


def by_rows(x: torch.Tensor, scale: torch.Tensor, *rest: Any) -> torch.Tensor:
    zeros = torch.zeros(scale.numel())
    return torch._fake_quantize_learnable_per_channel_affine(x, scale.flatten(), zeros, *rest)


def reference(x: torch.Tensor, scale: torch.Tensor, *rest: Any) -> torch.Tensor:
    if scale.ndim == 0:
        learnable = torch._fake_quantize_learnable_per_tensor_affine
        return learnable(x, scale.view(1), torch.zeros(1), *rest)
    if scale.ndim == 2:
        return by_rows(x, scale, 1, *rest)
    return by_rows(x.view(scale.numel(), -1), scale, 0, *rest).view(x.shape)


@pytest.mark.parametrize("shape", [(), (5, 1), (3, 5, 4)], ids=["tensor", "channel", "group"])
@pytest.mark.parametrize(("bits", "signed"), [(2, True), (4, False), (8, True)])
def test_values_and_gradients(device: str, shape: tuple[int, ...], bits: int, signed: bool) -> None:
    least = -(2 ** (bits - 1)) if signed else 0
    x, grad = values(3, 5, 32).requires_grad_(), values(3, 5, 32, seed=1)
    scale = ((values(*shape, seed=2).abs() + 1) / 2**bits).requires_grad_()
    expected = reference(x, scale, least, least + 2**bits - 1, 0.25)
    expected.backward(grad)
    our_x, our_scale = (ours(each.detach(), device).requires_grad_() for each in (x, scale))
    out = F.fake_quantize(our_x, our_scale, bits, signed=signed, gradient_factor=0.25)
    out.backward(ours(grad, device))
    assert_same(out.detach(), expected.detach())
    assert torch.equal(theirs(our_x.grad), x.grad) and (x.grad == 0).any()
    assert (theirs(our_scale.grad) - scale.grad).abs().max() < 1e-4 * scale.grad.abs().max()


def test_ties_go_to_even_and_sixteen_bits_stay() -> None:
    x = torch.arange(-10, 10) / 4
    out = F.fake_quantize(ours(x.bfloat16(), "cpu"), heddle.tensor(0.5), 3)
    assert_same(out, reference(x, torch.tensor(0.5), -4, 3, 1).bfloat16())


@pytest.mark.parametrize(
    ("options", "shape"), [({}, ()), ({"axis": 1}, (5, 1)), ({"group_size": 8}, (3, 5, 4))]
)
@pytest.mark.parametrize("bits", [2, 8])
def test_the_module_starts_from_data(options: Any, shape: tuple[int, ...], bits: int) -> None:
    x, most = values(3, 5, 32), 2 ** (bits - 1) - 1
    module = FakeQuantize(ours(x * 7, "cpu"), bits, **options)
    module.calibrate(ours(x, "cpu"))
    sizes = (x.transpose(0, 1) if "axis" in options else x).abs().reshape(*shape, -1)
    scale = torch.minimum(2 * sizes.mean(-1) / math.sqrt(most), sizes.amax(-1) / most)
    assert_same(module.state_dict()["scale"], scale)
    scale = theirs(module.scale.detach()).requires_grad_()
    reference(x, scale, -most - 1, most, (sizes.size(-1) * most) ** -0.5).square().sum().backward()
    twin = copy.deepcopy(module)
    twin(ours(x, "cpu")).square().sum().backward()
    assert (theirs(twin.scale.grad) - scale.grad).abs().max() < 1e-4 * scale.grad.abs().max()


def test_weights_and_scales_learn() -> None:
    """The answer is exact in two bits, at steps far from those of the small start."""
    heddle.manual_seed(0)
    target = heddle.randint(-2, 2, (4, 16)) * heddle.tensor([[0.2], [0.3], [0.4], [0.5]])
    x, weight = heddle.randn(256, 16), (heddle.randn(4, 16) / 8).requires_grad_()
    rounding = FakeQuantize(weight, 2, axis=0)
    optimizer = heddle.optim.Adam([weight, *rounding.parameters()], lr=0.02)
    schedule = heddle.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
    losses = []
    for _ in range(300):
        optimizer.zero_grad()
        loss = F.mse_loss(x @ rounding(weight).t(), x @ target.t())
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 100
    assert rounding.scale.flatten().tolist() == pytest.approx([0.2, 0.3, 0.4, 0.5], rel=0.05)


def test_bad_arguments() -> None:
    x = heddle.randn(4, 6)
    assert FakeQuantize(x * 0)(x * 0).abs().sum().item() == 0
    for message, call in [
        ("from 2 to 8", lambda: F.fake_quantize(x, x, 1)),
        ("must hold floats", lambda: F.fake_quantize(x.int(), x, 4)),
        ("neither broadcast", lambda: F.fake_quantize(x, heddle.ones(4), 4)),
        ("not both", lambda: FakeQuantize(x, axis=0, group_size=2)),
        ("groups of 4", lambda: FakeQuantize(x, group_size=4)),
        ("NaN or an infinity", lambda: FakeQuantize(x / 0)),
        ("some floats", lambda: FakeQuantize(x[:0])),
        ("lacks the 3 channels", lambda: FakeQuantize(x[:, :3], axis=1)(x)),
        ("gives scales of", lambda: FakeQuantize(x, axis=0).calibrate(x.t())),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
