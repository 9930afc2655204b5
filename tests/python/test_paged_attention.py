"""Attention on a paged cache, against PyTorch's on the gathered keys."""

import math

import pytest
import torch
import torch.nn.functional as T
from oracle import assert_matches, ours, theirs, values

import heddle
import heddle.nn.functional as F


class Batch:
    """Sequences of these lengths, whose last `new` positions are queries. Unused slots hold NaN."""

    def __init__(self, dtype, lengths, new, heads, cached_heads, size, page=16, spare_pages=0):
        width = -(-max(lengths) // page) + spare_pages
        order = torch.randperm(len(lengths) * width, generator=torch.Generator().manual_seed(0))
        self.table = order.view(len(lengths), width).int()
        self.cache = torch.full((len(order), cached_heads, page, size), math.nan).to(
            getattr(torch, dtype)
        )
        self.stored = [values(n, cached_heads, size, dtype=dtype, seed=n) for n in lengths]
        for pages, rows in zip(self.table, self.stored, strict=True):
            places = torch.arange(len(rows))
            self.cache[pages[places // page].long(), :, places % page] = rows
        pairs = [(i, p) for i, n in enumerate(lengths) for p in range(n - new[i], n)]
        self.sequences, self.positions = torch.tensor(pairs, dtype=torch.int32).t()
        self.queries = values(len(pairs), heads, size, dtype=dtype, seed=1)

    def on(self, device):
        parts = self.queries, self.cache, self.table, self.sequences, self.positions
        return [ours(x, device) for x in parts]

    def expected(self, dtype, value_size=None, window=None):
        result = torch.zeros(
            *self.queries.shape[:2], value_size or self.queries.size(2), dtype=dtype
        )
        for i, stored in enumerate(self.stored):
            rows = stored.to(dtype).transpose(0, 1)
            k, v = (rows, rows[..., :value_size]) if value_size else rows.chunk(2)
            own = self.sequences == i
            behind = self.positions[own, None] - torch.arange(len(stored))
            seen = (behind >= 0) & (behind < (window or math.inf))
            q = self.queries[own].to(dtype).transpose(0, 1)
            out = T.scaled_dot_product_attention(q[None], k[None], v[None], seen, enable_gqa=True)
            result[own] = out[0].transpose(0, 1)
        return result


def attend(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except NotImplementedError as error:
        pytest.skip(str(error))


BATCHES = {
    "decode": ("bfloat16", [1, 17, 300, 64], [1, 1, 1, 1], 8, 4, 128),
    "long": ("float16", [4500], [1], 4, 2, 64),
    "mixed": ("bfloat16", [40, 150, 9, 210], [1, 90, 9, 1], 6, 4, 64),
    "prefill": ("float16", [200], [200], 2, 4, 80, 64),
    "wide_group": ("bfloat16", [70, 33], [1, 1], 40, 2, 256, 4),
    "single_slots": ("bfloat16", [70, 33], [20, 1], 2, 2, 32, 1),
    "spare_pages": ("bfloat16", [30, 5], [3, 1], 2, 2, 64, 16, 300),
}


@pytest.mark.parametrize("schedule", ["hopper", "general", "plain"])
@pytest.mark.parametrize("name", BATCHES)
def test_nan_in_unused_slots_has_no_effect(device, name, schedule):
    batch = Batch(*BATCHES[name])
    assert_matches(attend(F.paged_attention, *batch.on(device), schedule=schedule), batch.expected)


@pytest.mark.parametrize("schedule", ["hopper", "general", "plain"])
@pytest.mark.parametrize(("name", "window"), [("mixed", 21), ("long", 2100)])
def test_a_window_reads_no_earlier_page(device, name, window, schedule):
    batch = Batch(*BATCHES[name])
    batch.table[-1, :10] = -1
    out = attend(F.paged_attention, *batch.on(device), window=window, schedule=schedule)
    assert_matches(out, lambda t: batch.expected(t, window=window))


@pytest.mark.parametrize("positions", [[100, -1], [-1, 100], [5, 100], [100, 5], [-1, -1]])
def test_what_lies_between_two_windows_is_not_read(device, positions):
    batch = Batch("bfloat16", [101], [2], 16, 2, 64)
    batch.positions = torch.tensor(positions, dtype=torch.int32)
    batch.cache[batch.table[0, 1].item()] = math.nan
    batch.table[0, 2:6] = -1
    out = F.paged_attention(*batch.on(device), window=4)
    assert_matches(out, lambda t: batch.expected(t, window=4))


def test_queries_come_in_any_order(device):
    batch = Batch(*BATCHES["mixed"])
    order = torch.randperm(len(batch.queries), generator=torch.Generator().manual_seed(1))[:40]
    batch.queries, batch.sequences, batch.positions = (
        x[order] for x in (batch.queries, batch.sequences, batch.positions)
    )
    assert_matches(F.paged_attention(*batch.on(device)), batch.expected)


@pytest.mark.parametrize("schedule", ["general", "plain"])
@pytest.mark.parametrize(
    ("lengths", "new", "heads", "size", "value_size"),
    [([290, 7], [1, 1], 16, 576, 512), ([40, 20], [9, 1], 5, 576, 512), ([50], [20], 3, 96, 64)],
)
def test_latents(device, schedule, lengths, new, heads, size, value_size):
    batch = Batch("bfloat16", lengths, new, heads, 1, size)
    out = attend(F.latent_attention, *batch.on(device), value_size, schedule=schedule)
    assert_matches(out, lambda t: batch.expected(t, value_size))


@pytest.mark.parametrize("schedule", ["hopper", "general", "plain"])
@pytest.mark.parametrize("name", ["mixed", "spare_pages"])
def test_bad_tables_throw_or_give_nan(device, name, schedule):
    batch = Batch(*BATCHES[name])
    batch.positions[-1] = -1
    batch.table[0, 1] = len(batch.cache)
    out = theirs(attend(F.paged_attention, *batch.on(device), validate=False, schedule=schedule))
    assert out[batch.sequences == 0].isnan().all()
    assert out[batch.sequences != 0].isfinite().all()
    assert not out[-1].any()
    for message in (
        "entry 1 of sequence 0 in the page table is",
        "at position 99999 of sequence 0",
    ):
        with pytest.raises(RuntimeError, match=message):
            F.paged_attention(*batch.on(device), schedule=schedule)
            heddle.Device(device).synchronize()
        batch.table[0, 1] = 0
        batch.positions[0] = 99999


def test_errors_name_their_cause(device):
    queries, cache, table, sequences, positions = Batch(*BATCHES["decode"]).on(device)
    with pytest.raises(ValueError, match="the page table holds i64"):
        F.paged_attention(queries, cache, table.long(), sequences, positions)
    with pytest.raises(ValueError, match=r"the page table has shape \[19\]"):
        F.paged_attention(queries, cache, table[0], sequences, positions)
    with pytest.raises(ValueError, match=r"must have \[any, 1, any, 128\]"):
        F.latent_attention(queries, cache, table, sequences, positions, 64)
    with pytest.raises(ValueError, match="the values no longer"):
        F.latent_attention(queries, cache[:, :1], table, sequences, positions, 130)
    with pytest.raises(NotImplementedError, match="the hopper schedule"):
        F.latent_attention(
            queries, cache[:, :1], table, sequences, positions, 64, schedule="hopper"
        )
