"""The swarm as a Ray Tune searcher."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from flocktune.orchestrator.core.budget import Budget
from flocktune.orchestrator.core.goals import Bounds, Goals
from flocktune.orchestrator.core.history import Evaluation, Job
from flocktune.orchestrator.core.records import Json, KnownScore, Metrics, Record
from flocktune.orchestrator.core.strategies import DEFAULT_STRATEGY
from flocktune.orchestrator.core.strategies.base import SwarmSettings
from flocktune.orchestrator.core.study import DEFAULT_RETRIES, Study
from flocktune.orchestrator.execution.domains import TuneSpace
from flocktune.orchestrator.own_code.program import numbers_in
from flocktune.search_spaces import Params, Space
from flocktune.search_spaces.entries import naming

_SNAPSHOT_FORMAT = 3  # format 2 has no added points, and format 1 no retries either; both are read alike
_SECONDS, _STEP = "time_total_s", "training_iteration"

logger = logging.getLogger(__name__)


class SwarmSearch(Searcher):
    """Proposes one job for each trial, as a plain dict of parameters.

    `space` is a `Space`, or a dict that may mix flocktune's parameters with Tune's domains; without it, the Tuner's
    `param_space` is searched. With several `folds`, a trial's config also has `fold`, and `num_samples` counts folds.
    A trial that raises an error is tried again as a new trial, up to `retries` times.

    Several objectives are lists as `metric` and `mode`, or a dict as `mode`. `constraints` are as for `Study`. Each
    metric counts with the last value that a trial reported for it.

    With `max_steps`, the reports of a whole training, a trial that Tune stops sooner steers the swarm
    by where it was heading, and can't win. `scheduler` stops the trials that the swarm gives up on.
    """

    def __init__(
        self,
        space: Space | Mapping[str, Any] | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        constraints: Mapping[str, Bounds] | None = None,
        max_steps: int | None = None,
        folds: int = 1,
        seed: int = 0,
        strategy: str = DEFAULT_STRATEGY,
        swarm: SwarmSettings | None = None,
        budget: Budget | None = None,
        retries: int = DEFAULT_RETRIES,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        objectives = _objectives(metric, mode)
        checked = Goals.of(objectives or "max", constraints)
        # Tune is told only the first, or it would want every one of them in every report.
        super().__init__(*(next(iter(objectives.items())) if objectives else cast(Any, (metric, mode))))
        self._further, self._constraints = dict(list(objectives.items())[1:]), checked.constraints
        self._space = None if space is None else TuneSpace(space.as_given if isinstance(space, Space) else space)
        self._options: dict[str, Any] = {
            "max_steps": max_steps,
            "stops": False,  # until `scheduler` is taken
            "folds": folds,
            "seed": seed,
            "strategy": strategy,
            "swarm": swarm,
            "budget": budget,
            "retries": retries,
        }
        self._points = points_to_evaluate or []
        self._added: list[KnownScore] = []  # in the flat space
        self._waiting: list[tuple[Params, float | Mapping[str, float]]] = []  # added before there was a space
        self._records: list[Record] = []
        self._study: Study | None = None
        self._jobs: dict[str, Job] = {}  # by trial
        self._latest_results: dict[str, Metrics] = {}  # by trial

    @property
    def study(self) -> Study:
        """Made on first use, because Tune may supply the space, metric and mode after the constructor."""
        if self._study is None:
            if self._space is None or self._metric is None or self._mode is None:
                raise ValueError(
                    "SwarmSearch needs a space, a metric and a mode, from its own arguments or the Tuner's"
                )
            if self._options["folds"] > 1 and "fold" in self._space.space.entries:
                raise ValueError("with several folds, a trial's config gives its fold as `fold`: rename that parameter")
            with naming("points_to_evaluate"):
                points = [self._space.from_config(point) for point in self._points]
            self._study = Study(
                self._space.space,
                {self._metric: "max" if self._mode == "max" else "min", **self._further},
                constraints=self._constraints,
                points=points,
                records=self._records,
                on_record=self._records.append,
                **self._options,
            )
            for known in self._added:
                self._study.add(**known)
            while self._waiting:
                self.add_evaluated_point(*self._waiting.pop(0))
        return self._study

    @property
    def best_config(self) -> Params:
        """What the swarm recommends. Tune's `get_best_result` gives the luckiest single trial instead."""
        return self._config(self.study.best)

    @property
    def front(self) -> list[dict[str, Any]]:
        """The `config` and the mean `metrics` of each of `Study.front`, best on the first objective first."""
        return [{"config": self._config(each), "metrics": self.study.goals.means(each)} for each in self.study.front]

    @property
    def scheduler(self) -> FIFOScheduler:
        """For the same Tuner's `TuneConfig`."""
        if self._options["max_steps"] is None:
            raise ValueError("the scheduler needs max_steps, the number of reports that a whole training makes")
        if not self._options["stops"]:
            self._options["stops"], self._study = True, None
        return _Scheduler(self)

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any) -> bool:
        if self._space is None and config:
            self._space = TuneSpace(config)
            if self._space.has_written_conditions:  # Tune would fill in an inactive one from its param_space
                raise ValueError("a space with `when` goes to SwarmSearch itself, not to the Tuner's param_space")
        self._metric, self._mode = self._metric or metric, self._mode or mode
        return True

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        job = self.study.ask()
        # A restored study offers its jobs in flight again, but Tune itself restarts the trials that carry them.
        while job in self._jobs.values():
            job = self.study.ask()
        if job is None:
            return Searcher.FINISHED if self.study.finished else None  # type: ignore[return-value]
        self._jobs[trial_id] = job
        return self._config(job) | ({"fold": job.fold} if self._options["folds"] > 1 else {})

    def add_evaluated_point(
        self,
        parameters: dict[str, Any],
        value: float | Sequence[float] | Mapping[str, float],
        error: bool = False,
        pruned: bool = False,
        intermediate_values: list[float] | None = None,
    ) -> None:
        """As `Study.add`. With several folds, `parameters` has `fold`. A failed or pruned trial is left out.

        With several objectives `value` is a list or a dict, and with constraints a dict.
        """
        if error or pruned:
            return
        if isinstance(value, Sequence):
            value = dict(zip([str(self._metric), *self._further], value, strict=True))
        if self._space is None or self._metric is None or self._mode is None:
            self._waiting.append((parameters, value))
            return
        score = self._numbers(value if isinstance(value, Mapping) else {self._metric: value})
        if not all(map(math.isfinite, score.values())):
            return
        if (folds := self._options["folds"]) > 1 and "fold" not in parameters:
            raise ValueError(f"with {folds} folds, an evaluated point must give its own as `fold`")
        fold = parameters["fold"] if folds > 1 else 0
        known: KnownScore = {"params": self._space.from_config(parameters), "fold": fold, "score": score}
        self.study.add(**known)
        self._added.append(known)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.take_report(trial_id, result)

    def take_report(self, trial_id: str, result: Mapping[str, Any]) -> bool:
        """Returns whether the trial should go on. The same result may come twice."""
        (latest := self._latest_results.setdefault(trial_id, {})).update(self._numbers(result))
        if not (self._options["max_steps"] and trial_id in self._jobs and _STEP in result):
            return True
        values = {name: latest[name] for name in self.study.goals.names if name in latest}
        return self.study.report(self._jobs[trial_id], result[_STEP], values)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        ended_itself = self._has_ended_itself(trial_id, result)
        if result and not error:
            self.take_report(trial_id, result)
        values = self._latest_results.pop(trial_id, {})
        if trial_id not in self._jobs:
            return  # Tune may run a trial again that has already been told
        job = self._jobs.pop(trial_id)
        if error:
            self.study.fail(job, "the trial raised an error")
            return
        goals, last = self.study.goals, self.study.history.evaluations[job.evaluation].last_step(job.fold)
        names = goals.names
        if last and ("stop" in last or (not ended_itself and last["step"] < self._options["max_steps"])):
            self.study.stop(job)
            names = [name for name in names if name in values or name == goals.first]
        if missing := [name for name in names if name not in values]:
            logger.warning("Trial %s reported no %s, so the swarm takes it as failed", trial_id, ", ".join(missing))
            self.study.fail(job, f"the trial reported no {', '.join(missing)}", retry=False)
            return
        seconds = values[_SECONDS] if 0 <= values.get(_SECONDS, -1) < math.inf else None
        self.study.tell(job, {name: values[name] for name in names}, seconds=seconds)

    def save(self, checkpoint_path: str) -> None:
        jobs = {trial: asdict(job) for trial, job in self._jobs.items()}
        snapshot = {"format": _SNAPSHOT_FORMAT, "records": self._records, "jobs": jobs, "added": self._added}
        snapshot |= {"results": self._latest_results, "needed": self._needed}
        Path(checkpoint_path).write_text(json.dumps(snapshot))

    def restore(self, checkpoint_path: str) -> None:
        snapshot = json.loads(Path(checkpoint_path).read_text())
        if snapshot["format"] > _SNAPSHOT_FORMAT:
            raise ValueError(f"{checkpoint_path}: snapshot format {snapshot['format']} needs a newer flocktune")
        if lacking := [name for name in self._needed if name not in snapshot.get("needed", ())]:
            raise ValueError(f"{checkpoint_path}: its trials have no {', '.join(lacking)}; start a new search")
        self._latest_results = snapshot.get("results", {})
        self._records, self._added, self._study = snapshot["records"], snapshot.get("added", []), None
        self._jobs = {trial: Job(**job) for trial, job in snapshot["jobs"].items()}

    @property
    def _needed(self) -> list[str]:
        """Besides the score."""
        return [name for name in {**self._further, **self._constraints} if name != self._metric]

    def _has_ended_itself(self, trial_id: str, result: Mapping[str, Any] | None) -> bool:
        if not result or result.get("done") is False:
            return False  # it was paused, or still running when the experiment's time was up
        # The result at which Tune stops a trial comes only now. That of a function which returns has come before.
        return self._latest_results.get(trial_id, {}).get(_STEP) == result.get(_STEP)

    def _numbers(self, result: Mapping[str, Any]) -> Metrics:
        """Those that count. A value that is no number is NaN."""
        names = [name for name in (str(self._metric), *self._needed, _SECONDS, _STEP) if name in result]
        return dict.fromkeys(names, math.nan) | numbers_in({name: result[name] for name in names})

    def _config(self, source: Job | Evaluation) -> Params:
        assert self._space is not None
        return self._space.to_config(source.params)


class _Scheduler(FIFOScheduler):
    def __init__(self, searcher: SwarmSearch) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._searcher.take_report(trial.trial_id, result) else self.STOP


def _objectives(metric: str | Sequence[str] | None, mode: str | Sequence[str] | Mapping[str, str] | None) -> Json:
    """Empty unless they are given as lists or as a dict."""
    if isinstance(metric, str | None) and isinstance(mode, str | None):
        return {}
    if isinstance(mode, Mapping) and mode and metric is None:
        return dict(mode)
    if isinstance(metric, list | tuple) and isinstance(mode, list | tuple) and 0 < len(set(metric)) == len(mode):
        return dict(zip(metric, mode, strict=True))
    raise ValueError(
        f"give distinct metrics and their modes as two lists of one length, or mode alone as a dict; "
        f"got metric={metric!r} and mode={mode!r}"
    )
