"""A resume that changes the space, and keeps every score."""

import numpy as np

from flocktune.orchestrator.core.history import Evaluation
from flocktune.orchestrator.core.records import Json, PreparedRecord, SpaceRecord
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
        try:
            record["positions"].append(new.encode_whole(evaluation.params).tolist())
        except ValueError as error:
            raise InputError(
                f"space.{error}. A resume can only change the space so that it still holds evaluation "
                f"{evaluation.number} and all the others; else start a new search, with search.history naming this one"
            ) from None
        velocity = np.zeros(new.dimensions)
        for name in kept:
            velocity[new.slices[name]] = evaluation.velocity[old.slices[name]]
        record["velocities"].append(velocity.tolist())
    points = (old.params_with(point) for point in prepared["points"])
    record["points"] = [new.values_in(point) for point in points if new.contains(point)]
    return record
