"""Direct PTX against NVRTC. A process has one compiler, so each side runs in its own."""

import functools
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import gemm
import gpu_decode
from measure import Figure, Result, Sample, Unavailable, alternate, gpu

# The sides of a product, or None for decoding.
Shape = tuple[int, int, int] | None


def open_gpu(compiler: str) -> str:
    os.environ["HEDDLE_CUDA_COMPILER"] = compiler
    if compiler == "nvrtc":
        os.environ.pop("HEDDLE_PTX_VERSION", None)
        os.environ.pop("HEDDLE_CUDA_ARCHITECTURE", None)
    try:
        return gpu().description
    except NotImplementedError as error:
        raise Unavailable(str(error)) from None


@functools.lru_cache(maxsize=1)
def prepare(shape: Shape) -> Sample:
    if shape is None:
        return gpu_decode.decode_sample(gpu(), "1B")[0]
    return gemm.gpu_samples(gpu(), *shape)[0]


def sample(shape: Shape) -> float:
    return prepare(shape)()


def against_nvrtc() -> Result:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as ptx, ProcessPoolExecutor(1, context) as nvrtc:
        device = ptx.submit(open_gpu, "ptx").result()
        peer_device = nvrtc.submit(open_gpu, "nvrtc").result()

        def compare(shape: Shape, rounds: int) -> Figure:
            return alternate(
                lambda: ptx.submit(sample, shape).result(),
                lambda: nvrtc.submit(sample, shape).result(),
                rounds,
            )

        products = [compare(shape, gemm.GPU_ROUNDS) for shape in gemm.LARGE_SHAPES]
        decoding = compare(None, gpu_decode.ROUNDS)
    # One figure for the products, so that they do not outweigh decoding.
    product = Figure(
        statistics.geometric_mean(figure.ours for figure in products),
        statistics.geometric_mean(figure.peer for figure in products),
    )
    figures = {"gpu.gemm.bf16.large": product, "gpu.decode.1b": decoding}
    return Result("TFLOP/s and GB/s", device, figures, {"peer_device": peer_device})
