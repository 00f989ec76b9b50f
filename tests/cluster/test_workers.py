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
