"""Datasets in memory, collation and the loader."""

import collections
import gc
import itertools
import os
import random
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import torch

import heddle
from heddle.data import Dataset, Loader, Padding, TensorDataset, default_collate

Pair = collections.namedtuple("Pair", "left right")


class Squares:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index, index * index


def plain(batch):
    """With its containers' types and its tensors' dtypes, for comparing two frameworks."""
    if isinstance(batch, heddle.Tensor | torch.Tensor):
        return str(batch.dtype).split(".")[1], batch.tolist()
    if isinstance(batch, collections.abc.Mapping):
        return type(batch), [(key, plain(item)) for key, item in batch.items()]
    if isinstance(batch, list | tuple) and not all(isinstance(item, str) for item in batch):
        return type(batch), [plain(item) for item in batch]
    return list(batch)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: i,
        lambda i: f"text {i}",
        lambda i: (i, i / 3, i > 1, "é"),
        lambda i: {"x": np.full((2, 3), i, np.float32).T, "y": np.int16(i), 7: np.int64(i)},
        lambda i: {"deep": (np.float32(i), {"deeper": np.arange(4, dtype=np.uint8)[::2]})},
        lambda i: Pair(np.array(i, np.complex64), np.bool_(i)),
        lambda i: collections.OrderedDict(b=torch.full((2,), i), a=[np.ones(1), np.zeros(2)]),
    ],
)
def test_collation_follows_pytorch(make):
    samples = [make(i) for i in range(3)]
    expected = plain(torch.utils.data.default_collate(samples))
    assert plain(default_collate(samples)) == expected
    assert plain(next(iter(Loader(samples, 3, num_workers=1)))) == expected


def test_lists_of_numbers_are_tensors_and_other_objects_stay():
    marker = object()
    chat = [{"role": "user", "content": "hi"}]
    odd = np.arange(4, dtype=">i4")[::-2]
    batch = default_collate([{"ids": [1, 2], "chat": chat, "any": marker, "odd": odd}] * 2)
    assert batch["ids"].tolist() == [[1, 2], [1, 2]] and batch["odd"].tolist() == [[3, 1], [3, 1]]
    assert batch["chat"] == [chat, chat] and batch["any"] == [marker, marker]
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="holds itself"):
        default_collate([endless])
    with pytest.raises(ValueError, match="does not fit int64"):
        default_collate([2**63])


def test_padding_follows_pad_sequence():
    arrays = [np.arange(2 * n, dtype=np.float32).reshape(n, 2) for n in (3, 1, 2)]
    samples = [(array, list(range(len(array))), 5) for array in arrays]
    padding = Padding(0.5, {1: -100}, left=True)
    features, labels, five = next(iter(Loader(samples, 3, padding=padding)))
    tensors = [torch.tensor(array) for array in arrays]
    assert plain(features) == plain(torch.nn.utils.rnn.pad_sequence(tensors, True, 0.5, "left"))
    assert labels.tolist() == [[0, 1, 2], [-100, -100, 0], [-100, 0, 1]]
    assert five.tolist() == [5, 5, 5]


def test_tensor_datasets_follow_pytorch(device):
    x, y = np.arange(15, dtype=np.float32).reshape(5, 3), np.arange(5)
    theirs = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    assert plain(TensorDataset(x, y)[-1]) == plain(theirs[-1])
    batches = list(Loader(TensorDataset(x, y), 2, num_workers=2, device=device))
    assert plain(batches) == plain(list(torch.utils.data.DataLoader(theirs, 2)))
    assert batches[0][0].device == heddle.Device(device)
    assert next(iter(Loader(TensorDataset(x=x, y=y), 2)))["y"].tolist() == [0, 1]


def test_a_collate_function_gets_the_objects_and_its_tensors_are_moved(device):
    def collate(samples):
        return Pair((heddle.tensor([x for x, _ in samples]), [1, 2]), {"raw": samples})

    batch = next(iter(Loader(Squares(), 2, collate_fn=collate, device=device, num_workers=1)))
    assert batch.left[0].device == heddle.Device(device) and batch.left[0].tolist() == [0, 1]
    assert type(batch.left) is tuple and batch.left[1] == [1, 2]
    assert batch.right == {"raw": [(0, 0), (1, 1)]}


def test_datasets_of_your_own():
    class Derived(Squares, Dataset):
        pass

    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0].item()

    for squares in (Dataset(Squares()), Derived()):
        odd = squares.map(lambda pair: pair[1]).filter(lambda square: square % 2)
        assert list(odd) == [1, 9, 25, 49, 81]
        assert list(odd.subset(np.array([-1, 0]))) == [81, 1]
        assert sorted(itertools.chain(*odd.split([0.5, 0.5], seed=3))) == list(odd)
    assert next(iter(Loader(Doubled(np.arange(3)), 3))).tolist() == [0, 2, 4]


def test_a_map_may_change_its_sample():
    def extend(sample):
        sample["ids"].append(0)
        return sample

    dataset = Dataset([{"ids": [1]}]).map(extend)
    assert dataset[0] == dataset[0] == {"ids": [1, 0]}


def test_misuse_is_named():
    growing = [1, 2]
    loader = Loader(growing)
    growing.append(3)
    for error, message, call in [
        (ValueError, "changed from 2 samples to 3", lambda: list(loader)),
        (TypeError, "length and indices, not str", lambda: Loader("train.csv")),
        (TypeError, "use TensorDataset", lambda: Loader({"x": [1]})),
        (TypeError, "define __len__", lambda: len(Dataset())),
        (TypeError, "mask", lambda: Dataset(growing).subset(np.array([True, False]))),
        (TypeError, r"Padding\(0\)", lambda: Loader(growing, padding=0)),
        (ValueError, "seed is -1", lambda: Loader(growing, seed=-1)),
        (ValueError, "no loader's state", lambda: loader.load_state_dict({"epoch": 1})),
        (IndexError, "no sample 3", lambda: Dataset(growing)[3]),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_resume_repeats_the_batches_and_their_augmentation():
    noisy = Dataset(range(10)).map(lambda i, seed: i + random.Random(seed).random(), with_seed=True)
    states = []

    def run(workers, state=None):
        loader = Loader(noisy, 4, shuffle=True, seed=2**64 - 1, num_workers=workers)
        if state:
            loader.load_state_dict(state)
        seen = []
        while loader.epoch < 2:
            for batch in loader:
                seen.append(batch.tolist())
                states.append(loader.state_dict())
        return seen

    whole = run(0)
    assert len(set(itertools.chain(*whole))) == 20
    for done, state in enumerate(states[:6], 1):
        assert run(done % 3 + 1, state) == whole[done:]


def test_batches_do_not_depend_on_the_consumers_modes():
    modes = Dataset([0]).map(lambda _: heddle.is_grad_enabled())
    with heddle.no_grad():
        assert [next(iter(Loader(modes, num_workers=n))).item() for n in (0, 1)] == [True, True]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "error",
    [ZeroDivisionError("no"), KeyError("k"), UnicodeDecodeError("utf-8", b"a", 0, 1, "bad")],
)
def test_an_exception_keeps_its_type_and_names_the_sample(workers, error):
    def fail_at_five(i):
        if i == 5:
            raise error
        return i

    loader = Loader(Dataset(range(9)).map(fail_at_five), 2, num_workers=workers)
    with pytest.raises(type(error), match="loader: sample 5") as caught:
        list(loader)
    assert error in (caught.value, caught.value.__cause__)
    assert loader.state_dict()["batches"].item() == 2


def test_workers_wait_out_a_capture(device):
    capturing, tries = threading.Event(), []

    def read(i):
        if i > 0:
            capturing.wait(20)
            tries.append(i)
        return heddle.tensor([i], device=device)

    def step():
        capturing.set()
        deadline = time.monotonic() + 20
        while len(tries) < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        total.add_(total)

    batches = iter(Loader(Dataset(range(3)).map(read), num_workers=1, collate_fn=lambda s: s[0]))
    total = next(batches)
    heddle.Graph.capture(heddle.Device(device).stream(), step)
    assert [batch.item() for batch in batches] == [1, 2]


def test_a_worker_keeps_its_thread_locals():
    local = threading.local()

    def count(_):
        local.calls = getattr(local, "calls", 0) + 1
        return local.calls

    assert [b.item() for b in Loader(Dataset(range(3)).map(count), num_workers=1)] == [1, 2, 3]


def test_a_loader_in_a_cycle_is_collected():
    class Trainer:
        def __init__(self):
            self.loader = Loader(Dataset(range(4)).map(self.augment), num_workers=2)

        def augment(self, sample):
            return sample

    trainer = Trainer()
    assert len(list(trainer.loader)) == 4
    threads = len(os.listdir("/proc/self/task"))
    watched = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert watched() is None
    deadline = time.monotonic() + 5
    while len(os.listdir("/proc/self/task")) > threads - 2:
        assert time.monotonic() < deadline


def test_samples_are_not_kept_from_epoch_to_epoch():
    alive = weakref.WeakSet()

    class Marker:
        def __init__(self, _):
            alive.add(self)

    loader = Loader(Dataset(range(64)).map(Marker), 4, num_workers=2)
    most = max(len(alive) for _ in range(5) for _ in loader)
    assert most <= 4 * 8  # Four batches ahead, the one in hand, and those being dropped.


SCRIPT = """
import os, signal, threading, time
import heddle
from heddle.data import Dataset, Loader

def slow(i):
    time.sleep(0.001)
    return heddle.tensor([i])

forked = Loader([3, 5], num_workers=2, collate_fn=sum)
list(forked)
if os.fork() == 0:
    os._exit(sum(forked))
print(os.waitstatus_to_exitcode(os.wait()[1]))

release = threading.Event()
stuck = Loader(Dataset([0]).map(lambda i: release.wait()), num_workers=1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try:
    list(stuck)
except KeyboardInterrupt:
    print(stuck.state_dict()["batches"].item())
busy = Loader(Dataset(range(10**6)).map(slow), 2, num_workers=3)
next(iter(busy))
threading.Thread(target=lambda: list(busy), daemon=True).start()
"""


def test_fork_ctrl_c_and_exit_do_not_hang():
    done = subprocess.run(
        [sys.executable, "-Wignore", "-c", SCRIPT], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "8\n0\n", "")


def test_a_loop_that_is_left_at_the_last_batch_ends_the_epoch():
    first, second = Loader(range(6), 2), Loader(range(6), 2)
    assert [len(list(zip(first, second, strict=False))) for _ in range(3)] == [3, 3, 3]
    assert (first.epoch, second.epoch) == (3, 3)


def test_seeds_reach_a_map_inside_a_wrapper():
    seeds = Dataset([0, 0]).map(lambda _, seed: seed, with_seed=True)

    class TwoViews:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return [seeds[index % 2], seeds[index % 2]]

    def drawn(**options):
        loader = Loader(TwoViews(), 4, **options)
        return [seed for _ in range(3) for batch in loader for seed in batch.flatten().tolist()]

    assert len({*drawn(), *drawn(seed=1)}) == 48
    assert drawn() == drawn(num_workers=2)
    even = Dataset(TwoViews()).filter(lambda views: views[0] % 2 == 0)
    assert list(even) == [views for views in Dataset(TwoViews()) if views[0] % 2 == 0]
    assert list(Dataset(TwoViews()).subset([3])) == [Dataset(TwoViews())[3]]
    assert list(seeds) == next(iter(Loader(seeds, 2))).tolist()


def test_a_loop_inside_a_loop_is_refused():
    loader = Loader(range(8), 2)
    outer = iter(loader)
    next(outer)
    assert len(list(loader)) == 3
    with pytest.raises(ValueError, match="give each loop its own loader"):
        next(outer)
    with pytest.raises(TypeError, match="batch_size cannot be None"):
        Loader(range(8), None)


def test_a_map_gets_a_mapping_of_the_users_own_as_it_is():
    class Attributes(dict):
        def __init__(self):
            self.__dict__ = self

    assert list(Dataset([Attributes()]).map(lambda own: setattr(own, "x", 1) or own)) == [{"x": 1}]


@pytest.mark.parametrize(
    "hold",
    [
        lambda items: collections.OrderedDict({0: items}),
        lambda items: collections.UserDict({0: items}),
        lambda items: Pair(items, 1),
    ],
)
def test_a_map_changes_only_its_own_containers(hold):
    def grow(sample):
        sample[0].append(2)
        return sample

    grown = Dataset([hold([1])]).map(grow)
    assert [grown[0], grown[0]] == [hold([1, 2])] * 2
    assert type(grown[0]) is type(hold([]))
