"""Imports a user's own model into a package of its own, since many projects have a model.py and a utils.py.

Its modules get an `__import__` that looks for the project's files in that package. So two projects, or two versions
of one, never share a module with each other or with the host program, even if they import it late.
"""

import builtins
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from threading import RLock
from types import CodeType, ModuleType
from typing import Any

from flocktune.trainer.user_code.source import OwnCode, Reference, files_of, imported_files, is_installed

_projects: dict[str, _Project] = {}
_lock = RLock()
_lender: ContextVar[_Project | None] = ContextVar("lender", default=None)
_REGISTERED_TWICE = re.compile(r"already|multiple times|duplicate", re.I)


def import_own(code: OwnCode, scope: str = "") -> ModuleType:
    """The module that holds the model. The same code in the same `scope` is run once."""
    reference = Reference.parse(code.name)
    with _lock:
        if (package := code.package(scope)) not in _projects:
            _projects[package] = _Project(package, code)
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        try:
            with _projects[package].lending_names():
                return _projects[package].load(reference)
        except Exception as error:
            # Code that registers a name with a library, such as a torch operator, can run only once in a process.
            earlier = [each for each in _projects.values() if each.has_run(code)]
            if not (earlier and _REGISTERED_TWICE.search(str(error))):
                raise
            return earlier[0].load(reference)


def lending_names(model: type) -> AbstractContextManager[None]:
    """For building a model of that class."""
    project = _projects.get(model.__module__.partition(".")[0])
    return project.lending_names() if project else nullcontext()


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if project := _projects.get(name.partition(".")[0]):
            return project.find_spec(name, path or ())
        return lender.lend(name) if (lender := _lender.get()) else None


class _Project:
    def __init__(self, package: str, code: OwnCode) -> None:
        self._package, self.root, self._files = package, code.root, code.files
        self._has_run = False
        self._lent: list[str] = []
        self._folders = [str(code.root)]
        self._own: set[str] = set()  # top-level names
        self._path_before: list[str] | None = None
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(__getattr__=importlib.__getattribute__, import_module=self._import_module)
        self.builtins = vars(builtins) | {"__import__": self._import}

    def load(self, reference: Reference) -> ModuleType:
        self._path_before = list(sys.path)
        try:
            if reference.is_file:
                if str(self.root) not in sys.path:
                    sys.path.append(str(self.root))  # for libraries that import the project's modules by name
                module = self._load_file(reference.source)
            else:
                self._own.add(reference.package)
                module = importlib.import_module(f"{self._package}.{reference.source}")
        finally:
            self._path_before = None
        self._has_run = True
        return module

    def has_run(self, code: OwnCode) -> bool:
        files = self._files | imported_files(self._package, self.root)
        return self._has_run and self.root == code.root and code.files.items() <= files.items()

    @contextmanager
    def lending_names(self) -> Iterator[None]:
        """Meanwhile a library that imports a module by its plain name, as pickle and Hydra do, gets this project's."""
        with _lock:
            reset = _lender.set(self)
            try:
                yield
            finally:
                _lender.reset(reset)
                while self._lent:
                    sys.modules.pop(self._lent.pop(), None)

    def lend(self, name: str) -> ModuleSpec | None:
        top = name.partition(".")[0]
        is_ours = top in self._lent if "." in name else self._is_own(top, ()) and not _is_foreign(top)
        if not (is_ours and (own := find_spec(f"{self._package}.{name}"))):
            return None
        self._lent.append(name)
        spec = ModuleSpec(name, _Alias(own.name, own.origin or ""), origin=own.origin)
        spec.submodule_search_locations = own.submodule_search_locations
        return spec

    def find_spec(self, name: str, path: Sequence[str]) -> ModuleSpec | None:
        stem = "/".join(name.split(".")[1:])
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._files:
                return self._spec(name, self.root / file)
        if not stem:
            return _package_spec(name, self._folders)
        found = PathFinder.find_spec(name, path)
        if found and found.origin and found.origin.endswith(".py"):
            return self._spec(name, Path(found.origin))
        if not found and any(file.startswith(f"{stem}/") for file in self._files):
            return _package_spec(name, [str(self.root / stem)])
        return found

    def _load_file(self, file: str) -> ModuleType:
        # A file's name needn't be one that `import` takes.
        if (name := f"{self._package}.{file.removesuffix('.py').replace('.', '_')}") not in sys.modules:
            importlib.import_module(self._package)
            spec = self._spec(name, self.root / file)
            assert spec.loader
            module = sys.modules[name] = module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _spec(self, name: str, path: Path) -> ModuleSpec:
        source = self._files.get(path.relative_to(self.root).as_posix()) if path.is_relative_to(self.root) else None
        spec = spec_from_file_location(name, path, loader=_Loader(name, path, source, self))
        assert spec
        return spec

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        # C code, such as pickle's, passes an empty list, and then looks in sys.modules for the plain name.
        if level or fromlist == [] or not self._is_own(name, fromlist or ()):
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{name.partition('.')[0]}"]

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        def inside(module: str) -> str:
            return f"{self._package}.{module}" if not module.startswith(".") and self._is_own(module, ()) else module

        return importlib.import_module(inside(name), package and inside(package))

    def _is_own(self, module: str, members: Sequence[str]) -> bool:
        if (top := module.partition(".")[0]) in self._own:
            return True
        if top in sys.stdlib_module_names or top == "flocktune":
            return False
        self._follow_sys_path()
        names = [module, *(f"{module}.{member}" for member in members)]
        if not any(any(files_of(name, Path(folder), self._files)) for folder in self._folders for name in names):
            return False
        library = PathFinder.find_spec(top, [entry for entry in sys.path if is_installed(Path(entry))])
        if not (library and library.origin):
            self._own.add(top)
        return top in self._own

    def _follow_sys_path(self) -> None:
        """A project may put more folders of its own there while it is imported."""
        if self._path_before is not None:
            for entry in sys.path:
                folder = Path(entry).resolve()
                added = sys.path.count(entry) > self._path_before.count(entry) or folder.is_relative_to(self.root)
                if added and not is_installed(folder) and str(folder) not in self._folders:
                    self._folders.append(str(folder))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: Path, source: bytes | None, project: _Project) -> None:
        super().__init__(name, str(path))
        self._source, self._project = source, project

    def get_data(self, path: str) -> bytes:
        """The source is read once, so that what a saved model keeps is what ran."""
        if path != self.path:
            return super().get_data(path)
        if self._source is None:
            self._source = super().get_data(path)
        return self._source

    def get_code(self, fullname: str | None) -> CodeType:
        """Never cached bytecode, which misses an edit of the same size within the same second."""
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._project.builtins
        super().exec_module(module)


class _Alias(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self.name)


def _is_foreign(module: str) -> bool:
    """Whether sys.path leads to one outside the projects, as when torch.hub loads a repository with a utils.py."""
    origin = (spec := PathFinder.find_spec(module)) and spec.origin
    return bool(origin and not any(Path(origin).resolve().is_relative_to(each.root) for each in _projects.values()))


def _package_spec(name: str, folders: list[str]) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = folders
    return spec
