"""`optimize`: a whole search of a Python callable, from a script or a notebook."""

import html
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flocktune.orchestrator.analysis.front import Standing
from flocktune.orchestrator.analysis.series import sign_of
from flocktune.orchestrator.analysis.summary import SearchSummary
from flocktune.orchestrator.analysis.tables import counted
from flocktune.orchestrator.analysis.verdict import verdict_sentences
from flocktune.orchestrator.cli.display import progress_display
from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.config.schema import MAX_NAME, ClusterSettings
from flocktune.orchestrator.core.goals import Bounds, Mode
from flocktune.orchestrator.core.records import Json, Metrics
from flocktune.orchestrator.service.api import supervise
from flocktune.orchestrator.service.search_driver import SearchDriver
from flocktune.orchestrator.storage.state import SearchState
from flocktune.search_spaces import Params, Space
from flocktune.trainer.errors import InputError, SearchError
from flocktune.trainer.user_code.resolver import GIVEN, Resolver

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped]

_ROWS_SHOWN = 10
_SECTIONS = {"name": "", "seed": "", "defaults": "objective", "max_steps": "objective"} | dict.fromkeys(
    ClusterSettings.model_fields, "cluster"
)


@dataclass(frozen=True)
class Setting:
    evaluation: int
    params: Params
    score: float
    metrics: Metrics  # the objectives and the constrained metrics


@dataclass(frozen=True)
class Winner(Setting):
    directory: str | None  # what its job left in `job.directory`


class Result:
    """A finished search. `front` has the settings that no other beats on every objective, best score first."""

    def __init__(self, summary: SearchSummary, state: SearchState) -> None:
        best = summary["best"]
        assert best["evaluation"] is not None and best["params"] is not None and best["score"] is not None
        first, goals = state.goals.first, summary["goals"]
        metrics = (goals and goals["best"]) or {first: best["score"]}
        self.best = Winner(best["evaluation"], best["params"], best["score"], metrics, summary["model_dir"])
        self.front = [
            Setting(each["evaluation"], each["params"], each["metrics"][first], each["metrics"])
            for each in summary["front"] or ()
        ] or [self.best]
        self.summary, self.run_dir, self._state = summary, summary["run_dir"], state

    def to_pandas(self) -> pd.DataFrame:
        """A row for each evaluation: the winner, the front, the other complete ones by score, and then the rest."""
        import pandas as pd

        state, sign, marks = self._state, sign_of(self._state), Standing(self._state).marks()
        rows: list[Json] = [
            {
                "evaluation": each.number,
                "score": each.score if each.scores else None,
                "confirmed_score": state.confirmed_score(each.number),
                "folds": len(each.scores),
                "progress": state.progress_of(each),
                **marks[each.number],
                **({} if state.goals.is_plain else flatten(state.goals.means(each), "metrics.")),
                **flatten(each.params, "params."),
                "error": next(iter(each.errors.values()), None),
            }
            for each in state.history.evaluations
        ]

        def rank(row: Json) -> tuple[float, ...]:
            is_other, is_whole = row["evaluation"] != self.best.evaluation, row["progress"] == "complete"
            return is_other, not row.get("front"), not is_whole, not row.get("feasible"), -sign * (row["score"] or 0)

        return pd.DataFrame(sorted(rows, key=rank)).set_index("evaluation")

    def __repr__(self) -> str:
        return f"{self._verdict()}\n{self._leaders().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._verdict())}</p>{self._leaders().to_html()}"

    def _verdict(self) -> str:
        return " ".join(verdict_sentences(self._state, None))

    def _leaders(self) -> pd.DataFrame:
        return self.to_pandas().head(_ROWS_SHOWN).drop(columns="error").dropna(axis=1, how="all")


def optimize(
    function: Callable[..., Any],
    space: Space | Mapping[str, Any],
    *,
    metric: str = "score",
    mode: Mode | Mapping[str, Mode] = "max",
    metrics: Mapping[str, Mode] | None = None,
    constraints: Mapping[str, Bounds] | None = None,
    run_dir: str | Path | None = None,
    **settings: Any,
) -> Result:
    """Search `space` for the best score of `function(params)`, which may also take `fold`, `seed` and `job`.

    `metrics`, or a dict as `mode`, names several objectives: `{"accuracy": "max", "latency": "min"}`. The winner keeps
    the `constraints`, such as `{"latency": {"max": 20}}`.

    `settings` are the keys of a config's `search` and `cluster`, and `defaults`, `max_steps`, `seed` and `name`. If
    `run_dir` holds this search, it goes on. Raises InputError for bad input, and SearchError if the search fails.
    """
    if not callable(function):
        raise InputError(f"optimize takes a function, got {type(function).__name__}")
    name = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))[:MAX_NAME] or "function"
    if isinstance(mode, Mapping) and metrics is None:
        metrics, mode = mode, "max"
    # Only what was given, since `metrics` takes the place of the other two.
    score = {key: value for key, value, usual in (("metric", metric, "score"), ("mode", mode, "max")) if value != usual}
    objective = {"function": GIVEN + name, **score, "metrics": metrics, "constraints": constraints}
    config: Json = {"name": name, "objective": objective, "space": space, "search": {}, "cluster": {}}
    for key, value in settings.items():
        section = _SECTIONS.get(key, "search")
        (config[section] if section else config)[key] = value
    driver = SearchDriver.start(config, run_dir, {}, may_resume=True)
    if kept := driver.state.history.folds_trained:
        advice = "If the function now scores differently, name another run_dir."
        print(f"Going on from {counted(kept, 'earlier result')}. {advice}", file=sys.stderr)
    with progress_display(sys.stderr, str(driver.folder.path)) as show:
        summary = supervise(driver, show, Resolver(given=function))
    if summary["state"] != "finished":
        raise SearchError(summary["message"])
    return Result(summary, driver.state)
