"""Dense attention and its gradients, against PyTorch's own and a formula in f64."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as T
from oracle import assert_matches, ours, theirs, values

import heddle
import heddle.nn.functional as F

# `check` stands for a Hopper GPU.
SCHEDULES = ["hopper", "general", "plain"]


def require(device, schedule, dtype="bfloat16"):
    if schedule == "automatic":
        return
    x = heddle.zeros(1, 1, 1, 8, dtype=getattr(heddle, dtype), device=device)
    try:
        F.scaled_dot_product_attention(x[:0], x[:0], x[:0])
        F.scaled_dot_product_attention(x, x, x, schedule=schedule)
    except NotImplementedError as error:
        pytest.skip(str(error))


def seen_keys(queries, keys, is_causal=False, window=None, lower_right=False, **options):
    starts = options.get("query_offsets", torch.tensor([0, queries])).tolist()
    key_starts = options.get("key_offsets", options.get("query_offsets", torch.tensor([0, keys])))
    seen = torch.zeros(queries, keys, dtype=torch.bool)
    bounds = zip(itertools.pairwise(starts), itertools.pairwise(key_starts.tolist()), strict=True)
    for (a, b), (c, d) in bounds:
        shift = (d - c) - (b - a) if lower_right else 0
        ahead = torch.arange(d - c) - torch.arange(b - a)[:, None] - shift
        seen[a:b, c:d] = (ahead.abs() < (window or math.inf)) & ((ahead <= 0) | (not is_causal))
    return seen


def formula(q, k, v, attn_mask=None, sinks=None, scale=None, **options):
    """As transformers' eager attention: the softmax is in f32 at least."""
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = q @ k.mT * (q.size(-1) ** -0.5 if scale is None else scale)
    seen = seen_keys(q.size(2), k.size(2), **options)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        seen = seen & attn_mask
    elif attn_mask is not None:
        scores = scores + attn_mask
    scores = scores.masked_fill(~seen, -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)], -1)
    blind = (scores == -math.inf).all(-1, keepdim=True)
    wide = torch.promote_types(q.dtype, torch.float32)
    weights = scores.masked_fill(blind, 0).softmax(-1, dtype=wide).masked_fill(blind, 0)
    return weights[..., : k.size(2)].to(q.dtype) @ v


def compare(device, tensors, reference=formula, ours_only=None, **options):
    """The result and each float's gradient. `tensors` starts with the query, key and value."""
    floats = [name for name, x in tensors.items() if x.is_floating_point()]
    given = {name: ours(x, device).requires_grad_(name in floats) for name, x in tensors.items()}
    out = F.scaled_dot_product_attention(**given, **options, **(ours_only or {}))
    grad = values(*out.shape, dtype=out.dtype.name, seed=9)
    results = [out, *heddle.autograd.grad(out, [given[n] for n in floats], ours(grad, device))]
    known = {}

    def expected(dtype):
        if dtype not in known:
            cast = {
                n: x.to(dtype).requires_grad_() if n in floats else x for n, x in tensors.items()
            }
            inputs = [cast[name] for name in floats]
            result = reference(
                cast.pop("query"), cast.pop("key"), cast.pop("value"), **cast, **options
            )
            known[dtype] = [result.detach(), *torch.autograd.grad(result, inputs, grad.to(dtype))]
        return known[dtype]

    for i, result in enumerate(results):
        assert_matches(result.detach(), lambda dtype, i=i: expected(dtype)[i])


def inputs(dtype, batch, heads, key_heads, queries, keys, size, value_size=None):
    return {
        "query": values(batch, heads, queries, size, dtype=dtype, seed=1),
        "key": values(batch, key_heads, keys, size, dtype=dtype, seed=2),
        "value": values(batch, key_heads, keys, value_size or size, dtype=dtype, seed=3),
    }


def offsets(*ends):
    return torch.tensor([0, *ends], dtype=torch.int32)


def some_mask(dtype):
    mask = values(2, 1, 70, 150, seed=4) > 0
    mask[:, :, 5] = False
    return {"attn_mask": mask}


def some_bias(dtype):
    bias = values(2, 70, 133, dtype=dtype, seed=4)
    bias[:, 3] = -math.inf
    bias[1, :, 100:] = -math.inf
    return {"attn_mask": bias}


# The sizes of `inputs`, further tensors, and options.
CASES = {
    "full": ((2, 2, 2, 130, 70, 64), None, {}),
    "causal": ((1, 2, 2, 330, 330, 128), None, {"is_causal": True}),
    "groups": ((2, 6, 2, 50, 140, 40), None, {"enable_gqa": True, "scale": 0.3}),
    "cache": ((1, 2, 1, 3, 300, 64), None, {"is_causal": True, "lower_right": True}),
    "early_queries": ((1, 1, 1, 300, 40, 64), None, {"is_causal": True, "lower_right": True}),
    "window": ((1, 1, 1, 420, 420, 64), None, {"is_causal": True, "window": 70}),
    "window_both_ways": ((1, 1, 1, 200, 450, 32), None, {"window": 9, "scale": -0.5}),
    "mask": ((2, 2, 2, 70, 150, 64), some_mask, {}),
    "bias": ((2, 2, 2, 70, 133, 128), some_bias, {"is_causal": True}),
    "sinks": (
        (2, 4, 2, 90, 90, 64),
        lambda t: {"sinks": values(4, dtype=t, seed=5) + 2},
        {"is_causal": True, "enable_gqa": True},
    ),
    "packed": (
        (1, 2, 1, 400, 400, 64),
        lambda t: {"query_offsets": offsets(1, 1, 150, 161, 390)},
        {"is_causal": True},
    ),
    "packed_apart": (
        (1, 1, 1, 90, 300, 64),
        lambda t: {
            "query_offsets": offsets(20, 20, 70, 90),
            "key_offsets": offsets(140, 170, 170, 290),
        },
        {"is_causal": True, "lower_right": True, "window": 100},
    ),
    "odd_heads": ((1, 2, 2, 37, 45, 19, 5), None, {}),
    "head_192": ((1, 1, 1, 140, 140, 192, 128), None, {"is_causal": True}),
    "head_256": ((1, 1, 1, 140, 100, 256), None, {}),
}


def run_case(device, name, dtype, **ours_only):
    sizes, further, options = CASES[name]
    tensors = inputs(dtype, *sizes) | (further(dtype) if further else {})
    compare(device, tensors, ours_only=ours_only, **options)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", CASES)
def test_each_schedule(device, name, schedule):
    dtype = "float32" if schedule == "plain" else ["bfloat16", "float16"][len(name) % 2]
    require(device, schedule, dtype)
    run_case(device, name, dtype, schedule=schedule)


@pytest.mark.parametrize(
    "name", ["groups", "bias", "sinks", "packed_apart", "odd_heads", "head_192"]
)
def test_f32_on_tensor_cores(device, name):
    require(device, "general", "float32")
    run_case(device, name, "float32", schedule="general")


def test_random_shapes(gpu):
    generator = random.Random(0)
    for _ in range(24):
        queries, keys = (round(1500 ** generator.random()) + 1 for _ in range(2))
        size = generator.choice([32, 64, 80, 128, 256])
        tensors = inputs(
            "bfloat16", generator.randint(1, 3), 6, generator.choice([1, 2, 6]), queries, keys, size
        )
        window = generator.choice([None, generator.randint(2, 500)])
        compare(
            gpu,
            tensors,
            ours_only={"enable_gqa": True},
            is_causal=generator.random() < 0.5,
            window=window,
        )


@pytest.mark.parametrize("name", ["causal", "groups", "packed"])
def test_deterministic_gradients(device, name):
    run_case(device, name, "bfloat16", deterministic=True)


def test_deterministic_gradients_are_the_same_bits(gpu):
    q, k, v = (
        ours(x, gpu).requires_grad_() for x in inputs("bfloat16", 2, 4, 4, 2048, 2048, 64).values()
    )
    out = F.scaled_dot_product_attention(q, k, v, deterministic=True)
    first, *others = (
        heddle.autograd.grad(out, [q, k, v], out.detach(), retain_graph=True) for _ in range(5)
    )
    assert all(heddle.equal(a, b) for again in others for a, b in zip(first, again, strict=True))


@pytest.mark.parametrize(
    ("query", "key", "mask"),
    [
        ((9, 16), (11, 16), None),
        ((3, 9, 16), (11, 16), (9, 11)),
        ((2, 3, 2, 9, 16), (3, 1, 11, 16), (2, 1, 1, 1, 11)),
        ((2, 1, 9, 16), (1, 4, 11, 16), (4, 1, 11)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shapes_broadcast_as_in_pytorch(device, query, key, mask, dtype):
    shapes = {"query": query, "key": key, "value": key} | ({"attn_mask": mask} if mask else {})
    tensors = {
        name: values(*shape, dtype=dtype, seed=i) for i, (name, shape) in enumerate(shapes.items())
    }
    out = F.scaled_dot_product_attention(**{name: ours(x, device) for name, x in tensors.items()})
    torch.testing.assert_close(theirs(out), T.scaled_dot_product_attention(**tensors))
    if dtype == "float32":
        compare(device, tensors, T.scaled_dot_product_attention)


def test_views_of_one_projection_need_no_copies(device):
    packed = values(2, 70, 3, 2, 64, dtype="bfloat16")

    def attend(library, x):
        q, k, v = (part.transpose(1, 2) for part in x.unbind(2))
        return library.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    x = ours(packed, device)
    heddle.Device(device).synchronize()
    before = heddle.Device(device).kernel_stats().launches
    out = attend(F, x)
    assert heddle.Device(device).kernel_stats().launches == before + 1
    assert out.is_contiguous()
    assert_matches(out, lambda t: attend(T, packed.to(t)))


@pytest.mark.parametrize("path", [*SCHEDULES, "float64", "dropout"])
@pytest.mark.parametrize("mask", [False, -math.inf])
def test_a_query_that_sees_no_key_gives_zeros_and_finite_gradients(device, path, mask):
    dtype = "float64" if path == "float64" else "bfloat16"
    options = {"schedule": path} if path in SCHEDULES else {"dropout_p": 0.5 * (path == "dropout")}
    require(device, options.get("schedule", "automatic"))
    q, k, v = (
        ours(x, device).requires_grad_() for x in inputs(dtype, 1, 1, 1, 20, 30, 64).values()
    )
    given = torch.ones(20, 30, dtype=torch.bool if mask is False else torch.float32)
    given[7] = mask
    out = F.scaled_dot_product_attention(q, k, v, ours(given, device), **options)
    gradients = [theirs(x) for x in heddle.autograd.grad(out, [q, k, v], heddle.ones_like(out))]
    assert theirs(out.detach())[0, 0].abs().sum(1).eq(0).nonzero().tolist() == [[7]]
    assert all(x.isfinite().all() for x in gradients)
    assert not gradients[0][0, 0, 7].any()


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_row_of_the_lowest_float_weighs_its_keys_alike(device, schedule, dtype):
    require(device, schedule, dtype)
    mask = torch.zeros(20, 30, dtype=getattr(torch, dtype))
    mask[:, 25:] = mask[4] = torch.finfo(mask.dtype).min
    tensors = inputs(dtype, 1, 1, 1, 20, 30, 64) | {"attn_mask": mask}
    compare(device, tensors, ours_only={"schedule": schedule})


def test_a_graph_replays_it_with_new_offsets(device):
    tensors = inputs("bfloat16", 1, 2, 2, 90, 90, 64)
    given = {name: ours(x, device) for name, x in tensors.items()}
    starts = ours(offsets(10, 90), device)
    stream = heddle.Device(device).stream()
    graph = heddle.Graph.capture(
        stream, lambda: F.scaled_dot_product_attention(**given, query_offsets=starts)
    )
    for ends in [(70, 80), (1, 90)]:
        starts.copy_(ours(offsets(*ends), device))
        assert_matches(
            graph.launch(stream),
            lambda t, ends=ends: formula(
                *(x.to(t) for x in tensors.values()), query_offsets=offsets(*ends)
            ),
        )


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_more_than_2_to_the_31_elements(gpu, schedule):
    require(gpu, schedule)
    tensors = inputs("bfloat16", 1, 1, 1, 128, 128, 128)
    many = heddle.zeros(2**17 + 1, 1, 128, 128, dtype=heddle.bfloat16, device=gpu)
    many[-1:] = ours(tensors["query"], gpu)
    k, v = (ours(tensors[name], gpu) for name in ("key", "value"))
    out = F.scaled_dot_product_attention(many, k, v, schedule=schedule)
    assert_matches(out[-1:], lambda t: formula(*(x.to(t) for x in tensors.values())))


def test_only_the_gradients_that_are_wanted(device):
    tensors = inputs("bfloat16", 1, 2, 2, 40, 50, 64)
    for wanted in tensors:
        given = {
            name: ours(x, device).requires_grad_(name == wanted) for name, x in tensors.items()
        }
        F.scaled_dot_product_attention(**given).sum().backward()

        def expected(dtype, wanted=wanted):
            cast = {name: x.to(dtype).detach().requires_grad_() for name, x in tensors.items()}
            formula(*cast.values()).sum().backward()
            return cast[wanted].grad

        assert_matches(given[wanted].grad, expected)


def test_second_derivatives_of_self_attention(device):
    def penalty(library, attend, x):
        (slope,) = library.autograd.grad(
            (attend(x, x, x, is_causal=True) ** 2).sum(), [x], create_graph=True
        )
        return library.autograd.grad((slope**2).sum(), [x])[0]

    x = values(1, 2, 6, 8)
    result = penalty(heddle, F.scaled_dot_product_attention, ours(x, device).requires_grad_())
    assert_matches(result, lambda t: penalty(torch, formula, x.to(t).requires_grad_()))


@pytest.mark.parametrize("name", ["cache", "window", "sinks", "packed_apart", "bias"])
def test_f64_takes_every_option(name):
    sizes, further, options = CASES[name]
    tensors = inputs("float64", *sizes) | (further("float64") if further else {})
    out = F.scaled_dot_product_attention(
        **{n: ours(x, "cpu") for n, x in tensors.items()}, **options
    )
    q, k, v = (tensors.pop(name) for name in ("query", "key", "value"))
    torch.testing.assert_close(theirs(out), formula(q, k, v, **tensors, **options))


def test_dropout_keeps_the_mean_and_drops_its_share():
    heddle.manual_seed(0)
    q, eye = heddle.zeros(400, 8, device="cpu"), heddle.eye(50, 50, device="cpu")
    weights = theirs(F.scaled_dot_product_attention(q, q[:50], eye, dropout_p=0.25))
    assert (weights == 0).float().mean() == pytest.approx(0.25, abs=0.015)
    assert weights.max() == pytest.approx(1 / 50 / 0.75)


def test_empty_lengths(device):
    x = heddle.ones(2, 3, 4, 8, device=device)
    assert F.scaled_dot_product_attention(x[:, :, :0], x, x).shape == (2, 3, 0, 8)
    assert heddle.equal(F.scaled_dot_product_attention(x, x[:, :, :0], x[:, :, :0]), x * 0)
    for none in (x[:0], x[:, :0], x[0, :0]):
        assert F.scaled_dot_product_attention(none, none, none).shape == none.shape


def test_memory_is_linear_in_the_length():
    device = heddle.Device("cpu")

    def peak(length):
        q, k, v = (heddle.randn(1, 1, length, 16, device=device, requires_grad=True) for _ in "qkv")
        device.synchronize()
        device.reset_peak()
        before = device.memory_stats().allocated_bytes
        F.scaled_dot_product_attention(q, k, v, is_causal=True).sum().backward()
        device.synchronize()
        return device.memory_stats().peak_allocated_bytes - before

    assert peak(8192) <= 4.1 * peak(2048) < 8192 * 16 * 4 * 16


def test_autocast_lowers_it(device):
    x = heddle.ones(1, 1, 4, 64, device=device)
    with heddle.autocast(heddle.Device(device).type, dtype=heddle.bfloat16):
        assert F.scaled_dot_product_attention(x, x, x, x[..., :4]).dtype == heddle.bfloat16


def test_errors_name_their_cause(device):
    x = heddle.zeros(1, 4, 6, 8, device=device)
    ends = heddle.tensor([0, 6], dtype=heddle.int32, device=device)
    for message, arguments, options in [
        ("hold f32, f16 and f32", (x, x.half(), x), {}),
        (r"are not \[..., queries, D\]", (x, x[..., :4], x), {}),
        ("for groups, set enable_gqa", (x, x[:, :2], x[:, :2]), {}),
        ("4 heads of queries cannot share 3", (x, x[:, :3], x[:, :3]), {"enable_gqa": True}),
        ("the mask holds i32", (x, x, x, ends), {}),
        (r"\[6, 8\]", (x, x, x, x[0, 0]), {}),
        ("the window is 0", (x, x, x), {"window": 0}),
        ("for each of 4 heads", (x, x, x), {"sinks": x[0, 0, 0]}),
        ("offsets are i64", (x, x, x), {"query_offsets": ends.long()}),
        ("the dropout 2", (x, x, x), {"dropout_p": 2}),
        ("the schedule must be", (x, x, x), {"schedule": "fast"}),
    ]:
        with pytest.raises(ValueError, match=message):
            F.scaled_dot_product_attention(*arguments, **options)
    with pytest.raises(NotImplementedError, match=r"the hopper schedule (needs|takes f16)"):
        F.scaled_dot_product_attention(x, x, x, schedule="hopper")
    with pytest.raises(RuntimeError, match="offset 1 of the packed sequences is 7"):
        F.scaled_dot_product_attention(x, x, x, query_offsets=ends * 7 // 6).cpu()
        heddle.Device(device).synchronize()


def test_more_packed_tiles_than_are_sorted_together(device):
    """A Hopper GPU takes 128 tiles of up to 192 rows at a time, the longest tasks first."""
    require(device, "hopper")
    lengths = [3, 150, 7, 90] * 100
    tensors = inputs("bfloat16", 1, 1, 1, sum(lengths), sum(lengths), 8)
    tensors["query_offsets"] = offsets(*itertools.accumulate(lengths))

    def apart(q, k, v, query_offsets, **options):
        parts = zip(*(x.split(lengths, 2) for x in (q, k, v)), strict=True)
        return torch.cat([formula(*part, **options) for part in parts], 2)

    compare(device, tensors, apart, is_causal=True)
