"""The compressor, the indexer's selection and loss, and gathering attention, against f64."""

import hybrids
import pytest
import torch
from hybrids import assert_twins, schedules
from oracle import ours, theirs, values

import heddle
import heddle.nn.functional as F


def flags(*shape, seed=0):
    """Padding at the start of the first sequence, and scattered through the others."""
    mask = values(*shape, seed=seed) > -0.7
    mask[0] = torch.arange(shape[1]) >= shape[1] // 2
    return mask


def moved(options, device):
    return {k: ours(x, device) if isinstance(x, torch.Tensor) else x for k, x in options.items()}


def whole_numbers(*shape, seed, dtype):
    """Their scores are exact, and often equal."""
    return (values(*shape, seed=seed) * 1.5).round().to(getattr(torch, dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("tokens", "ratio", "overlap", "masked"),
    [
        (23, 4, True, False),
        (23, 4, True, True),
        (40, 7, False, True),
        (5, 1, True, False),
        (3, 4, True, True),
    ],
)
def test_compress(device, dtype, tokens, ratio, overlap, masked):
    mask = flags(2, tokens) if masked else None
    inputs = [values(2, tokens, 10, dtype=dtype, seed=i) * 2 for i in range(2)] + [
        values(ratio, 10)
    ]
    options = moved({"overlap": overlap, "mask": mask}, device)
    assert_twins(
        lambda *x: F.compress(*x, **options)[0],
        lambda *x: hybrids.compress(*x, overlap, mask)[0],
        inputs,
        device,
    )
    valid = F.compress(*(ours(x, device) for x in inputs), **options)[1]
    if masked:
        assert torch.equal(theirs(valid), hybrids.compress(*inputs, overlap, mask)[1])
    else:
        assert valid is None


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("tokens", "entries", "k", "seen"),
    [
        (21, 5, 3, {"ratio": 4}),
        (9, 9, 20, {"mask": flags(2, 9), "entry_mask": flags(2, 9, seed=1)}),
        (1, 1500, 40, {"ratio": 2, "first_position": 2900}),
        (1, 900, 300, {"ratio": 0}),
        (3, 0, 2, {}),
    ],
)
def test_selection_is_a_stable_sort(device, dtype, tokens, entries, k, seen):
    shapes = [(2, tokens, 3, 8), (2, entries, 8), (2, tokens, 3)]
    inputs = [whole_numbers(*shape, seed=i, dtype=dtype) for i, shape in enumerate(shapes)]
    scores = hybrids.index_scores(*(x.double() for x in inputs))
    expected = hybrids.select(scores, hybrids.visible(shapes[0], entries, **seen), k)
    for schedule in schedules(device, inputs[0].dtype):
        own = [ours(x, device) for x in inputs]
        chosen = F.select_entries(*own, k, schedule=schedule, **moved(seen, device))
        assert torch.equal(theirs(chosen), expected), schedule


@pytest.mark.parametrize(("entries", "k"), [(3000, 64), (30_000, 2048), (20_000, 8192)])
def test_selection_from_rising_scores(device, entries, k):
    """Every score beats all before it, so the list of candidates fills as often as it can."""
    if device.startswith("check") and k > 64:
        pytest.skip("too long to interpret")
    keys = heddle.arange(entries, dtype=heddle.float32, device=device).view(1, entries, 1)
    one = heddle.ones(1, 1, 1, 1, device=device)
    chosen = F.select_entries(one, keys, one[0], k, ratio=0)
    assert chosen.flatten().tolist() == list(range(entries - 1, entries - 1 - k, -1))


ATTENTION = {
    "csa": {"tokens": 21, "entries": 5, "ratio": 4, "k": 3, "window": 6, "sinks": True},
    "hca": {"tokens": 21, "entries": 3, "ratio": 7, "window": 6, "sinks": True},
    "padded": {"tokens": 14, "entries": 7, "ratio": 2, "k": 3, "window": 4, "masked": True},
    "latent": {"tokens": 9, "entries": 9, "k": 4, "size": 72, "value_size": 40, "heads": 20},
    "long": {"tokens": 2, "entries": 330, "ratio": 0, "k": 200, "sinks": True},
    "late": {"tokens": 2, "entries": 150, "first_position": 140, "scale": 0.1},
    "no entries": {"tokens": 5, "entries": 0, "window": 3},
}


def check_attention(device, dtype, case, with_loss):
    batch, tokens, entries = case.get("batch", 2), case["tokens"], case["entries"]
    heads, size, window = case.get("heads", 11), case.get("size", 16), case.get("window", 0)
    index_heads, index_size = case.get("index", (2, 8))
    seen = {name: case[name] for name in ("ratio", "first_position") if name in case}
    if case.get("masked"):
        seen |= {"mask": flags(batch, tokens), "entry_mask": flags(batch, entries, seed=1)}
    visible = hybrids.visible((batch, tokens), entries, **seen)
    options = seen | {
        name: case[name] for name in ("scale", "value_size", "window") if name in case
    }
    if "k" in case:
        # Among them are entries that their queries do not see, and gaps.
        indices = values(batch, tokens, entries + 2).argsort(-1)[..., : case["k"]]
        options["indices"] = indices.masked_fill(indices >= entries, -1)
        visible = visible & hybrids.listed(indices, entries)
    shapes = [(batch, tokens, heads, size), (batch, entries, size), (batch, tokens, size), (heads,)]
    if with_loss:
        shapes += [
            (batch, tokens, index_heads, index_size),
            (batch, entries, index_size),
            (batch, tokens, index_heads),
        ]
    inputs = [values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
    if with_loss:
        inputs[6] = inputs[6] * (index_heads * index_size) ** -0.5

    def given(local, sinks):
        return {"local": local if window else None, "sinks": sinks if case.get("sinks") else None}

    def reference(queries, keys, local, sinks, *indexer):
        out, mass = hybrids.attend(
            queries,
            keys,
            visible,
            **given(local, sinks),
            window=window,
            mask=seen.get("mask"),
            scale=case.get("scale"),
            size=case.get("value_size"),
        )
        if not indexer:
            return out
        return out, hybrids.indexer_loss(mass, hybrids.index_scores(*indexer), visible)

    for schedule in case.get("schedules") or schedules(device, inputs[0].dtype):

        def own(queries, keys, local, sinks, *indexer, schedule=schedule):
            further = given(local, sinks) | moved(options, device) | {"schedule": schedule}
            if indexer:
                return F.sparse_attention_with_loss(queries, keys, indexer, **further)
            return F.sparse_attention(queries, keys, **further)

        assert_twins(own, reference, inputs, device)
        # Without gradients, a few queries' keys are cut into parts.
        exact = reference(*(x.double() for x in inputs[:4]))
        rough = None if dtype == "float32" else reference(*inputs[:4])
        hybrids.assert_near(own(*(ours(x, device) for x in inputs[:4])), exact, schedule, rough)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ATTENTION)
def test_attention_and_the_indexer_loss(device, dtype, name):
    if dtype == "bfloat16" and name != "csa" and device == "cpu":
        pytest.skip("each is a further compilation of the same schedule")
    check_attention(device, dtype, ATTENTION[name], with_loss=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "case",
    [
        {"heads": 16, "size": 128, "k": 128, "index": (64, 128)},
        {"heads": 64, "size": 512, "k": 100, "index": (64, 128)},
        {"heads": 128, "size": 576, "value_size": 512, "k": 70, "window": 0, "index": (40, 64)},
        {"heads": 40, "size": 256, "masked": True, "index": (128, 32)},
        {"heads": 5, "size": 1024, "k": 9, "index": (130, 20)},
        {"heads": 7, "size": 30, "k": 9},
    ],
    ids=lambda case: f"{case['heads']}x{case['size']}",
)
def test_the_sizes_of_real_models(device, dtype, case):
    if device == "cpu":
        pytest.skip("these are for the tiles of tensor cores")
    usual = {"batch": 1, "tokens": 300, "entries": 150, "ratio": 2, "window": 128, "sinks": True}
    if not device.startswith("cuda"):
        usual |= {"tokens": 2, "ratio": 0}
    case = {name: x for name, x in (usual | case).items() if (name, x) != ("window", 0)} | {
        "schedules": ["automatic"]
    }
    check_attention(device, dtype, case, with_loss=True)


def test_a_loss_of_several_pieces(device):
    if device.startswith(("check", "webgpu")):
        pytest.skip("too long to interpret")
    case = {"batch": 1, "tokens": 2200, "entries": 2200, "heads": 1, "size": 4, "index": (1, 4)}
    check_attention(device, "float32", case, with_loss=True)


def test_an_indexers_gradients_in_f16_among_many_entries(device):
    if device.startswith("webgpu"):
        pytest.skip("it is for the rounding on tensor cores")
    main = [values(*shape, dtype="float16") for shape in [(1, 1, 2, 8), (1, 20_000, 8)]]
    shapes = [(1, 1, 16, 16), (1, 20_000, 16), (1, 1, 16)]
    inputs = [values(*shape, dtype="float16", seed=i + 1) for i, shape in enumerate(shapes)]
    inputs[2] /= 64
    seen = hybrids.visible((1, 1), 20_000, ratio=0)
    mass = hybrids.attend(*(x.double() for x in main), seen)[1]

    def own(*indexer):
        attended = (ours(x, device) for x in main)
        return 32768 * F.sparse_attention_with_loss(*attended, indexer, ratio=0)[1]

    def reference(*indexer):
        return 32768 * hybrids.indexer_loss(mass, hybrids.index_scores(*indexer), seen)

    exact = hybrids.with_gradients(reference, inputs, dtype=torch.float64)
    for actual, expected in zip(hybrids.with_gradients(own, inputs, device), exact, strict=True):
        assert (theirs(actual) - expected).norm() < 5e-3 * expected.norm()


def test_an_index_counts_as_often_as_it_is_listed(device):
    entries = heddle.tensor([[[3.0], [6.0]]], device=device, requires_grad=True)
    indices = heddle.tensor([[[1, 0, 1]]], device=device)
    out = F.sparse_attention(heddle.zeros(1, 1, 1, 1, device=device), entries, indices, ratio=0)
    out.backward()
    assert out.item() == pytest.approx(5)
    assert entries.grad.flatten().tolist() == pytest.approx([1 / 3, 2 / 3])


def test_hidden_entries_are_never_read(device):
    queries, entries = (ours(values(*shape), device) for shape in [(1, 4, 2, 8), (1, 6, 8)])
    mask = heddle.tensor([[True, False, True, True, True, True]], device=device)
    expected = F.sparse_attention(queries, entries, entry_mask=mask)
    entries[0, 1] = entries[0, 4:] = float("nan")
    assert heddle.equal(F.sparse_attention(queries, entries, entry_mask=mask), expected)


def test_a_nan_is_not_lost(device):
    queries, keys, weights = (
        ours(values(*shape), device) for shape in [(1, 3, 2, 8), (1, 3, 8), (1, 3, 2)]
    )
    keys[0, 1, 0] = float("nan")
    assert F.select_entries(queries, keys, weights, 1)[0, :, 0].tolist() == [0, 1, 1]
    out = F.sparse_attention(queries, keys)
    assert out.isnan().flatten(2).all(2).tolist() == [[False, True, True]]
    _, loss = F.sparse_attention_with_loss(queries, queries[:, :, 0], (queries, keys, weights))
    assert loss.isnan().item()


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_an_empty_batch(device, shape):
    queries = heddle.zeros(*shape, 2, 8, device=device, requires_grad=True)
    entries = heddle.ones(shape[0], 3, 8, device=device, requires_grad=True)
    indexer = (queries, entries, queries[..., 0])
    assert F.select_entries(*indexer, 4).shape == (*shape, 4)
    out, loss = F.sparse_attention_with_loss(queries, entries, indexer)
    (out.sum() + loss).backward()
    assert out.shape == queries.shape
    assert loss.item() == entries.grad.abs().sum().item() == 0


@pytest.mark.parametrize("index", [3, -2, 2**32])
def test_an_index_outside_the_entries(device, index):
    queries, entries = heddle.ones(1, 1, 1, 8, device=device), heddle.ones(1, 3, 8, device=device)
    with pytest.raises(RuntimeError, match=f"the index {index} of query 0 is outside 3 entries"):
        F.sparse_attention(queries, entries, heddle.tensor([[[0, index]]], device=device)).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entries": heddle.ones(2, 3, 6)}, r"shape \[2, 3, 6\], and must have \[2, any, 8\]"),
        ({"entries": heddle.ones(2, 3, 8).half()}, "holds f16, and the queries hold f32"),
        ({"indices": heddle.ones(2, 4, 2)}, "must hold i32 or i64"),
        ({"indices": heddle.ones(2, 5, 2).long()}, r"must have \[2, 4, any\]"),
        ({"mask": heddle.ones(2, 4)}, "must hold bools"),
        ({"entry_mask": heddle.ones(2, 4).bool()}, r"must have \[2, 3\]"),
        ({"local": heddle.ones(2, 4, 8), "window": 0}, "the window must be 1 or more"),
        ({"local": heddle.ones(2, 4, 8), "first_position": 1}, "need a first position of 0"),
        ({"mask": heddle.ones(2, 4).bool()}, "so they need a mask too"),
        (
            {"entries": heddle.ones(2, 4, 8), "mask": heddle.ones(2, 4).bool(), "ratio": 0},
            "mask too",
        ),
        ({"sinks": heddle.ones(3)}, r"must have \[2\]"),
        ({"value_size": 9}, "from 1 to the keys' 8"),
        ({"scale": 0.0}, "finite and above 0"),
        ({"ratio": -1}, "the ratio must be from 0"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"queries": heddle.ones(2, 4, 2, 8), "entries": heddle.ones(2, 3, 8)} | change
    with pytest.raises(ValueError, match=message):
        F.sparse_attention(**arguments)


def test_what_is_unsupported():
    queries = heddle.ones(1, 2, 1, 8, requires_grad=True)
    with pytest.raises(NotImplementedError, match="takes f32, f16 and bf16"):
        F.sparse_attention(queries.double(), queries[:, :, 0].double())
    with pytest.raises(ValueError, match="from 1 to 8192 entries, not 0"):
        F.select_entries(queries, queries[:, :, 0], queries[..., 0], 0)
    indexer = (queries, queries[:, :, 0], queries[..., 0])
    for result in F.sparse_attention_with_loss(queries, queries[:, :, 0], indexer):
        (slope,) = heddle.autograd.grad(result.sum(), queries, create_graph=True)
        with pytest.raises(RuntimeError, match="_backward"):
            slope.sum().backward()
    for place in range(3):
        leaves = [x.detach().requires_grad_() for x in indexer]
        loss = F.sparse_attention_with_loss(queries, queries[:, :, 0], tuple(leaves))[1]
        (slope,) = heddle.autograd.grad(loss, leaves[place], create_graph=True)
        with pytest.raises(RuntimeError, match="indexer_loss_backward"):
            heddle.autograd.grad(loss + slope.square().sum(), leaves[place])
