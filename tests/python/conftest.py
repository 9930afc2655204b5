"""Fixtures for every Python test."""

import os

import pytest

import heddle

# These need PyTorch or a native stream on the device, or are too large to interpret.
NOT_ON_CHECK = {
    "test_adapters",
    "test_adapters_engine",
    "test_engine",
    "test_families",
    "test_hybrid_models",
    "test_vision",
    "test_sampling",
    "test_saving",
    "test_exchange",
    "test_llm",
    "test_lora",
    "test_memory",
    "test_nf4",
    "test_quantized_models",
    "test_runtime",
}
# A GPU in software takes minutes over the rest, so those run on it only if HEDDLE_DEVICE names it.
ON_SOFTWARE = {
    "test_exchange",
    "test_memory",
    "test_nn",
    "test_operators",
    "test_programs",
    "test_runtime",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--cases", type=int, help="for each row of the operator table; 1000 is all")
    parser.addoption("--programs", type=int, help="how many random programs run on each device")
    parser.addoption("--load-seconds", type=float, default=3, help="of the server's load test")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Runs a test that takes `device` on each one present. PyTorch takes the same names."""
    if "device" not in metafunc.fixturenames:
        return
    skipped = {"check:1"}
    if metafunc.definition.path.stem in NOT_ON_CHECK:
        skipped.add("check:0")
    devices = heddle.devices()
    if chosen := os.environ.get("HEDDLE_DEVICE"):
        devices = [heddle.Device(chosen)]
    elif metafunc.definition.path.stem not in ON_SOFTWARE:
        devices = [device for device in devices if not device.description.endswith(", software")]
    names = [device.name for device in devices if device.name not in skipped]
    metafunc.parametrize("device", names)


@pytest.fixture(params=["fused", "unfused"])
def fusion(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Runs the test with fusion on and off."""
    monkeypatch.setenv("HEDDLE_FUSION", "1" if request.param == "fused" else "0")


@pytest.fixture(scope="session")
def gpu() -> str:
    """Skips the test where there is no `cuda` device."""
    try:
        return heddle.Device("cuda").name
    except RuntimeError as error:
        pytest.skip(str(error))
