"""A resume that changes the space, and keeps every score."""

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.records import Json, PreparedRecord, SpaceRecord
from flocktune.search_spaces import Params, Space
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.errors import InputError


def space_record(prepared: PreparedRecord, evaluations: list[Evaluation], spec: Json) -> SpaceRecord:
    """Raises InputError unless `spec` holds every evaluation so far, exactly as it was trained."""
    old, new = space_from_spec(prepared["space"]), space_from_spec(spec)
    record: SpaceRecord = {"kind": "space", "space": spec, "points": [], "positions": [], "velocities": []}
    kept = [
        name
        for name, each in new.parameters.items()
        if name in old.slices and each.dimensions == old.parameters[name].dimensions
    ]
    for evaluation in evaluations:
        record["positions"].append(_position(new, evaluation.params, f"evaluation {evaluation.number}"))
        velocity = np.zeros(new.dimensions)
        for name in kept:
            velocity[new.slices[name]] = evaluation.velocity[old.slices[name]]
        record["velocities"].append(velocity.tolist())
    for point in map(old.params_with, prepared["points"]):
        _position(new, point, "its first points")
        record["points"].append(new.values_in(point))
    return record


def _position(space: Space, params: Params, what: str) -> list[float]:
    try:
        return list(space.encode_whole(params).tolist())
    except ValueError as error:
        raise InputError(
            f"space.{error}. A resume can only change the space so that it still holds {what}; else start a new "
            "search, with search.history naming this one"
        ) from None
