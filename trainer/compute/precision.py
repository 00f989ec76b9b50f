"""torch's process-wide precision settings, overridden for a while and then left as the host program had them.

torch has an older API (`allow_tf32`) and a newer one (`fp32_precision`), and refuses to read the older while they
disagree. Both are set here, since a user's model may read either.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

_backends: Any = torch.backends
_CUDNN_OPERATIONS = (_backends.cudnn.conv, _backends.cudnn.rnn)
# Parents first: a setting shows its own value, and not an inherited one, only once its parents are cleared.
_SETTINGS = (
    _backends,
    _backends.cudnn,
    _backends.cuda.matmul,
    _backends.mkldnn.matmul,
    _backends.mkldnn.conv,
    _backends.mkldnn.rnn,
)


class _SharedOverride:
    """Threads may overlap, as in a model server, so the last to leave restores the settings."""

    def __init__(self) -> None:
        self._lock, self._undo = threading.Lock(), ExitStack()
        self._users = 0
        self._tf32: bool | None = None

    @contextmanager
    def __call__(self, tf32: bool) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if tf32 != self._tf32:
                    _override(tf32, self._undo)
                    self._tf32 = tf32
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._tf32 = None
                    self._undo.close()


float32_precision = _SharedOverride()


@contextmanager
def arithmetic(precision: str) -> Iterator[None]:
    """Sets the floating-point modes that models are trained in, whatever the host program's, and puts those back."""
    flushed = sys.float_info.min / 2 == 0  # torch can't be asked
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower on a CPU
    try:
        with (
            float32_precision(tf32=precision == "tf32"),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
            np.errstate(all="ignore"),  # a diverging member is caught by its loss
        ):
            yield
    finally:
        torch.set_flush_denormal(flushed)


def products_use_tf32() -> bool:
    return bool(_backends.cuda.matmul.fp32_precision == "tf32")


def _override(tf32: bool, undo: ExitStack) -> None:
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    for operation in _CUDNN_OPERATIONS:
        undo.callback(_inherit_unless_at, operation, operation.fp32_precision)
    for setting in _SETTINGS:
        _assign(setting, "none", undo)
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    _backends.cuda.matmul.allow_tf32 = tf32
    # cuDNN's settings start in a state that no call brings back, so they are touched only if they must be.
    for operation in _CUDNN_OPERATIONS:
        if (operation.fp32_precision == "tf32") != tf32:
            _assign(operation, "tf32" if tf32 else "none", undo)
    if _cudnn_allows_tf32() != tf32:
        for operation in _CUDNN_OPERATIONS:
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        undo.callback(setattr, _backends.cudnn, "allow_tf32", not tf32)
        _backends.cudnn.allow_tf32 = tf32


def _assign(setting: Any, precision: str, undo: ExitStack) -> None:
    undo.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
    setting.fp32_precision = precision


def _inherit_unless_at(setting: Any, precision: str) -> None:
    if setting.fp32_precision != precision:
        setting.fp32_precision = "none"


def _cudnn_allows_tf32() -> bool | None:
    """None while the two APIs disagree."""
    try:
        return bool(_backends.cudnn.allow_tf32)
    except RuntimeError:
        return None
