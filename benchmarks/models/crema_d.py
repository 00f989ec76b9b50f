"""Cross-validates a model on CREMA-D's log-mel spectrograms, with no actor on both sides of any split.

    python -m benchmarks.models.crema_d FOLDER name=spectrogram-cnn --folds 0 1 2 3 4 test

FOLDER holds logmel.npz (uint8 [clips, bands, frames], value = logmel / 25 - 4) and samples.csv (actor, emotion).
"""

import argparse
import csv
import dataclasses
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.data.dataset import prepare_dataset
from flocktune.trainer.jobs import Failed, Trained, TrainingJob
from flocktune.trainer.settings import FIXED_EPOCH_DEFAULTS, DataSettings, ModelSettings, TrainingSettings, model_preset

FOLDS = 5


def write_table(folder: Path, out: Path) -> None:
    values = np.load(folder / "logmel.npz")["logmel"].transpose(0, 2, 1).astype(np.float32) / 25 - 4
    with (folder / "samples.csv").open() as file:
        samples = list(csv.DictReader(file))
    audio = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        audio = pa.ListArray.from_arrays(pa.array(np.arange(0, len(audio) + 1, size, dtype=np.int32)), audio)
    columns = {"speaker": [row["actor"] for row in samples], "label": [row["emotion"] for row in samples]}
    pq.write_table(pa.table(columns | {"audio": audio}), out)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def settings_from(assignments: list[str]) -> tuple[ModelSettings, TrainingSettings]:
    given = {name: _value(value) for name, value in (each.split("=") for each in assignments)}
    preset = model_preset(given.get("name", ModelSettings.name))
    if given.get("patience", preset["training"].get("patience")) is None:  # as in a config
        preset["training"] = FIXED_EPOCH_DEFAULTS | preset["training"]
    model_fields = {field.name for field in dataclasses.fields(ModelSettings)}
    for name, value in given.items():
        preset["model" if name in model_fields else "training"][name] = value
    return ModelSettings(**preset["model"]), TrainingSettings(**preset["training"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*", help="model and training settings, as name=value")
    parser.add_argument("--folds", nargs="+", default=list(range(FOLDS)), help="fold numbers, or test")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_table(options.folder, table := Path(scratch, "table.parquet"))
        trainer = CohortTrainer(prepare_dataset(DataSettings(table), FOLDS, seed=0))
    accuracies = []
    for fold in options.folds:
        started = time.process_time()
        trainer.add(TrainingJob(str(fold), *settings_from(options.settings), None if fold == "test" else int(fold), 0))
        while trainer.held:
            for event in trainer.advance():
                if isinstance(event, Failed):
                    raise SystemExit(event.error)
                if isinstance(event, Trained):
                    row = event.metrics | {"cpu_seconds": time.process_time() - started}
                    row = {name: round(value, 4) for name, value in row.items()}
                    print(json.dumps({"fold": fold, **row, "curve": np.round(event.curve, 3).tolist()}), flush=True)
                    accuracies += [] if fold == "test" else [event.metrics["accuracy"]]
    if len(accuracies) > 1:
        print(json.dumps({"mean_accuracy": np.mean(accuracies), "deviation": np.std(accuracies, ddof=1)}))


if __name__ == "__main__":
    main()
