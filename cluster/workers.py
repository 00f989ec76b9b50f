"""How many workers a search gets, and what each asks of Ray."""

import math
from dataclasses import dataclass

from flocktune.trainer.errors import PlacementError

Resources = dict[str, float]

MAX_WORKERS = 2048
NODE_TIMEOUT = 900.0
_ROUNDING = 1e-9


@dataclass(frozen=True)
class WorkerShape:
    count: int
    threads: int
    gpus: float

    @property
    def resources(self) -> Resources:
        # A GPU worker is placed by its GPU alone, so that a node short of cores still uses all its GPUs.
        return {"CPU": 0, "GPU": self.gpus} if self.gpus else {"CPU": self.threads}

    def places_on(self, nodes: list[Resources]) -> int:
        if not self.gpus:
            return sum(int(node.get("CPU", 0) // self.threads) for node in nodes)
        if self.gpus < 1:  # a share can't straddle two GPUs
            return _total(nodes, "GPU") * int(1 / self.gpus + _ROUNDING)
        return sum(int(node.get("GPU", 0) // self.gpus) for node in nodes)


@dataclass(frozen=True)
class WorkerRequest:
    """None leaves a setting to the cluster's size."""

    workers: int | None = None
    gpus_per_worker: float | None = None
    max_gpus: float | None = None
    node_timeout: float = NODE_TIMEOUT

    def size(self, nodes: list[Resources], shared: bool = False) -> WorkerShape:
        """By default a worker for each GPU, or without GPUs, for each core. Others may use a `shared` cluster too."""
        cpus, gpus = _total(nodes, "CPU"), min(_total(nodes, "GPU"), self.max_gpus or math.inf)
        if (each := self.gpus_per_worker) is None:
            each = _share_of_a_gpu(self.workers or 1, gpus) if gpus else 0
        if each > (most := max(node.get("GPU", 0) for node in nodes)):
            raise PlacementError(f"gpus_per_worker is {each:g}, but no node has more than {most:g} GPUs")
        if not (each or cpus):
            raise PlacementError("no node offers CPUs or GPUs to run workers on; `ray status` shows which have joined")
        count = int(min(self.workers or WorkerShape(1, 1, each).places_on(nodes), within_cap(each, self.max_gpus)))
        # Cores left over become threads only on one machine; across several, wide workers might not all find a place.
        threads = max(1, cpus // count) if len(nodes) == 1 and not shared else 1
        return WorkerShape(count, threads, each)


def within_cap(gpus_per_worker: float, max_gpus: float | None) -> float:
    """The most workers that `max_gpus` allows."""
    return math.floor(max_gpus / gpus_per_worker + _ROUNDING) if max_gpus and gpus_per_worker else math.inf


def _total(nodes: list[Resources], name: str) -> int:
    return int(sum(node.get(name, 0) for node in nodes))


def _share_of_a_gpu(workers: int, gpus: float) -> float:
    share = 1 / math.ceil(workers / int(gpus)) if gpus >= 1 else gpus / workers
    # Ray counts resources in steps of 0.0001, and rounding up would leave the last sharer without a place.
    return math.floor(10_000 * share + _ROUNDING) / 10_000
