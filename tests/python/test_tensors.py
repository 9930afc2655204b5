"""Factories, views and indexing against PyTorch's."""

import copy
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import safetensors.torch
import torch
from oracle import FLOATS, assert_same, ours, theirs, values

import heddle

VIEWS: list[Callable[[Any], Any]] = [
    lambda x: x.view(-1, 6),
    lambda x: x.permute(2, 0, 1),
    lambda x: x.transpose(0, -1),
    lambda x: x[1].t(),
    lambda x: x[:, :1].expand(2, -1, 7, 6),
    lambda x: x[:1, :, 2:3].squeeze(),
    lambda x: x[:1, :, 2:3].squeeze(-1),
    lambda x: x.unsqueeze(-2),
    lambda x: x.narrow(1, -3, 2),
    lambda x: x.select(2, -1),
    lambda x: x.flatten(1),
    lambda x: x.permute(1, 0, 2).flatten(),
    lambda x: x.split(4, 2)[1],
    lambda x: x.split([1, 0, 3])[2],
    lambda x: x.chunk(3, 1)[-1],
    lambda x: x[-1, 1:100:2, -100:-1],
    lambda x: x[..., None, 2],
    lambda x: x[None, 1, ..., ::4],
    lambda x: x[3:1],
    lambda x: x[np.int64(1), 2, 3],
]


@pytest.mark.parametrize("index", range(len(VIEWS)))
def test_views(device: str, index: int) -> None:
    x = values(4, 5, 6)
    actual, expected = VIEWS[index](ours(x, device)), VIEWS[index](x)
    assert_same(actual, expected)
    assert actual.stride() == expected.stride()
    assert actual.storage_offset() == expected.storage_offset()
    assert actual.is_contiguous() == expected.is_contiguous()


def test_view_accepts_what_pytorch_does() -> None:
    sizes = [1, 2, 3, 4, 6, 8, 12, 24]
    shapes = [s for n in (1, 2, 3, 4) for s in itertools.product(sizes, repeat=n)]
    shapes = [s for s in shapes if np.prod(s) == 24]
    sources: list[Callable[[Any], Any]] = [
        lambda x: x[:2, :3, :4],
        lambda x: x[:, :1, :].transpose(0, 2),
        lambda x: x[:2, :4, ::2],
        lambda x: x[:, 0, :1].expand(3, 4, 2),
    ]
    for source, shape in itertools.product(sources, shapes):
        actual, expected = source(heddle.empty(4, 4, 6)), source(torch.empty(4, 4, 6))
        try:
            strides = expected.view(shape).stride()
        except RuntimeError:
            with pytest.raises(ValueError, match="use reshape"):
                actual.view(shape)
            continue
        found = actual.view(shape).stride()
        assert all(a == b or size == 1 for a, b, size in zip(found, strides, shape, strict=True))


@pytest.mark.usefixtures("fusion")
def test_assignment(device: str) -> None:
    x = values(4, 5)
    copy = ours(x, device)
    for tensor in (x, copy):
        tensor[0] = 7
        tensor[1:, ::2] = tensor[None, :1, :3] * 2
        tensor[..., -1] = tensor[:, 1] > 0
    copy[1:] = copy[:-1]
    x[1:] = x[:-1].clone()
    assert_same(copy, x)
    assert copy._version == 4


def test_cat(device: str) -> None:
    parts = [values(2, 3), values(2, 0), values(4, 2, dtype="int32").t(), values(2, 3, seed=1)]
    assert_same(heddle.cat([ours(part, device) for part in parts], -1), torch.cat(parts, -1))
    with pytest.raises(ValueError, match="differ outside axis 0"):
        heddle.cat([ours(part, device) for part in parts])


FACTORIES: list[Callable[..., Any]] = [
    lambda f, **on: f.zeros(2, 3, **on),
    lambda f, **on: f.ones((2, 0), dtype=f.int16, **on),
    lambda f, **on: f.full((3,), 2, **on),
    lambda f, **on: f.full((), True, **on),
    lambda f, **on: f.full([3], -1.7, dtype=f.int8, **on),
    lambda f, **on: f.arange(1000, **on),
    lambda f, **on: f.arange(10, -7, -3, dtype=f.bfloat16, **on),
    lambda f, **on: f.arange(0.5, 2, 0.2, **on),
    lambda f, **on: f.arange(3, 3, **on),
    lambda f, **on: f.tensor([[1, 2.5], [3, 4]], **on),
    lambda f, **on: f.tensor([2**62 + 1], **on),
    lambda f, **on: f.tensor([True, False], **on),
    lambda f, **on: f.tensor([], **on),
    lambda f, **on: f.tensor([2**64 - 1, 2**63 + 1, 1], dtype=f.uint64, **on),
    lambda f, **on: f.tensor([2**53 + 1, -1.5], dtype=f.int64, **on),
    lambda f, **on: f.tensor([np.zeros(2), np.ones(2)], **on),
    lambda f, **on: f.tensor([np.float32(1), np.int32(2), 2.5], **on),
    lambda f, **on: f.tensor([f.tensor(0.1, dtype=f.float64), 2], **on),
    lambda f, **on: f.full(size=(2,), fill_value=f.tensor(3), **on),
    lambda f, **on: f.zeros(size=(1, 2), **on).expand(size=(3, 2)).fill_(4),
    lambda f, **on: copy.deepcopy(f.ones(2, **on)),
    lambda f, **on: f.tensor(0.1, dtype=f.float64, **on),
    lambda f, **on: f.tensor(np.eye(3)[:, :2], **on),
]


@pytest.mark.parametrize("index", range(len(FACTORIES)))
def test_factories(device: str, index: int) -> None:
    made = FACTORIES[index](heddle, device=device)
    assert made.device == heddle.Device(device)
    assert_same(made, FACTORIES[index](torch))
    assert made.tolist() == theirs(made).tolist()


@pytest.mark.parametrize("dtype", [*FLOATS, "float64"])
def test_random_numbers_have_their_distributions(device: str, dtype: str) -> None:
    count = 100_000
    options: dict[str, Any] = {"dtype": getattr(heddle, dtype), "device": device}
    heddle.manual_seed(1)
    uniform = theirs(heddle.rand(count, **options)).double()
    normal = theirs(heddle.randn(count, **options)).double()
    assert 0 <= uniform.min() and uniform.max() < 1
    # The Kolmogorov-Smirnov distance at the 0.1% level, and the dtype's own step.
    allowed = 1.95 / count**0.5 + torch.finfo(getattr(torch, dtype)).eps / 2
    for sample in (uniform, torch.special.ndtr(normal)):
        assert (sample.sort().values - torch.arange(count) / count).abs().max() < allowed
    assert torch.corrcoef(torch.stack([uniform, normal]))[0, 1].abs() < 0.02


def test_python_protocols(device: str) -> None:
    x = heddle.tensor([[1.5, 0], [2, 3]], device=device)
    assert (len(x), x.ndim, x.size(-1), x.numel(), x.dtype) == (2, 2, 2, 4, heddle.float32)
    assert [row.tolist() for row in x] == [[1.5, 0], [2, 3]]
    assert (float(x[0, 0]), int(x[0, 0]), bool(x[0, 1])) == (1.5, 1, False)
    assert repr(x[1].to("cpu", heddle.int32)) == "tensor([2, 3], dtype=heddle.int32)"
    assert repr(x[1].cpu() > 2) == "tensor([False,  True])"
    assert (x[0].cpu() == np.array([1.5, 1])).tolist() == [True, False]
    assert repr(x.dtype) == "heddle.float32"
    assert x in {x} and 3 in x and f"{x[0, 0]:.2f}" == "1.50" and "abc"[x[1, 0].long()] == "c"
    y = x[1].cpu().requires_grad_()
    assert repr(y) == "tensor([2., 3.], requires_grad=True)"
    assert repr(y * 0.5j) == "tensor([0.+1.0000j, 0.+1.5000j], grad_fn=mul)"


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda x: x[2]),
        (IndexError, lambda x: x[2**70]),
        (IndexError, lambda x: x[0, 0, 0]),
        (IndexError, lambda x: x[..., ...]),
        (IndexError, lambda x: x.permute(0, 2**32 + 1)),
        (IndexError, lambda x: x.narrow(1, 2, 2)),
        (ValueError, lambda x: x[::-1]),
        (ValueError, lambda x: x.view(4, -1)),
        (ValueError, lambda x: x.view(-1, -1)),
        (ValueError, lambda x: x.expand(4, 3)),
        (ValueError, lambda x: x.split([1, 2])),
        (ValueError, lambda x: x.item()),
        (ValueError, lambda x: bool(x)),
        (ValueError, lambda x: heddle.zeros(-1)),
        (ValueError, lambda x: heddle.zeros(2**40, 2**40)),
        (ValueError, lambda x: heddle.rand(1, dtype=heddle.int32)),
        (ValueError, lambda x: heddle.tensor([1, 2**31], dtype=heddle.int32)),
        (ValueError, lambda x: heddle.tensor([float("nan")], dtype=heddle.int64)),
        (ValueError, lambda x: heddle.where(x > 0, x.to(heddle.uint8), 300)),
        (RuntimeError, lambda x: x.to("abacus")),
        (MemoryError, lambda x: heddle.empty(2**58)),
        (TypeError, lambda x: x.view(1.5)),
        (TypeError, lambda x: len(x[0, 0])),
        (TypeError, lambda x: heddle.tensor(["a"])),
    ],
)
def test_errors(error: type[Exception], call: Callable[[Any], Any]) -> None:
    with pytest.raises(error):
        call(heddle.ones(2, 3))


def test_load(device: str, tmp_path: Path) -> None:
    saved = {name: values(3, 5, dtype=name) for name in [*FLOATS, "int64", "bool"]}
    saved |= {"empty": values(0, 2), "number": values()}
    safetensors.torch.save_file(saved, tmp_path / "model.safetensors")
    loaded = heddle.load(tmp_path / "model.safetensors", device=device)
    assert loaded.keys() == saved.keys()
    for name, tensor in saved.items():
        assert_same(loaded[name], tensor, name)
    with pytest.raises(OSError, match="absent"):
        heddle.load(tmp_path / "absent")
