"""Hyper-connections, against transformers' and against the paper's form in f64."""

import copy

import hybrids
import pytest
import torch
from hybrids import assert_twins
from oracle import ours, theirs, values
from transformers import DeepseekV4Config
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as v4

import heddle
import heddle.nn.functional as F
from heddle import nn


def make_inputs(shape, dtype="float32"):
    n, width = shape[-2:]
    count = 2 * n + n * n
    weights = [values(count, n * width, seed=1) * (n * width) ** -0.5, values(count, seed=2)]
    return [values(*shape, dtype=dtype), *weights, values(3, seed=3) + 1]


def sublayer(x):
    return x.tanh() * 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    ("shape", "rounds"), [((2, 9, 4, 24), 20), ((5, 3, 7), 1), ((1, 10), 3), ((2, 8, 8), 5)]
)
def test_against_the_paper(device, dtype, shape, rounds):
    if device == "cpu" and rounds != 20 and (dtype != "float32" or shape[-2] == 8):
        pytest.skip("each is a further compilation of the same kernels")

    # The bias and the scales are one vector, as three numbers say little of the oracle's error.
    def own(streams, projection, small):
        mixing = F.StreamMixing(streams, projection, small[:-3], small[-3:], rounds=rounds, eps=0.0)
        return mixing.write(sublayer(mixing.input))

    def reference(streams, projection, small):
        gates = hybrids.hyper_gates(
            streams.to(small.dtype), projection, small[:-3], small[-3:], rounds
        )
        pre, post, mix = (x.to(streams.dtype) for x in gates)
        update = sublayer((pre[..., None] * streams).sum(-2))
        return mix @ streams + post[..., None] * update[..., None, :]

    inputs = make_inputs(shape, dtype)
    assert_twins(own, reference, [*inputs[:2], torch.cat(inputs[2:])], device)


@pytest.mark.parametrize("width", [16, 2056])
def test_against_transformers(device, width):
    config = DeepseekV4Config(hidden_size=width, hc_eps=1e-2)
    around, head = (
        hybrids.shake(kind(config))
        for kind in (v4.DeepseekV4HyperConnection, v4.DeepseekV4HyperHead)
    )
    with torch.no_grad():
        for small in (around.base, around.scale, head.hc_base, head.hc_scale):
            small.copy_(values(len(small)))
    own_around = hybrids.load(
        nn.HyperConnection(width, eps=1e-2, device=device), around.state_dict()
    )
    own_head = hybrids.load(nn.HyperHead(width, eps=1e-2, device=device), head.state_dict())

    def reference(streams):
        post, mix, collapsed = around(streams)
        return head(post[..., None] * sublayer(collapsed)[..., None, :] + mix.mT @ streams)

    streams = [values(1, 3, 4, width)]
    actual = hybrids.with_gradients(lambda x: own_head(own_around(x, sublayer)), streams, device)
    for own, expected in zip(actual, hybrids.with_gradients(reference, streams), strict=True):
        hybrids.assert_near(own, expected)
    for own, module in ((own_around, around), (own_head, head)):
        for name, parameter in own.named_parameters():
            hybrids.assert_near(parameter.grad, module.get_parameter(name).grad, name)


def test_a_new_one_reads_the_mean_and_mixes_little(device):
    around = nn.HyperConnection(32, device=device, dtype=heddle.bfloat16)
    assert {parameter.dtype for parameter in around.parameters()} == {heddle.float32}
    streams = ours(values(6, 4, 32), device)
    mixing = around.read(streams)
    for merged in (mixing.input, nn.HyperHead(32, device=device)(streams)):
        assert heddle.allclose(merged, streams.mean(1), atol=0.05)
    matrix = theirs(mixing.matrix())
    for sums in (matrix.sum(1), matrix.sum(2)):
        torch.testing.assert_close(sums, torch.ones(6, 4), atol=1e-4, rtol=0)
    assert matrix.diagonal(dim1=1, dim2=2).min() > 0.7
    hybrids.assert_near(mixing.write(mixing.input * 0), matrix @ theirs(streams))
    assert heddle.equal(copy.deepcopy(around)(streams, sublayer), around(streams, sublayer))


@pytest.mark.parametrize("uses", ["input", "write", "twice"])
def test_gradients_however_it_is_used(device, uses):
    def use(collapsed, write):
        constant = collapsed.detach() * 0 + 1
        if uses == "twice":
            return write(collapsed), write(constant)
        return collapsed if uses == "input" else write(constant)

    def own(*inputs):
        mixing = F.StreamMixing(*inputs, eps=0.0)
        return use(mixing.input, mixing.write)

    def reference(streams, *weights):
        pre, post, mix = hybrids.hyper_gates(streams, *weights)
        return use(
            (pre[..., None] * streams).sum(-2),
            lambda y: mix @ streams + post[..., None] * y[..., None, :],
        )

    assert_twins(own, reference, make_inputs((2, 9, 4, 24)), device)


def test_huge_logits_stay_finite(device):
    inputs = make_inputs((2, 9, 4, 24))
    inputs[3] = inputs[3] * 1000

    def own(*given):
        return F.StreamMixing(*given, eps=0.0).write(given[0][:, :, 0])

    assert all(x.isfinite().all().item() for x in hybrids.with_gradients(own, inputs, device))


def test_under_autocast_the_streams_stay_wide(device):
    around, linear = nn.HyperConnection(24, device=device), nn.Linear(24, 24, device=device)
    streams = ours(values(2, 9, 4, 24), device)
    with heddle.autocast(device.split(":")[0], dtype=heddle.bfloat16):
        out = around(streams, linear)
    out.sum().backward()
    assert out.dtype == heddle.float32
    assert heddle.allclose(out, around(streams, linear), atol=0.03)
    assert linear.weight.grad.abs().sum().item() > 0


def test_no_tokens(device):
    around = nn.HyperConnection(8, device=device)
    out = around(heddle.zeros(0, 4, 8, device=device), sublayer)
    out.sum().backward()
    assert out.shape == (0, 4, 8)
    assert around.fn.grad.abs().sum().item() == 0


def test_errors():
    for options, message in [
        ({"streams": 9}, "from 1 to 8 streams"),
        ({"rounds": 0}, "from 1 to 100 rounds"),
        ({"eps": -1.0}, "epsilon must be from 0 to 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            nn.HyperConnection(8, **options)
    around, streams = nn.HyperConnection(8), heddle.ones(3, 4, 8)
    with pytest.raises(ValueError, match=r"must have \[15, 24\] for streams of \[3, 3, 8\]"):
        around(streams[:, :3], sublayer)
    with pytest.raises(ValueError, match=r"the sublayer gave the shape \[3, 7\]"):
        around(streams, lambda x: x[:, :7])
    with pytest.raises(ZeroDivisionError):
        around(streams, lambda x: 1 // 0)
    with pytest.raises(ValueError, match="written to in place"):
        around(streams, lambda x: streams.mul_(2)[:, 0])
    (slope,) = heddle.autograd.grad(around(streams, sublayer).sum(), around.fn, create_graph=True)
    with pytest.raises(RuntimeError, match="hyper_connection_backward"):
        slope.sum().backward()


def test_small_gradients_in_f16_reach_the_projection(device):
    around, streams = nn.HyperConnection(24, device=device), values(2, 9, 4, 24, dtype="float16")
    given = values(2, 9, 4, 24, dtype="float16", seed=1) / 4096

    def gradient(dtype):
        out = around(ours(streams.to(dtype), device), lambda x: x)
        return theirs(heddle.autograd.grad(out, around.fn, ours(given.to(dtype), device))[0])

    exact = gradient(torch.float32)
    assert (gradient(torch.float16) - exact).norm() < 2e-3 * exact.norm()
