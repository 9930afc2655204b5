"""Fixtures for every Python test."""

import pytest

import heddle

# These need PyTorch or a native stream on the device, or are too large to interpret.
NOT_ON_CHECK = {"test_exchange", "test_llm", "test_memory", "test_runtime"}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Runs a test that takes `device` on each one present. PyTorch takes the same names."""
    if "device" not in metafunc.fixturenames:
        return
    skipped = {"check:1"}
    if metafunc.definition.path.stem in NOT_ON_CHECK:
        skipped.add("check:0")
    names = [device.name for device in heddle.devices() if device.name not in skipped]
    metafunc.parametrize("device", names)


@pytest.fixture(params=["fused", "unfused"])
def fusion(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Runs the test with fusion on and off."""
    monkeypatch.setenv("HEDDLE_FUSION", "1" if request.param == "fused" else "0")
