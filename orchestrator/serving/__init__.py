"""Using the winner, and the names that the MLflow model, its signature and a table of predictions share."""

from typing import Final

CLASS: Final = "class"
OWN_CODE = "own_code"  # the folder, beside a logged model's weights, of a module of the user's


def probability_column(class_name: str) -> str:
    return f"probability.{class_name}"
