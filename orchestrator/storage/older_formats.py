"""Reads what earlier releases stored. Everything else in the orchestrator knows only today's formats."""

from flocktune.orchestrator.core.records import Json, Objective, PreparedRecord, StoredConfig
from flocktune.trainer.data.description import DatasetDescription, SplitRules


def upgraded(record: PreparedRecord, config: StoredConfig) -> PreparedRecord:
    """With the keys that were added since it was written."""
    objective: Objective = {"metric": "score", "mode": "max", "symbol": "J"}
    if own := config["objective"]:
        objective = {"metric": own["metric"], "mode": own["mode"]}
    record.setdefault("objective", objective)
    record.setdefault("keeps_model", not own)
    record.setdefault("majority_baseline", {})
    record.setdefault("from_preset", [])
    if (dataset := record["dataset"]) and (data := config["data"]) and "reading" not in dataset:
        dataset["reading"] = _first_split_rules(dataset, data)
    return record


def _first_split_rules(dataset: DatasetDescription, data: Json) -> SplitRules:
    """0.2 looked for groups only under "speaker", and for a given split only where the config named one."""
    group = None if dataset["parts"]["train"]["groups"] is None else data["group"]
    return {"version": 1, "group": "speaker" if group == "auto" else group, "split": data.get("split"), "compared": []}
