"""Seeded random templates, against transformers' Jinja."""

import random
from collections import Counter

import pytest
from jinja2 import TemplateAssertionError
from pipelines import SCALE
from transformers.utils.chat_template_utils import _compile_jinja_template

from heddle.llm import render_chat_template

# Python warns of some of the code that Jinja makes from them.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")

CONTEXT = {
    "messages": [
        {"role": "system", "content": " Be <b>brief</b>.\n\nPlease "},
        {"role": "user", "content": "héllo, 'wörld' \"🧵\"", "name": None},
        {"role": "assistant", "content": "", "calls": [{"f": {"x": 1.5, "y": [True, None]}}]},
    ],
    "s": "a,B, c",
    "n": 3,
    "d": {"z": 1, "a": "two", "m": [3, -4e-7]},
}
# A letter after $ stands for an expression of that kind, or $B for a block.
RULES = {
    "S": (
        ["s", "'a'", "''", '"x\\n y"', "' A b '", "m.role", "m['content']", "messages[1].content"],
        """($S ~ $A); ($S + $S); $S|trim; $S|upper; $S|lower; $S|capitalize; ($S)[$N:$N];
        ($S)[::-1]; ($S).strip($S); ($S).lstrip(); ($S).rstrip($S); ($S).replace($S, $S);
        $S|replace($S, $S, $N); $L|join($S); $A|tojson; $A|tojson(indent=2); $A|string; $S|e;
        $A|tojson(sort_keys=true, ensure_ascii=true); $S|indent($N, $T); ($S * $N); $S|safe;
        ($S).join($L|map('string')); $A|default($S, $T); ($S if $T else $S); f($A)""",
    ),
    "N": (
        ["0", "1", "2", "(-1)", "n", "ns.v"],
        """($N + $N); ($N - $N); ($N * $N); ($N // $N); ($N % $N); $L|length; $S|length;
        ($S).find($S); $N|abs; ($N / 2)|int""",
    ),
    "T": (
        ["true", "false", "none", "x is defined"],
        """($A == $A); ($N < $N <= $N); ($S > $S); ($S in $S); ($A not in $L); (not $A);
        ($A and $A); ($A or $A); ($A is string); ($A is mapping); ($A is iterable); ($A is none);
        ($A is number); ($A is sequence); ($N is odd); ($S).startswith($S); ($S in $D);
        ($S).endswith(($S, $S)); ($A is boolean); ($A is not undefined)""",
    ),
    "L": (
        ["[]", "messages", "d.m", "[2, 1, 2]"],
        """[$A, $A]; ($A, $A); ($L + $L); ($L)[$N:]; ($S).split(); ($S).split($S, $N); $S|list;
        range($N)|list; $L|sort; $L|reverse|list; $L|unique|list; $L|select|list; $D|dictsort;
        $L|map(attribute='role')|list; $L|selectattr('role', 'equalto', $S)|list; $D|items|list;
        $L|rejectattr('name', 'defined')|list; ($D).keys()|list; ($D).values()|list""",
    ),
    "D": (["d", "m", "{}"], "{'k': $A, $S: $A}; dict(a=$A)"),
    "A": (
        ["x", "1.5", "1e20", "none"],
        """$S; $S; $N; $T; $L; $D; ($L)[$N]; $L|first; $L|last; $L|max; $L|min; ($D)[$S];
        ($D).get($S, $A); ($D).a; ($N / $N); ($N ** 2); ($A if $T); ($A + $A)""",
    ),
    "B": (
        ["a", " ", "\n", "  \n  ", "{# c #}", "{#- c -#}", "{{ x }}"],
        """$B$B; $B$B$B; {{ $A }}; {{ $S }}; {{- $A -}}; {% if $T %}$B{% endif %};
        {%- if $A %}$B{% elif $T -%}$B{%+ else %}$B{% endif %}; {% set x = $A %};
        {% for x in $L %}$B{{ loop.index0 }}{{ loop.last }}{% else %}$B{% endfor %};
        {% for m in messages if $T %}$B{{ loop.previtem }}{{ loop.revindex }}{% endfor -%};
        {% for k, x in ($D).items() %}{% if $T %}{% continue %}{% endif %}{{ k }}$B{% endfor %};
        {% for x in $S %}$B{% if $T %}{% break %}{% endif %}{% endfor %}; {% set ns.v = $N %};
        {% set s %}$B{% endset %}; {% filter upper %}$B{% endfilter %}""",
    ),
}
PRELUDE = (
    "{% set ns = namespace(v=1) %}{% set m = messages[0] %}"
    "{% macro f(a, b='!') %}[{{ a }}{{ b }}]{% endmacro %}"
)


def expand(kind, rng, depth):
    leaves, forms = RULES[kind]
    if depth <= 0 or rng.random() < 0.15:
        return rng.choice(leaves)
    first, *rest = rng.choice(forms.split(";")).strip().split("$")
    return first + "".join(expand(part[0], rng, depth - 1) + part[1:] for part in rest)


def damaged(source, rng):
    at, other = rng.randrange(len(source)), rng.randrange(len(source))
    patch = rng.choice(["", source[other : other + 5], rng.choice("{}%#-+|.,:()[]'\\\n0é")])
    return source[:at] + patch + source[at + rng.randrange(3) :]


def compare(source):
    """Heddle may refuse what Jinja renders, but never renders another text."""
    expected = None
    try:
        expected = _compile_jinja_template(source).render(**CONTEXT)
    except TemplateAssertionError:
        # Jinja looks for an unknown filter in some code that never runs, and Heddle does not.
        return "skipped"
    except Exception:  # Jinja lets Python's own errors through.
        pass
    try:
        text = render_chat_template(source, **CONTEXT)
    except (ValueError, NotImplementedError):
        return "failed" if expected is None else "refused"
    assert text == expected, source
    return "rendered"


def test_random_templates_match():
    outcomes = Counter(
        compare(PRELUDE + expand("B", random.Random(seed), 5)) for seed in range(600 * SCALE)
    )
    assert outcomes["rendered"] > 400 * SCALE and outcomes["refused"] < 20 * SCALE


def test_damaged_templates_match_or_fail_cleanly():
    outcomes = Counter()
    for seed in range(600 * SCALE):
        rng = random.Random(seed)
        outcomes[compare(PRELUDE + damaged(expand("B", rng, 4), rng))] += 1
    assert outcomes["rendered"] > 100 * SCALE and outcomes["failed"] > 100 * SCALE
