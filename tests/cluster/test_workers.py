import pytest

from flocktune.cluster.workers import WorkerRequest, WorkerShape
from flocktune.trainer.errors import PlacementError

GPU_NODES = [{"CPU": 4}, {"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 1}]


@pytest.mark.parametrize(
    ("nodes", "request_", "shape"),
    [
        ([{"CPU": 8}], {}, WorkerShape(8, 1, 0)),
        ([{"CPU": 8}], {"workers": 2}, WorkerShape(2, 4, 0)),
        (GPU_NODES, {}, WorkerShape(5, 1, 1)),
        (GPU_NODES, {"workers": 15}, WorkerShape(15, 1, 0.3333)),
        (GPU_NODES, {"gpus_per_worker": 0.5}, WorkerShape(10, 1, 0.5)),
        (GPU_NODES, {"gpus_per_worker": 2}, WorkerShape(2, 1, 2)),
        (GPU_NODES, {"gpus_per_worker": 0}, WorkerShape(28, 1, 0)),
        ([{"CPU": 8}], {"workers": 2, "shared": True}, WorkerShape(2, 1, 0)),
        ([{"CPU": 7}, {"CPU": 5}], {"cpus_per_worker": 3}, WorkerShape(3, 3, 0, True)),
        ([{"CPU": 8}], {"cpus_per_worker": 1, "workers": 2}, WorkerShape(2, 1, 0, True)),
        ([{"CPU": 8, "GPU": 4}, {"CPU": 64, "GPU": 1}], {"cpus_per_worker": 4}, WorkerShape(3, 4, 1, True)),
        (GPU_NODES, {"max_gpus": 2}, WorkerShape(2, 1, 1)),
        (GPU_NODES, {"max_gpus": 2, "workers": 6}, WorkerShape(6, 1, 0.3333)),
        (GPU_NODES, {"max_gpus": 1.5, "gpus_per_worker": 0.1}, WorkerShape(15, 1, 0.1)),
        (GPU_NODES, {"max_gpus": 0.5}, WorkerShape(1, 1, 0.5)),
    ],
)
def test_sizing(nodes, request_, shape):
    settings = {key: value for key, value in request_.items() if key != "shared"}
    assert WorkerRequest(**settings).size(nodes, "shared" in request_) == shape


def test_gpus_that_no_node_has():
    with pytest.raises(PlacementError, match="no node has more than 0 GPUs"):
        WorkerRequest(gpus_per_worker=1).size([{"CPU": 8}])


def test_cores_are_reserved_beside_a_gpu_only_if_asked_for_and_on_its_own_node():
    nodes = [{"CPU": 4, "GPU": 2}, {"CPU": 64}]
    assert WorkerRequest().size(nodes).resources == {"CPU": 0, "GPU": 1}
    assert WorkerRequest(gpus_per_worker=2, cpus_per_worker=4).size(nodes).resources == {"CPU": 4, "GPU": 2}
    with pytest.raises(PlacementError, match="cpus_per_worker is 8, but no node with the GPUs has so many"):
        WorkerRequest(cpus_per_worker=8).size(nodes)
