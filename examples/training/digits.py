"""Trains a small CNN on scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI, 1998)."""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import heddle
import heddle.nn.functional as F
from heddle import data, nn, optim, train

EPOCHS = 12


def make_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.25), nn.Linear(512, 10)),
    )


def accuracy(model: nn.Module, samples: data.Dataset, device: heddle.Device) -> float:
    model.eval()
    right = 0
    with heddle.no_grad():
        for images, labels in data.Loader(samples, 512, device=device):
            right += (model(images).argmax(1) == labels).sum().item()
    return right / len(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", metavar="FILE.npz", help="only write the data, for digits.cpp")
    options = parser.parse_args()
    digits = load_digits()
    if options.export:
        np.savez(options.export, images=digits.images, labels=digits.target)
        return

    device = heddle.Device.best()
    images = heddle.tensor(digits.images, dtype=heddle.float32).unsqueeze(1) / 16
    seen, unseen = data.TensorDataset(images, heddle.tensor(digits.target)).split([0.8, 0.2])
    loader = data.Loader(seen, 32, shuffle=True, drop_last=True, device=device)

    model = make_model().to(device)
    steps = EPOCHS * len(loader)
    optimizer = optim.AdamW(model.parameters(), 3e-3, schedule=optim.LrSchedule.cosine(steps))

    with train.Progress("digits", steps) as progress:
        while loader.epoch < EPOCHS:
            for images, labels in loader:
                loss = F.cross_entropy(model(images), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                progress.advance()
            # Reading a number waits for the device, so it is done once an epoch.
            progress.set_note(f"loss {loss.item():.4f}")
    print(f"accuracy on {len(unseen)} unseen images: {accuracy(model, unseen, device):.4f}")


if __name__ == "__main__":
    main()
