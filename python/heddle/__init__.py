"""Tensors on Heddle's kernels, with PyTorch's names and semantics."""

# A name that is imported as itself is public.
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from heddle import amp as amp
from heddle import autograd as autograd
from heddle import autotune as autotune
from heddle import data as data
from heddle import distributed as distributed
from heddle import fft as fft
from heddle import io as io
from heddle import linalg as linalg
from heddle import llm as llm
from heddle import nn as nn
from heddle import optim as optim
from heddle import sparse as sparse
from heddle import train as train
from heddle import utils as utils
from heddle._arrays import as_tensor as as_tensor
from heddle._arrays import from_numpy as from_numpy
from heddle._arrays import is_tensor as is_tensor
from heddle._arrays import tensor as tensor
from heddle._core import Device as Device
from heddle._core import Event as Event
from heddle._core import Generator as Generator
from heddle._core import Graph as Graph
from heddle._core import KernelCacheInfo as KernelCacheInfo
from heddle._core import KernelStats as KernelStats
from heddle._core import MemoryGuard as MemoryGuard
from heddle._core import MemoryInfo as MemoryInfo
from heddle._core import MemoryPressure as MemoryPressure
from heddle._core import MemoryReservation as MemoryReservation
from heddle._core import MemoryStats as MemoryStats
from heddle._core import MemoryWatchdog as MemoryWatchdog
from heddle._core import NumericalChecks as NumericalChecks
from heddle._core import NumericalError as NumericalError
from heddle._core import OutOfMemoryError as OutOfMemoryError
from heddle._core import OutOfMemoryPolicy as OutOfMemoryPolicy
from heddle._core import Profile as Profile
from heddle._core import Profiler as Profiler
from heddle._core import QuantizedWeight as QuantizedWeight
from heddle._core import Readback as Readback
from heddle._core import SparseTensor as SparseTensor
from heddle._core import Stream as Stream
from heddle._core import Tensor as Tensor
from heddle._core import clear_kernel_cache as clear_kernel_cache
from heddle._core import devices as devices
from heddle._core import dtype as dtype
from heddle._core import export_kernel_bundle as export_kernel_bundle
from heddle._core import get_float32_matmul_precision as get_float32_matmul_precision
from heddle._core import is_grad_enabled as is_grad_enabled
from heddle._core import kernel_cache_info as kernel_cache_info
from heddle._core import layout as layout
from heddle._core import load_kernel_bundle as load_kernel_bundle
from heddle._core import memory_format as memory_format
from heddle._core import numerical_checks as numerical_checks
from heddle._core import read_async as read_async
from heddle._core import set_float32_matmul_precision as set_float32_matmul_precision
from heddle._core import set_numerical_checks as set_numerical_checks
from heddle._core.functions import *  # noqa: F403
from heddle._limits import finfo as finfo
from heddle._limits import iinfo as iinfo
from heddle._scans import associative_reduce as associative_reduce
from heddle._scans import associative_scan as associative_scan
from heddle.amp import autocast as autocast
from heddle.amp import get_autocast_dtype as get_autocast_dtype
from heddle.amp import is_autocast_enabled as is_autocast_enabled
from heddle.autograd import enable_grad as enable_grad
from heddle.autograd import no_grad as no_grad
from heddle.autograd import set_grad_enabled as set_grad_enabled
from heddle.sparse import sparse_bsr_tensor as sparse_bsr_tensor
from heddle.sparse import sparse_coo_tensor as sparse_coo_tensor
from heddle.sparse import sparse_csc_tensor as sparse_csc_tensor
from heddle.sparse import sparse_csr_tensor as sparse_csr_tensor
from heddle.sparse import sparse_ell_tensor as sparse_ell_tensor

device = Device

contiguous_format = memory_format.contiguous_format
channels_last = memory_format.channels_last
channels_last_3d = memory_format.channels_last_3d

sparse_csr = layout.sparse_csr
sparse_csc = layout.sparse_csc
sparse_coo = layout.sparse_coo
sparse_bsr = layout.sparse_bsr
sparse_ell = layout.sparse_ell

bool = dtype.bool
int8 = dtype.int8
int16 = short = dtype.int16
int32 = int = dtype.int32
int64 = long = dtype.int64
uint8 = dtype.uint8
uint16 = dtype.uint16
uint32 = dtype.uint32
uint64 = dtype.uint64
float8_e4m3fn = dtype.float8_e4m3fn
float8_e5m2 = dtype.float8_e5m2
float16 = half = dtype.float16
bfloat16 = dtype.bfloat16
float32 = float = dtype.float32
float64 = double = dtype.float64
complex64 = cfloat = dtype.complex64
complex128 = cdouble = dtype.complex128
