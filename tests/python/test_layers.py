"""The operators on library kernels, against PyTorch's compositions."""

import math
from typing import Any

import pytest
import torch
import torch.nn.functional as T
from oracle import FLOATS, assert_matches, assert_same, ours, theirs, values

import heddle
import heddle.nn.functional as F


def integers(data: Any, device: str) -> heddle.Tensor:
    return heddle.tensor(data, dtype=heddle.int32, device=device)


def turn(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    cosines, sines = angles.to(x.dtype).unsqueeze(-2).chunk(2, -1)
    low, high = x.chunk(2, -1)
    return torch.cat([low * cosines - high * sines, high * cosines + low * sines], -1)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((33,), (33,)),
        ((33,), (2, 33, 9)),
        ((2, 7, 33), (33,)),
        ((19, 33), (33, 21)),
        ((2, 3, 7, 33), (33, 9)),
        ((2, 1, 7, 33), (3, 33, 9)),
        ((0, 33), (33, 9)),
        ((7, 0), (0, 9)),
        ((0, 7, 33), (1, 33, 9)),
    ],
)
def test_matmul_shapes(device: str, left: tuple[int, ...], right: tuple[int, ...]) -> None:
    a, b = values(*left, seed=1), values(*right, seed=2)
    assert_matches(ours(a, device) @ ours(b, device), lambda t: a.to(t) @ b.to(t))


@pytest.mark.parametrize("dtype", FLOATS)
def test_matmul_of_views(device: str, dtype: str) -> None:
    def compute(x: Any) -> Any:
        return x[1:, :, ::2].transpose(0, 1) @ x[0, :, :20].t()

    x = values(4, 11, 40, dtype=dtype)
    assert_matches(compute(ours(x, device)), lambda t: compute(x.to(t)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("leading", [(), (2, 21)])
def test_linear(device: str, dtype: str, leading: tuple[int, ...]) -> None:
    tensors = [values(*s, dtype=dtype, seed=len(s)) for s in [(*leading, 64), (48, 64), (48,)]]
    result = F.linear(*(ours(x, device) for x in tensors))
    assert result.dtype.name == dtype
    assert_matches(result, lambda t: T.linear(*(x.to(t) for x in tensors)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 40])
def test_fused_feed_forward(device: str, dtype: str, rows: int) -> None:
    shapes = [(1, rows, 64), (96, 64), (64,), (96,), (1, rows, 48)]
    tensors = [values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]

    def reference(t: torch.dtype) -> torch.Tensor:
        x, weight, norm, bias, residual = (x.to(t) for x in tensors)
        gate, up = T.linear(T.rms_norm(x, [64], norm, 0.1), weight, bias).chunk(2, -1)
        return T.silu(gate) * up + residual

    x, weight, norm, bias, residual = (ours(x, device) for x in tensors)
    x.device.synchronize()
    before = x.device.kernel_stats().launches
    result = F.fused_linear(
        x, weight, norm_weight=norm, norm_eps=0.1, bias=bias, swiglu=True, residual=residual
    )
    x.device.synchronize()
    assert rows > 1 or x.device.kernel_stats().launches == before + 1
    assert_matches(result, reference)


def test_logits_can_be_wider_than_the_weights(device: str) -> None:
    x, weight = values(1, 64, dtype="bfloat16"), values(50, 64, dtype="bfloat16", seed=1)
    logits = F.fused_linear(ours(x, device), ours(weight, device), dtype=heddle.float32)
    assert logits.dtype == heddle.float32
    assert_matches(logits, lambda t: T.linear(x.to(t), weight.to(t)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_block_on_a_paged_cache(device: str, dtype: str) -> None:
    tokens, heads, key_heads, size = 21, 4, 2, 32
    x = values(1, tokens, 64, dtype=dtype)
    weight = values((heads + 2 * key_heads) * size, 64, dtype=dtype, seed=1) / 8
    frequencies = 1000 ** -(torch.arange(size // 2) / (size // 2))
    turns = torch.arange(tokens)[:, None] * frequencies.double()

    def reference(t: torch.dtype) -> torch.Tensor:
        angles = torch.cat([turns.cos(), turns.sin()], -1)
        projected = T.linear(x.to(t), weight.to(t)).view(1, tokens, -1, size)
        q, k, v = projected.split([heads, key_heads, key_heads], 2)
        q, k, v = (part.transpose(1, 2) for part in (turn(q, angles), turn(k, angles), v))
        attended = T.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return attended.transpose(1, 2)

    options: dict[str, Any] = {"dtype": getattr(heddle, dtype), "device": device}
    cache = heddle.full((3, 2 * key_heads, 16, size), math.nan, **options)
    table = integers([[2, 0]], device)

    def attend(first: int, last: int) -> heddle.Tensor:
        positions = integers([list(range(first, last))], device)
        keys = (cache, table, integers(0, device).expand(1, last - first), positions)
        queries = F.fused_linear(
            ours(x, device)[:, first:last],
            ours(weight, device),
            angles=F.rotary_angles(positions, ours(frequencies, device)),
            rotated=heads + key_heads,
            cache=cache,
            slots=F.cache_slots(*keys),
        )
        return F.paged_attention(queries.view(1, -1, heads, size), *keys)

    assert_matches(heddle.cat([attend(0, tokens - 1), attend(tokens - 1, tokens)], 1), reference)
    assert cache._version == 2


@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norm_and_rotate(device: str, dtype: str) -> None:
    x, weight = values(2, 3, 4, 16, dtype=dtype), values(16, dtype=dtype, seed=1)
    copy, angles = ours(x, device), values(2, 3, 16, seed=2)
    normed = F.rms_norm(copy, [16], ours(weight, device), 0.1)
    assert_matches(normed, lambda t: T.rms_norm(x.to(t), [16], weight.to(t), 0.1))
    assert_matches(F.rms_norm(copy, (4, 16)), lambda t: T.rms_norm(x.to(t), (4, 16)))
    assert_matches(F.rotate(copy, ours(angles, device)), lambda t: turn(x.to(t), angles))


def test_embedding(device: str) -> None:
    table, ids = values(10, 6, dtype="bfloat16"), torch.tensor([[9, 0], [3, 3]])
    copy = ours(table, device)
    for place in {"cpu", device}:
        assert_same(F.embedding(ours(ids, place), copy), T.embedding(ids, table))
    for bad in (10, -1):
        with pytest.raises(IndexError, match=f"the index {bad} is outside an axis of size 10"):
            F.embedding(integers([0, bad], "cpu"), copy)


def test_sample(device: str) -> None:
    rows, logits = 20_000, values(5)
    draws = heddle.arange(rows, dtype=heddle.int32, device=device)

    def sample(temperature: float) -> torch.Tensor:
        temperatures, seeds = (heddle.full((rows,), n, device=device) for n in (temperature, 1))
        return theirs(F.sample(ours(logits, device).expand(rows, 5), temperatures, seeds, draws))

    assert (sample(0.0) == logits.argmax()).all()
    shares = sample(2.0).bincount() / rows
    # Four standard deviations of the widest binomial.
    assert (shares - (logits / 2).softmax(0)).abs().max() < 4 * 0.5 / rows**0.5


def test_errors_come_from_the_call(device: str) -> None:
    x = heddle.ones(2, 4, device=device)
    with pytest.raises(ValueError, match="the inner sizes 4 and 2 differ"):
        x @ x
    with pytest.raises(ValueError, match="hold f32 and f16"):
        x @ x.t().to(heddle.float16)
    with pytest.raises(ValueError, match=r"the shape \[4\] does not broadcast to \[2, 2\]"):
        F.linear(x, x, x[0])
    with pytest.raises(ValueError, match="norm's weight"):
        F.fused_linear(x, x, norm_weight=x[:, 0])
    with pytest.raises(IndexError, match="an index holds f32"):
        F.embedding(x, x)
    assert F.linear(x, x).tolist() == [[4, 4], [4, 4]]
