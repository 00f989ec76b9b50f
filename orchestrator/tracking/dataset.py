"""The feature table as an MLflow dataset: where it is and its shape, and none of its rows."""

import json
from pathlib import PurePosixPath

from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from flocktune.trainer.data.description import DatasetDescription


def dataset_input(described: DatasetDescription, label: str) -> DatasetInput:
    table, vector = described["table"], Array(DataType.float)
    modalities = described["modalities"]
    columns = [ColSpec(Array(vector) if each["sequence"] else vector, name) for name, each in modalities.items()]
    schema = {"mlflow_colspec": Schema([*columns, ColSpec(DataType.string, label)]).to_dict()}
    profile = {"num_rows": described["rows"], "classes": described["classes"], "synthetic": described["synthetic"]}
    dataset = Dataset(
        name=PurePosixPath(table).name,
        digest=described["fingerprint"],
        source_type="s3" if table.startswith("s3://") else "local",
        source=json.dumps({"uri": table}),
        schema=json.dumps(schema),
        profile=json.dumps(profile),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
