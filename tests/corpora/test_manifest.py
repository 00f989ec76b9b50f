import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flocktune.trainer.corpora import Clip, read_manifest, sheets, write_manifest
from flocktune.trainer.corpora.manifest import SUFFIXES
from flocktune.trainer.errors import DataError
from tests.corpora.helpers import csv_rows

CLEAN = 'id,speaker,label,audio,text,start,end\n007,Zoë,sad,a/b.wav,"Well, no",1.5,62.25\n'


def read(folder, text, name="clips.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_manifest(folder / name, **options)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My clips, March\n\n" + CLEAN + ",,,,,,\n\n",
        "sep=;\nID;Speaker ID;Emotion;Audio path;Transcript;Start;End\n007;Zoë;sad;a\\b.wav;Well, no;1,5;62,250\n",
        "id\tactor\tlabel\taudio\ttext\tstart\tend\t\n007\tZoë\tsad\ta/b.wav\tWell, no\t0:01.5\t00:01:02,250\t\n",
        'id, speaker, label, audio, text, start, end, video\n007 , Zoë, sad, a/b.wav, "Well, no", 1.5, 62.25, N/A\n',
        CLEAN + CLEAN.split("\n")[0],
        CLEAN.replace("ë", "e\N{COMBINING DIAERESIS}"),
        CLEAN.replace("speaker,label,audio", "ParticipantID,Class,AudioPath"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    expected = Clip("007", "Zoë", "sad", audio=tmp_path / "a/b.wav", text="Well, no", start=1.5, end=62.25)
    assert read(tmp_path, saved) == [expected]


def test_a_name_takes_its_commonest_spelling(tmp_path):
    clips = read(tmp_path, "id,speaker,label\n1,ANA,HAPPY\n2,Ana,happy\n3,Ana, happy\n")
    assert {(clip.speaker, clip.label) for clip in clips} == {("Ana", "happy")}


@pytest.mark.parametrize("written", ["1,200.5", "1.200,5", "1 200,5", "1\u202f200,5", "1'200.5", "1200,500"])
def test_grouped_thousands(tmp_path, written):
    assert read(tmp_path, f"id;label;end\na;x;{written}\n")[0].end == 1200.5


def test_ids_stay_text_in_typed_formats(tmp_path):
    lines = '{"id": 1.10, "label": 3}\n\n{"id": 12345678901234567890, "label": "x", "text": null}\n'
    assert [clip.id for clip in read(tmp_path, lines, "clips.jsonl")] == ["1.10", "12345678901234567890"]
    pq.write_table(pa.table({"id": [7], "speaker": [3.0], "label": [0], "end": [2.5]}), tmp_path / "clips.parquet")
    assert read_manifest(tmp_path / "clips.parquet") == [Clip("7", "3", "0", end=2.5)]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("", "file is empty"),
        ("id,label\n", "has no rows"),
        ("name,label\na,b\n", "no header with the column 'id'.*'name', 'label'"),
        ("id,mood\na,b\n", "--column label=NAME"),
        ("id,label,Label\na,b,c\n", "more than one column named 'label'"),
        ("id,label\na,x\n\na,y\n", "line 4: column 'id' is 'a', as on line 2"),
        ("id,label\n,x\n", "line 2: column 'id' is empty"),
        ("id,label,speaker\na,x,s\nb,x,\n", "line 3: column 'speaker' is empty"),
        ("id,label,actor,subject\na,x,1,2\n", "could each be the speaker"),
        ("id,label,text\na,x,Well, no\n", "line 2: has 4 cells"),
        ('id,label,text\na,x,"Well\nb,x,no\n', "line 2: .*double quotes"),
        ('id,label,end\na,x,"1,234"\n', "could mean two numbers"),
        ("id;label;start;end\na;x;0,5;1.234\n", "could mean two numbers"),
        ("id,label,start,end\na,x,3,2\n", "column 'end' is 2, which is not after"),
        ("id,label,end\na,x,inf\n", "not a time"),
        ("id,label,half\na,x,top\n", "one of left, right"),
        ("id,label,pose,end\na,x,p,2\n", "column 'pose_fps'"),
        ("id,label,video\na,x,rtsp://camera/1\n", "not the path of a file"),
        ("id,label,manifest_version\na,x,2\n", "reads version 1"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_manifests_name_the_cause(tmp_path, saved, message):
    with pytest.raises(DataError, match=rf"clips\.csv.*{message}"):
        read(tmp_path, saved)


def test_columns_can_be_named(tmp_path):
    clips = read(
        tmp_path, "File,Who,label,mood\na,s,old,new\n", columns={"id": "file", "speaker": "Who", "label": "mood"}
    )
    assert clips == [Clip("a", "s", "new")]


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 1)
    with pytest.raises(DataError, match="more than 1 rows"):
        read(tmp_path, "\n".join(json.dumps({"id": n, "label": "x"}) for n in range(2)), "clips.jsonl")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_written_manifest_reads_back_after_a_move(tmp_path, suffix):
    texts = ['=HYPERLINK("x")', "'=quoted", "'tis", "-3", 'two\nlines; é\t"', "@home"]
    video = tmp_path / "old/v.mp4"
    clips = [
        Clip(f"-{n}a", "01", "sad", video, text=text, end=0.1, extra={"age": "07"}) for n, text in enumerate(texts)
    ]
    write_manifest(clips, tmp_path / f"old/clips{suffix}")
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert read_manifest(moved / f"clips{suffix}") == [replace(clip, video=moved / "v.mp4") for clip in clips]
    if suffix == ".csv":
        assert {row["id"][0] for row in csv_rows(moved / "clips.csv")} == {"'"}
        assert csv_rows(moved / "clips.csv")[0]["text"] == "'" + texts[0]
