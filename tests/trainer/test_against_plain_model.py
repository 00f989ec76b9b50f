"""A member of a stack takes the same steps as the plain torch.nn model under torch.optim.AdamW."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load

from benchmarks.plain_model import PlainEcmaf, PlainTrainer, predict
from flocktune.trainer.batches import feed
from flocktune.trainer.cohort.randomness import draw_epoch, generator
from flocktune.trainer.models.building import build_network
from tests.trainer.helpers import events_of, make_job, synthetic_dataset

TABLES = {
    "vectors": {},
    "wide vectors": {"features": (40, 50, 60)},
    "narrow vectors, some missing": {"features": (2, 6, 3), "missing": 0.2},
    "wide vectors, some missing": {"features": (40, 50, 3), "missing": 0.2},
    "ragged sequences": {"frames": (4, 5, 9)},
    "wide ragged sequences, some missing": {"features": (40, 90, 70), "frames": (3, 5, 4), "missing": 0.2},
    "a vector asks narrow sequences": {"frames": (0, 6, 3), "missing": 0.1},
    "a vector asks wide sequences": {"features": (3, 90, 70), "frames": (0, 2, 3)},
    "a sequence asks vectors": {"frames": (6, 0, 0)},
    "one modality": {"modalities": ("audio",), "frames": (0, 4, 0)},
    "two modalities": {"modalities": ("text", "visual")},
}


class GivenMask(torch.nn.Module):
    def forward(self, values):
        return values * self.mask if self.training else values


def plain_twin(dataset, job):
    """The plain model with the member's first weights, and with dropout masks that can be set."""
    layout = build_network(job.model, dataset.shapes, len(dataset.classes)).layout
    plain = PlainEcmaf(job.model, dataset.shapes, len(dataset.classes))
    modules = {"dense.0": plain.head[0], "dense.1": plain.head[3], "classifier": plain.head[6]}
    modules |= {f"projection.{index}": module for index, module in enumerate(plain.projections)}
    for (asker, source), attention in zip(plain.pairs, plain.attentions, strict=True):
        modules |= {f"attention.{asker}.{source}.{role}": module for role, module in attention.named_children()}
    layers = layout.views(layout.initial(generator(job.seed, 0)))
    assert set(layers) == set(modules)
    for name, layer in layers.items():
        modules[name].load_state_dict({"weight": layer[:-1].T, "bias": layer[-1]})
    plain.head[2], plain.head[5] = GivenMask(), GivenMask()
    return plain, layout, modules


def train_plain(dataset, job, plain):
    training = job.training
    optimizer = torch.optim.AdamW(plain.parameters(), training.learning_rate, weight_decay=training.weight_decay)
    fitted, held_out = PlainTrainer(dataset).fold(job.fold)
    rows, curve = dataset.split.fitted(job.fold), []
    for epoch in range(1, training.max_epochs + 1):
        draws = draw_epoch(job.seed, epoch, rows, job.model.dropout, 2, job.model.width)
        masks = torch.tensor(draws.strip[draws.starts[..., None] + np.arange(job.model.width)])
        order = torch.tensor(np.searchsorted(rows, draws.order))
        plain.train()
        for batch, mask in zip(order.split(training.batch_size), masks.split(training.batch_size, 1), strict=True):
            plain.head[2].mask, plain.head[5].mask = mask
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(plain(fitted[batch].features), fitted[batch].labels).backward()
            optimizer.step()
        curve.append(torch.nn.functional.cross_entropy(predict(plain, held_out), held_out.labels).item())
    return curve


def assert_members_follow_their_twins(dataset, **shared):
    weights = dict(zip(dataset.modalities, (0.2, 0.0, 0.8), strict=False))
    shared = {"max_epochs": 3} | shared
    jobs = [
        make_job("a", fold=0, seed=1, weights=weights, weight_decay=0.5, **shared),
        make_job("b", fold=4, seed=2, dropout=0.0, learning_rate=1e-3, **shared),
    ]
    # One epoch more, so that the last checkpoint holds the weights at the point where the plain model stops.
    longer = [replace(job, training=replace(job.training, max_epochs=job.training.max_epochs + 1)) for job in jobs]
    events = events_of(dataset, longer, stack_size=2, checkpoint_seconds=0)
    for job in jobs:
        *_, checkpoint, result = (event for event in events if event.key == job.key)
        plain, layout, modules = plain_twin(dataset, job)
        np.testing.assert_allclose(result.curve[:-1], train_plain(dataset, job, plain), rtol=2e-5)
        for name, layer in layout.views(torch.tensor(load(checkpoint.state)["state.parameters"])).items():
            errors = [layer[:-1].T - modules[name].weight]
            if not name.endswith("key"):  # a key's bias has no effect, so Adam moves it by rounding noise alone
                errors.append(layer[-1] - modules[name].bias)
            # Adam moves every weight by about the learning rate a step, so one wrong step would show.
            assert max(error.abs().mean() for error in errors) < 0.01 * job.training.learning_rate, name


@pytest.mark.parametrize("table", TABLES)
def test_members_follow_the_plain_model(table, tmp_path):
    assert_members_follow_their_twins(synthetic_dataset(tmp_path, **TABLES[table]))


def test_fixed_epochs_follow_the_plain_model_on_torchs_schedule_with_the_validation_rows(vectors):
    job = make_job(fold=1, dropout=0.0, weight_decay=0.5, label_smoothing=0.1, max_epochs=20, patience=None)
    job = replace(job, training=replace(job.training, schedule="cosine", batch_size=1000))
    split, plain = vectors.split, plain_twin(vectors, job)[0]
    plain.head[2].mask = plain.head[5].mask = 1
    whole = replace(split, train=np.union1d(split.train, split.validation))
    fitted, held_out = PlainTrainer(replace(vectors, split=whole)).fold(job.fold)
    optimizer, curve = torch.optim.AdamW(plain.parameters(), job.training.learning_rate, weight_decay=0.5), []
    schedulers = torch.optim.lr_scheduler
    phases = [schedulers.LinearLR(optimizer, 1e-12, total_iters=4), schedulers.CosineAnnealingLR(optimizer, 36)]
    in_half_epochs = schedulers.SequentialLR(optimizer, phases, [4])
    optimizer.step()  # with no gradient; torch wants it before the scheduler's first
    for _ in range(20):
        in_half_epochs.step()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(plain.train()(fitted.features), fitted.labels, label_smoothing=0.1).backward()
        optimizer.step()
        in_half_epochs.step()
        curve.append(torch.nn.functional.cross_entropy(predict(plain, held_out), held_out.labels).item())
    (result,) = events_of(vectors, [job])
    np.testing.assert_allclose(result.curve, curve, rtol=2e-5)
    assert result.metrics["loss"] == pytest.approx(curve[-1], rel=2e-5)


def test_a_width_that_the_heads_do_not_divide(ragged):
    assert_members_follow_their_twins(ragged, width=13, heads=4)


@pytest.mark.parametrize("table", ["vectors", "ragged"])
def test_a_width_that_uses_the_kernels_for_large_products(table, request):
    assert_members_follow_their_twins(request.getfixturevalue(table), width=256, batch_size=32, max_epochs=1)


def test_each_single_step_when_the_batch_is_the_whole_fold(ragged):
    assert_members_follow_their_twins(ragged, batch_size=1000, max_epochs=8)


def test_batches_small_enough_to_fall_into_shorter_buckets(tmp_path):
    dataset = synthetic_dataset(tmp_path, rows=96, frames=(0, 0, 16))
    assert_members_follow_their_twins(dataset, batch_size=1, max_epochs=2)


@pytest.mark.parametrize("table", ["vectors", "wide ragged sequences, some missing"])
def test_a_table_too_large_to_keep_standardized(table, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "PREPARED_BYTES", 0)
    assert_members_follow_their_twins(synthetic_dataset(tmp_path, **TABLES[table]))


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.6])
def test_dropout_masks_drop_at_the_rate_and_differ_by_row(rate):
    draws = draw_epoch(0, 1, np.arange(500), rate, 2, 64)
    masks = draws.strip[draws.starts[..., None] + np.arange(64)].reshape(-1, 64)
    assert (masks == 0).mean() == pytest.approx(rate, abs=0.02)
    assert masks.mean() == pytest.approx(1, abs=0.05)
    if rate:
        assert len(np.unique(masks, axis=0)) > 0.8 * len(masks)
        assert np.abs(np.corrcoef(masks.T) - np.eye(64)).max() < 0.2
