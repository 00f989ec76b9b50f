"""Parses YAML within limits, and says in plain words what is wrong with it."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from flocktune.orchestrator.core.redaction import redact
from flocktune.trainer.errors import InputError

MAX_DEPTH = 16
MAX_VALUES = 50_000
MAX_CHARACTERS = 4_000_000

_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_PLAIN_KEYS = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "merge"))
# What editors and web pages put in, and the parser's own message doesn't explain.
_REMEDIES = {
    "\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "replace its no-break spaces with plain ones",
    "\\": "put text with a backslash in single quotes",
}


class _Refusal(Exception):
    pass


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        _check_size(node)
        return super().construct_document(node)


def parse_yaml(content: bytes | str, source: str) -> Any:
    """YAML 1.2, in which 1e-4 is a number and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(content)
    except _Refusal as refusal:
        raise InputError(f"{source}: {refusal}") from None
    except RecursionError:
        raise InputError(f"{source}: {_TOO_DEEP}") from None
    except MarkedYAMLError as error:
        raise InputError(redact(f"{source}{_explain(error)}")) from None
    except YAMLError as error:
        raise InputError(f"{source}: not YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from None
    except (ValueError, TypeError, KeyError) as error:  # a value that its tag, or its look of a date, doesn't fit
        raise InputError(redact(f"{source}: not valid YAML: {str(error)[:200]}; put text in quotes")) from None


def _explain(error: MarkedYAMLError) -> str:
    cause = "a config is one document" if "another document" in str(error.problem) else str(error.problem)[:200]
    if not (mark := error.problem_mark):
        return f": not valid YAML: {cause}"
    # The parser may stumble a line after the one at fault.
    nearby = "".join(str(getattr(mark, "buffer", "")).split("\n")[max(mark.line - 1, 0) : mark.line + 1])
    remedies = [remedy for character, remedy in _REMEDIES.items() if character in nearby]
    return "; ".join([f", line {mark.line + 1}: not valid YAML: {cause}", *remedies])


def _check_size(root: Node) -> None:
    """Aliases and merge keys let a few lines stand for billions of values, so count before anything is built."""
    unvisited, values, characters = [(root, 0)], 0, 0
    while unvisited:
        node, depth = unvisited.pop()
        if depth > MAX_DEPTH:
            raise _Refusal(_TOO_DEEP)
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        elif isinstance(node, MappingNode):
            for key, child in node.value:
                if not isinstance(key, ScalarNode) or key.tag not in _PLAIN_KEYS:
                    raise _Refusal(f"the key on line {key.start_mark.line + 1} must be plain text")
                characters += len(key.value)
                unvisited.append((child, depth + 1))
        else:
            unvisited.extend((child, depth + 1) for child in node.value)
        values += 0 if isinstance(node, ScalarNode) else len(node.value)
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise _Refusal(
                f"more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, with aliases written out"
            )
