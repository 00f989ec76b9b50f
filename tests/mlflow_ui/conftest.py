import pytest

from flocktune.orchestrator.report import page


@pytest.fixture
def renderings(monkeypatch):
    """Counts the reports, and spares their drawing. The browser's test has real ones."""
    pages = []
    monkeypatch.setattr(page, "render_report", lambda *_: pages.append(f"page {len(pages)}") or pages[-1])
    return pages
