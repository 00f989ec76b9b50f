"""Follows a page as its reader would, in the working directory, but on a small budget and on one shared Ray."""

import glob
import re
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from benchmarks.harness import flocktune
from flocktune import orchestrator
from flocktune.orchestrator.cli import foreground
from flocktune.orchestrator.cli.main import main
from flocktune.orchestrator.cli.results import format_summary
from flocktune.orchestrator.config.loading import parse_overrides

# These follow a line's own --set, and so win. The first limit reached ends a search, whatever the others are.
_SMALL = ["model.width=8", "training.max_epochs=3", "search.folds=2", "search.max_folds=5", "search.finalists=1"]
_SMALL += ["search.test_seeds=1", "cluster.workers=1"]
_SETTINGS = {
    "search": _SMALL,
    "resume": ["cluster.workers=1"],
    "compare": [*_SMALL, "experiment.models=[ecmaf]"],
    "ablate": [*_SMALL, "experiment.ablations=[no PSO]", "experiment.repeats=1"],
}
_ELSEWHERE = r"(?<!sqlite)://|--address|Cluster\(|^flocktune (submit|jobs|logs|stop|ui)\b"


def can_run(example):
    """Other programs, and whatever names a host or starts a server, are never run."""
    if re.search(_ELSEWHERE, " ".join(example.words) or example.text):
        return False
    return example.language in ("python", "csv") or example.is_flocktune or example.words[:1] == ["export"]


class Reader:
    def __init__(self, monkeypatch, placeholders=None, settings=None, own_processes=False):
        self.names = {"__name__": "__main__"}  # what the page's Python has defined so far
        self.printed = {}  # by command
        self._monkeypatch, self._own_processes = monkeypatch, own_processes
        self._placeholders = {"~/": "home/", **(placeholders or {})}
        self._settings = {name: [*small, *(settings or {}).get(name, ())] for name, small in _SETTINGS.items()}

    def follow(self, examples):
        assert examples
        for example in examples:
            assert can_run(example), f"{example}: list it in tests/docs/exceptions.py"
            if example.language == "python":
                exec(compile(self._filled(example.text), str(example), "exec"), self.names)
            elif example.language == "csv":
                Path(f"{example.page}.csv").write_text(example.text)
            elif example.is_flocktune:
                self._command(example)
            else:
                self._monkeypatch.setenv(*example.words[1].split("=", 1))
        return self

    def _filled(self, text):
        for placeholder, value in self._placeholders.items():
            text = text.replace(placeholder, value)
        return text

    def _command(self, example):
        words = [self._filled(word) for word in example.words[1:]]
        words = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
        words += [f"--set={setting}" for setting in self._settings.get(words[0], ())]
        if self._own_processes and words[0] in self._settings:
            result = flocktune(*words)
            status = result.returncode
        else:
            with patch.object(foreground, "run_in_foreground", _run_on_the_shared_ray):
                result = CliRunner().invoke(main, words, catch_exceptions=False)
            status = result.exit_code
        assert status == 0, f"{example}: {result.stderr}"
        for option in {"--out", "--run-dir"} & set(words):
            assert Path(words[words.index(option) + 1]).exists(), example
        self.printed[words[0]] = result.stdout


def _run_on_the_shared_ray(kind, config, run_dir, assignments, as_json=False, may_resume=False):
    """The real one ends its process, and Ray with it."""
    overrides = parse_overrides(assignments)
    if kind == "resume":
        summary = orchestrator.resume_search(run_dir, overrides)
    else:
        name = {"search": "run_search", "compare": "run_comparison", "ablate": "run_ablation"}[kind]
        summary = getattr(orchestrator, name)(config, run_dir, overrides)
    assert summary["state"] == "finished" and not summary.get("failed_evaluations"), summary
    print(format_summary(summary, as_json))
