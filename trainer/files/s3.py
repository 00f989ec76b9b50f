"""An object or a prefix on S3-compatible storage, with the part of `pathlib.Path` that run folders need.

boto3 finds the endpoint and the credentials as every AWS tool does. Its errors are raised as OSErrors.
"""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

PARALLEL_REQUESTS = 32
_CHECK_KEYS = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy"
_BY_STATUS = {
    401: (errno.EACCES, f"Access denied; {_CHECK_KEYS}"),
    403: (errno.EACCES, f"Access denied; {_CHECK_KEYS}"),
    404: (errno.ENOENT, "No such object or bucket"),
    409: (errno.EAGAIN, "Another write to it is under way"),
    412: (errno.EEXIST, "Someone else has written it"),
}
_patience = ContextVar("patience", default=0.0)
_Answer = TypeVar("_Answer")


def wait_out_outages(seconds: float) -> None:
    """From now on, in this thread, a request is tried again for that long."""
    _patience.set(seconds)


@dataclass(frozen=True)
class ObjectInfo:
    etag: str
    size: int
    age: float  # seconds, by the server's clock


@dataclass(frozen=True, order=True)
class S3Path:
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".removesuffix("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, f"{self._prefix}{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.bucket, self.key).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def exists(self) -> bool:
        """Whether an object has this name. For a prefix, see what `iterdir` yields."""
        with suppress(FileNotFoundError):
            return bool(self.info())
        return False

    def info(self) -> ObjectInfo:
        answer = self._call("head_object")
        now = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
        return ObjectInfo(answer["ETag"], answer["ContentLength"], (now - answer["LastModified"]).total_seconds())

    def iterdir(self, after: str = "") -> Iterator["S3Path"]:
        """The objects and prefixes just below this one; with `after`, only those whose names sort later."""
        query = {"Bucket": self.bucket, "Prefix": self._prefix, "Delimiter": "/"}
        query |= {"StartAfter": self._prefix + after} if after else {}
        for page in self._ask(lambda: list(_client().get_paginator("list_objects_v2").paginate(**query))):
            keys = [each["Key"] for each in page.get("Contents", ())]
            keys += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
            # Consoles mark a folder with an empty object of its name.
            yield from (S3Path(self.bucket, key.removesuffix("/")) for key in keys if key != self._prefix)

    def read_bytes(self) -> bytes:
        return self._read()[0]

    def write_bytes(self, content: bytes) -> None:
        self._call("put_object", Body=content)

    def write_if_unchanged(self, content: bytes, etag: str | None) -> str:
        """Replace the version `etag`, or with None, no version. Returns the new ETag, or raises FileExistsError."""
        try:
            condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
            return str(self._call("put_object", Body=content, **condition)["ETag"])
        except FileExistsError:
            # A request whose answer was lost is sent again, and then meets its own first try.
            found, its_etag = self._read()
            if found == content:
                return its_etag
            raise

    def unlink(self, missing_ok: bool = True) -> None:
        """S3 doesn't say whether there was anything to delete."""
        self._call("delete_object")

    def download(self, destination: Path) -> None:
        self._ask(lambda: _client().download_file(self.bucket, self.key, str(destination)))

    def upload(self, source: Path) -> None:
        with self._errors(), source.open("rb") as file:
            _client().upload_fileobj(file, self.bucket, self.key)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self._ask(lambda: getattr(_client(), operation)(Bucket=self.bucket, Key=self.key, **arguments))

    def _read(self) -> tuple[bytes, str]:
        def get() -> tuple[bytes, str]:
            found = _client().get_object(Bucket=self.bucket, Key=self.key)
            return found["Body"].read(), found["ETag"]

        return self._ask(get)

    def _ask(self, request: Callable[[], _Answer]) -> _Answer:
        give_up_at = time.monotonic() + _patience.get()
        while True:
            try:
                with self._errors():
                    return request()
            except BlockingIOError:  # EAGAIN
                if time.monotonic() >= give_up_at:
                    raise
                time.sleep(1)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from botocore import exceptions

        try:
            yield
        except exceptions.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            other = (errno.EAGAIN if status >= 500 else errno.EIO, f"S3 answered {status} {error.response['Error']}")
            raise OSError(*_BY_STATUS.get(status, other), str(self)) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise OSError(errno.EACCES, f"No credentials; {_CHECK_KEYS}", str(self)) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError):
            raise OSError(errno.EAGAIN, "S3 doesn't answer; check AWS_ENDPOINT_URL", str(self)) from None
        except exceptions.BotoCoreError as error:
            raise OSError(errno.EIO, str(error).splitlines()[0], str(self)) from None


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": 3}
    settings = Config(connect_timeout=5, read_timeout=30, retries=retries, max_pool_connections=PARALLEL_REQUESTS)
    return boto3.Session().client("s3", config=settings)
