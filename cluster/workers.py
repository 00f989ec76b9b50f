"""How many workers a search gets, and what each asks of Ray."""

import math
from dataclasses import dataclass


class PlacementError(ValueError):
    """A request that the cluster can't meet."""


@dataclass(frozen=True)
class WorkerShape:
    count: int
    threads: int
    gpus: float

    @property
    def resources(self) -> dict[str, float]:
        # A GPU worker is placed by its GPU alone, so that a node short of cores still uses all its GPUs.
        return {"CPU": 0, "GPU": self.gpus} if self.gpus else {"CPU": self.threads}


def size_workers(
    nodes: list[dict[str, float]], workers: int | None = None, gpus_per_worker: float | None = None
) -> WorkerShape:
    """By default one worker for each GPU, or without GPUs, one for each core. `nodes` are their Ray resources."""
    cpus = int(sum(node.get("CPU", 0) for node in nodes))
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if gpus_per_worker is None:
        gpus_per_worker = _share_of_a_gpu(math.ceil((workers or gpus) / gpus)) if gpus else 0
    if gpus_per_worker:
        most = max(node.get("GPU", 0) for node in nodes)
        if gpus_per_worker > most:
            raise PlacementError(f"gpus_per_worker is {gpus_per_worker:g}, but no node has more than {most:g} GPUs")
        per_gpu = int(1 / gpus_per_worker + 1e-9)
        fitting = gpus * per_gpu if per_gpu else sum(int(node.get("GPU", 0) // gpus_per_worker) for node in nodes)
    else:
        if not cpus:
            raise PlacementError("the cluster has no CPUs or GPUs to run workers on")
        fitting = cpus
    count = workers or fitting
    # Cores left over become threads only on one machine; across several, wide workers might not all find a place.
    threads = max(1, cpus // count) if len(nodes) == 1 else 1
    return WorkerShape(count, threads, gpus_per_worker)


def _share_of_a_gpu(sharers: int) -> float:
    # Ray counts resources in steps of 0.0001, and rounding up would leave the last sharer without a place.
    return math.floor(10_000 / sharers) / 10_000
