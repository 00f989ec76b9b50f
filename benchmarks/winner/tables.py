"""The benchmark's four tables, made from the public data that docs/figures.md names."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def ravdess_mfcc(data: Path, work: Path) -> pa.Table:
    columns = ["speaker", "label", "visual", "audio", "text"]
    return pq.read_table(data / "ravdess_table" / "features.parquet", columns=columns)


def ravdess_wav2vec2(data: Path, work: Path) -> pa.Table:
    """Needs the media extra."""
    from benchmarks.extraction.searches import ravdess_table

    return pq.read_table(ravdess_table(work, data))


def crema_d_pooled(data: Path, work: Path) -> pa.Table:
    folder = data / "crema_d_logmel"
    values = np.load(folder / "logmel.npz")["logmel"].astype(np.float32) / 25 - 4  # [clips, bands, frames]
    with (folder / "samples.csv").open() as file:
        samples = list(csv.DictReader(file))
    vectors = {
        "levels": np.hstack([values.mean(axis=2), values.max(axis=2)]),
        "changes": np.hstack([values.std(axis=2), np.diff(values).std(axis=2)]),
        "contour": values.mean(axis=1),
    }
    columns = {"speaker": [row["actor"] for row in samples], "label": [row["emotion"] for row in samples]}
    return pa.table(columns | {name: list(each) for name, each in vectors.items()})


def scene_15(data: Path, work: Path) -> pa.Table:
    return pq.read_table(data / "scene15" / "features.parquet")


TABLES = {each.__name__.replace("_", "-"): each for each in (ravdess_mfcc, ravdess_wav2vec2, crema_d_pooled, scene_15)}


def table_file(name: str, data: Path, work: Path) -> Path:
    if not (path := work / f"{name}.parquet").exists():
        pq.write_table(TABLES[name](data, work), path)
    return path
