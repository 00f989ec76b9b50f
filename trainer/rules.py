"""The values that a setting allows, stated once for its check, its message and the config's JSON Schema."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Rule:
    holds: Callable[[Any], bool]
    allowed: str  # completes "it must be ..."
    keywords: dict[str, Any]  # the same in JSON Schema


FRACTION = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1", {"minimum": 0, "exclusiveMaximum": 1})
POSITIVE = Rule(lambda value: 0 < value < math.inf, "finite and above 0", {"exclusiveMinimum": 0})
SHARE = Rule(lambda value: 0 <= value <= 1, "from 0 to 1", {"minimum": 0, "maximum": 1})
SIZE = Rule(lambda value: 0 <= value < math.inf, "finite and at least 0", {"minimum": 0})
SWITCH = Rule(lambda value: isinstance(value, bool), "true or false", {})


def whole(most: int) -> Rule:
    allowed, keywords = f"a whole number from 1 to {most}", {"minimum": 1, "maximum": most}
    return Rule(lambda value: isinstance(value, int) and 1 <= value <= most, allowed, keywords)


def one_of(*options: str) -> Rule:
    return Rule(options.__contains__, f"one of {', '.join(options)}", {"enum": list(options)})


def ruled(default: Any, rule: Rule) -> Any:
    """A dataclass field that `check_rules` holds to the rule."""
    return field(default=default, metadata={"rule": rule})


def rules_of(settings: Any) -> dict[str, Rule]:
    return {each.name: each.metadata["rule"] for each in fields(settings) if each.metadata}


def check_rules(settings: Any) -> None:
    for name, rule in rules_of(settings).items():
        require(rule.holds(value := getattr(settings, name)), name, value, rule.allowed)


def require(holds: bool, name: str, value: object, allowed: str) -> None:
    if not holds:
        raise ValueError(f"{name} is {value!r}; it must be {allowed}")
