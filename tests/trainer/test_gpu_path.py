"""The parts of the GPU path that a CPU can run."""

import numpy as np
import pytest
import torch

from flocktune.trainer.cohort import trainer as trainer_module
from flocktune.trainer.cohort.capacity import stack_capacity
from flocktune.trainer.cohort.stack import Stack
from flocktune.trainer.compute import products
from flocktune.trainer.compute.gpu import available_bytes, limit_memory, replayer
from flocktune.trainer.compute.precision import arithmetic
from tests.trainer.helpers import AUGMENTED, make_job, train

JOBS = [
    make_job("wild", learning_rate=1e30),
    make_job("short fold", fold=0, seed=1, weight_decay=0.5),
    make_job("long fold", fold=4, seed=2, learning_rate=1e-2, max_epochs=2),
    make_job("final", fold=None, seed=3),
    make_job("late", fold=1, seed=4),
    make_job("penalized", fold=2, seed=5, optimizer="adam", weight_decay=0.5, beta1=0.95),
    make_job("augmented", fold=4, seed=6, **AUGMENTED),
    make_job("beside it", fold=0, seed=7, patience=None, schedule="cosine", max_epochs=3),
]


def assert_same_curves(results, expected, tolerance):
    assert "diverged" in results["wild"].error
    for job in JOBS[1:]:
        np.testing.assert_allclose(results[job.key].curve, expected[job.key].curve, rtol=tolerance)


@pytest.mark.parametrize("table", ["vectors", "ragged"])
def test_the_gpu_schedule_and_kernels_give_the_cpu_results(table, request, monkeypatch):
    dataset = request.getfixturevalue(table)
    expected = train(dataset, JOBS, stack_size=3)
    monkeypatch.setattr(trainer_module, "Stack", lambda *arguments, launch_bound: Stack(*arguments, launch_bound=True))
    monkeypatch.setattr(products, "_SMALL", 0)
    monkeypatch.setattr(products, "_ONEDNN_PAYS", False)
    assert_same_curves(train(dataset, JOBS, stack_size=3), expected, 1e-5)


@pytest.mark.parametrize(("rows", "inner"), [(8, 9), (9, 8), (8, 8)])
def test_a_product_with_its_bias_done_apart_is_the_same_product(rows, inner):
    left, right, out = torch.randn(3, rows, inner), torch.randn(3, inner, 12), torch.full((3, rows, 13), torch.nan)
    products.without_odd_sizes(left, right, out[..., :12])()
    torch.testing.assert_close(out[..., :12], left @ right)


def test_a_failed_graph_capture_falls_back_to_the_plain_loop(monkeypatch, caplog):
    def refuse():
        raise RuntimeError("capture refused")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", refuse)
    calls = []
    replayer([lambda: calls.append("first"), lambda: calls.append("second")], as_graph=True)()
    assert calls == ["first", "second"]
    assert "capture refused" in caplog.text


def test_the_extra_runs_of_a_capture_change_nothing(ragged, monkeypatch):
    expected = train(ragged, JOBS)

    def warmed_up(operations, as_graph):
        run = replayer(operations, as_graph=False)
        run()
        run()
        return run

    monkeypatch.setattr("flocktune.trainer.passes.replayer", warmed_up)
    assert_same_curves(train(ragged, JOBS), expected, 0)


def test_tf32_is_on_only_inside_a_job_that_asks_for_it():
    with arithmetic("tf32"):
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    with arithmetic("float32"):
        assert not torch.backends.cudnn.allow_tf32


def test_a_gpu_stack_is_sized_to_its_memory():
    sizes = [stack_capacity(100 << 20, torch.device("cuda"), free) for free in (50 << 20, 4 << 30, 80 << 30)]
    assert sizes[0] == 1 < sizes[1] < sizes[2]
    assert sizes[1] * (100 << 20) <= 2 << 30


@pytest.mark.parametrize(
    ("share", "free", "expected"),
    [(1.0, 70, 68 + 3), (0.25, 70, 20 - 1 - 2), (0.25, 30, 20 - 1 - 2), (0.25, 4, 2 + 3)],
)
def test_a_worker_gets_its_share_whatever_its_neighbours_took_but_no_more_than_is_free(
    share, free, expected, monkeypatch
):
    """A mock of a card of 80 GiB, on which this process holds 3 and uses 2."""
    fractions, gpu = [1.0], torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free << 30, 80 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 3 << 30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 2 << 30)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda part, device: fractions.append(part))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: fractions[-1])
    limit_memory(gpu, share)
    assert available_bytes(gpu) / 2**30 == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"0\.8 GiB of this GPU"):
        limit_memory(gpu, 0.01)


@pytest.mark.parametrize("share", [0, -1, 1.5, float("nan")])
def test_a_share_that_is_no_part_of_one_gpu_is_refused(share, vectors):
    with pytest.raises(ValueError, match="gpu_share"):
        trainer_module.CohortTrainer(vectors, gpu_share=share)
