"""Writing a conversation as a prompt, and reading the answer."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from heddle import _core
from heddle._core import Reply, ToolCall

__all__ = ["ChatTemplate", "Reply", "ReplyParser", "ToolCall"]

Objects = Sequence[Mapping[str, Any]]


class ChatTemplate:
    """A model's own way of writing a conversation as a prompt. `from_model` makes one."""

    def __init__(self, parsed: _core.ChatTemplate) -> None:
        self._parsed = parsed

    @classmethod
    def from_model(cls, model: str | os.PathLike[str]) -> "ChatTemplate | None":
        """Reads a hub name, a folder or a GGUF file. Gives None for a model without a template."""
        parsed = _core.ChatTemplate.from_model(model)
        return None if parsed is None else cls(parsed)

    def render(self, messages: Objects, **variables: Any) -> str:
        """Variables such as `tools` and `enable_thinking` hold what JSON can.

        `add_generation_prompt` is true unless it is given. The text has every special token that
        the model wants: encode it with `add_special_tokens=False`.
        """
        return self._parsed.render_json(json.dumps({"messages": messages, **variables}))

    def source(self, with_tools: bool = False) -> str:
        """The Jinja text. A model may have a second one for conversations with tools."""
        return self._parsed.source(with_tools)


class ReplyParser(_core.ReplyParser):
    """Tells one answer's reasoning and tool calls from its content, as its text comes.

    The template's source tells how the model writes, and the prompt whether its reasoning has been
    opened. Calls are sought only where there are tools. A malformed or unfinished one is content.
    """

    def __init__(
        self, template_source: str, prompt: str = "", tools: Objects | None = None
    ) -> None:
        super().__init__(template_source, prompt, json.dumps(tools or []))
