"""How a config names the user's code, and the source of a model and its imports, found without running any of it."""

import ast
import hashlib
import io
import json
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple, Self

from flocktune.trainer.files.locations import Location

KEPT_CODE_FILE = "own_code.zip"  # beside a saved model's weights
_FORMAT_VERSION = 1


class Reference(NamedTuple):
    """`train.py:score` or `package.module:Model`."""

    source: str
    attribute: str

    @classmethod
    def parse(cls, name: str) -> Self:
        source, _, attribute = name.rpartition(":")
        return cls(source, attribute)

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    @property
    def package(self) -> str:
        """The top-level module, where it is no file."""
        return self.source.partition(".")[0]


@dataclass
class OwnCode:
    name: str  # the model's, relative to `root`
    root: Path
    files: dict[str, bytes] = field(default_factory=dict)  # relative to `root`
    libraries: set[str] = field(default_factory=set)  # the other top-level modules that they import

    def package(self, scope: str = "") -> str:
        """The name of the package that it is imported into."""
        digest = hashlib.sha256(repr((self.root, sorted(self.files.items()), scope)).encode()).hexdigest()
        return f"flocktune_model_{digest[:16]}"


def read_code(name: str, root: Path, known: dict[str, bytes] | None = None) -> OwnCode:
    """Only imported Python files are taken. Those in `known` stand in for the files under `root`."""
    code, known, reference = OwnCode(name, root), known or {}, Reference.parse(name)
    package = None if reference.is_file else reference.package
    waiting = [reference.source] if reference.is_file else list(files_of(reference.source, root, known))
    while waiting:
        if (file := waiting.pop()) in code.files:
            continue
        code.files[file] = content = known[file] if file in known else (root / file).read_bytes()
        try:
            tree = ast.parse(content, root / file)
        except SyntaxError:
            if len(code.files) == 1:
                raise
            continue  # the import that names it may never run
        for module in _imports(tree, Path(file).parts[:-1]):
            top = module.partition(".")[0]
            # Beside an installed package lie all the other libraries, which are not the user's code.
            is_own = top == package or not (is_installed(root) or top == "flocktune")
            if files := list(files_of(module, root, known)) if is_own else []:
                waiting += files
            elif top not in sys.stdlib_module_names:
                code.libraries.add(top)
    return code


def is_installed(folder: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)


def files_of(module: str, root: Path, known: dict[str, bytes]) -> Iterator[str]:
    """The files under `root` that importing it runs."""
    parts = module.split(".")
    for stem in ("/".join(parts[: count + 1]) for count in range(len(parts))):
        yield from (file for file in (f"{stem}/__init__.py", f"{stem}.py") if file in known or (root / file).is_file())


def private_files(code: OwnCode) -> dict[str, str]:
    """Those of its files that must not be stored, with the reason."""
    from flocktune.trainer.files.privacy import Privacy  # a served model has no pathspec

    if is_installed(code.root):
        return {}
    privacy = Privacy(code.root)
    reasons = {
        name: privacy.why_not_this_path(path) or privacy.why_not_this_content(path, content)
        for name, content in code.files.items()
        for path in [privacy.folder / name]
    }
    return {name: reason for name, reason in reasons.items() if reason}


def files_to_keep(code: OwnCode) -> dict[str, bytes]:
    """For a saved model. What is private, installed or in no file is left to be imported from where it is."""
    if is_installed(code.root) or not code.files:
        return {}
    # Reading the source misses a name that is computed, and a folder that the model adds to sys.path.
    package = code.package() if (reference := Reference.parse(code.name)).is_file else reference.package
    code = replace(code, files=imported_files(package, code.root) | code.files)
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.comment = json.dumps({"format": _FORMAT_VERSION, "name": code.name}).encode()
        for file in sorted(code.files.keys() - private_files(code).keys()):
            archive.writestr(zipfile.ZipInfo(file), code.files[file], zipfile.ZIP_DEFLATED)
    return {KEPT_CODE_FILE: content.getvalue()}


def read_kept(folder: Location, root: Path) -> OwnCode | None:
    try:
        with zipfile.ZipFile(io.BytesIO((folder / KEPT_CODE_FILE).read_bytes())) as archive:
            header, files = json.loads(archive.comment), {file: archive.read(file) for file in archive.namelist()}
    except FileNotFoundError:
        return None
    except zipfile.BadZipFile as error:
        raise ValueError(f"{KEPT_CODE_FILE} is damaged: {error}") from None
    if header["format"] != _FORMAT_VERSION:
        raise ValueError(f"{KEPT_CODE_FILE} has format {header['format']}, not {_FORMAT_VERSION}")
    return OwnCode(header["name"], root, files)


def imported_files(package: str, root: Path) -> dict[str, bytes]:
    """Those under `root` that this process has imported into `package`."""
    files = {}
    for name, module in list(sys.modules.items()):
        loader = getattr(module, "__loader__", None) if name.startswith(f"{package}.") else None
        if isinstance(loader, SourceFileLoader):
            with suppress(OSError, ValueError):  # it is gone, or elsewhere
                files[Path(os.path.normpath(loader.path)).relative_to(root).as_posix()] = loader.get_data(loader.path)
    return files


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    """Absolute names. What `from` takes out of a package may be a module too."""
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                start = package[: len(package) + 1 - node.level] if node.level else ()
                yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(module))],
            ) if not module.startswith("."):
                yield module
