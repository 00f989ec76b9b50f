"""Following a job's log on a real Ray head, through a relay that counts the bytes and can drop its connections."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flocktune.cluster.jobs import JobsApi
from flocktune.trainer.errors import JobsError
from tests.cluster.servers import RayCluster


class Relay:
    def __init__(self, port):
        self.server, self.port, self.received, self.sockets = socket.create_server(("127.0.0.1", 0)), port, 0, []
        self.url = f"http://127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                pair = self.server.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                self.sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.received += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def drop(self):
        for each in self.sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def test_the_log_comes_once_and_whole_even_over_a_broken_connection(tmp_path, monkeypatch):
    with RayCluster(tmp_path) as cluster:
        monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
        relay, direct = Relay(int(cluster.url.rpartition(":")[2])), JobsApi(cluster.url)
        ticks = "for n in 1 2 3 4; do echo tick é $n; sleep 1; done"
        wait = f"until [ -e {tmp_path}/dropped ]; do sleep 0.2; done"
        direct.submit("job", f"seq -f %0200g 2000; {ticks}; echo waiting; {wait}; printf last", {})
        log = ""
        for text in JobsApi(relay.url).follow("job"):
            log += text
            if text.endswith("waiting\n"):
                assert relay.received < 1.2 * len(log)
                relay.drop()
                (tmp_path / "dropped").touch()
        assert log.endswith("tick é 4\nwaiting\nlast")
        assert log == direct.log("job") == "".join(direct.follow("job"))
        relay.server.close()


def test_a_job_is_submitted_again_only_while_the_heads_agent_is_starting():
    refusals = [b"No available agent to submit job, please try again later."] * 2 + [b"another cause", b"unread"]

    class Head(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(500)
            self.end_headers()
            self.wfile.write(refusals.pop(0))

    with HTTPServer(("127.0.0.1", 0), Head) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(JobsError, match="another cause"):
            JobsApi(f"http://127.0.0.1:{server.server_port}").submit("job", "true", {})
        server.shutdown()
    assert refusals == [b"unread"]
