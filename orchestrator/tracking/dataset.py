"""The feature table as an MLflow dataset: where it is and its shape, and none of its rows."""

import json
from pathlib import PurePosixPath

from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from flocktune.orchestrator.core.history import Record


def dataset_input(described: Record, label: str) -> DatasetInput:
    table, vector = described["table"], Array(DataType.float)
    modalities = described["modalities"]
    columns = [ColSpec(Array(vector) if each["sequence"] else vector, name) for name, each in modalities.items()]
    schema = {"mlflow_colspec": Schema([*columns, ColSpec(DataType.string, label)]).to_dict()}
    profile = {"num_rows": described["rows"], **{key: described[key] for key in ("classes", "synthetic")}}
    dataset = Dataset(
        name=PurePosixPath(table).name,
        digest=described["fingerprint"],
        source_type="s3" if table.startswith("s3://") else "local",
        source=json.dumps({"uri": table}),
        schema=json.dumps(schema),
        profile=json.dumps(profile),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
