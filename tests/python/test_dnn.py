"""Convolutions and row operators past the sizes of the operator table, and their errors."""

import math

import pytest
import torch
from oracle import assert_matches, assert_same, ours, theirs, values

import heddle

F = heddle.nn.functional
T = torch.nn.functional


def assert_gradients(call, inputs: list[torch.Tensor], device: str, place=lambda x: x) -> None:
    """The result and each float's gradient, where `call` takes the functional module first."""

    def run(f, module, tensors):
        leaves = [x.requires_grad_() for x in tensors if x.is_floating_point()]
        y = call(module, *tensors)
        weights = values(*y.shape, dtype="bfloat16", seed=7)
        weights = ours(weights, device) if f is heddle else weights
        return [y, *f.autograd.grad([y], leaves, [weights.to(y.dtype)])]

    def twin(dtype):
        return run(
            torch, T, [x.to(dtype if x.is_floating_point() else x.dtype, copy=True) for x in inputs]
        )

    twins = {dtype: twin(dtype) for dtype in {torch.float64, inputs[0].dtype}}
    for i, found in enumerate(run(heddle, F, [place(ours(x, device)) for x in inputs])):
        assert_matches(found.detach(), lambda dtype, i=i: twins[dtype][i].detach())


def channels_last(x):
    return x.contiguous(memory_format=heddle.channels_last) if x.dim() == 4 else x


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("place", [channels_last, heddle.Tensor.clone], ids=["nhwc", "nchw"])
def test_a_convolution_of_several_tiles(device: str, dtype: str, place) -> None:
    shapes = (2, 80, 17, 19), (144, 40, 3, 2), (144,)
    inputs = [values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
    assert_gradients(lambda f, *x: f.conv2d(*x, (1, 2), 1, 1, 2), inputs, device, place)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_convolution_with_tf32_allowed(device: str, dtype: str) -> None:
    shapes = (4, 64, 14, 14), (72, 64, 3, 3), (72,)
    inputs = [
        values(*shape, dtype="float16", seed=i).to(getattr(torch, dtype))
        for i, shape in enumerate(shapes)
    ]
    x, weight = values(1, 64, 7, 16).abs(), values(64, 64, 3, 3, seed=1).abs()
    exact = T.conv2d(x.double(), weight.double())

    def errors(place):
        return theirs(F.conv2d(place(ours(x, device)), ours(weight, device))) / exact - 1

    assert errors(channels_last).abs().max() < 2e-6
    heddle.set_float32_matmul_precision("high")
    try:
        # tf32 holds these inputs exactly.
        assert_gradients(lambda f, *y: f.conv2d(*y, padding=1), inputs, device, channels_last)
        for rounded in errors(channels_last), errors(heddle.Tensor.clone):
            # Truncating would make every result too small, by 7e-4 on average.
            assert rounded.abs().max() < 2e-4
            assert rounded.mean().abs() < 2e-5
            assert rounded.abs().max() > 1e-5 or not device.startswith("check")
    finally:
        heddle.set_float32_matmul_precision("highest")


def test_the_result_keeps_the_channels_last() -> None:
    x, weight = heddle.ones(2, 4, 5, 5, device="check"), heddle.ones(8, 4, 3, 3, device="check")
    assert F.conv2d(x, weight).is_contiguous()
    x = x.to(memory_format=heddle.channels_last)
    for y in F.conv2d(x, weight), F.max_pool2d(x, 2), F.interpolate(x, 7), F.dropout(x):
        assert y.is_contiguous(memory_format=heddle.channels_last)
        assert not y.is_contiguous()


def test_other_results_are_row_major(device: str) -> None:
    x = ours(values(2, 5, 4), device).transpose(1, 2)
    running = heddle.zeros(4, device=device), heddle.ones(4, device=device)
    for y in [
        x.softmax(1),
        x.log_softmax(2),
        F.group_norm(x, 2),
        F.batch_norm(x, *running),
        F.batch_norm(x, *running, training=True),
        heddle.segment_reduce(x, "sum", offsets=heddle.tensor([0, 1, 4]), axis=1),
    ]:
        assert y.is_contiguous()


def test_a_nan_stays_in_its_line_of_an_axis_that_keeps_its_size(device: str) -> None:
    x = values(1, 2, 3, 2)
    x[0, 1, 1, 1] = math.nan
    found = theirs(F.interpolate(ours(x, device), (3, 4), mode="bilinear"))
    torch.testing.assert_close(found, T.interpolate(x, (3, 4), mode="bilinear"), equal_nan=True)


def test_dropout2d_takes_three_axes_as_a_batch() -> None:
    kept = F.dropout2d(heddle.ones(2, 64, 3)) != 0
    assert heddle.equal(kept.all(2), kept.any(2))
    assert kept.any(1).all()
    assert not kept.all(1).any()


def test_ignored_targets_have_no_second_derivative() -> None:
    x = heddle.ones(2, 3, requires_grad=True)
    loss = F.cross_entropy(x, heddle.tensor([-100, -100]))
    (first,) = heddle.autograd.grad([loss], [x], create_graph=True)
    assert not heddle.autograd.grad([first.sum()], [x])[0].any()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_sliced_offset_weight_is_as_its_dense_copy(device: str, dtype: str) -> None:
    x = ours(values(2, 8, 6, 7, dtype=dtype), device)
    whole = ours(values(19, 11, 7, 5, dtype=dtype), device)
    for stored in whole, channels_last(whole):
        weight = stored[3::2, 1:9, 1::2, 2:]
        for call in F.conv2d, F.conv_transpose2d:
            assert heddle.equal(call(x, weight), call(x, weight.contiguous()))


# A team of subgroups, a cluster, and a loop.
@pytest.mark.parametrize("length", [4096, 40_000, 40_001])
def test_long_rows(device: str, length: int) -> None:
    x, weight, bias = (
        values(*shape, length, dtype="bfloat16", seed=len(shape)) for shape in ([3], [], [])
    )
    x[1] += 30
    copy = ours(x, device)
    assert_matches(copy.softmax(1), lambda t: x.to(t).softmax(1))
    assert_matches(copy.log_softmax(1), lambda t: x.to(t).log_softmax(1))
    normed = F.layer_norm(copy, [length], ours(weight, device), ours(bias, device))
    assert_matches(normed, lambda t: T.layer_norm(x.to(t), [length], weight.to(t), bias.to(t)))
    targets = torch.tensor([length - 1, -100, 5])
    assert_gradients(
        lambda f, *y: f.cross_entropy(*y, label_smoothing=0.1), [x.float(), targets], device
    )


def test_rows_with_infinities_and_a_large_mean(device: str) -> None:
    x = values(4, 20_000)
    x[0, 1:], x[1], x[2, 9], x[3, 19_999] = -math.inf, -math.inf, math.inf, math.nan
    assert_same(ours(x, device).softmax(1), x.softmax(1))
    far = values(2, 4096) + 1000
    assert_matches(
        F.layer_norm(ours(far, device), [4096]), lambda t: T.layer_norm(far.to(t), [4096])
    )
    losses = F.cross_entropy(
        ours(far * 1000, device), ours(far.argmax(1), device), reduction="none"
    )
    assert float(losses.max()) < 1e-6


def test_equal_numbers_are_normalised_to_zero(device: str) -> None:
    x = heddle.full((1, 1, 4099), 12345.678, device=device)
    for y in F.layer_norm(x, [4099]), F.group_norm(x, 1):
        assert not y.any()


def test_autocast() -> None:
    x, weight = heddle.ones(1, 2, 3, device="check"), heddle.ones(2, 2, 1, device="check")
    with heddle.autocast("check", dtype=heddle.bfloat16):
        y = F.conv1d(x, weight)
        assert y.dtype == heddle.bfloat16
        assert {z.dtype for z in (F.layer_norm(y, [3]), F.mse_loss(y, x), y.cumsum(0))} == {x.dtype}


def test_bad_values_on_the_device(device: str) -> None:
    x = heddle.zeros(2, 3, device=device)
    with pytest.raises(RuntimeError, match="target 3 is not among the 3 classes"):
        theirs(F.cross_entropy(x, heddle.tensor([0, 3], device=device)))
    with pytest.raises(RuntimeError, match="must be from 0 to 1"):
        theirs(F.binary_cross_entropy(x + 2, x))


def test_errors() -> None:
    x, weight = heddle.ones(1, 4, 5, 5), heddle.ones(6, 4, 3, 3)
    for text, call in [
        ("do not form 2 groups", lambda: F.conv2d(x, weight, groups=2)),
        ("does not fit", lambda: F.conv2d(x, weight, dilation=3)),
        ("the stride is", lambda: F.conv2d(x, weight, stride=0)),
        ("the padding is", lambda: F.conv2d(x, weight, padding=(1, 1, 1))),
        ("dtypes f32 and f16 differ", lambda: F.conv2d(x, weight.half())),
        ("the bias has shape", lambda: F.conv2d(x, weight, x[0, 0, 0])),
        ("stride of 1", lambda: F.conv2d(x, weight, stride=2, padding="same")),
        ("conv1d: the shape", lambda: F.conv1d(x, weight)),
        ("output padding", lambda: F.conv_transpose2d(x, weight[:4], output_padding=1)),
        ("more than half", lambda: F.max_pool2d(x, 2, padding=2)),
        ("too small", lambda: F.avg_pool2d(x, 6)),
        ("size or the scale", lambda: F.interpolate(x)),
        ("several values", lambda: F.batch_norm(x[:, :, :1, :1], None, None, training=True)),
        ("3 equal groups", lambda: F.group_norm(x, 3)),
        ("none, mean or sum", lambda: F.mse_loss(x, x, reduction="all")),
        ("the targets has shape", lambda: F.cross_entropy(x, x.long())),
    ]:
        with pytest.raises(ValueError, match=text):
            call()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(5, 72, 9, 31), (2, 8, 1, 1)])
def test_batch_norm_with_channels_last_and_a_large_mean(
    device: str, dtype: str, shape: tuple[int, ...]
) -> None:
    x = (values(*shape) + (1000 if dtype == "float32" else 10)).to(getattr(torch, dtype))
    x[0, 0, 0, 0] = -500
    statistics = [heddle.zeros(shape[1], device=device) for _ in range(2)]
    last = ours(x, device).contiguous(memory_format=heddle.channels_last)
    result = F.batch_norm(last, *statistics, training=True, momentum=1)
    assert result.is_contiguous(memory_format=heddle.channels_last)
    assert_matches(result, lambda to: T.batch_norm(x.to(to), None, None, training=True))
    for own, exact in zip(statistics, torch.var_mean(x.double(), (0, 2, 3))[::-1], strict=True):
        torch.testing.assert_close(theirs(own).double(), exact, rtol=1e-4, atol=0)


def test_cross_entropy_of_a_long_odd_row_under_autocast(device: str) -> None:
    x, target = values(3, 4099, dtype="bfloat16"), torch.tensor([4098, -100, 0])
    logits = ours(x, device).requires_grad_()
    with heddle.autocast(device, heddle.bfloat16):
        loss = F.cross_entropy(logits, ours(target, device))
    loss.backward()
    expected = T.cross_entropy(x.requires_grad_().float(), target)
    expected.backward()
    assert_same(loss.detach(), expected.detach())
    assert_same(logits.grad, x.grad)
    assert logits.grad.is_contiguous()
