"""Spreads clips over Ray workers. They send features back, so only the media must be on shared storage."""

import math
import os
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import psutil
import ray

from flocktune.cluster.placement import Placement, live_nodes
from flocktune.cluster.workers import WorkerRequest, WorkerShape
from flocktune.trainer.corpora.clip import Extracted, Fault
from flocktune.trainer.data.recipe import Recipe
from flocktune.trainer.devices import CPU, require_gpu
from flocktune.trainer.errors import DataError, DeviceError, PlacementError
from flocktune.trainer.extraction.cache import BATCH_CLIPS, Finished
from flocktune.trainer.extraction.extractor import Extractor, Request

_WORKER_BYTES = 3 << 30  # the presets' models, and a batch
_FAILED_STARTS = 5  # in a row; a worker can also go with its node
_TRIES = 2  # of a clip by itself, since a worker can also die with its node


class ExtractionWorker:
    def __init__(self, recipe: Recipe, shape: WorkerShape) -> None:
        import torch  # the driver has no use for it

        torch.set_num_threads(shape.threads)
        self._holds_gpu = bool(shape.gpus)
        self._extractor = Extractor(recipe, "cuda" if shape.gpus else "cpu")

    def ready(self) -> str | PlacementError:
        """Returns once Ray has found the worker a place: its device, or why it can't work there."""
        try:
            return require_gpu("hide the GPUs from Ray, with an empty CUDA_VISIBLE_DEVICES") if self._holds_gpu else CPU
        except DeviceError as error:
            return PlacementError(str(error))

    def extract(self, requests: Sequence[Request]) -> list[dict[str, Extracted]] | DataError:
        try:
            return self._extractor.extract(requests)
        except DataError as error:  # raised, it would reach the user inside Ray's traceback
            return DataError(str(error))


@dataclass(frozen=True)
class _Batch:
    requests: Sequence[Request]
    deaths: int = 0


def extract_on_workers(
    recipe: Recipe, requests: Sequence[Request], shared: bool, workers: int | None, devices: set[str]
) -> Finished:
    """On the connected Ray, which may be `shared` with others. Each worker's device is added to `devices`."""
    placement = Placement(WorkerRequest(workers if shared else _fitting_here(workers, len(requests))), shared)
    shape = _with_fewer_threads(placement.shape)
    size = min(BATCH_CLIPS, math.ceil(len(requests) / shape.count))
    batches = deque(_Batch(requests[first : first + size]) for first in range(0, len(requests), size))
    with closing(_Pool(recipe, shape, devices)) as pool:
        yield from pool.run(batches, placement)


def _fitting_here(workers: int | None, clips: int) -> int:
    """No more workers than clips, and by default no more than this machine's memory holds."""
    in_memory = max(1, psutil.virtual_memory().available // _WORKER_BYTES)
    return min(workers or min(WorkerRequest().size(live_nodes()).count, in_memory), clips)


def _with_fewer_threads(shape: WorkerShape) -> WorkerShape:
    # On a shared machine, threads that wait for each other cost more than they gain.
    most = os.environ.get("OMP_NUM_THREADS", "")
    return replace(shape, threads=min(shape.threads, int(most) or 1)) if most.isdecimal() else shape


class _Pool:
    """A worker gets clips only once it runs, so one that finds no place holds none back."""

    def __init__(self, recipe: Recipe, shape: WorkerShape, devices: set[str]) -> None:
        self._recipe, self._shape, self._devices = recipe, shape, devices
        self._worker_class: Any = ray.remote(num_cpus=shape.resources["CPU"], num_gpus=shape.gpus)(ExtractionWorker)
        self._calls: dict[Any, tuple[Any, _Batch | None]] = {}  # None: the worker is starting
        self._idle: list[Any] = []
        self._failed_starts = 0

    def run(self, batches: deque[_Batch], placement: Placement) -> Finished:
        while (busy := sum(bool(batch) for _, batch in self._calls.values())) or batches:
            wanted = min(placement.wanted(busy, all_are_full=bool(batches)), busy + len(batches))
            for _ in range(wanted - len(self._calls) - len(self._idle)):
                worker = self._worker_class.remote(self._recipe, self._shape)
                self._calls[worker.ready.remote()] = worker, None
            ready, _ = ray.wait(list(self._calls), timeout=1)
            if not ready:
                continue
            finished = self._collect(ready[0], batches)
            while self._idle and batches:  # before the results are stored, so that no worker waits for the disk
                worker, batch = self._idle.pop(), batches.popleft()
                self._calls[worker.extract.remote(batch.requests)] = worker, batch
            yield from finished

    def _collect(self, call: Any, batches: deque[_Batch]) -> list[tuple[Request, dict[str, Extracted]]]:
        worker, batch = self._calls.pop(call)
        try:
            results = ray.get(call)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            ray.kill(worker)
            self._failed_starts += batch is None
            if self._failed_starts >= _FAILED_STARTS * self._shape.count:
                raise PlacementError(f"workers can't start; is flocktune on every node? {error}") from None
            return _retry_or_give_up(batch, batches) if batch else []
        self._failed_starts = 0
        self._idle.append(worker)
        if isinstance(results, DataError | PlacementError):
            raise results
        if batch is None:
            self._devices.add(results)
            return []
        return list(zip(batch.requests, results, strict=True))

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._calls.values())):
            ray.kill(worker)


def _retry_or_give_up(batch: _Batch, batches: deque[_Batch]) -> list[tuple[Request, dict[str, Extracted]]]:
    """A file can crash a decoder. Its batch is tried again clip by clip, so that it takes no other with it."""
    if len(batch.requests) > 1:
        batches.extendleft(_Batch([request]) for request in batch.requests)
    elif batch.deaths + 1 < _TRIES:
        batches.appendleft(_Batch(batch.requests, batch.deaths + 1))
    else:
        fault = Fault("its worker died", "a decoder crashed, or memory ran out; try fewer --workers", cacheable=False)
        return [(request, dict.fromkeys(request.modalities, fault)) for request in batch.requests]
    return []
