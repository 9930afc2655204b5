"""Hyper-connections and compressed attention by their definitions, with every score stored."""

import torch
from oracle import ours, theirs

import heddle


def schedules(device, dtype):
    """Those that the device has for the dtype."""
    target = heddle.Device(device)
    hopper = (
        device.startswith("check") or "H100" in target.description or "H200" in target.description
    )
    if dtype == torch.float32 or not device.startswith(("check", "cuda")):
        return ["plain"]
    return ["hopper", "general", "plain"] if hopper else ["general", "plain"]


def rms(x, eps=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def safe_softmax(scores, dim=-1):
    """Zeros, and zero gradients, where nothing is visible."""
    nothing = scores.isneginf().all(dim, keepdim=True)
    return scores.masked_fill(nothing, 0).softmax(dim).masked_fill(nothing, 0)


def hyper_gates(streams, fn, base, scale, rounds=20, eps=0):
    """Without an epsilon, it is the paper's form. `mix[i, j]` is stream j's share in stream i."""
    n = streams.size(-2)
    z = (rms(streams.flatten(-2)) @ fn.T).split([n, n, n * n], -1)
    pre, post, logits = (scale[i] * z[i] + base.split([n, n, n * n])[i] for i in range(3))
    mix = logits.unflatten(-1, (n, n)).mT.exp()
    for turn in range(rounds):
        sums = mix.sum(-2, keepdim=True)
        mix = mix / (sums + eps) if turn else mix / sums + eps
        mix = mix / (mix.sum(-1, keepdim=True) + eps)
    return pre.sigmoid() + eps, 2 * post.sigmoid(), mix


def compress(values, gates, bias, overlap, mask):
    ratio, count = bias.size(0), values.size(1) // bias.size(0)
    if mask is None:
        mask = torch.ones(values.shape[:2], dtype=torch.bool)
    v, g, m = (x[:, : count * ratio].unflatten(1, (count, ratio)) for x in (values, gates, mask))
    g = (g + bias.to(g.dtype)).masked_fill(~m[..., None], -torch.inf)
    if overlap:

        def before(x, nothing):
            return torch.cat([torch.full_like(x[:, :1], nothing), x[:, :-1]], 1)

        v, g = (
            torch.cat([before(x.chunk(2, -1)[0], nothing), x.chunk(2, -1)[1]], 2)
            for x, nothing in ((v, 0), (g, -torch.inf))
        )
        m = torch.cat([before(m, False), m], 2)
    return (safe_softmax(g, 2) * v).sum(2), m.any(2)


def visible(shape, entries, ratio=1, first_position=0, mask=None, entry_mask=None):
    """bool [batch, tokens, entries]."""
    positions = first_position + torch.arange(shape[1])
    seen = ((torch.arange(entries) + 1) * ratio - 1 <= positions[:, None]).expand(shape[0], -1, -1)
    seen = seen if mask is None else seen & mask[:, :, None]
    return seen if entry_mask is None else seen & entry_mask[:, None]


def index_scores(queries, keys, weights):
    products = torch.einsum("bthe,bse->bths", queries, keys).relu()
    return (products * weights[..., None].to(products.dtype)).sum(2)


def select(scores, seen, k):
    padded = torch.nn.functional.pad(
        scores.masked_fill(~seen, -torch.inf), (0, k), value=-torch.inf
    )
    best, indices = padded.sort(dim=-1, descending=True, stable=True)
    return indices.masked_fill(best.isneginf(), -1)[..., :k].int()


def listed(indices, entries):
    return (indices[..., None] == torch.arange(entries)).any(2)


def attend(
    queries, entries, seen, local=None, window=0, mask=None, sinks=None, scale=None, size=None
):
    """The output, and the entries' weights summed over the heads."""
    count, keys = entries.size(1), entries
    if local is not None:
        back = torch.arange(queries.size(1))[:, None] - torch.arange(queries.size(1))
        near = ((back >= 0) & (back < window)).expand(queries.size(0), -1, -1)
        near = near if mask is None else near & mask[:, None] & mask[:, :, None]
        keys, seen = torch.cat([entries, local], 1), torch.cat([seen, near], 2)
    scores = torch.einsum("bthd,bsd->bths", queries, keys) * (scale or queries.size(3) ** -0.5)
    scores = scores.masked_fill(~seen[:, :, None], -torch.inf)
    if sinks is not None:
        scores = torch.cat(
            [scores, sinks[:, None].to(scores.dtype).expand(*scores.shape[:3], 1)], 3
        )
    weights = safe_softmax(scores)[..., : keys.size(1)]
    return torch.einsum("bths,bsd->bthd", weights, keys[..., :size]), weights[..., :count].sum(2)


def indexer_loss(mass, scores, seen):
    mass = mass.detach()
    rows = mass.sum(-1) > 0
    target = mass[rows] / mass[rows].sum(-1, keepdim=True)
    guess = scores[rows].masked_fill(~seen[rows], -torch.inf).log_softmax(-1)
    terms = torch.xlogy(target, target) - target * guess.masked_fill(target == 0, 0)
    return terms.sum() / max(rows.sum(), 1)


def turn(x, positions, size, theta=10000.0):
    """RoPE on neighbours among the last channels, for x [batch, tokens, ..., channels]."""
    angles = positions[:, None] * theta ** -(torch.arange(0, size, 2).double() / size)
    angles = angles.view(len(positions), *[1] * (x.dim() - 3), size // 2)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x[..., -size::2], x[..., 1 - size :: 2]
    return torch.cat(
        [x[..., :-size], torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)], -1
    )


def compressor(w, prefix, x, mask, rotary):
    bias, gain = w[prefix + "position_bias"], w[prefix + "kv_norm.weight"]
    values, gates = (x @ w[f"{prefix}{name}_proj.weight"].T for name in ("kv", "gate"))
    pooled, valid = compress(values, gates, bias, bias.size(1) > len(gain), mask)
    return turn(rms(pooled) * gain, torch.arange(pooled.size(1)) * bias.size(0), rotary), valid


def layer(w, x, mask, *, heads, groups, window, rotary, top_k, dense=False):
    """A CompressedAttention with those weights: its output, and its indexer's loss."""
    positions = torch.arange(x.size(1))
    latent = rms(x @ w["q_a_proj.weight"].T) * w["q_a_norm.weight"]
    queries = turn(
        rms((latent @ w["q_b_proj.weight"].T).unflatten(2, (heads, -1))), positions, rotary
    )
    local = turn(rms(x @ w["kv_proj.weight"].T) * w["kv_norm.weight"], positions, rotary)
    entries, seen, scores = local[:, :0], visible(x.shape, 0), None
    if "compressor.position_bias" in w:
        entries, valid = compressor(w, "compressor.", x, mask, rotary)
        seen = visible(x.shape, entries.size(1), len(w["compressor.position_bias"]), 0, mask, valid)
    if (prefix := "compressor.indexer.") + "position_bias" in w:
        keys, _ = compressor(w, prefix, x.detach(), mask, rotary)
        own = (latent.detach() @ w[prefix + "q_b_proj.weight"].T).unflatten(2, (-1, keys.size(2)))
        weights = (
            x.detach()
            @ w[prefix + "scorer.weights_proj.weight"].T
            / (own.size(2) * own.size(3)) ** 0.5
        )
        scores = index_scores(turn(own, positions, rotary), keys, weights)
        seen = seen if dense else listed(select(scores, seen, top_k), entries.size(1))
    mixed, mass = attend(queries, entries, seen, local, window, mask, w["sinks"])
    mixed = turn(mixed, -positions, rotary).flatten(2).unflatten(2, (groups, -1))
    joined = torch.einsum("btgk,gnk->btgn", mixed, w["o_a_proj.weight"].unflatten(0, (groups, -1)))
    loss = x.new_zeros(()) if scores is None else indexer_loss(mass, scores, seen)
    return joined.flatten(2) @ w["o_b_proj.weight"].T, loss


def shake(module, seed=0):
    """Moves every parameter of a PyTorch module off its neutral start, and gives the module."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, value in module.state_dict().items():
            if not value.is_floating_point():
                continue
            noise = torch.randn(value.shape, generator=generator)
            is_matrix = value.dim() > 1 and not name.endswith("position_bias")
            value.copy_(noise * value.size(-1) ** -0.5 if is_matrix else value + 0.3 * noise)
    return module


def shaken(module, seed=0):
    """The same for one of Heddle's. It gives the new values."""
    twin = torch.nn.Module()
    state = {name: theirs(value) for name, value in module.state_dict().items()}
    twin.state_dict = lambda: state
    shake(twin, seed)
    load(module, state)
    return state


def load(module, state):
    module.load_state_dict({name: ours(value, "cpu") for name, value in state.items()})
    return module


def assert_near(actual, exact, label="", rough=None):
    """Within 1e-4 of the largest value; or with the oracle's `rough` result, twice its error."""
    actual = (
        theirs(actual.detach()).double() if isinstance(actual, heddle.Tensor) else actual.double()
    )
    assert actual.shape == exact.shape, label
    if exact.numel() == 0:
        return
    allowed = 1e-4 * exact.abs().max()
    if rough is not None:
        allowed = max(allowed, 2 * (rough.double() - exact).abs().max())
    error = (actual - exact).abs().max()
    assert error <= allowed, f"{label}: an error of {error:.3g}, where {allowed:.3g} is allowed"


def with_gradients(function, inputs, device=None, dtype=None):
    """The results of a function of Heddle's, or else of PyTorch's, and then its gradients."""
    if device:
        leaves = [ours(x, device).requires_grad_() for x in inputs]
    else:
        leaves = [x.detach().to(dtype or x.dtype).requires_grad_() for x in inputs]
    results = function(*leaves)
    results = list(results) if isinstance(results, tuple) else [results]
    total = 0
    for seed, result in enumerate(results):
        weights = (
            torch.randn(tuple(result.shape), generator=torch.Generator().manual_seed(seed))
            .bfloat16()
            .float()
        )
        total = total + (result * (ours(weights, device) if device else weights)).sum()
    total.backward()
    return [x.detach() for x in results] + [
        x.detach() * 0 if x.grad is None else x.grad for x in leaves
    ]


def assert_twins(own, reference, inputs, device):
    """Compares results and gradients with the reference's in f64."""
    exact = with_gradients(reference, inputs, dtype=torch.float64)
    is_narrow = any(x.dtype != torch.float32 for x in inputs)
    rough = with_gradients(reference, inputs) if is_narrow else [None] * len(exact)
    results = zip(with_gradients(own, inputs, device), exact, rough, strict=True)
    for place, (actual, expected, theirs_too) in enumerate(results):
        assert_near(actual, expected, f"result or gradient {place}", theirs_too)
