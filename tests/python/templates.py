"""Chat templates for tests: each family's real one where it is to be had, and a small likeness."""

import os
from pathlib import Path

import pytest

REAL = Path(os.environ.get("HEDDLE_CONFORMANCE_DIR", "../shared/conformance")) / "chat_templates"
REAL_FILES = {
    "qwen2.5": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3.5": "Qwen3.5-4B",
    "llama3.1": "meta-llama-Llama-3.1-8B-Instruct",
    "mistral-nemo": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral-small": "Mistral-Small-3.2-24B-Instruct-2506",
}


def small(calls: str, opening: str = "", thinks: bool = False, note: str = "") -> str:
    """`calls` writes a message's `m.tool_calls`, and `opening` ends a prompt."""
    thought = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n"
    return (
        "{{ bos_token }}{% if tools %}"
        + note
        + "{{ tools | tojson }}{% endif %}{% for m in messages %}[{{ m.role }}]"
        + (thought + "{% endif %}" if thinks else "")
        + "{{ m.content }}{% if m.tool_calls %}"
        + calls
        + "{% endif %}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}[assistant]"
        + opening
        + "{% endif %}"
    )


def each_call(text: str) -> str:
    return "{% for c in m.tool_calls %}" + text + "{% endfor %}"


HERMES = each_call("<tool_call>\n{{ c.function | tojson }}\n</tool_call>")
XML = each_call(
    "<tool_call>\n<function={{ c.function.name }}>\n"
    "{% for key, value in c.function.arguments.items() %}<parameter={{ key }}>\n"
    "{{ value if value is string else value | tojson }}\n</parameter>\n{% endfor %}"
    "</function>\n</tool_call>"
)
LLAMA = '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }} }'
MISTRAL = "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
SMALL = {
    "hermes": small(HERMES),
    "thinking": small(HERMES, thinks=True),
    "xml": small(
        XML,
        "<think>\n{% if enable_thinking is false %}\n</think>\n\n{% endif %}",
        thinks=True,
    ),
    "llama": small(each_call(LLAMA), note="ipython "),
    "array": small("[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | list | tojson }}"),
    "named": small(each_call(MISTRAL)),
}
FAMILIES = [*SMALL, *REAL_FILES]


def template(family: str) -> str:
    """Skips the test where a real one is absent."""
    if family in SMALL:
        return SMALL[family]
    path = REAL / f"{REAL_FILES[family]}.jinja"
    if not path.exists():
        pytest.skip("no conformance data")
    return path.read_text(encoding="utf-8")
