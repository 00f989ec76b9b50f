"""Finds the source of a user's own model and what it imports, without running any of it."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import local_path


@dataclass
class OwnCode:
    name: str  # the model's, relative to `files`
    files: dict[str, bytes] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)  # the other top-level modules that they import


def find_own_code(model_name: str) -> OwnCode:
    """Only imported Python files are taken: the rest of a project's folder may be large, or secret."""
    source, _, attribute = model_name.rpartition(":")
    if source.endswith(".py"):
        file = local_path(source).resolve()
        code, root, package, waiting = OwnCode(f"{file.name}:{attribute}"), file.parent, None, [file]
    else:
        code, package = OwnCode(model_name), source.partition(".")[0]
        root = _folder_holding(package)
        waiting = list(_files_of(source, root))
    while waiting:
        file = waiting.pop()
        if (relative := file.relative_to(root)).as_posix() in code.files:
            continue
        try:
            code.files[relative.as_posix()] = content = file.read_bytes()
            imported = list(_imports(ast.parse(content), relative.parts[:-1]))
        except (OSError, SyntaxError) as error:
            raise DataError(f"model {model_name} can't be packed for MLflow: {error}") from None
        for module in imported:
            top = module.partition(".")[0]
            # Beside an installed package lie all the other libraries, which are not the user's code.
            is_own = top == package or root.name not in ("site-packages", "dist-packages")
            if files := list(_files_of(module, root)) if is_own else []:
                waiting += files
            elif top not in sys.stdlib_module_names:
                code.libraries.add(top)
    return code


def _folder_holding(package: str) -> Path:
    if not (spec := find_spec(package)):
        raise DataError(f"the model can't be packed for MLflow: there is no module named {package!r}")
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent


def _files_of(module: str, root: Path) -> Iterator[Path]:
    """The files under `root` that importing it runs."""
    for part in module.split("."):
        root /= part
        yield from (file for file in (root / "__init__.py", root.with_name(f"{part}.py")) if file.is_file())


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    """Absolute names. What `from` takes out of a package may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)
