"""Text that a config may hold in place of a number: `auto`, and times such as `90m`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TIME = r"^\s*(\d+(?:\.\d+)?) *([smhdSMHD])\s*$"


@dataclass(frozen=True, eq=False)
class _Shorthand:
    """An annotation that reads the text, and tells the JSON Schema of it."""

    read: Callable[[Any], Any]
    form: dict[str, Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.read, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        plain = handler(schema)
        return {"anyOf": [*plain.get("anyOf", [plain]), self.form]}


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.match(_TIME, value):
        return float(match[1]) * _SECONDS[match[2].lower()]
    raise ValueError(f"{value!r} is not a time; write seconds, or a number with s, m, h or d, such as 90m")


Auto = _Shorthand(lambda value: None if value == "auto" else value, {"enum": ["auto"]})
Seconds = Annotated[float, Field(gt=0, le=366 * 86400), _Shorthand(_seconds, {"type": "string", "pattern": _TIME})]
