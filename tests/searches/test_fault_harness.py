"""The short form of `python -m benchmarks.faults`."""

import shutil

from benchmarks.faults.__main__ import interrupt_and_audit
from benchmarks.faults.cuts import cut_everywhere
from benchmarks.faults.systems import Flocktune


def test_each_signal_to_driver_and_worker_with_an_mlflow_outage(tmp_path, empty_store):
    system = Flocktune(tmp_path / "search", reports=True)
    shutil.copy(empty_store, system.folder / "server.db")
    counts = interrupt_and_audit(system, count=7, seed=1)
    assert counts["folds that reached a driver"] > 20
    for harm in ("folds lost", "folds repeated", "duplicate runs", "stuck runs", "evaluations without a run"):
        assert counts[harm] == 0, harm
    assert counts["jobs that started again"] > 0 == counts["epochs repeated beyond one for each such start"]


def test_a_journal_cut_at_every_byte_of_its_last_records(tmp_path):
    counts = cut_everywhere(tmp_path / "journal", last_records=2)
    assert counts.pop("cuts") > 150
    assert counts == {"folds repeated": 0, "searches that ended otherwise": 0}
