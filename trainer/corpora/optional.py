"""The check for the `media` extra."""

from importlib.util import find_spec

from flocktune.trainer.errors import DataError


def require_media(purpose: str, *modules: str) -> None:
    if absent := [module for module in modules if find_spec(module) is None]:
        raise DataError(
            f"{purpose} needs the media extra (not installed: {', '.join(absent)}). "
            "In flocktune's folder, run: pip install '.[media]'"
        )
