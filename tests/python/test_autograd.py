"""The tape. test_operators.py has each operator's gradient, and test_programs.py their mixes."""

import gc
import threading
import weakref
from typing import Any

import pytest
import torch
from oracle import assert_same, ours, theirs, values

import heddle
from heddle.nn import functional


def leaf(*shape: int, device: str = "check", seed: int = 0) -> heddle.Tensor:
    return ours(values(*shape, seed=seed), device).requires_grad_()


def agrees(scenario: Any) -> Any:
    """Makes a test of a function that takes a framework and two leaves, and gives some results."""

    def test() -> None:
        expected = scenario(torch, *(values(3, 4, seed=seed).requires_grad_() for seed in (1, 2)))
        actual = scenario(heddle, leaf(3, 4, seed=1), leaf(3, 4, seed=2))
        for index, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
            if isinstance(wanted, torch.Tensor):
                assert_same(found.detach(), wanted.detach(), index)
            else:
                assert found == wanted, index

    return test


@agrees
def test_gradients_accumulate_in_place(f: Any, x: Any, y: Any) -> list[Any]:
    (x + y).backward(given := f.ones_like(x))
    first = x.grad
    (x * y).sum().backward()
    (y * 2).sum().backward(inputs=y)
    return [x.grad is first, x.grad, y.grad, given]


@agrees
def test_a_gradient_has_its_leafs_layout(f: Any, x: Any, y: Any) -> list[Any]:
    z = x.detach().t().requires_grad_()
    (z * y.reshape(4, 3)).sum().backward()
    kept, z.grad = z.grad, None
    return [kept, kept.stride(), y.grad.stride(), z.grad, z.is_leaf, (z + 1).is_leaf]


@agrees
def test_modes_nest(f: Any, x: Any, y: Any) -> list[Any]:
    @f.no_grad()
    def items() -> Any:
        yield (x * 2).requires_grad

    seen = [(item, (x * 2).requires_grad) for item in items()]
    with f.no_grad():
        x += y
        with f.enable_grad():
            seen.append((x * 2).requires_grad)
        with f.set_grad_enabled(True):
            seen.append(f.is_grad_enabled())
        seen.append((x * 2).requires_grad)
    (x * x.detach()).sum().backward()
    return [*seen, f.no_grad(lambda: x * 2)().requires_grad, f.is_grad_enabled(), x.grad, y.grad]


@agrees
def test_grad_leaves_the_leaves_alone(f: Any, x: Any, y: Any) -> list[Any]:
    middle = x.exp()
    outputs = [(middle * middle).sum(), middle]
    found = f.autograd.grad(outputs, [middle, x, y], [None, y.detach()], allow_unused=True)
    return [*found, x.grad]


@agrees
def test_hooks_see_whole_gradients_in_turn(f: Any, x: Any, y: Any) -> list[Any]:
    seen = []
    middle = x * y
    middle.retain_grad()
    middle.register_hook(lambda grad: grad + 1)
    middle.register_hook(lambda grad: seen.append(grad.clone()))
    middle.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: grad * 2)
    (middle.sin() + middle + x).sum().backward()
    return [*seen, middle.grad, x.grad]


@agrees
def test_a_retained_gradient_follows_a_write(f: Any, x: Any, y: Any) -> list[Any]:
    middle = x * 1
    middle.retain_grad()
    middle.mul_(3)
    (middle * y).sum().backward()
    return [middle.grad, x.grad]


@agrees
def test_a_write_gives_earlier_views_gradients(f: Any, x: Any, y: Any) -> list[Any]:
    buffer = f.zeros_like(x)
    column = buffer[:, 1].expand(2, 3)
    before = column.requires_grad
    buffer[1:] = (x * y)[:2]
    buffer.t()[1].mul_(y[:, 0])
    (column * column).sum().backward()
    return [before, column.requires_grad, x.grad, y.grad]


@agrees
def test_a_write_through_a_complex_view(f: Any, x: Any, y: Any) -> list[Any]:
    z = f.complex(x, y)
    z.imag[1].mul_(x[0])
    pairs = (x * 1).view(3, 2, 2)
    f.view_as_complex(pairs)[0].mul_(z[1, :2])
    (z.abs().sum() + pairs.square().sum()).backward()
    return [x.grad, y.grad]


@agrees
def test_third_derivatives(f: Any, x: Any, y: Any) -> list[Any]:
    results = [(x * y).tanh().softmax(1)[:, 0]]
    for _ in range(3):
        results += f.autograd.grad(results[-1].square().sum(), x, create_graph=True)
    return results


@agrees
def test_a_function_with_several_outputs(f: Any, x: Any, y: Any) -> list[Any]:
    needs = []

    class Scale(f.autograd.Function):
        @staticmethod
        def forward(ctx: Any, a: Any, factor: float, b: Any) -> Any:
            grown, mask = (a * factor).exp(), a.sign()
            ctx.save_for_backward(grown, None, b)
            ctx.mark_non_differentiable(mask)
            ctx.factor = factor
            return grown, "text", mask, a + b

        @staticmethod
        def backward(ctx: Any, grad: Any, _text: None, _mask: Any, unused: Any) -> Any:
            grown, nothing, _ = ctx.saved_tensors
            needs.append((ctx.needs_input_grad, nothing))
            return grad * grown * ctx.factor + unused, None, None

    grown, text, mask, _ = Scale.apply(x, 0.5, y.detach())
    (slope,) = f.autograd.grad(grown.sum(), x, create_graph=True)
    slope.sum().backward()
    return [text, mask.requires_grad, needs, slope, x.grad]


@agrees
def test_a_function_that_writes_a_view_or_gives_its_input(f: Any, x: Any, y: Any) -> list[Any]:
    class Double(f.autograd.Function):
        @staticmethod
        def forward(a: Any) -> Any:
            return a.mul_(2)

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
            ctx.mark_dirty(*inputs)

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            return grad * 2

    class Reverse(f.autograd.Function):
        forward = staticmethod(lambda ctx, a: a)
        backward = staticmethod(lambda ctx, grad: -grad)

    product = x * y
    row = product[0]
    same = Double.apply(row) is row
    (product + Reverse.apply(y)).sum().backward()
    return [same, x.grad, y.grad, y.is_leaf]


@agrees
def test_a_leaf_is_frozen_and_thawed(f: Any, x: Any, y: Any) -> list[Any]:
    x.register_hook(lambda grad: grad * 2)
    earlier = x * y
    x.requires_grad_(False).requires_grad_(True)
    y.requires_grad_(False)
    (earlier + x).sum().backward()
    return [x.grad, y.grad]


@agrees
def test_a_hook_sees_what_has_arrived_before_it(f: Any, x: Any, y: Any) -> list[Any]:
    seen, middle = [], x * 2
    middle.retain_grad()
    middle.register_hook(lambda _: seen.append(y.grad is None))
    (middle * y).sum().backward(retain_graph=True)
    f.autograd.grad(middle.sum(), x)
    return [*seen, middle.grad]


@agrees
def test_a_flat_gradient_has_a_derivative(f: Any, x: Any, y: Any) -> list[Any]:
    (slope,) = f.autograd.grad(x.relu().sum(), x, create_graph=True)
    return [*f.autograd.grad(slope.sum(), x)]


@agrees
def test_a_function_that_keeps_and_repeats_its_output(f: Any, x: Any, y: Any) -> list[Any]:
    class Exp(f.autograd.Function):
        @staticmethod
        def forward(ctx: Any, a: Any, unused: int = 0) -> Any:
            ctx.set_materialize_grads(False)
            ctx.y = a.exp()
            return ctx.y, ctx.y, a + 1

        @staticmethod
        def backward(ctx: Any, *grads: Any) -> Any:
            assert grads[2] is None
            return sum(grad for grad in grads if grad is not None) * ctx.y, None

    first, second, _ = Exp.apply(x)
    (slope,) = f.autograd.grad((first * x + second).sum(), x, create_graph=True)
    return [first is second, slope, *f.autograd.grad(slope.sum(), x)]


def test_what_the_tape_cannot_follow_through_a_function_is_an_error() -> None:
    class Parts(heddle.autograd.Function):
        @staticmethod
        def forward(ctx: Any, a: heddle.Tensor) -> Any:
            ctx.save_for_backward(a)
            return (whole := a * a), whole[:1]

        @staticmethod
        @heddle.autograd.once_differentiable
        def backward(ctx: Any, grad: heddle.Tensor, _: heddle.Tensor) -> heddle.Tensor:
            return 2 * grad * ctx.saved_tensors[0]

    x = leaf(3)
    whole, _part = Parts.apply(x)
    with pytest.raises(RuntimeError, match="custom function"):
        whole.mul_(2)
    (slope,) = heddle.autograd.grad(whole.sum(), x, create_graph=True)
    assert_same(slope.detach(), 2 * values(3))
    with pytest.raises(NotImplementedError, match="once_differentiable"):
        (slope + x).sum().backward()


def test_a_replay_is_a_write(device: str) -> None:
    x, stream = leaf(2, device=device), heddle.Device(device).stream()
    step = heddle.Graph.capture(stream, lambda: x.detach().add_(1))
    loss = (x * x).sum()
    step.launch(stream)
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


@pytest.mark.usefixtures("fusion")
def test_an_overwritten_saved_value_is_an_error(device: str) -> None:
    x = leaf(4, device=device)
    for name, saves in [("exp", lambda y: y.exp_()), ("sin", lambda y: (y.sin(), y))]:
        result = saves(x * 1)
        loss, written = result if isinstance(result, tuple) else (result * 1, result)
        written[1:].zero_()
        del written, result
        with pytest.raises(RuntimeError, match=f"that {name} saved has been overwritten"):
            loss.sum().backward()


def test_an_unsaved_input_may_change_though_its_result_is_recomputed(device: str) -> None:
    for change in (lambda t: t.zero_(), lambda t: t.data_ptr() is not None and t.add_(5)):
        x, shift = leaf(5, device=device), ours(values(5, seed=1), device)
        loss = (x + shift).sin().sum()
        change(shift)
        loss.backward()
        assert_same(x.grad, (values(5) + values(5, seed=1)).cos())


def test_a_write_may_use_a_mask_made_from_its_own_tensor() -> None:
    x = leaf(5)
    y = x * 1
    y.tolist()
    y.masked_fill_(y > 0, -1).sum().backward()
    assert_same(x.grad, (values(5) <= 0).float())


def test_a_forward_pass_stores_only_its_result(device: str) -> None:
    x, bias = leaf(64, 256, device=device), leaf(256, device=device)
    place = heddle.Device(device)

    def cost(work: Any) -> tuple[Any, int, int]:
        place.synchronize()
        before = place.kernel_stats().launches, place.memory_stats().allocated_bytes
        result = work()
        place.synchronize()
        after = place.kernel_stats().launches, place.memory_stats().allocated_bytes
        return result, after[0] - before[0], after[1] - before[1]

    def gelu() -> heddle.Tensor:
        z = x + bias
        return 0.5 * z * (1 + (0.7978845608 * (z + 0.044715 * z**3)).tanh())

    y, launches, grown = cost(gelu)
    assert (launches, grown) == (1, 4 * x.numel())
    (grad,), launches, grown = cost(lambda: heddle.autograd.grad(y, x, x.detach()))
    assert (launches, grown) == (1, 4 * x.numel())
    given = values(64, 256).requires_grad_()
    torch.nn.functional.gelu(given + values(256), approximate="tanh").backward(given.detach())
    assert_same(grad, given.grad)


def test_a_result_that_is_stored_anyway_keeps_no_input_alive() -> None:
    place, bias = heddle.Device("check"), leaf(256)
    x = heddle.ones(16, 256, device=place)
    place.synchronize()
    before = place.memory_stats().allocated_bytes
    y = (x + bias).relu()
    del x
    place.synchronize()
    assert place.memory_stats().allocated_bytes == before and y.requires_grad


def test_a_fast_path_gives_a_gradient_or_an_error(device: str) -> None:
    x, weight = leaf(2, 3, 8, device=device), leaf(8, 8, device=device, seed=1)
    positions = heddle.tensor([1, 2], dtype=heddle.int32, device=device)
    frequencies = leaf(4, device=device)
    angles = functional.rotary_angles(positions, frequencies)
    paths = [
        lambda x, w: functional.rms_norm(x, [8], w[0]),
        lambda x, w: functional.rotate(x, angles.detach()),
        lambda x, w: functional.fused_linear(x, w, norm_weight=w[1], bias=w[2], swiglu=True),
    ]
    step = ours(values(2, 3, 8, seed=2), device)
    for path in paths:
        (grad,) = heddle.autograd.grad(path(x, weight).sum(), x)
        with heddle.no_grad():
            assert_same(path(x, weight), theirs(heddle.enable_grad()(path)(x, weight).detach()))
            rise = (path(x + 0.01 * step, weight) - path(x - 0.01 * step, weight)).sum() / 0.02
        assert float((grad * step).sum()) == pytest.approx(float(rise), rel=0.01)
    with pytest.raises(NotImplementedError, match="rotary_angles has no derivative"):
        angles.sum().backward()


def test_a_gradient_goes_back_to_its_device_and_dtype(device: str) -> None:
    x = leaf(3, device="cpu")
    (x.to(device, heddle.float16) * 2).sum().backward()
    assert x.grad.device == x.device
    assert_same(x.grad, torch.full((3,), 2.0))


def test_a_chain_of_100_000_operations() -> None:
    found = []

    def work() -> None:
        y = x = heddle.ones(1, dtype=heddle.float64, requires_grad=True)
        for _ in range(50_000):
            y = (y * 1.00001).add_(1)
        found.append(heddle.autograd.grad(y, x, retain_graph=True)[0].item())

    usual = threading.stack_size(1 << 20)
    thread = threading.Thread(target=work)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert found == [pytest.approx(1.00001**50_000)]


def test_the_tape_frees_what_it_holds() -> None:
    class Note:
        pass

    class Keep(heddle.autograd.Function):
        @staticmethod
        def forward(ctx: Any, a: heddle.Tensor, note: Note) -> heddle.Tensor:
            ctx.note, result = note, a.exp()
            ctx.save_for_backward(result)
            return result

        backward = staticmethod(lambda ctx, grad: (grad * ctx.saved_tensors[0], None))

    place = heddle.Device("check")
    place.synchronize()
    gc.collect()
    before = place.memory_stats().allocated_bytes
    x, note = leaf(100), Note()
    watched = weakref.ref(note)
    y = Keep.apply(x, note)
    y.sum().backward(create_graph=True)
    place.synchronize()
    del x, y, note
    assert watched() is None and place.memory_stats().allocated_bytes == before


def fails_in_backward(backward: Any) -> Any:
    methods = {"forward": staticmethod(lambda ctx, a, k: a * k), "backward": staticmethod(backward)}
    return lambda x: type("Own", (heddle.autograd.Function,), methods).apply(x, 2).sum().backward()


def hooked(hook: Any) -> Any:
    return lambda x: (x.register_hook(hook), x.sum().backward())


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (RuntimeError, "leaf", lambda x: x.add_(1)),
        (RuntimeError, "leaf", lambda x: x[0].zero_()),
        (
            RuntimeError,
            "grad mode off",
            lambda x: [heddle.no_grad(y.t)().add_(x[0]) for y in [x * 1]],
        ),
        (RuntimeError, "one real number", lambda x: (x * 2).backward()),
        (ValueError, "its gradient is", lambda x: (x * 2).backward(x[0])),
        (RuntimeError, "does not require", lambda x: x.detach().sum().backward()),
        (RuntimeError, "retain_graph", lambda x: [y.backward() for y in [(x * 2).sum()] * 2]),
        (RuntimeError, "allow_unused", lambda x: heddle.autograd.grad(x.sum(), leaf(1))),
        (RuntimeError, "no leaf", lambda x: (x * 2).requires_grad_(False)),
        (RuntimeError, "floating", lambda x: x.long().requires_grad_()),
        (ValueError, "must be", lambda x: setattr(x, "grad", x[0].detach())),
        (RuntimeError, "detach", lambda x: x.cpu().numpy()),
        (BufferError, "detach", lambda x: torch.from_dlpack(x.cpu())),
        (RuntimeError, "a hook gave", hooked(lambda grad: grad[0])),
        (TypeError, "a tensor or None", hooked(lambda grad: 1)),
        (ZeroDivisionError, "zero", hooked(lambda grad: 1 / 0)),
        (RuntimeError, "Own gave 1 gradients", fails_in_backward(lambda ctx, grad: grad)),
        (RuntimeError, "is no tensor", fails_in_backward(lambda ctx, grad: (None, grad))),
        (
            RuntimeError,
            "Own gave a gradient",
            fails_in_backward(lambda ctx, grad: (grad[0, :1], None)),
        ),
    ],
)
def test_errors(error: type[Exception], text: str, call: Any) -> None:
    with pytest.raises(error, match=text):
        call(leaf(2, 2))
    assert heddle.is_grad_enabled()
