"""The driver's one way to record anything: into the journal, and into the state that mirrors it."""

import threading
from contextlib import closing, suppress

from flocktune.orchestrator.core.records import EndingRecord, Record
from flocktune.orchestrator.storage.journal import JournalWriter
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.trainer.errors import SearchError


class Recorder:
    def __init__(self, folder: RunFolder, state: SearchState) -> None:
        self.folder = folder
        self.state = state
        self.lock = threading.RLock()  # the progress display reads the state from another thread
        self._journal: JournalWriter | None = folder.journal_writer()

    def append(self, record: Record) -> None:
        with self.lock:
            self.state.apply(self._open_journal().append(record))

    def commit(self) -> None:
        with self.lock:
            self._open_journal().commit()

    def close(self, ending: EndingRecord | None = None) -> None:
        """Raises nothing: an `ending` that can't be stored leaves a journal that reads as interrupted."""
        with self.lock, suppress(OSError, SearchError), closing(self._open_journal()):
            try:
                if ending:
                    self.append(ending)
                    self.commit()
            finally:
                self._journal = None

    def _open_journal(self) -> JournalWriter:
        if self._journal is None:
            raise SearchError("the journal is closed")
        return self._journal
