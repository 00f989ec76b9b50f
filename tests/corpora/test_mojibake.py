import pytest

from flocktune.trainer.corpora import read_manifest
from flocktune.trainer.corpora.files import repair_text
from flocktune.trainer.data.recipe import TextStep
from flocktune.trainer.extraction import clip_from_files
from flocktune.trainer.extraction.processing import prepare_text
from tests.corpora.helpers import prepared

MEANT = "\u201cDon\u2019t\u201d \u2014 well\u2026"
MISREAD = MEANT.encode("cp1252").decode("latin-1")


@pytest.mark.parametrize(
    "text",
    [
        MISREAD,
        MEANT.encode().decode("latin-1"),
        MISREAD.encode().decode("latin-1"),
        MISREAD.encode().decode("cp1252"),
        MEANT.encode("cp1252").decode(errors="surrogateescape"),
    ],
)
def test_misread_punctuation_is_restored(text):
    assert repair_text(text) == MEANT
    assert prepare_text(text, TextStep(encoder="any")) == "don't well"


@pytest.mark.parametrize("mark", "`\xb4\u2018\u02bc\ufffd")
def test_a_stand_in_for_an_apostrophe_splits_no_word(mark):
    assert prepare_text(f"Don{mark}t `go`", TextStep(encoder="any")) == "don't go"


@pytest.mark.parametrize(
    "text", [MEANT, "HÂLÂ\u201d Âge, château, 5 €", "CAFÉ\u2019S", "IRMÃ\u201d", "日本語 ελληνικά"]
)
def test_sound_text_stays(text):
    assert repair_text(text) == text


def test_meld_and_a_manifest_that_was_written_from_it(tmp_path):
    (root := tmp_path / "meld").mkdir()
    header = "Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID"
    (root / "dev_sent_emo.csv").write_text(f"{header}\n{MISREAD},Ann,joy,0,0\n", "utf-8")
    assert prepared("meld", root)[0]["dev_dia0_utt0"].text == MEANT
    assert MEANT in (tmp_path / "manifest.csv").read_text("utf-8")
    (tmp_path / "old.csv").write_text(f"id,label,text,manifest_version\n1,sad,{MISREAD},1\n", "utf-8")
    assert read_manifest(tmp_path / "old.csv")[0].text == MEANT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_transcript_as_notepad_saves_it(tmp_path, encoding):
    (tmp_path / "a.txt").write_text(f"{MEANT}\r\ncafé", encoding)
    assert clip_from_files(tmp_path / "a.txt").text == f"{MEANT} café"
