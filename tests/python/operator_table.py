"""The one table of operators. test_operators.py compares each row with PyTorch.

A row's call takes a framework, `heddle` or `torch`, and a tensor for each operand. An operand is
written as its axes, from `a`, `b` and `c` or a digit, and then perhaps the kind of its values:

    "abc"        normal numbers in the dtype under test
    "bc:unit"    between -1 and 1; also `positive`, `above_one`, `nonzero` and `small`
    "abc:ties"   a few whole numbers, so that some are equal
    "abc:nans"   a few of them NaN; `chance` is between 0 and 1
    "abc:mask"   bools
    "3:index_b"  i64 positions along `b`; `distinct_b` has no two equal along the last axis
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Row:
    name: str
    """The operator, and perhaps a variant after a dot."""
    operands: tuple[str, ...]
    call: Callable[..., Any]
    in_place: Callable[..., Any] | None = None
    """Writes the first operand."""
    lenient: bool = False
    """Heddle takes some arguments that PyTorch refuses."""
    without: tuple[str, ...] = ()
    """The starts of dtypes that PyTorch takes and Heddle refuses."""


def row(name: str, operands: str, call: Callable[..., Any], **options: Any) -> Row:
    return Row(name, tuple(operands.split(" ")), call, **options)


def function(name: str, operands: str, *args: Any, **kwargs: Any) -> Row:
    """`framework.name(*tensors, *args, **kwargs)`."""
    plain = name.split(".")[0]
    return row(name, operands, lambda f, *x: getattr(f, plain)(*x, *args, **kwargs))


def method(name: str, operands: str, *args: Any, **kwargs: Any) -> Row:
    """`first.name(*others, *args, **kwargs)`."""
    plain = name.split(".")[0]
    return row(name, operands, lambda _, x, *y: getattr(x, plain)(*y, *args, **kwargs))


def layer(name: str, operands: str, *args: Any, **kwargs: Any) -> Row:
    plain = name.split(".")[0]
    return row(name, operands, lambda f, *x: getattr(f.nn.functional, plain)(*x, *args, **kwargs))


def writing(name: str, operands: str, call: Callable[..., Any]) -> Row:
    """An operator with an in-place form. `call` takes the bound method, and the other tensors."""
    plain = name.split(".")[0]
    return row(
        name,
        operands,
        lambda _, x, *y: call(getattr(x, plain), *y),
        in_place=lambda _, x, *y: call(getattr(x, f"{plain}_"), *y),
    )


def pointwise(name: str, operands: str = "abc", *args: Any, **kwargs: Any) -> Row:
    return writing(name, operands, lambda bound, *y: bound(*y, *args, **kwargs))


def copied_in(name: str, operands: str, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Row:
    """A pointwise operator whose in-place form PyTorch lacks."""

    def in_place(f: Any, x: Any, *y: Any) -> Any:
        if f.__name__ == "torch":
            return x.copy_(call(f, x.clone(), *y))
        return getattr(x, f"{name.split('.')[0]}_")(*y, *args, **kwargs)

    return row(name, operands, call, in_place=in_place)


def new_in_place(name: str, operands: str = "abc") -> Row:
    return copied_in(name, operands, function(name, operands).call)


def activation(name: str, *args: Any, **kwargs: Any) -> Row:
    call = layer(name, "abc", *args, **kwargs).call
    return lenient(copied_in(name, "abc", call, *args, **kwargs))


def symbol(name: str, operands: str) -> Row:
    """Python's operator, with its reflected and its augmented form."""
    plain, augmented = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    return row(
        f"__{name}__",
        operands,
        lambda _, x, y: (plain(x, y), plain(3, y)),
        in_place=lambda _, x, y: augmented(x, y),
    )


def assignment(name: str, operands: str, key: Callable[..., Any], value: Any = None) -> Row:
    """`x[key(*others)] = value`, where the value is by default the last operand."""

    def write(_: Any, x: Any, *others: Any) -> Any:
        x[key(*others)] = others[-1] if value is None else value
        return x

    return row(
        f"__setitem__.{name}", operands, lambda f, x, *y: write(f, x.clone(), *y), in_place=write
    )


def lenient(given: Row) -> Row:
    return replace(given, lenient=True)


def without(given: Row, *dtypes: str) -> Row:
    return replace(given, without=(*given.without, *dtypes))


def over_axes(name: str, operands: str = "abc", **kwargs: Any) -> list[Row]:
    return [
        method(f"{name}.all", operands, dim=(0, 1, 2), **kwargs),
        method(f"{name}.last", operands, dim=-1, keepdim=True, **kwargs),
        method(f"{name}.outer", operands, dim=(0, 2), **kwargs),
        method(f"{name}.middle", operands, dim=1, **kwargs),
    ]


def along_one_axis(name: str, operands: str = "abc") -> list[Row]:
    return [
        method(f"{name}.all", operands),
        method(f"{name}.last", operands, -1, keepdim=True),
        method(f"{name}.first", operands, 0),
    ]


def placed(x: Any) -> dict[str, Any]:
    return {"dtype": x.dtype, "device": x.device}


UNARY = [
    *map(pointwise, "neg sign sgn conj_physical floor ceil round trunc square".split()),
    *map(pointwise, "exp exp2 expm1 sin cos atan sinh cosh tanh asinh erf erfc sigmoid".split()),
    *(pointwise(name, "abc:positive") for name in "sqrt rsqrt log log2 log10 log1p".split()),
    *(pointwise(name, "abc:unit") for name in "tan asin acos atanh".split()),
    pointwise("acosh", "abc:above_one"),
    pointwise("reciprocal", "abc:nonzero"),
    lenient(pointwise("frac")),
    pointwise("relu"),
    lenient(pointwise("abs")),
    lenient(pointwise("nan_to_num")),
    function("angle", "abc"),
    new_in_place("logical_not", "abc:ties"),
    pointwise("bitwise_not"),
    *map(new_in_place, "isnan isinf isfinite signbit".split()),
    activation("silu"),
    activation("leaky_relu", 0.2),
    activation("gelu"),
    activation("gelu.tanh", approximate="tanh"),
    activation("softplus"),
    activation("softplus.steep", 3, 2),
    function("conj", "abc"),
    row("__neg__", "abc", lambda _, x: (-x, abs(x), +x)),
    row("__invert__", "abc", lambda _, x: ~x),
]

BINARY = [
    *(pointwise(name, "abc bc") for name in "add sub mul atan2 copysign".split()),
    *(pointwise(name, "abc bc:nonzero") for name in "div remainder fmod floor_divide".split()),
    *(pointwise(name, "abc:ties bc:ties") for name in "eq ne lt le gt ge".split()),
    *(new_in_place(f"logical_{name}", "abc:ties bc:ties") for name in "and or xor".split()),
    *(pointwise(f"bitwise_{name}", "abc bc") for name in "and or xor".split()),
    *(pointwise(f"bitwise_{side}_shift", "abc bc") for side in ("left", "right")),
    *(new_in_place(name, "abc:ties bc:ties") for name in "maximum minimum fmax fmin".split()),
    *(pointwise(name, "abc:ties bc:ties") for name in ("clamp_min", "clamp_max")),
    lenient(pointwise("hypot", "abc:nonzero bc")),
    lenient(new_in_place("logaddexp", "abc bc")),
    pointwise("pow", "abc:positive bc:small"),
    *(pointwise(f"pow.{power}", "abc:positive", power) for power in (0, 1, 3, -1, 0.5, -0.5, 2.5)),
    pointwise("add.number", "abc", 2),
    pointwise("mul.number", "abc", 0.3),
    pointwise("div.number", "abc", 3),
    pointwise("gt.number", "abc", 0.5),
    pointwise("add.alpha", "abc bc", alpha=3),
    pointwise("sub.alpha", "abc bc", alpha=0.5),
    pointwise("div.floor", "abc bc:nonzero", rounding_mode="floor"),
    pointwise("div.trunc", "abc bc:nonzero", rounding_mode="trunc"),
    row(
        "trunc_divide",
        "abc bc:nonzero",
        lambda f, x, y: (
            x.div(y, rounding_mode="trunc") if f.__name__ == "torch" else f.trunc_divide(x, y)
        ),
    ),
    *(symbol(name, "abc bc") for name in "add sub mul and or xor lshift rshift".split()),
    *(symbol(name, "abc bc:nonzero") for name in "truediv floordiv mod".split()),
    symbol("pow", "abc:positive bc:small"),
    row("__eq__", "abc:ties bc:ties", lambda _, x, y: (x == y, x != y)),
    row("__lt__", "abc:ties bc:ties", lambda _, x, y: (x < y, x <= y, x > y, 1 >= x)),
    function("isclose", "abc:ties bc:ties", atol=1),
]

SELECTING = [
    pointwise("addcmul", "abc bc c", value=2),
    lenient(pointwise("addcdiv", "abc bc c:nonzero", value=0.5)),
    lenient(pointwise("lerp", "abc bc c")),
    lenient(pointwise("lerp.number", "abc bc", 0.3)),
    pointwise("clamp", "abc:ties", -1, 1),
    pointwise("clamp.tensors", "abc:ties bc:ties c:ties"),
    pointwise("clip", "abc", max=0.5),
    function("where", "abc:mask bc c"),
    function("where.number", "ab1:mask abc", 2),
    pointwise("masked_fill", "abc bc:mask", 3),
    pointwise("masked_fill.tensor", "abc bc:mask "),
]

COMPLEX = [
    function("complex", "abc bc"),
    function("polar", "abc:positive bc"),
    function("real", "abc"),
    function("imag", "abc"),
    function("view_as_real", "abc"),
    row(
        "view_as_complex", "ab2", lambda f, x: f.view_as_complex(x.clone().flatten().view(x.shape))
    ),
]

REDUCTIONS = [
    *(variant for name in "sum mean logsumexp".split() for variant in over_axes(name)),
    *(variant for name in "amax amin any all".split() for variant in over_axes(name, "abc:ties")),
    *(
        variant
        for name in "argmax argmin".split()
        for variant in map(lenient, along_one_axis(name, "abc:ties"))
    ),
    *(variant for name in "max min".split() for variant in along_one_axis(name, "abc:ties")),
    *along_one_axis("prod", "abc:near_one"),
    *over_axes("var"),
    *over_axes("std", correction=0),
    *over_axes("norm", p=2),
    *(method(f"norm.{p}", "abc", p, 1) for p in (0, 1, 3, 0.5, math.inf, -math.inf)),
    method("prod.zeros", "abc:ties", 1),
    method("max.tensors", "abc bc"),
    method("count_nonzero", "abc:ties", 1),
    row(
        "sum.dtype",
        "abc",
        lambda f, x: x.sum(1, dtype=f.complex128 if x.is_complex() else f.float64),
    ),
    *(
        without(method(f"{name}.{dim}", "abc", dim), "bool", "int", "uint")
        for name in ("softmax", "log_softmax")
        for dim in (0, -1)
    ),
    row("equal", "abc:ties abc:ties", lambda f, x, y: f.tensor([x.equal(y), x.equal(x.clone())])),
    row("allclose", "abc abc", lambda f, x, y: f.tensor([x.allclose(y), x.allclose(x)])),
    without(
        lenient(
            row("rms_norm", "abc c", lambda f, x, w: f.nn.functional.rms_norm(x, w.shape, w, 1e-3))
        ),
        "complex",
    ),
]

VIEWS = [
    row("reshape", "abc", lambda _, x: x.reshape(x.shape[0] * x.shape[1], x.shape[2])),
    row("view", "abc", lambda _, x: x.contiguous().view(x.shape[::-1])),
    row("view_as", "abc cab", lambda _, x, y: x.contiguous().view_as(y)),
    method("reshape_as", "abc cab"),
    method("expand_as", "b1 abc"),
    method("expand", "1bc", 2, 3, -1, -1),
    row("broadcast_to", "c", lambda _, x: x.broadcast_to((2, *x.shape))),
    method("flatten", "abc", 1),
    row("unflatten", "abc", lambda _, x: x.unflatten(1, (1, x.shape[1]))),
    method("permute", "abc", 2, 0, 1),
    method("movedim", "abc", (0, 1), (2, 0)),
    method("transpose", "abc", 0, -1),
    method("t", "bc"),
    row("T", "bc", lambda _, x: (x.T, x.mT)),
    method("squeeze", "a1c1"),
    method("squeeze.some", "a1c1", (1, 2)),
    method("unsqueeze", "abc", -2),
    row("narrow", "abc", lambda _, x: x.narrow(2, x.shape[2] // 3, x.shape[2] // 2)),
    method("select", "abc", 1, -1),
    method("diagonal", "abc", 1, 2, 1),
    method("split", "abc", 3, 2),
    row("split.sizes", "a5c", lambda _, x: x.split([2, 0, 3], 1)[::2]),
    method("chunk", "abc", 2, 1),
    method("unbind", "a3c", 1),
    method("detach", "abc"),
    row("__iter__", "2bc", lambda _, x: tuple(x)),
]

COPIES = [
    method("clone", "abc"),
    method("contiguous", "abc"),
    *(method(name, "abc:small") for name in "bool byte char short int long".split()),
    *(method(name, "abc") for name in "half bfloat16 float double cfloat cdouble".split()),
    row("to", "abc", lambda f, x: x.to(f.complex128)),
    row("type_as", "abc:mask c", lambda _, x, y: x.type_as(y)),
    row("copy_", "abc bc", lambda _, x, y: x.clone().copy_(y), in_place=lambda _, x, y: x.copy_(y)),
    row("fill_", "abc", lambda _, x: x.clone().fill_(3), in_place=lambda _, x: x.fill_(1)),
    row("zero_", "abc", lambda _, x: x.clone().zero_(), in_place=lambda _, x: x.zero_()),
]

FACTORIES = [
    *(function(name, "abc") for name in ("zeros_like", "ones_like")),
    *(method(name, "c", (2, 3)) for name in ("new_zeros", "new_ones")),
    function("full_like", "abc", 3),
    method("new_full", "c", (2, 3), 4),
    row("empty_like", "abc", lambda f, x: f.empty_like(x).copy_(x)),
    row("new_empty", "abc", lambda _, x: x.new_empty(x.shape).copy_(x)),
    row("empty", "abc", lambda f, x: f.empty(x.shape, **placed(x)).copy_(x)),
    row("zeros", "abc", lambda f, x: f.zeros(x.shape, **placed(x))),
    row("ones", "abc", lambda f, x: f.ones(*x.shape, **placed(x))),
    row("full", "abc", lambda f, x: f.full(x.shape, 2, **placed(x))),
    row("eye", "bc", lambda f, x: f.eye(*x.shape, **placed(x))),
    row("arange", "c", lambda f, x: f.arange(2, 2 + 3 * len(x), 3, **placed(x))),
    row("linspace", "c", lambda f, x: f.linspace(0, 2 * len(x) - 2, len(x), **placed(x))),
    row("logspace", "3", lambda f, x: f.logspace(0, 4, 3, 2, **placed(x))),
]

INDEXING = [
    row("__getitem__.basic", "abc", lambda _, x: x[None, ..., 1::2]),
    row("__getitem__.tensor", "abc 23:index_b", lambda _, x, i: x[:, i]),
    row("__getitem__.apart", "abc 3:index_a 21:index_c", lambda _, x, i, j: x[i, :, j]),
    row("__getitem__.mask", "abc ab:mask", lambda _, x, mask: x[mask]),
    assignment("basic", "abc 1", lambda _: (..., slice(None, None, 2))),
    assignment("tensor", "abc b:distinct_b c", lambda i, _: (slice(None), i)),
    assignment("mask", "abc ab:mask c", lambda mask, _: mask),
    assignment("number", "abc abc:mask", lambda mask: mask, 1),
    writing("index_put", "abc 5:index_a 5bc", lambda put, i, v: put((i,), v, accumulate=True)),
    row("gather", "abc a4c:index_b", lambda _, x, i: x.gather(1, i)),
    row("take_along_dim", "abc ab2:index_c", lambda f, x, i: f.take_along_dim(x, i, 2)),
    row("index_select", "abc 4:index_c", lambda _, x, i: x.index_select(2, i)),
    writing("scatter", "abc abc:distinct_c abc", lambda scatter, i, v: scatter(2, i, v)),
    writing("scatter.number", "abc a2c:index_b", lambda scatter, i: scatter(1, i, 2)),
    writing("scatter_add", "abc a4c:index_b a4c", lambda add, i, v: add(1, i, v)),
    writing("index_add", "abc 4:index_b a4c", lambda add, i, v: add(1, i, v)),
    writing("index_copy", "abc b:distinct_b abc", lambda copy, i, v: copy(1, i, v)),
    writing("index_fill", "abc 2:index_c", lambda fill, i: fill(2, i, 1)),
    method("masked_select", "abc bc:mask"),
    pointwise("masked_scatter", "abc bc:mask abc"),
    method("nonzero", "abc:ties"),
    function("where.positions", "abc:mask"),
    lenient(row("embedding", "bc 23:index_b", lambda f, x, i: f.nn.functional.embedding(i, x))),
]

REARRANGING = [
    row("cat", "abc a2c a0c", lambda f, *x: f.cat(x, 1)),
    row("concat", "abc 1bc", lambda f, *x: f.concat(x)),
    row("stack", "abc abc", lambda f, *x: f.stack(x, -2)),
    layer("pad", "abc", (2, 1, 0, 3), value=1),
    layer("pad.negative", "ab5", (-1, 2)),
    *(
        lenient(layer(f"pad.{mode}", "ab5", (2, 3), mode))
        for mode in ("reflect", "replicate", "circular")
    ),
    method("flip", "abc", (0, 2)),
    method("roll", "abc", (2, -1), (2, 1)),
    method("roll.flat", "abc", 4),
    method("repeat", "bc", 2, 1, 3),
    method("tile", "abc", (2, 1)),
    method("repeat_interleave", "abc", 2, 1),
    pointwise("tril", "abc", 1),
    pointwise("triu", "abc", -1),
    method("diag", "bc", 1),
    method("diag.vector", "c", -1),
]

PRODUCTS = [
    method("matmul", "ab bc"),
    method("matmul.rows", "abc c3"),
    method("matmul.batches", "abc ac3"),
    method("matmul.broadcast", "21bc acb"),
    method("matmul.vectors", "c c"),
    method("matmul.left_vector", "b abc"),
    row("__matmul__", "abc c", lambda _, x, y: x @ y),
    method("mm", "ab bc"),
    method("bmm", "abc ac2"),
    method("mv", "bc c"),
    method("dot", "c c"),
    method("outer", "b c"),
    method("addmm", "c ab bc", beta=2, alpha=3),
    function("tensordot", "abc bc2", 2),
    layer("linear", "abc 3c 3"),
    row("einsum", "abc a3c", lambda f, x, y: f.einsum("bij,bkj->bki", x, y)),
    row("einsum.chain", "ab bc c2", lambda f, *x: f.einsum("ab,bc,cd", *x)),
    row("einsum.trace", "abb", lambda f, x: f.einsum("...ii->...", x)),
]

ROWS = [
    *UNARY,
    *BINARY,
    *SELECTING,
    *COMPLEX,
    *REDUCTIONS,
    *VIEWS,
    *COPIES,
    *FACTORIES,
    *INDEXING,
    *REARRANGING,
    # PyTorch takes bools where there is nothing to multiply.
    *(without(product, "bool") for product in PRODUCTS),
]
