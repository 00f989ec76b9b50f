"""Work that must grow no faster than its input, counted in steps rather than in seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flocktune.orchestrator import Budget, Study
from flocktune.orchestrator.core.strategies.base import Strategy
from flocktune.search_spaces import Space, Uniform
from flocktune.trainer.data import convert

SPACE = Space({"x": Uniform(0, 1)})


def test_patience_ranks_each_evaluation_once(monkeypatch):
    ranked, standing = [], Strategy._standing
    monkeypatch.setattr(Strategy, "_standing", lambda self, each: ranked.append(each) or standing(self, each))
    study = Study(SPACE, strategy="random", budget=Budget(500, patience=500))
    while job := study.ask():
        study.tell(job, job.params["x"])
    assert 400 < len(ranked) <= 500


def test_patience_counts_from_the_leader_through_ties_failures_and_late_folds():
    study, rng, jobs = Study(SPACE, "min", folds=3, strategy="random"), np.random.default_rng(0), []
    for _ in range(400):
        jobs += filter(None, [study.ask() for _ in range(8 - len(jobs))])
        study.tell(jobs.pop(rng.integers(len(jobs))), rng.choice([0, 1, 2, 3, np.nan]))
        first = next((each.number + 1 for each in study._strategy.ranked()), 0)
        expected = sum(not each.pending for each in study.history.evaluations[first:])
        assert study._strategy.evaluations_since_improvement() == expected


def test_a_table_whose_long_rows_come_late_is_still_read_in_small_pieces(tmp_path, monkeypatch):
    pq.write_table(pa.table({"a.b": [None] * 50 + [[0.5] * 100] * 50}), tmp_path / "t.parquet", row_group_size=50)
    sizes, read = [], convert._FrameReader.read
    monkeypatch.setattr(convert, "_VALUES_PER_BATCH", 1000)
    monkeypatch.setattr(convert._FrameReader, "read", lambda self, rows: sizes.append(len(rows)) or read(self, rows))
    convert.convert_column(tmp_path / "t.parquet", "a.b", tmp_path)
    assert sizes == [10] * 10
