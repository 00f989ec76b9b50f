"""The user's function that both tuners run: a small CNN on CREMA-D's spectrograms, which logs its own reports."""

import csv
import json
import os
import time
from functools import cache
from pathlib import Path

STEPS, CLIPS_A_STEP, HELD_OUT_ACTORS = 27, 768, 10


@cache
def clips():
    """The training and the validation part, with no actor in both."""
    import numpy as np
    import torch

    folder = Path(os.environ["CREMA_D"])
    spectrograms = torch.from_numpy(np.load(folder / "logmel.npz")["logmel"]).float() / 25 - 4
    spectrograms = torch.nn.functional.avg_pool2d(spectrograms, 2)
    with (folder / "samples.csv").open() as file:
        samples = list(csv.DictReader(file))
    actors, labels = (
        torch.from_numpy(np.unique([row[name] for row in samples], return_inverse=True)[1])
        for name in ("actor", "emotion")
    )
    return [(spectrograms[rows], labels[rows]) for rows in (actors >= HELD_OUT_ACTORS, actors < HELD_OUT_ACTORS)]


def network(channels, dropout):
    from torch import nn

    layers = []
    for inputs in (32, channels, channels):
        layers += [nn.Conv1d(inputs, channels, 3, 2, 1), nn.BatchNorm1d(channels), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(channels, 6))


def train(params):
    import torch
    from ray import tune
    from torch.nn.functional import cross_entropy

    torch.set_num_threads(1)
    (inputs, labels), (held_out, held_out_labels) = clips()
    model = network(params["channels"], params["dropout"])
    optimizer = torch.optim.SGD(
        model.parameters(), params["learning_rate"], 1 - params["friction"], weight_decay=params["weight_decay"]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(1, STEPS + 1):
        started = time.time()
        model.train()
        for rows in torch.randperm(len(labels))[:CLIPS_A_STEP].split(params["batch_size"]):
            batch = inputs[rows] + params["noise"] * torch.randn(len(rows), *inputs.shape[1:])
            optimizer.zero_grad()
            cross_entropy(model(batch), labels[rows]).backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            loss = cross_entropy(model.eval()(held_out), held_out_labels).item()
        with Path(os.environ["STEPS_LOG"]).open("a") as log:
            log.write(json.dumps({"step": step, "loss": loss, "started": started, "ended": time.time()}) + "\n")
        tune.report({"loss": loss})
