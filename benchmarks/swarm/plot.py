"""Quality against cost, a panel for each family."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.comparison.results import Results
from benchmarks.swarm.runs import BUDGETS, CHECKPOINTS, ENTRANTS

# Of the methods whose names start so, each panel shows the variant that ends best.
GROUPS = {
    "random": ("random search", "#999999"),
    "classic": ("classic", "#CC79A7"),
    "tpe": ("Optuna TPE with a pruner", "#009E73"),
    "gp": ("Optuna GPSampler", "#56B4E9"),
    "cma-es/": ("CMA-ES", "#E69F00"),
    "cma-es-1": ("CMA-ES, one fold a generation", "#D55E00"),
    "guided": ("guided", "#000000"),
}


def plot(results: Results, path: Path) -> None:
    folds = [each for each in CHECKPOINTS if each <= max(BUDGETS)]
    figure = Figure(figsize=(11, 9), layout="constrained")
    panels = figure.subplots(3, 3, sharex=True).ravel()
    for panel, family in zip(panels, results.families, strict=False):
        found = results.of_each(ENTRANTS, family, 8, max(BUDGETS))
        methods = {f"{name}/{rule}": each[:, : len(folds)] for name in found for rule, each in found[name].items()}
        for prefix, (label, colour) in GROUPS.items():
            variants = [losses for name, losses in methods.items() if name.startswith(prefix) and len(losses) > 1]
            if not variants:
                continue
            losses = min(variants, key=lambda each: each[:, -1].mean())
            mean, error = losses.mean(axis=0), losses.std(axis=0, ddof=1) / np.sqrt(len(losses))
            panel.plot(folds, np.exp(mean), color=colour, label=label, linewidth=2 if prefix == "guided" else 1.2)
            panel.fill_between(folds, np.exp(mean - error), np.exp(mean + error), color=colour, alpha=0.12, linewidth=0)
        panel.set(title=family, xscale="log", yscale="log", xlim=(20, folds[-1]), ylim=(1e-4, 0.2))
        panel.tick_params(axis="x", which="minor", labelbottom=False)
        panel.set_xticks([20, 50, 150, 500], ["20", "50", "150", "500"])
        panel.grid(alpha=0.25)
    for panel in panels[len(results.families) :]:
        panel.remove()
    figure.supxlabel("Folds trained (simulated, 8 workers)")
    figure.supylabel("Regret of the recommended point (geometric mean ± standard error)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
