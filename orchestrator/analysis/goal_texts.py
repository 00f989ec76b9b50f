"""The front as a table, and the objectives and constraints in sentences."""

from collections.abc import Mapping, Sequence

from flocktune.orchestrator.analysis.front import GoalSummary, Member, Standing
from flocktune.orchestrator.analysis.tables import Table, counted, shown, spaced
from flocktune.orchestrator.config.goal_settings import goals_section
from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.core.goals import Bounds, Goals
from flocktune.orchestrator.core.records import Metrics

_SIDES = {"min": "at least", "max": "at most"}


def amount(value: float, digits: int = 4) -> str:
    """A count keeps all its digits."""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def front_table(
    front: Sequence[Member], goals: GoalSummary, winner: int | None, most_rows: int, most_parameters: int
) -> Table:
    """`front` isn't empty. A long one is thinned evenly."""
    numbers = {winner, *(each["evaluation"] for each in spaced(front, most_rows))}
    rows = [(each, flatten(each["params"])) for each in front if each["evaluation"] in numbers]
    every = dict.fromkeys(name for _, params in rows for name in params)
    varied = [name for name in every if any(params.get(name) != rows[0][1].get(name) for _, params in rows)]
    metrics, parameters = list(goals["metrics"] | goals["constraints"]), varied[:most_parameters]
    cells = [
        [
            f"{each['evaluation']}{' (winner)' * (each['evaluation'] == winner)}",
            *(amount(each["metrics"][name]) for name in metrics),
            *(shown(params[name]) if name in params else "" for name in parameters),
        ]
        for each, params in rows
    ]
    notes = ["These are the search's means, and no evaluation beats one of them on every objective."]
    if winner is not None and len(front) > 1:
        notes.append("To make another one the winner, resume with a constraint that rules out those above it.")
    if len(rows) < len(front) or len(parameters) < len(varied):
        notes.append("flocktune status --json gives the whole front, with every parameter.")
    heads = [f"{name} ({goals['metrics'][name]})" if name in goals["metrics"] else name for name in metrics]
    return Table(f"The front: {counted(len(front), 'evaluation')}", ["Evaluation", *heads, *parameters], cells, notes)


def goal_sentences(goals: GoalSummary, is_finished: bool) -> list[str]:
    """Of the winner, or of the best so far, and of those that a constraint keeps from winning."""
    sentences, constraints = [], goals["constraints"]
    if (best := goals["best"]) and (further := list(best)[1:]):
        whose = "The winner" if is_finished else "The best so far"
        sentences.append(f"{whose} has {', '.join(f'{name} {amount(best[name])}' for name in further)}.")
    if constraints and (count := goals["feasible_evaluations"]):
        verb = "keeps" if count == 1 else "keep"
        sentences.append(f"Of the evaluations, {count:,} {verb} {_constraints(constraints)}.")
    if miss := goals["nearest_miss"]:
        sentences.append(f"No evaluation keeps {_constraints(constraints)}. {_nearest(miss, constraints)}")
    if refuted := goals["refuted"]:
        numbers = f"Evaluation{'s' * (len(refuted) > 1)} {', '.join(map(str, refuted))}"
        sentences.append(f"{numbers} kept the constraints in the search, but not with fresh seeds.")
    if (defaults := goals["defaults"]) and (breach := _breach(defaults, constraints)):
        sentences.append(f"The defaults can't win, with {breach}.")
    return sentences


def no_winner_message(standing: Standing) -> str:
    constraints, key = standing.goals.constraints, f"{goals_section(standing.state.config)}.constraints"
    larger = "a larger budget, as with --set search.max_evaluations=N"
    if left := len(standing.contenders):
        return (
            f"there is no winner: {counted(len(standing.state.refuted), 'finalist')} broke a constraint when run "
            f"again with fresh seeds. Resume to try the next of the {left:,} that are left, or loosen {key}"
        )
    if not (miss := standing.nearest_miss):
        return f"there is no winner: no evaluation has been trained in full on all its folds. Resume with {larger}"
    state = standing.state
    raced = [each for each in state.history.evaluations if state.progress_of(each) == "partial" and each.scores]
    if hopeful := sum(map(state.keeps_constraints, raced)):
        return (
            f"there is no winner: of the evaluations with all their folds, none keeps {_constraints(constraints)}. "
            f"Of those that lack folds, {hopeful:,} may. Resume with {larger}"
        )
    return (
        f"there is no winner: no evaluation keeps {_constraints(constraints)}. "
        f"{_nearest(standing.member(miss), constraints)} Every result is kept: resume with {larger}, a wider space, "
        f"or looser bounds in {key}"
    )


def _constraints(constraints: Mapping[str, Bounds]) -> str:
    bounded = (
        f"{name} {' and '.join(f'{_SIDES[side]} {amount(bounds[side], 6)}' for side in _SIDES if side in bounds)}"
        for name, bounds in constraints.items()
    )
    return f"the constraint{'s' * (len(constraints) > 1)} ({', '.join(bounded)})"


def _nearest(miss: Member, constraints: Mapping[str, Bounds]) -> str:
    return f"The nearest miss is evaluation {miss['evaluation']}, with {_breach(miss['metrics'], constraints)}."


def _breach(means: Metrics, constraints: Mapping[str, Bounds]) -> str:
    return " and ".join(f"{name} {amount(means[name], 6)}" for name in Goals({}, constraints).broken(means))
