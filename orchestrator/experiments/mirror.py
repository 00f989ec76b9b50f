"""What MLflow shows of an experiment. Like a search's runs, it can be rebuilt from the folder at any time."""

from flocktune.orchestrator.config.changes import flatten
from flocktune.orchestrator.experiments.folder import ExperimentFolder, Plan
from flocktune.orchestrator.experiments.results import results_table
from flocktune.orchestrator.experiments.summary import METRICS, summarize_experiment
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.contents import RUN_STATUS, SEARCH_TAG, RunContents, as_texts
from flocktune.orchestrator.tracking.mirror import Mirror
from flocktune.orchestrator.tracking.status import read_tracking_status, write_tracking_status


class ExperimentMirror(Mirror):
    """A search's mirror finds, creates and mends one parent run; this one has no evaluations under it, but searches."""

    def __init__(self, uri: str, folder: ExperimentFolder) -> None:
        header = folder.read_header()
        super().__init__(uri, SearchState(header["id"], header["created"], header["config"]["shared"]), folder, int)
        self._experiment_folder = folder
        self._kind, self._repeats = header["config"]["kind"], header["config"]["experiment"]["repeats"]
        self._plan = folder.read_plan() or Plan([], [])
        self._nested: set[tuple[str, str]] = set()

    def sync(self, final: bool) -> None:
        runs, self._runs = self._runs, None  # after a failure, MLflow is asked again what it holds
        runs = runs or self._take_stock()
        self._write(runs, None, self._contents(final))
        parent = runs[None].id
        write_tracking_status(self._folder.tracking_status, experiment_id=self._experiment, run_id=parent)
        self._nest_searches(parent)
        self._runs = runs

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
        run = RunContents(folder.path.name, self._state.created, ending.get("time"), status)
        tags = {SEARCH_TAG: self._state.id, "flocktune.experiment": self._kind}
        tags["flocktune.state"] = ending.get("state", "running")
        if final and ending:
            summary = summarize_experiment(folder, running=False)
            tags["mlflow.note.content"] = results_table(summary, wide=True).markdown()
            for row, result in zip(self._plan.rows, summary["rows"], strict=True):
                figures = {name: result[name] for name in (*METRICS, "parameters", "deviation", "difference")}
                run.add_metrics(f"{row.folder}/", flatten(figures), ending["time"])
        run.tags = as_texts(tags)
        return run
