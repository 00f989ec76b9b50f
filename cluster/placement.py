"""What a connected Ray cluster has, and how many workers to ask it for as its nodes come and go."""

import math
import time
from collections.abc import Callable
from typing import Any

from flocktune.cluster.ray_internals import autoscaler_v1_report
from flocktune.cluster.workers import MAX_WORKERS, Resources, WorkerRequest, within_cap
from flocktune.trainer.errors import PlacementError

AUTOSCALER_SECONDS = 20.0  # it looks at the demand every five
_LOOK_SECONDS = 2.0


def live_nodes() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def on_node(node_id: str, function: Callable[..., object], **options: Any) -> Any:
    """`function` as a Ray task that runs on that node, however busy it is."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there: Any = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=there, **options)(function)


def request_node(demand: Resources, is_satisfied: Callable[[], bool], timeout: float) -> bool:
    """Ask the autoscaler for `demand` until `is_satisfied`. False if no node is coming, or after `timeout` seconds."""
    from ray.util.placement_group import placement_group, remove_placement_group

    group = placement_group([{name: amount for name, amount in demand.items() if amount}])
    started = last_sign = time.monotonic()
    try:
        while not is_satisfied():
            now = time.monotonic()
            if _nodes_are_starting():
                last_sign = now
            if now - last_sign > AUTOSCALER_SECONDS or now - started > timeout:
                return False
            time.sleep(0.5)
        return True
    finally:
        remove_placement_group(group)


def _nodes_are_starting() -> bool:
    """Ray doesn't publish an autoscaler's node types, only what it is doing. Its two versions say so in two places."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    report = autoscaler_v1_report()
    return any([status.pending_launches, status.pending_nodes, *map(report.get, ("pending_launches", "pending_nodes"))])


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

    def is_satisfied() -> bool:
        try:
            request.size(live_nodes(), shared=True)
        except PlacementError:
            return given_up()
        return True

    # Of an empty cluster it isn't known whether its nodes will have GPUs.
    for gpus in (1, 0) if request.gpus_per_worker is None else (request.gpus_per_worker,):
        if is_satisfied() or request_node(request.one_worker(gpus).resources, is_satisfied, request.node_timeout):
            return
