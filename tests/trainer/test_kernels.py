"""The Triton kernels against the CPU path. Without a GPU, TRITON_INTERPRET=1 runs them in Triton's interpreter."""

import os

import numpy as np
import pytest
import torch
from safetensors.numpy import load

from flocktune.trainer import passes
from flocktune.trainer.batches import device_table
from flocktune.trainer.cohort import optimizer, stack, trainer
from flocktune.trainer.cohort.trainer import CohortTrainer
from flocktune.trainer.compute import kernel_tape
from flocktune.trainer.compute.gpu import has_kernels
from flocktune.trainer.compute.precision import arithmetic
from flocktune.trainer.models.building import build_network
from tests.trainer.helpers import drain, make_job, synthetic_dataset, train

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")

pytestmark = pytest.mark.skipif(
    not ON_GPU and not os.environ.get("TRITON_INTERPRET"), reason="needs a CUDA GPU, or Triton and TRITON_INTERPRET=1"
)

# A table, and settings.
CASES = {"short sequences, some missing": ({"features": (40, 50, 3), "frames": (3, 2, 2), "missing": 0.2}, {})}
if ON_GPU:  # the interpreter takes many seconds over each
    CASES |= {
        "two blocks of queries": ({"features": (40, 90, 3), "frames": (18, 5, 4), "missing": 0.2}, {}),
        "vectors": ({"features": (40, 50, 3)}, {"optimizer": "adam", "beta1": 0.95}),
        "a vector asks": ({"features": (3, 90, 70), "frames": (0, 2, 3)}, {"learn_weights": True}),
        "the longest keys, and longer": ({"frames": (70, 64, 65)}, {"width": 128}),
        "batches of one": ({"frames": (1, 3, 16)}, {"batch_size": 1, "heads": 1}),
        "another model": ({"frames": (0, 5, 7), "missing": 0.1}, {"name": "lmf"}),
    }


def use_kernels(monkeypatch, most_rows_to_fuse):
    # So that these small layers take each of the three ways to their update.
    monkeypatch.setattr(kernel_tape, "_FEWEST_WEIGHTS_TO_DEFER", 200)
    monkeypatch.setattr(optimizer, "_MOST_ROWS_TO_FUSE", most_rows_to_fuse)
    if ON_GPU:
        assert has_kernels(DEVICE)
    else:
        for module in (device_table, passes, stack):
            monkeypatch.setattr(module, "has_kernels", lambda device: True)
        monkeypatch.setattr(trainer, "Stack", lambda *given, launch_bound: stack.Stack(*given, launch_bound=True))


def first_checkpoints(cohort, jobs):
    for job in jobs:
        cohort.add(job)
    return {event.key: load(event.state) for event in cohort.advance()}


@pytest.mark.parametrize("case", CASES)
def test_an_epoch_in_the_kernels_moves_every_layer_as_on_the_cpu(case, tmp_path, monkeypatch):
    table, settings = CASES[case]
    dataset = synthetic_dataset(tmp_path, rows=60, **table)
    # The member with fewer rows sits out the last step.
    sizes = {len(dataset.split.fitted(fold)): fold for fold in range(5)}
    assert len(sizes) > 1
    settings = {"width": 18, "batch_size": min(sizes)} | settings
    jobs = [
        make_job("a", sizes[min(sizes)], weight_decay=0.5, **settings),
        make_job("b", sizes[max(sizes)], seed=2, learning_rate=1e-3, **settings),
    ]
    expected = first_checkpoints(CohortTrainer(dataset, device="cpu", checkpoint_seconds=0, stack_size=2), jobs)

    use_kernels(monkeypatch, min(sizes))
    found = first_checkpoints(CohortTrainer(dataset, checkpoint_seconds=0, stack_size=2), jobs)

    layout = build_network(jobs[0].model, dataset.shapes, len(dataset.classes)).layout
    for job in jobs:
        np.testing.assert_allclose(found[job.key]["curve"], expected[job.key]["curve"], rtol=1e-5)
        # Adam hides a gradient's scale from the parameters, but not from its first moment.
        for part, floor in (("state.parameters", 0.01 * job.training.learning_rate), ("state.first_moments", 1e-9)):
            ours, theirs = (layout.named(torch.tensor(each[job.key][part])) for each in (found, expected))
            for name in ours:
                # A key's bias has no effect, so its gradient is rounding noise.
                if ours[name].numel() and not name.endswith("key.bias"):
                    assert (ours[name] - theirs[name]).abs().mean() < 1e-4 * theirs[name].abs().mean() + floor, name


def test_a_member_that_diverged_leaves_nothing_to_the_next_in_its_place(tmp_path, monkeypatch):
    """The spare rows of the last attention layer's gradient reach into the gap after the fusion weights."""
    dataset = synthetic_dataset(tmp_path, rows=60, features=(40, 50, 3), modalities=("visual", "audio"))
    settings = {"learn_weights": True, "max_epochs": 1}
    healthy = make_job("healthy", **settings)
    expected = train(dataset, [healthy])["healthy"]
    use_kernels(monkeypatch, 0)
    cohort = CohortTrainer(dataset, stack_size=1)
    cohort.add(make_job("wild", learning_rate=1e30, **settings))
    cohort.add(healthy)
    wild, found = drain(cohort)
    assert "diverged" in wild.error
    np.testing.assert_allclose(found.curve, expected.curve, rtol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_a_grouped_product_across_tiles_keeps_its_precision_and_its_nans(precision):
    from flocktune.trainer.compute.product_kernel import grouped_product

    left, right, out = (torch.rand(2, 3, *shape, device=DEVICE) for shape in ((71, 35), (71, 66), (35, 66)))
    left[1, 2, 0, 0] = torch.tensor(0x7FFFFFFF, dtype=torch.int32).view(torch.float32)  # the NaN that a GPU makes
    expected = out + left.mT.double() @ right.double()
    with arithmetic(precision):
        grouped_product(left.mT, right, out, add=True, bias=True)()
    tolerance = 2e-3 if precision == "tf32" else 1e-5
    torch.testing.assert_close(out.double(), expected, rtol=tolerance, atol=0, equal_nan=True)
    if ON_GPU:  # cutting bits off, rather than rounding, would shrink every result by 7e-4
        assert abs((out / expected).nanmean() - 1) < 5e-5
