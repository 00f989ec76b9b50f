"""Tells from a manifest what a search could not split, before any time goes into extraction."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from flocktune.trainer.corpora.clip import Clip
from flocktune.trainer.data.columns import shorten
from flocktune.trainer.data.splits import fewest_to_split
from flocktune.trainer.settings import DEFAULT_FOLDS

FEWEST_CLIPS = fewest_to_split(2)  # no number of folds needs fewer
_USUAL = fewest_to_split(DEFAULT_FOLDS)


def unsplittable_classes(clips: Sequence[Clip]) -> set[str]:
    """Those that no search could split. None if the clips are too few for a search anyway, like a set to score on."""
    counts = Counter(clip.label for clip in clips)
    rare = {label for label, count in counts.items() if count < FEWEST_CLIPS}
    rest = [clip for clip in clips if clip.label not in rare]
    searchable = sum(count >= _USUAL for count in counts.values()) > 1 and not 0 < _speakers(rest) < _USUAL
    return rare if searchable else set()


def splitting_notes(clips: Sequence[Clip]) -> list[str]:
    """What would make a search with the default folds refuse these clips, and the way out."""
    by_class: dict[str, list[Clip]] = defaultdict(list)
    for clip in clips:
        by_class[clip.label].append(clip)
    notes = ["A search needs two classes, and there is only one."] if len(by_class) == 1 else []
    if 0 < (speakers := _speakers(clips)) < _USUAL:
        notes.append(f"Too few speakers to split: {speakers}. {_remedy(speakers, 'set data.group to null')}")
    if rare := sorted((len(members), label) for label, members in by_class.items() if len(members) < _USUAL):
        named = f"{shorten([label for _, label in rare])}, down to {rare[0][0]}"
        notes.append(f"Too few clips to split: {named}. {_remedy(rare[0][0], 'drop or merge such classes')}")
    if speakers > 1 and (lone := sorted(label for label, members in by_class.items() if _speakers(members) == 1)):
        notes.append(
            f"Only one speaker has {shorten(lone)}, so a search can't keep speakers apart; drop or merge such classes."
        )
    return notes


def _speakers(clips: Sequence[Clip]) -> int:
    return len({clip.speaker for clip in clips} - {None})


def _remedy(count: int, otherwise: str) -> str:
    folds = max((folds for folds in range(2, DEFAULT_FOLDS) if fewest_to_split(folds) <= count), default=None)
    fewer = f"set search.folds to {folds}, or " if folds else ""
    return f"A search with {DEFAULT_FOLDS} folds needs {_USUAL}; {fewer}{otherwise}."
