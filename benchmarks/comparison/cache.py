"""Results that are dear to compute, kept as JSON files."""

import json
import os
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "traces"


def read(key: str) -> Any | None:
    path = CACHE / f"{key}.json"
    return json.loads(path.read_text()) if path.exists() else None


def cached(key: str, compute: Callable[[], Any]) -> Any:
    """A file appears whole or not at all, so a run that is cut short can be started again."""
    if (value := read(key)) is None:
        value, path = compute(), CACHE / f"{key}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.part")
        draft.write_text(json.dumps(value))
        draft.replace(path)
    return value


@cache
def core_version() -> str:
    """Our own traces go stale whenever the study, a strategy or a space is edited. The peers' never do."""
    sources = sorted([*ROOT.glob("orchestrator/core/**/*.py"), *ROOT.glob("search_spaces/*.py")])
    return sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
