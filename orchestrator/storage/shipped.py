"""The code and the table that came with a submission. The run folder keeps them, so it alone can be resubmitted."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from flocktune.orchestrator.errors import InputError
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.trainer.files.durable import write_durably
from flocktune.trainer.files.locations import Location, local_path, using_copies
from flocktune.trainer.files.node_cache import cached, file_fingerprint

FORMAT_VERSION = 1
CODE_SUFFIX = ".zip"
CODE_COPIES_KEPT = 256  # they are small, and a running search must not lose its own

Shipment = Mapping[Path, Location]  # by the path that the config names: a table, or a folder of code as a zip file


def keep_shipped(folder: RunFolder, shipment: Mapping[Path, Path]) -> None:
    """Files are named by their content, so newer code is added beside what earlier folds ran."""
    names = {str(original): stored.name for original, stored in _stored(folder).items()}
    for original, file in shipment.items():
        names[str(original)] = name = file_fingerprint(file) + file.suffix
        if not (folder.shipped / name).exists():
            write_durably(folder.shipped / name, file.read_bytes())
    if shipment:
        write_durably(_index(folder), json.dumps({"format": FORMAT_VERSION, "files": names}, indent=2).encode())


def using_shipped(folder: RunFolder, submitted: Shipment | None = None) -> AbstractContextManager[None]:
    """Within it, what the folder keeps stands in for the originals that this machine lacks.

    In a job, `submitted` is what came with it. Then the copies stand in for all: a namesake here may be another file.
    """
    if submitted is None:
        files = {original: stored for original, stored in _stored(folder).items() if not original.exists()}
    else:
        files = {**_stored(folder), **submitted}
    return using_files(files)


def using_files(files: Shipment) -> AbstractContextManager[None]:
    return using_copies({original: _opened(local_path(file), original) for original, file in files.items()})


def _opened(file: Path, original: Path) -> Path:
    if file.suffix != CODE_SUFFIX:
        return file
    from flocktune.orchestrator.storage.code_archive import unpack

    name, content = original.name or "code", file.read_bytes
    return cached("code", file_fingerprint(file), name, lambda copy: unpack(content(), copy), CODE_COPIES_KEPT)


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
