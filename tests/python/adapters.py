"""Adapters for tests, made and run by PEFT."""

import copy
import warnings
from pathlib import Path
from typing import Any

import peft
import torch


def save_peft(base: Any, folder: Path, seed: int = 0, **settings: Any) -> Any:
    """Saves an adapter of random matrices, and gives a copy of `base` that has it."""
    usual = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It comments on Conv1D, and on the output layer.
        model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(**(usual | settings)))
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in model.eval().requires_grad_(False).named_parameters():
            if "lora_" in name:
                parameter.normal_(0, 0.2, generator=generator)
        model.save_pretrained(folder)
    return model


def load_peft(base: Any, folder: Path) -> Any:
    """A copy of `base` with the adapter. A warning, such as of missing keys, is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return peft.PeftModel.from_pretrained(copy.deepcopy(base), folder).requires_grad_(False)


def adapted_layers(model: Any) -> list[str]:
    modules = model.base_model.model.named_modules()
    return sorted(name for name, one in modules if isinstance(one, peft.tuners.lora.LoraLayer))
