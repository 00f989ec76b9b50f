"""Ray's real autoscaler, with the node provider that starts its nodes on this machine."""

import json

from ray.autoscaler._private.fake_multi_node import node_provider
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE

from benchmarks.harness import free_port, read_lines, summary_of, wait_until
from tests.cluster.servers import HEAD, RayCluster
from tests.cluster.test_submit import own_objective


def test_a_search_raises_a_cluster_from_no_nodes_up_to_its_cap(tmp_path):
    port = free_port()
    gpu_node = {"resources": {"CPU": 0, "GPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 4}
    settings = {
        "cluster_name": "test",
        "max_workers": 4,
        "provider": {
            "type": "external",
            "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
            "gcs_address": f"{HEAD}:{port}",
            "launch_multiple": True,
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: {"resources": {}, "node_config": {}, "max_workers": 0},
            "gpu": gpu_node,
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{
            f"{step}_commands": []
            for step in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        },
        "upscaling_speed": 10,
        "idle_timeout_minutes": 5,
    }
    (tmp_path / "autoscaling.json").write_text(json.dumps(settings))
    environment = dict.fromkeys(("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"), "1")
    environment |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
    with RayCluster(tmp_path, f"--autoscaling-config={tmp_path}/autoscaling.json", port=port, **environment) as cluster:
        config = own_objective(cluster, cluster.projects, "calls", cluster={"max_gpus": 2})
        job = summary_of("submit", config, env=cluster.client)["job"]
        wait_until(lambda: len({call["pid"] for call in read_lines(tmp_path / "calls")}) == 2)
        wait_until(lambda: len(read_lines(tmp_path / "calls")) > 60)
        assert summary_of("stop", job, env=cluster.client)["state"] == "interrupted"
        checks = summary_of("doctor", env=cluster.client, status=1)["checks"]  # the GPUs are only logical
    assert {call["gpu"] for call in read_lines(tmp_path / "calls")} == {"0"}
    assert sum(each["check"] == "versions" for each in checks) == 3, "the head and two nodes"
