"""The webgpu device against CUDA on the same GPU."""

import torch
from measure import (
    Result,
    Unavailable,
    against_copy,
    alternate,
    gpu,
    heddle_seconds,
    require_close,
    torch_gpu_seconds,
)

import heddle

GEMM_SIZE = 4096
STREAM_ELEMENTS = 2**26
ROUNDS = 15


def same_gpu() -> heddle.Device:
    gpu()
    name = torch.cuda.get_device_name()
    for device in heddle.devices():
        if device.name.startswith("webgpu") and name in device.description:
            return device
    raise Unavailable(f"webgpu has no adapter for {name}; run `heddle devices`")


def upload(tensor: torch.Tensor, device: heddle.Device) -> heddle.Tensor:
    return heddle.from_numpy(tensor.cpu().numpy()).to(device)


def download(tensor: heddle.Tensor) -> torch.Tensor:
    return torch.from_numpy(tensor.to("cpu").numpy())


def gemm() -> Result:
    device = same_gpu()
    torch.set_float32_matmul_precision("highest")
    a, b = (torch.randn(GEMM_SIZE, GEMM_SIZE, device="cuda") for _ in range(2))
    our_a, our_b = upload(a, device), upload(b, device)
    require_close(download(our_a @ our_b), (a @ b).cpu(), 1e-5)
    operations = 2e-12 * GEMM_SIZE**3
    figure = alternate(
        lambda: operations / heddle_seconds(device, lambda: our_a @ our_b, 5),
        lambda: operations / torch_gpu_seconds(lambda: a @ b, 5),
        rounds=ROUNDS,
    )
    return Result("TFLOP/s", device.description, {"x".join([str(GEMM_SIZE)] * 3): figure})


def stream() -> Result:
    device = same_gpu()
    a, b = (torch.rand(STREAM_ELEMENTS) for _ in range(2))
    our_a, our_b = upload(a, device), upload(b, device)
    require_close(download(our_a + our_b), a + b, 0)
    require_close(download(our_a.sum()), a.double().sum(), 1e-5)
    figures = {
        "add": against_copy(device, lambda: our_a + our_b, 3 * a.nbytes),
        "sum": against_copy(device, our_a.sum, a.nbytes),
    }
    return Result("GB/s", device.description, figures)
