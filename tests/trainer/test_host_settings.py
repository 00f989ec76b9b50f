"""A host program's torch settings change no prediction, and are left as they were."""

import subprocess
import sys

from tests.trainer.helpers import make_job, saved, train

# Some of these settings can't be undone, so each host is a fork of a process that has touched none.
HOSTS = """
import os, sys, traceback, numpy, torch
from flocktune.trainer.compute.precision import arithmetic
from flocktune.trainer.saved_model import SavedModel
torch.set_num_threads(1)
b = torch.backends
def read(expression):
    try:
        return eval(expression)
    except RuntimeError:
        return "refused"
def state():
    owners = "b b.cudnn b.cuda.matmul b.cudnn.conv b.cudnn.rnn b.mkldnn.matmul b.mkldnn.conv".split()
    others = "b.cuda.matmul.allow_tf32 b.cudnn.allow_tf32 torch.get_float32_matmul_precision() sys.float_info.min/2"
    others += " torch.get_default_dtype() torch.is_autocast_enabled('cpu') torch.get_rng_state().tolist()"
    return [read(each) for each in [f"{owner}.fp32_precision" for owner in owners] + others.split()]
def inherited():
    before, b.fp32_precision = b.fp32_precision, "ieee"
    found, b.fp32_precision = state(), before
    return found
def predictions():
    return [SavedModel.load(folder).predict(sys.argv[1]) for folder in sys.argv[2:]]
expected = predictions()
for setting in sys.stdin.read().splitlines():
    if os.fork() == 0:
        try:
            exec(setting)
            before = state(), inherited()
            numpy.testing.assert_array_equal(predictions(), expected)
            assert (state(), inherited()) == before
            with arithmetic("float32"):
                assert not (b.cuda.matmul.allow_tf32 or b.cudnn.allow_tf32)
            assert state() == before[0]
            print("ok", flush=True)
        except BaseException:
            print(setting, traceback.format_exc(), flush=True)
        os._exit(0)
    os.wait()
"""
SETTINGS = [
    "pass",
    "b.cuda.matmul.fp32_precision = 'tf32'",
    "b.cuda.matmul.fp32_precision = b.cudnn.conv.fp32_precision = 'ieee'",
    "b.fp32_precision = 'tf32'",
    "b.fp32_precision = 'ieee'",
    "b.cudnn.fp32_precision = 'ieee'",
    "b.mkldnn.matmul.fp32_precision = 'bf16'",
    "b.cuda.matmul.allow_tf32, b.cudnn.allow_tf32 = True, False",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_flush_denormal(True)",
    "torch.set_default_dtype(torch.float64)",
    "torch.autocast('cpu').__enter__()",
    "mode = torch.inference_mode(); mode.__enter__()",
]


def test_every_host_gets_the_same_predictions_and_keeps_its_settings(ragged, tmp_path):
    names = ["ecmaf", "mult"]
    jobs = [make_job(name, fold=None, name=name, max_epochs=1, precision="tf32") for name in names]
    for name, result in train(ragged, jobs).items():
        (tmp_path / name).mkdir()
        saved(result, tmp_path / name)
    command = [sys.executable, "-c", HOSTS, ragged.path, *(tmp_path / name for name in names)]
    result = subprocess.run(command, input="\n".join(SETTINGS), capture_output=True, text=True)
    assert result.stdout == "ok\n" * len(SETTINGS), result.stdout + result.stderr
