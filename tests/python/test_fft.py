"""Fourier transforms of every kind of length, against NumPy."""

import numpy as np
import pytest

import heddle


def signal(*shape: int, dtype: str = "complex64") -> np.ndarray:
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


def assert_transform(name: str, x: np.ndarray, device: str, *args: object) -> None:
    """Within a few roundings, as a whole."""
    found = getattr(heddle.fft, name)(heddle.tensor(x, device=device), *args).cpu().numpy()
    expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), *args)
    assert found.shape == expected.shape
    limit = 8 * np.finfo(x.dtype).eps * np.linalg.norm(expected)
    assert np.linalg.norm(found - expected) <= limit, (name, x.shape, args)


def test_every_short_length() -> None:
    for length in range(1, 130):
        assert_transform("fft", signal(3, length), "check")
        assert_transform("irfft", signal(2, length // 2 + 1, dtype="complex128"), "check", length)


# One block; a prime in one block; two passes; and a prime that takes several.
@pytest.mark.parametrize("length", [1000, 4099, 49_152, 20_011])
def test_long_lengths(device: str, length: int) -> None:
    assert_transform("fft", signal(2, length), device)
    if device != "cpu":
        assert_transform("rfft", signal(length - 5, dtype="float64"), device, length)
        assert_transform("irfft", signal(length // 2 + 1), device, length, 0, "ortho")


def test_several_axes(device: str) -> None:
    assert_transform("ifftn", signal(6, 64, 35), device)
    assert_transform("rfftn", signal(24, 3, 40, dtype="float32"), device, (50, 20), (2, 0))


def test_plans_are_cached(device: str) -> None:
    heddle.fft.clear_plans()
    x = heddle.ones(2, 60, dtype=heddle.complex64, device=device)
    heddle.fft.fft(x)
    compiled = x.device.kernel_stats().compiled
    heddle.fft.ifft(x)
    assert (heddle.fft.cached_plans(), x.device.kernel_stats().compiled) == (1, compiled)


def test_the_cache_of_plans_is_bounded() -> None:
    for length in range(1, 80):
        heddle.fft.fft(heddle.ones(length, device="check"))
    assert heddle.fft.cached_plans() == 64


def test_a_capture_may_make_a_plan(device: str) -> None:
    heddle.fft.clear_plans()
    x = heddle.zeros(2, 19, dtype=heddle.complex64, device=device)
    graph = heddle.Graph.capture(x.device.stream(), lambda: heddle.fft.fft(x))
    heddle.fft.clear_plans()
    x.copy_(heddle.tensor(signal(2, 19)))
    y = graph.launch(x.device.stream())
    np.testing.assert_allclose(y.cpu().numpy(), np.fft.fft(signal(2, 19)), atol=1e-5)


def test_errors() -> None:
    x = heddle.ones(2, 4)
    for kind, text, call in [
        (ValueError, "from 1 to 2", lambda: heddle.fft.fft(x, 0)),
        (ValueError, "from 1 to 2", lambda: heddle.fft.fft(x, 2**40)),
        (ValueError, "twice", lambda: heddle.fft.fftn(x, dim=(0, -2))),
        (ValueError, "real numbers", lambda: heddle.fft.rfft(x.cfloat())),
        (ValueError, "ortho", lambda: heddle.fft.fft(x, norm="unit")),
        (IndexError, "2", lambda: heddle.fft.fft(x, dim=2)),
        (NotImplementedError, "f16", lambda: heddle.fft.fft(x.half())),
    ]:
        with pytest.raises(kind, match=text):
            call()
