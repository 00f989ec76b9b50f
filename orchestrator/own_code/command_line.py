"""`objective.command` with a job's values filled in."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

JOB_VALUES = ("fold", "seed", "directory", "step")
# Braces around anything but a name, as in a line of code, are only text.
_NAME = r"[^\W\d][\w./-]*"
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")


def placeholders(arguments: Sequence[str]) -> list[str]:
    return [name for each in arguments for _, name in _PLACEHOLDER.findall(each) if name]


def named_values(params: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted name. A simplex or a nested space is there whole too."""
    values = {}
    for name, value in params.items():
        values[f"{prefix}{name}"] = value
        if isinstance(value, Mapping):
            values |= named_values(value, f"{prefix}{name}.")
    return values


def filled_in(arguments: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """An argument that names an inactive parameter is left out. If it is the value of an option, so is that option."""

    def text(found: re.Match[str]) -> str:
        if found[1]:
            return f"{{{found[1]}}}"
        return value if isinstance(value := values[found[2]], str) else json.dumps(value)

    filled: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if values.keys() >= set(placeholders([argument])):
            filled.append(_PLACEHOLDER.sub(text, argument))
        elif _PLACEHOLDER.fullmatch(argument) and re.fullmatch(r"--?\w[\w.-]*", before):
            filled.pop()
    return filled
