"""How many workers a search gets, and what each asks of Ray."""

import math
from dataclasses import dataclass, replace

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
    # Else a GPU worker is placed by its GPU alone, so that a node short of cores still uses all its GPUs.
    reserves_cpus: bool = False

    @property
    def resources(self) -> Resources:
        return {"CPU": self.threads * self.reserves_cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.threads}

    def places_on(self, nodes: list[Resources]) -> int:
        return sum(map(self._places_on_one, nodes))

    def _places_on_one(self, node: Resources) -> int:
        by_cpus, gpus = int(node.get("CPU", 0) // self.threads), int(node.get("GPU", 0))
        if not self.gpus:
            return by_cpus
        # A share can't straddle two GPUs.
        by_gpus = gpus * int(1 / self.gpus + _ROUNDING) if self.gpus < 1 else int(gpus // self.gpus)
        return min(by_cpus, by_gpus) if self.reserves_cpus else by_gpus


@dataclass(frozen=True)
class WorkerRequest:
    """None leaves a setting to the cluster's size."""

    workers: int | None = None
    gpus_per_worker: float | None = None
    max_gpus: float | None = None
    node_timeout: float = NODE_TIMEOUT
    cpus_per_worker: int | None = None

    @property
    def cpus(self) -> int:
        """What a private Ray must offer for the workers that were asked for."""
        return (self.workers or 1) * (self.cpus_per_worker or 1)

    def one_worker(self, gpus: float) -> WorkerShape:
        return WorkerShape(1, self.cpus_per_worker or 1, gpus, reserves_cpus=self.cpus_per_worker is not None)

    def size(self, nodes: list[Resources], shared: bool = False) -> WorkerShape:
        """By default a worker for each GPU, or without GPUs, for each core. Others may use a `shared` cluster too."""
        cpus, gpus = _total(nodes, "CPU"), min(_total(nodes, "GPU"), self.max_gpus or math.inf)
        if (each := self.gpus_per_worker) is None:
            each = _share_of_a_gpu(self.workers or 1, gpus) if gpus else 0
        if each > (most := max(node.get("GPU", 0) for node in nodes)):
            raise PlacementError(f"gpus_per_worker is {each:g}, but no node has more than {most:g} GPUs")
        if not (each or cpus):
            raise PlacementError("no node offers CPUs or GPUs to run workers on; `ray status` shows which have joined")
        if not (places := (one := self.one_worker(each)).places_on(nodes)):
            raise PlacementError(
                f"cpus_per_worker is {one.threads}, but no node {'with the GPUs ' * bool(each)}has so many"
            )
        count = int(min(self.workers or places, within_cap(each, self.max_gpus)))
        # Cores left over become threads only on one machine; across several, wide workers might not all find a place.
        threads = max(1, cpus // count) if len(nodes) == 1 and not shared else 1
        return replace(one, count=count, threads=self.cpus_per_worker or threads)


def within_cap(gpus_per_worker: float, max_gpus: float | None) -> float:
    """The most workers that `max_gpus` allows."""
    return math.floor(max_gpus / gpus_per_worker + _ROUNDING) if max_gpus and gpus_per_worker else math.inf


def _total(nodes: list[Resources], name: str) -> int:
    return int(sum(node.get(name, 0) for node in nodes))


def _share_of_a_gpu(workers: int, gpus: float) -> float:
    share = 1 / math.ceil(workers / int(gpus)) if gpus >= 1 else gpus / workers
    # Ray counts resources in steps of 0.0001, and rounding up would leave the last sharer without a place.
    return math.floor(10_000 * share + _ROUNDING) / 10_000
