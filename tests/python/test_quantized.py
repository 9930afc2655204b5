"""Products with GGUF's and AWQ's weights, against PyTorch on the values that those stand for."""

import pytest
import torch
import torch.nn.functional as T
from oracle import assert_matches, ours, theirs, values
from quantized import GGUF_TYPES, random_awq, random_blocks

import heddle
import heddle.nn.functional as F

FORMATS = [*GGUF_TYPES, "awq"]


def random_weight(device, format, n, k):
    """For the formats that can, K is made to end within a step of every kernel."""
    if format == "awq":
        parts, exact = random_awq((n, k + 128), 128)
        return heddle.QuantizedWeight.from_awq(*(ours(x, device) for x in parts.values())), exact
    blocks, exact = random_blocks(format, (n, k + (256 if format.endswith("k") else 96)))
    return heddle.QuantizedWeight.from_blocks(format, heddle.tensor(blocks, device=device)), exact


def normalized(x, gamma):
    return T.rms_norm(x, gamma.shape, gamma.to(x.dtype), 1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_exact_and_multiplies(device, format):
    weight, exact = random_weight(device, format, 24, 512)
    assert (weight.shape, weight.format) == (exact.shape, format.replace("awq", "int4"))
    assert torch.equal(theirs(weight.dequantize()), exact)
    halves = ["bfloat16", "float16"][:: 1 if FORMATS.index(format) % 2 else -1]
    for rows, dtype in [(1, halves[0]), (3, "float32"), (20, halves[1])]:
        x = values(rows, exact.shape[1], dtype=dtype)
        out = F.quantized_linear(ours(x, device), weight)
        assert_matches(out, lambda dtype, x=x: T.linear(x.to(dtype), exact.to(dtype)))


@pytest.mark.parametrize("format", GGUF_TYPES)
def test_weights_take_about_their_size_in_the_file(format):
    blocks, _ = random_blocks(format, (1, 4096))
    weight = heddle.QuantizedWeight.from_blocks(format, heddle.tensor(blocks))
    assert blocks.nbytes <= 2 * weight.codes.numel() <= 1.03 * blocks.nbytes
    assert weight.scales is None and weight.zeros is None


@pytest.mark.parametrize(
    ("format", "rows", "k", "dtype"),
    [
        ("q4_k", 1, 8704, "bfloat16"),
        ("awq", 2, 1024, "float16"),
        ("q6_k", 4, 512, "float16"),
        ("q8_0", 3, 4096, "bfloat16"),
        ("q5_1", 9, 256, "bfloat16"),
    ],
)
def test_norm_bias_swiglu_and_residual(device, format, rows, k, dtype):
    weight, exact = random_weight(device, format, 40, k)
    # Without the norm's divisor, this input times its weight is past the range of f16.
    x = values(rows, exact.shape[1], dtype=dtype) * 3000
    gamma = values(exact.shape[1], dtype=dtype, seed=1) / 30
    x[:, 5], gamma[5] = 9000, 8
    bias, residual = values(40, dtype=dtype, seed=2), values(rows, 20, dtype=dtype, seed=3)
    given = {"norm_weight": gamma, "bias": bias, "residual": residual}
    options = {name: ours(tensor, device) for name, tensor in given.items()}

    def reference(dtype):
        both = T.linear(normalized(x.to(dtype), gamma), exact.to(dtype), bias.to(dtype))
        return T.silu(both[:, :20]) * both[:, 20:] + residual.to(dtype)

    assert_matches(F.fused_linear(ours(x, device), weight, swiglu=True, **options), reference)


@pytest.mark.parametrize("rows", [2, 7])
def test_heads_are_turned_and_cached(device, rows):
    weight, exact = random_weight(device, "q4_0", 4 * 12, 128)
    x = values(rows, exact.shape[1], dtype="bfloat16")
    turns = values(rows, 6, seed=1)
    cache = heddle.zeros(1, 2, 8, 12, dtype=heddle.bfloat16, device=device)
    queries = F.fused_linear(
        ours(x, device),
        weight,
        angles=ours(torch.cat([turns.cos(), turns.sin()], 1), device),
        rotated=3,
        cache=cache,
        slots=heddle.arange(rows, dtype=heddle.int32, device=device),
    )

    def reference(dtype):
        heads = T.linear(x.to(dtype), exact.to(dtype)).view(rows, 4, 12)
        cos, sin = turns.cos().to(dtype)[:, None], turns.sin().to(dtype)[:, None]
        low, high = heads[:, :3].chunk(2, 2)
        turned = torch.cat([low * cos - high * sin, high * cos + low * sin], 2)
        return torch.cat([turned, heads[:, 3:]], 1)

    stored = cache[0, :, :rows].transpose(0, 1)
    assert_matches(heddle.cat([queries.view(rows, 2, 12), stored], 1), reference)


def test_a_fused_product_has_the_gradients_of_its_input_and_norm():
    weight, exact = random_weight("cpu", "q4_k", 16, 0)
    tensors = [values(3, 256).requires_grad_(), values(256, seed=1).requires_grad_()]
    x, gamma = (ours(each.detach(), "cpu").requires_grad_() for each in tensors)
    F.fused_linear(x, weight, norm_weight=gamma, swiglu=True).sum().backward()
    gate, up = T.linear(normalized(*tensors), exact).chunk(2, 1)
    (T.silu(gate) * up).sum().backward()
    for own, other in zip([x, gamma], tensors, strict=True):
        assert_matches(own.grad, other.grad.to)


def test_bad_blocks():
    blocks = heddle.zeros(2, 36, dtype=heddle.uint8)
    weight = heddle.QuantizedWeight.from_blocks("q4_0", blocks)
    make = heddle.QuantizedWeight.from_blocks
    for message, call in [
        ("36 bytes is not whole q8_0 blocks of 34", lambda: make("q8_0", blocks)),
        ("int4 is not one of GGUF's", lambda: make("int4", blocks)),
        ("must be a matrix", lambda: make("q4_0", blocks[0])),
        ("must hold u8", lambda: make("q4_0", blocks.int())),
        ("a row of 0 weights", lambda: make("q4_0", blocks[:, :0])),
        ("no packed row of q6_k", lambda: heddle.QuantizedWeight("q6_k", weight.codes)),
        ("comes in blocks", lambda: heddle.QuantizedWeight.from_codes("q4_0", blocks, blocks)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotImplementedError, match="not q4_0"):
        heddle.QuantizedWeight.quantize(heddle.ones(2, 32), "q4_0", 32)
