"""Why MLflow failed, in one readable line, and what can be done about it."""

import re
from enum import Enum
from html import unescape

from flocktune.orchestrator.core.redaction import redact
from flocktune.orchestrator.storage.tracking_status import TrackingStatus

_LONGEST = 700
_PAGE = re.compile(r"<(?:!doctype|\?xml|html|head|body|title|h[1-6]|div|p|center|script|meta)[\s>].*", re.I | re.S)
_HEADINGS = [re.compile(rf"<{tag}\b[^>]*>([^<]+)", re.I) for tag in ("title", "h1")]
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^>]*(?:>|$)", re.I | re.S)
_STATEMENT = re.compile(r"\[SQL: .*|\(Background on this error.*", re.S)  # which SQLAlchemy appends


class ErrorKind(Enum):
    """Each is matched by its message. MLflow's error codes say too little: an outage and a bug share INTERNAL_ERROR."""

    STORE = r"was left as it is"
    HOST = r"Invalid Host header"
    CREDENTIALS = (
        r"(?:code|status) 401\b|\b401 Client|UNAUTHENTICATED|UNAUTHORIZED|authentication failed|no password supplied"
        r"|cannot configure default credentials|Invalid access token|Access denied for user"
    )
    RIGHTS = r"(?:code|status) 403\b|\b403 Client|permission.denied|read-?only|command denied"
    OUTAGE = (
        r"(?:code|status) (?:408|429|50[234])\b|\b50[234] Server|too many (?:408|429|50[234])|Connection (?:refused"
        r"|reset|aborted)|timed? ?out|Failed to resolve|could not translate host|unreachable|database is locked"
        r"|REQUEST_LIMIT_EXCEEDED|has been deleted|must be in the 'active' state"
    )
    ADDRESS = r"(?:get-by-name|experiments/search) failed with error code 40[45]|not in a valid JSON|unsupported URI"
    REQUEST = r"(?:code|status) 4\d\d\b|\b4\d\d Client|INVALID_PARAMETER_VALUE|ENDPOINT_NOT_FOUND"
    UNKNOWN = ""


REMEDIES = {
    ErrorKind.HOST: "Add this host name to the server's MLFLOW_SERVER_ALLOWED_HOSTS.",
    ErrorKind.CREDENTIALS: "Give valid credentials: in the URI, in MLFLOW_TRACKING_USERNAME and "
    "MLFLOW_TRACKING_PASSWORD, or in MLFLOW_TRACKING_TOKEN. Databricks takes DATABRICKS_HOST and DATABRICKS_TOKEN, "
    "or a profile.",
    ErrorKind.RIGHTS: "Have the store's owner let this user write, or name another store in tracking.uri.",
    ErrorKind.ADDRESS: "MLflow's API doesn't answer at this address. Check it, and any sign-in page in front of it.",
}


def readable(error: BaseException | str) -> str:
    """Without credentials or SQL. Of a web page that a server or a proxy answered with, only the title is kept."""
    text = _PAGE.sub(lambda page: _gist(page[0]), _STATEMENT.sub("", redact(str(error))))
    return " ".join(redact(text).split())[:_LONGEST]


def _gist(page: str) -> str:
    heading = next((found[1] for each in _HEADINGS if (found := each.search(page))), None)
    words = unescape(heading or _MARKUP.sub(" ", page)).strip()
    return words + "'" * page.endswith("'")  # MLflow quotes the page


def error_kind(error: str) -> ErrorKind:
    return next(kind for kind in ErrorKind if re.search(kind.value, error, re.I))


def mlflow_advice(status: TrackingStatus, state: str, resume: str) -> list[str]:
    """The lines of a summary about a mirror that is behind. `resume` is the command that resumes the search."""
    if not status["error"]:
        is_behind = state == "finished" and not status["up_to_date"]
        return ["MLflow is behind: it was too slow", f"Fill it: {resume}"] if is_behind else []
    kind = error_kind(error := readable(status["error"]))
    lines = [f"MLflow is behind: {error}", *([REMEDIES[kind]] if kind in REMEDIES else [])]
    if "***" in (status["tracking_uri"] or ""):
        lines.append("The URI's credentials aren't stored: on a resume, give it whole in MLFLOW_TRACKING_URI.")
    if kind is ErrorKind.OUTAGE:
        step = "It catches up when MLflow is back." if state == "running" else f"When it is back, fill it: {resume}"
    elif kind in (ErrorKind.STORE, ErrorKind.ADDRESS, ErrorKind.REQUEST):  # the same attempt would fail again
        step = f"To fill another store{' after the search' * (state == 'running')}: {resume} --set tracking.uri=URI"
    else:
        step = f"Once that is mended{' and the search has ended' * (state == 'running')}, fill it: {resume}"
    return [*lines, step]
