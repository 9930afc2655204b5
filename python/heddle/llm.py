"""Language models, tokenizers and chat templates."""

import json
import os
from typing import Any

from heddle import _core
from heddle._chat import ChatTemplate, Reply, ReplyParser, ToolCall
from heddle._core import (
    Alternative,
    Device,
    Engine,
    EngineStats,
    Example,
    FinetuneResult,
    FinetuneStep,
    Generation,
    Grammar,
    Losses,
    MemoryPlan,
    Model,
    Request,
    StreamDecoder,
    Token,
    Tokenizer,
    add_lora,
    finetune,
    load_adapter,
    make_hybrid,
    plan_memory,
    read_examples,
    remove_adapter,
    save_adapter,
)

__all__ = ["Generation", "Model", "Tokenizer", "load", "render_chat_template", "save"]
__all__ += ["Alternative", "Engine", "EngineStats", "MemoryPlan", "Request", "Token", "plan_memory"]
__all__ += ["ChatTemplate", "Reply", "ReplyParser", "ToolCall"]
__all__ += ["Losses", "make_hybrid"]
__all__ += ["Grammar", "StreamDecoder"]
__all__ += ["add_lora", "load_adapter", "remove_adapter", "save_adapter"]
__all__ += ["Example", "FinetuneResult", "FinetuneStep", "finetune", "read_examples"]


def load(
    model: str | os.PathLike[str],
    device: Device | str | None = None,
    dtype: _core.dtype | None = None,
    quantize: str | None = None,
) -> Model:
    """Loads a folder or a hub name, as a module that maps ids [batch, tokens] to f32 logits.

    The defaults are the best device present and the checkpoint's dtype. With `quantize="nf4"`, the
    linear layers are rounded to four bits as they are read.
    """
    return _core.load_model(model, device, dtype, quantize)


def save(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    dtype: _core.dtype | None = None,
    shard_bytes: int = 5_000_000_000,
) -> None:
    """Writes a folder that `load` and transformers read, with the tokenizer and chat template.

    Quantised weights are decoded, and adapters merged. Other files in the folder are left alone.
    """
    _core.save_model(model, folder, dtype, shard_bytes)


def render_chat_template(source: str, /, **context: Any) -> str:
    """Renders a Jinja template as transformers does. The variables hold what JSON can."""
    return _core.render_chat_template(source, json.dumps(context))
