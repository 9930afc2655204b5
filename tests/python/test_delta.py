"""The gated delta rule, against transformers' and against the recurrence in f64."""

import pytest
import torch
from oracle import ours, theirs
from transformers.models.qwen3_5.modeling_qwen3_5 import l2norm, torch_chunk_gated_delta_rule

import heddle
import heddle.nn.functional as F

NAMES = ["output", "state", "dq", "dk", "dv", "d_decay", "d_rate", "d_state"]


def make_inputs(batch, tokens, groups, heads, k, v, dtype=torch.float32, sequences=None):
    """The heads' decays go from none to nearly total."""
    torch.manual_seed(0)
    strength = torch.logspace(-3, 1, heads)
    return [
        torch.randn(batch, tokens, groups, k).to(dtype),
        torch.randn(batch, tokens, groups, k).to(dtype),
        torch.randn(batch, tokens, heads, v).to(dtype),
        -torch.rand(batch, tokens, heads) * strength,
        torch.rand(batch, tokens, heads).to(dtype),
        torch.randn(sequences or batch, heads, k, v),
    ]


def recurrence(q, k, v, g, beta, state):
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.size(2) // x.size(2), 2)[..., None] for x in (q, k))
    outputs = [v[:, :0]]
    for t in range(v.size(1)):
        state = state * g[:, t, :, None, None].exp()
        update = beta[:, t, :, None] * (v[:, t] - (k[:, t] * state).sum(-2))
        state = state + k[:, t] * update[:, :, None]
        outputs.append((q[:, t] * state).sum(-2)[:, None] / k.size(3) ** 0.5)
    return torch.cat(outputs, 1), state


def by_transformers(q, k, v, g, beta, state, normalize=True):
    q, k = (x.repeat_interleave(v.size(2) // x.size(2), 2) for x in (q, k))
    return torch_chunk_gated_delta_rule(
        q,
        k,
        v,
        g,
        beta,
        initial_state=state,
        output_final_state=True,
        use_qk_l2norm_in_kernel=normalize,
    )


def with_rounded_keys(q, k, *rest):
    """Tensor cores take the normalised queries and keys in 16 bits."""
    q, k = (l2norm(x.float()).to(x.dtype) for x in (q, k))
    return by_transformers(q, k, *rest, normalize=False)


def outcome(function, inputs, device=None):
    """The two results, and each input's gradient."""
    place = (lambda x: ours(x, device)) if device else torch.clone
    leaves = [place(x).requires_grad_() for x in inputs]
    results = function(*leaves)
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(tuple(x.shape), generator=generator).bfloat16().float() for x in results]
    sum((x * place(w)).sum() for x, w in zip(results, weights, strict=True)).backward()
    everything = [x.detach() for x in results] + [x.grad for x in leaves]
    return [(theirs(x) if device else x).double() for x in everything]


def with_heddle(**options):
    return lambda *x: F.gated_delta(*x[:5], initial_state=x[5], normalize=True, **options)


def errors(actual, expected):
    pairs = zip(NAMES, actual, expected, strict=True)
    return {name: float((a - e).norm() / e.norm().clamp(min=1e-30)) for name, a, e in pairs}


def schedules(device):
    has_tensor_cores = device.startswith(("cuda", "check"))
    return ["plain", "general"] if has_tensor_cores else ["plain"]


@pytest.mark.parametrize("shape", [(2, 70, 1, 2, 16, 8), (1, 5, 2, 2, 7, 19), (1, 2, 1, 1, 40, 72)])
def test_f32_matches(device, shape):
    inputs = make_inputs(*shape)
    actual = outcome(with_heddle(), inputs, device)
    assert max(errors(actual, outcome(by_transformers, inputs)).values()) < 1e-4
    assert max(errors(actual, outcome(recurrence, [x.double() for x in inputs])).values()) < 1e-5


@pytest.mark.parametrize(("dtype", "k", "v"), [(torch.bfloat16, 128, 128), (torch.float16, 24, 72)])
def test_sixteen_bits_are_as_close_as_transformers(device, dtype, k, v):
    inputs = make_inputs(1, 150 if "check" in device else 700, 1, 2, k, v, dtype)
    exact = outcome(recurrence, [x.double() for x in inputs])
    for schedule in schedules(device)[-1:] if "check" in device else schedules(device):
        oracle = by_transformers if schedule == "plain" else with_rounded_keys
        limits = errors(outcome(oracle, inputs), exact)
        found = errors(outcome(with_heddle(schedule=schedule), inputs, device), exact)
        # The states are f32, so the oracle's have next to no error; they get the output's bound.
        assert all(found[x] <= 2 * max(limits[x], limits["output"]) for x in NAMES), (found, limits)


def test_a_quick_decay_has_an_accurate_gradient(device):
    """It is 3000 times smaller than what each token reads of its own update."""
    inputs = make_inputs(1, 70, 1, 1, 16, 16, torch.bfloat16)
    inputs[3] = torch.full_like(inputs[3], -8)
    exact = outcome(recurrence, [x.double() for x in inputs])
    for schedule in schedules(device):
        found = errors(outcome(with_heddle(schedule=schedule), inputs, device), exact)
        assert found["d_decay"] < (1e-5 if schedule == "plain" else 2**-7), schedule


def test_packed_sequences_are_apart(device):
    offsets = [0, 1, 1, 66, 130, 133]
    inputs = make_inputs(1, offsets[-1], 1, 1, 16, 16, torch.float16, sequences=5)
    inputs[3] = -torch.rand_like(inputs[3]) / 10
    inputs[3][0, 80] = -torch.inf

    def apart(*x):
        spans = enumerate(zip(offsets, offsets[1:], strict=False))
        parts = [recurrence(*(y[:, a:b] for y in x[:5]), x[5][i, None]) for i, (a, b) in spans]
        return torch.cat([p[0] for p in parts], 1), torch.cat([p[1] for p in parts])

    exact = outcome(apart, [x.double() for x in inputs])
    bounds = heddle.tensor(offsets, dtype=heddle.int32, device=device)
    for schedule in schedules(device):
        found = errors(
            outcome(with_heddle(offsets=bounds, schedule=schedule), inputs, device), exact
        )
        assert max(found.values()) < 2**-10, (schedule, found)


def test_a_sequence_can_be_cut_anywhere(device):
    x = [ours(part, device) for part in make_inputs(1, 9, 1, 2, 8, 8)[:5]]
    whole, last = F.gated_delta(*x, normalize=True, scale=2.0)
    first, state = F.gated_delta(*(part[:, :4] for part in x), normalize=True, scale=2.0)
    rest, state = F.gated_delta(
        *(part[:, 4:] for part in x), initial_state=state, normalize=True, scale=2.0
    )
    assert heddle.equal(heddle.cat([first, rest], 1), whole) and heddle.equal(state, last)
    nothing, state = F.gated_delta(*(part[:, :0] for part in x), initial_state=last)
    assert nothing.shape == (1, 0, 2, 8) and heddle.equal(state, last)


def test_bad_arguments(device):
    q, k, v, g, beta, state = (ours(x, device) for x in make_inputs(1, 4, 2, 2, 8, 8))
    with pytest.raises(ValueError, match="are not"):
        F.gated_delta(q, k, v, g, beta[:, :3])
    with pytest.raises(ValueError, match="1 heads of values cannot share 2"):
        F.gated_delta(q, k, v[:, :, :1], g[:, :, :1], beta[:, :, :1])
    with pytest.raises(ValueError, match="the initial states"):
        F.gated_delta(q, k, v, g, beta, initial_state=state[:, :1])
    with pytest.raises(RuntimeError, match="must rise from 0 to 4"):
        offsets = heddle.tensor([0, 9, 4], dtype=heddle.int32, device=device)
        F.gated_delta(q, k, v, g, beta, offsets=offsets)[0].sum().item()
    out, _ = F.gated_delta(q.requires_grad_(), k, v, g, beta)
    (slope,) = heddle.autograd.grad((out * out).sum(), [q], create_graph=True)
    with pytest.raises((RuntimeError, NotImplementedError), match="gated_delta_backward"):
        slope.sum().backward()
