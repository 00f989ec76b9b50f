"""What the stories have in common: a stack, an observer, and a record of what held."""

import json
import sys
import time

from benchmarks.cluster.observer import BUCKET, Journal, Observer
from benchmarks.cluster.stack import PATIENCE, Stack

RUN_DIR = f"s3://{BUCKET}/runs/search"


class Story:
    def __init__(self, folder):
        self.folder, self.stack, self._results, self._began = folder, Stack(folder), [], time.monotonic()
        self.observer = Observer(self.stack)
        self.journal = Journal(self.observer, RUN_DIR)

    def play(self):
        raise NotImplementedError

    def log_if_ended(self, in_any_case=False):
        """The job's output, if it isn't running any more."""
        raise NotImplementedError

    def tell(self):
        self.play()
        (self.folder / "results.json").write_text(json.dumps(self._results, indent=2))
        sys.exit(not all(result["holds"] for result in self._results))

    def watch(self, condition):
        """Follow the journal until the condition holds."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if log := self.log_if_ended(in_any_case=time.monotonic() > deadline):
                raise RuntimeError(f"the search has ended or stalled:\n{log[-5000:]}")
            time.sleep(0.5)
            self.journal.refresh()

    def await_folds(self, count):
        before = len(self.journal.refresh().scores())
        self.watch(lambda: len(self.journal.scores()) >= before + count)
        return len(self.journal.scores()) - before

    def check(self, results):
        for claim, holds, seen in results:
            self._results.append({"claim": claim, "holds": bool(holds), "seen": seen})
            self.say(f"{'ok    ' if holds else 'FAILED'} {claim}{f' ({seen})' if seen else ''}")

    def say(self, text):
        print(f"{time.monotonic() - self._began:4.0f} s  {text}", flush=True)
