"""Whole searches in this process: the real study, journal, finishing step and trainer, without Ray."""

import traceback
from functools import partial
from html.parser import HTMLParser
from itertools import count
from pathlib import Path

from flocktune.cluster.workers import WorkerShape
from flocktune.orchestrator.config.schema import Config
from flocktune.orchestrator.report.page import write_report
from flocktune.orchestrator.service.preparation import build_study, prepare
from flocktune.orchestrator.service.search_jobs import SearchJobs
from flocktune.orchestrator.storage.recorder import Recorder
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.tasks import task_for
from flocktune.orchestrator.tasks.base import WorkerContext
from flocktune.trainer.jobs import Failed, Trained
from flocktune.trainer.user_code.resolver import Resolver

OBJECTIVE = {"function": "operator:add"}  # only looked up; `score` gives the scores


def run(path, values, score=None, stop=lambda state: False, fails=lambda job: False, clock=None):
    """Starts or resumes the search at `path`, and goes on until it has finished or `stop` says so."""
    folder, config = RunFolder(path), Config.from_stored({"name": "test", **values})
    folder.lock() if folder.header.exists() else folder.create(config.stored())
    state, records = folder.read()
    preparation, recorder = prepare(task_for(config), "test", state.prepared), Recorder(folder, state)
    prepared = preparation.record
    recorder.append({"kind": "driver", "config": config.stored(), "versions": {}, "works": True})
    if state.prepared is None:
        recorder.append(prepared)
    study = build_study(config, prepared, records=records, on_record=recorder.append)
    source = SearchJobs(task_for(config), recorder, study, clock or partial(next, count(step=0.01)))
    train = _scorer(score, prepared["objective"]["metric"]) if score else _trainer(preparation)
    ending = "failed"
    try:
        while not (source.done or stop(state)):
            jobs = [job for _ in range(16) if (job := source.next_job())]
            source.record([Failed(job.key, "diverged", retry=False) for job in jobs if fails(job)])
            source.record(train([job for job in jobs if not fails(job)]))
        source.note_leader()
        ending = "finished" if source.done else "interrupted"
    finally:
        recorder.close({"kind": "ending", "state": ending})
        folder.unlock()
    return folder, state


def _scorer(score, metric):
    def outcome(job):
        try:
            return Trained(job.key, {metric: score(job.params, job.fold)}, [], 0, [])
        except ValueError:
            return Failed(job.key, traceback.format_exc())

    return lambda jobs: [outcome(job) for job in jobs]


def _trainer(preparation):
    runner = preparation.make_runner(WorkerContext(WorkerShape(1, 1, 0), Resolver(), lambda path, *_: path))

    def train(jobs):
        for job in jobs:
            runner.add(job)
        outcomes = []
        while runner.held:
            outcomes += runner.advance()
        return outcomes

    return train


class Page(HTMLParser):
    """A report as its reader meets it. `figures` and `tables` are by their titles."""

    def __init__(self, run_dir):
        super().__init__()
        self.path = Path(write_report(run_dir))
        self.tags, self.links, self.texts, self.figures, self.tables = set(), [], [], {}, {}
        self._tag = self._title = None
        self.feed(self.path.read_text())
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        if tag == "figure":
            self._title = ""
        elif tag == "tr":
            self.tables.setdefault(self._title, []).append([])

    def handle_endtag(self, tag):
        self._tag = None

    def handle_data(self, text):
        if self._tag in (None, "style") or not text.strip():
            return
        self.texts.append(text)
        if self._tag == "h3":
            self._title = text
        elif self._tag in ("th", "td", "span"):
            self.tables[self._title][-1].append(text)
        elif self._tag == "text":
            self.figures.setdefault(self._title, []).append(text)
