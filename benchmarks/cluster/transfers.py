"""Counts how often a file goes down a host's cable, by watching for pieces of it among the other traffic."""

import socket
import statistics
import threading
from contextlib import suppress

_PIECES, _PIECE_BYTES = 21, 24
_EVERY_PROTOCOL, _SO_RCVBUFFORCE = 3, 33  # Linux's numbers, which the socket module lacks


class TransferCounter:
    def __init__(self, host, file):
        content = file.read_bytes()
        pieces = (content[start : start + _PIECE_BYTES] for start in range(0, len(content), len(content) // _PIECES))
        self._seen = {piece: 0 for piece in pieces if content.count(piece) == 1}
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 28)
        self._socket.bind((host.namespace, _EVERY_PROTOCOL))
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def count(self):
        """The median, since a piece can straddle two packets, or be in one that is sent again."""
        return statistics.median_low(self._seen.values())

    def _watch(self):
        while True:
            with suppress(OSError):  # raised once when the cable is pulled
                packet = self._socket.recv(1 << 18)
                for piece in self._seen:
                    self._seen[piece] += piece in packet
