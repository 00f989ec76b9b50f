"""The embedded Ray's privacy, and joining a cluster."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.harness import FLOCKTUNE, flocktune, free_port, launch, summary_of
from tests.searches.projects import calls, objective_project


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("strace"), reason="needs root and strace")
def test_a_search_contacts_nothing_listens_on_loopback_and_leaves_no_process(tmp_path):
    """In a network namespace whose only link ends inside it, so that a request would be seen but could not leave."""
    config = objective_project(tmp_path, strategy="classic", folds=1, max_evaluations=4)
    script = f"""
        set -e
        ip link add outward type veth peer name dead-end
        ip address add 192.0.2.2/24 dev outward
        for link in lo outward dead-end; do ip link set $link up; done
        ip route add default via 192.0.2.1
        # strace itself ends only when every process has.
        strace -f -qq --seccomp-bpf -o trace -e trace=connect,bind,listen,sendto,sendmsg -e signal=none \\
            {FLOCKTUNE} search {config} --run-dir run
    """
    # None of the settings that would quieten Ray and MLflow for it.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    subprocess.run(["unshare", "--net", "bash", "-c", script], cwd=tmp_path, env=environment, check=True, timeout=300)

    addresses = {"connect": set(), "listen": set()}
    last_bound = {}
    for line in (tmp_path / "trace").read_text().splitlines():
        if not (call := re.match(r"(\d+) +(\w+)\((\d+)", line)):
            continue
        pid, name, descriptor = call.groups()
        found = re.search(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', line)
        address = found and found[1].removeprefix("::ffff:")
        if name == "bind":
            last_bound[pid, descriptor] = address
        elif name == "listen":
            addresses["listen"].add(last_bound[pid, descriptor])
        else:
            addresses["connect"].add(address)
    for seen in addresses.values():
        assert "127.0.0.1" in seen
        assert seen <= {"127.0.0.1", "::1", None}


HEAD = """
import functools, sys, ray
from flocktune.cluster.connection import connect
ray.init = functools.partial(ray.init, num_gpus=2)  # logical GPUs: Ray only counts them
with connect(None):
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
    print(len(ray.nodes()))
"""


@pytest.mark.usefixtures("runs")
def test_a_search_joins_a_cluster_uses_its_gpus_and_needs_its_token(tmp_path):
    config = objective_project(tmp_path, "placement", workers=None, strategy="random", folds=1, max_evaluations=50)
    token = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
    token["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    head_environment = {key: value for key, value in token.items() if key != "RAY_AUTH_MODE"}
    with launch(sys.executable, "-c", HEAD, stdin=subprocess.PIPE, env=head_environment) as head:
        command = ["search", config, "--set", f"cluster.address={head.stdout.readline().strip()}", "--run-dir"]
        summary = summary_of(*command, tmp_path / "run", env=token)
        assert summary["workers"]["count"] == 2
        assert {call["gpus"] for call in calls(tmp_path)} == {"0", "1"}

        greedy = flocktune(*command, tmp_path / "greedy", "--set", "cluster.gpus_per_worker=4", env=token)
        assert (greedy.returncode, "no node has more than 2 GPUs" in greedy.stderr) == (2, True)
        stranger = flocktune(*command, tmp_path / "stranger", env=token | {"RAY_AUTH_TOKEN": "b" * 64})
        assert (stranger.returncode, "can't join" in stranger.stderr) == (2, True)
        assert head.communicate("")[0].split()[-1] == "1", "the cluster did not outlive the searches"


@pytest.mark.usefixtures("runs")
def test_a_cluster_that_is_not_there(tmp_path):
    address = f"cluster.address=127.0.0.1:{free_port()}"
    result = flocktune("search", objective_project(tmp_path), "--set", address, "--run-dir", tmp_path / "run")
    assert (result.returncode, "can't join the Ray cluster at 127.0.0.1" in result.stderr) == (2, True)
