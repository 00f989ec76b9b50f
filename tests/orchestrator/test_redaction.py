"""Which values are blanked, and which text is left alone. Every credential here is made up."""

import os
import subprocess
import sys

import pytest

from benchmarks.harness import flocktune, write_config
from flocktune.orchestrator.core.redaction import redact

NAMES = "DB_PASS GITHUB_PAT PGPASSWORD MYSQL_PWD dbPassword SMTP_PW REDIS_AUTH KAGGLE_KEY APIKEY HF_TOKEN_2 GCP_CREDS"
NAMES += " DBPW DB_PASSWORD_ROOT VAULT_SECRET_ID"
ORDINARY = {
    "PWD": "/home/ann/project",
    "OLDPWD": "/home/ann",
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_TOKENS": "100000",
    "GOOGLE_APPLICATION_CREDENTIALS": "/etc/keys/gcp.json",
    "RAY_AUTH_MODE": "token",
    "SORT_KEY": "val_accuracy",
    "PAD_TOKEN": "<|pad|>",
    "GIT_AUTHOR_NAME": "Annabel",
    "GIT_COMMIT": "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "MLFLOW_RUN_ID": "0a1b2c3d4e5f60718293a4b5c6d7e8f9",
    "HOSTNAME": "head-7d9f8b6c5d-x2k4q",
    "BACKBONE": "facebook/Wav2Vec2Model-ResNet50V2",
    "CUDA_VERSION": "12.4.1",
    "SCRATCH": "/tmp/8f3a9c2e71b4d605",
    "HOSTTYPE": "x86_64-conda-linux-gnu",
    "SLURM_NODELIST": "n2gpu1201x04a",
    "SLURM_JOB_PARTITION": "gpu4xA100x80g",
    "WANDB_RUN_GROUP": "ResNet50v2Lr3e4Bs64",
    "MLFLOW_TRACKING_URI": "https://example.org/ann/ResNet50v2Lr3e4Bs64.mlflow",
    "LABEL_KEY": "emotionLabel",
    "S3_KEY": "datasets/train.parquet",
    "FIRST_PASS": "train",
    "STARTED": "20260104T120000Z",
}


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("value", ["hunter22", "Open Sesame", "p@ss/w'rd\\1"])
def test_a_variable_named_like_a_credential_is_blanked(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert redact(f"login with {value} failed") == "login with *** failed"
    assert redact(repr(value))[1:-1] == "***"


@pytest.mark.parametrize(
    "value",
    ["q7Zp2LxV9mKd4TfB", "made-up-8f3a9c2e71b4", "Tr0ub4dor&3", "3f2504e0-4f89-41d3-9a0c-0305e82c3301"],
)
def test_a_value_that_looks_like_a_credential_is_blanked_under_any_name(value, monkeypatch):
    monkeypatch.setenv("ACME_THING", value)
    assert redact(f"got {value}.") == "got ***."


@pytest.mark.parametrize("value", ["postgresql://ann:sesame%2177@db/x", "Server=db;Password=sesame!77;Port=5432"])
def test_a_password_inside_a_value_is_blanked_alone(value, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", value)
    assert redact("db refused sesame!77") == "db refused ***"


@pytest.mark.parametrize("value", ["12345", "12.34sesame", "1.2.3.4"])
def test_a_password_that_looks_like_a_number_is_blanked(value, monkeypatch):
    monkeypatch.setenv("DB_PASS", value)
    assert redact(f"tried {value} twice") == "tried *** twice"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("can't reach host=db user=ann password={} dbname=x", "sesame"),
        ("Command 'mysql --password={}' failed", "sesame"),
        ("+ export SOME_API_KEY={}", "0a1b2c3d4e5f60718293a4b5c6d7e8f9"),
        ("X-Api-Key: {}", "q7Zp2LxV9mKd4TfB"),
    ],
)
def test_an_unquoted_credential_is_blanked_though_no_variable_holds_it(text, secret):
    assert redact(text.format(secret)) == text.format("***")


def test_ordinary_text_is_left_alone(monkeypatch):
    for name, value in (ORDINARY | {"DB_PASS": "python", "CARD_PASSWORD": "123456"}).items():
        monkeypatch.setenv(name, value)
    text = " ".join(ORDINARY.values()) + ' File "/usr/lib/python/a.py", python3.11, loss 0.123456, 91234567\n'
    text += 'connect(password=os.environ["DB_PASS"], key="accuracy", token=token, secret="{secret}")'
    assert redact(text) == text
    assert redact("tried python and 123456.") == "tried *** and ***."


def test_a_dotenv_file_counts_though_nothing_exports_it(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("export DB_PASS='from the file' # a comment\nnot a setting\nEPOCHS=100000")
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    assert redact("from the file, 100000") == "***, 100000"


def test_a_process_blanks_what_it_loads_later_and_what_its_children_print(tmp_path):
    code = """
import os, pathlib
from flocktune.orchestrator.core.redaction import redact_standard_streams
from flocktune.orchestrator.storage.log_file import filter_descriptor
redact_standard_streams()
filter_descriptor(1, pathlib.Path())
os.environ["LATE_PASS"] = "loaded-later"
print("a", os.environ["LATE_PASS"], flush=True)
os.system("echo b $NODE_PASS")
"""
    environment = os.environ | {"NODE_PASS": "only-this-node"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=tmp_path) == b"a ***\nb ***\n"


def test_a_failure_is_stored_without_what_only_the_worker_knew(tmp_path):
    (tmp_path / "train.py").write_text("""
import os
os.environ["EARLY_PASS"] = f"sesame-{1}-early"
print("imported", os.environ["EARLY_PASS"])

def score(params, fold):
    os.environ["DB_PASS"] = f"sesame-{1}-late"
    raise OSError("refused " + os.environ["DB_PASS"])
""")
    search = {"max_evaluations": 1, "folds": 1, "retries": 0}
    objective, space = {"function": "train.py:score"}, {"x": {"uniform": [0, 1]}}
    config = write_config(tmp_path, objective=objective, space=space, search=search, cluster={"workers": 1})
    result = flocktune("search", config, "--run-dir", tmp_path / "runs/run")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "runs").rglob("*") if path.is_file())
    assert b"refused ***" in stored and b"imported ***" in stored
    assert b"sesame-1" not in stored + (result.stdout + result.stderr).encode()
