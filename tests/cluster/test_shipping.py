"""What of a user's folder is sent, and which copy is used."""

import io
import zipfile

import pytest

from flocktune.orchestrator import InputError
from flocktune.orchestrator.remote.bundle import build_bundle
from flocktune.orchestrator.storage import code_archive
from flocktune.orchestrator.storage.code_archive import pack, unpacked
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import keep_shipped, name_by_content, using_shipped
from flocktune.trainer.files.locations import local_path


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_secrets_environments_and_ignored_files_stay_behind(tmp_path, monkeypatch):
    sent = {"train.py": "", "lib/tool.sh": "", "lib/keep.log": "", "plain.yaml": "uri: http://host"}
    kept = [".env", ".git/config", "key.pem", "env/pyvenv.cfg", "env/x.py", "runs/a/driver.lock", "runs/a/run.json"]
    rules = {".gitignore": "data/\n", "lib/.rayignore": "*.log\n!keep.log\n", "data/x": "", "lib/big.log": ""}
    project = write(tmp_path / "project", sent | dict.fromkeys(kept, "") | rules | {"b.yaml": "uri: http://a:pw@host"})
    (project / "lib/tool.sh").chmod(0o755)
    monkeypatch.setenv("SERVICE_TOKEN", "0123456789abcdef")
    archive = pack(write(project, {"env.sh": "export SERVICE_TOKEN=0123456789abcdef"}))
    assert [path.name for path in archive.withheld] == ["b.yaml", "env.sh"]
    copy = unpacked("key", project / "lib/..", lambda: archive.content)
    assert {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()} == set(sent)
    assert (copy / "lib/tool.sh").stat().st_mode & 0o100


def test_too_much_code_names_the_largest_file(tmp_path):
    with (write(tmp_path, {"train.py": ""}) / "weights.bin").open("wb") as file:
        file.truncate(code_archive.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"weights\.bin.*\.rayignore"):
        pack(tmp_path)


def test_what_was_sent_stands_in_for_an_original_that_has_changed_or_gone(tmp_path):
    project, folder = write(tmp_path / "project", {"train.py": "sent"}), RunFolder(tmp_path / "run")
    content = pack(project).content
    (archive := tmp_path / name_by_content(content, ".zip")).write_bytes(content)
    keep_shipped(folder, {project: archive})
    (project / "train.py").write_text("edited")

    def used(run):
        with using_shipped(RunFolder(tmp_path / run)):
            return local_path(project / "train.py").read_text()

    assert [used(run) for run in ("run", "run/rows/first-0", "other")] == ["sent", "sent", "edited"]
    project.rename(tmp_path / "moved")
    assert used("run") == "sent"


def test_an_objective_that_would_stay_behind_is_refused(tmp_path):
    config = "objective: {function: 'train.py:score'}\nspace: {x: {uniform: [0, 1]}}"
    write(tmp_path, {"a.yaml": config, "train.py": "def score(params, fold): ...", ".gitignore": "train.py"})
    with pytest.raises(InputError, match=r"train\.py would not be sent"):
        build_bundle("search", tmp_path / "a.yaml", {})


@pytest.mark.parametrize(("table", "notes"), [("s3://bucket/t.parquet", 0), ("/only/the/cluster/t.parquet", 1)])
def test_a_table_that_only_the_cluster_sees_goes_by_name(tmp_path, table, notes):
    bundle = build_bundle("search", write(tmp_path, {"a.yaml": f"data: {{table: '{table}'}}"}) / "a.yaml", {})
    assert (bundle.shipped, len(bundle.notes)) == ({}, notes)
    assert table in zipfile.ZipFile(io.BytesIO(bundle.files)).read(bundle.config).decode()


def test_a_misspelt_table_is_refused_at_home(tmp_path):
    with pytest.raises(InputError, match=r"data\.table: .*absent\.parquet is not a file"):
        build_bundle("search", write(tmp_path, {"a.yaml": "data: {table: absent.parquet}"}) / "a.yaml", {})
