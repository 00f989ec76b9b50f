"""Reads what earlier releases stored. What takes the table's rows or torch is in analysis/older_formats.py."""

from typing import TYPE_CHECKING

from flocktune.orchestrator.core.records import Comparison, Json, Objective, PreparedRecord, StoredConfig
from flocktune.trainer.data.description import DatasetDescription, SplitRules
from flocktune.trainer.errors import DataError
from flocktune.trainer.files.locations import Location
from flocktune.trainer.files.node_cache import file_fingerprint

if TYPE_CHECKING:
    from flocktune.trainer.data.recipe import Recipe
    from flocktune.trainer.user_code.resolver import Resolver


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


def upgraded_config(config: StoredConfig) -> StoredConfig:
    """A search that began before there were ensembles ends in a single model."""
    config["search"].setdefault("ensemble", 1)
    return config


def upgraded_comparison(comparison: Comparison) -> Comparison:
    if "baseline" in comparison.keys():  # noqa: SIM118
        return comparison
    return {**comparison, "baseline": None, "means_over_seeds": comparison["seeds"] > 1}


def recipe_of(dataset: DatasetDescription, run_dir: Location, table: Location, resolver: Resolver) -> Recipe | None:
    """From the journal, or for the first release, which didn't record it, from the search's table."""
    from flocktune.trainer.data.recipe import Recipe, read_recipe  # `status` starts without pyarrow

    if "recipe" in dataset:
        return None if dataset["recipe"] is None else Recipe.from_json(dataset["recipe"], run_dir)
    try:
        if file_fingerprint(path := resolver.path(table)) != dataset["fingerprint"]:
            raise DataError(f"{table} has changed since the search")
    except DataError as error:
        raise DataError(f"only this search's table records how its features were extracted, and {error}") from None
    return read_recipe(path)


def _first_split_rules(dataset: DatasetDescription, data: Json) -> SplitRules:
    """0.2 looked for groups only under "speaker", and for a given split only where the config named one."""
    group = None if dataset["parts"]["train"]["groups"] is None else data["group"]
    return {"version": 1, "group": "speaker" if group == "auto" else group, "split": data.get("split"), "compared": []}
