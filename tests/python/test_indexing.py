"""Indexing and rearranging against PyTorch."""

import random
from typing import Any

import numpy as np
import pytest
import torch
from oracle import assert_same, ours, theirs, values
from twins import assert_same_bits, assert_twins, derivatives

import heddle

T = torch.tensor


def reals(*shape: int, seed: int = 0) -> torch.Tensor:
    return values(*shape, dtype="float64", seed=seed)


def random_key(rng: random.Random, shape: list[int]) -> list[Any]:
    """Items for brackets, where PyTorch's tensors stand for either library's."""
    key = []
    axis = 0
    length = rng.choice([1, 2, 3])
    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        kind = rng.choice("iissttlanbem")
        picks = [rng.randrange(-size, size) for _ in range(length)] if size else []
        if kind == "n":
            key.append(None)
        elif kind == "b":
            key.append(rng.choice([True, True, False, T(True)]))
        elif kind == "e" and not any(item is ... for item in key):
            key.append(...)
            axis = rng.randint(axis, len(shape))
            key += [slice(None)] * (len(shape) - axis - 1)
            if axis < len(shape):
                key.append(T([0]) if shape[-1] else slice(None))
            break
        elif kind == "m":
            masked = shape[axis : axis + rng.choice([1, 2, 4])]
            key.append(values(*masked, dtype="bool", seed=rng.randrange(99)))
            axis += len(masked)
        else:
            if kind in "se" or size == 0:
                key.append(
                    slice(rng.choice([None, 1, -2]), rng.choice([None, 9]), rng.randint(1, 2))
                )
            elif kind == "i":
                key.append(rng.choice([picks[0], T(picks[0])]))
            elif kind == "t":
                key.append(
                    T(picks, dtype=rng.choice([torch.int32, torch.int64])).view(
                        -1, *[1] * rng.randint(0, 1)
                    )
                )
            else:
                key.append(picks if kind == "l" else np.array(picks))
            axis += 1
    return key


def check_expression(seed: int, device: str) -> None:
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 4, 5, 5, 5, 0]) for _ in range(rng.randint(0, 4))]
    x = values(*shape[::-1], dtype="float64")
    if rng.random() < 0.3:
        x = torch.complex(x, x.cos())
    flipped = list(range(len(shape)))[::-1]
    key = random_key(rng, shape)
    place = rng.choice([device, "cpu"])
    our_key = [ours(item, place) if isinstance(item, torch.Tensor) else item for item in key]
    keys = {heddle: tuple(our_key), torch: tuple(key)}

    def read(library: Any, x: Any) -> Any:
        return x.permute(flipped)[keys[library]]

    def assign(library: Any, x: Any, source: Any = 2.5) -> Any:
        x.permute(flipped)[keys[library]] = source
        return x

    try:
        picked = read(torch, x)
    except IndexError:
        with pytest.raises(IndexError):
            read(heddle, ours(x, device))
        return
    sizes = [rng.choice([size, size, 1]) for size in picked.shape[rng.randint(0, 1) :]]
    source = reals(*sizes, seed=1).to(x.dtype)
    for function, inputs in [(read, [x]), (assign, [x]), (assign, [x, source])]:
        assert_twins(function, inputs, device, derivatives(device), f"seed {seed}: {shape}{key}")


def test_random_expressions(device: str) -> None:
    for seed in range(150 if "check" in device else 12):
        check_expression(seed, device)


ROWS = T([2, 0, 2, 1])
CELLS = T([[2, 0, 2], [2, 1, 0]])
MASK = values(3, 4, dtype="bool")
X = reals(3, 4)

# PyTorch's gradient for a repeated index is not the true one, but it is the specification.
CALLS = {
    "gather": (lambda _, x, i: x.gather(0, i), X, CELLS),
    "take_along_dim": (lambda h, x, i: h.take_along_dim(x, i[:1] - 1, dim=1), X, CELLS),
    "scatter": (lambda _, x, i, y: x.scatter(1, i, y), X, CELLS, reals(3, 5)),
    "scatter_": (lambda _, x, i: x.t().scatter_(0, i, value=7), X, CELLS),
    "scatter_add": (lambda h, x, i, y: h.scatter_add(x, -1, i, y), X, CELLS, reals(2, 3)),
    "index_select": (lambda _, x, i: x.index_select(1, i), X, ROWS),
    "index_add_": (lambda _, x, i, y: x.index_add_(0, i, y, alpha=-2), X, ROWS, reals(4, 4)),
    "index_copy": (lambda _, x, i, y: x.index_copy(1, i[1:], y), X, ROWS, reals(3, 3)),
    "index_fill": (
        lambda _, x, i, y: x.index_fill(1, i[1:3], y).index_fill_(0, -i[3:], 2),
        X,
        ROWS,
        reals(),
    ),
    "index_put": (lambda _, x, i, y: x.index_put((i, i), y, accumulate=True), X, ROWS, reals(4)),
    "embedding": (lambda h, x, i: h.nn.functional.embedding(i, x), X, CELLS),
    "masked_select": (lambda _, x, m: x[0].masked_select(m), X, MASK),
    "masked_scatter_": (lambda _, x, m, y: x.masked_scatter_(m[0], y.t()), X, MASK, reals(4, 4)),
    "no axes": (lambda _, x, i: x.gather(0, i).index_add(0, i, x), reals(), T(0)),
    "cat": (lambda h, x, y, z: h.cat([y, x, x[:, :0], z], 1), X, reals(0), reals(3, 1)),
    "stack": (lambda h, x: h.stack([x, x * 2], -1), X),
    "flip": (lambda _, x: x.t().flip(0, 1), X),
    "roll": (lambda _, x: x.roll((1, -6), (0, 1)).roll(5), X),
    "repeat": (lambda _, x: x.t().repeat(2, 1, 2).tile((2,)), X),
    "repeat_interleave": (lambda _, x: x.repeat_interleave(2, dim=0).repeat_interleave(2), X),
    "triangles": (lambda _, x: x.tril(1).triu_(-1), X),
    "diag": (lambda h, x: h.diag(x.diag(1), -1), X),
    "pad": (lambda h, x: h.nn.functional.pad(x, (2, -1, 0, 1), value=3), X),
    "reflect": (lambda h, x: h.nn.functional.pad(x[None], (3, -1, 1, 2), "reflect"), X),
    "replicate": (lambda h, x: h.nn.functional.pad(x[None], (-1, 5, 2, 0), "replicate"), X),
    "circular": (lambda h, x: h.nn.functional.pad(x[None], (-1, 2, 3, 1), "circular"), X),
}


@pytest.mark.parametrize("name", CALLS)
def test_operators(name: str, device: str) -> None:
    function, *inputs = CALLS[name]
    if name == "scatter":  # PyTorch has no gradient for a source that is larger than the index.
        assert_twins(function, inputs, device)
        inputs[2] = inputs[2][:2, :3]
    assert_twins(function, inputs, device, derivatives(device))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int64", "complex128"])
def test_repeated_indices(dtype: str, device: str) -> None:
    index = torch.arange(40) % 3
    x, source = (values(n, 3, dtype="int8", seed=n).to(getattr(torch, dtype)) for n in (4, 40))
    assert_twins(lambda _, x, i, y: x.index_put_((i,), y, True), [x, index, source], device)
    result = ours(x, device).index_copy(0, ours(index, device), ours(source, device))
    assert_same(result, torch.cat([source[[39, 37, 38]], x[3:]]))


@pytest.mark.parametrize("dtype", ["uint16", "float8_e4m3fn"])
def test_dtypes_without_arithmetic(dtype: str, device: str) -> None:
    def rearranged(library: Any, x: Any, mask: Any) -> Any:
        x[mask] = x[0, 1]
        x[[1], 1:] = x[2, :3]
        joined = library.cat([x[mask], x.flip(0).tril().view(-1)])
        return library.nn.functional.pad(joined, (1, 0))

    x = (X.abs() * 9).to(getattr(torch, dtype))
    bits = x.view(torch.int16 if dtype == "uint16" else torch.int8).clone()
    expected = rearranged(torch, bits, MASK).view(x.dtype)
    assert_same_bits(rearranged(heddle, ours(x, device), ours(MASK, device)), expected)


def test_nonzero(device: str) -> None:
    x = T([[0.0, float("nan")], [-0.0, 2.0], [3.0, 0.0]])
    for case in (x.t(), torch.complex(x * 0, x), T(1), T(0), torch.zeros(2, 0)):
        assert_same(ours(case, device).nonzero(), case.nonzero())
        for actual, expected in zip(
            heddle.where(ours(case, device)), case.nonzero(as_tuple=True), strict=True
        ):
            assert_same(actual, expected)


def test_python_spellings(device: str) -> None:
    def edit(_: Any, x: Any) -> Any:
        x[[0, 2]] = x[1] * 2
        x[[True, False, True], 1] += 1
        x[[], :] = 5
        return x[np.array([[1], [0]], np.int16), range(1, 3)]

    assert_twins(edit, [X], device)
    x = ours(X, device)
    x[0, :2] = [1, 2]
    x[[1], :2] = np.array([3.0, 4.0])
    assert x[:2, :2].tolist() == [[1, 2], [3, 4]]


def test_overlapping_operands_are_read_first(device: str) -> None:
    x = ours(T([1, 2, 3, 0]), device)
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    x[[1, 2, 3]] = x[:3]
    assert x.tolist() == [0, 0, 1, 2]


def test_a_gradient_of_many_reads_is_summed_in_f32(device: str) -> None:
    table = heddle.ones(2, 8, dtype=heddle.bfloat16, device=device).requires_grad_()
    heddle.nn.functional.embedding(ours(torch.ones(512).long(), device), table).sum().backward()
    assert table.grad[:, 0].tolist() == [0, 512]


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_an_index_out_of_range(bad: int, device: str) -> None:
    calls = {
        "index": lambda x, i: x[i],
        "index_add": lambda x, i: x.index_add_(0, i, x[:2] + 1),
        "scatter": lambda x, i: x.scatter_(0, i[:, None], 1.0),
        "embedding": lambda x, i: heddle.nn.functional.embedding(i, x),
    }
    for name, call in calls.items():
        message = f"{name}: the index {bad} is outside an axis of size 3"
        whole = heddle.zeros(9, 4, device=device)
        with pytest.raises(IndexError, match=message):
            call(whole[4:7], heddle.tensor([0, bad]))
        assert not theirs(whole).any()
        if device == "cpu":
            continue
        with pytest.raises(RuntimeError, match=message):
            call(whole[4:7], heddle.tensor([0, bad], device=device)).tolist()
        if "check" not in device:  # There a fault fails the launch, which loses the tensor.
            assert not theirs(whole)[[0, 1, 2, 3, 7, 8]].any()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (IndexError, "too many", lambda x, i: x[i, i, i]),
        (IndexError, "do not broadcast", lambda x, i: x[i, i[:3]]),
        (IndexError, "a mask has the shape", lambda x, i: x[i > 0]),
        (IndexError, "must hold integers", lambda x, i: x[[0.5]]),
        (IndexError, "index: give", lambda x, i: x["row"]),
        (IndexError, "size 0", lambda x, i: x[:0][i]),
        (IndexError, "the index -1", lambda x, i: x.index_select(0, i - 1)),
        (ValueError, "does not broadcast", lambda x, i: x.__setitem__(i, x)),
        (ValueError, "holds f64 and the values i64", lambda x, i: x.__setitem__(i, i)),
        (ValueError, "repeats its elements", lambda x, i: x[0].expand(3, 4).index_fill_(0, i, 1)),
        (ValueError, "no larger", lambda x, i: x.gather(1, i[:, None])),
        (ValueError, "the source has the shape", lambda x, i: x.index_add(0, i, x)),
        (ValueError, "the mask takes 12", lambda x, i: x.masked_scatter(x == x, x[0])),
        (ValueError, "too short", lambda x, i: heddle.nn.functional.pad(x, (4, 0), "reflect")),
        (ValueError, "cannot remove", lambda x, i: heddle.nn.functional.pad(x, (-3, -2))),
        (ValueError, "differ", lambda x, i: heddle.stack([x, x[1:]])),
        (ValueError, "twice", lambda x, i: x.flip(1, -1)),
        (ValueError, "too few", lambda x, i: x.repeat(2)),
    ],
)
def test_errors(error: type[Exception], message: str, call: Any) -> None:
    with pytest.raises(error, match=message):
        call(ours(X, "cpu"), ours(ROWS, "cpu"))
