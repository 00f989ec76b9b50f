"""Scores a member that has stopped. This is the only place where training touches the test part."""

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from flocktune.trainer.batches.feed import Feed
from flocktune.trainer.cohort.member import Member
from flocktune.trainer.data.prepared import Dataset
from flocktune.trainer.explain import permutation_importance
from flocktune.trainer.jobs import TEST_PROBABILITIES_FILE, Failed, Outcome, Trained, truth_of_test_part
from flocktune.trainer.metrics import score_probabilities
from flocktune.trainer.models.building import own_class
from flocktune.trainer.saved_model import SavedModel
from flocktune.trainer.settings import is_own_model
from flocktune.trainer.user_code.resolver import Resolver

# Together these keep the importances to about the cost of one epoch.
_SHUFFLES = 3
_MOST_SHUFFLED_ROWS = 2000


def result_of(member: Member, dataset: Dataset, feed: Feed, resolver: Resolver) -> Outcome:
    job = member.job
    if member.diverged:
        return Failed(
            job.key,
            f"diverged: the held-out loss was {member.curve[-1]} after epoch {len(member.curve)}, "
            f"at learning rate {job.training.learning_rate:g}",
            retry=False,
        )
    labels, log_probabilities = member.rows.held_out_labels, member.best_log_probabilities
    files: dict[str, bytes] = {}
    size: dict[str, float] = {}
    if job.fold is None:
        labels = dataset.labels[dataset.split.test]
        log_probabilities, files, size["parameters"] = _test(member, dataset, feed, resolver)
    assert log_probabilities is not None
    loss = -float(log_probabilities[np.arange(len(labels)), labels].mean(dtype=np.float64))
    if not np.isfinite(loss):
        return Failed(job.key, f"diverged: the loss on the test part was {loss}", retry=False)
    scores = score_probabilities(labels, np.exp(log_probabilities), job.training.accuracy_weight)
    metrics = (
        scores.metrics
        | size
        | {
            "loss": loss,
            "epochs": float(len(member.curve)),
            "best_epoch": float(member.best_epoch),
        }
    )
    return Trained(job.key, metrics, member.curve, member.seconds, scores.confusion, files)


def modality_importance(model: SavedModel, dataset: Dataset, device: str = "cpu") -> NDArray[np.float64]:
    """For each modality, how far the test accuracy falls when it is shuffled among the test rows."""
    rows = np.sort(np.random.default_rng(0).permutation(dataset.split.test)[:_MOST_SHUFFLED_ROWS])
    falls = permutation_importance(
        model, dataset.open_table(), dataset.labels[rows], rows, repeats=_SHUFFLES, device=device
    )
    return np.array([each.mean for each in falls.values()])


def _test(
    member: Member, dataset: Dataset, feed: Feed, resolver: Resolver
) -> tuple[np.ndarray, dict[str, bytes], float]:
    job, rows = member.job, dataset.split.test
    scaling = feed.scaling(member.rows.scaling)
    own = own_class(job.model.name, resolver) if is_own_model(job.model.name) else None
    model = SavedModel(job.model, job.training, dataset.shapes, dataset.classes, member.best_weights, scaling, own=own)
    log_probabilities = model.log_probabilities(feed.table, rows)
    predictions = save(
        {
            "rows": rows,
            "probabilities": np.exp(log_probabilities),
            "importance": modality_importance(model, dataset, str(feed.device)),
            **truth_of_test_part(dataset),
        }
    )
    return (
        log_probabilities,
        model.files(resolver) | {TEST_PROBABILITIES_FILE: predictions},
        float(model.parameter_count),
    )
