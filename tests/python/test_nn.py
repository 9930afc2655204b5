"""Modules, against PyTorch's."""

from typing import Any

import pytest
import torch

import heddle


def network(nn: Any, **place: str) -> Any:
    """One definition, for `torch.nn` and `heddle.nn`."""

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.table = nn.Embedding(11, 8, **place)
            self.layers = nn.ModuleList(nn.Linear(8, 8, bias, **place) for bias in (True, False))
            self.again = self.layers[0]
            self.norm = nn.RMSNorm(8, eps=1e-5, **place)

        def forward(self, ids: Any) -> Any:
            x = self.table(ids)
            for layer in self.layers:
                x = layer(x)
            return self.norm(self.again(x))

    return Network()


def test_a_users_module_takes_pytorchs_state(device: str) -> None:
    torch.manual_seed(0)
    theirs, ours = network(torch.nn).requires_grad_(False), network(heddle.nn, device=device)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    assert dict(ours.named_children())["layers"] is ours.layers
    assert ours.layers[1].bias is None

    state = {name: heddle.from_numpy(value.numpy()) for name, value in theirs.state_dict().items()}
    ours.load_state_dict(state)
    ids = torch.tensor([[1, 10, 3], [0, 4, 4]])
    result = ours(heddle.from_numpy(ids.numpy())).to("cpu").numpy()
    torch.testing.assert_close(torch.from_numpy(result), theirs(ids))


def test_registered_tensors_are_attributes_that_stay() -> None:
    module = heddle.nn.Module()
    module.register_parameter("scale", heddle.ones(2))
    module.register_buffer("steps", heddle.zeros(1), persistent=False)
    module.note = None
    assert list(module.state_dict()) == ["scale"]
    assert module.steps.shape == (1,)
    with pytest.raises(AttributeError, match="cannot be replaced"):
        module.scale = heddle.zeros(2)
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        _ = module.absent
    with pytest.raises(ValueError, match="'scale' is missing"):
        module.load_state_dict({})
    report = module.load_state_dict({"other": heddle.ones(1)}, strict=False)
    assert (report.missing_keys, report.unexpected_keys) == (["scale"], ["other"])


def test_a_subclass_must_initialise_its_base() -> None:
    class Forgetful(heddle.nn.Module):
        def __init__(self) -> None:
            self.layer = heddle.nn.Linear(1, 1)

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()
