"""From what a user names, a path or an s3:// URI, to something that this machine can read."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from flocktune.trainer.errors import DataError
from flocktune.trainer.files.node_cache import cached
from flocktune.trainer.files.s3 import S3Path

Location = Path | S3Path

_URI = re.compile(r"([a-z][a-z0-9+]+):/+(.*)", re.I | re.S)  # one slash is all that a Path leaves of the two


def location(named: str | Location) -> Location:
    if isinstance(named, S3Path):
        return named
    if not (uri := _URI.fullmatch(str(named))):
        return Path(named).expanduser()
    bucket, *names = re.split("/+", uri[2].rstrip("/"))
    # The URI isn't repeated, since it may hold a credential.
    if uri[1].lower() != "s3":
        raise DataError(
            f"{uri[1]}://...: name a path or an s3:// URI; for other stores of S3's kind, set AWS_ENDPOINT_URL"
        )
    if not re.fullmatch(r"[\w.-]+", bucket) or "?" in uri[2]:
        raise DataError("an S3 location is s3://BUCKET/PATH; credentials go in AWS_ACCESS_KEY_ID and its like")
    return S3Path(bucket, "/".join(names))


def absolute(named: str | Location, start: Path = Path()) -> Location:
    """A relative path starts at `start`."""
    place = location(named)
    return place if isinstance(place, S3Path) else start.absolute() / place


def children(folder: Location) -> list[Location]:
    """Empty if there is no such folder."""
    with suppress(FileNotFoundError):
        return sorted(folder.iterdir())
    return []


def local_path(named: str | Location) -> Path:
    """The path itself, or from S3, a download that is kept while the object stays the same."""
    if isinstance(place := absolute(named), Path):
        return place
    try:
        version = hashlib.sha256(f"{place} {place.info().etag}".encode()).hexdigest()[:32]
        return cached("downloads", version, place.name, place.download)
    except OSError as error:
        raise DataError(f"{error.filename or place}: {error.strerror}") from None
