"""From a model's name to its network or module."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from torch import nn

from flocktune.trainer.data.table import ModalityShape
from flocktune.trainer.files.locations import local_path
from flocktune.trainer.models.audio_encoder import WithAudioEncoder
from flocktune.trainer.models.network import Network
from flocktune.trainer.models.unstacked import Unstacked
from flocktune.trainer.settings import ModelSettings, is_own_model


def is_stacked(settings: ModelSettings) -> bool:
    """Whether it trains on the tape, several members at a time. If not, it is an ordinary module and trains alone."""
    return issubclass(model_class(settings.name), Network) and not settings.encodes_audio


def build_network(settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> Network:
    """For a model that `is_stacked`."""
    network = model_class(settings.name)(settings, shapes, classes)
    assert isinstance(network, Network)
    return network


def build_module(settings: ModelSettings, shapes: Sequence[ModalityShape], classes: int) -> nn.Module:
    """Any model as an ordinary module, its first weights drawn from torch's random stream."""

    def build(given: Sequence[ModalityShape]) -> nn.Module:
        model = model_class(settings.name)(settings, given, classes)
        return Unstacked(model, settings) if isinstance(model, Network) else model

    return WithAudioEncoder(settings, shapes, build) if settings.encodes_audio else build(shapes)


@cache
def model_class(name: str) -> type[Network] | type[nn.Module]:
    """Raises ValueError if a user's own can't be imported, or is no module."""
    if not is_own_model(name):
        module = importlib.import_module(f"flocktune.trainer.models.{name.replace('-', '_')}")
        built_in: type[Network] | type[nn.Module] = module.Model
        return built_in
    source, _, attribute = name.rpartition(":")
    try:
        module = _import_file(local_path(source)) if source.endswith(".py") else importlib.import_module(source)
        own = getattr(module, attribute)
    except Exception as error:
        raise ValueError(f"model {name} can't be imported: {type(error).__name__}: {error}") from error
    if not (isinstance(own, type) and issubclass(own, nn.Module)):
        raise ValueError(f"model {name} is not a subclass of torch.nn.Module")
    return own


def _import_file(path: Path) -> ModuleType:
    """Under a name of its own, since many projects have a model.py. It may import the files beside it."""
    path = path.resolve(strict=True)
    name = f"flocktune_model_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
