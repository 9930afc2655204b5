"""Models with random weights in the shapes of Llama 3.2 1B and Llama 3.1 8B."""

import atexit
import functools
import itertools
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
SHAPES = {"1B": (16, 2048, 8192, 32.0, True), "8B": (32, 4096, 14336, 8.0, False)}


def llama3(size: str) -> transformers.LlamaConfig:
    layers, width, mlp, factor, tied = SHAPES[size]
    return transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=mlp,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=tied,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": factor,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    )


def make_oracle(config: transformers.LlamaConfig, device: str = "cuda") -> Any:
    """It has the same weights at each call."""
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval().requires_grad_(False)


def save_model(folder: Path, config: transformers.LlamaConfig, device: str = "cuda") -> None:
    """Its tokens are bytes, and words that start with a space."""
    make_oracle(config, device).save_pretrained(folder)
    torch.cuda.empty_cache()
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    spellings = (itertools.product(string.ascii_letters, repeat=n) for n in itertools.count(1))
    letters = itertools.islice(itertools.chain.from_iterable(spellings), config.vocab_size - 256)
    words = ["Ġ" + "".join(word) for word in letters]
    vocabulary = {token: i for i, token in enumerate(alphabet + words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


@functools.cache
def saved(size: str) -> Path:
    """A folder that lasts as long as the process."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    save_model(folder, llama3(size))
    return folder


def step_bytes(oracle: Any) -> int:
    """A step reads one row of an untied embedding, and all of every other weight."""
    unread = 0 if oracle.config.tie_word_embeddings else oracle.get_input_embeddings().weight.nbytes
    return int(sum(parameter.nbytes for parameter in oracle.parameters()) - unread)
