"""What MLflow imports to load a winner. It is copied into each model, beside an archive of the code that it needs."""

import sys
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

ARCHIVE = "flocktune.zip"


def _load_pyfunc(data: str) -> Any:
    # An installed flocktune reads every earlier model, and must not be mixed with parts of another version.
    if not any(distributions(name="flocktune")):
        sys.path.append(str(Path(__file__).with_name(ARCHIVE)))
    from flocktune.orchestrator.serving.served import ServedWinner

    return ServedWinner(Path(data))
