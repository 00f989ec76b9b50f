"""Checks that a worker can compute on the GPU that it holds."""

import socket

from flocktune.trainer.errors import DeviceError

CPU = "CPU"
UNCHECKED_GPU = "GPU"  # held by code that doesn't use torch, so that only it knows whether the GPU works
WITHOUT_GPUS = "train on CPUs, with --set cluster.gpus_per_worker=0"
_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version


def require_gpu(without_gpus: str) -> str:
    """The GPU's name, once it has computed. `without_gpus` tells the user how to work on CPUs instead."""
    import torch

    try:
        # torch.cuda.is_available() holds even for a GPU that this build has no kernels for.
        torch.ones(8, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:
        if "out of memory" in str(error):  # another process has filled it, which may pass
            raise
        raise DeviceError(
            f"a worker on {socket.gethostname()} holds a GPU that torch {torch.__version__} can't use: "
            f"{str(error).strip().splitlines()[0]}\n{_remedy(torch.version.cuda)} Or {without_gpus}."
        ) from None
    return torch.cuda.get_device_name()


def _remedy(cuda: str | None) -> str:
    if cuda is None:
        return "This build of torch has no CUDA: install one that has."
    oldest = _OLDEST_DRIVERS.get(cuda.partition(".")[0])
    driver = f"NVIDIA's driver {oldest} or later" if oldest else "an NVIDIA driver that supports it"
    return (
        f"This build is for CUDA {cuda}, which needs {driver} (see nvidia-smi), with its libraries on "
        "LD_LIBRARY_PATH in a container. Mend that, or install a build of torch for your driver and GPU."
    )
