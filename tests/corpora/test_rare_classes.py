"""What a search couldn't split is known before the extraction."""

import numpy as np
import pytest

from flocktune.trainer.corpora import prepare_manifest, read_manifest
from flocktune.trainer.corpora.prepare import splitting_notes
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction import build_recipe, pipeline
from flocktune.trainer.settings import DataSettings


def manifest(folder, rare_speakers, speakers=10):
    rows = [(f"s{n % speakers}", ["sad", "happy"][n // speakers % 2]) for n in range(100)]
    rows += [(f"s{speaker}", "disgust") for speaker in rare_speakers]
    lines = [f"{n},{speaker},{label},Hello\n" for n, (speaker, label) in enumerate(rows)]
    (folder / "mine.csv").write_text("".join(["id,speaker,label,text\n", *lines]))
    return folder / "mine.csv"


def table_of(clips):
    np.savez(features := clips.with_name("x.npz"), id=list(map(str, range(200))), x=np.ones((200, 2)))
    return pipeline.build_table(clips, clips.with_name("t.parquet"), build_recipe(None, features={"x": features}))


def test_a_class_that_no_search_could_split_is_dropped_unless_it_is_wanted(tmp_path):
    sources, out = [("manifest", manifest(tmp_path, range(3)))], tmp_path / "clips.csv"
    (reading,) = prepare_manifest(sources, out)
    assert reading.describe().endswith("can't be split for a search (--keep-rare keeps them): disgust 3")
    assert prepare_dataset(DataSettings(table_of(out).table), 5, 0).classes == ("happy", "sad")
    (reading,) = prepare_manifest(sources, out, keep_rare=True)
    assert len(read_manifest(out)) == 103
    assert "Too few clips to split: 'disgust', down to 3" in reading.describe()


@pytest.mark.parametrize(
    ("rare_speakers", "speakers", "note", "remedy"),
    [
        (range(6), 10, "'disgust', down to 6. A search with 5 folds needs 7; set search.folds to 4", (4, "auto")),
        ([], 5, "Too few speakers to split: 5. A search with 5 folds needs 7; set search.folds to 3", (3, "auto")),
        ([0] * 9, 10, "Only one speaker has 'disgust'", (5, None)),
    ],
)
def test_the_notes_foretell_the_searchs_refusal(tmp_path, rare_speakers, speakers, note, remedy):
    (reading,) = prepare_manifest([("manifest", manifest(tmp_path, rare_speakers, speakers))], tmp_path / "clips.csv")
    extraction = table_of(tmp_path / "clips.csv")
    assert note in reading.describe()
    assert note in extraction.describe()
    with pytest.raises(DataError, match="too few"):
        prepare_dataset(DataSettings(extraction.table), 5, 0)
    folds, group = remedy
    assert len(prepare_dataset(DataSettings(extraction.table, group=group), folds, 0).split.folds) == folds


def test_extract_says_so_before_it_computes_anything(tmp_path, monkeypatch, caplog):
    def interrupted(recipe, requests):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "pin_models", lambda recipe: recipe)  # which needs the media extra
    monkeypatch.setattr("flocktune.trainer.extraction.cache.CacheKeys.key", lambda self, name, clip, source: "00")
    clips, recipe = manifest(tmp_path, range(5)), build_recipe("ecmaf", modalities=["text"])
    with pytest.raises(KeyboardInterrupt):
        pipeline.build_table(clips, tmp_path / "t.parquet", recipe, runner=interrupted)
    assert caplog.messages == splitting_notes(read_manifest(clips)) != []
