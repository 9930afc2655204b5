"""Products of other dtypes, groups and quantised weights, and solves, against PyTorch."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as T
from oracle import FLOATS, assert_matches, assert_same, ours, theirs, values

import heddle
import heddle.nn.functional as F

# The levels in the QLoRA paper's appendix.
NF4 = torch.tensor(
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ]
)


def assert_gradients_match(device, tensors, compute, reference):
    """The result of a function of these tensors, and each one's gradient."""
    given = [ours(x, device).requires_grad_() for x in tensors]
    out = compute(*given)
    grad = values(*out.shape, dtype=out.dtype.name, seed=7)

    def expected(dtype):
        inputs = [x.to(dtype).detach().requires_grad_() for x in tensors]
        result = reference(*inputs)
        return [result.detach(), *torch.autograd.grad(result, inputs, grad.to(dtype))]

    for i, result in enumerate([out, *heddle.autograd.grad(out, given, ours(grad, device))]):
        assert_matches(result.detach(), lambda dtype, i=i: expected(dtype)[i])


def test_200_random_shapes_agree_with_f64(device):
    generator = random.Random(0)
    # Each layout is a kernel of its own, which the cpu device is slow to compile.
    dtypes = ["bfloat16"] if device == "cpu" else ["bfloat16", "float16", "float32", "float64"]
    longest = {"check": 160, "cpu": 600}.get(heddle.Device(device).type, 3000)

    def draw(rows, columns, dtype, seed):
        """A view of larger storage, at any alignment and either way round."""
        start = generator.choice([0, 0, 1, 8])
        turned = generator.random() < 0.5
        stored = values(
            *((columns, rows + start) if turned else (rows, columns + start)),
            dtype=dtype,
            seed=seed,
        )
        return [
            x[:, start:].t() if turned else x[:, start:] for x in (stored, ours(stored, device))
        ]

    for seed in range(200):
        step, dtype = generator.choice([1, 8, 32]), generator.choice(dtypes)
        m, n, k = (math.ceil(longest ** generator.random() / s) * s for s in (1, step, step))
        (a, own_a), (b, own_b) = draw(m, k, dtype, seed), draw(k, n, dtype, seed + 200)
        exact = a.double() @ b.double()
        # One rounding of the result, and the sum's own, which grow with the sizes of its terms.
        rounding = torch.finfo(a.dtype)
        summing = 16 * torch.finfo(torch.promote_types(a.dtype, torch.float32)).eps
        allowed = rounding.eps / 2 * (exact.abs() + rounding.tiny) + summing * (
            a.double().abs() @ b.double().abs()
        )
        assert ((theirs(own_a @ own_b) - exact).abs() <= allowed).all(), (dtype, m, n, k)


def test_another_output_dtype(device):
    a, b = values(2, 70, 96, dtype="bfloat16"), values(2, 96, 40, dtype="bfloat16", seed=1)
    wide = heddle.bmm(ours(a, device), ours(b, device), out_dtype=heddle.float32)
    assert_matches(wide, lambda t: a.to(t) @ b.to(t))
    x = ours(a[0], device).requires_grad_()
    heddle.mm(x, ours(b[0], device), heddle.float32).sum().backward()
    assert_matches(x.grad, lambda t: torch.ones(70, 40, dtype=t) @ b[0].to(t).t())
    i, j = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(70, 304), (304, 48)])
    assert_same(heddle.mm(ours(i, device), ours(j, device), heddle.int32), i.int() @ j.int())
    with pytest.raises(ValueError, match="hold bf16, bf16 and i32"):
        heddle.mm(x, x.t(), heddle.int32)
    for dtype in (heddle.complex64, heddle.float64, heddle.bool):
        with pytest.raises(ValueError, match="the output hold bf16, bf16 and"):
            heddle.mm(x, x.t(), dtype)


def test_a_wider_result_holds_what_the_factors_cannot(device):
    big = heddle.full((1, 4), 100_000, dtype=heddle.int32, device=device)
    assert heddle.mm(big, big.t(), heddle.int64).item() == 4 * 10**10
    long = heddle.full((1, 140_000), 127, dtype=heddle.int8, device=device)
    one = heddle.ones(1, device=device)
    product = F.scaled_mm(long, long.t(), one, one, out_dtype=heddle.float32)
    assert product.item() == pytest.approx(140_000 * 127**2, rel=1e-3)
    small = heddle.full((1, 1), 2**-10, dtype=heddle.float16, device=device).requires_grad_()
    (heddle.mm(small, small.detach(), heddle.float32) * 2**17).sum().backward()
    assert small.grad.item() == 2**7


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_more_than_2_to_the_31_elements(gpu, dtype):
    a, b = values(8, 136, dtype=dtype), values(136, 136, dtype=dtype, seed=1)
    many = heddle.zeros(2**24, 136, dtype=getattr(heddle, dtype), device=gpu)
    many[-8:] = ours(a, gpu)
    assert_matches((many @ ours(b, gpu))[-8:], lambda t: a.to(t) @ b.to(t))


def test_tf32_is_off_until_it_is_set(device):
    a, b = values(130, 200).abs(), values(136, 200, seed=1).abs()
    exact = a.double() @ b.double().t()

    def errors():
        return theirs(ours(a, device) @ ours(b, device).t()) / exact - 1

    assert heddle.get_float32_matmul_precision() == "highest"
    assert errors().abs().max() < 2e-6
    heddle.set_float32_matmul_precision("high")
    try:
        rounded = errors()
    finally:
        heddle.set_float32_matmul_precision("highest")
    # Truncating would make every product too small, by 7e-4 on average.
    assert rounded.abs().max() < 3e-4
    assert rounded.mean().abs() < 2e-5
    if device.startswith("check"):
        assert rounded.abs().max() > 2e-5


@pytest.mark.parametrize(
    "dtypes", [("float8_e4m3fn",) * 2, ("float8_e5m2", "float8_e4m3fn"), ("int8",) * 2]
)
@pytest.mark.parametrize("by_row", [False, True])
def test_scaled_products(device, dtypes, by_row):
    a, b = values(70, 400, dtype=dtypes[0]), values(48, 400, dtype=dtypes[1], seed=1)
    scales = [
        values(*shape, seed=2).abs() for shape in ([(70, 1), (1, 48)] if by_row else [(), (1,)])
    ]
    bias = values(48, dtype="bfloat16")

    def upload(x):
        return ours(x.view(torch.uint8), device).view(getattr(heddle, str(x.dtype)[6:]))

    def reference(scale_a, scale_b, bias):
        return ((a.double() * scale_a) @ (b.double().t() * scale_b) + bias).to(bias.dtype)

    def compute(scale_a, scale_b, bias):
        return F.scaled_mm(
            upload(a), upload(b).t(), scale_a, scale_b, bias=bias, out_dtype=bias.dtype
        )

    out = compute(*(ours(x, device) for x in [*scales, bias]))
    assert_matches(out, lambda t: reference(*scales, bias.to(t)))
    if by_row:
        assert_gradients_match(device, [*scales, bias.float()], compute, reference)


def test_scaled_products_name_what_is_wrong(device):
    a = heddle.zeros(4, 8, dtype=heddle.int8, device=device)
    one = heddle.ones(1, device=device)
    with pytest.raises(ValueError, match="must both hold fp8 or both i8"):
        F.scaled_mm(a.half(), a.t(), one, one)
    with pytest.raises(ValueError, match=r"scale_b is f32 of shape \[4, 1\].*\[1, 4\]"):
        F.scaled_mm(a, a.t(), one, one.expand(4, 1))


def grouped(a, b, ends):
    pairs = list(enumerate(itertools.pairwise([0, *ends])))
    if a.dim() == 3:
        return grouped(b.mT, a.mT, ends).mT
    if b.dim() == 2:
        return torch.stack([a[:, i:j] @ b[i:j] for _, (i, j) in pairs])
    return T.pad(torch.cat([a[i:j] @ b[g] for g, (i, j) in pairs]), (0, 0, 0, len(a) - ends[-1]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    "shapes", [((300, 72), (6, 72, 40)), ((6, 40, 24), (24, 300)), ((24, 300), (300, 72))]
)
def test_groups_and_both_gradients(device, dtype, shapes):
    ends = [0, 3, 3, 150, 214, 290]
    offsets = heddle.tensor(ends, dtype=heddle.int32, device=device)
    tensors = [values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
    assert_gradients_match(
        device,
        tensors,
        lambda a, b: F.grouped_mm(a, b, offs=offsets),
        lambda a, b: grouped(a, b, ends),
    )


def test_a_group_takes_nothing_from_another(device):
    a, b = values(200, 64, dtype="bfloat16"), values(200, 64, dtype="bfloat16", seed=1)
    a[70:75] = b[70:75] = a[190:] = math.nan
    ends = [70, 75, 190]
    offsets = heddle.tensor(ends, dtype=heddle.int32, device=device)
    out = theirs(F.grouped_mm(ours(a, device).t(), ours(b, device), offs=offsets))
    assert out.isnan().flatten(1).any(1).tolist() == [False, True, False]
    rows = theirs(
        F.grouped_mm(ours(a, device), ours(b[:64].expand(3, -1, -1), device), offs=offsets)
    )
    assert rows.isnan().any(1).nonzero().flatten().tolist() == list(range(70, 75))


def test_offsets_are_read_when_a_graph_replays(device):
    a, b = values(40, 16), values(2, 16, 8, seed=1)
    x, w = ours(a, device), ours(b, device)
    offsets = heddle.tensor([10, 40], dtype=heddle.int32, device=device)
    stream = heddle.Device(device).stream()
    graph = heddle.Graph.capture(stream, lambda: F.grouped_mm(x, w, offs=offsets))
    offsets.copy_(heddle.tensor([33, 35], dtype=heddle.int32))
    out = graph.launch(stream)
    assert_matches(out, lambda t: grouped(a.to(t), b.to(t), [33, 35]))


def test_bad_groups(device):
    a, b = heddle.ones(8, 4, device=device), heddle.ones(2, 4, 4, device=device)
    offsets = heddle.tensor([5, 3, 8], dtype=heddle.int32, device=device)
    with pytest.raises(ValueError, match="for the 3 groups"):
        F.grouped_mm(a, b, offs=offsets)
    with pytest.raises(ValueError, match="the offsets holds i64"):
        F.grouped_mm(a, b, offs=offsets[:2].long())
    with pytest.raises(RuntimeError, match="offset 1 is 3, and must be from 5 to 8"):
        F.grouped_mm(a, b, offs=offsets[:2])
        heddle.Device(device).synchronize()


def random_weights(device, format, n, k, group, scale_dtype):
    """A `QuantizedWeight`, and its values in f32."""
    generator = torch.Generator().manual_seed(k)
    low, high, dtype = (-128, 128, torch.int8) if format == "int8" else (0, 16, torch.uint8)
    codes = torch.randint(low, high, (n, k), generator=generator).to(dtype)
    scales = values(n, k // group, dtype=scale_dtype) / high
    zeros = (
        torch.randint(0, 16, scales.shape, generator=generator).byte() if format == "int4" else None
    )
    levels = (NF4[codes.long()] if format == "nf4" else codes.float()).view(n, -1, group)
    if zeros is not None:
        levels = levels - zeros[..., None]
    parts = [ours(x, device) for x in (codes, scales, zeros) if x is not None]
    return heddle.QuantizedWeight.from_codes(format, *parts), (levels * scales[..., None]).view(
        n, k
    )


@pytest.mark.parametrize(
    ("format", "group"), [("int4", 128), ("int4", 96), ("int8", 384), ("nf4", 64)]
)
@pytest.mark.parametrize(
    ("rows", "dtype"), [(1, "bfloat16"), (3, "float32"), (21, "float16"), (260, "bfloat16")]
)
def test_quantized_linear_and_its_gradients(device, format, group, rows, dtype):
    weight, exact = random_weights(
        device, format, 72, 384, group, "float32" if format == "nf4" else dtype
    )
    assert (weight.format, weight.shape, weight.group_size) == (format, (72, 384), group)
    assert torch.equal(theirs(weight.dequantize()), exact)
    assert_gradients_match(
        device,
        [values(rows, 384, dtype=dtype), values(72, dtype=dtype, seed=1)],
        lambda x, bias: F.quantized_linear(x, weight, bias),
        lambda x, bias: T.linear(x, exact.to(x.dtype), bias),
    )


def test_awq_is_exact_with_zero_points_of_0_and_15(device):
    def packed(columns):
        nibbles = torch.tensor([0, 4, 1, 5, 2, 6, 3, 7])
        return (columns.unflatten(1, (-1, 8)) << 4 * nibbles).sum(2).int()

    codes = torch.randint(0, 16, (256, 16), generator=torch.Generator().manual_seed(0))
    zeros = torch.tensor([[0, 15] * 8, [15, 0, 3, 9] * 4])
    scales = values(2, 16, dtype="float16")
    weight = heddle.QuantizedWeight.from_awq(
        *(ours(x, device) for x in (packed(codes), packed(zeros), scales))
    )
    expected = ((codes.view(2, 128, 16) - zeros[:, None]) * scales[:, None]).view(256, 16)
    assert torch.equal(theirs(weight.dequantize(heddle.float16)), expected.t())
    picks = heddle.eye(256, 256, dtype=heddle.float16, device=device)[::9]
    assert torch.equal(theirs(F.quantized_linear(picks, weight)), expected[::9])


@pytest.mark.parametrize("format", ["int4", "int8", "nf4"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_quantizing_rounds_to_the_nearest_code(format, dtype):
    x = values(9, 128, dtype=dtype)
    x[1], x[2], x[3], x[4, 5] = 0, x[2].abs(), x[3] * 1e-5, math.inf
    weight = heddle.QuantizedWeight.quantize(ours(x, "cpu"), format, 64)
    decoded, steps = theirs(weight.dequantize()), theirs(weight.scales).float()[..., None]
    assert decoded.isnan().nonzero().tolist() == [[4, i] for i in range(64)]
    errors = (decoded - x).abs().view(9, 2, 64)
    if format == "nf4":
        least = (x.float().view(9, 2, 64, 1) - NF4 * steps[..., None]).abs().amin(3)
        torch.testing.assert_close(errors.nan_to_num(0), least.nan_to_num(0))
    else:
        assert not (errors > steps * 0.5001).any()
        assert steps[0, 0] <= x[0, :64].abs().max().float() * (
            2 / 15 if format == "int4" else 1.01 / 127
        )
    rebuilt = heddle.QuantizedWeight(format, weight.codes, weight.scales, weight.zeros).to("check")
    torch.testing.assert_close(theirs(rebuilt.dequantize()), decoded, equal_nan=True)


def test_bad_quantized_weights(device):
    codes = heddle.zeros(4, 64, dtype=heddle.uint8, device=device)
    scales = heddle.ones(4, 2, device=device)
    make = heddle.QuantizedWeight.from_codes
    for message, call in [
        ("the zeros is missing", lambda: make("int4", codes, scales)),
        ("only int4 has zeros", lambda: make("nf4", codes, scales, codes[:, :2])),
        ("must hold i8", lambda: make("int8", codes, scales)),
        ("past 15", lambda: make("nf4", codes + 16, scales)),
        ("groups of a multiple of 32", lambda: make("nf4", codes, scales.repeat(1, 2))),
        ("is not one of int4, int8, nf4", lambda: make("fp4", codes, scales)),
        ("groups of 48", lambda: heddle.QuantizedWeight.quantize(codes.float(), "int8", 48)),
        ("does not fit weights", lambda: F.quantized_linear(scales, make("nf4", codes, scales))),
        ("take no gradient", lambda: make("nf4", codes, scales.clone().requires_grad_())),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("upper", "left", "unit"), [(False, True, False), (True, True, True), (True, False, False)]
)
def test_triangular_solves_and_their_gradients(device, upper, left, unit):
    a = values(2, 1, 75, 75) / 20 + 2 * torch.eye(75)
    b = values(*((3, 75, 5) if left else (3, 5, 75)), seed=1)
    options = {"upper": upper, "left": left, "unitriangular": unit}
    assert_gradients_match(
        device,
        [a, b],
        lambda a, b: heddle.linalg.solve_triangular(a, b, **options),
        lambda a, b: torch.linalg.solve_triangular(a, b, **options),
    )
    with pytest.raises(ValueError, match=r"are not \[..., N, N\]"):
        heddle.linalg.solve_triangular(ours(b, device), ours(a, device), **options)
