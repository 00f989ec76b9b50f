"""Hosts on one machine. Each has its own network stack, processes and disk, and runs as a user who isn't root.

They share the installed programs, read-only, as containers share an image. Nothing here has a route out.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.harness import alive, descendants, kill, launch, wait_until

ROOT = Path(__file__).resolve().parents[2]
HOME, USER_ID = "/home/flocktune", 1000
# With more threads, a race at the start of SeaweedFS 4.18 often leaves it spinning.
CALM_SEAWEED = {"GOMAXPROCS": "1"}
_SUBNET = "10.77.0"
_PACKAGES = ("cluster", "orchestrator", "search_spaces", "trainer")
_SERVICES = "docker/services"
_FORK_SERVER = os.environ.get("HOSTS_FORK_SERVER")  # only in the tests; see tests/forks
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nflocktune:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n",
    "group": f"root:x:0:\nflocktune:x:{USER_ID}:\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "hosts": "127.0.0.1 localhost\n",
}


def postgres_programs():
    return max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name), default=None)


def missing_requirements(*further_programs):
    """What this machine lacks, in words."""
    programs = ("bwrap", "docker-compose", "ip", "nsenter", "setpriv", "socat", "weed", "wget", *further_programs)
    missing = [name for name in programs if not shutil.which(name)]
    return missing + ["Debian's postgresql"] * (not postgres_programs()) + ["root"] * (os.geteuid() != 0)


def enclosed(*command):
    """The command on an empty network, with its own names for namespaces. All that it starts ends with it."""
    own = ["--unshare-net", "--unshare-pid", "--proc", "/proc", "--tmpfs", "/run", "--die-with-parent"]
    return ["bwrap", "--dev-bind", "/", "/", *own, "--cap-add", "ALL", *map(str, command)]


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Network:
    """A switch, with this process's own namespace plugged into it."""

    def __init__(self, folder):
        if _ip("route"):
            raise SystemExit("This changes the network that it runs on; start it with `python -m benchmarks.cluster`")
        self.folder, self._plugged, self._addresses = folder, 1, {}
        (folder / "etc").mkdir()
        for name, content in _ETC.items():
            (folder / "etc" / name).write_text(content)
        for name in (*_PACKAGES, _SERVICES):  # as in an image, later edits don't reach them
            shutil.copytree(ROOT / name, folder / "image" / name)
        _ip("link", "add", "switch", "type", "bridge")
        _ip("address", "add", f"{_SUBNET}.1/24", "dev", "switch")
        _ip("link", "set", "switch", "up")

    def plug(self, name):
        """A new namespace and its address, which takes over the name. Its cable has the namespace's name."""
        self._plugged += 1
        namespace, address = f"{name}-{self._plugged}", f"{_SUBNET}.{self._plugged}"
        _ip("netns", "add", namespace)
        _ip("link", "add", namespace, "type", "veth", "peer", "name", "eth0", "netns", namespace)
        _ip("link", "set", namespace, "master", "switch", "up")
        _ip("-netns", namespace, "address", "add", f"{address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _ip("-netns", namespace, "link", "set", device, "up")
        self._addresses[name] = address
        lines = (f"{address} {name}\n" for name, address in self._addresses.items())
        (self.folder / "etc/hosts").write_text(_ETC["hosts"] + "".join(lines))
        return namespace, address


class Host:
    def __init__(self, network, name, volumes=(), afresh=False):
        """If `afresh`, its processes start as a user's do even in the tests."""
        self.name, self.process = name, None
        self._forks = {"FORK_SERVER": "/opt/forks", "PYTHONPATH": "/opt/python"} if _FORK_SERVER and not afresh else {}
        self._etc, self._image = network.folder / "etc", network.folder / "image"
        self.namespace, self.address = network.plug(name)
        self.disk, self.log = network.folder / "disks" / self.namespace, network.folder / f"{self.namespace}.log"
        self._writable = sorted({HOME, "/tmp", *volumes})
        for path in self._writable:
            self.path(path).mkdir(parents=True)
            os.chown(self.path(path), USER_ID, USER_ID)

    def path(self, inside):
        return self.disk / inside.lstrip("/")

    def start(self, command, environment):
        with self.log.open("a") as log:
            environment = _environment(self._forks | environment)
            self.process = launch(*self._inside(command), env=environment, stdout=log, stderr=log)

    def run(self, command, environment=None, **options):
        command, environment = self._inside(command), _environment(self._forks | (environment or {}))
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)

    def kill(self):
        """SIGKILL to every process at once: a namespace's processes end with its first."""
        processes = [psutil.Process(self.process.pid), *descendants(self.process)]
        kill(processes)
        wait_until(lambda: not alive(processes))
        self.process.wait()

    def plug(self, connected):
        """Unplugged, its peers hear nothing, not even that a connection has closed."""
        _ip("link", "set", self.namespace, "up" if connected else "down")

    def on_its_network(self, *command):
        return ["nsenter", f"--net=/run/netns/{self.namespace}", *command]

    def _inside(self, command):
        system = ["/usr", "/etc", "/sys", "/bin", "/sbin", "/lib", "/lib64", sys.base_prefix, sys.prefix]
        shared = {path: path for path in system} | {ROOT / name: self._image / name for name in _PACKAGES}
        shared |= {f"/etc/{name}": self._etc / name for name in _ETC}
        shared |= {"/opt/flocktune": self._image / _SERVICES, "/opt/bin/weed": shutil.which("weed")}
        if self._forks:
            shared |= {"/opt/forks/socket": f"{_FORK_SERVER}/socket", "/opt/python": ROOT / "tests/forks"}
        options = ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", self.name, "--die-with-parent"]
        options += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm"]
        for path in self._writable:
            options += ["--dir", Path(path).parent, "--bind", self.path(path), path]
        for inside, outside in shared.items():
            options += ["--dir", Path(inside).parent, "--ro-bind-try", outside, inside]
        as_user = ["setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups", "--inh-caps=-all"]
        return list(map(str, self.on_its_network("bwrap", *options, "--chdir", HOME, *as_user, *command)))


def _environment(own):
    path = f"{Path(sys.executable).parent}:/opt/bin:{postgres_programs()}:/usr/sbin:/usr/bin:/sbin:/bin"
    # At Ray's usual low priority, workers would starve beside the other hosts' processes.
    return {"PATH": path, "HOME": HOME, "LANG": "C.UTF-8", "RAY_worker_niceness": "0"} | CALM_SEAWEED | own
