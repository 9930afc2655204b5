"""A run that uses all that a checkpoint holds: `resumable_run.py FOLDER [MOMENT]`.

It prints a line at each moment when it may be killed, and at that one it stops to wait for it.
"""

import itertools
import signal
import sys

import numpy as np

import heddle
import heddle.nn.functional as F
from heddle import data, nn, optim, train

EPOCHS = 14
WINDOW = 3


class Witness:
    """A part that is asked for its state in the middle of each save."""

    def __init__(self, say):
        self.say = say

    def state_dict(self):
        self.say("saving")
        return {}

    def load_state_dict(self, state):
        assert state == {}


class Run:
    def __init__(self, folder, device="cpu", say=lambda text: None):
        heddle.manual_seed(1)
        numbers = np.random.RandomState(0)
        samples = data.TensorDataset(
            heddle.tensor(numbers.randn(37, 6).astype("f")),
            heddle.tensor(numbers.randint(3, size=37)),
        )
        self.loader = data.Loader(samples, 5, shuffle=True, seed=2, num_workers=2, device=device)
        layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3).half()
        self.model = nn.Sequential(*layers).to(device)
        schedule = optim.LrSchedule.cosine(40).with_warmup(3)
        self.optimizer = optim.AdamW(
            self.model.parameters(), 0.02, schedule=schedule, max_grad_norm=1
        )
        # The first steps overflow, and so do some after the scale has grown.
        self.scaler = heddle.amp.GradScaler(device, 2.0**19, growth_interval=4)
        self.noise = heddle.Generator(device).manual_seed(3)
        self.checkpoints = train.Checkpointer(folder, model=self.model, witness=Witness(say))
        for name in ("optimizer", "scaler", "loader", "noise"):
            self.checkpoints.track(name, getattr(self, name))
        self.losses = (self.checkpoints.restore() or {"losses": []})["losses"]

    def batches(self):
        while self.loader.epoch < EPOCHS:
            yield from self.loader

    def learn(self, x, labels):
        x = x + 0.1 * heddle.randn(x.shape, device=x.device, generator=self.noise)
        loss = F.cross_entropy(self.model[3](self.model[:3](x).half()), labels)
        self.scaler.scale(loss).backward()
        self.optimizer.accumulate(len(labels))
        self.losses.append(loss.item())
        if len(self.losses) % WINDOW == 0:
            self.scaler.step(self.optimizer)
            self.scaler.update()

    def save(self):
        return self.checkpoints.save({"losses": self.losses})


def main(folder, last_moment=-1):
    moments = itertools.count()

    def say(text):
        print(text, flush=True)
        if next(moments) == int(last_moment):
            signal.pause()

    run = Run(folder, say=say)
    for batch in run.batches():
        run.learn(*batch)
        say("within" if len(run.losses) % WINDOW else "stepped")
        if len(run.losses) % 2 == 0:
            run.save()


if __name__ == "__main__":
    main(*sys.argv[1:])
