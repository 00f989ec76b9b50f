"""Ties the names in a space to the built-in trainer's settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from flocktune.search_spaces import Choice, Params, Simplex, Space
from flocktune.search_spaces.space import naming
from flocktune.search_spaces.spec import ecmaf_spec
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.settings import ModelSettings, TrainingSettings, check, is_own_model, uses_weights

# A setting goes by its own name, or by that name under its section.
_SETTINGS = {
    name: (section, field.name)
    for section, settings in (("model", ModelSettings), ("training", TrainingSettings))
    for field in fields(settings)
    for name in (field.name, f"{section}.{field.name}")
}


def setting_named(name: str) -> str:
    """The bare name of the setting that a space's key stands for."""
    return _SETTINGS[name][1] if name in _SETTINGS else name


def default_spec(model: ModelSettings, modalities: Sequence[str]) -> dict[str, Any]:
    """The ECMAF paper's space, less the weights for a model that has none."""
    return {
        name: entry for name, entry in ecmaf_spec(modalities).items() if name != "weights" or uses_weights(model.name)
    }


@dataclass(frozen=True)
class TrainerSettings:
    """The config's `model` and `training`: the untuned defaults, on which a job's parameters are laid."""

    model: ModelSettings
    training: TrainingSettings

    def with_params(self, params: Params) -> "TrainerSettings":
        changes: dict[str, dict[str, Any]] = {"model": {}, "training": {}}
        for name, value in params.items():
            section, field = _SETTINGS[name]
            changes[section][field] = value
        return TrainerSettings(replace(self.model, **changes["model"]), replace(self.training, **changes["training"]))

    def default_params(self, space: Space, modalities: tuple[str, ...]) -> Params:
        """The untuned value of everything that the space searches, beside what it fixes."""
        params = dict(space.entries)
        for name in space.parameters:
            section, field = _SETTINGS[name]
            params[name] = getattr(getattr(self, section), field)
            if field == "weights":
                params[name] = dict(zip(modalities, self.model.fusion_weights(modalities), strict=True))
        return params

    def check(self, space: Space, shapes: Sequence[ModalityShape]) -> None:
        """Raise ValueError unless every name is a setting, and every value in the space is one that it can take."""
        with naming("model"):
            check(self.model, shapes)
        if is_own_model(self.model.name):
            from flocktune.trainer.models.building import model_class  # only for this does the driver load torch

            model_class(self.model.name)
        seen: dict[tuple[str, str], str] = {}
        for name in space.entries:
            with naming(f"space.{name}"):
                if name not in _SETTINGS:
                    near = get_close_matches(name.lower(), _SETTINGS, n=1)
                    known = ", ".join(each for each in _SETTINGS if "." not in each)
                    hint = f"did you mean {near[0]}?" if near else f"expected one of {known}"
                    raise ValueError(f"not a model or training setting; {hint}")
                if (other := seen.setdefault(_SETTINGS[name], name)) != name:
                    raise ValueError(f"the same setting as space.{other}")
                if _SETTINGS[name][1] == "accuracy_weight" and name in space.parameters:
                    raise ValueError("it defines the score, so scores at different values can't be compared")
                for value in _extremes(space, name):
                    try:
                        check(self.with_params({name: value}).model, shapes)
                    except (TypeError, AttributeError):
                        raise ValueError(f"{value!r} is the wrong kind of value for this setting") from None


def _extremes(space: Space, name: str) -> Iterator[Any]:
    match space.parameters.get(name):
        case None:
            yield space.entries[name]
        case Choice(options=options):
            yield from options
        case Simplex() as simplex:
            yield simplex.decode(np.eye(simplex.dimensions)[0])
        case bounded:
            yield from (bounded.decode(np.array([end])) for end in (0.0, 1.0))
