"""Seeded random tokenizer pipelines and texts, made with the tokenizers package."""

import base64
import json
import os
import random
import struct
from typing import Any

from tokenizers import AddedToken as Added
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SCALE = int(os.environ.get("HEDDLE_FUZZ_SCALE", "1"))

FRAGMENTS = [
    *"aabbcdeAB   \n\t.,'!-_|#▁12éßİΣ中文한ﬁ½①Ａ🧵",
    *"\u0301\u0323\u00a0\u200b\u200d\u3000\x00\x07\ufffd",
    *["  ", "\r\n", "ab", "abc", " the", "'s", "n't", "do not", "345"],
    *["<s>", "<m>", "[x]", "<unk>"],
]
QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|"
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def random_text(rng: random.Random) -> str:
    return "".join(rng.choices(FRAGMENTS, k=rng.randrange(14)))


def charsmap(replacements: dict[str, str]) -> bytes:
    """SentencePiece's table: a double-array trie, here with a block of 256 units for each node."""
    units, texts = [256 << 10] + [0] * 511, b""
    blocks = {b"": 256}
    for key, replacement in replacements.items():
        path = key.encode()
        for length in range(1, len(path) + 1):
            place = blocks[path[: length - 1]] ^ path[length - 1]
            if path[:length] not in blocks:
                blocks[path[:length]] = len(units)
                units[place] = (place ^ len(units)) << 10 | path[length - 1]
                units += [0] * 256
        units[place] |= 0x100
        units[blocks[path]] = 1 << 31 | len(texts)
        texts += replacement.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts


def random_normalizer(rng: random.Random) -> Any:
    n, flag = normalizers, lambda: rng.random() < 0.5
    table = {"ﬁ": "fi", "Ａ": "A", "\n": " ", "\x07": "", "e\u0301": "é", "\u200b": " "}
    return rng.choice(
        [
            *(n.NFC(), n.NFD(), n.NFKC(), n.NFKD(), n.Lowercase(), n.StripAccents(), n.Nmt()),
            n.ByteLevel(),
            n.BertNormalizer(flag(), flag(), rng.choice([None, True, False]), flag()),
            n.Strip(flag(), flag()),
            n.Prepend("▁"),
            n.Replace(rng.choice([" ", "ab", Regex(" {2,}"), Regex(r"\d")]), rng.choice("▁ x")),
            n.Precompiled(charsmap(table)),
        ]
    )


def random_pre_tokenizer(rng: random.Random) -> Any:
    p, flag = pre_tokenizers, lambda: rng.random() < 0.5
    behavior = rng.choice(
        ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
    )
    return rng.choice(
        [
            *(p.Whitespace(), p.WhitespaceSplit(), p.BertPreTokenizer(), p.CharDelimiterSplit("b")),
            p.ByteLevel(add_prefix_space=flag(), use_regex=flag()),
            p.Metaspace("▁", rng.choice(["always", "first", "never"]), flag()),
            p.Metaspace("▁", "first", False),
            p.Split(rng.choice([" ", Regex(QWEN35), Regex(r"\s+|a")]), behavior, flag()),
            p.Punctuation(behavior),
            p.Digits(flag()),
            p.FixedLength(3),
        ]
    )


def random_decoder(rng: random.Random) -> Any:
    d, flag = decoders, lambda: rng.random() < 0.5
    return rng.choice(
        [
            *(d.ByteLevel(), d.ByteFallback(), d.Fuse(), d.BPEDecoder("</w>")),
            d.Replace(rng.choice(["▁", "ab", Regex("a+")]), " "),
            d.Metaspace("▁", rng.choice(["always", "first", "never"])),
            d.WordPiece("##", flag()),
            d.CTC("a", "|", flag()),
            d.Strip(rng.choice(" ▁a"), rng.randrange(3), 0),
        ]
    )


def random_model(rng: random.Random) -> Any:
    letters = sorted(set("".join(rng.sample(FRAGMENTS, 45)) + "▁ĠÃ©"))
    kind = rng.choice(["BPE", "BPE", "WordPiece", "WordLevel", "Unigram"])
    prefix = "##" if kind == "WordPiece" or (kind == "BPE" and rng.random() < 0.3) else ""
    suffix = "</w>" if kind == "BPE" and rng.random() < 0.3 else ""
    tokens = sorted({a + c + z for c in letters for a in ("", prefix) for z in ("", suffix)})
    merges = []
    for _ in range(300):
        left, right = rng.choice(tokens), rng.choice(tokens)
        if right.startswith(prefix) and "</w>" not in left and len(left + right) < 14:
            merges.append((left, right))
            tokens.append(left + right[len(prefix) :])
    tokens = list(dict.fromkeys(["<unk>", *tokens, *BYTE_TOKENS[: rng.choice([200, 256])]]))
    vocabulary = {token: i for i, token in enumerate(tokens)}
    if kind == "Unigram":
        scores = [(token, -rng.randrange(1, 40) / 7) for token in tokens]
        return models.Unigram(scores, 0, rng.random() < 0.5)
    if kind == "WordPiece":
        return models.WordPiece(vocabulary, unk_token="<unk>", max_input_chars_per_word=6)
    if kind == "WordLevel":
        return models.WordLevel(vocabulary, "<unk>")
    options: dict[str, Any] = {
        key: rng.random() < 0.5 for key in ("fuse_unk", "byte_fallback", "ignore_merges")
    }
    if rng.random() < 0.8:
        options["unk_token"] = "<unk>"
    return models.BPE(
        vocabulary, merges, continuing_subword_prefix=prefix, end_of_word_suffix=suffix, **options
    )


def random_tokenizer(rng: random.Random) -> Tokenizer:
    def some(make: Any) -> list[Any]:
        return [make(rng) for _ in range(rng.randrange(4))]

    tokenizer = Tokenizer(random_model(rng))
    tokenizer.normalizer = normalizers.Sequence(some(random_normalizer))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(some(random_pre_tokenizer))
    if rng.random() < 0.9:
        tokenizer.decoder = decoders.Sequence(some(random_decoder))
    tokenizer.add_special_tokens(["<s>"])
    for content in ("<m>", "[x]"):
        options = ("single_word", "lstrip", "rstrip", "normalized")
        tokenizer.add_tokens([Added(content, **{key: rng.random() < 0.4 for key in options})])
    start = ("<s>", tokenizer.token_to_id("<s>"))
    tokenizer.post_processor = rng.choice(
        [
            processors.TemplateProcessing("<s> $A", special_tokens=[start]),
            processors.BertProcessing(("<unk>", 0), start),
            processors.RobertaProcessing(("<unk>", 0), start),
            processors.Sequence([processors.ByteLevel()]),
        ]
    )
    return tokenizer


def mutated(value: Any, rng: random.Random) -> Any:
    """A JSON value with one part dropped, repeated, damaged or of another type."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        copy: Any = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del copy[key]
        else:
            copy[key] = mutated(value[key], rng)
        return copy
    if isinstance(value, str) and len(value) > 1000 and value.isascii():
        damaged = bytearray(base64.b64decode(value))
        for place in rng.sample(range(len(damaged)), 300):
            damaged[place] = rng.randrange(128)
        return base64.b64encode(damaged).decode()
    numbers = [0, -1, 1.5, 2**31 - 1, 2**64, 1e308]
    texts = ["", "(", "a*", "#", "é" * 3000, json.dumps(value)[:50]]
    return rng.choice([None, True, [], {}, [value, value], *numbers, *texts])
