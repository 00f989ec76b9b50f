"""Reads a search's new records, and brings MLflow and the report into line with them."""

from collections.abc import Callable

from flocktune.orchestrator.storage.journal import JournalReader
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.attachments import Attachments
from flocktune.orchestrator.tracking.mirror import Mirror


class Projection:
    def __init__(self, uri: str, folder: RunFolder, on_progress: Callable[[], object] = lambda: None) -> None:
        self._state, self._journal = SearchState(**folder.read_header()), JournalReader(folder.journal)
        self._mirror = Mirror(uri, self._state, folder, on_progress)
        self._attachments = Attachments(folder, self._state, on_progress)
        self._store_failed = False

    def sync(self, final: bool) -> str | None:
        """Returns why an attachment is missing, if one is."""
        for record in self._journal.read():
            self._state.apply(record)
            self._mirror.notice(record)
        # The runs come first, unless waiting for a store that may hang would cost the run folder its report.
        if self._store_failed:
            self._attachments.write_report()
        try:
            self._mirror.sync(final)
        except Exception:
            self._store_failed = True
            self._attachments.write_report()
            raise
        self._store_failed = False
        amiss = self._attachments.attach(run) if (run := self._mirror.search_run) else None
        if not (final or self._state.ending):
            self._attachments.warm_up()
        return amiss
