"""Integrity checks that every S3-compatible store takes.

Several stores reject the CRC headers that boto3 sends by default. So a write carries Content-MD5 for the store to
check, and keeps the MD5 in the object's metadata for a reader to check.
"""

import errno
import hashlib
import re
from pathlib import Path
from typing import Any

from flocktune.trainer.files.s3_errors import TransientError

_SETTINGS = {name: f"AWS_{name.upper()}" for name in ("request_checksum_calculation", "response_checksum_validation")}
_DIGEST = "flocktune-md5"


def aws_session() -> Any:
    """Only the defaults differ from botocore's, so a setting in the environment or in the profile wins."""
    from botocore.session import Session
    from botocore.utils import conditionally_calculate_md5

    session = Session({name: (name, variable, "when_required", None) for name, variable in _SETTINGS.items()})
    for operation in ("PutObject", "UploadPart"):
        session.register(f"before-call.s3.{operation}", conditionally_calculate_md5)
    return session


def checksum_environment() -> dict[str, str]:
    """The same settings for a boto3 client that another library makes. It then signs each upload's SHA-256."""
    from botocore.exceptions import BotoCoreError

    try:
        session = aws_session()
        return {variable: session.get_config_variable(name) for name, variable in _SETTINGS.items()}
    except BotoCoreError:  # a broken profile is that client's to report, if it is ever made
        return {}


def digest_metadata(content: bytes | Path) -> dict[str, str]:
    return {_DIGEST: _md5(content)}


class ReadCheck:
    """Checks each try at reading one object."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._seen: set[str] = set()

    def __call__(self, content: bytes | Path, answer: dict[str, Any]) -> None:
        headers = answer["ResponseMetadata"]["HTTPHeaders"]
        stored, etag = headers.get(f"x-amz-meta-{_DIGEST}"), answer["ETag"].strip('"').lower()
        may_be_md5 = re.fullmatch("[0-9a-f]{32}", etag) and "kms" not in answer.get("ServerSideEncryption", "")
        if not (stored or may_be_md5) or (digest := _md5(content)) in (stored, etag):
            return
        # Another program wrote it. Its ETag is the MD5 on most stores, and on the others two reads agree.
        if not stored and digest in self._seen:
            return
        self._seen.add(digest)
        raise TransientError(errno.EAGAIN, "What S3 sent doesn't match its checksum", self._place)


def _md5(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.md5(content, usedforsecurity=False).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
