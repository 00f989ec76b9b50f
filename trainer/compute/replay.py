"""Turns a tape's operations into one call: a CUDA graph where it can be captured, else a plain loop."""

import logging
from functools import partial

import torch

from flocktune.trainer.compute.products import Operation, run_each

logger = logging.getLogger(__name__)


def replayer(operations: list[Operation], as_graph: bool) -> Operation:
    """The operations must be safe to run an extra time, as capturing a graph does."""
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
