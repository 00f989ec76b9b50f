"""A real Ray cluster and a real S3 server, on loopback."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import requests

from benchmarks.cluster.hosts import CALM_SEAWEED
from benchmarks.harness import alive, answers, descendants, free_port, kill, launch, wait_until

RAY = str(Path(sys.executable).with_name("ray"))
HEAD = "127.0.0.2"  # Ray would replace 127.0.0.1 with the machine's outward address
INHERITED = ("FORK_SERVER", "PYTHONPATH", "RAY_prestart_worker_first_driver")


def end(process):
    processes = descendants(process)
    process.kill()
    kill(processes)
    process.communicate()
    wait_until(lambda: not alive(processes))


class RayCluster:
    """GPUs are logical: Ray only counts them. As root, a worker node doesn't see the head's files or the client's."""

    def __init__(self, folder, *options, port=None, **environment):
        self.folder, self.port, self.processes = folder, port or free_port(), []
        self.url, self.token = f"http://127.0.0.1:{free_port()}", secrets.token_hex(32)
        self.client = os.environ | {"RAY_AUTH_TOKEN": self.token, "FLOCKTUNE_ADDRESS": self.url}
        self.scratch = tempfile.mkdtemp(prefix="ray-")  # a socket's path must be short
        self.home, self.projects = folder / "head", folder / "projects"
        self.projects.mkdir()
        self.environment = environment
        head = ["--head", f"--port={self.port}", f"--dashboard-port={self.url.rpartition(':')[2]}", "--num-cpus=0"]
        head += [f"--ray-client-server-port={free_port()}", f"--temp-dir={self.scratch}"]
        self._start(self.home, [], [*head, *options])
        wait_until(lambda: answers(f"{self.url}/api/gcs_healthz"))

    def add_node(self, gpus, cpus=0):
        hide = f'mount -t tmpfs none {self.home} && mount -t tmpfs none {self.projects} && exec "$@"'
        apart = ["unshare", "--mount", "sh", "-c", hide, "-"] if os.geteuid() == 0 else []
        home = self.folder / f"node-{len(self.processes)}"
        return self._start(home, apart, [f"--address={HEAD}:{self.port}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"])

    def live_nodes(self):
        answer = requests.get(f"{self.url}/api/v0/nodes", headers={"Authorization": f"Bearer {self.token}"})
        return sum(node["state"] == "ALIVE" for node in answer.json()["data"]["result"]["result"]) if answer.ok else 0

    def _start(self, home, prefix, options):
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks cloud metadata servers
        environment = {
            "PATH": os.defpath,  # as when Ray is started from an environment that isn't activated
            "HOME": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",
            **{name: os.environ[name] for name in INHERITED if name in os.environ},
            **self.environment,
        }
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=" + str(free_port())]
        ports.append(f"--node-ip-address=127.0.0.{len(self.processes) + 2}")
        command = [*prefix, RAY, "start", "--block", "--object-store-memory=100000000", *ports, *options]
        with (home.parent / f"{home.name}.log").open("w") as log:
            self.processes.append(launch(*command, env=environment, stdout=log, stderr=log))
        return self.processes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for process in self.processes[::-1]:
            end(process)
        shutil.rmtree(self.scratch, ignore_errors=True)


class S3Server:
    """SeaweedFS, with the bucket `bucket`."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        self.ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        key, secret = secrets.token_hex(8), secrets.token_hex(16)
        identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['s3']}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        ports = [f"-{name}.port={port}" for name, port in self.ports.items()]
        ports += [f"-{name}.port.grpc={free_port()}" for name in self.ports]
        options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.electionTimeout=1s"]
        options += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-s3", "-s3.iam=false", "-s3.port.iceberg=0"]
        files = [f"-dir={self.folder}", f"-s3.config={self.folder}/keys.json"]
        command = ["weed", "server", *ports, *options, *files]
        self.process = launch(*command, cwd=self.folder, env=os.environ | CALM_SEAWEED, stdout=subprocess.DEVNULL)
        wait_until(lambda: answers(f"{self.environment['AWS_ENDPOINT_URL']}/healthz"))

    def stop(self):
        end(self.process)
