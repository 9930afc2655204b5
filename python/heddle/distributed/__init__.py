"""Collectives between processes, with PyTorch's names. `include/heddle/dist/` has the contracts.

As in PyTorch, `src` and `dst` are ranks of the whole job, whichever the group.
"""

from heddle._core import DistError
from heddle._core.distributed import ReduceOp
from heddle.distributed import functional
from heddle.distributed._collectives import (
    Work,
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    all_to_all_single,
    barrier,
    broadcast,
    gather,
    irecv,
    isend,
    recv,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
    send,
    send_recv,
)
from heddle.distributed._groups import (
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_device,
    get_local_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_initialized,
    new_group,
)

__all__ = [
    "DistError",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "destroy_process_group",
    "functional",
    "gather",
    "get_backend",
    "get_device",
    "get_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "irecv",
    "is_initialized",
    "isend",
    "new_group",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "send",
    "send_recv",
]
