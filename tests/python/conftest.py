"""Fixtures for every Python test."""

import pytest

import heddle


def present_devices() -> list[str]:
    """All but `check`, which is too slow for these sizes and which PyTorch lacks."""
    return [device.name for device in heddle.devices() if device.type != "check"]


@pytest.fixture(params=present_devices())
def device(request: pytest.FixtureRequest) -> str:
    """Runs the test on each device present. PyTorch takes the same names."""
    return request.param


@pytest.fixture(params=["fused", "unfused"])
def fusion(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Runs the test with fusion on and off."""
    monkeypatch.setenv("HEDDLE_FUSION", "1" if request.param == "fused" else "0")
