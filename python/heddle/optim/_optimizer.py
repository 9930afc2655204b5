"""What all optimizers share: PyTorch's parameter groups, on the optimizer of C++."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from heddle import _core
from heddle._core import LrSchedule, Tensor
from heddle.autograd import enable_grad
from heddle.distributed._groups import ProcessGroup, optional_group

Parameters = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]
Rule = tuple[str, dict[str, float]]


def _tensors(parameters: Any) -> list[Tensor]:
    if isinstance(parameters, set):
        raise TypeError("Optimizer: a set has no order, so its state could not be loaded again")
    given = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    tensors = [item[1] if isinstance(item, tuple) else item for item in given]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"Optimizer: a {type(tensor).__name__} is no heddle tensor")
    return tensors


def _as_fields(settings: Mapping[str, Any]) -> dict[str, float]:
    if any(isinstance(value, Tensor) for value in settings.values()):
        raise TypeError("Optimizer: a setting is a number, and would not follow a tensor")
    fields = {name: float(value) for name, value in settings.items() if name != "betas"}
    if "betas" in settings:
        fields["beta1"], fields["beta2"] = map(float, settings["betas"])
    return fields


class _Group(MutableMapping[str, Any]):
    """A setting that is assigned goes to the device at once, so a captured step follows it."""

    def __init__(self, core: _core.Optimizer, index: int, rule: str, notes: dict[str, Any]) -> None:
        self._core = core
        self._index = index
        self._rule = rule
        self._notes = notes

    def _settings(self) -> dict[str, Any]:
        settings = self._core.settings(self._index)
        if "beta1" in settings:
            settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
        return settings

    def __getitem__(self, name: str) -> Any:
        if name == "params":
            return tuple(self._core.parameters(self._index))
        return (self._settings() | self._notes)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "name":
            self._notes[name] = value
        elif name == "params":
            raise TypeError("a group's parameters cannot change; use add_param_group")
        else:
            fields = _as_fields(self._settings() | {name: value})
            self._core.set_rule(self._index, (self._rule, fields))

    def __delitem__(self, name: str) -> None:
        raise TypeError("a group's settings cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(["params", *self._settings(), *self._notes])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(self._settings() | self._notes)


class Optimizer:
    """The base of Heddle's optimizers.

    `schedule` multiplies every group's `lr` on the device, by the steps that were not skipped.
    `max_grad_norm` clips all the gradients together, within the step. With `shard_over`, each rank
    of that group keeps the state of some parameters, steps those, and sends them to the others.
    """

    def __init__(
        self,
        params: Parameters,
        rule: str,
        defaults: dict[str, Any],
        *,
        schedule: LrSchedule | None = None,
        max_grad_norm: float | None = None,
        shard_over: ProcessGroup | None = None,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool | None = None,
    ) -> None:
        """Every step is fused and can be captured, so PyTorch's last three change nothing."""
        if not isinstance(schedule, LrSchedule | None):
            raise TypeError("Optimizer: a schedule is an LrSchedule; for a function, use LambdaLR")
        self.defaults = defaults
        self._rule = rule
        given: list[Any] = _tensors(params) if isinstance(params, (Tensor, set)) else list(params)
        groups = given if given and isinstance(given[0], Mapping) else [{"params": given}]
        parsed = [self._parse(group) for group in groups]
        schedule = schedule or LrSchedule.constant()
        self._core = _core.Optimizer(parsed, schedule, max_grad_norm, optional_group(shard_over))
        # A scaler puts its own step here, so that a subclass's `step` is still called.
        self._take_step: Callable[[], None] = self._core.step
        self._groups: list[_Group] = []
        for group, (_, own) in zip(groups, parsed, strict=True):
            self._list(group, own)

    def _rule_for(self, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        return self._rule, self.defaults | settings

    def _parse(self, group: Mapping[str, Any]) -> tuple[list[Tensor], Rule]:
        given = {key: value for key, value in group.items() if key not in ("params", "name")}
        rule, settings = self._rule_for(given)
        return _tensors(group["params"]), (rule, _as_fields(settings))

    def _list(self, group: Mapping[str, Any], rule: Rule) -> None:
        notes = {key: group[key] for key in ("name", "use_muon") if key in group}
        self._groups.append(_Group(self._core, len(self._groups), rule[0], notes))

    @property
    def param_groups(self) -> tuple[MutableMapping[str, Any], ...]:
        return tuple(self._groups)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        parsed = self._parse(param_group)
        self._core.add_group(parsed)
        self._list(param_group, parsed[1])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._take_step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """What `accumulate` has taken stays."""
        if set_to_none:
            self._core.zero_grad()
            return
        for group in self._groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad.detach().zero_()

    def accumulate(self, weight: Tensor | float = 1) -> None:
        """Takes the gradients of a loss that was the mean of `weight` tokens or samples.

        The next step uses the weighted mean of all that were taken, which is summed in f32.
        """
        self._core.accumulate(weight)

    def drop_accumulated(self) -> None:
        """Forgets what `accumulate` has taken since the last step."""
        self._core.drop_accumulated()

    @property
    def schedule(self) -> LrSchedule:
        return self._core.schedule()

    @schedule.setter
    def schedule(self, schedule: LrSchedule) -> None:
        self._core.set_options(schedule, self.max_grad_norm)

    @property
    def max_grad_norm(self) -> float | None:
        return self._core.max_grad_norm()

    @max_grad_norm.setter
    def max_grad_norm(self, max_grad_norm: float | None) -> None:
        self._core.set_options(self.schedule, max_grad_norm)

    def grad_norm(self) -> Tensor:
        """That of the latest step, before clipping. It needs `max_grad_norm` or a scaler."""
        return self._core.grad_norm()

    def steps_taken(self) -> int:
        """Without those that were skipped. It waits for the device."""
        return self._core.steps_taken()

    def scheduled_lr(self, group: int = 0) -> float:
        """What the next step will use. It waits for the device."""
        return self._core.scheduled_lr(group)

    def state_dict(self) -> dict[str, Tensor]:
        return self._core.state_dict()

    def full_state_dict(self) -> dict[str, Tensor]:
        """All ranks call it, and get on "cpu" the state of all shards, for any number to load."""
        return self._core.full_state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        self._core.load_state_dict(state_dict)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._groups))})"
