"""Optimizers, schedules, clipping, scaling and accumulation, against PyTorch or f64 formulas."""

import math

import pytest
import torch
from oracle import ours, theirs, values

import heddle
import heddle.nn.functional as F
from heddle import nn, optim

SHAPES = [(7, 5), (3,), (5, 7), (), (0, 4), (7, 5)]


class Reference(torch.optim.Optimizer):
    def __init__(self, params, **defaults):
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                p -= group["lr"] * self.direction(p, self.state[p], **group)


class Lamb(Reference):
    def direction(self, p, state, weight_decay, **_):
        t = state["t"] = state.get("t", 0) + 1
        m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * p.grad
        v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * p.grad**2
        u = m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-6) + weight_decay * p
        return u * (p.norm() / u.norm() if p.norm() > 0 and u.norm() > 0 else 1)


class Muon(Reference):
    def direction(self, p, state, weight_decay, nesterov=True, adjust_lr_fn=None, **_):
        m = state["m"] = 0.95 * state.get("m", 0) + p.grad
        u = p.grad + 0.95 * m if nesterov else m
        rows, columns = p.shape
        x = (u.T if rows > columns else u) / u.norm().clamp_min(1e-7)
        for _ in range(5):
            a = x @ x.T
            x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
        scale = 0.2 * max(rows, columns) ** 0.5 if adjust_lr_fn else max(1, rows / columns) ** 0.5
        return scale * (x.T if rows > columns else x) + weight_decay * p


RULES = {
    "sgd": ("SGD", {"weight_decay": 0.1}),
    "dampened": ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    "nesterov": ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.01}),
    "adam": ("Adam", {"weight_decay": 0.1, "betas": (0.0, 0.9)}),
    "adamw": ("AdamW", {"weight_decay": 0.1}),
    "amsgrad": ("AdamW", {"amsgrad": True, "betas": (0.8, 0.9)}),
    "adagrad": ("Adagrad", {"lr_decay": 0.01, "initial_accumulator_value": 2, "weight_decay": 0.1}),
    "rmsprop": ("RMSprop", {"weight_decay": 0.1}),
    "centered": ("RMSprop", {"centered": True, "momentum": 0.5, "alpha": 0.9}),
    "lamb": ("LAMB", {"weight_decay": 0.1}),
    "muon": ("Muon", {"weight_decay": 0.1}),
    "matched": ("Muon", {"weight_decay": 0, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
}


def twin_parameters(device, shapes=SHAPES, dtype="float32"):
    starts = [values(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    actual = [nn.Parameter(ours(start, device)) for start in starts]
    return actual, [start.double().clone().requires_grad_() for start in starts]


def give_gradients(actual, expected, step, scale=1.0):
    """Parameter 2 has none at every third step."""
    for place, (own, other) in enumerate(zip(actual, expected, strict=True)):
        grad = values(*own.shape, seed=100 * step + place).to(getattr(torch, own.dtype.name))
        is_absent = place == 2 and step % 3 == 0
        own.grad = None if is_absent else ours(grad * scale, own.device.name)
        other.grad = None if is_absent else grad.double()


def assert_follows(actual, expected, tolerance=1e-4):
    for own, other in zip(actual, expected, strict=True):
        own = theirs(own.detach()).double()
        torch.testing.assert_close(own, other.detach(), rtol=tolerance, atol=tolerance / 10)


def follow(rule, device, dtype, steps, shapes=SHAPES):
    name, options = RULES[rule]
    shapes = [shape for shape in shapes if name != "Muon" or (len(shape) == 2 and shape[0])]
    actual, expected = twin_parameters(device, shapes, dtype)
    oracle = {"LAMB": Lamb, "Muon": Muon}.get(name) or getattr(torch.optim, name)
    pair = [
        kind([{"params": own[:-1]}, {"params": own[-1:], "lr": 0.003}], lr=0.01, **options)
        for kind, own in ((getattr(optim, name), actual), (oracle, expected))
    ]
    for step in range(steps):
        give_gradients(actual, expected, step)
        for optimizer in pair:
            optimizer.step()
    return actual, expected, pair[0]


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_follows_its_oracle_for_100_steps(device, rule):
    assert_follows(*follow(rule, device, "float32", 10 if device.startswith("check") else 100)[:2])


@pytest.mark.parametrize("rule", ["adamw", "lamb"])
def test_f64_and_parameters_of_many_blocks(device, rule):
    shapes = [(3,), (130, 131), (8193,), *[(2,)] * 70]
    assert_follows(*follow(rule, device, "float64", 3, shapes)[:2], 1e-12)


@pytest.mark.parametrize("rule, dtype", [("adamw", "bfloat16"), ("muon", "float16")])
def test_masters_keep_what_16_bits_would_lose(device, rule, dtype):
    actual, expected, optimizer = follow(rule, device, dtype, 20)
    masters = [optimizer.state_dict()[f"{place}.master"] for place in range(len(actual))]
    assert_follows(masters, expected)
    assert all(heddle.equal(m.to(p.dtype), p) for m, p in zip(masters, actual, strict=True))


def test_a_master_follows_a_write_to_its_parameter(device):
    weight = nn.Parameter(heddle.ones(2, dtype=heddle.bfloat16, device=device))
    optimizer = optim.SGD([weight], lr=2**-12)
    for step in range(3):
        weight.grad = heddle.ones_like(weight)
        optimizer.step()
        if step == 1:
            weight.data[0] = 5
    assert optimizer.state_dict()["0.master"].tolist() == [5 - 2**-12, 1 - 3 * 2**-12]


def test_muon_leaves_the_rest_to_adamw_and_is_near_pytorchs():
    actual, expected = twin_parameters("cpu", [(16, 8), (8,)])
    groups = [
        {"params": actual[:1]},
        {"params": actual[1:], "use_muon": False, "betas": (0.8, 0.9)},
    ]
    optimizers = [
        optim.Muon(groups, lr=0.01, bf16_rounds=True),
        torch.optim.Muon(expected[:1], lr=0.01),
        torch.optim.AdamW(expected[1:], lr=0.01, betas=(0.8, 0.9), weight_decay=0.1),
    ]
    for step in range(10):
        give_gradients(actual, expected, step)
        for optimizer in optimizers:
            optimizer.step()
    assert_follows(actual[:1], expected[:1], 0.02)
    assert_follows(actual[1:], expected[1:])
    with pytest.raises(ValueError, match="is no matrix"):
        optim.Muon(actual)


def test_any_strides_and_ties(device):
    start, grad = values(4, 6, 2, 3), values(4, 6, 2, 3, seed=1)
    whole = ours(start, device)
    last = nn.Parameter(whole.contiguous(memory_format=heddle.channels_last))
    gapped = nn.Parameter(whole[:, ::2])
    last.grad, gapped.grad = ours(grad, device), ours(grad, device)[:, ::2]
    norm = nn.utils.clip_grad_norm_([last, gapped, last], 1)
    assert norm.item() == pytest.approx(math.hypot(grad.norm(), grad[:, ::2].norm()), rel=1e-5)
    optim.SGD([last, gapped, last], lr=norm.item(), momentum=0.5).step()
    assert_follows([last, gapped], [(start - grad).double(), (start - grad)[:, ::2].double()])
    assert torch.equal(theirs(whole[:, 1::2]), start[:, 1::2])


def test_thawing_converting_and_new_groups_keep_the_state(device):
    actual, expected = twin_parameters("cpu", [(3,), (4,), (5,)])
    actual[1].requires_grad_(False)
    pair = optim.Adam(actual[:2], 0.1), torch.optim.Adam(expected[:2], 0.1)
    assert "1.exp_avg" not in pair[0].state_dict()
    for step in range(1, 6):
        if step == 2:
            actual[1].requires_grad_()
        for own, optimizer in zip((actual, expected), pair, strict=True):
            if step == 3:
                optimizer.add_param_group({"params": own[2], "lr": 0.2})
            if step == 5:
                optimizer.param_groups[0]["betas"] = 0.5, 0.6
        for own in actual if step == 4 else []:
            own.data = own.data.to(device, heddle.float64)
        give_gradients(actual, expected, step)
        if step == 1:
            actual[1].grad = expected[1].grad = None
        for optimizer in pair:
            optimizer.step()
    assert_follows(actual, expected)


@pytest.mark.parametrize("most", [0.5, 100])
def test_clipping_in_the_step_and_in_place(device, most):
    (inside, expected), (outside, _) = twin_parameters(device), twin_parameters(device)
    first, second = optim.SGD(inside, 0.1, max_grad_norm=most), optim.SGD(outside, 0.1)
    give_gradients(outside, expected, 1)
    give_gradients(inside, expected, 1)
    norm = torch.nn.utils.clip_grad_norm_(expected, most).item()
    assert nn.utils.clip_grad_norm_(outside, most).item() == pytest.approx(norm, rel=1e-5)
    for optimizer in (first, second, torch.optim.SGD(expected, 0.1)):
        optimizer.step()
    assert first.grad_norm().item() == pytest.approx(norm, rel=1e-5)
    assert_follows(inside + outside, expected * 2)


def schedulers(kinds, optimizer):
    def warm():
        first = kinds.LinearLR(optimizer, 0.25, 1, 3)
        return kinds.SequentialLR(optimizer, [first, kinds.CosineAnnealingLR(optimizer, 10)], [4])

    return {
        "constant": lambda: kinds.ConstantLR(optimizer, 1),
        "step": lambda: kinds.StepLR(optimizer, 3, 0.5),
        "exponential": lambda: kinds.ExponentialLR(optimizer, 0.9),
        "linear": lambda: kinds.LinearLR(optimizer, 1, 0.2, 8),
        "cosine": lambda: kinds.CosineAnnealingLR(optimizer, 14, 0.2),
        "warm": warm,
        "milestones": lambda: kinds.MultiStepLR(optimizer, [2, 7]),
    }


Schedule = optim.LrSchedule
SCHEDULES = {
    "constant": Schedule.constant(),
    "step": Schedule.step(3, 0.5),
    "exponential": Schedule.exponential(0.9),
    "linear": Schedule.linear(8, 0.2),
    "cosine": Schedule.cosine(14, 0.1),
    "warm": Schedule.cosine(10).with_warmup(4),
    "milestones": None,
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_on_the_device_and_on_the_host(device, name):
    actual, expected = twin_parameters(device, [(), ()])
    inner = optim.SGD(actual[:1], 2.0, schedule=SCHEDULES[name])
    outer, oracle = optim.SGD(actual[1:], 2.0), torch.optim.SGD(expected, 2.0)
    mine = schedulers(optim.lr_scheduler, outer)[name]()
    other = schedulers(torch.optim.lr_scheduler, oracle)[name]()
    for _ in range(14):
        assert mine.get_last_lr() == pytest.approx(other.get_last_lr())
        assert not SCHEDULES[name] or inner.scheduled_lr() == pytest.approx(other.get_last_lr()[0])
        for own, reference in zip(actual, expected, strict=True):
            own.grad, reference.grad = heddle.ones_like(own), torch.ones_like(reference)
        for stepper in (inner, outer, oracle, mine, other):
            stepper.step()
    first = 0 if SCHEDULES[name] else 1
    assert_follows(actual[first:], expected[first:])


@pytest.mark.parametrize("unscales", [False, True])
def test_the_scaler_skips_whole_steps_as_pytorchs_does(device, unscales):
    actual, expected = twin_parameters(device)
    schedule = Schedule.exponential(0.5)
    optimizer, oracle = optim.AdamW(actual, 0.1, schedule=schedule), torch.optim.AdamW(expected)
    scaler = heddle.amp.GradScaler(device, growth_interval=3)
    scales, clean = [], 0
    for step, poison in enumerate([0, math.inf, math.nan, 0, 0, 0, 0, -math.inf, 0]):
        scales.append(scaler.get_scale() / 65536)
        give_gradients(actual, expected, step, scaler.get_scale())
        actual[5].grad[6, 4] += poison
        if unscales:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_value_(actual, 100)
        scaler.step(optimizer)
        scaler.update()
        if poison == 0:
            oracle.param_groups[0]["lr"] = 0.1 * 0.5**clean
            oracle.step()
            clean += 1
        assert_follows(actual, expected)
    assert scales == [1, 1, 0.5, 0.25, 0.25, 0.25, 0.5, 0.5, 0.25]
    assert optimizer.steps_taken() == clean


def test_the_usual_scale_doubles_after_2000_clean_steps():
    weight = nn.Parameter(heddle.ones(1, dtype=heddle.float16))
    optimizer, scaler = optim.SGD([weight], 0), heddle.amp.GradScaler("cpu")
    # Unscaled, this gradient is 0 in f16.
    scaler.scale(weight.float().sum() * 2**-30).backward()
    for _ in range(2000):
        assert scaler.get_scale() == 65536
        scaler.step(optimizer)
        scaler.update()
    assert (scaler.get_scale(), optimizer.grad_norm().item()) == (131072, 2**-30)


def test_micro_batches_of_2_and_200_tokens_equal_one_batch(device):
    x, labels = values(3, 200, 6), torch.arange(600).view(3, 200) % 5
    labels[0, 2:] = labels[2] = -100
    expected = torch.nn.Linear(6, 5).double()
    model = nn.Linear(6, 5, device=device)
    model.load_state_dict({name: ours(own, "cpu") for name, own in expected.state_dict().items()})
    optimizer = optim.SGD(model.parameters(), 1, momentum=0.9, max_grad_norm=0.1)
    oracle = torch.optim.SGD(expected.parameters(), 1, momentum=0.9)
    for _ in range(2):
        for part, own in zip(ours(x, device), ours(labels, device), strict=True):
            F.cross_entropy(model(part), own).backward()
            optimizer.accumulate((own != -100).sum())
        optimizer.step()
        oracle.zero_grad()
        torch.nn.functional.cross_entropy(
            expected(x.double()).flatten(0, 1), labels.flatten()
        ).backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 0.1)
        oracle.step()
    assert_follows(list(model.parameters()), list(expected.parameters()))


def test_16_bit_gradients_are_summed_in_f32(device):
    used, unused = (
        nn.Parameter(heddle.ones(3, dtype=heddle.bfloat16, device=device)) for _ in "ab"
    )
    optimizer = optim.SGD([used, unused], 1, weight_decay=0.5)
    for grad in [1024, 1, 1, -1024]:
        used.grad = heddle.full_like(used, grad)
        optimizer.accumulate()
    optimizer.step()
    assert (used.tolist(), unused.tolist()) == ([0] * 3, [1] * 3)
    with pytest.raises(ValueError, match="no parameter has a gradient"):
        optimizer.step()
    used.grad = heddle.full_like(used, math.nan)
    optimizer.accumulate(0)
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    assert (optimizer.steps_taken(), used.tolist()) == (1, [0] * 3)


@pytest.mark.parametrize("rule", ["adamw", "lamb", "muon"])
def test_a_captured_step_equals_an_eager_one(device, rule):
    def train(captures):
        heddle.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8, False), nn.Dropout(), nn.Linear(8, 2, False)).to(
            device
        )
        options = {"schedule": Schedule.cosine(9).with_warmup(2), "max_grad_norm": 0.5}
        optimizer = getattr(optim, RULES[rule][0])(model.parameters(), 0.1, **options)
        scaler = heddle.amp.GradScaler(device, growth_interval=2)
        x = heddle.randn(2, 5, 4, device=device)

        def step():
            for part in x:
                scaler.scale(model(part).square().mean()).backward()
                optimizer.accumulate(5)
            scaler.step(optimizer)
            scaler.update()

        step()
        stream = heddle.Device(device).stream()
        # Any wait for the device would fail in a capture.
        graph = heddle.Graph.capture(stream, step) if captures else None
        for number in range(6):
            optimizer.param_groups[0]["lr"] = 0.1 + number / 50
            x[1, 0, 0] = math.inf if number == 3 else 1
            graph.launch(stream) if graph else step()
        assert optimizer.steps_taken() == 6
        return [theirs(x) for x in (model.state_dict() | scaler.state_dict()).values()]

    torch.testing.assert_close(train(True), train(False))


def test_a_step_is_a_few_launches(device):
    def launches(count):
        actual, expected = twin_parameters(device, [(5,)] * count)
        optimizer = optim.AdamW(actual, max_grad_norm=1, schedule=Schedule.cosine(5))
        give_gradients(actual, expected, 1)
        heddle.Device(device).synchronize()
        before = heddle.Device(device).kernel_stats().launches
        optimizer.step()
        heddle.Device(device).synchronize()
        return heddle.Device(device).kernel_stats().launches - before

    assert launches(2) <= 8 and launches(48) <= 14


def test_the_tape_sees_a_step():
    weight = nn.Parameter(heddle.ones(2))
    loss = (weight * weight).sum()
    weight.grad = heddle.ones(2)
    optim.SGD([weight]).step()
    with pytest.raises(RuntimeError, match="overwritten in place"):
        loss.backward()


def test_misuse_is_refused():
    weight, other = nn.Parameter(heddle.ones(2)), nn.Parameter(heddle.ones(3))
    for make, message in [
        (lambda: optim.SGD([]), "no parameters"),
        (lambda: optim.SGD([weight * 2]), "no leaf"),
        (lambda: optim.SGD([weight], -1), "lr is -1"),
        (lambda: optim.SGD([weight], nesterov=True), "needs momentum"),
        (lambda: optim.Adam([weight], betas=(0.9, 1)), "beta2 is 1"),
        (lambda: optim.Adam([{"params": [weight], "weight_deacy": 1}]), "no setting weight_deacy"),
        (lambda: optim.SGD([{"params": [weight]}, {"params": [weight]}]), "in both group 0"),
        (lambda: optim.SGD([weight]).step(), "no parameter has a gradient"),
        (lambda: optim.SGD([weight]).accumulate(-1), "the weight is -1"),
        (lambda: nn.utils.clip_grad_norm_([weight], 1), "no parameter has a gradient"),
        (
            lambda: optim.Adam([weight]).load_state_dict(optim.AdamW([weight]).state_dict()),
            "missing",
        ),
        (lambda: optim.Adam([weight]).load_state_dict(optim.Adam([other]).state_dict()), "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    optimizer = optim.SGD([weight])
    weight.sum().backward()
    optimizer.accumulate()
    weight.sum().backward()
    with pytest.raises(ValueError, match="has not been accumulated"):
        optimizer.step()
    with pytest.raises(ValueError, match="not possible during a graph capture"):
        heddle.Graph.capture(weight.device.stream(), lambda: optimizer.param_groups[0].update(lr=1))


def test_a_scalers_misuse_and_a_bad_weight_are_refused():
    weight = nn.Parameter(heddle.ones(2))
    optimizer, scaler = optim.SGD([weight]), heddle.amp.GradScaler("cpu")
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    with pytest.raises(ValueError, match="call update"):
        scaler.step(optimizer)
    scaler.update()
    scaler.unscale_(optimizer)
    with pytest.raises(ValueError, match="would unscale twice"):
        scaler.state_dict()
    optimizer.accumulate(heddle.tensor(-1))
    with pytest.raises(RuntimeError, match="the weight is -1"):
        weight.device.synchronize()
    with pytest.raises(ValueError, match="unscaled gradients have been accumulated"):
        scaler.step(optimizer)


@pytest.mark.parametrize("change", ["momentum", "schedule", "data", "group"])
def test_a_graph_that_is_out_of_date_refuses_to_replay(change):
    weight = nn.Parameter(heddle.ones(2))
    optimizer, stream = optim.SGD([weight], 1), weight.device.stream()
    weight.grad = heddle.ones(2)
    graph = heddle.Graph.capture(stream, optimizer.step)
    own, weight.data = weight.data, heddle.zeros(2)
    weight.data = own
    graph.launch(stream)
    assert weight.tolist() == [0, 0]
    {
        "momentum": lambda: optimizer.param_groups[0].update(momentum=0.9),
        "schedule": lambda: setattr(optimizer, "schedule", Schedule.cosine(3)),
        "data": lambda: setattr(weight, "data", weight.data.clamp(0, 1)),
        "group": lambda: optimizer.add_param_group({"params": nn.Parameter(heddle.ones(1))}),
    }[change]()
    with pytest.raises(RuntimeError, match="capture it again"):
        graph.launch(stream)


def test_a_later_scheduler_starts_from_the_present_rate():
    optimizer = optim.SGD([nn.Parameter(heddle.ones(1))], 1)
    optim.lr_scheduler.ExponentialLR(optimizer, 0.5).step()
    later = optim.lr_scheduler.CosineAnnealingLR(optimizer, 2)
    state = later.state_dict()
    other = optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
    other.load_state_dict(state)
    other.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.25)


@pytest.mark.parametrize("is_tied_late", [False, True])
def test_parameters_on_the_same_elements_step_in_turn(device, is_tied_late):
    a = nn.Parameter(heddle.zeros(4, device=device))
    b = nn.Parameter(a.clone().detach() if is_tied_late else a)
    optimizer = optim.SGD([a, b], 1)
    b.data = a.data
    (a.sum() + 10 * b.sum()).backward()
    optimizer.step()
    assert a.tolist() == [-11] * 4


def test_a_window_can_be_dropped(device):
    a, b = (nn.Parameter(heddle.zeros(2, device=device)) for _ in range(2))
    optimizer = optim.SGD([a, b], 1, weight_decay=1)
    ((a + b).sum() * math.nan).backward()
    optimizer.accumulate(5)
    optimizer.drop_accumulated()
    b.data.fill_(1)
    a.sum().backward()
    optimizer.accumulate(2)
    optimizer.step()
    assert (a.tolist(), b.tolist()) == ([-1, -1], [1, 1])


def test_a_scale_cannot_change_within_a_window():
    a, b = (nn.Parameter(heddle.zeros(1)) for _ in range(2))
    often, seldom = optim.SGD([a], 1), optim.SGD([b], 1)
    scaler = heddle.amp.GradScaler("cpu", growth_interval=1)
    for _ in range(2):
        scaler.scale((a + b).sum()).backward()
        seldom.accumulate()
        scaler.step(often)
        scaler.update()
    with pytest.raises(ValueError, match="a scaler of its own"):
        scaler.step(seldom)


def test_a_users_scheduler_resumes_at_its_rate():
    class Shrinking(optim.lr_scheduler.LRScheduler):
        def __init__(self, optimizer, factor):
            self._by, self._notes = factor, [print]
            super().__init__(optimizer)

        def get_lr(self):
            factor = self._by if self.last_epoch else 1
            return [group["lr"] * factor for group in self.optimizer.param_groups]

    optimizer = optim.SGD([nn.Parameter(heddle.zeros(1))], 1)
    first = Shrinking(optimizer, 0.5)
    first.step()
    resumed = Shrinking(optimizer, 0.9)
    resumed.load_state_dict(first.state_dict())
    assert resumed.get_last_lr() == [0.5]
    resumed.step()
    assert optimizer.param_groups[0]["lr"] == 0.25
    with pytest.raises(ValueError, match="step it between replays"):
        heddle.Graph.capture(heddle.Device("cpu").stream(), resumed.step)


def test_a_scheduler_saves_one_that_it_wraps():
    class Wrapper(optim.lr_scheduler.LRScheduler):
        def __init__(self, optimizer):
            self._inner = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            super().__init__(optimizer)

        def get_lr(self):
            self._inner.last_epoch += self.last_epoch > 0
            return self._inner.get_lr()

    first, resumed = (Wrapper(optim.SGD([nn.Parameter(heddle.zeros(1))], 1)) for _ in range(2))
    first.step()
    resumed.load_state_dict(first.state_dict())
    resumed.step()
    assert resumed.get_last_lr() == [0.25]


def test_groups_and_schedules_describe_themselves():
    matrix, vector = nn.Parameter(heddle.zeros(2, 2)), nn.Parameter(heddle.zeros(2))
    groups = [{"params": [matrix]}, {"params": [vector], "use_muon": False}]
    muon = optim.Muon(groups, adjust_lr_fn="match_rms_adamw")
    assert repr(optim.Muon([dict(group) for group in muon.param_groups])) == repr(muon)
    schedule = optim.LrSchedule.cosine(70, 0.1).with_warmup(10)
    assert repr(schedule) == "LrSchedule.cosine(70, 0.1).with_warmup(10)"
    with pytest.raises(TypeError, match="for a function, use LambdaLR"):
        optim.SGD([vector], 1, schedule=lambda steps: 1)
