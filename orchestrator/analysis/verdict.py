"""The result of a search in a sentence or two."""

from flocktune.orchestrator.analysis.summary import best_of, evaluations_made
from flocktune.orchestrator.analysis.tables import counted
from flocktune.orchestrator.core.records import Comparison
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.state import SearchState


def verdict(folder: RunFolder, state: SearchState) -> str:
    """Plain text, which may hold the name of a user's metric."""
    from flocktune.orchestrator.analysis.older_formats import comparison_of  # `status` starts without NumPy

    return " ".join(verdict_sentences(state, comparison_of(folder, state)))


def verdict_sentences(state: SearchState, comparison: Comparison | None) -> tuple[str, str]:
    """The finding, and the figures behind it."""
    if comparison:
        return comparison_sentences(comparison)
    best, count = best_of(state), counted(len(evaluations_made(state)), "evaluation")
    failed = state.ending is not None and state.ending["state"] == "failed"
    standing = f"The search {'failed' if failed else 'has not finished'}"
    if best["score"] is None:
        return f"{standing}, and has no result{'' if failed else ' yet'}.", f"It has made {count}."
    folds = f"{best['folds']} of {state.folds} folds" if best["partial"] else counted(state.folds, "fold")
    result = f"evaluation {best['evaluation']}, with {score_name(state)} {best['score']:.4g} on {folds}"
    if state.finished:
        caveat = "That is the score it was chosen by, with no test part behind it, so it may flatter."
        return f"The winner among {count} is {result}.", caveat
    untested = "; it is tested when the search ends" if state.dataset else ""
    return f"{standing}.", f"The best of {count} so far is {result}{untested}."


def comparison_sentences(comparison: Comparison) -> tuple[str, str]:
    if not (score := comparison["metrics"].get("score")):
        return "The winner can't be compared with the untuned defaults.", "The defaults failed to train."
    if comparison["untuned_winner"]:
        accuracy = comparison["metrics"]["accuracy"]["winner"]
        finding = "The search found nothing better than the untuned defaults, so they are the winner."
        return finding, f"On the test part their score J is {score['winner']:.3f} and their accuracy {accuracy:.3f}."
    figures = (
        f"Its {'mean ' if comparison['seeds'] > 1 else ''}test score J is {score['winner']:.3f} "
        f"against {score['defaults']:.3f}, a difference of {score['difference']:+.3f}"
    )
    if score["low"] is None or score["high"] is None:
        finding = "Whether the winner beats the untuned defaults can't be told from this test part."
        return finding, f"{figures}; the interval is withheld because {comparison['withheld']}."
    if score["low"] > 0:
        finding = "The winner beats the untuned defaults on the test part."
    elif score["high"] < 0:
        finding = "The winner is worse than the untuned defaults on the test part."
    elif score["difference"] > 0:
        finding = "The winner's gain over the untuned defaults is within noise."
    else:
        finding = "The winner shows no gain over the untuned defaults: the difference is within noise."
    units = counted(comparison["speakers"], "speaker") if comparison["speakers"] else counted(comparison["rows"], "row")
    interval = f"95% interval {score['low']:+.3f} to {score['high']:+.3f}"
    return finding, f"{figures} ({interval}, over {units} and {counted(comparison['seeds'], 'seed')})."


def score_name(state: SearchState) -> str:
    return state.objective.get("symbol", state.objective["metric"])


def looks_warning(looks: int) -> list[str]:
    return [f"The test part has been looked at {looks} times, so these scores may flatter."] if looks > 1 else []
