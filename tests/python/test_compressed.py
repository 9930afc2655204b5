"""The modules of compressed and sparse attention, and their caches."""

import copy
import itertools
import random

import hybrids
import pytest
import torch
from hybrids import assert_near
from oracle import ours, theirs, values
from transformers import DeepseekV4Config, DeepseekV32Config, DeepseekV32ForCausalLM
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as v4

import heddle
import heddle.nn.functional as F
from heddle import nn

WIDTH, ROTARY = 24, 4
SIZES = {"heads": 2, "groups": 2, "window": 5, "top_k": 3}
RATIOS = {"csa": 4, "hca": 6, "sliding": None}
TYPES = {
    "csa": "compressed_sparse_attention",
    "hca": "heavily_compressed_attention",
    "sliding": "sliding_attention",
}
kinds = pytest.mark.parametrize("kind", RATIOS)


def make_layer(kind, device="cpu", **changes):
    """With enough index heads that no score is exactly zero."""
    ranks = {
        "head_size": 16,
        "query_rank": 12,
        "output_rank": 8,
        "index_heads": 24,
        "index_head_size": 8,
    }
    options = SIZES | ranks | {"ratio": RATIOS[kind], "rotary": nn.Rotary(ROTARY), "device": device}
    heddle.manual_seed(0)
    layer = nn.CompressedAttention(WIDTH, kind, **(options | changes))
    return layer, hybrids.shaken(layer)


def assert_same_gradients(own, expected):
    for name, parameter in own.named_parameters():
        if expected[name].grad is None:
            assert parameter.grad is None, name
        else:
            assert_near(parameter.grad, expected[name].grad, name)


@kinds
def test_a_layer_against_transformers(device, kind):
    layer, state = make_layer(kind, device)
    config = DeepseekV4Config(
        hidden_size=WIDTH,
        num_hidden_layers=1,
        layer_types=[TYPES[kind]],
        num_attention_heads=2,
        head_dim=16,
        q_lora_rank=12,
        o_groups=2,
        o_lora_rank=8,
        sliding_window=5,
        index_topk=3,
        index_n_heads=24,
        index_head_dim=8,
        partial_rotary_factor=ROTARY / 16,
        compress_rope_theta=10000.0,
        compress_rates={TYPES["csa"]: 4, TYPES["hca"]: 6},
        attn_implementation="eager",
    )
    twin = v4.DeepseekV4Attention(config, 0)
    twin.load_state_dict(state)
    positions = torch.arange(27)[None]
    back = positions.T - positions
    mask = torch.where((back >= 0) & (back < 5), 0, -torch.inf).expand(2, 1, -1, -1)

    def reference(x):
        rotary = v4.DeepseekV4RotaryEmbedding(config)
        angles = {name: rotary(x, positions, name) for name in ("main", "compress")}
        return twin(x, angles, positions.expand(2, -1), mask)[0]

    inputs = [values(2, 27, WIDTH)]
    pairs = zip(
        hybrids.with_gradients(layer, inputs, device),
        hybrids.with_gradients(reference, inputs),
        strict=True,
    )
    for own, expected in pairs:
        assert_near(own, expected)
    assert_same_gradients(layer, dict(twin.named_parameters()))


@pytest.mark.parametrize(("kind", "dense"), [("csa", False), ("csa", True), ("hca", False)])
def test_padding_and_the_indexer_loss_against_f64(device, kind, dense):
    layer, state = make_layer(kind, device)
    weights = {name: value.double().requires_grad_() for name, value in state.items()}
    mask = values(2, 27, seed=5) > -0.8
    mask[0, :13] = False
    x = values(2, 27, WIDTH)
    actual = hybrids.with_gradients(
        lambda own: layer.forward_with_loss(own, ours(mask, device), dense=dense),
        [x.masked_fill(~mask[..., None], torch.nan)],
        device,
    )
    expected = hybrids.with_gradients(
        lambda own: hybrids.layer(weights, own, mask, rotary=ROTARY, dense=dense, **SIZES),
        [x.double()],
    )
    for place, pair in enumerate(zip(actual, expected, strict=True)):
        assert_near(*pair, place)
    assert_same_gradients(layer, weights)
    assert theirs(actual[0])[~mask].abs().sum() == 0


def test_the_indexer_learns_from_its_loss_alone(device):
    layer, _ = make_layer("csa", device)
    x = ours(values(2, 27, WIDTH), device).requires_grad_()
    _, loss = layer.forward_with_loss(x)
    loss /= 4  # in place, as when gradients accumulate
    loss.backward()
    assert x.grad is None
    for name, parameter in layer.named_parameters():
        assert (parameter.grad is not None) == (".indexer." in name), name


def test_a_compressor_alone(device):
    compressor = nn.Compressor(WIDTH, 16, 4, overlap=True, rotary=nn.Rotary(ROTARY), device=device)
    state = {name: value.double() for name, value in hybrids.shaken(compressor).items()}
    x, mask = values(2, 27, WIDTH), torch.arange(27).expand(2, -1) > 8
    entries, valid = compressor(ours(x, device), ours(mask, device))
    expected, expected_valid = hybrids.compressor(state, "", x.double(), mask, ROTARY)
    assert_near(entries, expected)
    assert torch.equal(theirs(valid), expected_valid)


def test_an_indexer_on_a_compressors_keys(device):
    options = {"rotary": nn.Rotary(ROTARY), "device": device}
    indexer = nn.Indexer(
        WIDTH, heads=24, head_size=8, top_k=3, makes_keys=False, turns_neighbours=True, **options
    )
    state = hybrids.shaken(indexer)
    x, keys = values(2, 27, WIDTH), values(2, 6, 8, seed=1)
    queries = hybrids.turn(
        (x @ state["wq_b.weight"].T).unflatten(2, (24, 8)), torch.arange(27), ROTARY
    )
    scores = hybrids.index_scores(queries, keys, x @ state["weights_proj.weight"].T)
    expected = hybrids.select(scores, hybrids.visible(x.shape, 6, ratio=4), 3)
    late = indexer(ours(x[:, 20:], device), keys=ours(keys, device), ratio=4, first_position=20)
    assert torch.equal(theirs(late), expected[:, 20:])


def deepseek_v32(weights, indexers, ids, config):
    """Its logits from Heddle's parts. The keys' and values' projection is folded into the heads."""

    def linear(x, name):
        return F.linear(x, weights[name + ".weight"])

    def norm(x, name):
        return F.rms_norm(x, [x.size(-1)], weights[name + ".weight"], 1e-6)

    turned, plain, rank = config.qk_rope_head_dim, config.qk_nope_head_dim, config.kv_lora_rank
    frequencies = 10000.0 ** -(heddle.arange(0, turned, 2, device=ids.device) / turned)
    angles = F.rotary_angles(
        heddle.arange(ids.size(1), device=ids.device).expand(*ids.shape), frequencies
    )

    def rope(x):
        return F.rotate(heddle.cat([x[..., ::2], x[..., 1::2]], -1), angles)

    x = weights["model.embed_tokens.weight"][ids]
    for i, indexer in enumerate(indexers):
        at, own = f"model.layers.{i}.", f"model.layers.{i}.self_attn."
        y = norm(x, at + "input_layernorm")
        latent = norm(linear(y, own + "q_a_proj"), own + "q_a_layernorm")
        q = linear(latent, own + "q_b_proj").unflatten(2, (config.num_attention_heads, -1))
        kv = linear(y, own + "kv_a_proj_with_mqa")
        up = weights[own + "kv_b_proj.weight"].unflatten(0, (config.num_attention_heads, -1))
        queries = heddle.cat(
            [heddle.einsum("bthp,hpr->bthr", q[..., :plain], up[:, :plain]), rope(q[..., plain:])],
            -1,
        )
        entries = heddle.cat(
            [norm(kv[..., :rank], own + "kv_a_layernorm"), rope(kv[:, :, None, rank:])[:, :, 0]], -1
        )
        mixed = F.sparse_attention(
            queries, entries, indexer(y, latent), value_size=rank, scale=(plain + turned) ** -0.5
        )
        x = x + linear(
            heddle.einsum("bthr,hvr->bthv", mixed, up[:, plain:]).flatten(2), own + "o_proj"
        )
        y = norm(x, at + "post_attention_layernorm")
        x = x + linear(
            F.silu(linear(y, at + "mlp.gate_proj")) * linear(y, at + "mlp.up_proj"),
            at + "mlp.down_proj",
        )
    return linear(norm(x, "model.norm"), "lm_head")


def test_token_level_dsa_against_deepseek_v32(device):
    config = DeepseekV32Config(
        vocab_size=50,
        hidden_size=WIDTH,
        intermediate_size=32,
        num_hidden_layers=2,
        first_k_dense_replace=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        q_lora_rank=12,
        kv_lora_rank=12,
        qk_rope_head_dim=ROTARY,
        qk_nope_head_dim=6,
        v_head_dim=10,
        index_topk=5,
        index_n_heads=24,
        index_head_dim=8,
        attn_implementation="eager",
    )
    twin = hybrids.shake(DeepseekV32ForCausalLM(config))
    options = {
        "heads": 24,
        "head_size": 8,
        "top_k": 5,
        "latent_width": 12,
        "rotary": nn.Rotary(ROTARY),
    }
    indexers = [
        hybrids.load(
            nn.Indexer(WIDTH, **options, device=device), layer.self_attn.indexer.state_dict()
        )
        for layer in twin.model.layers
    ]
    weights = {
        name: ours(value, device).requires_grad_() for name, value in twin.state_dict().items()
    }
    ids = torch.randint(50, (2, 19), generator=torch.Generator().manual_seed(0))
    logits, expected = deepseek_v32(weights, indexers, ours(ids, device), config), twin(ids).logits
    assert_near(logits, expected.detach())
    F.cross_entropy(logits.flatten(0, 1), ours(ids.flatten(), device)).backward()
    torch.nn.functional.cross_entropy(expected.flatten(0, 1), ids.flatten()).backward()
    for name, parameter in twin.named_parameters():
        assert (parameter.grad is None) == (".indexer." in name)
        if parameter.grad is not None:
            assert_near(weights[name].grad, parameter.grad, name)


def test_an_indexers_own_keys_learn_from_the_loss(device):
    indexer = nn.Indexer(
        WIDTH, heads=4, head_size=8, top_k=5, rotary=nn.Rotary(ROTARY), device=device
    )
    x = ours(values(2, 19, WIDTH), device).requires_grad_()
    heads = x.unflatten(2, (3, 8))
    _, loss = F.sparse_attention_with_loss(heads, heads[:, :, 0], indexer.project(x), indexer(x))
    loss.backward()
    assert x.grad is None
    assert all(parameter.grad.abs().sum().item() > 0 for parameter in indexer.parameters())


def test_a_dense_warm_up_hides_the_padding_that_an_indexer_hides(device):
    indexer = nn.Indexer(
        WIDTH, heads=4, head_size=8, top_k=19, rotary=nn.Rotary(ROTARY), device=device
    )
    x, mask = ours(values(2, 19, WIDTH), device), ours(torch.arange(19).expand(2, -1) > 4, device)
    heads = x.unflatten(2, (3, 8))
    inputs = heads, heads[:, :, 0], indexer.project(x, mask=mask)
    dense = F.sparse_attention_with_loss(*inputs, mask=mask)
    chosen = F.sparse_attention_with_loss(*inputs, indexer(x, mask=mask), mask=mask)
    for own, expected in zip(dense, chosen, strict=True):
        assert_near(own, theirs(expected.detach()))
    assert_near(dense[0][:, 5:], theirs(F.sparse_attention(heads[:, 5:], heads[:, 5:, 0])))


def cut(tokens, generator):
    """Chunks of all sizes, empty ones too."""
    ends = [0]
    while ends[-1] < tokens:
        ends.append(
            min(ends[-1] + generator.choice([0, 1, 1, 1, 2, 3, 4, 7, 16, tokens // 3]), tokens)
        )
    return [slice(*pair) for pair in itertools.pairwise(ends)]


@kinds
@pytest.mark.parametrize("seed", range(6))
def test_any_chunking_gives_the_whole_result(device, kind, seed):
    generator = random.Random(seed)
    ratio = RATIOS[kind] and generator.choice([1, 3, RATIOS[kind]])
    layer, _ = make_layer(kind, device, ratio=ratio, window=generator.choice([1, 5, 70]))
    tokens = 24 if device.startswith("check") else generator.randrange(60, 420)
    x = ours(values(2, tokens, WIDTH, seed=seed), device)
    mask = ours(values(2, tokens, seed=seed + 1) > -1, device) if seed % 2 == 0 else None
    cache = layer.make_cache(2)
    with heddle.no_grad():
        parts = [
            layer(x[:, part], None if mask is None else mask[:, part], cache=cache)
            for part in cut(tokens, generator)
        ]
        assert_near(heddle.cat(parts, 1), theirs(layer(x, mask)))
    assert (cache.batch, cache.length) == (2, tokens)


@kinds
def test_forks_and_reorderings_keep_their_own_pasts(device, kind):
    if device.startswith("check"):
        pytest.skip("too long to interpret")
    generator = random.Random(0)
    layer, _ = make_layer(kind, device, ratio=RATIOS[kind] and 2)
    alive = [(layer.make_cache(2), heddle.zeros(2, 0, WIDTH, device=device))]
    with heddle.no_grad():
        for step in range(60):
            cache, past = alive.pop(generator.randrange(len(alive)))
            action = generator.random()
            if action < 0.25:
                alive.append((cache.fork() if step % 2 else copy.deepcopy(cache), past))
            elif action < 0.5:
                order = generator.choices(range(cache.batch), k=generator.randint(1, 3))
                cache.reorder(order)
                past = past[order]
            elif action < 0.65 and alive:
                continue
            x = ours(values(cache.batch, generator.choice([1, 2, 5, 90]), WIDTH, seed=step), device)
            past = heddle.cat([past, x], 1)
            assert_near(layer(x, cache=cache), theirs(layer(past)[:, -x.size(1) :]), step)
            alive.append((cache, past))


def test_an_append_and_a_fork_leave_the_history_where_it_is():
    layer, _ = make_layer("csa", head_size=256, index_head_size=64, index_heads=2)
    cache, device = layer.make_cache(), heddle.Device("cpu")
    cache.reserve(20_000)

    def memory_taken(work):
        device.reset_peak()
        before = device.memory_stats().allocated_bytes
        work()
        return device.memory_stats().peak_allocated_bytes - before

    with heddle.no_grad():
        layer(ours(values(1, 16_000, WIDTH), "cpu"), cache=cache).tolist()
        history = cache.nbytes
        assert history == pytest.approx(16_000 / 4 * (256 + 64) * 4, rel=0.03)
        token = heddle.ones(1, 1, WIDTH)
        assert (
            memory_taken(lambda: [layer(token, cache=cache).tolist() for _ in range(300)])
            < history / 50
        )
        assert (
            memory_taken(lambda: layer(token.expand(1, 4, -1), cache=cache.fork()).tolist())
            < history / 50
        )
    cache.reorder([0] * 8)
    assert cache.nbytes < 1.1 * history


@pytest.mark.parametrize("dense", [False, True])
def test_memory_is_linear_in_the_tokens(device, dense):
    if device != "cpu" and not device.startswith("cuda"):
        pytest.skip("too long without a native device")
    # The host has the time for a warm-up only at a larger ratio.
    layer, _ = make_layer(
        "csa", device, index_heads=1, heads=1, top_k=16, ratio=16 if device == "cpu" else 4
    )
    around, target = nn.HyperConnection(WIDTH, device=device), heddle.Device(device)

    def peak(tokens):
        x = heddle.randn(1, tokens, 4, WIDTH, device=device)
        target.reset_peak()
        before = target.memory_stats().allocated_bytes
        mixing = around.read(x)
        out, loss = layer.forward_with_loss(mixing.input, dense=dense)
        (mixing.write(out).square().mean() + loss).backward()
        assert layer.sinks.grad.isfinite().all().item()
        return target.memory_stats().peak_allocated_bytes - before

    assert peak(40_960) <= 10.5 * peak(4096)


def test_a_cache_in_16_bits_and_under_autocast(device):
    layer, _ = make_layer("csa", device, top_k=100)
    x = ours(values(2, 27, WIDTH), device)
    with heddle.no_grad():
        exact = layer(x)
        with heddle.autocast(device.split(":")[0], dtype=heddle.bfloat16):
            cache = layer.make_cache(2)
            results = [heddle.cat([layer(part, cache=cache) for part in x.split(20, 1)], 1)]
        with pytest.raises(
            ValueError, match="the cache holds bf16 on .*, and the layer now gives f32"
        ):
            layer(x, cache=cache)
        layer.to(heddle.bfloat16)
        results.append(layer(x.bfloat16(), cache=layer.make_cache(2)))
    for result in results:
        assert result.dtype == heddle.bfloat16
        assert (result - exact).norm().item() < 0.02 * exact.norm().item()


def test_numerical_checks_find_nothing_in_a_cache(device):
    layer, _ = make_layer("csa", device)
    x = ours(values(2, 27, WIDTH), device)
    heddle.set_numerical_checks(finite=True)
    try:
        with heddle.no_grad():
            assert_near(layer(x, cache=layer.make_cache(2)), theirs(layer(x)))
    finally:
        heddle.set_numerical_checks()


def test_an_append_that_runs_out_of_memory_keeps_no_page():
    device = heddle.Device("check:0")
    layer, _ = make_layer("hca", device.name)
    x, cache = ours(values(2, 27, WIDTH), device.name), layer.make_cache(1)
    cache.reserve(1000)
    before = cache.nbytes
    with heddle.no_grad():
        expected = theirs(layer(x[:1]))
        device.synchronize()
        device.empty_cache()
        device.memory_guard().set_budget(1)
        try:
            with pytest.raises(heddle.OutOfMemoryError):
                layer(x[:1], cache=cache)
        finally:
            device.memory_guard().set_budget(None)
        assert cache.nbytes == before
        fork = cache.fork()
        layer(x[:1, :20], cache=cache)
        layer(x[1:], cache=fork)
        assert_near(layer(x[:1, 20:], cache=cache), expected[:, 20:])


def test_a_wrong_cache_is_refused_and_loses_nothing():
    layer, _ = make_layer("csa")
    x, cache = ours(values(2, 27, WIDTH), "cpu"), layer.make_cache(2)
    with pytest.raises(NotImplementedError, match="a write to a cache has no gradient"):
        layer(x, cache=cache)
    with heddle.no_grad():
        first = layer(x[:, :10], cache=cache)
        for other in (make_layer("csa")[0], copy.deepcopy(layer)):
            with pytest.raises(ValueError, match="the cache is another layer's"):
                other(x, cache=cache)
        with pytest.raises(ValueError, match="the cache has a batch of 2, and the input one of 1"):
            layer(x[:1], cache=cache)
        with pytest.raises(
            ValueError, match=r"the mask has the shape \[2, 37\], and must have \[2, 27\]"
        ):
            layer(x, heddle.ones(2, 37).bool(), cache=cache)
        with pytest.raises(IndexError, match="there is no sequence 2 in a batch of 2"):
            cache.reorder([0, 2])
        for work in (lambda: layer(x, cache=cache), lambda: cache.reorder([1, 0]), cache.fork):
            with pytest.raises(NotImplementedError, match="a graph cannot capture its use"):
                heddle.Graph.capture(x.device.stream(), work)
        assert_near(heddle.cat([first, layer(x[:, 10:], cache=cache)], 1), theirs(layer(x)))


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("csa", {"groups": 3}, "2 heads of 16 do not form 3 equal groups"),
        ("csa", {"head_size": 15}, "the head size must be even"),
        ("csa", {"head_size": 2048}, "the head size must be from 1 to 1024"),
        ("csa", {"rotary": nn.Rotary(12)}, "from 2 to the index head size of 8, not 12"),
        ("csa", {"top_k": 0}, "top_k must be from 1 to 8192"),
        ("hca", {"ratio": 0}, "the ratio must be from 1"),
        ("hca", {"window": 0}, "the window must be from 1"),
        ("hca", {"eps": 0.0}, "epsilon must be finite and above 0"),
        ("hca", {"rotary": nn.Rotary(4, frequencies=[1.0])}, "needs 2 finite frequencies"),
        ("sliding", {"ratio": 4}, "without compression has no ratio"),
    ],
)
def test_an_impossible_layer(kind, change, message):
    with pytest.raises(ValueError, match=message):
        make_layer(kind, **change)


def test_an_indexer_that_lacks_its_inputs():
    x, options = heddle.ones(1, 3, 8), {"heads": 2, "head_size": 4, "rotary": nn.Rotary(2)}
    with pytest.raises(ValueError, match="it makes no keys, and was given none"):
        nn.Indexer(8, makes_keys=False, **options)(x)
    with pytest.raises(ValueError, match=r"an input of \[batch, tokens, 6\] is missing"):
        nn.Indexer(8, latent_width=6, **options)(x)
    with pytest.raises(ValueError, match="give it the keys"):
        nn.Indexer(8, **options)(x, first_position=3)
