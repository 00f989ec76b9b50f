"""Translates between Tune's nested `param_space` and a flat space whose values are all JSON."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

from ray.tune.search import sample

from flocktune.search_spaces import Choice, Integer, LogUniform, Parameter, Params, Space, Uniform
from flocktune.search_spaces.conditions import listed
from flocktune.search_spaces.entries import (
    entry_from_spec,
    is_written_as_in_a_config,
    naming,
    refuse_foreign_distribution,
)

_NORMAL_TAIL = 1e-4  # a normal domain is searched between these quantiles

_Path = tuple[Any, ...]


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class _Translation:
    parameter: Parameter
    to_tune: Callable[[Any], Any] = _same
    from_tune: Callable[[Any], Any] = _same
    options: list[Any] | None = None  # of a choice, in place of `to_tune`


class TuneSpace:
    """A parameter inside an option of a choice exists only when that option is chosen."""

    def __init__(self, param_space: Mapping[str, Any]) -> None:
        self._template = param_space
        self._searched: dict[_Path, _Translation] = {}
        self._within: dict[_Path, dict[str, list[int]]] = {}  # the option that holds a parameter, as its condition
        self._leaves: dict[str, tuple[_Path, Any]] = {}  # by the name that a `when` gives
        self._add(param_space, (), {})
        fixed: Params = {}
        parameters = {_name(path): self._conditioned(path, fixed) for path in self._searched}
        self.space = Space(parameters | fixed)

    @property
    def has_written_conditions(self) -> bool:
        return any(each.parameter.when for each in self._searched.values())

    def to_config(self, params: Params) -> Params:
        def fill(entry: Any, path: _Path) -> Any:
            if (translation := self._searched.get(path)) and translation.options is not None:
                return fill(translation.options[params[_name(path)]], (*path, params[_name(path)]))
            if translation:
                return translation.to_tune(params[_name(path)])
            if isinstance(entry, Mapping):
                active = (key for key in entry if (*path, key) not in self._searched or _name((*path, key)) in params)
                return {key: fill(entry[key], (*path, key)) for key in active}
            if type(entry) in (list, tuple):
                return type(entry)(fill(value, (*path, index)) for index, value in enumerate(entry))
            return entry

        config: Params = fill(self._template, ())
        return config

    def from_config(self, config: Mapping[str, Any]) -> Params:
        """Of the values that it holds, nested or under their flat names."""
        params: Params = {}

        def read(value: Any, path: _Path) -> None:
            if translation := self._searched.get(path):
                with naming(_name(path)):
                    params[_name(path)] = own = translation.from_tune(value)
                if translation.options is not None:
                    read(value, (*path, own))
            elif isinstance(value, Mapping) or type(value) in (list, tuple):
                for key, item in _items(value):
                    read(item, (*path, key))

        flat = {_name(path): path for path in self._searched}
        for key, value in config.items():
            read(value, flat.get(key, (key,)))
        self.space.encode(params)
        return params

    def _add(self, entry: Any, start: _Path, within: dict[str, list[int]]) -> None:
        for path, leaf in _leaves(entry, start):
            self._leaves[".".join(map(str, path))] = path, leaf
            with naming(_name(path)):
                if not _is_searched(leaf):
                    refuse_foreign_distribution(leaf)
                    continue
                self._searched[path], self._within[path] = _translate(leaf), within
            for index, option in enumerate(self._searched[path].options or ()):
                self._add(option, (*path, index), {_name(path): [index]})

    def _conditioned(self, path: _Path, fixed: Params) -> Parameter:
        """With its conditions in the flat space's names and values. Fixed values that they name go into `fixed`."""
        parameter, when = self._searched[path].parameter, dict[str, Any](self._within[path])
        if not isinstance(parameter.when, Mapping):
            return replace(parameter, when=parameter.when or when or None)
        for parent, values in parameter.when.items():
            parent_path, leaf = self._leaves.get(parent, ((parent,), None))
            if translation := self._searched.get(parent_path):
                with naming(f"{_name(path)}: when: {parent}"):
                    values = [translation.from_tune(each) for each in listed(values)]
            elif parent in self._leaves:
                fixed[_name(parent_path)] = leaf
            when[_name(parent_path)] = values
        return replace(parameter, when=when)


def _is_searched(entry: Any) -> bool:
    return isinstance(entry, Parameter | sample.Domain)


def _items(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _name(path: _Path) -> str:
    return "/".join(map(str, path))


def _leaves(entry: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if path and is_written_as_in_a_config(entry):
        with naming(_name(path)):
            parameter = entry_from_spec(entry)
        yield path, parameter
    elif isinstance(entry, Mapping):
        if "grid_search" in entry:
            raise ValueError(f"{_name(path)}: a swarm can't follow a grid; use tune.choice")
        for key, value in entry.items():
            yield from _leaves(value, (*path, key))
    elif type(entry) in (list, tuple):
        for index, value in enumerate(entry):
            yield from _leaves(value, (*path, index))
    else:
        yield path, entry


def _translate(entry: Parameter | sample.Domain) -> _Translation:
    if isinstance(entry, Choice):
        return _by_index(list(entry.options), entry.when)
    if isinstance(entry, sample.Categorical):
        return _by_index(list(entry.categories))
    if isinstance(entry, Parameter):
        return _Translation(entry)
    if isinstance(entry, sample.Float | sample.Integer):
        return _numeric(entry)
    raise ValueError("tune.sample_from has no range to search; use a range or tune.choice")


def _by_index(options: list[Any], when: Mapping[str, Any] | None = None) -> _Translation:
    """Options may be any objects, so the study sees only their places in the list."""

    def index_of(value: Any) -> int:
        if (index := next((index for index, option in enumerate(options) if _fits(value, option)), None)) is None:
            # A Tuner swaps such objects for placeholders before its searcher sees them.
            raise ValueError(f"{value!r} is not an option; with options that are objects, give SwarmSearch the space")
        return index

    return _Translation(Choice(range(len(options)), when=when), from_tune=index_of, options=options)


def _fits(value: Any, option: Any) -> bool:
    """Whether `value` is this option, apart from what is searched inside it."""
    if _is_searched(option) or is_written_as_in_a_config(option):
        return True
    if type(option) not in (dict, list, tuple) or type(value) is not type(option):
        return bool(value == option)
    ours, theirs = dict(_items(option)), dict(_items(value))
    return ours.keys() == theirs.keys() and all(_fits(theirs[key], ours[key]) for key in ours)


def _numeric(domain: sample.Float | sample.Integer) -> _Translation:
    sampler, whole = domain.sampler, isinstance(domain, sample.Integer)
    step = sampler.q if isinstance(sampler, sample.Quantized) else None
    if isinstance(sampler, sample.Quantized):
        sampler = sampler.sampler

    def snap(value: float) -> Any:
        value = round(value / step) * step if step else value
        return round(value) if whole else value

    if isinstance(sampler, sample.Normal):
        normal = NormalDist(sampler.mean, sampler.sd)
        return _Translation(Uniform(_NORMAL_TAIL, 1 - _NORMAL_TAIL), lambda at: snap(normal.inv_cdf(at)), normal.cdf)
    # Tune leaves out an integer range's upper bound, unless the range has a step.
    low, high = domain.lower, domain.upper - 1 if whole and step in (None, 1) else domain.upper
    if low == high:
        return _by_index([low])
    if isinstance(sampler, sample.LogUniform) and whole and step in (None, 1):
        return _Translation(Integer(low, high, log=True), round)  # an earlier release's snapshot holds floats
    if isinstance(sampler, sample.LogUniform):
        return _Translation(LogUniform(low, high), lambda value: min(max(snap(value), low), high))
    if step:
        steps = Integer(-(-low // step) if whole else round(low / step), high // step if whole else round(high / step))
        return _Translation(steps, lambda count: min(count * step, high), lambda value: round(value / step))
    return _Translation(Integer(low, high) if whole else Uniform(low, high))
