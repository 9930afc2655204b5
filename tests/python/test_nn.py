"""Modules, against PyTorch's."""

import copy
import gc
import math
import weakref
from collections import OrderedDict

import pytest
import scipy.stats
import torch
from oracle import ours, theirs, values

import heddle
from heddle import nn


def network(nn):
    """One definition, for `torch.nn` and `heddle.nn`."""

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(11, 8, padding_idx=4)
            self.layers = nn.ModuleList(nn.Linear(8, 8, bias) for bias in (True, False))
            self.again = self.layers[0]
            self.named = nn.ModuleDict({"norm": nn.RMSNorm(8, eps=1e-5)})
            self.gains = nn.ParameterList([nn.Parameter(self.named["norm"].weight.detach() * 2)])
            self.head = nn.Sequential(OrderedDict(act=nn.GELU(), out=nn.Linear(8, 11, False)))
            self.head.out.weight = self.table.weight

        def forward(self, ids):
            x = self.table(ids)
            for layer in self.layers:
                x = layer(x)
            return self.head(self.named["norm"](self.again(x)) * self.gains[0])

    return Network()


def twins(make, device):
    torch.manual_seed(0)
    expected, actual = make(torch.nn), make(nn).to(device)
    for parameter in expected.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    assert list(actual.state_dict()) == list(expected.state_dict())
    assert list(dict(actual.named_parameters())) == list(dict(expected.named_parameters()))
    actual.load_state_dict(
        {k: ours(v, "cpu") for k, v in expected.state_dict().items()}, cast=False
    )
    return actual, expected


def assert_close(actual, expected):
    torch.testing.assert_close(theirs(actual.detach()), expected.detach(), rtol=1e-4, atol=2e-5)


def assert_same_pass(actual, expected, device, *inputs, **options):
    def moved(x):
        return ours(x, device) if isinstance(x, torch.Tensor) else x

    copies = {id(x): moved(x) for x in inputs}
    mine = actual(*(copies[id(x)] for x in inputs), **{k: moved(v) for k, v in options.items()})
    other = expected(*inputs, **options)
    if isinstance(other, tuple):
        assert (mine[1] is None) == (other[1] is None)
        if other[1] is not None:
            assert_close(mine[1], other[1])
        mine, other = mine[0], other[0]
    assert_close(mine, other)
    if other.requires_grad:
        slope = values(*other.shape, seed=9)
        mine.backward(ours(slope, device))
        other.backward(slope)
    for own, reference in zip(actual.parameters(), expected.parameters(), strict=True):
        assert_close(own.grad, reference.grad)
    for name, buffer in expected.named_buffers():
        assert_close(actual.state_dict()[name], buffer)


def test_a_users_module_follows_pytorchs(device):
    actual, expected = twins(network, device)
    assert actual.head.out.weight is actual.table.weight
    assert [name for name, _ in actual.named_modules()] == [n for n, _ in expected.named_modules()]
    assert_same_pass(actual, expected, device, torch.tensor([[1, 10, 3], [0, 4, 4]]))


IMAGE = (2, 4, 6, 5)
LAYERS = {
    "Conv1d": (lambda nn: nn.Conv1d(4, 6, 3, 2, 1, groups=2), (2, 4, 9)),
    "Conv2d": (lambda nn: nn.Conv2d(4, 3, (3, 2), padding=(1, 2), bias=False), IMAGE),
    "same": (lambda nn: nn.Conv2d(4, 3, (2, 3), padding="same", dilation=(1, 2)), IMAGE),
    "reflect": (lambda nn: nn.Conv2d(4, 3, 3, padding=(1, 2), padding_mode="reflect"), IMAGE),
    "unbatched": (lambda nn: nn.Conv3d(2, 3, 2), IMAGE),
    "transposed": (lambda nn: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), IMAGE),
    "LayerNorm": (lambda nn: nn.LayerNorm((6, 5), bias=False), IMAGE),
    "GroupNorm": (lambda nn: nn.GroupNorm(2, 4), IMAGE),
    "RMSNorm": (lambda nn: nn.RMSNorm(5, elementwise_affine=False), IMAGE),
    "pools": (lambda nn: nn.Sequential(nn.MaxPool2d(2, 1), nn.AvgPool2d(2, ceil_mode=True)), IMAGE),
    "adaptive": (lambda nn: nn.Sequential(nn.AdaptiveAvgPool2d((2, None)), nn.Flatten()), IMAGE),
    "activations": (
        lambda nn: nn.Sequential(
            *(nn.LeakyReLU(0.2), nn.SiLU(), nn.Tanh(), nn.Softplus(), nn.Sigmoid(), nn.ReLU()),
            *(nn.Identity(3), nn.Softmax(1), nn.LogSoftmax(2), nn.Upsample(scale_factor=2)),
            nn.Unflatten(1, (2, 2)),
        ),
        IMAGE,
    ),
}


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    make, shape = LAYERS[name]
    assert_same_pass(*twins(make, "cpu"), "cpu", values(*shape))


@pytest.mark.parametrize("options", [{}, {"momentum": None}, {"track_running_stats": False}])
def test_batch_norm_trains_and_evaluates(device, options):
    pair = twins(lambda nn: nn.BatchNorm2d(4, **options), device)
    for seed in range(3):
        assert_same_pass(*pair, device, values(*IMAGE, seed=seed) * 2 + 1)
    assert_same_pass(*(module.eval() for module in pair), device, values(*IMAGE))
    with pytest.raises(ValueError, match="needs 4 axes"):
        pair[0](ours(values(4, 4, 4), device))


def test_losses_keep_their_weights_as_buffers():
    weight, logits, target = values(5).abs(), values(3, 5), torch.tensor([1, 4, 2])
    actual = nn.CrossEntropyLoss(ours(weight, "cpu"), label_smoothing=0.1).double()
    expected = torch.nn.CrossEntropyLoss(weight, label_smoothing=0.1).double()
    assert_same_pass(actual, expected, "cpu", logits.double(), target)
    with pytest.raises(TypeError, match="MaxPool2d takes kernel_size"):
        nn.MaxPool2d(size=2)


PADDING = torch.tensor([[False] * 5, [False, False, False, True, True]])


@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize(
    "options, query, keys, masks",
    [
        ({"batch_first": True}, (2, 5, 8), None, {"key_padding_mask": PADDING}),
        ({}, (3, 2, 8), (5, 2, 8), {"attn_mask": values(4, 3, 5)}),
        ({"kdim": 6, "vdim": 6, "bias": False}, (3, 8), (5, 6), {"key_padding_mask": PADDING[1]}),
        ({}, (5, 2, 8), None, {"attn_mask": values(5, 5) > 1, "key_padding_mask": PADDING}),
    ],
)
def test_multihead_attention(options, query, keys, masks, weights):
    pair = twins(lambda nn: nn.MultiheadAttention(8, 2, **options), "cpu")
    x = values(*query)
    memory = x if keys is None else values(*keys, seed=1)
    assert_same_pass(*pair, "cpu", x, memory, memory, need_weights=weights, **masks)


@pytest.mark.parametrize("weights", [False, True])
def test_a_query_that_sees_nothing_gives_the_bias(weights):
    attention = nn.MultiheadAttention(8, 2)
    nn.init.ones_(attention.out_proj.bias)
    x = heddle.randn(3, 8)
    hidden = heddle.ones(3, dtype=heddle.bool)
    out, _ = attention(x, x, x, hidden, need_weights=weights)
    assert (out == 1).all()
    out.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in attention.parameters())


CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)


@pytest.mark.parametrize("norm_first", [False, True])
def test_transformer_stacks(norm_first):
    block = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": norm_first}

    def encoder(nn):
        quiet = {"enable_nested_tensor": False} if nn is torch.nn else {}
        layer = nn.TransformerEncoderLayer(8, 2, 16, **block)
        return nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), **quiet)

    def decoder(nn):
        return nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, **block), 2)

    x, memory = values(2, 5, 8), values(2, 5, 8, seed=1)
    assert_same_pass(*twins(encoder, "cpu"), "cpu", x, CAUSAL, PADDING)
    actual, expected = twins(decoder, "cpu")
    assert_same_pass(actual, expected, "cpu", x, memory, CAUSAL, memory_key_padding_mask=PADDING)
    unmasked = actual(ours(x, "cpu"), ours(memory, "cpu"), tgt_is_causal=True)
    assert_close(unmasked, expected(x, memory, CAUSAL))


def test_moe_takes_mixtrals_weights():
    from transformers import MixtralConfig
    from transformers.models.mixtral import modeling_mixtral as mixtral

    config = MixtralConfig(hidden_size=8, intermediate_size=16, num_local_experts=4)
    expected, actual = mixtral.MixtralSparseMoeBlock(config), nn.MoE(8, 16, 4, 2)
    expected.load_state_dict({name: theirs(x) for name, x in actual.state_dict().items()})
    x = values(2, 7, 8)
    assert_same_pass(actual, expected, "cpu", x)
    logits = x.flatten(0, 1) @ expected.gate.weight.T
    loss = actual.forward_with_loss(ours(x, "cpu"))[1]
    assert_close(loss, mixtral.load_balancing_loss_func((logits,), 4, 2))
    assert "gate.e_score_correction_bias" in nn.MoE(8, 16, 4, 2, scoring="sigmoid").state_dict()


def test_dropout_acts_only_in_training():
    model = nn.Sequential(nn.Dropout(0.25), nn.Dropout2d(0.5))
    x = heddle.ones(40, 50, 2, 2)
    assert (model(x) == 0).float().mean().item() == pytest.approx(1 - 0.75 * 0.5, abs=0.04)
    assert not model.eval()[0].training
    assert heddle.equal(model(x), x)


def test_conversion_keeps_ties_flags_handles_and_gradients(device):
    model = network(nn)
    model.register_buffer("count", heddle.tensor(3))
    frozen, tied = model.layers[1].weight.requires_grad_(False), model.table.weight
    ids = heddle.tensor([1, 2])
    model(ids).sum().backward()
    before = tied.grad
    assert model.to(device, heddle.bfloat16) is model
    assert model.head.out.weight is tied and model.layers[1].weight is frozen
    assert {(p.dtype, p.device.name) for p in model.parameters()} == {(heddle.bfloat16, device)}
    assert (model.count.dtype, model.count.device.name) == (heddle.int64, device)
    assert [p for p in model.parameters() if not p.requires_grad] == [frozen]
    assert heddle.equal(tied.grad.cpu(), before.bfloat16())
    model.zero_grad()
    model(ids.to(device)).sum().backward()
    assert tied.grad.dtype == heddle.bfloat16 and frozen.grad is None
    conv = nn.Conv2d(2, 3, 2).to(memory_format=heddle.channels_last)
    assert conv.weight.stride() == (8, 1, 4, 2)


def test_new_data_leaves_older_views_alone():
    x = heddle.ones(3)
    view = x[:2]
    x.data = heddle.zeros(2, 2, dtype=heddle.float64)
    scale = heddle.tensor(2.0, requires_grad=True)
    view.mul_(scale)
    assert (view.tolist(), x.shape, x.requires_grad) == ([2, 2], (2, 2), False)
    view.sum().backward()
    assert scale.grad.item() == 2


def test_a_deep_copy_shares_nothing_but_keeps_its_own_ties():
    model = network(nn).eval()
    model.extra = nn.Sequential(nn.Conv1d(1, 1, 1), nn.TransformerEncoderLayer(4, 2, 4))
    twin = copy.deepcopy(model)
    assert twin.head.out.weight is twin.table.weight and twin.again is twin.layers[0]
    ids = heddle.tensor([1, 2])
    expected = model(ids).clone()
    for parameter in model.parameters():
        nn.init.constant_(parameter, 7)
    assert heddle.equal(twin(ids), expected) and not twin.training
    assert not any((parameter == 7).any() for parameter in twin.parameters())
    assert list(twin.state_dict()) == list(model.state_dict())


def test_members_can_be_replaced_where_that_takes_effect():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 3))
    model[2] = nn.Linear(2, 1)
    model[2].weight, model[2].bias = nn.Parameter(heddle.zeros(1, 2)), None
    del model[1]
    assert list(model.state_dict()) == ["0.weight", "0.bias", "1.weight"]
    assert model(heddle.ones(2)).tolist() == [0]
    assert isinstance(model[0].weight, nn.Parameter) and not isinstance(
        heddle.ones(1), nn.Parameter
    )
    assert "(1): Linear(weight=[1, 2])" in repr(model)
    with pytest.raises(TypeError, match="takes None or an nn.Parameter"):
        model[0].weight = heddle.zeros(2, 2)
    with pytest.raises(AttributeError, match="cannot be replaced"):
        nn.TransformerEncoderLayer(4, 2).linear1 = nn.Identity()
    with pytest.raises(AttributeError):
        nn.Conv1d(1, 1, 1).stride = 2
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        _ = model.absent


def test_a_subclass_must_initialise_its_base():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(1, 1)

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()


def test_loading_filters_renames_casts_and_reports(tmp_path):
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    saved = {"net.0.weight": torch.ones(3, 2).half(), "net.1.weight": torch.ones(5, 3)}
    torch.save(saved | {"net.9": torch.ones(1), "optimizer.x": torch.ones(1)}, tmp_path / "x.pt")
    how = {"filter": lambda n: n.startswith("net."), "rename": lambda n: n.removeprefix("net.")}
    for options, message in [
        ({"strict": False}, r"'1.weight' has the shape \[5, 3\]"),
        ({"skip_mismatched": True}, "'0.bias' is missing"),
        ({"strict": False, "cast": False}, "'0.weight' holds f16, but the module needs f32"),
        ({"rename": lambda n: "same"}, "both 'net.0.weight' and"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.load_state_dict(tmp_path / "x.pt", **(how | options))
        assert all(heddle.equal(model.state_dict()[name], before[name]) for name in before)
    report = model.load_state_dict(tmp_path / "x.pt", False, skip_mismatched=True, **how)
    assert (report.applied_keys, report.mismatched_keys) == (["0.weight"], ["1.weight"])
    assert list(report) == [["0.bias", "1.bias"], ["9"]]
    assert (model[0].weight == 1).all() and heddle.equal(model[1].weight, before["1.weight"])


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("xavier_uniform_", [2.0]),
        ("xavier_normal_", []),
        ("kaiming_uniform_", [math.sqrt(5)]),
        ("kaiming_normal_", [0, "fan_out", "tanh"]),
        ("trunc_normal_", [1, 2, -1, 4]),
        ("uniform_", [-1, 3]),
        ("normal_", [1, 3]),
    ],
)
def test_initialisers_draw_as_pytorchs(name, arguments):
    torch.manual_seed(0)
    heddle.manual_seed(0)
    actual = getattr(nn.init, name)(nn.Parameter(heddle.empty(60, 20, 9)), *arguments)
    expected = getattr(torch.nn.init, name)(torch.empty(60, 20, 9), *arguments)
    assert scipy.stats.ks_2samp(actual.detach().numpy().ravel(), expected.ravel()).pvalue > 0.01


def test_a_far_tail_and_an_orthogonal_matrix():
    heddle.manual_seed(0)
    tail = nn.init.trunc_normal_(heddle.empty(5000), a=6, b=math.inf).numpy()
    assert scipy.stats.kstest(tail, scipy.stats.truncnorm(6, math.inf).cdf).pvalue > 0.01
    tall = nn.init.orthogonal_(heddle.empty(9, 2, 2), gain=2).flatten(1)
    assert_close(tall.T @ tall, 4 * torch.eye(4))


@pytest.mark.parametrize("name", ["Conv2d", "transposed"])
def test_layers_start_within_pytorchs_bounds(name):
    torch.manual_seed(0)
    heddle.manual_seed(0)
    actual, expected = (LAYERS[name][0](library).weight for library in (nn, torch.nn))
    assert actual.abs().max().item() == pytest.approx(expected.abs().max().item(), rel=0.08)


def test_containers_run_what_is_registered():
    model = nn.Sequential(nn.Linear(2, 2))
    model.add_module("head", nn.Linear(2, 5))
    assert model(heddle.ones(2)).shape == (5,)
    model.add_module("head", nn.Linear(2, 3))
    assert model(heddle.ones(2)).shape == (3,)
    model.head = None
    model.insert(0, model[0])
    assert (len(model), len(list(model.children())), model(heddle.ones(2)).shape) == (2, 1, (2,))


def test_new_data_keeps_earlier_gradients_or_says_why_not():
    layer = nn.Linear(1, 1, bias=False)
    first = layer(heddle.ones(1))
    layer.weight.data *= 2
    layer.weight.data = layer.weight.data.sign()
    (first + layer(heddle.ones(1) * 10)).backward()
    assert layer.weight.grad.item() == 11
    pending = layer(heddle.ones(1))
    layer.double()
    with pytest.raises(RuntimeError, match="another shape, dtype or device"):
        pending.backward()


def test_built_in_members_keep_their_identity():
    model = nn.Sequential(*(nn.TransformerEncoderLayer(4, 2, 4) for _ in range(3)))
    biases = {id(block.linear1.bias) for block in model}
    assert sum(id(parameter) in biases for parameter in model.parameters()) == 3
    assert len(set(map(id, model.parameters()))) == len(model.state_dict())
    model[0].linear1.note = 1
    assert model[0].linear1.note == 1


def test_what_would_have_no_effect_is_refused():
    block = nn.TransformerEncoderLayer(4, 2, 4)
    for owner, name in [
        (nn.BatchNorm1d(2), "track_running_stats"),
        (nn.Embedding(2, 2), "max_norm"),
        (block, "norm_first"),
        (block, "activation"),
        (block.self_attn, "dropout"),
        (block.self_attn, "forward"),
    ]:
        with pytest.raises(AttributeError):
            setattr(owner, name, 0)
    with pytest.raises(ValueError, match="cannot have state"):
        nn.TransformerEncoderLayer(4, 2, activation=nn.LayerNorm(2048))

    class Counted(nn.Linear):
        def reset_parameters(self):
            nn.init.zeros_(self.weight)

        def state_dict(self):
            return super().state_dict() | {"count": heddle.ones(1)}

    assert not Counted(2, 2).state_dict()["weight"].any()
    with pytest.raises(NotImplementedError, match="Counted has its own state_dict"):
        nn.Sequential(Counted(2, 2)).state_dict()


def test_conversion_leaves_the_callers_buffer_and_cycles_are_collected():
    model, given = nn.Linear(2, 2), heddle.ones(2)
    model.register_buffer("first", given)
    model.register_buffer("second", given)
    model.half().first.zero_()
    assert (given.dtype, given.tolist(), model.second.tolist()) == (heddle.float32, [1, 1], [0, 0])
    model.part = nn.Identity()
    model.part.call = model.forward
    watched = weakref.ref(model)
    del model
    gc.collect()
    assert watched() is None


def test_changes_that_would_do_nothing_are_refused():
    class Converting(nn.Module):
        def _apply(self, function):
            return self

    class Other(nn.Linear):
        pass

    block = nn.TransformerEncoderLayer(4, 2)
    with pytest.raises(TypeError):
        nn.Sequential(nn.ReLU())._modules["0"] = nn.Tanh()
    with pytest.raises(TypeError):
        block.linear1._parameters["bias"] = None
    with pytest.raises(NotImplementedError, match="its own _apply"):
        nn.Sequential(Converting()).half()
    for module, name, value in [
        (nn.MoE(4, 4, 4, 2), "top_k", 1),
        (block.self_attn, "add_zero_attn", True),
        (block.linear1, "__class__", Other),
    ]:
        with pytest.raises(AttributeError):
            setattr(module, name, value)
    with pytest.raises(ValueError, match="rename gives None for 'bias'"):
        block.linear1.load_state_dict(block.linear1.state_dict(), rename={"weight": "weight"}.get)


def test_a_deep_copy_keeps_a_shared_buffer_shared():
    shared, model = heddle.zeros(1), nn.Sequential(nn.Module(), nn.Module())
    for part in model:
        part.register_buffer("count", shared)
    twin = copy.deepcopy(model)
    twin[0].count.add_(1)
    assert (twin[1].count.item(), shared.item()) == (1, 0)


def test_members_are_found_as_in_pytorch():
    def names(model):
        head = model.get_submodule("head.out")
        assert model.get_submodule("") is model and not list(model.parameters(recurse=False))
        return [name for name, _ in head.named_parameters("net", recurse=False)]

    assert nn.ReLU()(input=-heddle.ones(1)).item() == 0
    assert "missing_keys=['weight']" in repr(nn.RMSNorm(1).load_state_dict({}, strict=False))
    assert names(network(nn)) == names(network(torch.nn))


def test_rms_norms_epsilon_follows_its_input():
    x = 1e-4 * values(3, 4).double()
    expected = torch.nn.RMSNorm(4).double()(x)
    actual = nn.RMSNorm(4).double()(ours(x, "cpu"))
    torch.testing.assert_close(theirs(actual.detach()), expected)
    with pytest.raises(ValueError, match="does not end in 3"):
        nn.RMSNorm(3, elementwise_affine=False)(heddle.ones(6))
