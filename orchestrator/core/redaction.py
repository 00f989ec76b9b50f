"""Keeps credentials out of text that is stored or shown."""

import json
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO
from urllib.parse import quote, quote_plus

from flocktune.trainer.files.credentials import looks_random, secrets_in_environment, secrets_in_text

# A Path leaves one slash of the two.
# A password may hold a slash. Over HTTP a bare user name is often a token; elsewhere it is just a name.
_URI_USER = re.compile(
    r"(?:(?<=://)|(?<=\w:/))[^/\s:@]*:(?!\d+[/\s])\S{0,500}(?=@)|(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)"
)
_URI_PARAMETER = re.compile(
    r"([?&;][\w.-]{0,40}(?:password|pwd|token|secret|signature|key|odbc_connect)=)[^&;\s'\"]+", re.I
)
_SHORTEST_UNMISTAKABLE = 12  # a shorter password, such as "ray" or "123456", may be part of ordinary text


def redact_uris(text: str) -> str:
    return _URI_PARAMETER.sub(r"\1***", _URI_USER.sub("***", text))


def without_blanked_user(uri: str) -> str:
    """A URI from `redact_uris` as one to connect to, with credentials from elsewhere."""
    return uri.replace("://***@", "://")


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Blank the `known` credentials, those of the environment, and any others that can be told by their looks."""
    text = redact_uris(_blank(text, (*known, *secrets_in_environment())))
    return _blank(text, sorted(set(secrets_in_text(text, quoted_only=True)), key=len, reverse=True))


def _blank(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) < _SHORTEST_UNMISTAKABLE and secret.isalnum() and not looks_random(secret):
            text = re.sub(_standing_alone(secret), "***", text) if secret in text else text
            continue
        quoted = (encode(secret, safe="", errors="surrogateescape") for encode in (quote, quote_plus))
        for form in dict.fromkeys([secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], *quoted]):
            text = text.replace(form, "***")
    return text


def _standing_alone(word: str) -> str:
    """Not as part of a longer word or number, nor, if it is all letters or all digits, of a path or a dotted name."""
    if not (word.isalpha() or word.isdigit()):
        return rf"(?<!\d){word}(?!\d)" if len(word) < 6 else word
    return rf"(?:(?<![\w/])(?<!\w\.)|(?<=\\[nt])|(?<=\s-p)){word}(?![\w/]|\.\w)"


def redact_standard_streams() -> None:
    """Only the process itself knows the credentials that its code loads. Never for a host program's streams."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _RedactedStream):
            setattr(sys, name, _RedactedStream(stream))


class _RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # Libraries write bytes to see whether a stream takes them, and the stream must give its own answer.
        self._stream.write(redact(text) if isinstance(text, str) and text.strip() else text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
