"""Checks a step's options against its dataclass, whether they come from the command line or from a stored recipe."""

from collections.abc import Mapping
from dataclasses import Field, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def ranged(default: float | None, low: float, high: float, **words: float | None) -> Any:
    """A number's field. `words` may be written in place of a number."""
    return field(default=default, metadata={"range": (low, high), "words": words})


def parse_options(step_class: Any, options: Mapping[str, object]) -> dict[str, Any]:
    """Raises ValueError, saying what the option must be, or KeyError for one that the class lacks."""
    known = {option.name: option for option in fields(step_class)}
    return {name: _parse(known[name], value) for name, value in options.items()}


def _parse(option: Field[Any], value: object) -> object:
    text = str(value).strip()
    if value is None and option.default is None:
        return None
    if "range" in option.metadata:
        return _parse_number(option, text.lower())
    if option.type is bool:
        if text.lower() not in _SWITCHES:
            raise ValueError("it must be true or false")
        return _SWITCHES[text.lower()]
    if get_origin(option.type) is Literal and text not in get_args(option.type):
        raise ValueError(f"it must be {' or '.join(get_args(option.type))}")
    if not text or value is None:
        raise ValueError("it must not be empty")
    return Path(text) if option.type is Path else text


def _parse_number(option: Field[Any], text: str) -> object:
    (low, high), words = option.metadata["range"], option.metadata["words"]
    if text in words:
        return words[text]
    kind, noun = (float, "a number") if option.type is float else (int, "a whole number")
    try:
        if low <= (number := kind(text)) <= high:
            return number
    except ValueError:
        pass
    raise ValueError(f"it must be {', or '.join([f'{noun} from {low:g} to {high:g}', *words])}")
