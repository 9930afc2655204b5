"""The examples that train, in both languages."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import heddle

ROOT = Path(__file__).parents[2]
STEPS = 120


def run(language, name, *arguments):
    program = [sys.executable, ROOT / "examples" / "training" / f"{name}.py"]
    if language == "c++":
        program = [Path(heddle.__file__).parents[2] / "bin" / f"example_{name}"]
    done = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("language", ["python", "c++"])
def test_a_cnn_reads_digits(language, tmp_path):
    arguments = []
    if language == "c++":
        arguments = [tmp_path / "digits.npz"]
        run("python", "digits", "--export", *arguments)
    done = run(language, "digits", *arguments)
    assert float(done.stdout.split()[-1]) > 0.97
    assert f"digits [{'#' * 24}] 528/528" in done.stderr


class Gpt(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = torch.nn.Embedding(256, 64), torch.nn.Embedding(64, 64)
        self.blocks = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(
                64, 4, 256, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.norm = torch.nn.LayerNorm(64)
        for table in (self.tokens, self.places):
            torch.nn.init.normal_(table.weight, std=0.02)

    def forward(self, ids):
        x = self.tokens(ids) + self.places.weight
        for block in self.blocks:
            x = block(x, torch.ones(64, 64, dtype=torch.bool).triu(1), is_causal=True)
        return self.norm(x) @ self.tokens.weight.T


def real_text():
    """scikit-learn's descriptions of its data sets."""
    from sklearn import datasets

    pages = sorted((Path(datasets.__file__).parent / "descr").glob("*.rst"))
    return b"".join(page.read_bytes() for page in pages)


@pytest.fixture(scope="module")
def pytorchs_run(tmp_path_factory):
    """A text that never changes, the first weights, and the losses."""
    folder = tmp_path_factory.mktemp("gpt")
    text = real_text()
    (folder / "text").write_bytes(text)
    windows = torch.tensor(list(text[: len(text) // 65 * 65])).view(-1, 65)
    loader = heddle.data.Loader(
        heddle.data.TensorDataset(heddle.arange(len(windows))), 16, shuffle=True, drop_last=True
    )
    torch.manual_seed(0)
    model = Gpt()
    safetensors.torch.save_file(model.state_dict(), folder / "first.safetensors")
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    while len(losses) < STEPS:
        for (rows,) in loader:
            batch, step = windows[rows.tolist()], len(losses)
            falling = 0.1 + 0.45 * (
                1 + math.cos(math.pi * min(max(step - 10, 0) / (STEPS - 10), 1))
            )
            optimizer.param_groups[0]["lr"] = 3e-3 * min((step + 1) / 10, 1) * falling
            loss = torch.nn.functional.cross_entropy(
                model(batch[:, :-1]).transpose(1, 2), batch[:, 1:]
            )
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            losses.append(loss.item())
    return folder, losses[:STEPS]


@pytest.mark.parametrize("language", ["python", "c++"])
def test_a_gpts_loss_follows_pytorchs(language, pytorchs_run, tmp_path):
    folder, expected = pytorchs_run
    done = run(language, "gpt", folder / "text", STEPS, tmp_path, folder / "first.safetensors")
    lines = done.stdout.splitlines()
    assert [float(line.split()[1]) for line in lines] == pytest.approx(expected, rel=0.01)
    assert expected[-1] < expected[0] * 0.6
    assert f"{STEPS}/{STEPS}" in done.stderr
    # Without its last checkpoint, it goes on from step 100.
    (tmp_path / "checkpoint-000003").rename(tmp_path / "aside")
    again = run(language, "gpt", folder / "text", STEPS, tmp_path).stdout.splitlines()
    assert [line.split()[0] for line in again] == [line.split()[0] for line in lines[100:]]
    assert [float(line.split()[1]) for line in again] == pytest.approx(expected[100:], rel=0.01)


def test_a_hybrid_model_learns_a_text_and_continues_it(tmp_path):
    text = real_text()
    (tmp_path / "text").write_bytes(text)
    lines = run(
        "python", "hybrid", tmp_path / "text", STEPS, "--save", tmp_path
    ).stdout.splitlines()
    _, language, indexer = torch.tensor([[*map(float, line.split())] for line in lines[:STEPS]]).T
    shares = torch.tensor(list(text)).bincount() / len(text)
    assert language[-10:].mean() < 0.75 * torch.special.entr(shares).sum()
    # Within the dense warm-up and within the rest, as the two are over different entries.
    for phase in (indexer[: STEPS // 4], indexer[STEPS // 4 :]):
        assert phase[-10:].mean() < 0.8 * phase[:10].mean()
    answer = "\n".join(lines[STEPS:]).encode()
    assert answer.startswith(b"The ")
    assert len(set(answer.split()) & set(text.split())) >= 5
    assert heddle.llm.load(tmp_path).vocabulary_size == 256
