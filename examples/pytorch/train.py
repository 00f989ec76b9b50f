"""Trains a small network on the handwritten digits that ship with scikit-learn."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 27
SPLIT = train_test_split(*load_digits(return_X_y=True), test_size=0.4, random_state=0)
TRAIN_X, HELD_OUT_X, TRAIN_Y, HELD_OUT_Y = map(torch.tensor, SPLIT)


def train(params, job):
    checkpoint = Path(job.directory, "checkpoint.pt")
    width = params["width"]
    model = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], weight_decay=params["weight_decay"])
    first = 0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["epochs"]
    for epoch in range(first, EPOCHS):
        for rows in torch.randperm(len(TRAIN_X)).split(64):
            loss = torch.nn.functional.cross_entropy(model(TRAIN_X[rows].float() / 16), TRAIN_Y[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        accuracy = (model(HELD_OUT_X.float() / 16).argmax(1) == HELD_OUT_Y).float().mean().item()
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch + 1}, checkpoint)
        job.report({"accuracy": accuracy}, checkpoint=True)
