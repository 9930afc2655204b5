"""Tokenizers, against the tokenizers package."""

import json
import random

import gguf
import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from llamas import PROMPTS, SMOLLM2
from pipelines import BYTE_TOKENS, QWEN35, SCALE, mutated, random_text, random_tokenizer
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

import heddle
from heddle.llm import StreamDecoder, Tokenizer

RNG = random.Random(0)
TEXTS = PROMPTS + [random_text(RNG) for _ in range(300)]


def ours(oracle, folder):
    oracle.save(str(folder / "tokenizer.json"))
    return Tokenizer.from_model(folder)


def streamed(tokenizer, ids, **options):
    stream = StreamDecoder(tokenizer, **options)
    return [stream.push(token) for token in ids] + [stream.finish()]


def assert_same(tokenizer, oracle, texts):
    for text in texts:
        ids = oracle.encode(text).ids
        assert tokenizer.encode(text) == ids, text
        for skip in (False, True):
            assert tokenizer.decode(ids, skip) == oracle.decode(ids, skip), text


def hub_tokenizer(name):
    for offline in (True, False):
        try:
            return hf_hub_download(name, "tokenizer.json", local_files_only=offline)
        except Exception:  # The hub's client has many ways to say that it is offline.
            continue
    pytest.skip(f"{name} cannot be had")


def sentence_piece(style):
    """Llama 2's pipeline, or the later form of it that Mistral has."""
    trained = tokenizers.Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(
        PROMPTS, trainers.BpeTrainer(limit_alphabet=40, show_progress=False)
    )
    model = json.loads(trained.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *BYTE_TOKENS, *model["vocab"]]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    merges = [tuple(pair) for pair in model["merges"]]
    oracle = tokenizers.Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    oracle.add_special_tokens(tokens[:3])
    if style == "llama2":
        oracle.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        oracle.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    oracle.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    spaces = decoders.Replace("▁", " ")
    oracle.decoder = decoders.Sequence(
        [spaces, decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return oracle


def byte_level(pattern, nfc=True, **options):
    oracle = tokenizers.Tokenizer(models.BPE(**options))
    oracle.normalizer = normalizers.Sequence([normalizers.NFC()] * nfc)
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    # Trained across words, so that the ids show where the pattern splits.
    oracle.pre_tokenizer = spell
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=spell.alphabet(), show_progress=False
    )
    oracle.train_from_iterator(TEXTS, trainer)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    oracle.pre_tokenizer = pre_tokenizers.Sequence([split, spell])
    oracle.decoder = decoders.ByteLevel()
    oracle.add_special_tokens(["<s>"])
    oracle.add_tokens(["<m>"])
    return oracle


def test_random_pipelines_match(tmp_path):
    for seed in range(250 * SCALE):
        rng = random.Random(seed)
        tokenizer = ours(random_tokenizer(rng), tmp_path)
        oracle = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
        for _ in range(20):
            text = random_text(rng)
            ids = oracle.encode(text).ids
            assert tokenizer.encode(text) == ids, (seed, text)
            ids.insert(rng.randint(0, len(ids)), rng.randrange(oracle.get_vocab_size()))
            expected = oracle.decode(ids, skip_special_tokens=False)
            assert tokenizer.decode(ids, False) == expected, (seed, ids)
            assert "".join(streamed(tokenizer, ids, skip_special_tokens=False)) == expected


def test_damaged_files_give_clean_errors(tmp_path):
    outcomes = set()
    for seed in range(40 * SCALE):
        rng = random.Random(seed)
        file = json.loads(random_tokenizer(rng).to_str())
        for _ in range(15):
            (tmp_path / "tokenizer.json").write_text(json.dumps(mutated(file, rng)))
            try:
                tokenizer = Tokenizer.from_model(tmp_path)
                tokenizer.decode(tokenizer.encode(random_text(rng) + "ﬁ e\u0301"))
                outcomes.add("ran")
            except (ValueError, NotImplementedError) as error:
                assert str(error).startswith((str(tmp_path), "encode: ", "tokenizer: ")), seed
                outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_a_pipeline_cannot_blow_the_text_up(tmp_path):
    oracle = sentence_piece("llama2")
    oracle.normalizer = normalizers.Sequence([normalizers.Replace("a", "aa")] * 60)
    with pytest.raises(ValueError, match="times as long"):
        ours(oracle, tmp_path).encode("a")


@pytest.mark.parametrize("style", ["llama2", "mistral", "qwen3.5"])
def test_the_families_pipelines_match(style, tmp_path):
    oracle = byte_level(QWEN35) if style == "qwen3.5" else sentence_piece(style)
    assert_same(ours(oracle, tmp_path), oracle, [*TEXTS, "a" * 50_000, " " * 50_000])


@pytest.mark.parametrize("name", ["openai-community/gpt2", SMOLLM2])
def test_real_tokenizers_match(name):
    path = hub_tokenizer(name)
    assert_same(Tokenizer.from_file(path), tokenizers.Tokenizer.from_file(path), TEXTS)


@pytest.mark.parametrize(
    "model",
    [
        models.Unigram([("<unk>", 0.0), ("a", -1.0), ("aaa", -2.5)], 0, False),
        models.WordPiece({"[UNK]": 0, "a": 1, "##aa": 2, "##a": 3}, max_input_chars_per_word=999),
    ],
)
def test_a_long_run_of_one_letter(model, tmp_path):
    oracle = tokenizers.Tokenizer(model)
    assert_same(ours(oracle, tmp_path), oracle, ["a" * 50_000, "b" * 50_000, "a" * 998])


def test_added_tokens_strip_spaces_before_a_chain_of_pre_tokenizers(tmp_path):
    oracle = byte_level(QWEN35)
    oracle.add_tokens([tokenizers.AddedToken("[x]", lstrip=True)])
    tokenizer = ours(oracle, tmp_path)
    assert tokenizer.decode(tokenizer.encode("a  [x] 12")) == "a[x] 12"
    assert_same(tokenizer, oracle, TEXTS)


@pytest.mark.parametrize("style", ["llama2", "bytes"])
def test_a_split_character_is_held_back(style, tmp_path):
    tokenizer = ours(byte_level(QWEN35) if style == "bytes" else sentence_piece(style), tmp_path)
    ids = tokenizer.encode("a𓀀a", add_special_tokens=False)
    pieces = streamed(tokenizer, ids)
    assert "".join(pieces) == "a𓀀a"
    assert pieces[-5:-3] == ["", ""] and pieces[-1] == ""
    assert b"".join(map(tokenizer.token_bytes, ids)).lstrip() == "a𓀀a".encode()


def test_a_stream_goes_on_from_its_context(tmp_path):
    for decoder in (None, decoders.Metaspace()):
        oracle = sentence_piece("mistral")
        oracle.decoder = decoder or oracle.decoder
        tokenizer = ours(oracle, tmp_path)
        answer = tokenizer.encode("the sky", add_special_tokens=False)
        assert "".join(streamed(tokenizer, answer)) == "the sky"
        for prompt in ("Explain", "Explain\n", "🧵"):
            pieces = streamed(tokenizer, answer, context=tokenizer.encode(prompt))
            assert "".join(pieces) == " the sky"


def test_strip_holds_back_only_what_it_may_drop(tmp_path):
    oracle = tokenizers.Tokenizer(models.WordLevel({"a": 0, "_": 1}, "a"))
    oracle.decoder = decoders.Sequence([decoders.Fuse(), decoders.Strip("_", 1, 2)])
    ids = [1, 1, 0, 1, 0, 1, 1, 1]
    pieces = streamed(ours(oracle, tmp_path), ids)
    assert pieces == ["", "", "_a", "", "_a", "", "", "_", ""]
    assert "".join(pieces) == oracle.decode(ids)


def save_gguf(oracle, path, model, pre, **flags):
    file = json.loads(oracle.to_str())
    tokens = [oracle.id_to_token(i) for i in range(oracle.get_vocab_size())]
    types = [6 if token in BYTE_TOKENS else 1 for token in tokens]
    for added in file["added_tokens"]:
        types[added["id"]] = 3 if added["special"] else 4
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([*tokens, "[PAD]"])
    writer.add_token_types([*types, 5])
    if model == "llama":
        writer.add_token_scores([-float(i) for i in range(len(tokens) + 1)])
    else:
        writer.add_token_merges([" ".join(pair) for pair in file["model"]["merges"]])
    for name, value in flags.items():
        writer.add_bool("tokenizer.ggml." + name, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


QWEN2 = QWEN35.replace(r"[\p{L}\p{M}]", r"\p{L}").replace(r"\p{M}", "")
GGUF_TWINS = {
    "qwen35": lambda: byte_level(QWEN35),
    "qwen2": lambda: byte_level(QWEN2),
    "llama-bpe": lambda: byte_level(
        QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|"), nfc=False, ignore_merges=True
    ),
    "smollm": lambda: tokenizers.Tokenizer.from_file(hub_tokenizer(SMOLLM2)),
    "gpt-2": lambda: tokenizers.Tokenizer.from_file(hub_tokenizer("openai-community/gpt2")),
}


@pytest.mark.parametrize("pre", GGUF_TWINS)
def test_byte_level_gguf_matches_its_twin(pre, tmp_path):
    oracle = GGUF_TWINS[pre]()
    path = save_gguf(oracle, tmp_path / "a.gguf", "gpt2", pre, add_bos_token=False)
    assert_same(Tokenizer.from_model(path), oracle, TEXTS)


def test_sentence_piece_gguf_matches_its_twin(tmp_path):
    oracle = sentence_piece("llama2")
    tokenizer = Tokenizer.from_file(save_gguf(oracle, tmp_path / "a.gguf", "llama", "default"))
    assert_same(tokenizer, oracle, TEXTS)
    assert tokenizer.token_bytes(oracle.get_vocab_size()) == b""
    flags = {"add_bos_token": False, "add_eos_token": True, "add_space_prefix": False}
    bare = Tokenizer.from_file(save_gguf(oracle, tmp_path / "b.gguf", "llama", "default", **flags))
    assert bare.encode(" the sky") == [*oracle.encode("the sky").ids[1:], 2]


def test_what_is_missing_or_unknown_is_named(tmp_path):
    oracle = byte_level(QWEN2)
    with pytest.raises(NotImplementedError, match=r"tokenizer\.ggml\.pre 'morse'"):
        Tokenizer.from_model(save_gguf(oracle, tmp_path / "a.gguf", "gpt2", "morse"))
    with pytest.raises(NotImplementedError, match=r"tokenizer\.ggml\.model 'rwkv'"):
        Tokenizer.from_model(save_gguf(oracle, tmp_path / "b.gguf", "rwkv", "default"))
    with pytest.raises(OSError, match=r"has no tokenizer\.json"):
        heddle.llm.Tokenizer.from_model(tmp_path)
