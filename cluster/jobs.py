"""Ray's Jobs API, over its REST interface.

Ray's own client has no timeouts, lets RAY_ADDRESS overrule the address that it is given, and imports all of Ray.
"""

import itertools
import os
import ssl
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from websockets.exceptions import ConnectionClosedOK, WebSocketException
from websockets.sync.client import connect

from flocktune.cluster.ray_internals import package_name, setup_hook
from flocktune.trainer.errors import JobsError

RayJob = dict[str, Any]

ENDED = ("STOPPED", "SUCCEEDED", "FAILED")
_TIMEOUTS = (10, 120)  # seconds to connect, and between bytes
# A new head answers before its job agent is up. It waits ten seconds for that, and then refuses the job.
_AGENT_NOT_READY, _SUBMISSIONS = "No available agent", 6
_RECONNECTIONS = 3  # before giving up on a log that never came; also the longest pause between two, in seconds


class JobsApi:
    def __init__(self, address: str) -> None:
        try:
            parts = urlsplit(address)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or "@" in parts.netloc or parts.query:
            raise JobsError(
                "the address is that of Ray's dashboard, as in http://HEAD:8265; a token goes in RAY_AUTH_TOKEN"
            )
        self.address = address.rstrip("/")

    def submit(self, id: str, command: str, metadata: Mapping[str, str], files: bytes | None = None) -> None:
        """Run a shell command on the head, in a folder that holds the zipped `files`."""
        environment: dict[str, Any] = {"env_vars": setup_hook(put_scripts_on_path)}
        if files:
            name = package_name(files)
            self._request("PUT", f"packages/gcs/{name}", data=files)
            environment["working_dir"] = f"gcs://{name}"
        job = {"submission_id": id, "entrypoint": command, "metadata": dict(metadata), "runtime_env": environment}
        for tries_left in reversed(range(_SUBMISSIONS)):
            try:
                self._request("POST", "jobs/", json=job)
                return
            except JobsError as error:
                if not (tries_left and _AGENT_NOT_READY in str(error)):
                    raise

    def jobs(self) -> list[RayJob]:
        """The oldest first."""
        return sorted(self._request("GET", "jobs/"), key=lambda job: job["start_time"] or 0)

    def job(self, id: str) -> RayJob:
        return dict(self._request("GET", f"jobs/{quote(id, safe='')}"))

    def log(self, id: str) -> str:
        return str(self._request("GET", f"jobs/{quote(id, safe='')}/logs")["logs"])

    def follow(self, id: str) -> Iterator[str]:
        """The log so far, and then what is added, in whole lines, until the job ends."""
        url, taken, unfinished = f"{self.address}/api/jobs/{quote(id, safe='')}/logs/tail", 0, ""
        for attempt in itertools.count():
            had_ended, received, lost = self.job(id)["status"] in ENDED, 0, None
            try:
                for text in _messages(url, while_quiet=lambda: self.job(id)):
                    # Ray starts at the top on each connection.
                    unfinished += text[max(0, taken - received) :]
                    taken = max(taken, received := received + len(text))
                    lines, newline, unfinished = unfinished.rpartition("\n")
                    if newline:
                        yield lines + newline
            except (WebSocketException, OSError) as error:
                lost = type(error).__name__
            if not lost and self.job(id)["status"] in ENDED:
                break
            if lost and not received and (had_ended or (attempt >= _RECONNECTIONS and not taken)):
                raise JobsError(f"can't follow the log at {url}: {lost}. A proxy must let WebSockets through")
            time.sleep(min(attempt, _RECONNECTIONS))
        yield unfinished

    def wait(self, id: str, seconds: float) -> RayJob:
        """The job once it has ended, or as it is after `seconds`."""
        deadline = time.monotonic() + seconds
        while (job := self.job(id))["status"] not in ENDED and time.monotonic() < deadline:
            time.sleep(0.1)
        return job

    def stop(self, id: str) -> None:
        """Ray sends SIGTERM, and SIGKILL three seconds later."""
        self._request("POST", f"jobs/{quote(id, safe='')}/stop")

    def delete(self, id: str) -> None:
        self._request("DELETE", f"jobs/{quote(id, safe='')}")

    def _request(self, method: str, path: str, **content: Any) -> Any:
        try:
            answer = requests.request(method, f"{self.address}/api/{path}", auth=_sign, timeout=_TIMEOUTS, **content)
        except requests.RequestException as error:
            raise JobsError(f"no Ray cluster answers at {self.address} ({type(error).__name__})") from None
        if answer.status_code in (401, 403):
            raise JobsError(
                f"the Ray cluster at {self.address} refuses {'this token' if _token() else 'clients with no token'}; "
                "put the cluster's in RAY_AUTH_TOKEN, or in the file ~/.ray/auth_token"
            )
        if answer.ok and (method == "PUT" or "json" in answer.headers.get("Content-Type", "")):
            return answer.json() if answer.content else None
        cause = (answer.text.strip().splitlines() or [answer.reason])[-1][:300]
        raise JobsError(f"{self.address} answered {answer.status_code} to {method} /api/{path}: {cause}")


def put_scripts_on_path() -> None:
    """Ray runs this before it starts a job's shell, which would not find `flocktune` in an inactive environment."""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def _messages(url: str, while_quiet: Callable[[], object]) -> Iterator[str]:
    """Of a WebSocket, until the server closes it. The proxy and the certificates are those that `requests` uses."""
    settings = requests.Session().merge_environment_settings(url, {}, None, None, None)
    trusted = Path(settings["verify"] if isinstance(settings["verify"], str) else requests.utils.DEFAULT_CA_BUNDLE_PATH)
    certificates: dict[str, Any] = {"capath" if trusted.is_dir() else "cafile": trusted}
    socket = connect(
        f"ws{url[len('http') :]}",
        additional_headers=_authorization(),
        proxy=requests.utils.select_proxy(url, settings["proxies"]),
        ssl=ssl.create_default_context(**certificates) if urlsplit(url).scheme == "https" else None,
        open_timeout=sum(_TIMEOUTS),
        ping_interval=None,  # Ray reads nothing from this socket, so it answers no ping
        max_size=None,
        compression=None,  # with it, Ray's stream stalls
    )
    with socket as opened, suppress(ConnectionClosedOK):
        while True:
            try:
                yield str(opened.recv(_TIMEOUTS[1]))
            except TimeoutError:
                while_quiet()


def _sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers.update(_authorization())
    return request


def _authorization() -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if (token := _token()) else {}


def _token() -> str:
    """From where Ray looks for it."""
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or "~/.ray/auth_token").expanduser()
    token = (os.environ.get("RAY_AUTH_TOKEN") or (path.read_text() if named or path.exists() else "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise JobsError("Ray's token must be one line of plain characters")
    return token
