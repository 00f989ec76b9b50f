"""Runs the services of docker/compose.yaml as hosts, with its commands, environments and health checks."""

import json
import os
import signal
import subprocess
import time

from dotenv import dotenv_values

from benchmarks.cluster.hosts import ROOT, Host, Network
from benchmarks.harness import launch, wait_until

PATIENCE, _LONGEST_COMMAND = 300, 1800  # seconds; `logs --follow` lasts as long as a search


def make_secrets(folder):
    return subprocess.run([ROOT / "docker/make-secrets.sh", folder], check=True, capture_output=True, text=True)


def compose_config(secrets, *overrides):
    files = [f"--file={ROOT / 'docker' / name}" for name in ("compose.yaml", *overrides)]
    command = ["docker-compose", f"--env-file={secrets}", *files, "config", "--format=json"]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})


class Stack:
    def __init__(self, folder):
        (secrets := folder / "secrets").mkdir()
        self.outputs = [make_secrets(secrets).stdout]  # all that a user was shown
        self.secrets, self.client_environment = dotenv_values(secrets / ".env"), dotenv_values(secrets / "client.env")
        self._services = json.loads(compose_config(secrets / ".env", "compose.cpu.yaml").stdout)["services"]
        self.network, self._commands, self._relays = Network(folder), {}, {}
        self.client = Host(self.network, "client")

    @property
    def hosts(self):
        return list(self._commands)

    def start(self, service, *arguments, name=None, afresh=False):
        """On a new host, with an empty disk and a new address."""
        volumes = [each["target"] for each in self._services[service].get("volumes", ()) if each["type"] == "volume"]
        host = Host(self.network, name or service, volumes, afresh)
        self._commands[host] = [*self._services[service]["command"], *arguments], self._services[service]["environment"]
        self.restart(host)
        for port in self._services[service].get("ports", ()):
            self._publish(port, host)
        return host

    def restart(self, host):
        host.plug(True)
        host.start(*self._commands[host])

    def wait_for(self, *hosts):
        def is_healthy(host):
            if host.process.poll() is not None:
                raise RuntimeError(f"{host.name} has ended:\n{host.log.read_text()[-3000:]}")
            time.sleep(0.5)
            return host.run(self._services[host.name]["healthcheck"]["test"][1:]).returncode == 0

        for host in hosts:
            wait_until(lambda host=host: is_healthy(host), PATIENCE)

    def flocktune(self, *arguments, without=(), status=0):
        """A command on the client, which has sourced client.env."""
        environment = {name: value for name, value in self.client_environment.items() if name not in without}
        result = self.client.run(["flocktune", *arguments], environment, timeout=_LONGEST_COMMAND)
        self.outputs.append(result.stdout + result.stderr)
        if status is not None and result.returncode != status:
            raise RuntimeError(f"flocktune {arguments} exited {result.returncode}:\n{self.outputs[-1]}")
        return result

    def answer(self, *arguments, **options):
        return json.loads(self.flocktune(*arguments, "--json", **options).stdout)

    def _publish(self, port, host):
        """On the client's loopback, and on that of this process."""
        for relay in self._relays.pop(port["published"], ()):
            os.killpg(relay.pid, signal.SIGKILL)
            relay.wait()
        listen = f"TCP-LISTEN:{port['published']},bind={port['host_ip']},fork,reuseaddr,nodelay,backlog=256"
        relay = ["socat", listen, f"TCP:{host.address}:{port['target']},nodelay"]
        self._relays[port["published"]] = [launch(*relay), launch(*self.client.on_its_network(*relay))]
