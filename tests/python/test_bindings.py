"""What Python expects of the extension: stubs, identity, the GIL and Ctrl-C."""

import ast
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
import torch

import heddle


def test_the_stubs_name_and_type_what_the_modules_have() -> None:
    def public(names: list[str]) -> set[str]:
        return {name for name in names if not name.startswith("_")}

    def definitions(stub: str) -> list[ast.stmt]:
        tree = ast.parse((Path(heddle.__file__).with_name("_core") / stub).read_text())
        return [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]

    functions = definitions("functions.pyi")
    assert public([node.name for node in functions]) == public(dir(heddle._core.functions))
    tensor = next(node for node in definitions("__init__.pyi") if node.name == "Tensor")
    methods = [node for node in tensor.body if isinstance(node, ast.FunctionDef)]
    assert public([node.name for node in methods]) == public(dir(heddle.Tensor))
    for node in functions + methods:
        assert node.returns and all(arg.annotation or arg.arg == "self" for arg in node.args.args)
        # A type that nanobind does not know is written as C++ text.
        assert "::" not in ast.unparse(node)


def test_a_tensor_is_one_object() -> None:
    x = heddle.ones(2)
    assert x.to("cpu") is x and x.contiguous() is x and x.add_(1) is x and x.detach() is not x
    module = heddle.nn.Linear(2, 2)
    state = {parameter: "seen" for parameter in module.parameters()}
    assert state[module.weight] == "seen"


def test_limits_are_pytorchs() -> None:
    for name in "float8_e4m3fn float8_e5m2 float16 bfloat16 float32 float64 complex64".split():
        mine, theirs = heddle.finfo(getattr(heddle, name)), torch.finfo(getattr(torch, name))
        for field in ("min", "max", "eps", "tiny"):
            assert getattr(mine, field) == getattr(theirs, field), (name, field)
    assert heddle.iinfo(heddle.int8).min == torch.iinfo(torch.int8).min


@pytest.fixture
def ctrl_c() -> Iterator[None]:
    """A process that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


WAITS: list[Callable[[heddle.Tensor], object]] = [
    lambda y: y[0, 0].item(),
    lambda y: y.cpu(),
    lambda y: y.device.synchronize(),
    lambda y: y.device.stream().synchronize(),
    lambda y: y.device.stream().record().wait(),
    lambda y: heddle.read_async([y[0]]).wait(),
]


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_releases_the_gil_and_ctrl_c_ends_it(
    wait: Callable[[heddle.Tensor], object],
) -> None:
    device = next((d for d in heddle.devices() if d.type in ("cuda", "webgpu")), None)
    if device is None:
        pytest.skip("every device here works on the calling thread")
    y = x = heddle.eye(384 if device.description.endswith(", software") else 8192, device=device)
    wait(x @ x)
    # However fast the device is, some amount of work outlasts the signal.
    for steps in (8, 32, 128):
        for _ in range(steps):
            y = y @ x
        end = device.stream().record()
        # Only a thread that gets the GIL during the wait can send it.
        sender = threading.Timer(0.005, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            sender.start()
            wait(y)
            sender.join()
        if not end.done():
            break
    else:
        pytest.fail("the wait went on to the end of the work")
    assert y[1, 1].item() == 1


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_backward_pass() -> None:
    y = x = heddle.ones(1, requires_grad=True)
    for _ in range(200_000):
        y = y.view(1)
    sender = threading.Timer(0.01, signal.raise_signal, [signal.SIGINT])
    y.register_hook(lambda _: sender.start())
    with pytest.raises(KeyboardInterrupt):
        y.backward()
        sender.join()
    assert x.grad is None and heddle.is_grad_enabled()
