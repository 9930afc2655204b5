"""Replicas, sharded optimizers and loaders, against PyTorch in one process on the joined batch."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from ranks import counts_for, on_device, outcomes, results

import heddle
import heddle.nn.functional as F
from heddle import data, nn, optim, train
from heddle import distributed as dist
from heddle.distributed import functional as across
from heddle.utils.checkpoint import checkpoint

IGNORED = -100


def make_model(nn):
    """Heddle's or PyTorch's. Its head is tied, a batch may skip `rare`, and none uses `idle`."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(11, 8)
            self.hidden, self.rare, self.idle = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(3, 3)
            self.head = nn.Linear(8, 11, bias=False)
            self.head.weight = self.embed.weight

        def forward(self, ids, is_rare=False):
            x = self.hidden(self.embed(ids)).tanh()
            return self.head(self.rare(x) if is_rare else x)

    return Model()


def replica(rank):
    heddle.manual_seed(rank)
    return make_model(nn).to(dist.get_device())


def arrays(named):
    return {name: own if own is None else own.detach().float().cpu().numpy() for name, own in named}


def weights(model):
    return {name: own.copy() for name, own in arrays(model.state_dict().items()).items()}


def batch(seed, rows, labelled):
    ids, labels = np.random.RandomState(seed).randint(11, size=(2, rows))
    labels[labelled:] = IGNORED
    return ids, labels


# For each step and rank, its micro-batches: rows, labelled rows, and whether it uses `rare`.
STEPS = [
    [[(40, 2, False)], [(200, 200, True)], [(5, 5, False)]],
    [[], [(7, 7, False), (9, 1, True), (3, 3, False)], [(4, 0, True)]],
    [[(6, 0, False), (6, 6, False)], [(0, 0, False)], []],
]


def micro_batches(step, rank):
    for place, (rows, labelled, is_rare) in enumerate(STEPS[step][rank]):
        yield *batch(100 * step + 10 * rank + place, rows, labelled), is_rare


def backward(replicas, model, step, rank, scale=lambda loss: loss):
    loss, weight = None, 0
    for ids, labels, is_rare in micro_batches(step, rank):
        replicas.accumulate(loss, weight)
        labels = on_device(labels)
        loss = scale(F.cross_entropy(model(on_device(ids), is_rare), labels))
        weight = (labels != IGNORED).sum()
    return replicas.backward(loss, weight)


def trains(rank, rule, shards, bucket_bytes):
    model = replica(rank)
    replicas = train.DataParallel(model, bucket_bytes=bucket_bytes)
    shard_over = dist.group.WORLD if shards else None
    optimizer = getattr(optim, rule)(
        model.parameters(), 0.05, weight_decay=0.1, max_grad_norm=0.5, shard_over=shard_over
    )
    history = [weights(model)]
    for step in range(len(STEPS)):
        loss = backward(replicas, model, step, rank)
        grads = arrays((name, own.grad) for name, own in model.named_parameters())
        optimizer.step()
        optimizer.zero_grad()
        history.append((loss.item(), optimizer.grad_norm().item(), grads, weights(model)))
    return history


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, own in ours.items():
        assert (own is None) == (theirs[name] is None), name
        if own is not None:
            np.testing.assert_allclose(own, theirs[name], rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(
    ("rule", "shards", "bucket_bytes"), [("SGD", False, 1), ("AdamW", True, 400)]
)
def test_unequal_and_empty_batches_give_the_gradient_of_one_process(
    rule, shards, bucket_bytes, device
):
    import torch

    for size in counts_for(device):
        first, *others = results(size, trains, rule, shards, bucket_bytes, device=device)
        for other in others:
            np.testing.assert_equal(other, first)
        model = make_model(torch.nn)
        model.load_state_dict({name: torch.tensor(own) for name, own in first[0].items()})
        optimizer = getattr(torch.optim, rule)(model.parameters(), 0.05, weight_decay=0.1)
        for step, (loss, norm, grads, stepped) in enumerate(first[1:]):
            batches = [own for rank in range(size) for own in micro_batches(step, rank)]
            logits = torch.cat([model(torch.tensor(ids), rare) for ids, _, rare in batches])
            labels = torch.tensor(np.concatenate([own[1] for own in batches]))
            expected = torch.nn.functional.cross_entropy(logits, labels)
            expected.backward()
            assert loss == pytest.approx(expected.item(), rel=1e-4)
            assert_close(grads, arrays((n, own.grad) for n, own in model.named_parameters()))
            total = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            assert norm == pytest.approx(total.item(), rel=1e-4)
            optimizer.step()
            optimizer.zero_grad()
            assert_close(stepped, weights(model))


def no_weight_and_earlier_gradients(rank):
    model = replica(rank)
    replicas = train.DataParallel(model)
    assert replicas.backward(None).isnan().item() and model.embed.weight.grad is None
    assert replicas.backward(model(on_device([1])).sum() * np.nan, 0).isnan().item()
    assert not model.embed.weight.grad.any().item()
    backward(replicas, model, 0, rank)
    once = model.embed.weight.grad.clone()
    backward(replicas, model, 0, rank)
    assert heddle.allclose(model.embed.weight.grad, 2 * once, atol=1e-6)

    model.zero_grad()
    model.hidden.requires_grad_(False)
    model.to(heddle.bfloat16)
    backward(replicas, model, 0, rank)
    assert model.hidden.weight.grad is None and model.embed.weight.grad.dtype == heddle.bfloat16
    assert (model.embed.weight.grad.float() - once).norm().item() < 0.05 * once.norm().item()


def test_gradients_add_up_and_follow_a_changed_module(device):
    results(2, no_weight_and_earlier_gradients, device=device)


def spoil(model, how):
    if how == "name":
        model.extra = nn.Linear(1, 1)
    elif how == "shape":
        model.idle = nn.Linear(3, 4)
    elif how == "dtype":
        model.rare.half()
    elif how == "tie":
        model.head.weight = nn.Parameter(model.embed.weight.detach().clone())
    elif how == "frozen":
        model.rare.requires_grad_(False)
    else:
        model.register_buffer("count", heddle.zeros(1), persistent=False)


def differing_replicas(rank):
    messages = {}
    for how in ("name", "shape", "dtype", "tie", "frozen", "buffer"):
        model = replica(rank)
        if rank == 2:
            spoil(model, how)
        with pytest.raises(ValueError, match="rank 0 has .*, but rank 2 has") as error:
            train.DataParallel(model)
        messages[how] = str(error.value)
    return messages


def test_replicas_that_differ_are_refused_on_every_rank():
    for messages in results(3, differing_replicas):
        assert "'extra.weight'" in messages["name"]
        assert "[3, 3]" in messages["shape"] and "'idle.weight' of f32 [4, 3]" in messages["shape"]
        assert "'rare.weight' of f16" in messages["dtype"]
        assert messages["tie"].count("tied to 'embed.weight'") == 1
        assert "the frozen parameter 'rare.weight'" in messages["frozen"]
        assert "nothing more" in messages["buffer"] and "'count'" in messages["buffer"]


def with_buffers(rank, broadcasts):
    heddle.manual_seed(rank)
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to(dist.get_device())
    model.register_buffer("table", on_device([rank + 1.0]).expand(3), persistent=False)
    replicas = train.DataParallel(model, broadcast_buffers=broadcasts)
    assert model.table.tolist() == [1, 1, 1]
    replicas.backward(model(heddle.randn(8, 2, device=dist.get_device())).exp().mean(), 8)
    views = on_device([[1.0], [2.0], [3.0]])
    model.register_buffer("row", views[0])
    for row in (0, rank + 1):
        model.row = views[row]
        replicas.backward(None)
    assert model.row.item() == (2 if broadcasts else rank + 2)
    return model[1].running_mean.tolist()


def test_buffers_are_those_of_rank_0(device):
    together, apart = (results(2, with_buffers, flag, device=device) for flag in (True, False))
    assert together[0] == together[1] == apart[0] != apart[1]


def with_quantised_weights(rank, folder):
    model = heddle.llm.load(folder, device=dist.get_device(), quantize="nf4")
    heddle.llm.add_lora(model)
    model.register_buffer("count", on_device([0]))
    replicas = train.DataParallel(model)
    before = {name: own._version for name, own in model.named_buffers()}
    if rank == 1:
        model.count += 1
    replicas.backward(model(on_device([[1, 2, rank]])).mean())
    assert len(before) > 1 and model.count.item() == 0
    return [name for name, own in model.named_buffers() if own._version != before[name]]


def test_only_buffers_that_were_written_are_sent(tmp_path):
    from tuning import save_base

    assert results(2, with_quantised_weights, save_base(tmp_path)) == [[], ["count"]]


def misuses(rank):
    model = replica(rank)
    replicas = train.DataParallel(model, allow_unused=False)

    def loss():
        return model(on_device([1]), rank == 1).sum()

    with pytest.raises(ValueError, match="no rank has a gradient for 'idle.weight'"):
        replicas.backward(loss())
    model.idle.requires_grad_(False)
    replicas.backward(loss())
    with pytest.raises(RuntimeError, match="call the DataParallel's backward"):
        loss().backward()
    heddle.autograd.grad(loss(), model.embed.weight)
    for call, message in [
        (lambda: replicas.backward(loss(), -1), "the weight is -1"),
        (lambda: replicas.backward(model(on_device([1]))), "one real number"),
        (lambda: replicas.backward(loss().detach()), "does not require a gradient"),
        (lambda: train.DataParallel(model), "is in another"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    model.rare = nn.Linear(8, 8)
    with pytest.raises(ValueError, match="other parameters now"):
        replicas.backward(loss())
    replicas = None
    loss().backward()


def test_misuses():
    results(2, misuses)


def half_a_step(rank, folder):
    model = nn.Linear(1, 1, bias=False)
    replicas, optimizer = train.DataParallel(model), optim.SGD(model.parameters())
    checkpoints = train.Checkpointer(folder, group=dist.group.WORLD, model=model)
    checkpoints.save()
    for abandon in (replicas.drop_accumulated, checkpoints.restore):
        replicas.accumulate(100 * model.weight.sum())
        with pytest.raises(ValueError, match="save after its backward"):
            checkpoints.save()
        model.zero_grad()
        abandon()
        replicas.backward(model.weight.sum())
        assert model.weight.grad.item() == 1
    with pytest.raises(ValueError, match="call its accumulate instead"):
        optimizer.accumulate(rank + 1)


def test_micro_batches_are_never_lost_or_counted_unasked(tmp_path):
    results(2, half_a_step, tmp_path)


def overlaps(rank):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4))
    replicas = train.DataParallel(model, bucket_bytes=1)
    x = model[0](heddle.ones(1, 4))
    # A call in the midst of the pass would match the other rank's only if both were as far.
    x.register_hook(lambda grad: dist.barrier() if rank == 0 else None)
    replicas.backward(model[1:](x).sum())


def test_buckets_set_off_during_the_backward_pass():
    for error in outcomes(2, overlaps):
        # Rank 0 has sent the later layers' buckets when its pass comes to the first layer.
        assert "rank 0 is in barrier" in str(error) and "the gradients of '0." in str(error)


def with_collectives_inside(rank, counts, on_subgroup):
    model, group = replica(rank), dist.new_group() if on_subgroup else None
    replicas = train.DataParallel(model, bucket_bytes=1)

    def shared(ids):
        x = across.all_reduce(own := model.embed(ids), group=group).sin()
        (slope,) = heddle.autograd.grad(x.sum(), own, create_graph=True)
        return x * slope

    for take, count in ((replicas.accumulate, counts[1 - rank]), (replicas.backward, counts[rank])):
        x = checkpoint(shared, on_device([rank]))
        logits = (model.rare(x) if rank else x) * (2 if take == replicas.backward else 1)
        take(F.cross_entropy(logits, on_device([3 if count else IGNORED])), count)
    return weights(model), arrays((name, own.grad) for name, own in model.named_parameters())


@pytest.mark.parametrize(("counts", "on_subgroup"), [((2, 200), False), ((0, 4), True)])
def test_a_model_may_communicate_itself(counts, on_subgroup, device):
    import torch

    (start, grads), _ = results(2, with_collectives_inside, counts, on_subgroup, device=device)
    model = make_model(torch.nn)
    model.load_state_dict({name: torch.tensor(own) for name, own in start.items()})
    total = model.embed(torch.tensor([0, 1])).sum(0)
    x = total.sin() * 2 * total.cos()
    for rank, logits in enumerate((x, model.rare(x))):
        for factor, count in ((1, counts[1 - rank]), (2, counts[rank])):
            loss = torch.nn.functional.cross_entropy(factor * logits, torch.tensor(3))
            (loss * count / (2 * sum(counts))).backward(retain_graph=True)
    assert_close(grads, arrays((name, own.grad) for name, own in model.named_parameters()))


def runs_out_first(rank, then, folder):
    model = replica(rank)
    replicas = train.DataParallel(model)
    for _ in range(3 if rank == 0 else 2):
        replicas.backward(model(on_device([rank])).sum())
    if then == "pads" and rank == 1:
        replicas.backward(None)
    if then == "saves":
        train.Checkpointer(folder, group=dist.group.WORLD, model=model).save()
    return model.embed.weight.grad.tolist()


def test_one_rank_has_3_batches_and_another_2(device, tmp_path):
    def run(then):
        return outcomes(2, runs_out_first, then, tmp_path, device=device, timeout=3000)

    first, second = run("pads")
    assert isinstance(first, list) and first == second
    collective = "rank 0 is in all_reduce(sum) of f32 [2] for a DataParallel's backward"
    assert f"rank 1 has left the job, but {collective}" in str(run("leaves")[0])
    for error in run("saves"):
        assert f"{collective}, but rank 1 is in a Checkpointer's save" in str(error)


def fails_in_backward(rank):
    model = replica(rank)
    replicas = train.DataParallel(model)
    x = model.embed(on_device([1]))
    x.register_hook(lambda grad: grad / (1 / (1 - rank)))
    try:
        replicas.backward(model.hidden(x).sum())
    except ZeroDivisionError:
        time.sleep(0.2)
        raise


def test_an_error_in_a_backward_pass_reaches_the_others():
    theirs, own = outcomes(2, fails_in_backward, timeout=3000)
    assert isinstance(own, ZeroDivisionError)
    assert "rank 1 gave up a DataParallel's backward: ZeroDivisionError" in str(theirs)


def make_optimizer(name, model, **options):
    if name != "Muon":
        return getattr(optim, name)(model.parameters(), 0.01, max_grad_norm=0.5, **options)
    matrices, rest = ([p for p in model.parameters() if (p.dim() == 2) == is_] for is_ in (1, 0))
    return optim.Muon([{"params": matrices}, {"params": rest, "use_muon": False}], **options)


def sharded_or_not(rank, name, dtype, shards):
    model = replica(rank).to(dtype)
    model.rare.requires_grad_(False)
    replicas = train.DataParallel(model)
    options = {"shard_over": dist.group.WORLD if shards else None}
    optimizer = make_optimizer(name, model, **options)
    # The first steps overflow in f16.
    scaler = heddle.amp.GradScaler(dist.get_device(), 2.0**19, enabled=dtype == heddle.float16)
    for step in range(9):
        model.rare.requires_grad_(step >= 5)
        backward(replicas, model, 0, rank, scaler.scale)
        if step % 2:
            del replicas  # The gradients are the same on all ranks, and so is this weight.
            optimizer.accumulate(2)
            backward(train.DataParallel(model), model, 1, rank, scaler.scale)
            optimizer.accumulate(3)
            replicas = train.DataParallel(model)
        if step in (3, 6):
            state = optimizer.state_dict() if step == 3 else optimizer.full_state_dict()
            optimizer = make_optimizer(name, model, **options)
            optimizer.load_state_dict(state)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    held = sum(own.numel() for key, own in optimizer.state_dict().items() if key[0].isdigit())
    return weights(model) | arrays(optimizer.full_state_dict().items()), held


@pytest.mark.parametrize(
    ("name", "dtype"), [("LAMB", "float32"), ("Muon", "float32"), ("Adam", "float16")]
)
def test_shards_hold_the_state_once_and_step_alike(name, dtype, device):
    if device.startswith("check"):
        pytest.skip("it is too slow to interpret")
    size = counts_for(device)[-1]
    dtype = getattr(heddle, dtype)
    (plain, whole), *_ = results(size, sharded_or_not, name, dtype, False, device=device)
    found = results(size, sharded_or_not, name, dtype, True, device=device)
    assert (plain["steps"] < 9) == (dtype == heddle.float16) and plain["steps"] > 3
    assert sum(held for _, held in found) == whole
    assert max(held for _, held in found) < 1.3 * whole / size
    for state, _ in found:
        np.testing.assert_equal(state, found[0][0])
        assert_close(state, plain)


def more_ranks_than_parameters(rank):
    weight = heddle.ones(3, requires_grad=True)
    optimizer = optim.Adam([weight], 0.1, max_grad_norm=1, shard_over=dist.group.WORLD)
    weight.sum().backward()
    optimizer.accumulate()
    optimizer.load_state_dict(shard := optimizer.state_dict())
    optimizer.step()
    assert optimizer.steps_taken() == 1
    assert optimizer.grad_norm().item() == pytest.approx(3**0.5)
    with pytest.raises(ValueError, match=f"only the state of rank {rank} of 2"):
        optim.Adam([weight]).load_state_dict(shard)
    with pytest.raises(ValueError, match="the ranks differ in their parameters"):
        optim.Adam([heddle.ones(rank + 1, requires_grad=True)], shard_over=dist.group.WORLD)
    with pytest.raises(ValueError, match="give the Checkpointer their group"):
        train.Checkpointer("unused", weight=weight, optimizer=optimizer)
    stepped = weight.tolist()
    holder = nn.ParameterList([nn.Parameter(weight)])
    optimizer = optim.SGD(holder.parameters(), max_grad_norm=1, shard_over=dist.group.WORLD)
    holder.double()[0].sum().backward()
    optimizer.step()
    assert optimizer.grad_norm().dtype == heddle.float64
    return stepped


def test_a_rank_may_own_nothing():
    np.testing.assert_allclose(results(2, more_ranks_than_parameters), 0.9, rtol=1e-6)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("length", "drop_last"), [(13, False), (17, False), (17, True), (2, False)]
)
def test_the_loaders_of_all_ranks_join_to_one(length, drop_last, workers):
    def loader(batch_size, **rank):
        samples = data.TensorDataset(heddle.arange(length))
        options = {"seed": 3, "drop_last": drop_last, "num_workers": workers}
        return data.Loader(samples, batch_size, shuffle=True, **options, **rank)

    whole, parts = loader(6), [loader(2, rank=rank, world_size=3) for rank in range(3)]
    for _ in range(2):
        for (expected,), *batches in zip(whole, *parts, strict=True):
            shares = [[] if own is None else own[0].tolist() for own in batches]
            assert [sample for share in shares for sample in share] == expected.tolist()
            assert max(map(len, shares)) - min(map(len, shares)) <= 1
            assert all(own is None or len(own[0]) > 0 for own in batches)
    other = loader(3, rank=1, world_size=2)
    other.load_state_dict(parts[0].state_dict())
    assert other.epoch == 2
    with pytest.raises(ValueError, match="no rank 3 in a world of 3"):
        loader(2, rank=3, world_size=3)
    with pytest.raises(ValueError, match="give the rank too"):
        loader(2, world_size=3)


class Part:
    """Each rank's own, which one may fail to give."""

    value, refuses = None, False

    def state_dict(self):
        if self.refuses:
            raise OSError("the disk is full")
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def saves(rank, folder, values):
    """Each rank has a disk of its own."""
    part = Part()
    checkpoints = train.Checkpointer(folder / f"disk{rank}", group=dist.group.WORLD, part=part)
    checkpoints.restore()
    restored = part.value
    for value in values:
        part.value, part.refuses = (value, rank), value is None and rank == 1
        checkpoints.save()
    return restored


def test_a_checkpoint_counts_only_when_all_ranks_have_it(tmp_path):
    def restart(*values, count=3):
        return outcomes(count, saves, tmp_path, values)

    def latest(rank):
        return max(tmp_path.glob(f"disk{rank}/rank-{rank}-of-3/checkpoint-*"))

    found = restart("a", "b", None)
    assert isinstance(found.pop(1), OSError)
    assert all("rank 1 has failed" in str(own) and "disk is full" in str(own) for own in found)
    assert {latest(rank).name for rank in range(3)} == {"checkpoint-000002"}
    assert restart("c") == [("b", rank) for rank in range(3)]

    # As a kill leaves it after all have written theirs, and before rank 2 has renamed its own.
    latest(2).rename(latest(2).with_name(".waiting-000003"))
    assert restart() == [("c", rank) for rank in range(3)]

    for error in restart(count=2):
        assert "holds a run of 3 ranks, and this one has 2" in str(error)
    with pytest.raises(ValueError, match="holds a run of 3 ranks, and this one has 1"):
        train.Checkpointer(tmp_path / "disk0", part=Part()).restore()

    (latest(1) / "part.state.json").write_text("{}")
    assert all("has changed since it was saved" in str(error) for error in restart())
    shutil.rmtree(tmp_path / "disk1")
    assert all("lacks checkpoint 3, which another rank has" in str(error) for error in restart())


def test_disks_that_have_changed_ranks_are_refused(tmp_path):
    for run in ("ours", "theirs"):
        results(2, saves, tmp_path / run, [run])
    for rank, disk in enumerate(["ours/disk1", "ours/disk0"]):
        shutil.copytree(tmp_path / disk, tmp_path / f"swapped/disk{rank}")
    for error in outcomes(2, saves, tmp_path / "swapped", []):
        assert "lacks checkpoint 1, which another rank has" in str(error)
    for rank, disk in enumerate(["ours/disk0", "theirs/disk1"]):
        shutil.copytree(tmp_path / disk, tmp_path / f"mixed/disk{rank}")
    for error in outcomes(2, saves, tmp_path / "mixed", []):
        assert "the ranks differ in their checkpoints" in str(error)


def stored_run(rank, folder):
    """Takes the first two steps and saves, or restores that. Then it takes a third."""
    model = nn.ParameterList([heddle.ones(2), heddle.ones(3)])
    optimizer = optim.Adam(model.parameters(), 0.1, shard_over=dist.group.WORLD)
    checkpoints = train.Checkpointer(folder, group=dist.group.WORLD, model=model, adam=optimizer)
    is_restored = checkpoints.restore() is not None
    for step in range(2 if is_restored else 0, 3):
        if step == 2 and not is_restored:
            checkpoints.save()
        sum(((own - step) ** 2).sum() for own in model).backward()
        optimizer.step()
        optimizer.zero_grad()
    return is_restored, heddle.cat(list(model)).tolist()


def test_the_first_format_of_a_run_on_ranks_still_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "train/fixtures/ranks-1", tmp_path / "stored")
    (_, expected), _ = results(2, stored_run, tmp_path / "fresh")
    for is_restored, found in results(2, stored_run, tmp_path / "stored"):
        assert is_restored and found == pytest.approx(expected, rel=1e-5)


def moves(rank, source, folder):
    model = replica(rank)
    checkpoints = train.Checkpointer(folder, group=dist.group.WORLD, model=model)
    if source:
        checkpoints.restore(source)
    return checkpoints.save(), weights(model)


def test_one_ranks_checkpoint_can_start_another_number_of_ranks(tmp_path):
    (path, saved), _ = results(2, moves, None, tmp_path / "two")
    for _, restored in results(3, moves, path, tmp_path / "three"):
        np.testing.assert_equal(restored, saved)
