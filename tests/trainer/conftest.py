import pytest
import torch

from tests.trainer.helpers import synthetic_dataset


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    return synthetic_dataset(tmp_path_factory.mktemp("vectors"))


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    return synthetic_dataset(tmp_path_factory.mktemp("ragged"), frames=(0, 5, 7), missing=0.15)
