"""Whether a file in the user's code folder may leave it: to a cluster, a run folder or MLflow."""

import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from flocktune.trainer.errors import DataError
from flocktune.trainer.files.credentials import (
    is_secret_file_name,
    is_secret_name,
    issued_secrets,
    looks_random,
    secrets_in_environment,
    secrets_in_text,
)
from flocktune.trainer.files.ignore_rules import IgnoreRules

INCLUDE_FILE = ".flocktune-include"
UNPACKED_FROM = ".received.zip"  # beside a node's copy of a folder that was sent
_CREDENTIAL = "seems to hold a credential"

PYTHON = {".py", ".pyi", ".pyx", ".pxd"}
COMPILED = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".so"}
SCRIPTS = {".sh", ".bash", ".r", ".jl", ".lua", ".sql", ".stan"}
SETTINGS = {".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin", ".xml", ".txt", ".md", ".jinja", ".j2"}
OPAQUE = {".bin", ".dat", ".model", ".vocab"}  # they may hold anything
DATA = {
    *(".csv", ".tsv", ".jsonl", ".parquet", ".feather", ".arrow", ".xlsx", ".arff", ".libsvm"),
    *(".npy", ".npz", ".h5", ".hdf5", ".mat", ".safetensors", ".onnx", ".pt", ".pth", ".ckpt"),
    *(".wav", ".flac", ".mp3", ".ogg", ".mp4", ".png", ".jpg", ".jpeg", ".tif", ".tiff"),
}
NAMEABLE = SCRIPTS | SETTINGS | OPAQUE | DATA  # sent if the code names them

_SHORTEST_SECRET = 12  # a password such as "postgres" is also a word in code


def kind_of(path: Path) -> str:
    """Its suffix, or that of what it compresses."""
    name = path.name.lower()
    inner = Path(name.removesuffix(".gz")).suffix
    return inner if inner in DATA else Path(name).suffix


def holds_known_credential(path: Path) -> bool:
    """One of this environment's, or one in a vendor's format. A stricter test would take a tokenizer's files too."""
    text, known = os.fsdecode(path.read_bytes()), _known_secrets(Path())
    return path.name.startswith(".env") or any(each in text for each in known) or bool(issued_secrets(text))


def _known_secrets(folder: Path) -> list[str]:
    return [each for each in secrets_in_environment(folder) if len(each) >= _SHORTEST_SECRET]


class Privacy:
    """Each `why_` method gives the reason to keep a file back, or None."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._ignores = IgnoreRules(self.folder)
        self._secrets = _known_secrets(self.folder)
        self._exempt: set[Path] = set()
        self.included = set(self._included())
        if (received := self.folder.parent / UNPACKED_FROM).is_file():  # these were checked where they came from
            with zipfile.ZipFile(received) as archive:
                self.included = self._exempt = {self.folder / name for name in archive.namelist()}

    def why_not_this_path(self, path: Path) -> str | None:
        if path in self.included:
            return None
        if any(part.startswith(".") for part in path.relative_to(self.folder).parts):
            return "hidden"
        if file := self._ignores.ignored_by(path):
            return f"ignored by {file}"
        if (target := Path(os.path.realpath(path))) == path:
            return None
        if path.is_dir():
            return "a link to a folder"
        return None if self._may_follow(path, target) else "a link to a file that is private or outside the project"

    def why_not_this_content(self, path: Path, content: bytes) -> str | None:
        if path in self._exempt:
            return None
        text, kind = os.fsdecode(content), kind_of(path)
        if any(secret in text for secret in self._secrets):
            return _CREDENTIAL
        if kind in DATA:
            # As a password manager or a cloud's console exports them.
            columns = re.split(r"[,;\t]", text[:4096].partition("\n")[0]) if kind in (".csv", ".tsv") else []
            named = any(is_secret_name(column) for column in columns if len(column.split()) <= 3)
            return _CREDENTIAL if named or issued_secrets(text) else None
        is_code = kind in PYTHON | COMPILED
        is_one_token = len(text) < 4096 and re.fullmatch(r"[^\s\[{]\S*", text.strip()) and looks_random(text)
        by_itself = not is_code and (is_one_token or (kind not in SCRIPTS and is_secret_file_name(path.stem)))
        return _CREDENTIAL if by_itself or any(secrets_in_text(text, quoted_only=is_code)) else None

    def _may_follow(self, link: Path, target: Path) -> bool:
        if not target.is_relative_to(project := self._ignores.repository or self.folder):
            return False
        below = target.relative_to(self.folder if target.is_relative_to(self.folder) else project)
        # Kubernetes mounts a ConfigMap's files as links into a folder whose name starts with two dots.
        hidden = any(part.startswith(".") and not part.startswith("..") for part in below.parts)
        return kind_of(target) == kind_of(link) and not hidden and not self._ignores.ignored_by(target)

    def _included(self) -> Iterator[Path]:
        """A file listed by its own name is not scanned for credentials. Those of a pattern or a folder are."""
        if not (file := self.folder / INCLUDE_FILE).is_file():
            return
        for number, line in enumerate(map(str.strip, file.read_text("utf-8-sig", "replace").splitlines()), 1):
            if not line or line.startswith("#"):
                continue
            if ".." in (pattern := Path(line.lstrip("/"))).parts:
                raise DataError(f"{file}, line {number}: {line} is outside the folder; put a link to it inside")
            if (named := self.folder / pattern).is_file():
                self._exempt.add(named)
                yield named
                continue
            try:
                matches = [named] if named.is_dir() else list(self.folder.glob(str(pattern)))
            except ValueError as error:
                raise DataError(f"{file}, line {number}: {error}") from None
            if not matches:
                raise DataError(f"{file}, line {number}: no file in that folder matches {line}")
            for path in (each for match in matches for each in (match.rglob("*") if match.is_dir() else [match])):
                below = path.relative_to(named if named.is_dir() else self.folder).parts
                if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in below):
                    yield path
