"""Stores that throttle, fail for a while, damage what they carry, or take only part of S3's API."""

import os
import pickle
from contextvars import ContextVar

import boto3
import pytest

from flocktune.orchestrator.storage import locks
from flocktune.orchestrator.storage.journal import JournalReader
from flocktune.orchestrator.storage.log_file import start_log_writer
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.tracking_status import read_tracking_status, write_tracking_status
from flocktune.trainer.files import s3
from flocktune.trainer.files.locations import children, local_path, location
from flocktune.trainer.files.output import write_durably
from flocktune.trainer.files.s3_client import checksum_environment
from tests.cluster.strict_s3 import KEY_ID, SECRET, Stored, StrictS3

OBJECT = location("s3://bucket/folder/object")
PAST_BOTO3 = 16  # more faults in a row than boto3's own retries get through


@pytest.fixture
def store(monkeypatch, tmp_path):
    with StrictS3() as store:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in (store.environment | {"AWS_CONFIG_FILE": str(tmp_path / "config")}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(s3, "_retry_seconds", ContextVar("retry_seconds", default=None))
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        s3._client.cache_clear()
        yield store
    s3._client.cache_clear()


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(s3, "_PAUSE_SECONDS", 0)


@pytest.fixture
def in_a_search(store, no_pauses, monkeypatch):
    monkeypatch.setattr(s3, "_TRANSIENT_SECONDS", 0)
    s3.wait_out_outages(s3.OUTAGE_SECONDS)


@pytest.mark.parametrize(
    "fault",
    [(429, "TooManyRequests"), (429, ""), (400, "RequestTimeout"), (400, "Throttling"), (408, ""), (503, "SlowDown")],
)
def test_a_search_waits_for_what_may_pass(store, in_a_search, fault, tmp_path):
    def despite_faults(method, step, *arguments):
        store.faults[method] = [fault] * PAST_BOTO3
        result = step(*arguments)
        assert not store.faults[method]
        return result

    (source := tmp_path / "source").write_bytes(b"uploaded")
    despite_faults("PUT", OBJECT.write_if_unchanged, b"written", None)
    assert despite_faults("GET", OBJECT.read_bytes) == b"written"
    assert despite_faults("GET", children, OBJECT.parent) == [OBJECT]
    despite_faults("PUT", OBJECT.upload, source)
    despite_faults("GET", OBJECT.download, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == b"uploaded"
    despite_faults("DELETE", OBJECT.unlink)
    assert not OBJECT.exists()


def test_the_threads_that_read_a_journal_wait_too(store, in_a_search):
    writer = JournalReader(OBJECT).writer()
    writer.append({"value": 1})
    writer.commit()
    store.faults["GET"] = [None, None, *[(503, "")] * PAST_BOTO3]  # after the two listings
    assert [record["value"] for record in JournalReader(OBJECT).read()] == [1]


@pytest.mark.parametrize("fault", ["cut", "flip"])
@pytest.mark.parametrize("size", [100, 9 << 20])
def test_a_table_that_arrives_damaged_is_fetched_again(store, no_pauses, monkeypatch, tmp_path, fault, size):
    monkeypatch.setattr(s3, "_TRANSIENT_SECONDS", 0)
    (source := tmp_path / "source").write_bytes(content := os.urandom(size))
    store.faults["PUT"] = ["flip"] * 4
    OBJECT.upload(source)
    assert store.objects[OBJECT.key].content == content
    store.faults["GET"] = [fault] * PAST_BOTO3
    assert local_path(OBJECT).read_bytes() == content


@pytest.mark.parametrize(("fault", "message"), [("cut", "cut short"), ("flip", "checksum"), ((429, ""), "429")])
def test_a_fault_that_lasts_ends_in_an_error_that_names_it(store, no_pauses, monkeypatch, tmp_path, fault, message):
    monkeypatch.setattr(s3, "_TRANSIENT_SECONDS", 0)
    s3.wait_out_outages(0.1)
    OBJECT.write_bytes(b"content")
    store.faults["GET"] = [fault] * 100_000
    for step in (OBJECT.read_bytes, lambda: OBJECT.download(tmp_path / "copy")):
        with pytest.raises(BlockingIOError, match=message) as caught:
            step()
        assert pickle.loads(pickle.dumps(caught.value)).filename == str(OBJECT)


def test_what_other_programs_wrote_is_checked_without_false_alarms(store, no_pauses):
    store.objects[OBJECT.key] = Stored(b"content")
    store.faults["GET"] = ["flip"]
    assert OBJECT.read_bytes() == b"content"
    for etag in ("0" * 32, "not-an-md5"):
        store.objects[OBJECT.key] = Stored(b"content", etag=etag)
        assert OBJECT.read_bytes() == b"content"
    OBJECT.write_bytes(b"")
    assert local_path(OBJECT).read_bytes() == b""
    store.objects[OBJECT.key] = Stored(b"edited through a mount", store.objects[OBJECT.key].metadata)
    assert OBJECT.read_bytes() == b"edited through a mount"


@pytest.mark.parametrize("fault", [(403, "RequestTimeTooSkewed"), (400, "ExpiredToken"), (501, "NotImplemented")])
def test_a_refusal_comes_at_once_with_its_code_and_no_credential(store, in_a_search, fault):
    for method, step in (("PUT", lambda: OBJECT.write_bytes(b"")), ("GET", OBJECT.read_bytes)):
        store.faults[method] = [fault] * PAST_BOTO3
        with pytest.raises(OSError, match="{} {}".format(*fault)) as caught:
            step()
        assert KEY_ID not in str(caught.value) and SECRET not in str(caught.value)


def test_a_refused_head_request_gets_its_code_too(store):
    store.faults = {method: [(403, "InvalidAccessKeyId")] * PAST_BOTO3 for method in ("HEAD", "GET")}
    with pytest.raises(PermissionError, match="403 InvalidAccessKeyId"):
        OBJECT.exists()


def test_every_rewritten_key_works_at_one_write_a_second(store):
    store.write_interval = 1
    folder = RunFolder("s3://bucket/run")
    folder.create({})
    folder.require_lock()
    for number in range(2):
        write_tracking_status(folder.tracking_status, run_id=number)
        assert read_tracking_status(folder.tracking_status)["run_id"] == number
    for state in (b"early", b"late"):
        write_durably(checkpoint := folder.checkpoints / "job", state)
        assert checkpoint.read_bytes() == state
    checkpoint.unlink()
    assert (checkpoint.exists(), folder.has_driver(), folder.taken_over) == (False, True, False)
    folder.require_lock()
    folder.unlock()
    assert not locks.Lease(folder.path / "driver.lock").is_held()
    assert store.throttled.keys() == {"run/mlflow.json", "run/checkpoints/job"}


def test_the_end_of_the_log_arrives_though_it_is_throttled(store):
    store.faults["PUT"] = [(429, "TooManyRequests")] * 3
    start_log_writer(OBJECT, echo=False).communicate(b"last words\n")
    assert b"last words\n" in store.objects[OBJECT.key].content


@pytest.mark.parametrize("where", ["environment", "profile"])
def test_the_users_own_checksum_setting_wins(store, monkeypatch, tmp_path, where):
    store.takes_crc = True
    if where == "profile":
        (tmp_path / "config").write_text("[default]\nrequest_checksum_calculation = when_supported\n")
    else:
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    OBJECT.write_bytes(b"content")
    assert "x-amz-checksum-crc32" in store.requests[-1][1]
    assert checksum_environment()["AWS_REQUEST_CHECKSUM_CALCULATION"] == "when_supported"


def test_another_librarys_client_works_there_and_signs_the_content(store, monkeypatch):
    for name, value in checksum_environment().items():
        monkeypatch.setenv(name, value)
    client = boto3.Session().client("s3")
    client.put_object(Bucket="bucket", Key="artifact", Body=b"content")
    assert len(store.requests[-1][1]["X-Amz-Content-SHA256"]) == 64
    assert client.get_object(Bucket="bucket", Key="artifact")["Body"].read() == b"content"
