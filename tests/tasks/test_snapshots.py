"""A job's folder, to the run folder and back: directly, and in pieces as from another node."""

import os
import shutil

import pytest

from flocktune.orchestrator.storage import run_files, snapshots
from flocktune.orchestrator.storage.run_files import Relay, RunFiles
from flocktune.orchestrator.storage.snapshots import Snapshots


@pytest.fixture(params=["direct", "relayed"])
def files(request, tmp_path, monkeypatch):
    monkeypatch.setattr(run_files, "CHUNK_BYTES", 8)
    relay = Relay(lambda function, *arguments: function(*arguments), tmp_path / "staging", lambda: True)
    return RunFiles(tmp_path / "run", relay if request.param == "relayed" else None)


def attempt(files, folder):
    folder.mkdir()
    return Snapshots(files, "search-0-0", {"x": 1}, folder)


def contents(folder):
    return {
        str(each.relative_to(folder)): each.read_bytes() if each.is_file() else each.is_symlink()
        for each in folder.rglob("*")
    }


def test_a_folder_comes_back_as_it_was_and_linked_data_isnt_copied(files, tmp_path):
    first = attempt(files, folder := tmp_path / "first")
    (folder / "a/empty").mkdir(parents=True)
    for size in (0, 7, 8, 16, 21):
        (folder / "a" / f"{size} é.bin").write_bytes(os.urandom(size))
    (data := tmp_path / "data").write_bytes(b"large" * 100)
    (folder / "data").symlink_to(data)
    (folder / "last").symlink_to(folder / "a/7 é.bin")
    (folder / "best").symlink_to(folder / "a")
    first.save(1, [])
    expected = contents(folder)
    shutil.rmtree(folder)
    assert attempt(files, tmp_path / "second").restore()["step"] == 1
    assert contents(tmp_path / "second") == expected
    assert (tmp_path / "second/best").resolve() == tmp_path / "second/a"
    assert data.read_bytes() not in contents(files.root).values()


def test_only_changes_are_sent_however_soon_they_follow(files, tmp_path, monkeypatch):
    saving, sent = attempt(files, folder := tmp_path / "first"), []
    monkeypatch.setattr(files, "put", lambda path, to, put=files.put: (sent.append(path.name), put(path, to)))
    (folder / "frozen").write_text("same")
    for step in range(1, 21):
        (folder / "weights").write_text(f"{step:02}")
        saving.save(step, [])
        assert f"{step:02}".encode() in contents(files.root).values()
    monkeypatch.setattr(snapshots, "_TIMESTAMP_NANOSECONDS", 0)
    saving.save(21, [])
    sent.clear()
    (folder / "weights").write_text("longer")
    saving.save(22, [])
    assert (sent, sum(isinstance(each, bytes) for each in contents(files.root).values())) == (["weights"], 3)


def test_a_kill_in_the_middle_of_saving_leaves_the_checkpoint_before(files, tmp_path, monkeypatch):
    saving = attempt(files, folder := tmp_path / "first")
    (folder / "weights").write_text("first")
    saving.save(1, [])
    (folder / "weights").write_text("second")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(snapshots, "write_durably", lambda *_: 1 / 0)
        saving.save(2, [])
    assert attempt(files, tmp_path / "second").restore()["step"] == 1
    assert contents(tmp_path / "second") == {"weights": b"first"}


def test_too_many_files_are_refused_before_any_is_sent(files, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 3)
    saving = attempt(files, folder := tmp_path / "first")
    for name in "abcd":
        (folder / name).touch()
    with pytest.raises(OSError, match="over 3 files"):
        saving.save(1, [])
    assert not files.root.exists()


def test_the_newest_file_is_still_the_newest_and_a_program_still_runs(files, tmp_path):
    saving = attempt(files, folder := tmp_path / "first")
    for second, name in enumerate("caebd"):
        (folder / name).touch(0o755)
        os.utime(folder / name, (second, second))
    saving.save(1, [])
    attempt(files, tmp_path / "second").restore()
    for time_of in (lambda path: path.stat().st_mtime, lambda path: path.stat().st_ctime_ns):
        assert [each.name for each in sorted((tmp_path / "second").iterdir(), key=time_of)] == list("caebd")
    assert os.access(tmp_path / "second/a", os.X_OK)
