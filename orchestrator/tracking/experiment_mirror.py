"""What MLflow shows of an experiment or an evaluation. It can be rebuilt from their folders at any time."""

from flocktune.orchestrator.analysis.evaluation_summary import evaluation_table
from flocktune.orchestrator.analysis.experiment_summary import METRICS, results_table, summarize_experiment
from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.storage.experiment_folder import EvaluationFolder, ExperimentFolder, Plan
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.storage.tracking_status import read_tracking_status, write_tracking_status
from flocktune.orchestrator.tracking.contents import RUN_STATUS, SEARCH_TAG, RunContents, as_texts
from flocktune.orchestrator.tracking.description import DESCRIPTION_TAG, for_mlflow
from flocktune.orchestrator.tracking.mirror import Mirror


class _OneRunMirror(Mirror):
    """A search's mirror finds, creates and mends its parent run. These use that alone."""

    def _write_run(self, contents: RunContents) -> str:
        runs, self._runs = self._runs, None  # after a failure, MLflow is asked again what it holds
        runs = runs or self._take_stock()
        contents.tags[SEARCH_TAG] = self._state.id
        self._write(runs, None, contents)
        write_tracking_status(self._folder.tracking_status, experiment_id=self._experiment, run_id=runs[None].id)
        self._runs = runs
        return runs[None].id


class EvaluationMirror(_OneRunMirror):
    def __init__(self, uri: str, folder: EvaluationFolder) -> None:
        header = folder.read_header()
        self._summary, self._search_run = header["config"]["summary"], header["config"]["search_run"]
        super().__init__(uri, SearchState(header["id"], header["created"], self._summary), folder, lambda: None)

    def sync(self, final: bool) -> None:
        time = self._state.created
        run = RunContents(f"evaluate {self._folder.path.name}", time, time, "FINISHED")
        description = for_mlflow(evaluation_table(self._summary).markdown())
        tags = {"flocktune.experiment": "evaluate", DESCRIPTION_TAG: description}
        run.tags = as_texts(tags | ({"mlflow.parentRunId": self._search_run} if self._search_run else {}))
        for row in self._summary["rows"]:
            run.add_metrics(f"{row['name'].replace(': ', '/')}/", {name: row[name] for name in METRICS}, time)
        self._write_run(run)


class ExperimentMirror(_OneRunMirror):
    """The experiment's run holds the table, and the rows' searches are nested under it."""

    def __init__(self, uri: str, folder: ExperimentFolder) -> None:
        header = folder.read_header()
        super().__init__(
            uri, SearchState(header["id"], header["created"], header["config"]["shared"]), folder, lambda: None
        )
        self._experiment_folder = folder
        self._kind, self._repeats = header["config"]["kind"], header["config"]["experiment"]["repeats"]
        self._plan = folder.read_plan() or Plan([], [])
        self._nested: set[tuple[str, str]] = set()

    def sync(self, final: bool) -> None:
        self._nest_searches(self._write_run(self._contents(final)))

    def _nest_searches(self, parent: str) -> None:
        store = read_tracking_status(self._folder.tracking_status)["tracking_uri"]
        for repeat in range(self._repeats):
            for row in self._plan.rows:
                status = read_tracking_status(self._experiment_folder.search(row, repeat).tracking_status)
                if (run := status["run_id"]) and status["tracking_uri"] == store and (run, parent) not in self._nested:
                    if self._client.get_run(run).info.lifecycle_stage != "active":
                        continue  # deleted; its search's mirror makes another
                    tags = {"mlflow.parentRunId": parent, "flocktune.row": row.name, "flocktune.repeat": repeat}
                    for key, value in tags.items():
                        self._client.set_tag(run, key, value)
                    self._nested.add((run, parent))

    def _contents(self, final: bool) -> RunContents:
        folder = self._experiment_folder
        ending = folder.read_ending()
        status = RUN_STATUS[ending["state"]] if ending else "RUNNING"
        run = RunContents(folder.path.name, self._state.created, ending["time"] if ending else None, status)
        tags = {"flocktune.experiment": self._kind, "flocktune.state": ending["state"] if ending else "running"}
        if final and ending:
            summary = summarize_experiment(folder, running=False)
            tags[DESCRIPTION_TAG] = for_mlflow(results_table(summary, wide=True).markdown())
            for row, result in zip(self._plan.rows, summary["rows"], strict=True):
                figures = {name: result.get(name) for name in (*METRICS, "parameters", "deviation", "difference")}
                run.add_metrics(f"{row.folder}/", flatten(figures), ending["time"])
        run.tags = as_texts(tags)
        return run
