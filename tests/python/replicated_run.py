"""A run for a launcher to start: `replicated_run.py FOLDER DROPOUT [step|save]`.

With the last word, rank 1 is killed there once, in the middle of the second epoch.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import heddle
import heddle.nn.functional as F
from heddle import data, nn, optim, train
from heddle import distributed as dist

BATCH, EPOCHS, IGNORED = 12, 3, -100
FATAL_STEP = 6
# An epoch has four steps, and its last has only one sample for all the ranks.
NUMBERS = np.random.RandomState(0)
INPUTS = NUMBERS.randn(37, 5, 6).astype("f")
LABELS = np.where(NUMBERS.rand(37, 5) < 0.5, NUMBERS.randint(3, size=(37, 5)), IGNORED)
LABELS[:, 0] = 1


def make_model(nn, dropout):
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 3))


def make_loader(ranks=1, **options):
    samples = data.TensorDataset(heddle.tensor(INPUTS), heddle.tensor(LABELS))
    return data.Loader(samples, BATCH // ranks, shuffle=True, seed=2, world_size=ranks, **options)


class Fate:
    """As a part of a checkpoint, it is asked for its state in the middle of each save."""

    def __init__(self, mark, moment, losses):
        self.mark, self.moment, self.losses = mark, moment, losses

    def reach(self, moment):
        is_due = moment == self.moment and len(self.losses) == FATAL_STEP
        if is_due and dist.get_rank() == 1 and not self.mark.exists():
            self.mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def state_dict(self):
        self.reach("save")
        return {"losses": self.losses}

    def load_state_dict(self, state):
        self.losses[:] = state["losses"]


def main(folder, dropout, moment=None):
    folder = Path(folder)
    world = dist.init_process_group(device=os.environ.get("HEDDLE_DEVICE", "cpu"), timeout=120)
    rank, device = world.rank(), dist.get_device()
    heddle.manual_seed(rank)
    model = make_model(nn, float(dropout)).to(device)
    replicas = train.DataParallel(model, bucket_bytes=100)
    start = {name: own.tolist() for name, own in model.state_dict().items()}
    optimizer = optim.AdamW(model.parameters(), 0.02, max_grad_norm=1, shard_over=world)
    loader = make_loader(world.size(), rank=rank, device=device, num_workers=1)
    losses = []
    fate = Fate(folder / "killed", moment, losses)
    parts = {"model": model, "optimizer": optimizer, "fate": fate, "loader": loader}
    checkpoints = train.Checkpointer(folder, group=world, **parts)
    checkpoints.restore()
    resumed_from = len(losses)
    while loader.epoch < EPOCHS:
        for batch in loader:
            loss, tokens = None, 0
            if batch:
                hidden = model[0](batch[0])
                hidden.register_hook(lambda grad: fate.reach("step"))
                loss = F.cross_entropy(model[1:](hidden).flatten(0, 1), batch[1].flatten())
                tokens = (batch[1] != IGNORED).sum()
            losses.append(replicas.backward(loss, tokens).item())
            optimizer.step()
            optimizer.zero_grad()
            checkpoints.save()
    end = {name: own.tolist() for name, own in model.state_dict().items()}
    result = {"start": start, "end": end, "losses": losses, "resumed_from": resumed_from}
    (folder / f"result{rank}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
