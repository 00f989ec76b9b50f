"""From one or several corpora to one manifest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from flocktune.trainer.corpora.clip import FILE_FIELDS, Clip
from flocktune.trainer.corpora.labels import LABEL_MAPS, emotion_name, map_label
from flocktune.trainer.corpora.manifest import SUFFIXES, is_our_manifest, write_manifest
from flocktune.trainer.corpora.pose_files import attach_poses
from flocktune.trainer.corpora.readers import READERS, corpus_name
from flocktune.trainer.corpora.readers.base import VOTES, Dropped, ReadOptions
from flocktune.trainer.corpora.splitting import FEWEST_CLIPS, splitting_notes, unsplittable_classes
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.output import check_output


@dataclass
class PreparedCorpus:
    """What was kept of one corpus, and what was dropped."""

    corpus: str
    root: Path
    clips: list[Clip] = field(default_factory=list)
    dropped: Counter[Dropped] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # on the whole manifest, so only the last reading has any

    def describe(self) -> str:
        speakers = len({clip.speaker for clip in self.clips} - {None})
        having = {name: sum(bool(getattr(clip, name)) for clip in self.clips) for name in (*FILE_FIELDS, "text")}
        lines = [
            f"{self.corpus}: kept {len(self.clips)} clips, dropped {self.dropped.total()}; speakers: {speakers}",
            f"  kept: {_listed(Counter(clip.label for clip in self.clips))}",
            f"  with: {_listed(having)}",
        ]
        for reason in sorted({drop.reason for drop in self.dropped}):
            by_class = {drop.label or "no class": n for drop, n in self.dropped.items() if drop.reason == reason}
            lines.append(f"  dropped, {reason}: {_listed(by_class)}")
        return "\n".join([*lines, *self.notes])


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()) if count) or "none"


def prepare_manifest(
    sources: Sequence[tuple[str, str | Path]],
    out: str | Path,
    *,
    labels: str = "own",
    votes: str = "acted",
    pose: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    keep_rare: bool = False,
) -> list[PreparedCorpus]:
    """Writes the manifest of each (corpus, root) in `sources`, merged. Raises DataError for bad input.

    A class that is too rare for any search is dropped, unless `keep_rare`.
    """
    out = Path(out).expanduser()
    readings = [PreparedCorpus(corpus_name(name), Path(root).expanduser().absolute()) for name, root in sources]
    _check_request(readings, out, labels, votes, columns)
    for reading in readings:
        _read(reading, ReadOptions(votes, columns), labels)
        if pose:
            reading.clips = attach_poses(reading.clips, Path(pose).expanduser().absolute())
    clips = readings[0].clips if len(readings) == 1 else _merge(readings)
    if pose and not any(clip.pose for clip in clips):
        raise DataError(f"{pose}: has no file named after a clip, such as {clips[0].id}_{0:012d}_keypoints.json")
    if not keep_rare:
        clips = _without_classes(readings, unsplittable_classes(clips))
    readings[-1].notes = splitting_notes(clips)
    write_manifest(clips, out)
    return readings


def _without_classes(readings: list[PreparedCorpus], rare: set[str]) -> list[Clip]:
    reason = f"under {FEWEST_CLIPS} clips can't be split for a search (--keep-rare keeps them)"
    for reading in readings:
        reading.dropped.update(Dropped(clip.label, reason) for clip in reading.clips if clip.label in rare)
        reading.clips = [clip for clip in reading.clips if clip.label not in rare]
    return [clip for reading in readings for clip in reading.clips]


def _check_request(
    readings: list[PreparedCorpus], out: Path, labels: str, votes: str, columns: Mapping[str, str] | None
) -> None:
    corpora = {reading.corpus for reading in readings}
    if not corpora:
        raise DataError("name at least one corpus and its folder")
    for option, value, allowed in (("labels", labels, LABEL_MAPS), ("votes", votes, VOTES)):
        if value not in allowed:
            raise DataError(f"{option} is {value!r}; it must be one of {', '.join(allowed)}")
    if votes != "acted" and "crema-d" not in corpora:
        raise DataError("--votes is for crema-d only")
    if columns and "manifest" not in corpora:
        raise DataError("--column is for a manifest of your own only")
    roots = [reading.root for reading in readings]
    check_output(out, SUFFIXES, roots)
    for reading in readings:
        if reading.corpus != "manifest" and not reading.root.is_dir():
            raise DataError(f"{reading.root}: no such folder; if {reading.corpus} is an archive, unpack it first")
    in_a_corpus = any(out.resolve().is_relative_to(root.resolve()) for root in roots)
    if in_a_corpus and out.exists() and not is_our_manifest(out):
        raise DataError(f"{out}: is one of the corpus's own files; write the manifest elsewhere")


def _read(reading: PreparedCorpus, options: ReadOptions, label_map: str) -> None:
    reader = READERS[reading.corpus]
    seen: set[str] = set()
    try:
        for item in reader.read(reading.root, options):
            if isinstance(item, Dropped):
                reading.dropped[item] += 1
            elif (label := map_label(item.label, label_map)) is None:
                reading.dropped[Dropped(item.label, f"not in the label map {label_map}")] += 1
            elif item.id in seen:
                reading.dropped[Dropped(label, "a second copy")] += 1
            else:
                seen.add(item.id)
                corpus = {} if reading.corpus == "manifest" else {"corpus": reading.corpus}
                reading.clips.append(replace(item, label=label, extra=item.extra | corpus))
    except OSError as error:
        raise DataError(f"{error.filename or reading.root}: can't be read: {error.strerror or error}") from error
    if not reading.clips:
        found = f"\n{reading.describe()}" if reading.dropped else ""
        raise DataError(f"{reading.root}: no clip of {reading.corpus} to keep. Expected {reader.LAYOUT}{found}")


def _merge(readings: list[PreparedCorpus]) -> list[Clip]:
    """Ids and speakers get their corpus as a prefix. Two copies of one corpus share it, and so their speakers."""
    merged: dict[str, Clip] = {}
    stems = Counter(reading.root.stem for reading in readings if reading.corpus == "manifest")
    for position, reading in enumerate(readings, 1):
        own_name = reading.root.stem + (f"-{position}" if stems[reading.root.stem] > 1 else "")
        clips, reading.clips = reading.clips, []
        for clip in clips:
            corpus = clip.extra.get("corpus") or own_name
            clip_id, speaker = (
                f"{corpus}/{name.removeprefix(f'{corpus}/')}" for name in (clip.id, clip.speaker or "unknown")
            )
            if clip_id in merged:
                reading.dropped[Dropped(clip.label, "a second copy")] += 1
                continue
            # Were your `anger` kept beside a corpus's `angry`, a model would learn to tell the corpora apart.
            label, extra = emotion_name(clip.label), clip.extra | {"corpus": corpus}
            merged[clip_id] = replace(clip, id=clip_id, speaker=speaker, label=label, extra=extra)
            reading.clips.append(merged[clip_id])
    return list(merged.values())
