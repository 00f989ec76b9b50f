"""Runs a dispatcher's jobs through `tune.Tuner`."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from flocktune.cluster.environment import environment
from flocktune.cluster.ray_internals import forget_finished_trials, search_tuner, trial_error
from flocktune.cluster.workers import MAX_WORKERS, WorkerShape
from flocktune.orchestrator.execution.dispatcher import Dispatcher
from flocktune.orchestrator.execution.worker import Worker
from flocktune.orchestrator.tasks.base import Runner
from flocktune.trainer.errors import SearchError

_TUNER_ATTEMPTS = 4
_TENDING_SECONDS = 1.0
_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints a banner even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # the journal does what Tune's snapshots would
    # More than the workers, so that those still starting never hold up one that is between trials.
    "TUNE_MAX_PENDING_TRIALS_PG": str(MAX_WORKERS + 1),
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}

logger = logging.getLogger(__name__)


class DispatchSearcher(Searcher):
    """Gives each trial a worker's next jobs. Scores come back in reports, which the scheduler passes on."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, ()  # Tune pickles its arguments, and these lead to the open journal

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        dispatch = self._dispatcher.open_trial(trial_id)
        return None if dispatch is None else {"dispatch": dispatch}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """A trial's end says nothing of its jobs."""


class _DispatchScheduler(FIFOScheduler):
    """Ends a trial when its worker is due more jobs."""

    def __init__(
        self, dispatcher: Dispatcher, should_stop: Callable[[], bool], follow_nodes: Callable[[], None]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dispatcher = dispatcher
        self._should_stop, self._follow_nodes = should_stop, follow_nodes
        self.error: Exception | None = None  # kept from Tune, which would blame the trial or wrap it

    def __reduce__(self) -> tuple[Any, ...]:
        return FIFOScheduler, ()

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        forget_finished_trials(tune_controller)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Naming a trial would hand a worker between two trials to one that is waiting for its own to start."""

    def tend(self, trials: list[Trial]) -> None:
        with self._keeping_errors():
            self._follow_nodes()
            for trial in trials:
                if trial.status == Trial.PENDING:
                    self._dispatcher.recall_undelivered(trial.trial_id)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with self._keeping_errors():
            if self._dispatcher.receive(trial.trial_id, result["report"]):
                return self.STOP
        return self.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with self._keeping_errors():
            if not self._should_stop():
                self._dispatcher.lose(trial.trial_id, trial_error(trial))

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error


class _Stopped(Exception):
    """Leaves Tune's loop without the closing snapshot of every trial, which nothing reads."""


class _Steps(tune.Callback):
    def __init__(self, should_stop: Callable[[], bool], tend: Callable[[list[Trial]], None]) -> None:
        self._should_stop, self._tend = should_stop, tend
        self._tended_at = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if time.monotonic() - self._tended_at > _TENDING_SECONDS:
            self._tended_at = time.monotonic()
            self._tend(trials)
        if self._should_stop():
            raise _Stopped


def run_on_tune(
    dispatcher: Dispatcher,
    make_runner: Callable[[], Runner],
    shape: WorkerShape,
    should_stop: Callable[[], bool],
    follow_nodes: Callable[[], None],
) -> None:
    """Returns once `should_stop` holds. Between Tune's steps, `follow_nodes` may change the dispatcher's limits."""
    fruitless_attempts = 0
    while True:
        scheduler, worked_before = _DispatchScheduler(dispatcher, should_stop, follow_nodes), dispatcher.busy_seconds
        try:
            _fit(dispatcher, scheduler, make_runner, shape, should_stop)
        except Exception as error:
            if scheduler.error:
                raise scheduler.error from None
            if should_stop():
                return
            fruitless_attempts = 0 if dispatcher.busy_seconds > worked_before else fruitless_attempts + 1
            # Without a Ray, Tune would start one of its own, open to the network.
            if fruitless_attempts == _TUNER_ATTEMPTS or not ray.is_initialized():
                raise SearchError(f"Ray Tune keeps failing: {error!r}") from error
            # Tune's controller doesn't survive every moment at which an actor can die.
            logger.exception("Tune failed; starting it again")
            dispatcher.recall_all()


def _fit(
    dispatcher: Dispatcher,
    scheduler: _DispatchScheduler,
    make_runner: Callable[[], Runner],
    shape: WorkerShape,
    should_stop: Callable[[], bool],
) -> None:
    trainable = tune.with_parameters(Worker, make_runner=make_runner)
    scratch = tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir(), ignore_cleanup_errors=True)
    with environment(_ENVIRONMENT), search_tuner(), scratch:
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([shape.resources])),
            tune_config=tune.TuneConfig(
                search_alg=DispatchSearcher(dispatcher),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch.name,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[_Steps(lambda: scheduler.error is not None or should_stop(), scheduler.tend)],
            ),
        ).fit()
