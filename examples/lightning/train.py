"""Trains a small network on the handwritten digits that ship with scikit-learn."""

import lightning
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.data import DataLoader

from flocktune.orchestrator.callbacks.lightning import JobCallback

PIXELS, LABELS = load_digits(return_X_y=True)
DIGITS = list(zip(torch.tensor(PIXELS / 16, dtype=torch.float32), LABELS, strict=True))
TRAINING, VALIDATION = train_test_split(DIGITS, stratify=LABELS, random_state=0)


class Classifier(lightning.LightningModule):
    def __init__(self, lr, units, dropout):
        super().__init__()
        self.save_hyperparameters()
        self.network = nn.Sequential(nn.Linear(64, units), nn.ReLU(), nn.Dropout(dropout), nn.Linear(units, 10))

    def forward(self, pixels):
        return self.network(pixels)

    def training_step(self, batch):
        pixels, labels = batch
        return nn.functional.cross_entropy(self(pixels), labels)

    def validation_step(self, batch):
        pixels, labels = batch
        self.log("val_accuracy", (self(pixels).argmax(-1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def train(params, job):
    callback = JobCallback(job)
    trainer = lightning.Trainer(max_epochs=10, devices=1, callbacks=[callback], logger=False, enable_progress_bar=False)
    loaders = DataLoader(TRAINING, batch_size=64, shuffle=True), DataLoader(VALIDATION, batch_size=512)
    trainer.fit(Classifier(**params), *loaders, ckpt_path=callback.checkpoint)
