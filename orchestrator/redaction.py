"""Keeps credentials out of text that is stored or shown."""

import os
import re

# A Path leaves one slash of the two.
# A password may hold a slash. Over HTTP a bare user name is often a token; elsewhere it is just a name.
_URI_USER = re.compile(
    r"(?:(?<=://)|(?<=\w:/))[^/\s:@]*:(?!\d+[/\s])\S{0,500}(?=@)|(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)"
)
_URI_PARAMETER = re.compile(
    r"([?&;][\w.-]{0,40}(?:password|pwd|token|secret|signature|key|odbc_connect)=)[^&;\s'\"]+", re.I
)
_SECRET_NAME = re.compile(r"PASSWORD|PASSWD|TOKEN$|SECRET|_KEY$|_KEY_ID$", re.I)
_SHORTEST_SECRET = 6  # shorter values, such as "1" or "false", would blank out ordinary text


def redact_uris(text: str) -> str:
    return _URI_PARAMETER.sub(r"\1***", _URI_USER.sub("***", text))


def without_blanked_user(uri: str) -> str:
    """A URI from `redact_uris` as one to connect to, with credentials from elsewhere."""
    return uri.replace("://***@", "://")


def secrets_in_environment() -> list[str]:
    """The values of the variables that are named like secrets."""
    return [value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET]


def redact(text: str) -> str:
    """Blank the credentials in URIs, and those of the environment."""
    for secret in secrets_in_environment():
        text = text.replace(secret, "***")
    return redact_uris(text)
