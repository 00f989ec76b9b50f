"""Checkpoints, and running out of memory."""

import dataclasses

import numpy as np
import pytest
import torch

from flocktune.trainer.cohort import checkpoint
from flocktune.trainer.cohort import trainer as trainer_module
from flocktune.trainer.cohort.stack import Stack
from flocktune.trainer.jobs import Checkpoint, Failed, Trained
from tests.trainer.helpers import events_of, make_job, train


def timeless(result):
    return dataclasses.replace(result, seconds=0)


def checkpoints_and_result(dataset, job):
    *checkpoints, result = events_of(dataset, [job], checkpoint_seconds=0)
    assert all(isinstance(event, Checkpoint) for event in checkpoints)
    return [event.state for event in checkpoints], result


@pytest.mark.parametrize("fold", [1, None])
@pytest.mark.parametrize("table", ["vectors", "ragged"])
def test_a_job_goes_on_from_any_checkpoint_to_the_same_end(table, fold, request):
    dataset, job = request.getfixturevalue(table), make_job(fold=fold, learning_rate=0.03, max_epochs=20, patience=2)
    states, unbroken = checkpoints_and_result(dataset, job)
    assert len(states) == len(unbroken.curve) - 1
    for epochs_done, state in enumerate(states, 1):
        later, resumed = checkpoints_and_result(dataset, dataclasses.replace(job, checkpoint=state))
        assert len(later) == len(states) - epochs_done
        assert timeless(resumed) == timeless(unbroken)


def test_no_checkpoint_before_its_time(vectors):
    assert [type(event) for event in events_of(vectors, [make_job()], checkpoint_seconds=1e6)] == [Trained]


@pytest.mark.parametrize("fault", ["empty", "garbage", "cut short", "one bit", "another job", "newer format"])
def test_an_unusable_checkpoint_restarts_the_job(fault, vectors, monkeypatch, caplog):
    states, unbroken = checkpoints_and_result(vectors, make_job())
    state = states[1]
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        newer = checkpoints_and_result(vectors, make_job())[0][1]
    state = {
        "empty": b"",
        "garbage": b"not a checkpoint",
        "cut short": state[:-9],
        "one bit": state[:5000] + bytes([state[5000] ^ 1]) + state[5001:],
        "another job": checkpoints_and_result(vectors, make_job(seed=1))[0][1],
        "newer format": newer,
    }[fault]
    assert timeless(train(vectors, [make_job(checkpoint=state)])["job"]) == timeless(unbroken)
    assert "starts again" in caplog.text


def cuda_runs_out():
    raise torch.OutOfMemoryError("CUDA out of memory")


def run_out_of_memory(monkeypatch, when, exhaust=cuda_runs_out):
    """Makes an epoch fail after it has changed the weights, if `when(stack)`. Returns the sizes that fit."""
    run_epoch, sizes = Stack.run_epoch, []

    def limited(stack):
        run_epoch(stack)
        if when(stack):
            exhaust()
        sizes.append(len(stack.members))

    monkeypatch.setattr(Stack, "run_epoch", limited)
    return sizes


@pytest.mark.parametrize("exhaust", [cuda_runs_out, lambda: torch.empty(1 << 58), lambda: np.empty(1 << 58)])
def test_out_of_memory_splits_the_stack_and_changes_no_result(exhaust, vectors, monkeypatch):
    jobs = [make_job(str(n), fold=n % 5, seed=n) for n in range(8)]
    expected = train(vectors, jobs)
    sizes = run_out_of_memory(monkeypatch, lambda stack: len(stack.members) > 2, exhaust)
    for key, result in train(vectors, jobs).items():
        np.testing.assert_allclose(result.curve, expected[key].curve, rtol=1e-5)
    assert max(sizes) == 2


def test_after_running_out_of_memory_members_go_on_from_their_checkpoints(vectors, monkeypatch):
    sizes = run_out_of_memory(monkeypatch, lambda stack: len(stack.members) == 2 and len(stack.members[0].curve) == 3)
    train(vectors, [make_job("a"), make_job("b")], checkpoint_seconds=0)
    assert sizes == [2, 2, 1, 1, 1, 1]


def test_only_a_lone_member_that_cannot_fit_fails(vectors, monkeypatch):
    run_out_of_memory(monkeypatch, lambda stack: stack.network.width == 32)
    results = train(vectors, [make_job("big", width=32), make_job("big too", width=32), make_job("small")])
    assert [type(results[key]) for key in ("big", "big too", "small")] == [Failed, Failed, Trained]
    assert "out of memory, even when trained alone" in results["big"].error


def test_a_member_that_fits_only_by_itself_waits_for_other_stacks(vectors, monkeypatch):
    trainer = trainer_module.CohortTrainer(vectors)
    run_out_of_memory(monkeypatch, lambda stack: stack.network.width == 32 and len(trainer._stacks) > 1)
    trainer.add(make_job("small"))
    trainer.add(make_job("big", width=32))
    events = [event for _ in range(12) for event in trainer.advance()]
    assert [(type(event), event.key) for event in events] == [(Trained, "small"), (Trained, "big")]


def test_a_job_larger_than_the_machine_is_refused_before_it_allocates(vectors, monkeypatch):
    monkeypatch.setattr(trainer_module, "device_bytes", lambda device: 1 << 30)
    assert "GiB" in train(vectors, [make_job(width=8192)])["job"].error


def test_other_errors_are_not_taken_for_lack_of_memory(vectors, monkeypatch):
    run_out_of_memory(monkeypatch, lambda stack: True, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        train(vectors, [make_job()])
