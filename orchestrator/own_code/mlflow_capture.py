"""Takes the MLflow calls of the user's code, as a tracking server on the worker's loopback address.

The mirror later adds what they logged to the evaluation's run. So a job needs no way to the store, and no outage or
version of MLflow concerns it.
"""

import json
import os
import secrets
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from flocktune.orchestrator.core.redaction import redact, without_blanked_user
from flocktune.orchestrator.own_code.mlflow_calls import JobCalls

_STORE_SECONDS = 120


class MlflowCapture:
    def __init__(self, scratch: Path, store: str | None) -> None:
        """`store` is the search's. If it is a server, it answers what a job asks about other runs and models."""
        self.calls = JobCalls(scratch / "mlflow")
        server = without_blanked_user(store) if store and store.startswith("http") else None
        self._server = _Server(self.calls, server)
        threading.Thread(target=self._server.serve_forever, args=(0.5,), daemon=True).start()

    def variables(self) -> dict[str, str]:
        """This process's environment, for one whose calls are to be captured."""
        variables = {name: value for name, value in os.environ.items() if name != "MLFLOW_RUN_ID"}
        if any(name.lower() in ("http_proxy", "all_proxy") for name in variables):
            direct = variables.get("no_proxy") or variables.get("NO_PROXY") or "localhost"
            variables["no_proxy"] = variables["NO_PROXY"] = direct if direct == "*" else f"{direct},127.0.0.1"
        return variables | {
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{self._server.server_port}{self._server.root}",
            "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        }

    def close(self) -> None:
        threading.Thread(target=self._server.close, daemon=True).start()


class _Server(ThreadingHTTPServer):
    def __init__(self, calls: JobCalls, store: str | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.store = calls, store
        self.root = f"/{secrets.token_hex(16)}"  # so that no other user of the machine can write or read

    def server_bind(self) -> None:
        """Without the parent's lookup of this host's name, which can take seconds."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _handle(self) -> None:
        if not self.path.startswith(f"{self.server.root}/"):
            self.send_error(403)
            return
        body, path = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.path.removeprefix(self.server.root)
        endpoint = urlsplit(path).path.partition("/mlflow/")[2]
        try:
            fields = dict(parse_qsl(urlsplit(path).query)) | (json.loads(body or "{}") if endpoint else {})
            answer = self.server.calls.answer(self.command, endpoint, fields)
        except (ValueError, KeyError, TypeError) as error:
            self._refuse("INVALID_PARAMETER_VALUE", f"{endpoint}: {error!r}")
            return
        if answer is not None:
            self._send(200, answer)
        elif self.server.store and (self.command == "GET" or endpoint.endswith(("search", "get-latest-versions"))):
            self._ask_store(self.server.store.rstrip("/") + path, body)
        else:
            self._refuse("BAD_REQUEST", f"a flocktune job can't use {urlsplit(path).path}; use MlflowClient(URI)")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def _ask_store(self, url: str, body: bytes) -> None:
        import requests

        headers = {
            name: self.headers[name] for name in ("Authorization", "Content-Type", "Range") if self.headers[name]
        }
        try:
            found = requests.request(self.command, url, data=body, headers=headers, stream=True, timeout=_STORE_SECONDS)
        except requests.RequestException as error:
            self._refuse("BAD_REQUEST", redact(f"the search's MLflow server doesn't answer: {error}"))
            return
        with found:
            self.send_response(found.status_code)
            for name in ("Content-Type", "Content-Length", "Content-Encoding", "Content-Range"):
                if name in found.headers:
                    self.send_header(name, found.headers[name])
            self.send_header("Connection", "close")
            self.end_headers()
            shutil.copyfileobj(found.raw, self.wfile)

    def _refuse(self, code: str, message: str) -> None:
        self._send(400, {"error_code": code, "message": message})

    def _send(self, status: int, answer: object) -> None:
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """Nothing is logged, since each line would hold the secret path."""
