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
    Generation,
    Grammar,
    MemoryPlan,
    Model,
    Request,
    StreamDecoder,
    Token,
    Tokenizer,
    add_lora,
    plan_memory,
)

__all__ = ["Generation", "Model", "Tokenizer", "load", "render_chat_template"]
__all__ += ["Alternative", "Engine", "EngineStats", "MemoryPlan", "Request", "Token", "plan_memory"]
__all__ += ["ChatTemplate", "Reply", "ReplyParser", "ToolCall"]
__all__ += ["Grammar", "StreamDecoder"]
__all__ += ["Example", "add_lora"]


def load(
    model: str | os.PathLike[str],
    device: Device | str | None = None,
    dtype: _core.dtype | None = None,
) -> Model:
    """Loads a folder or a hub name, as a module that maps ids [batch, tokens] to f32 logits.

    The defaults are the best device present and the checkpoint's dtype.
    """
    return _core.load_model(model, device, dtype)


def render_chat_template(source: str, /, **context: Any) -> str:
    """Renders a Jinja template as transformers does. The variables hold what JSON can."""
    return _core.render_chat_template(source, json.dumps(context))
