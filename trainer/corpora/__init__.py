"""Corpora in their native layouts, manifests, and features computed elsewhere."""

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.corpora.manifest import read_manifest, write_manifest
from flocktune.trainer.corpora.prepare import prepare_manifest

__all__ = ["Clip", "prepare_manifest", "read_manifest", "write_manifest"]
