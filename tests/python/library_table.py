"""The rows of the operator table that run on `dnn`, `prim` and `fft`."""

from typing import Any

from operator_table import Row, layer, lenient, method, row, without

WHOLE = ("bool", "int", "uint")


def floats(*rows: Row) -> list[Row]:
    """PyTorch takes some of these in other dtypes too, and refuses some empty shapes."""
    return [lenient(without(each, *WHOLE, "complex")) for each in rows]


def nn(f: Any) -> Any:
    return f.nn.functional


def last(f: Any, x: Any) -> Any:
    """The same four axes, with the channels last in memory."""
    return x.contiguous(memory_format=f.channels_last)


def segments(how: str) -> Row:
    def call(f: Any, x: Any) -> Any:
        return f.segment_reduce(x, how, lengths=f.tensor([2, 4, 1], device=x.device))

    return row(f"segment_reduce.{how}", "7bc:near_one", call)


SCANS = [
    *(method(f"cumsum.{dim}", "abc", dim) for dim in range(3)),
    method("cumsum.nans", "abc:nans", 2),
    method("cumsum.scalar", "", 0),
    method("cumprod", "abc:near_one", 2),
    method("cumprod.zeros", "abc:ties", 1),
    *(
        lenient(method(f"{name}.{kind}", f"abc:{kind}", dim))
        for name in ("cummax", "cummin")
        for kind, dim in (("ties", 2), ("nans", 1))
    ),
    *floats(
        *map(segments, ("sum", "mean", "prod")),
        # Where extremes are equal, PyTorch gives each the whole of a negative gradient.
        *(without(segments(how), "float16", "bfloat16") for how in ("max", "min")),
    ),
]

SORTING = [
    without(each, "complex")
    for each in (
        method("sort", "abc:ties", dim=2, stable=True),
        method("sort.down", "abc:nans", dim=1, descending=True, stable=True),
        method("sort.scalar", ""),
        method("argsort", "abc:ties", dim=0, descending=True, stable=True),
        # PyTorch leaves open which of equal values it takes.
        lenient(row("topk", "abc:nans", lambda _, x: x.detach().topk(min(4, x.shape[2]))[0])),
        without(method("topk.least", "abc", 1, 0, False), *WHOLE, "float16", "bfloat16"),
        row("searchsorted", "bc:ties b7:nans", lambda f, x, y: f.searchsorted(x.sort()[0], y)),
        row("bucketize", "ab:ties c:ties", lambda f, x, y: f.bucketize(x, y.sort()[0], right=True)),
        method("unique", "abc:ties", return_inverse=True, return_counts=True),
        lenient(method("unique.slices", "c23:ties", True, True, True, 0)),
        method("unique_consecutive", "abc:ties", return_inverse=True, return_counts=True),
        row("bincount", "c:index_c", lambda _, x: x.bincount(minlength=3)),
        row("bincount.weights", "c:index_c c", lambda _, x, y: x.bincount(y.detach())),
    )
] + [
    without(each, "float16", "bfloat16")
    for each in floats(
        method("histc", "abc", 7),
        method("histc.range", "abc:nans", 5, -1, 2),
        method("histogram", "abc", 6, range=(-1, 1.5)),
        row("histogram.edges", "abc 5 abc", lambda _, x, e, w: x.histogram(e.sort()[0], weight=w)),
        method("histogram.density", "a3c", 4, density=True),
    )
]

CONVOLUTIONS = floats(
    layer("conv1d", "bac 7a3 7", 1, 1),
    layer("conv1d.single", "6c 432 4", 2, 2, 3, 2),
    layer("conv2d", "ba7c 9a32 9", (2, 1), (1, 2), (1, 2)),
    row("conv2d.same", "b4ac 6223", lambda f, x, w: nn(f).conv2d(x, w, padding="same", groups=2)),
    row(
        "conv2d.depthwise",
        "b8ac 8133",
        lambda f, x, w: nn(f).conv2d(last(f, x), w, None, 1, 1, 1, 8),
    ),
    row("conv2d.nans", "b4ac:nans 7411", lambda f, x, w: nn(f).conv2d(last(f, x), w.detach())),
    layer("conv3d", "b3a4c 63221 6", 2, 1),
    layer("conv_transpose1d", "b4c 432 6", 3, 0, 2, 2),
    layer("conv_transpose2d", "b5ac 5433 4", 2, 1, 1),
    layer("conv_transpose3d", "b2a3c 23212 3", (1, 2, 2), 0, (1, 0, 1), 1, 2),
)

POOLING = floats(
    layer("max_pool1d", "bac", 3, 2, 1, return_indices=True),
    layer("max_pool2d", "b27c:ties", (3, 2), (2, 1), 1, (2, 1), True, True),
    row("max_pool2d.nans", "b8ac:nans", lambda f, x: nn(f).max_pool2d(last(f, x), 2, padding=1)),
    layer("max_pool3d", "2a4bc", 2, ceil_mode=True),
    layer("avg_pool1d", "bac:nans", 3, 2, 1, True),
    layer("avg_pool2d", "b8ac", 3, 2, 1, True, False),
    layer("avg_pool3d", "b245c", (2, 3, 1), divisor_override=5),
    layer("adaptive_max_pool1d", "bac", 4, return_indices=True),
    layer("adaptive_max_pool2d", "2bac", (2, None)),
    layer("adaptive_max_pool3d", "2a3c", 2),
    layer("adaptive_avg_pool1d", "bac", 1),
    layer("adaptive_avg_pool2d", "b2ac", (7, 4)),
    layer("adaptive_avg_pool3d", "b2a3c", 2),
    layer("interpolate", "b2ac:nans", (7, 8)),
    layer("interpolate.exact", "bac", scale_factor=1.7, mode="nearest-exact"),
    layer("interpolate.area", "b2ac", 4, mode="area"),
    layer("interpolate.linear", "bac", 7, mode="linear", align_corners=True),
    layer("interpolate.bilinear", "b2ac", scale_factor=(2.5, 1.3), mode="bilinear"),
    layer("interpolate.trilinear", "b2a3c", (2, 5, 6), mode="trilinear"),
    layer("interpolate.bicubic", "b2ac", (8, 7), mode="bicubic"),
    row(
        "interpolate.corners",
        "b8ac",
        lambda f, x: nn(f).interpolate(last(f, x), (5, 23), mode="bicubic", align_corners=True),
    ),
)


def batch_norm(f: Any, x: Any, weight: Any, bias: Any, mean: Any, variance: Any) -> Any:
    running = mean.detach().clone(), variance.detach().clone()
    return nn(f).batch_norm(x, *running, weight, bias, True, 0.3), *running


NORMS = floats(
    row("layer_norm", "abc c c", lambda f, x, *y: nn(f).layer_norm(x, x.shape[2:], *y, 0.01)),
    row("layer_norm.axes", "abc:nans", lambda f, x: nn(f).layer_norm(x, x.shape[1:], eps=0.1)),
    row("group_norm", "b6ac 6 6", lambda f, x, *y: nn(f).group_norm(x, 2, *y)),
    row("batch_norm", "ba4c a a a a:positive", batch_norm),
    row(
        "batch_norm.eval",
        "bc c c:positive c",
        lambda f, x, m, v, w: nn(f).batch_norm(x, m.detach(), v.detach(), w),
    ),
)


def classes(name: str, **options: Any) -> Any:
    return lambda f, x, y, w: getattr(nn(f), name)(x, y, w.detach(), **options)


LOSSES = floats(
    layer("cross_entropy", "bc b:index_c"),
    layer("cross_entropy.nans", "bc:nans b:index_c", reduction="none"),
    layer("cross_entropy.single", "c :index_c"),
    row(
        "cross_entropy.options",
        "acb ab:index_c c:positive",
        classes("cross_entropy", ignore_index=2, label_smoothing=0.2),
    ),
    row(
        "cross_entropy.soft",
        "acb acb:chance c:positive",
        classes("cross_entropy", label_smoothing=0.1),
    ),
    row("nll_loss", "bc b:index_c c:positive", classes("nll_loss", ignore_index=1)),
    layer("nll_loss.image", "a3bc abc:index_a", reduction="sum"),
    layer("mse_loss", "abc abc"),
    layer("l1_loss", "abc:ties bc:ties", reduction="sum"),
    layer("smooth_l1_loss", "abc:nans abc", reduction="none", beta=0.7),
    row("binary_cross_entropy", "abc:chance abc:chance c", classes("binary_cross_entropy")),
    row(
        "binary_cross_entropy_with_logits",
        "abc abc:chance c:positive",
        lambda f, x, y, w: nn(f).binary_cross_entropy_with_logits(x, y, pos_weight=w.detach()),
    ),
    row("embedding.padding", "ab:index_c c4", lambda f, i, x: nn(f).embedding(i, x, -1)),
)


def transform(name: str, operands: str, *args: Any, **kwargs: Any) -> Row:
    plain = name.split(".")[0]
    each = row(name, operands, lambda f, x: getattr(f.fft, plain)(x, *args, **kwargs))
    return lenient(each)


TRANSFORMS = [
    transform("fft", "abc"),
    transform("fft.nans", "abc:nans", 4, 0),
    transform("ifft", "abc", 7, 1, "ortho"),
    transform("rfft", "abc", norm="forward"),
    transform("irfft", "abc", 12),
    transform("hfft", "abc", 5, 0),
    transform("ihfft", "abc", 8),
    transform("fft2", "abc", (4, 6)),
    transform("ifftn", "ab4"),
    transform("rfftn", "abc", (6, 4), (2, 0)),
    transform("irfft2", "abc", (3, 7), norm="ortho"),
    transform("hfftn", "a4c", (2, 6)),
    transform("fftshift", "abc"),
    transform("ifftshift", "abc", 1),
    row("fftfreq", "c", lambda f, x: f.fft.fftfreq(len(x), 0.5, device=x.device)),
    row("rfftfreq", "c", lambda f, x: f.fft.rfftfreq(len(x), device=x.device)),
]

ROWS = [*SCANS, *SORTING, *CONVOLUTIONS, *POOLING, *NORMS, *LOSSES, *TRANSFORMS]
