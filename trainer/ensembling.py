"""Chooses an ensemble's members on out-of-fold predictions, and joins their files. Neither needs torch."""

from collections.abc import Sequence
from dataclasses import replace

from safetensors.numpy import load, save

from flocktune.trainer.files.locations import Location
from flocktune.trainer.jobs import MODEL_DESCRIPTION_FILE, MODEL_WEIGHTS_FILE
from flocktune.trainer.model_description import EnsembleMember, member_prefix, read_description
from flocktune.trainer.user_code.source import KEPT_CODE_FILE


def ensemble_files(members: Sequence[tuple[Location, float]]) -> dict[str, bytes]:
    """From the folders of single models, and their weights."""
    described, tensors = [], {}
    for index, (folder, weight) in enumerate(members):
        own = read_description(folder)
        described.append(EnsembleMember(own.model, own.training, weight))
        stored = load((folder / MODEL_WEIGHTS_FILE).read_bytes())
        tensors |= {member_prefix(index) + name: tensor for name, tensor in stored.items()}
    first = members[0][0]
    files = {KEPT_CODE_FILE: code.read_bytes()} if (code := first / KEPT_CODE_FILE).exists() else {}
    whole = replace(read_description(first), members=tuple(described))
    return files | {MODEL_DESCRIPTION_FILE: whole.to_json(), MODEL_WEIGHTS_FILE: save(tensors)}
