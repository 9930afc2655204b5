"""Answers held to grammars. A model with random weights walks them, and jsonschema judges."""

import json
import random
import re

import pytest
import tokenizers
from jsonschema import Draft202012Validator
from llamas import save_llama
from pipelines import SCALE, mutated
from tokenizers import decoders, models, pre_tokenizers

import heddle
from heddle.llm import Engine, Grammar, Tokenizer

NAMES = ["a", "ab", "é", 'q"\n', ""]
VALUES = [None, True, 0, 1, 12, -2.5, "", "a", "ab", "é\n", [1], {"a": None}]
BOUNDS = [0, 1, -1, 7, 100, -0.25, 0.1, 1e-9, 99.5, 1e23, 2**63]
PATTERNS = [r"^[a-c]{2,4}$", r"^(\d+|x\.y)?-[^a]$", r'^"\\.$', r"^é*ß|^b$"]
FORMATS = ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"]
# As pydantic writes a recursive model with a tagged union.
PYDANTIC = {
    "$defs": {
        "Cat": {"properties": {"kind": {"const": "cat", "default": "cat"}}, "type": "object"},
        "Dog": {
            "properties": {"kind": {"const": "dog"}, "age": {"type": "integer", "minimum": 0}},
            "required": ["kind", "age"],
            "type": "object",
        },
        "Home": {
            "properties": {
                "pet": {
                    "discriminator": {"propertyName": "kind"},
                    "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
                    "title": "Pet",
                },
                "next": {"anyOf": [{"$ref": "#/$defs/Home"}, {"type": "null"}], "default": None},
            },
            "required": ["pet"],
            "type": "object",
        },
    },
    "$ref": "#/$defs/Home",
}


def random_schema(rng, depth=3):
    def inner():
        return rng.choice([random_schema(rng, depth - 1)] * 12 + [True, False, {"$ref": "#"}])

    def several():
        return [random_schema(rng, depth - 1) for _ in range(rng.randint(1, 3))]

    def some(**makers):
        return {key: make() for key, make in makers.items() if rng.random() < 0.5}

    def count():
        return rng.randrange(4)

    kinds = ["integer", "number", "string", "null", "boolean"] + ["array", "object"] * depth
    kind = rng.choice(kinds)
    schema = {"type": rng.choice([kind, kind, [kind, "null"]])}
    if kind in ("integer", "number"):
        names = rng.sample(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], count())
        schema |= {name: rng.choice(BOUNDS) for name in names}
    elif kind == "string":
        shapes = [{"pattern": rng.choice(PATTERNS)}, {"format": rng.choice(FORMATS)}]
        schema |= rng.choice([*shapes, some(minLength=count, maxLength=count)])
    elif kind == "array":
        schema |= some(items=inner, prefixItems=several, minItems=count, maxItems=count)
    elif kind == "object":
        schema |= some(
            properties=lambda: {name: inner() for name in rng.sample(NAMES, count())},
            required=lambda: rng.sample(NAMES, count()),
            additionalProperties=inner,
        )
    if rng.random() < 0.1:
        schema["enum"] = rng.sample(VALUES, 8)
    if depth > 0 and rng.random() < 0.25:
        branches = {rng.choice(["anyOf", "anyOf", "allOf", "oneOf"]): several()}
        return rng.choice([branches, schema | branches])
    return schema


def assert_fits(text, schema):
    pairs = json.loads(text, object_pairs_hook=tuple)
    if isinstance(pairs, tuple):
        declared = [key for key, _ in pairs if key in schema.get("properties", {})]
        assert len(declared) == len(set(declared)), text
    checker = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    longer = ['{"', '":', '",', '"}', "ab", 'a"', "12", "0.", "null", "Ã©", "Ã©Ã", "\\n", "ĊĠĠ"]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *longer]
    tokenizer = tokenizers.Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<call>", "<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    save_llama(folder, vocab_size=280, eos_token_id=len(tokens) + 1)
    with Engine(heddle.llm.load(folder, device="cpu"), Tokenizer.from_model(folder)) as engine:
        yield engine


def walks(engine, grammar, count, **options):
    """The texts that ended in time. Closing marks are favoured, so that most do."""
    bias = {engine.tokenizer.token_to_id(mark): 3.0 for mark in ('"', "]", "}", "<call>")}
    options |= {"grammar": grammar, "temperature": 4.0, "max_tokens": 200, "logit_bias": bias}
    streams = [engine.submit([1], seed=seed, **options) for seed in range(count)]
    answers = [stream.result() for stream in streams]
    return [answer.text for answer in answers if answer.finish_reason == "stop"]


def test_answers_fit_random_schemas(engine):
    checked = 0
    for seed in range(400 * SCALE):
        schema = random_schema(random.Random(seed))
        try:
            grammar = Grammar.json_schema(schema)
        except (ValueError, NotImplementedError) as error:
            assert re.search("nothing fits|together with|tell its branches apart", str(error))
            continue
        for text in walks(engine, grammar, 4):
            assert_fits(text, schema)
            checked += 1
    assert checked > 800 * SCALE


def test_answers_fit_what_pydantic_writes(engine):
    texts = walks(engine, Grammar.json_schema(json.dumps(PYDANTIC)), 16)
    for text in texts:
        assert_fits(text, PYDANTIC)
    assert all(any(word in text for text in texts) for word in ("cat", "dog", "next"))


def test_grammars_combine(engine):
    choice = Grammar.one_of([Grammar.literal("yes"), Grammar.json_object()])
    grammar = Grammar.sequence([Grammar.until("<call>"), choice])
    texts = walks(engine, grammar, 16, skip_special_tokens=False)
    ends = [text.split("<call>", 1)[1] for text in texts]
    assert {end == "yes" or type(json.loads(end)) for end in ends} == {True, dict}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"a": {"multipleOf": 2}}}, "'multipleOf'"),
        ({"items": {"not": {}}}, "'not'"),
        ({"uniqueItems": True}, "'uniqueItems'"),
        ({"format": "isbn"}, "'isbn'"),
        ({"pattern": "(?=a)"}, "'pattern'"),
        ({"pattern": "a+", "maxLength": 3}, "'maxLength'"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "'oneOf'"),
        ({"$ref": "other.json"}, "other.json"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(schema, cause):
    with pytest.raises(NotImplementedError, match=cause):
        Grammar.json_schema(schema)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ('{"type": ', "line 1"),
        ({"type": "text"}, "is not a 'type'"),
        ({"minItems": -1}, "'minItems' must be a count"),
        ({"$ref": "#/$defs/A"}, "leads nowhere"),
        ({"anyOf": [{"$ref": "#"}]}, "back to itself"),
        ({"type": "array", "minItems": 1, "items": {"$ref": "#"}}, "nothing fits"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "nothing fits"),
        ({"title": "a" * 2**20}, "the limit is"),
        ('{"items":' * 200, "nested more than"),
        ({"allOf": [{"anyOf": [{"minItems": 0}, {"maxItems": 9}]}] * 40}, "too complex"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_schema_is_explained(schema, cause):
    with pytest.raises(ValueError, match=cause):
        Grammar.json_schema(schema)


def test_damaged_schemas_give_clean_errors():
    refused = 0
    for seed in range(1000 * SCALE):
        rng = random.Random(seed)
        try:
            Grammar.json_schema(json.dumps(mutated(random_schema(rng), rng)))
        except (ValueError, NotImplementedError) as error:
            assert str(error).startswith("json_schema: "), seed
            refused += 1
    assert 0 < refused < 1000 * SCALE
