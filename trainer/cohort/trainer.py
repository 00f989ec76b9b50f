"""Takes jobs at any time, trains those of one shape as a stack, and hands back each result as it comes."""

import dataclasses
import heapq
import itertools
import logging
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from flocktune.trainer.batches.device_table import DeviceTable
from flocktune.trainer.batches.feed import Feed
from flocktune.trainer.cohort.capacity import device_bytes, is_out_of_memory, member_bytes, stack_capacity
from flocktune.trainer.cohort.checkpoint import restore_member, save_member
from flocktune.trainer.cohort.member import FoldRows, Member
from flocktune.trainer.cohort.passes import prediction_rows
from flocktune.trainer.cohort.results import result_of
from flocktune.trainer.cohort.stack import Stack
from flocktune.trainer.compute.replay import arithmetic
from flocktune.trainer.data.dataset import Dataset
from flocktune.trainer.jobs import Checkpoint, Failed, Trained, TrainingJob
from flocktune.trainer.models.network import Network, build_network
from flocktune.trainer.settings import ModelSettings, TrainingSettings

MOST_STACKS = 4

Event = Trained | Failed | Checkpoint

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StackShape:
    """What the members of a stack have in common."""

    model: ModelSettings  # with the fields that may differ between members at their defaults
    batch_rows: int
    precision: str


class CohortTrainer:
    """Not thread-safe: call `add` and `advance` from one thread, or under one lock."""

    def __init__(
        self,
        dataset: Dataset,
        threads: int = 1,
        device: str | None = None,
        checkpoint_seconds: float = 120,
        stack_size: int | None = None,
    ) -> None:
        """`device` None means CUDA where there is one; `stack_size` None sizes each stack to the device."""
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._dataset, self._threads = dataset, threads
        self._checkpoint_seconds, self._stack_size = checkpoint_seconds, stack_size
        split = dataset.split
        self._data_identity = f"{dataset.fingerprint} {split.fingerprint()} {dataset.modalities}"
        self._folds = {
            fold: FoldRows(split.fitted(fold), split.held_out(fold), dataset.labels[split.held_out(fold)], index)
            for index, fold in enumerate([*range(len(split.folds)), None])
        }
        table = DeviceTable(dataset.open_table(), self.device)
        rows = np.union1d(split.train, split.validation)
        scalings = [partial(table.fit_scaling, fold.fitted) for fold in self._folds.values()]
        self._feed = Feed(table, rows, dataset.labels[rows], len(dataset.classes), scalings)
        self._prediction_rows = prediction_rows(self._feed, max(len(fold.held_out) for fold in self._folds.values()))
        self._memory = device_bytes(self.device)

        self._tickets = itertools.count()
        self._waiting: dict[StackShape, list[tuple[int, TrainingJob]]] = {}  # heaps, the oldest job first
        self._stacks: dict[StackShape, Stack] = {}  # in the order of their next turns
        self._refused: list[Event] = []
        self._most_stacks = MOST_STACKS
        self._memory_limits: dict[StackShape, int] = {}

    @property
    def held(self) -> int:
        """The number of jobs that haven't been reported as ended."""
        training = sum(len(stack.members) for stack in self._stacks.values())
        return training + sum(map(len, self._waiting.values())) + len(self._refused)

    def capacity(self, model: ModelSettings, training: TrainingSettings) -> int:
        """How many such jobs train at once. Any more wait for a place."""
        shape = self._shape(model, training)
        return self._capacity(shape, self._network(shape))

    def add(self, job: TrainingJob) -> None:
        try:
            job.model.fusion_weights(self._dataset.modalities)
            if job.fold not in self._folds:
                raise ValueError(f"fold is {job.fold!r}; it must be None or from 0 to {len(self._folds) - 2}")
        except ValueError as error:
            self._refused.append(Failed(job.key, str(error)))
        else:
            self._queue(next(self._tickets), job)

    def advance(self) -> list[Event]:
        """Trains the stack whose turn it is for one epoch."""
        events, self._refused = self._refused, []
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        self._open_and_close_stacks()
        if not self._stacks:
            return events
        shape = next(iter(self._stacks))
        self._stacks[shape] = self._stacks.pop(shape)
        try:
            with arithmetic(shape.precision):
                return events + self._run_epoch(shape, self._stacks[shape])
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            cause = str(error)
        # Outside the handler, whose traceback would keep the stack's buffers alive.
        return events + self._recover_memory(shape, cause)

    def _shape(self, model: ModelSettings, training: TrainingSettings) -> StackShape:
        shared = dataclasses.replace(model, dropout=ModelSettings.dropout, weights=None)
        return StackShape(shared, min(training.batch_size, len(self._dataset.split.train)), training.precision)

    def _network(self, shape: StackShape) -> Network:
        return build_network(shape.model, self._dataset.shapes, len(self._dataset.classes))

    def _capacity(self, shape: StackShape, network: Network) -> int:
        bytes_each = member_bytes(network, self._feed, shape.batch_rows)
        return (
            self._memory_limits.get(shape) or self._stack_size or stack_capacity(bytes_each, self.device, self._memory)
        )

    def _queue(self, ticket: int, job: TrainingJob) -> None:
        heapq.heappush(self._waiting.setdefault(self._shape(job.model, job.training), []), (ticket, job))

    def _open_and_close_stacks(self) -> None:
        for shape, stack in list(self._stacks.items()):
            if not stack.members and not self._admissible(shape):
                del self._stacks[shape]
        unserved = sorted((queue[0][0], shape) for shape, queue in self._waiting.items() if shape not in self._stacks)
        for _, shape in unserved[: max(0, self._most_stacks - len(self._stacks))]:
            self._stacks[shape] = Stack(
                self._network(shape),
                self._feed,
                shape.batch_rows,
                self._prediction_rows,
                launch_bound=self.device.type == "cuda",
            )

    def _admissible(self, shape: StackShape, most: int = 1) -> list[tuple[int, TrainingJob]]:
        """The oldest jobs of this shape, but none that came after a job still waiting for a stack: so stacks drain."""
        unserved = [queue[0][0] for other, queue in self._waiting.items() if other not in self._stacks]
        oldest = heapq.nsmallest(most, self._waiting.get(shape, []))
        return [(ticket, job) for ticket, job in oldest if not unserved or ticket < min(unserved)]

    def _refill(self, shape: StackShape, stack: Stack) -> None:
        if shape not in self._waiting:
            return
        capacity = self._capacity(shape, stack.network)
        newcomers = self._admissible(shape, capacity - len(stack.members))
        if not newcomers:
            return
        # Linux grants more memory than it has and kills the process later, so a hopeless job is refused now.
        if (
            self.device.type == "cpu"
            and (needed := member_bytes(stack.network, self._feed, shape.batch_rows)) > self._memory
        ):
            raise MemoryError(f"it needs about {needed / 2**30:.1f} GiB, and there are {self._memory / 2**30:.1f}")
        wanted = len(stack.members) + len(newcomers)
        stack.reserve(min(capacity, 1 << (wanted - 1).bit_length()))
        for ticket, job in newcomers:
            member = Member(job, ticket, self._folds[job.fold])
            stack.seat(member, restore_member(member, self._data_identity))
            self._take_oldest(shape)

    def _take_oldest(self, shape: StackShape) -> TrainingJob:
        _, job = heapq.heappop(self._waiting[shape])
        if not self._waiting[shape]:
            del self._waiting[shape]
        return job

    def _run_epoch(self, shape: StackShape, stack: Stack) -> list[Event]:
        started = time.perf_counter()
        self._refill(shape, stack)
        if not stack.members:
            return []
        stack.run_epoch()
        share = (time.perf_counter() - started) / len(stack.members)
        events: list[Event] = []
        ended = []
        for slot, member in enumerate(stack.members):
            member.seconds += share
            if member.diverged or member.stopped:
                ended.append(member)
                events.append(result_of(member, self._dataset, self._feed))
            elif time.monotonic() - member.checkpointed_at >= self._checkpoint_seconds:
                state = save_member(member, stack.state.row(slot), self._data_identity)
                member.job, member.checkpointed_at = dataclasses.replace(member.job, checkpoint=state), time.monotonic()
                events.append(Checkpoint(member.job.key, state))
        for member in ended:  # only now, so that running out of memory above loses no job
            stack.remove(member)
        return events

    def _recover_memory(self, shape: StackShape, cause: str) -> list[Event]:
        """Sends the stack's members back to their last checkpoints, and makes room: fewer stacks, then smaller."""
        network, members = self._stacks[shape].network, self._stacks.pop(shape).members
        for member in members:
            self._queue(member.ticket, member.job)
        tried = min(self._capacity(shape, network), len(self._waiting[shape]))
        if self._stacks:
            self._most_stacks = len(self._stacks)
        elif tried > 1:
            self._memory_limits[shape] = tried // 2
        else:
            return [Failed(self._take_oldest(shape).key, f"out of memory, even when trained alone: {cause}")]
        logger.warning("Out of memory with %d members of width %d; going on with fewer", tried, shape.model.width)
        return []
