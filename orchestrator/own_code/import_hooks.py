"""Acts on a library once the user's code has imported it, so that a job pays for none that it doesn't use."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Hook = Callable[[Any], object]


def after_import(hooks: Mapping[str, Hook]) -> None:
    """Each hook gets the module that it is named for: now, if that is loaded already."""
    for name in hooks.keys() & sys.modules.keys():
        hooks[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder(hooks))


class _Finder(MetaPathFinder):
    def __init__(self, hooks: Mapping[str, Hook]) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._hooks or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        spec.loader = _HookedLoader(spec.loader, self._hooks[name])
        return spec


class _HookedLoader(Loader):
    def __init__(self, loader: Loader, hook: Hook) -> None:
        self._loader, self._hook = loader, hook

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
