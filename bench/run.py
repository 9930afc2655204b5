"""Measures Heddle against its peers. docs/performance.md has the method of each case."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import all_reduce
import attention
import cpu_decode
import finetune
import gemm
import gemm_kinds
import gpu_decode
import hybrid_layers
import libraries
import ptx
import serve_engine
import serve_http
import serve_quantized
import sweep
import training
import webgpu
from measure import Result, Unavailable, give_back_memory

import tensor

CASES: dict[str, Callable[[], Result]] = {
    "gpu.gemm.bf16.large": gemm.gpu_large,
    "gpu.gemm.bf16.layouts": gemm_kinds.layouts,
    "gpu.gemm.bf16.small": gemm_kinds.small,
    "gpu.gemm.bf16.ragged": gemm_kinds.ragged,
    "gpu.gemm.bf16.skinny": gemm_kinds.skinny,
    "gpu.gemm.bf16.general": gemm_kinds.general,
    "gpu.gemm.fp8": gemm_kinds.fp8,
    "gpu.gemm.tf32": gemm_kinds.tf32,
    "gpu.gemm.f32": gemm_kinds.f32,
    "gpu.gemm.f64": gemm_kinds.f64,
    "gpu.gemm.grouped": gemm_kinds.grouped,
    "gpu.gemm.int4": gemm_kinds.int4,
    "gpu.sweep.gemm": sweep.gemm,
    "gpu.attention.forward": attention.forward,
    "gpu.attention.backward": attention.backward,
    "gpu.attention.paged": attention.paged,
    "gpu.conv.forward": libraries.conv_forward,
    "gpu.conv.backward": libraries.conv_backward,
    "gpu.rows.short": partial(libraries.rows, 32768, 4096),
    "gpu.rows.long": partial(libraries.rows, 2048, 131072),
    "gpu.prim.scan": libraries.scan,
    "gpu.prim.sort": libraries.sort,
    "gpu.prim.topk": libraries.topk,
    "gpu.fft.smooth": partial(libraries.fft, 256, 1000, 4096),
    "gpu.fft.hard": partial(libraries.fft, 2**20, 4099),
    "gpu.rand": libraries.rand,
    "gpu.sparse.spmv": libraries.sparse_product,
    "gpu.sparse.spmm": partial(libraries.sparse_product, libraries.SPARSE_COLUMNS),
    "gpu.decode.1b": partial(gpu_decode.decode, "1B"),
    "gpu.decode.8b": partial(gpu_decode.decode, "8B"),
    "gpu.serve.int4": serve_quantized.int4,
    "gpu.serve.gguf": serve_quantized.gguf,
    "gpu.serve.http": serve_http.http,
    "gpu.serve.batch": serve_engine.batch,
    "gpu.serve.prefill": serve_engine.prefill,
    "gpu.serve.start": serve_engine.start,
    "gpu.tensor.stream": tensor.stream,
    "gpu.tensor.fused": tensor.gpu_fused,
    "gpu.tensor.overhead": tensor.overhead,
    "gpu.train.gpt": training.gpt,
    "gpu.train.resnet": training.resnet,
    "gpu.finetune.1b": partial(finetune.against_peft, "1B"),
    "gpu.finetune.memory": finetune.memory,
    "gpu.finetune.8b": partial(finetune.against_peft, "8B"),
    "gpu.finetune.nf4": finetune.nf4,
    "gpu.hybrid": hybrid_layers.layers,
    "gpu.ptx": ptx.against_nvrtc,
    "gpu.webgpu.stream": webgpu.stream,
    "gpu.webgpu.gemm": webgpu.gemm,
    "cpu.gemm.f32": gemm.cpu_f32,
    "cpu.tensor.fused": tensor.cpu_fused,
    "cpu.attention": attention.cpu,
    "cpu.conv": libraries.conv_cpu,
    "cpu.decode": cpu_decode.decode,
    "cpu.serve.quantized": serve_quantized.cpu,
    "cpu.dist.all_reduce": all_reduce.on_gloo,
}


def current_commit() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def to_row(case: str, result: Result, commit: str) -> dict[str, object]:
    shapes = result.shapes
    ours = statistics.geometric_mean(figure.ours for figure in shapes.values())
    peer = statistics.geometric_mean(figure.peer for figure in shapes.values())
    return {
        "case": case,
        "ratio": ours / peer,
        "ours": ours,
        "peer": peer,
        "unit": result.unit,
        "device": result.device,
        "commit": commit,
        "shapes": {
            name: {"ours": figure.ours, "peer": figure.peer, "ratio": figure.ours / figure.peer}
            for name, figure in shapes.items()
        },
        **result.notes,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="CASE_PREFIX", help="default: every case")
    parser.add_argument("--out", type=Path, required=True, help="gains one JSON object a case")
    parser.add_argument("--commit", default=current_commit(), help="for a copy without git")
    options = parser.parse_args()
    for prefix in options.prefixes:
        if not any(case.startswith(prefix) for case in CASES):
            parser.error(f"no case starts with {prefix}; there are {', '.join(CASES)}")

    missed = 0
    with options.out.open("a", encoding="utf-8") as out:
        for case, run in CASES.items():
            if not case.startswith(tuple(options.prefixes) or ""):
                continue
            try:
                row = to_row(case, run(), options.commit)
                give_back_memory()
            except Unavailable as reason:
                print(f"{case}: not measured: {reason}", file=sys.stderr)
                missed += 1
                continue
            print(json.dumps(row), file=out, flush=True)
            print("{case}: {ratio:.3f} ({ours:.1f} against {peer:.1f} {unit})".format_map(row))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
