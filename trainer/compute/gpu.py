"""What this process can use of a GPU: the Triton kernels, CUDA graphs, and a share of its memory."""

import logging
import os
from functools import cache, partial
from pathlib import Path

import torch

from flocktune.trainer.compute.products import Operation, run_each
from flocktune.trainer.files.node_cache import cache_root, can_write

# What CUDA and its libraries take in each process, which torch's limit doesn't count.
_CONTEXT_BYTES = 1 << 30

logger = logging.getLogger(__name__)


@cache
def has_kernels(device: torch.device) -> bool:
    """The modules named *_kernel need Triton, so they are imported only where this holds."""
    if device.type != "cuda":
        return False
    try:
        if not can_write(Path("~/.triton").expanduser()):  # where Triton keeps what it compiles
            os.environ.setdefault("TRITON_HOME", str(cache_root()))
        from flocktune.trainer.compute.attention_kernel import pooled_weights

        queries, keys, lengths, weights = torch.ones(4, 1, 1, 16, 16, device=device)
        pooled_weights(queries, keys, (lengths, lengths), weights)()
    except Exception as error:  # no Triton, say, or no C compiler for it
        logger.warning("Triton can't compile the GPU kernels, so training uses slower plain calls: %s", error)
        return False
    return True


def limit_memory(device: torch.device, share: float) -> None:
    """From now on this process runs out of memory at the end of its share, and leaves the rest to its neighbours."""
    if not 0 < share <= 1:
        raise ValueError(f"gpu_share is {share}; it must be above 0 and at most 1")
    if device.type == "cuda" and share < 1:
        total = torch.cuda.mem_get_info(device)[1]
        if share * total <= _CONTEXT_BYTES:
            raise ValueError(
                f"a share of {share} is {share * total / 2**30:.1f} GiB of this GPU, and CUDA itself needs"
                f" about {_CONTEXT_BYTES >> 30} GiB in each worker; give each worker more of the GPU"
            )
        torch.cuda.set_per_process_memory_fraction(share - _CONTEXT_BYTES / total, device.index)


def available_bytes(device: torch.device) -> int:
    """What is left of this process's share, and no more than is free."""
    free, total = torch.cuda.mem_get_info(device)
    limit = int(total * torch.cuda.get_per_process_memory_fraction(device.index))
    return min(free + torch.cuda.memory_reserved(device), limit) - torch.cuda.memory_allocated(device)


def replayer(operations: list[Operation], as_graph: bool) -> Operation:
    """One call for a tape's operations. They must be safe to run an extra time, as capturing a graph does."""
    run = partial(run_each, operations)
    if as_graph:
        try:
            return _CudaGraph(run)
        except Exception as error:
            logger.warning("CUDA graph capture failed, so steps are launched one kernel at a time: %s", error)
    return run


class _CudaGraph:
    def __init__(self, run: Operation) -> None:
        self._run = run  # keeps alive the buffers that the graph reads and writes
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run()  # libraries set themselves up on first use, which they can't do during a capture
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                run()
        torch.cuda.current_stream().wait_stream(stream)

    def __call__(self) -> None:
        self._graph.replay()
