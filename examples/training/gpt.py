"""Trains a small GPT on the bytes of a text, and prints each step's loss.

Stop it at any time; it resumes by itself.
"""

import argparse
from pathlib import Path

import numpy as np

import heddle
import heddle.nn.functional as F
from heddle import data, nn, optim, train

BYTES = 256
CONTEXT = 64
WIDTH = 64
WARMUP = 10


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(BYTES, WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(WIDTH)
        for table in (self.tokens, self.places):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, ids: heddle.Tensor) -> heddle.Tensor:
        x = self.tokens(ids) + self.places.weight[: ids.shape[1]]
        for block in self.blocks:
            x = block(x, is_causal=True)
        return F.linear(self.norm(x), self.tokens.weight)


def read_windows(path: Path) -> heddle.Tensor:
    """Each row is a context, and the byte after it."""
    text = np.fromfile(path, dtype=np.uint8)
    whole = text[: len(text) - len(text) % (CONTEXT + 1)]
    return heddle.tensor(whole, dtype=heddle.int64).view(-1, CONTEXT + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("run_folder")
    parser.add_argument("first_weights", nargs="?")
    options = parser.parse_args()

    device = heddle.Device.best()
    windows = data.TensorDataset(read_windows(options.text))
    loader = data.Loader(windows, 16, shuffle=True, drop_last=True, device=device)
    model = Gpt().to(device)
    if options.first_weights:
        model.load_state_dict(options.first_weights)
    optimizer = optim.AdamW(model.parameters(), 3e-3, max_grad_norm=1)

    checkpoints = train.Checkpointer(
        options.run_folder, model=model, optimizer=optimizer, loader=loader
    )
    step = (checkpoints.restore() or {"step": 0})["step"]
    # After the restore, so that a run can be made longer.
    falling = optim.LrSchedule.cosine(max(options.steps - WARMUP, 1), 0.1)
    optimizer.schedule = falling.with_warmup(WARMUP)

    with train.Progress("gpt", options.steps, step) as progress:
        while step < options.steps:
            for (batch,) in loader:
                loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                step += 1
                print(f"{step} {loss.item():.6f}")
                progress.advance()
                if step % 50 == 0 or step == options.steps:
                    checkpoints.save({"step": step})
                if step == options.steps:
                    break


if __name__ == "__main__":
    main()
