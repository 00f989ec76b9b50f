"""Strategies by name."""

from pkgutil import resolve_name

from flocktune.orchestrator.core.strategies.base import Strategy

# Named rather than imported, so that a search loads only the libraries of the strategy it uses.
STRATEGIES = {
    "guided": "guided:GuidedSwarm",
    "classic": "classic:ClassicSwarm",
    "grey-wolf": "grey_wolf:GreyWolf",
    "random": "random_search:RandomSearch",
}
DEFAULT_STRATEGY = "guided"


def strategy_class(name: str) -> type[Strategy]:
    if name not in STRATEGIES:
        raise ValueError(f"unknown strategy {name!r}; choose from {', '.join(STRATEGIES)}")
    found: type[Strategy] = resolve_name(f"{__name__}.{STRATEGIES[name]}")
    return found
