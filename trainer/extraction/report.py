"""Counts what went wrong, lists it in a file, and stops a run in which most files fail."""

from collections import Counter, defaultdict
from pathlib import Path

from flocktune.trainer.corpora.clip import NOT_GIVEN, Clip, Fault
from flocktune.trainer.data.recipe import JoinStep, Recipe
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.output import write_csv

_ENOUGH_TO_JUDGE = 30


class FaultReport:
    def __init__(self, recipe: Recipe, path: Path, max_failed: float, unlabelled: list[str]) -> None:
        self.path = path
        self._steps, self._max_failed = recipe.steps, max_failed
        self._faults: dict[str, list[tuple[Clip, Fault]]] = defaultdict(list)
        self._unlabelled = unlabelled
        self.left_out = set(unlabelled)  # ids of clips

    def add(self, name: str, clip: Clip, fault: Fault) -> None:
        self._faults[name].append((clip, fault))

    def causes(self, name: str) -> dict[str, int]:
        return dict(Counter(fault.cause for _, fault in self._faults[name]).most_common())

    def failures(self, name: str) -> list[tuple[Clip, Fault]]:
        return [(clip, fault) for clip, fault in self._faults[name] if fault.cause != NOT_GIVEN]

    def stop_if_most_failed(self, name: str, given: int) -> None:
        """`given` is how many clips name a source for the modality."""
        failed = len(self.failures(name))
        if failed > self._max_failed * given or failed == given:
            self._stop(name, f"{failed} of {given} clips")

    def stop_if_sample_failed(self, name: str, tried: int, failed: int, share_left: float) -> None:
        """Stops early if a random sample nearly all failed. `share_left` is the share of clips that isn't cached."""
        if tried >= _ENOUGH_TO_JUDGE and failed / tried * share_left > max(0.9, self._max_failed):
            self._stop(name, f"{failed} of the first {tried} clips")

    def _stop(self, name: str, how_many: str) -> None:
        self.write()
        failures = self.failures(name)
        ((cause, count),) = Counter(fault.cause for _, fault in failures).most_common(1)
        clip, fault = next(failure for failure in failures if failure[1].cause == cause)
        example = ": ".join(filter(None, [self._file(name, clip) or clip.id, fault.detail]))
        raise DataError(
            f"{name!r} failed for {how_many}. The commonest cause ({count}) is: {cause}, as in {example}. "
            f"{self.path} lists them. To go on all the same, raise --max-failed, or leave it out of --modalities"
        )

    def _file(self, name: str, clip: Clip) -> str:
        step = self._steps[name]
        if isinstance(step, JoinStep):
            return str(step.path)
        source = step.source(clip)
        return str(getattr(clip, source)) if source and source != "text" else ""

    def write(self) -> None:
        def result(clip_id: str) -> str:
            return "clip left out" if clip_id in self.left_out else "modality missing"

        rows = [[clip_id, "", "no label", "", "", result(clip_id)] for clip_id in self._unlabelled] + [
            [clip.id, name, fault.cause, fault.detail, self._file(name, clip), result(clip.id)]
            for name, faults in self._faults.items()
            for clip, fault in faults
        ]
        write_csv(self.path, ["id", "modality", "cause", "detail", "file", "result"], sorted(rows))
