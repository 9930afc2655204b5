"""Fixtures for every Python test."""

import pytest

import heddle


def present_devices() -> list[str]:
    return [device.name for device in heddle.devices()]


@pytest.fixture(params=present_devices())
def device(request: pytest.FixtureRequest) -> str:
    """Runs the test on each device present. PyTorch takes the same names."""
    return request.param
