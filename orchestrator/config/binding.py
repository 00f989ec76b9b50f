"""Ties the names in a space to the built-in trainer's settings."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import product
from typing import Any

import numpy as np

from flocktune.orchestrator.config.setting_names import SETTINGS, models_in, options_in, setting_named
from flocktune.search_spaces import Choice, Params, Simplex, Space
from flocktune.search_spaces.entries import is_group, naming
from flocktune.search_spaces.space import ecmaf_spec
from flocktune.trainer.catalog import model_entry
from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.model_description import check_model
from flocktune.trainer.settings import (
    SEQUENCE_AUGMENTATIONS,
    ModelSettings,
    TrainingSettings,
    fixed_epoch_defaults,
    is_own_model,
    model_preset,
    uses_weights,
)
from flocktune.trainer.user_code.resolver import Resolver

# The guided swarm expects good values near the middle of a range, so each range has the usual value there.
_REGULARIZERS = {
    "weight_decay": {"loguniform": [0.005, 1.0]},
    "input_noise": {"loguniform": [0.03, 1.0]},
    "mixup": {"loguniform": [0.05, 1.0]},
    "label_smoothing": {"uniform": [0.0, 0.15]},
    "modality_dropout": {"uniform": [0.0, 0.25]},
    "time_mask": {"uniform": [0.0, 0.4]},
    "feature_mask": {"uniform": [0.0, 0.4]},
    "time_shift": {"uniform": [0.0, 0.2]},
    "feature_shift": {"uniform": [0.0, 0.05]},
}


def default_spec(model: ModelSettings, training: TrainingSettings, shapes: Sequence[ModalityShape]) -> dict[str, Any]:
    """The ECMAF paper's space, and without early stopping, the regularizers that are on. Less what would do nothing."""
    spec, rate = ecmaf_spec([shape.name for shape in shapes]), training.learning_rate
    if not training.stops_early:
        spec |= {"learning_rate": {"loguniform": [rate / 8, rate * 4]}, "dropout": {"uniform": [0.0, 0.4]}}
        spec |= {name: deepcopy(entry) for name, entry in _REGULARIZERS.items() if getattr(training, name)}
    useful = dict.fromkeys(SEQUENCE_AUGMENTATIONS, any(shape.sequence for shape in shapes)) | {
        "weights": uses_weights(model.name),
        "weight_decay": training.optimizer == "adamw",  # as an L2 penalty, these values would be ruinous
        "modality_dropout": len(shapes) > 1 and not model_entry(model.name).reads,
    }
    return {name: entry for name, entry in spec.items() if useful.get(name, True)}


@dataclass(frozen=True)
class TrainerSettings:
    """The config's `model` and `training`: the untuned defaults, on which a job's parameters are laid."""

    model: ModelSettings
    training: TrainingSettings
    from_preset: Sequence[str] = ()  # the settings that follow the preset of the model that the parameters name

    def with_params(self, params: Params) -> TrainerSettings:
        changes: dict[str, dict[str, Any]] = {"model": {}, "training": {}}
        optimizers = [self.training.optimizer, *options_in(params, "optimizer")]
        recipe = {} if self.training.stops_early else fixed_epoch_defaults(optimizers)
        for model in models_in(params):
            for section, field in map(SETTINGS.__getitem__, self.from_preset):
                default = recipe.get(field, getattr(type(getattr(self, section)), field))
                changes[section][field] = model_preset(model)[section].get(field, default)
        for name, value in params.items():
            section, field = SETTINGS[name]
            changes[section][field] = value
        return replace(self, **{section: replace(getattr(self, section), **changes[section]) for section in changes})

    def default_params(self, space: Space, modalities: tuple[str, ...], point: Params | None = None) -> Params:
        """The untuned value of everything that the space searches, beside what it fixes.

        Where `point` names a model, they are that model's.
        """
        params = dict(space.entries)
        named = {name: value for name, value in (params | (point or {})).items() if models_in({name: value})}
        untuned = self.with_params(named)
        for name in space.parameters:
            section, field = SETTINGS[name]
            params[name] = getattr(getattr(untuned, section), field)
            if field == "weights":
                params[name] = dict(zip(modalities, self.model.fusion_weights(modalities), strict=True))
        return params

    def check(self, space: Space, shapes: Sequence[ModalityShape], resolver: Resolver) -> None:
        """Raise ValueError unless every name is a setting, and every value in the space is one that it can take."""
        with naming("model"):
            check_model(self.model, shapes)
        models = [
            {name: value} for name in space.entries if setting_named(name) == "name" for value in _extremes(space, name)
        ]
        for own in filter(is_own_model, [self.model.name, *(name for each in models for name in models_in(each))]):
            from flocktune.trainer.models.building import own_class  # only for this does the driver load torch

            own_class(own, resolver)
        # Each model's preset must suit the values that the space fixes, and every value that it searches.
        fixed = {name: entry for name, entry in space.entries.items() if name in SETTINGS.keys() - space.parameters}
        contexts = [fixed | each for each in models] or [{}]
        if groups := [name for name, entry in space.as_given.items() if is_group(entry)]:
            raise ValueError(f"space.{groups[0]}: name each setting by itself, as width or model.width")
        seen: dict[tuple[str, str], str] = {}
        for name in space.entries:
            with naming(f"space.{name}"):
                if name not in SETTINGS:
                    near = get_close_matches(name.lower(), SETTINGS, n=1)
                    known = ", ".join(each for each in SETTINGS if "." not in each)
                    hint = f"did you mean {near[0]}?" if near else f"expected one of {known}"
                    raise ValueError(f"not a model or training setting; {hint}")
                if (other := seen.setdefault(SETTINGS[name], name)) != name:
                    raise ValueError(f"the same setting as space.{other}")
                if SETTINGS[name][1] == "accuracy_weight" and name in space.parameters:
                    raise ValueError("it defines the score, so scores at different values can't be compared")
                reached = [each for each in contexts if not space.rules_out(name, each)]
                for context, value in product(reached, _extremes(space, name)):
                    try:
                        check_model(self.with_params(context | {name: value}).model, shapes)
                    except TypeError, AttributeError:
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
