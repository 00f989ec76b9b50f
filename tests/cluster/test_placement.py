"""How many workers are asked for, against scripted nodes."""

import pytest

from flocktune.cluster import placement
from flocktune.cluster.placement import Placement
from flocktune.cluster.workers import WorkerRequest
from flocktune.trainer.errors import PlacementError


@pytest.fixture
def nodes(monkeypatch):
    nodes = [{"GPU": 2}]
    monkeypatch.setattr(placement, "live_nodes", lambda: list(nodes))
    monkeypatch.setattr(placement, "_LOOK_SECONDS", 0)
    return nodes


@pytest.mark.parametrize(
    ("request_", "at_first", "when_full", "with_more_nodes"),
    [
        (WorkerRequest(), 2, 4, 10),
        (WorkerRequest(gpus_per_worker=0.5), 4, 8, 20),
        (WorkerRequest(max_gpus=3), 2, 3, 3),
        (WorkerRequest(workers=6, gpus_per_worker=1), 6, 6, 6),
    ],
)
def test_the_ask_follows_the_nodes_and_the_work(nodes, request_, at_first, when_full, with_more_nodes):
    following = Placement(request_, shared=True)
    assert following.wanted(at_first, all_are_full=False) == at_first
    assert following.wanted(at_first, all_are_full=True) == when_full
    nodes.append({"GPU": 8})
    assert following.wanted(at_first, all_are_full=False) == with_more_nodes


def test_a_search_whose_nodes_are_all_gone_waits_only_so_long(nodes):
    patient, hasty = (Placement(WorkerRequest(node_timeout=seconds), shared=True) for seconds in (900, 1e-9))
    nodes[:] = [{"CPU": 8}]
    assert patient.wanted(0, all_are_full=True) == 1
    with pytest.raises(PlacementError, match=r"cluster\.node_timeout"):
        hasty.wanted(0, all_are_full=True)
