"""What `flocktune ui` gives MLflow's server, which would migrate any database that it opens."""

import os
import re

from sqlalchemy.exc import SQLAlchemyError

from flocktune.orchestrator.core.redaction import redact_uris, without_blanked_user
from flocktune.orchestrator.tracking.advice import readable
from flocktune.orchestrator.tracking.location import NO_TELEMETRY
from flocktune.orchestrator.tracking.schema import Schema, usable_schema
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location

_OTHER_STORE = re.compile(r"MLFLOW_\w*STORE_URI")  # the registry's, the traces' and so on


def ready_store(uri: str, runs: Location) -> None:
    """Refuses a database that must be left alone, and upgrades the default store of `runs` if need be."""
    try:
        if usable_schema(uri, runs) is Schema.OURS_TO_UPGRADE:
            os.environ.update(NO_TELEMETRY)
            from flocktune.orchestrator.tracking.store import open_client

            open_client(uri, runs)
    except SQLAlchemyError as error:
        raise InputError(f"the MLflow store {redact_uris(uri)} can't be read: {readable(error)}") from None


def server_environment(uri: str) -> dict[str, str]:
    """The URI goes through the environment because other users can read a command line."""
    inherited = {name: value for name, value in os.environ.items() if not _OTHER_STORE.fullmatch(name)}
    settings = {"MLFLOW_BACKEND_STORE_URI": without_blanked_user(uri), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return inherited | NO_TELEMETRY | settings
