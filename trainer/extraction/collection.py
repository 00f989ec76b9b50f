"""Gets every clip's features into the cache, computing only those that aren't there."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from flocktune.trainer.corpora.clip import NOT_GIVEN, Clip, Extracted, Fault, FaultError
from flocktune.trainer.data.recipe import Recipe
from flocktune.trainer.extraction.cache import CacheKeys, FeatureCache
from flocktune.trainer.extraction.extractor import Extractor, Request
from flocktune.trainer.extraction.report import FaultReport

Finished = Generator[tuple[Request, dict[str, Extracted]], None, None]
Runner = Callable[[Recipe, Sequence[Request]], Finished]  # yields every request once, in any order
ShowProgress = Callable[[str, int, int], None]  # the stage, the clips done and the clips in all

BATCH_CLIPS = 8
_READERS, _READ_AHEAD = 4, 256


def run_here(recipe: Recipe, requests: Sequence[Request]) -> Finished:
    """A Runner that needs no Ray."""
    extractor = Extractor(recipe)
    for first in range(0, len(requests), BATCH_CLIPS):
        batch = requests[first : first + BATCH_CLIPS]
        yield from zip(batch, extractor.extract(batch), strict=True)


class FeatureCollector:
    def __init__(self, recipe: Recipe, cache: FeatureCache, report: FaultReport, show: ShowProgress) -> None:
        self._recipe, self._cache, self._report, self._show = recipe, cache, report, show
        self._steps = recipe.media_steps
        self._keys: dict[tuple[str, str], str] = {}  # by clip id and modality, where no fault is known
        self._awaiting: dict[str, list[tuple[Clip, str]]] = defaultdict(list)  # clips of equal content share a key
        self._given: Counter[str] = Counter()
        self.requests: list[Request] = []  # for what isn't cached

    def look_up(self, clips: Sequence[Clip]) -> None:
        """Hashes the sources, and finds what is cached and what is plainly bad. Loads no model."""
        keys = CacheKeys(self._recipe)
        with ThreadPoolExecutor(_READERS) as readers:
            for first in range(0, len(clips), _READ_AHEAD):
                self._show("Checking files", first, len(clips))
                some = clips[first : first + _READ_AHEAD]
                for clip, found in zip(some, readers.map(lambda clip: self._keys_of(clip, keys), some), strict=True):
                    if needed := tuple(name for name, key in found.items() if self._is_needed(clip, name, key)):
                        self.requests.append(Request(clip, needed))
        for name in self._steps:
            self._report.stop_if_most_failed(name, self._given[name])

    def _keys_of(self, clip: Clip, keys: CacheKeys) -> dict[str, str | Fault]:
        found: dict[str, str | Fault] = {}
        for name, step in self._steps.items():
            try:
                found[name] = keys.key(name, clip, source) if (source := step.source(clip)) else Fault(NOT_GIVEN)
            except FaultError as error:
                found[name] = error.fault
        return found

    def _is_needed(self, clip: Clip, name: str, key: str | Fault) -> bool:
        self._given[name] += key != Fault(NOT_GIVEN)
        if isinstance(key, Fault):
            self._report.add(name, clip, key)
        elif isinstance(cached := self._cache.get(key), Fault):
            self._report.add(name, clip, cached)
        else:
            self._keys[clip.id, name] = key
            if cached is None:
                self._awaiting[key].append((clip, name))
                return len(self._awaiting[key]) == 1
        return False

    def compute(self, runner: Runner) -> int:
        """Returns the number of clips that had to be decoded or encoded."""
        if not self.requests:
            return 0
        # In random order the first clips are a fair sample, of the faults and of the time left.
        random.Random(0).shuffle(self.requests)
        asked = Counter(name for request in self.requests for name in request.modalities)
        tried: Counter[str] = Counter()
        failed: Counter[str] = Counter()
        self._show("Extracting", 0, len(self.requests))
        with closing(runner(self._recipe, self.requests)) as finished:
            for done, (request, results) in enumerate(finished, 1):
                for name, extracted in results.items():
                    self._keep(self._keys[request.clip.id, name], extracted)
                    tried[name] += 1
                    failed[name] += isinstance(extracted, Fault)
                    self._report.stop_if_sample_failed(name, tried[name], failed[name], asked[name] / self._given[name])
                self._show("Extracting", done, len(self.requests))
        return len(self.requests)

    def _keep(self, key: str, extracted: Extracted) -> None:
        if not isinstance(extracted, Fault) or extracted.cacheable:
            self._cache.put(key, extracted)
        for clip, name in self._awaiting.pop(key):
            if isinstance(extracted, Fault):
                self._report.add(name, clip, extracted)
                del self._keys[clip.id, name]

    def features(self, name: str, clip: Clip) -> Extracted | None:
        """None where the report already has the clip's fault."""
        if (key := self._keys.get((clip.id, name))) is None:
            return None
        cached = self._cache.get(key)
        return Fault("removed from the cache", "run the extraction again") if cached is None else cached
