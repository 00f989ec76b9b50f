"""The top of the page: the winner against the untuned defaults."""

from flocktune.orchestrator.analysis.stored_tests import StoredTests
from flocktune.orchestrator.analysis.tables import Table, counted, figure, shown
from flocktune.orchestrator.analysis.verdict import looks_warning
from flocktune.orchestrator.config.keys import flatten
from flocktune.orchestrator.core.records import Comparison
from flocktune.orchestrator.report.axes import DrawnScores
from flocktune.orchestrator.report.blocks import Block, Chart, Row
from flocktune.orchestrator.report.drawing import BLUE, GREY, as_svg, named_rows

_NAMES = {"score": "J", "accuracy": "accuracy", "macro_f1": "macro F1"}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # so that the line at 0 strikes no figure out


def answer_blocks(scores: DrawnScores, tests: StoredTests | None, comparison: Comparison | None) -> list[Block]:
    chosen = _parameters(scores)
    if not (tests and comparison and comparison["metrics"]):
        return [Row([chosen])]
    table = _test_scores(tests, comparison)
    if comparison["withheld"]:
        return [Row([table, chosen])]
    return [Row([table, _intervals(comparison)]), Row([chosen, _seeds(tests)])]


def _test_scores(tests: StoredTests, comparison: Comparison) -> Table:
    metrics = {name: comparison["metrics"][key] for key, name in _NAMES.items()}
    cells = [[f"Test {name}", *_pair(each["winner"], each["defaults"])] for name, each in metrics.items()]
    winner, defaults = map(tests.state.confirmed_score, tests.sides.values())
    if winner is not None and defaults is not None:
        cells.append(["Cross-validated J", *_pair(winner, defaults)])
    weight, seeds = tests.accuracy_weight, comparison["seeds"]
    notes = [
        f"J is {weight:g} × accuracy + {1 - weight:g} × macro F1. Test scores are on {comparison['rows']:,} rows"
        f"{f', as means over {seeds} seeds' if seeds > 1 else ''}. Cross-validation chose the winner, so it flatters."
    ]
    if failed := comparison["failed_seeds"]:
        notes.append(f"With {counted(failed, 'further seed')} a training failed; the means leave those out.")
    notes += looks_warning(tests.state.test_looks)
    return Table("Scores", ["", "Winner", "Defaults", "Difference"], cells, notes)


def _pair(winner: float, defaults: float) -> list[str]:
    return [figure(winner), figure(defaults), f"{winner - defaults:+.3f}"]


def _intervals(comparison: Comparison) -> Chart:
    axes, metrics = named_rows(list(_NAMES.values())), [comparison["metrics"][key] for key in _NAMES]
    axes.axvline(0, color=GREY, linewidth=1)
    bounds = [(each["low"] or 0, each["high"] or 0) for each in metrics]
    for row, (each, (low, high)) in enumerate(zip(metrics, bounds, strict=True)):
        axes.plot([low, high], [row, row], color=BLUE, linewidth=2)
        axes.plot(each["difference"], row, "o", color=BLUE)
        for end, side, away in ((low, "right", -5), (high, "left", 5)):
            place = {"xytext": (away, 0), "textcoords": "offset points", "ha": side, "va": "center"}
            axes.annotate(f"{end:+.3f}", (end, row), fontsize=8.5, bbox=_BACKING, **place)  # type: ignore[arg-type]
    reach = 1.4 * max(abs(end) for ends in bounds for end in ends) or 0.01
    axes.set(xlim=(-reach, reach), xlabel="← defaults better | winner better →")
    covers = "which speakers were tested" if comparison["speakers"] else "which rows were tested, taken as independent"
    seeds = (
        ", and the luck of training." if comparison["seeds"] > 1 else ". With one seed, they omit the luck of training."
    )
    return Chart("Differences, with paired 95% intervals", as_svg(axes), f"They allow for {covers}{seeds}")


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
    cells = [[name, *(shown(each[name]) if name in each else "" for each in values)] for name in values[0]]
    return Table(f"Parameters of evaluation {best.number}", ["", *columns], cells)
