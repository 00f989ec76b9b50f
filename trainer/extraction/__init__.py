"""From a manifest's files to a feature table. The media libraries load only when a file is decoded."""

from flocktune.trainer.data.recipe import Recipe, read_recipe
from flocktune.trainer.extraction.presets import PRESETS, build_recipe
from flocktune.trainer.extraction.replay import ClipFeatures, Replay, clip_from_files

__all__ = ["PRESETS", "ClipFeatures", "Recipe", "Replay", "build_recipe", "clip_from_files", "read_recipe"]
