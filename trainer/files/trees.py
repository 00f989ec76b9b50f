"""Files of any size and whole folders, on a disk or on S3. No content passes through memory whole."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.output import sync_directory
from flocktune.trainer.files.s3 import S3Path


def store_file(source: Path, destination: Location) -> None:
    """Its content is durable when this returns."""
    if isinstance(destination, S3Path):
        destination.upload(source)
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
    with destination.open("rb") as file:
        os.fsync(file.fileno())


def fetch_file(source: Location, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.download(destination) if isinstance(source, S3Path) else shutil.copyfile(source, destination)


def duplicate_file(source: Location, destination: Location) -> None:
    """Within one store. Neither may be changed afterwards, since they may be one file."""
    if isinstance(source, S3Path):
        assert isinstance(destination, S3Path)
        source.copy_to(destination)
        return
    assert isinstance(destination, Path)
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        destination.hardlink_to(source)
    except OSError:  # not every file system has links
        store_file(source, destination)


def files_under(folder: Location) -> dict[str, Location]:
    """By their relative paths. Links are left out, since they may lead anywhere."""
    if isinstance(folder, S3Path):
        return {each.key.removeprefix(f"{folder.key}/"): each for each in folder.descendants()}
    files = (each for each in sorted(folder.rglob("*")) if each.is_file(follow_symlinks=False))
    return {each.relative_to(folder).as_posix(): each for each in files}


def sync_tree(folder: Path) -> None:
    """Makes the names in it durable."""
    for each in (folder.parent, *(parent for parent, _, _ in folder.walk())):
        sync_directory(each)


def remove_tree(folder: Location) -> None:
    if isinstance(folder, S3Path):
        for each in folder.descendants():
            each.unlink()
        return
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
