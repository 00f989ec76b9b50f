"""The description of a search's run: its result, and links to its views."""

import re
import zlib

from flocktune.orchestrator.analysis.summary import REPORT_FILE
from flocktune.orchestrator.analysis.tables import markdown_text
from flocktune.orchestrator.analysis.verdict import verdict
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState
from flocktune.orchestrator.tracking.links import SEARCHES_VIEW, run_page, view_page
from flocktune.orchestrator.tracking.views import evaluations_view, finalists_view

DESCRIPTION_TAG = "mlflow.note.content"
_PARAGRAPHS_TAG = "flocktune.paragraphs"  # their checksums, which tell ours from those that a user wrote
_LONGEST_TAG = 8000
_ESCAPE_OR_LINK = re.compile(r"\\(.)|(:(?=\S)|@|(?<=www)\.)", re.I)


def for_mlflow(markdown: str) -> str:
    """MLflow's Markdown ignores the backslash before `<`, and makes links of addresses, so both become entities."""
    return _ESCAPE_OR_LINK.sub(lambda found: f"&#{ord(found[1] or found[2])};", markdown)


def describe(folder: RunFolder, state: SearchState, experiment: str, run: str, winner_run: str | None) -> list[str]:
    """Its paragraphs. The UI folds away whatever follows five lines, and links there can't be clicked."""
    links = {
        "Report": state.finished and run_page(experiment, run, f"/artifacts/{REPORT_FILE}"),
        "Winner": winner_run and run_page(experiment, winner_run),
        "Evaluations": view_page(experiment, evaluations_view(state)),
        "Parallel coordinates": view_page(experiment, evaluations_view(state), charts=True),
        "Learning curves": state.dataset and view_page(experiment, finalists_view(state), charts=True),
        "Compare searches": view_page(experiment, SEARCHES_VIEW, charts=True),
    }
    result = verdict(folder, state) if state.ending else "The search has not ended."
    if state.is_synthetic:
        result += " The data is synthetic."
    return [
        for_mlflow(markdown_text(result)),
        " · ".join(f"[{title}]({page})" for title, page in links.items() if page),
    ]


def description_tags(paragraphs: list[str], stored: dict[str, str]) -> dict[str, str]:
    """What a user has written into the stored description stays, after these paragraphs."""
    checksums = [_checksum(each) for each in paragraphs]
    ours = {*checksums, *stored.get(_PARAGRAPHS_TAG, "").split()}
    theirs = [each for each in stored.get(DESCRIPTION_TAG, "").split("\n\n") if _checksum(each) not in ours]
    text = "\n\n".join([*paragraphs, *theirs]).rstrip()
    return {DESCRIPTION_TAG: text, _PARAGRAPHS_TAG: " ".join(checksums)} if len(text) <= _LONGEST_TAG else {}


def _checksum(paragraph: str) -> str:
    return f"{zlib.crc32(paragraph.strip().encode()):08x}"
