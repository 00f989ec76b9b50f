import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.harness import summary_of
from flocktune.orchestrator import InputError, export_folds, search_status
from flocktune.orchestrator.serving.winner import Winner
from flocktune.orchestrator.storage.journal import JournalReader
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.trainer.saved_model import SavedModel

FIXTURE = Path(__file__).parents[1] / "fixtures/run-format-1"
payloads = st.lists(st.one_of(st.text(), st.floats(allow_nan=False), st.lists(st.integers())), max_size=5)


def write(directory, values):
    reader = JournalReader(directory)
    list(reader.read())
    writer = reader.writer()
    for value in values:
        writer.append({"value": value})
    writer.commit()
    writer.close()
    return max(directory.glob("*.jsonl"))


def read(directory):
    return [record["value"] for record in JournalReader(directory).read()]


@settings(max_examples=40)
@given(st.lists(st.tuples(payloads, st.floats(0, 1)), max_size=4))
def test_drivers_that_are_cut_off_anywhere_lose_only_their_torn_record(drivers):
    with tempfile.TemporaryDirectory() as folder:
        expected, followed, follower = [], [], JournalReader(Path(folder))
        for values, share in drivers:
            segment = write(Path(folder), values)
            kept = segment.read_bytes()[: round(share * segment.stat().st_size)]
            segment.write_bytes(kept)
            expected += values[: kept.count(b"\n")]
            followed += [record["value"] for record in follower.read()]
            assert read(Path(folder)) == followed == expected


def test_a_change_to_any_byte_of_a_whole_record_is_reported(tmp_path):
    segment = write(tmp_path, [0.25, "text", [1]])
    content = segment.read_bytes()
    for index in range(len(content) - 1):
        segment.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(InputError, match=r"000001.jsonl, line \d: the journal is damaged"):
            read(tmp_path)


def test_a_missing_line_or_segment_is_reported(tmp_path):
    first, _ = write(tmp_path, [1, 2, 3]), write(tmp_path, [4])
    first.write_bytes(b"".join(first.read_bytes().splitlines(keepends=True)[:2]))
    with pytest.raises(InputError, match="record 3 stands where record 2 should"):
        read(tmp_path)
    first.unlink()
    with pytest.raises(InputError, match="record 3 stands where record 0 should"):
        read(tmp_path)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "run")


def test_a_run_folder_of_format_1_opens_whole(stored):
    expected = json.loads(FIXTURE.with_suffix(".json").read_text())
    summary = summary_of("resume", stored)
    assert {key: summary[key] for key in expected} == expected
    assert summary["mlflow"]["up_to_date"]
    assert SavedModel.load(stored / "winner").classes == ("angry", "disgust", "fear", "happy", "neutral", "sad")


def test_a_newer_format_is_refused_by_name(stored):
    (stored / "run.json").write_text('{"format": 7}')
    with pytest.raises(InputError, match="format 7 is newer"):
        search_status(stored)


def test_a_lost_journal_is_not_taken_for_a_new_search(stored):
    shutil.rmtree(stored / "journal")
    with pytest.raises(InputError, match="journal is missing"):
        search_status(stored)


def test_export_does_not_overwrite_the_table(stored, tmp_path):
    (table := tmp_path / "features.parquet").write_text("features")
    folder = RunFolder(stored)
    state = folder.read()[0]
    journal = folder.journal_writer()
    journal.append({"kind": "driver", "works": False, "config": state.config | {"data": {"table": str(table)}}})
    journal.commit()
    journal.close()
    with pytest.raises(InputError, match="is also an input"):
        export_folds(stored, table)
    assert table.read_text() == "features"


def test_the_last_winner_serves_while_its_search_is_extended(stored):
    folder = RunFolder(stored)
    folder.read()
    journal = folder.journal_writer()
    journal.append({"kind": "ask", "evaluation": 0, "fold": 1})
    journal.commit()
    journal.close()
    assert search_status(stored)["state"] == "interrupted"
    assert len(Winner(stored).model.classes) == 6


@pytest.mark.parametrize("near", ["winner", ".."])
def test_a_folder_beside_a_run_folder_names_it(stored, near):
    with pytest.raises(InputError, match=f"Did you mean {stored}"):
        search_status(stored / near)
