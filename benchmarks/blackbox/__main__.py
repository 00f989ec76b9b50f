"""What `guided` needs for a peer's quality, as a share of what the peer had. Everything is simulated.

conditions  evaluations, for XGBoost's accuracy
bbob        evaluations, for precision on COCO's functions
front       evaluations, for the hypervolume of XGBoost's accuracy against its seconds
time        seconds, for XGBoost's accuracy

SMAC needs an environment of its own: see benchmarks/environments/__init__.py.
"""

from collections.abc import Sequence

from benchmarks.blackbox.runs import CMA_ES, NSGA_II, SUITES, TIME_BUDGET, TPE
from benchmarks.comparison.command import gather, make_parser
from benchmarks.comparison.ratios import Contest, ratios


def _bbob(title: str, peers: Sequence[str], target: float) -> list[Contest]:
    return [Contest(title, peers, [12 * size, 50 * size], target, families=[f"bbob-{size}"]) for size in (5, 10)]


TABLES = {
    "conditions": [
        [Contest("Evaluations on XGBoost with its conditions", [*TPE, "gp", "smac", "smac-refit-2"], [50, 200], 0.5)]
    ],
    "bbob": [
        _bbob("Evaluations on BBOB, against TPE and CMA-ES", [*TPE, *CMA_ES], 0.35),
        _bbob("Evaluations on BBOB, against GPSampler", ["gp"], 0.7),
    ],
    "front": [[Contest("Evaluations to the same hypervolume", [*NSGA_II, *TPE, "gp"], [50, 150], 0.5)]],
    "time": [
        [Contest(f"Seconds, {how} `max_time`; the budget is in median trainings", [*TPE], [TIME_BUDGET], None, ours)]
        for how, ours in [("with", "guided-max-time"), ("without", "guided")]
    ],
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("suite", choices=SUITES)
    options = parser.parse_args()
    [results] = gather(options, SUITES[options.suite])
    print("\n\n".join(ratios(results, *contests) for contests in TABLES[options.suite]))


if __name__ == "__main__":
    main()
