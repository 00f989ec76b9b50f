"""Cuts a journal at every byte of its last records, and finishes the study from each cut."""

import shutil

from benchmarks.faults.systems import SPACE
from flocktune.orchestrator import Budget, Study
from flocktune.orchestrator.storage.journal import JournalReader
from flocktune.search_spaces.space import space_from_spec


def run_study(directory):
    """Returns the jobs that it had to train, and all the scores that the journal then holds."""
    reader = JournalReader(directory)
    records = list(reader.read())
    writer, trained = reader.writer(), set()
    study = Study(space_from_spec(SPACE), folds=2, budget=Budget(12), records=records, on_record=writer.append)
    while job := study.ask():
        trained.add((job.evaluation, job.fold))
        study.tell(job, job.params["weights"]["a"] + job.fold / 100)
    writer.commit()
    writer.close()
    tells = [each for each in JournalReader(directory).read() if each["kind"] == "tell"]
    return trained, [(each["evaluation"], each["fold"], each["score"]) for each in tells]


def cut_everywhere(folder, last_records):
    _, unbroken = run_study(folder)
    content = (folder / "000001.jsonl").read_bytes()
    start = len(b"".join(content.splitlines(keepends=True)[:-last_records]))
    counts = {"cuts": 0, "folds repeated": 0, "searches that ended otherwise": 0}
    for length in range(start, len(content) + 1):
        shutil.rmtree(folder)
        folder.mkdir()
        (folder / "000001.jsonl").write_bytes(content[:length])
        whole = sum(b'"tell"' in line for line in content[:length].split(b"\n")[:-1])
        trained, scores = run_study(folder)
        counts["cuts"] += 1
        counts["folds repeated"] += len(trained & {each[:2] for each in unbroken[:whole]})
        counts["searches that ended otherwise"] += scores != unbroken
    return counts
