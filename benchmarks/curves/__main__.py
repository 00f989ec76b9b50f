"""The epochs that `guided` needs for a peer's quality, as a share of that peer's. No model is trained.

DEHB and MOBSTER need environments of their own: see benchmarks/environments/__init__.py.
"""

from benchmarks.comparison.command import gather, make_parser
from benchmarks.comparison.ratios import Contest, ratios
from benchmarks.curves.runs import BUDGETS, PEERS, SUITE

CONTESTS = [
    Contest("Epochs to the best score seen at any step", [*PEERS], BUDGETS, 0.5, "guided", "seen"),
    Contest("Epochs to the best last score of a finished job", [*PEERS], BUDGETS, 0.5, "guided", "finished"),
    Contest("The same without `max_steps`", [*PEERS], BUDGETS, None, "guided-no-stopping", "finished"),
]


def main() -> None:
    [results] = gather(make_parser(__doc__).parse_args(), SUITE)
    print("\n\n".join(ratios(results, contest) for contest in CONTESTS))


if __name__ == "__main__":
    main()
