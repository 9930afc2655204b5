"""Memory shared with PyTorch and NumPy."""

import gc
import weakref

import numpy as np
import pytest
import torch
from oracle import FLOATS, LAYOUTS, values

import heddle

DTYPES = [*FLOATS, "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
DTYPES += ["complex64", "complex128"]
DTYPES += ["uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"]


@pytest.fixture
def shared_device(device: str) -> str:
    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        pytest.skip(f"this PyTorch cannot use {device}")
    return device


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_both_ways(shared_device: str, dtype: str) -> None:
    x = values(3, 4, dtype=dtype).to(shared_device)
    imported = heddle.from_dlpack(x)
    assert (imported.dtype.name, imported.device.name) == (dtype, shared_device)
    back = torch.from_dlpack(imported)
    assert back.data_ptr() == imported.data_ptr() == x.data_ptr()
    assert (back.dtype, back.device) == (x.dtype, x.device)
    copied = torch.from_dlpack(imported.clone())
    assert torch.equal(copied.view(torch.uint8), x.view(torch.uint8))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_are_kept(shared_device: str, layout: str) -> None:
    x = LAYOUTS[layout](values(40, 40).to(shared_device))
    imported = heddle.from_dlpack(x)
    assert imported.stride() == torch.from_dlpack(imported).stride() == x.stride()
    assert torch.equal(torch.from_dlpack(imported * 2), x * 2)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_empty_and_single_elements(shared_device: str, shape: tuple[int, ...]) -> None:
    x = values(*shape).to(shared_device)
    assert torch.equal(torch.from_dlpack(heddle.from_dlpack(x) + 1), x + 1)


def test_each_side_sees_the_others_writes(shared_device: str) -> None:
    x = heddle.zeros(1 << 20, device=shared_device) + 1
    seen = torch.from_dlpack(x)
    assert seen.min() == 1
    x += 1
    x.device.synchronize()
    assert seen.min() == 2
    seen *= 3
    assert heddle.from_dlpack(seen).amax().item() == 6


def test_streams_are_ordered(shared_device: str) -> None:
    if shared_device == "cpu":
        pytest.skip("work on cpu has ended when a call returns")
    # Each round leaves long work in flight, and the first also compiles the kernels.
    for _ in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1 << 26, device=shared_device)
            for _ in range(50):
                x += 1
            imported = heddle.from_dlpack(x)
            for _ in range(50):
                imported += 1
            assert bool((torch.from_dlpack(imported) == 100).all())


def test_numpy_shares_memory_at_once() -> None:
    array = np.arange(4, dtype=np.float32)
    x = heddle.from_numpy(array)
    doubled = x * 2
    array[0] = 5
    x += 1
    assert array.tolist() == [6, 2, 3, 4]
    assert doubled.numpy().tolist() == [0, 2, 4, 6]
    assert np.shares_memory(np.from_dlpack(x), array) and np.shares_memory(np.asarray(x), array)
    heddle.from_numpy(array[1:]).copy_(heddle.from_numpy(array[:-1]))
    assert array.tolist() == [6, 6, 2, 3]


def test_memory_lives_as_long_as_either_side_holds_it() -> None:
    array = np.ones(3)
    alive = weakref.ref(array)
    view = heddle.from_numpy(array)[1:]
    del array
    assert alive() is not None and view.tolist() == [1, 1]
    del view
    assert alive() is None

    gc.collect()
    cpu = heddle.Device("cpu")
    cpu.synchronize()
    before = cpu.memory_stats().allocated_bytes
    exported = heddle.ones(256).numpy()
    assert cpu.memory_stats().allocated_bytes == before + 1024
    del exported
    assert cpu.memory_stats().allocated_bytes == before


def test_a_consumer_may_ask_for_a_copy(device: str) -> None:
    x = heddle.ones(3, device=device)
    np.from_dlpack(x, device="cpu", copy=True)[0] = 5
    assert x.tolist() == [1, 1, 1]


def test_what_cannot_be_shared_is_refused() -> None:
    with pytest.raises(ValueError, match="negative stride"):
        heddle.from_numpy(np.ones(3)[::-1])
    with pytest.raises(BufferError, match="read-only"):
        heddle.from_numpy(np.frombuffer(b"abcd", np.uint8))
    with pytest.raises(NotImplementedError, match="no dtype matches"):
        heddle.from_dlpack(torch.empty(3, dtype=torch.complex32))
    negated = torch.tensor([1 + 1j]).conj().imag
    with pytest.raises(BufferError, match="lazily negated"):
        heddle.from_dlpack(negated)
    assert heddle.tensor(negated).tolist() == [-1]
    assert heddle.as_tensor(np.zeros(9, np.uint8)[1:].view(np.float32)).tolist() == [0, 0]
    with pytest.raises(TypeError, match="bfloat16"):
        heddle.ones(1, dtype=heddle.bfloat16).numpy()
    with pytest.raises(TypeError, match="no __dlpack__"):
        heddle.from_dlpack([1])
    capsule = torch.ones(2).__dlpack__()
    assert heddle.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(BufferError, match="used"):
        heddle.from_dlpack(capsule)
