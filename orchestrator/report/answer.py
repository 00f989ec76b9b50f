"""The top of the page: the winner against the untuned defaults and a logistic regression."""

from collections.abc import Mapping

from flocktune.orchestrator.analysis.stored_tests import StoredTests
from flocktune.orchestrator.analysis.tables import Table, counted, figure, shown
from flocktune.orchestrator.analysis.verdict import looks_warning, non_finite_warning, setting_name
from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.core.records import Comparison, Ensemble, Gain
from flocktune.orchestrator.report.axes import DrawnScores
from flocktune.orchestrator.report.blocks import Block, Chart, Row
from flocktune.orchestrator.report.drawing import BLUE, GREY, as_svg, named_rows

_NAMES = {"score": "J", "accuracy": "accuracy", "macro_f1": "macro F1"}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # so that the line at 0 strikes no figure out


def answer_blocks(scores: DrawnScores, tests: StoredTests | None, comparison: Comparison | None) -> list[Block]:
    chosen = _parameters(scores)
    if not (tests and comparison and (rivals := _rivals(comparison))):
        return [Row([chosen])]
    blocks: list[Block] = [_test_scores(tests, comparison, rivals)]
    if certain := {name: gains for name, gains in rivals.items() if gains["score"]["low"] is not None}:
        blocks.append(_intervals(comparison, certain))
    blocks.append(chosen)
    if ensemble := tests.state.ensemble:
        blocks.append(_members(tests, ensemble["ensemble"]))
    elif comparison["metrics"] and not comparison["withheld"]:
        blocks.append(_seeds(tests))
    return [Row(blocks[start : start + 2]) for start in range(0, len(blocks), 2)]


def _rivals(comparison: Comparison) -> dict[str, Mapping[str, Gain]]:
    baseline = comparison["baseline"]
    rivals: dict[str, Mapping[str, Gain]] = {"defaults": comparison["metrics"]}
    return {
        name: gains for name, gains in (rivals | {"logistic": baseline["metrics"] if baseline else {}}).items() if gains
    }


def _test_scores(tests: StoredTests, comparison: Comparison, rivals: dict[str, Mapping[str, Gain]]) -> Table:
    state, first, baseline = tests.state, next(iter(rivals.values())), comparison["baseline"]
    cells = [
        _row(
            f"Test {name}",
            first[key]["winner"],
            [gains[key]["winner"] - gains[key]["difference"] for gains in rivals.values()],
        )
        for key, name in _NAMES.items()
    ]
    winner = state.ensemble["ensemble"]["score"] if state.ensemble else state.confirmed_score(state.winner)
    others = {
        "defaults": state.confirmed_score(tests.sides["defaults"]),
        "logistic": baseline and baseline["cross_validated"],
    }
    cells.append(_row("Cross-validated J", winner, [others[name] for name in rivals]))
    weight, means = tests.accuracy_weight, f", as means over {comparison['seeds']} seeds"
    notes = [
        f"J is {weight:g} × accuracy + {1 - weight:g} × macro F1. Test scores are on {comparison['rows']:,} rows"
        f"{means if comparison.get('means_over_seeds') else ''}. Cross-validation chose the winner, so it flatters."
    ]
    if baseline:
        notes.append(
            f"Logistic is a logistic regression on all other rows, with a tuned penalty of {baseline['alpha']:.3g}."
        )
    if failed := comparison["failed_seeds"]:
        notes.append(f"With {counted(failed, 'further seed')} a training failed; the intervals leave those out.")
    notes += non_finite_warning(state.tests[state.served]["metrics"]) + looks_warning(state.test_looks)
    return Table(
        "Scores", ["", "Winner", *(each for name in rivals for each in (name.capitalize(), "Gain"))], cells, notes
    )


def _row(title: str, winner: float | None, others: list[float | None]) -> list[str]:
    gains = ("" if winner is None or other is None else f"{winner - other:+.3f}" for other in others)
    return [title, figure(winner), *(cell for pair in zip(map(figure, others), gains, strict=True) for cell in pair)]


def _intervals(comparison: Comparison, rivals: dict[str, Mapping[str, Gain]]) -> Chart:
    gains = {f"{name} over {rival}": each[key] for rival, each in rivals.items() for key, name in _NAMES.items()}
    axes, bounds = (
        named_rows(list(gains), row_height=0.3),
        [(each["low"] or 0, each["high"] or 0) for each in gains.values()],
    )
    axes.axvline(0, color=GREY, linewidth=1)
    for row, (each, (low, high)) in enumerate(zip(gains.values(), bounds, strict=True)):
        axes.plot([low, high], [row, row], color=BLUE, linewidth=2)
        axes.plot(each["difference"], row, "o", color=BLUE)
        for end, side, away in ((low, "right", -5), (high, "left", 5)):
            place = {"xytext": (away, 0), "textcoords": "offset points", "ha": side, "va": "center"}
            axes.annotate(f"{end:+.3f}", (end, row), fontsize=8.5, bbox=_BACKING, **place)  # type: ignore[arg-type]
    ends = [0, *(end for ends in bounds for end in ends)]
    margin = 0.3 * (max(ends) - min(ends)) or 0.01
    axes.set(xlim=(min(ends) - margin, max(ends) + margin), xlabel="The winner's gain")
    covers = "which speakers were tested" if comparison["speakers"] else "which rows were tested, taken as independent"
    seeds = (
        ", and the luck of training." if comparison["seeds"] > 1 else ". With one seed, they omit the luck of training."
    )
    return Chart("Differences, with paired 95% intervals", as_svg(axes), f"They allow for {covers}{seeds}")


def _members(tests: StoredTests, ensemble: Ensemble) -> Table:
    state = tests.state
    members = [
        (
            setting_name(each["evaluation"]),
            len(each["folds"]),
            each["weight"],
            state.confirmed_score(each["evaluation"]),
        )
        for each in ensemble["settings"]
    ]
    if ensemble["linear_weight"] and state.baseline:
        members.append(("the logistic regression", 1, ensemble["linear_weight"], state.baseline["score"]))
    cells = [[name.capitalize(), str(count), f"{weight:.0%}", figure(score)] for name, count, weight, score in members]
    notes = ["The winner averages these models' probabilities. Out-of-fold predictions set the weights."]
    return Table("The winner's members", ["", "Models", "Weight", "Cross-validated J"], cells, notes)


def _seeds(tests: StoredTests) -> Table:
    sides = [tests.state.tests_of(each) for each in tests.sides.values()]
    cells = [
        [
            f"Seed {repeat + 1}{'' if repeat else ' (the saved model)'}",
            *(figure(side[repeat].get("score") if repeat in side else None) or "failed" for side in sides),
        ]
        for repeat in sorted(sides[0])
    ]
    return Table("Test J by seed", ["", "Winner", "Defaults"], cells, ["No seed is picked by its test score."])


def _parameters(scores: DrawnScores) -> Table:
    best, defaults = scores.best, scores.state.defaults
    columns = {scores.best_name.capitalize(): best.params} | ({"Defaults": defaults["params"]} if defaults else {})
    values = [flatten(params) for params in columns.values()]
    cells = [[name, *(shown(each[name]) if name in each else "" for each in values)] for name in values[0] | values[-1]]
    return Table(f"Parameters of evaluation {best.number}", ["", *columns], cells)
