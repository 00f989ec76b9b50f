"""When a search stops starting work."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Budget:
    """The first limit reached ends the search. None means no limit."""

    max_evaluations: int | None = None
    max_folds: int | None = None
    max_time: float | None = None  # seconds
    patience: int | None = None  # evaluations without an improvement

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if value is not None and not value > 0:
                raise ValueError(f"{limit.name} must be above 0, got {value!r}")
            if value is not None and limit.name != "max_time" and value % 1:
                raise ValueError(f"{limit.name} must be a whole number, got {value!r}")
