"""How many workers to ask a cluster for, as its nodes come and go."""

import math
import time
from collections.abc import Callable

from flocktune.cluster.nodes import live_nodes, summon_node
from flocktune.cluster.workers import MAX_WORKERS, WorkerRequest, WorkerShape, within_cap
from flocktune.trainer.errors import PlacementError

_LOOK_SECONDS = 2.0


class Placement:
    def __init__(self, request: WorkerRequest, shared: bool, given_up: Callable[[], bool] = lambda: False) -> None:
        """On a `shared` cluster it waits for a first node, unless `given_up`. Raises PlacementError if none comes."""
        self._request, self._shared = request, shared
        if shared:
            _await_first_node(request, given_up)
        self.shape = request.size(nodes := live_nodes(), shared)
        self._cap = min(request.workers or MAX_WORKERS, within_cap(self.shape.gpus, request.max_gpus))
        self._places = self.shape.places_on(nodes)
        self._looked_at = self._had_a_place_at = time.monotonic()

    @property
    def workers(self) -> int:
        """As many as were asked for, or as the present nodes hold."""
        return int(min(self._request.workers or max(1, self._places), self._cap))

    def wanted(self, running: int, all_are_full: bool) -> int:
        """Workers with no place yet are what an autoscaler sees, so while there is work to spare, the ask doubles."""
        self._look()
        return int(min(max(self.workers, 2 * running if all_are_full and self._shared else 0), self._cap))

    def _look(self) -> None:
        if (now := time.monotonic()) - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at, self._places = now, self.shape.places_on(live_nodes())
        if self._places:
            self._had_a_place_at = now
        elif now - self._had_a_place_at > self._request.node_timeout:
            raise PlacementError(
                f"for {math.floor(now - self._had_a_place_at)} s (cluster.node_timeout) no node has had room for a "
                f"worker of {self.shape.resources}. Add one, then resume; no result is lost"
            )


def _await_first_node(request: WorkerRequest, given_up: Callable[[], bool]) -> None:
    """Give an autoscaler, or a node that is just starting, the time to bring what the live nodes lack."""

    def has_come() -> bool:
        try:
            request.size(live_nodes(), shared=True)
        except PlacementError:
            return given_up()
        return True

    # Of an empty cluster it isn't known whether its nodes will have GPUs.
    for gpus in (1, 0) if request.gpus_per_worker is None else (request.gpus_per_worker,):
        if has_come() or summon_node(WorkerShape(1, 1, gpus).resources, has_come, request.node_timeout):
            return
