"""The code and the table that came with a submission. The run folder keeps them, so it alone can be resubmitted."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from flocktune.orchestrator.storage.run_folder import ROWS_FOLDER, RunFolder
from flocktune.trainer.errors import InputError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.output import write_durably
from flocktune.trainer.user_code.resolver import Resolver

FORMAT_VERSION = 1
CODE_SUFFIX = ".zip"

Shipment = Mapping[Path, Location]  # by the path that the config names: a table, or a folder of code as a zip file


def keep_shipped(folder: RunFolder, shipment: Mapping[Path, Path]) -> None:
    """Files are named by their content, so newer code is added beside what earlier folds ran."""
    names = {str(original): stored.name for original, stored in _stored(folder).items()}
    for original, file in shipment.items():
        names[str(original)] = file.name
        if not (folder.shipped / file.name).exists():
            write_durably(folder.shipped / file.name, file.read_bytes())
    if shipment:
        write_durably(_index(folder), json.dumps({"format": FORMAT_VERSION, "files": names}, indent=2).encode())


def resolver_of(folder: RunFolder, submitted: Shipment | None = None) -> Resolver:
    """In it, what the folder keeps or was just `submitted` stands in for originals, which may have changed."""
    in_experiment = folder.path.parent.name == ROWS_FOLDER
    kept = _stored(folder) or (_stored(RunFolder(folder.path.parent.parent)) if in_experiment else {})
    return resolver_with({**kept, **(submitted or {})})


def resolver_with(files: Shipment) -> Resolver:
    return Resolver({original: _opened(file, original) for original, file in files.items()})


def name_by_content(content: bytes, suffix: str) -> str:
    return hashlib.sha256(content).hexdigest()[:32] + suffix


def _opened(file: Location, original: Path) -> Location:
    if not file.name.endswith(CODE_SUFFIX):
        return file
    from flocktune.orchestrator.storage.code_archive import unpacked

    return unpacked(file.stem, original, file.read_bytes)


def _index(folder: RunFolder) -> Location:
    return folder.shipped / "index.json"


def _stored(folder: RunFolder) -> Shipment:
    try:
        index = json.loads(_index(folder).read_bytes())
        if index["format"] > FORMAT_VERSION:
            raise InputError(f"{_index(folder)}: format {index['format']} is newer than this flocktune reads")
        return {Path(original): folder.shipped / Path(name).name for original, name in index["files"].items()}
    except FileNotFoundError:
        return {}
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{_index(folder)} is damaged ({error}). Nothing was changed") from None
