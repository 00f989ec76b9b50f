"""Quality against cost, a panel for each family."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.swarm.runs import CHECKPOINTS
from flocktune.search_spaces.parameters import Array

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


def plot(by_family: Mapping[str, Mapping[str, Array]], path: Path) -> None:
    figure = Figure(figsize=(11, 9), layout="constrained")
    panels = figure.subplots(3, 3, sharex=True).ravel()
    for panel, (family, methods) in zip(panels, by_family.items(), strict=False):
        for prefix, (label, colour) in GROUPS.items():
            variants = [losses for name, losses in methods.items() if name.startswith(prefix)]
            losses = min(variants, key=lambda each: (-each.shape[1], each[:, -1].mean()))
            folds, mean = CHECKPOINTS[: losses.shape[1]], losses.mean(axis=0)
            error = losses.std(axis=0, ddof=1) / np.sqrt(len(losses))
            panel.plot(folds, np.exp(mean), color=colour, label=label, linewidth=2 if prefix == "guided" else 1.2)
            panel.fill_between(folds, np.exp(mean - error), np.exp(mean + error), color=colour, alpha=0.12, linewidth=0)
        panel.set(title=family, xscale="log", yscale="log", xlim=(20, CHECKPOINTS[-1]), ylim=(1e-4, 0.2))
        panel.set_xticks([20, 50, 150, 500, 1500], ["20", "50", "150", "500", "1,500"])
        panel.grid(alpha=0.25)
    for panel in panels[len(by_family) :]:
        panel.remove()
    figure.supxlabel("Folds trained (simulated, 8 workers)")
    figure.supylabel("Regret of the recommended point (geometric mean ± standard error)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
