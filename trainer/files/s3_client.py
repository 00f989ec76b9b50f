"""What boto3 needs to work with every S3-compatible store: its errors as OSErrors, and integrity checks.

Temporary errors are BlockingIOErrors, which are retried.

Several stores reject the CRC headers that boto3 sends by default. So a write carries Content-MD5 for the store to
check, and keeps the MD5 in the object's metadata for a reader to check.
"""

import errno
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_CHECK_KEYS = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy"
_BY_STATUS = {
    401: (errno.EACCES, f"Access denied; {_CHECK_KEYS}"),
    403: (errno.EACCES, f"Access denied; {_CHECK_KEYS}"),
    404: (errno.ENOENT, "No such object or bucket"),
    412: (errno.EEXIST, "Someone else has written it"),
}
# botocore goes by AWS's error codes, which other stores and proxies don't send. 409 is a race between two writes.
_TRANSIENT_STATUSES = {408, 409, 429, *range(500, 600)} - {501, 505}
_DAMAGED_UPLOAD_CODES = {"BadDigest", "IncompleteBody", "XAmzContentSHA256Mismatch"}
_LIKE_A_KEY = re.compile(r"[A-Za-z0-9+=]{16,}")

_SETTINGS = {name: f"AWS_{name.upper()}" for name in ("request_checksum_calculation", "response_checksum_validation")}
_DIGEST = "flocktune-md5"


class TransientError(BlockingIOError):
    """The store is there, but it is overloaded or the transfer went wrong."""


@contextmanager
def as_os_errors(place: str) -> Iterator[None]:
    from boto3.exceptions import RetriesExceededError
    from botocore import exceptions
    from s3transfer.exceptions import S3DownloadFailedError, S3ValidationError  # type: ignore[import-untyped]
    from urllib3.exceptions import SSLError  # botocore lets it through while a body is read

    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(error.response, place) from None
    except exceptions.NoCredentialsError, exceptions.PartialCredentialsError:
        raise OSError(errno.EACCES, f"No credentials; {_CHECK_KEYS}", place) from None
    except RetriesExceededError, exceptions.IncompleteReadError, exceptions.ResponseStreamingError, SSLError:
        raise TransientError(errno.EAGAIN, "S3's answer was cut short", place) from None
    except exceptions.FlexibleChecksumError, S3DownloadFailedError, S3ValidationError:
        raise TransientError(errno.EAGAIN, "It was damaged or replaced while it was read", place) from None
    except exceptions.ConnectionError, exceptions.HTTPClientError:
        raise OSError(errno.EAGAIN, "S3 doesn't answer; check AWS_ENDPOINT_URL", place) from None
    except exceptions.BotoCoreError as error:
        raise OSError(errno.EIO, str(error).splitlines()[0], place) from None


def _refusal(response: dict[str, Any], place: str) -> OSError:
    from botocore.retries.standard import RetryContext, ThrottledRetryableChecker, TransientRetryableChecker

    status, error = response["ResponseMetadata"]["HTTPStatusCode"], response.get("Error", {})
    code = "" if error.get("Code") == str(status) else error.get("Code") or ""
    # The error's other fields repeat the request's key and session token, and some stores' messages do too.
    message = _LIKE_A_KEY.sub("...", " ".join((error.get("Message") or "").split())).removesuffix(".")
    answer = f"S3 answered {status} {code}".rstrip() + (f": {message}" if message else "")
    context = RetryContext(attempt_number=1, parsed_response=response)
    if (
        any(checker().is_retryable(context) for checker in (TransientRetryableChecker, ThrottledRetryableChecker))
        or status in _TRANSIENT_STATUSES
        or code in _DAMAGED_UPLOAD_CODES
    ):
        return TransientError(errno.EAGAIN, answer, place)
    if status not in _BY_STATUS:
        return OSError(errno.EIO, answer, place)
    number, meaning = _BY_STATUS[status]
    return OSError(number, f"{meaning} ({answer})" if number == errno.EACCES else meaning, place)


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
