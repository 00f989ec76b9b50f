"""A user's torch function for `benchmarks.gpu_search`, on synthetic data. It logs each call in its folder."""

import json
import os
from pathlib import Path

import torch
from torch import nn

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.set_num_threads(1)


def score(params, fold):
    inputs = torch.randn(2000, 32, generator=torch.Generator().manual_seed(fold)).to(DEVICE)
    labels = inputs[:, :4].argmax(1)
    model = nn.Sequential(nn.Linear(32, params["width"]), nn.ReLU(), nn.Linear(params["width"], 4)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), params["learning_rate"])
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[:1000]), labels[:1000]).backward()
        optimizer.step()
    with Path(__file__).with_name("calls.jsonl").open("a") as log:
        log.write(json.dumps({"pid": os.getpid(), "device": DEVICE.type}) + "\n")
    return (model(inputs[1000:]).argmax(1) == labels[1000:]).float().mean().item()
