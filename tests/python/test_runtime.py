"""Devices, streams, graphs and threads, from Python."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from programs import run_program

import heddle


def test_devices_and_events(device: str) -> None:
    opened = heddle.Device(device)
    assert (opened.name, str(opened)) == (device, device)
    stream = opened.stream()
    assert (stream.native_handle == 0) == (not device.startswith("cuda"))
    start = stream.record()
    x = heddle.ones(1 << 20, device=opened)
    end = stream.record()
    other = heddle.Stream(device)
    assert len({stream, opened.stream(), other}) == 2
    other.wait(end)
    other.synchronize()
    assert end.done() and end.seconds_since(start) > 0
    held = opened.memory_stats().allocated_bytes
    del x
    assert opened.memory_stats().allocated_bytes == held - (4 << 20)
    with pytest.raises(RuntimeError, match="cuda"):
        heddle.zeros(1, device="cuda:99")


def test_graph(device: str) -> None:
    stream = heddle.Device(device).stream()
    x = heddle.ones(3, device=device)
    graph = heddle.Graph.capture(stream, lambda: x.mul_(2).add_(x.amax()))
    assert x.tolist() == [1, 1, 1]
    graph.launch(stream)
    graph.launch(stream)
    assert x.tolist() == [16, 16, 16]

    def fail() -> None:
        x.zero_()
        raise KeyError("from the capture")

    with pytest.raises(KeyError, match="from the capture"):
        heddle.Graph.capture(stream, fail)
    assert x.tolist() == [16, 16, 16]


def test_a_graph_called_twice_keeps_both_results(device: str) -> None:
    stream = heddle.Device(device).stream()
    x = heddle.ones(2, 3, device=device)
    graph = heddle.Graph.capture(stream, lambda: (x.add_(1).T * 10, x[1, 1:]))
    first = graph.launch(stream)
    fixed = graph.launch(stream, fixed_outputs=True)
    last = graph.launch(stream)
    assert [t.tolist() for t in first] == [[[20, 20]] * 3, [2, 2]]
    assert [t.tolist() for t in last] == [t.tolist() for t in fixed] == [[[40, 40]] * 3, [4, 4]]
    assert heddle.Graph.capture(stream, lambda: x + 1).launch(stream).shape == (2, 3)
    assert heddle.Graph.capture(stream, lambda: None).launch(stream) is None
    for wrong in ({"x": x}, [x, None]):
        with pytest.raises(TypeError, match="sequence of tensors"):
            heddle.Graph.capture(stream, lambda result=wrong: result)


def test_an_adopted_stream_runs_in_pytorchs_order(device: str) -> None:
    opened = heddle.Device(device)
    if opened.type != "cuda":
        with pytest.raises(NotImplementedError, match="no native streams"):
            opened.adopt_stream(0)
        return
    x = torch.zeros(1 << 24, device=device)
    graph = heddle.Graph.capture(opened.stream(), lambda: heddle.from_dlpack(x).mul_(2)[:0])
    for theirs in (torch.cuda.Stream(device), torch.cuda.default_stream(device)):
        adopted = opened.adopt_stream(theirs.cuda_stream, theirs)
        with torch.cuda.stream(theirs):
            x.zero_()
            for _ in range(10):
                x.add_(1)
                graph.launch(adopted)
            assert (x == 2046).all()


def test_an_adopted_stream_stays_out_of_pytorchs_capture(gpu: str) -> None:
    opened, x, theirs = heddle.Device(gpu), heddle.zeros(1, device=gpu), torch.cuda.Stream(gpu)
    graph = heddle.Graph.capture(opened.stream(), lambda: x.add_(1)[:0])
    adopted = opened.adopt_stream(theirs.cuda_stream, theirs)
    y = torch.zeros(1, device=gpu)
    graph.launch(adopted)
    assert x.item() == 1
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=theirs):
        y.add_(1)
        with pytest.raises(ValueError, match="another framework is capturing"):
            graph.launch(adopted)
    graph.launch(adopted)
    assert x.item() == 2


def test_pytorch_may_synchronize_while_a_graph_is_made(gpu: str) -> None:
    stream, x = heddle.Device(gpu).stream(), heddle.ones(8, 8, device=gpu)

    def capture() -> list[heddle.Graph]:
        return [heddle.Graph.capture(stream, lambda: [x @ x for _ in range(30)]) for _ in range(50)]

    with ThreadPoolExecutor() as pool:
        graphs = pool.submit(capture)
        while not graphs.done():
            torch.cuda.synchronize(gpu)
        assert all(graph.launch(stream)[-1][0, 0].item() == 8 for graph in graphs.result())


def test_a_readback_has_the_values_of_its_moment(device: str) -> None:
    x = heddle.arange(6, device=device).view(2, 3)
    readback = heddle.read_async([x.T, (x > 2).sum(), x[:0].to(heddle.bfloat16)])
    x.zero_()
    assert [t.tolist() for t in readback] == [[[0, 3], [1, 4], [2, 5]], 3, []]
    assert readback.done() and len(readback) == 3
    assert (readback[-1].dtype, readback[-1].device.name) == (heddle.bfloat16, "cpu")
    with pytest.raises(IndexError, match="no tensor -4 among 3"):
        readback[-4]
    with pytest.raises(ValueError, match="no tensors"):
        heddle.read_async([])


def test_a_with_block_stops_a_profiler_that_names_fused_kernels(device: str) -> None:
    x = heddle.ones(64, device=device)
    with pytest.raises(KeyError), heddle.Profiler(device) as profiler:
        total = (x * 2 + x).tanh().sum()
        raise KeyError(total.shape)
    profile = profiler.profile
    assert [profile.kernels[span.kernel].name for span in profile.spans] == ["mul_add_tanh_sum"]
    assert heddle.Profiler(device).stop().spans == []


def test_profiler(device: str, tmp_path: Path) -> None:
    x = heddle.ones(64, 64, device=device)
    profiler = heddle.Profiler(device)
    results = [x @ x for _ in range(3)]
    profile = profiler.stop()
    (kernel,) = profile.kernels
    assert kernel.name.startswith("gemm") and kernel.calls == len(results)
    assert 0 < kernel.least_seconds <= kernel.most_seconds < kernel.seconds
    assert kernel.name in profile.table()
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == [kernel.name] * 3


def test_threads_that_free_foreign_memory(device: str) -> None:
    def work(number: int) -> float:
        total = 0.0
        for _ in range(200):
            total += heddle.from_numpy(np.full(8, number, np.float32)).to(device).sum().item()
        return total

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 1600, 3200, 4800]


def test_exit_with_work_queued_and_memory_shared(device: str) -> None:
    program = (
        "import sys, heddle, numpy;"
        "x = heddle.from_numpy(numpy.ones(9)).to(sys.argv[1]);"
        "y = (x + 1).cpu().numpy();"
        "z = x * 2 + 1"
    )
    assert run_program(program, device) == (0, "", "")


def test_exit_with_kernels_that_are_older_than_the_device(device: str) -> None:
    program = """
import sys, heddle
for name in "cpu", sys.argv[1]:
    x = heddle.ones(64, 64, device=name)
    assert (x @ x).sum().item() == 64**3
"""
    assert run_program(program, device) == (0, "", "")


def test_the_kernel_cache_is_shown_exported_and_cleared(tmp_path: Path) -> None:
    program = """
import heddle, os, sys
run = lambda x: print(x.sin().sum().item() > 0, x.device.kernel_stats().compiled)
if os.path.exists(sys.argv[1]):
    print(heddle.load_kernel_bundle(sys.argv[1]))
    run(heddle.tensor([1.0, 2.0], device="cpu"))
else:
    run(heddle.tensor([1.0, 2.0], device="cpu"))
    info = heddle.kernel_cache_info()
    assert info.folder == os.path.abspath("kernels") and 0 < info.bytes < info.limit_bytes
    print(info.entries, heddle.export_kernel_bundle(sys.argv[1]), heddle.clear_kernel_cache())
"""
    settings = {
        "HEDDLE_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(heddle.__file__).parents[1]),
    }

    def words() -> list[str]:
        command = [sys.executable, "-c", program, "app.bundle"]
        return subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | settings, text=True
        ).split()

    positive, compiled, *counts = words()
    assert positive == "True" and int(compiled) > 0 and counts == [compiled] * 3
    assert words() == [compiled, "True", "0"]
    with pytest.raises(OSError, match="absent"):
        heddle.load_kernel_bundle(tmp_path / "absent")
