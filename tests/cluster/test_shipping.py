"""What of a user's folder is sent, and which copy is used."""

import io
import zipfile

import pytest

from flocktune.orchestrator import InputError
from flocktune.orchestrator.remote.bundle import build_bundle
from flocktune.orchestrator.storage import code_archive
from flocktune.orchestrator.storage.code_archive import pack, unpack
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import keep_shipped, using_shipped
from flocktune.trainer.files.locations import local_path


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_secrets_environments_and_ignored_files_stay_behind(tmp_path):
    sent = {"train.py": "", "lib/tool.sh": "", "lib/keep.log": "", "plain.yaml": "uri: http://host"}
    kept = [".env", ".git/config", "key.pem", "env/pyvenv.cfg", "env/x.py", "runs/a/driver.lock", "runs/a/run.json"]
    rules = {".gitignore": "data/\n", "lib/.rayignore": "*.log\n!keep.log\n", "data/x": "", "lib/big.log": ""}
    project = write(tmp_path / "project", sent | dict.fromkeys(kept, "") | rules | {"b.yaml": "uri: http://a:pw@host"})
    (project / "lib/tool.sh").chmod(0o755)
    unpack(pack(project), copy := tmp_path / "copy")
    assert {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()} == set(sent)
    assert (copy / "lib/tool.sh").stat().st_mode & 0o100


def test_too_much_code_names_the_largest_file(tmp_path):
    with (write(tmp_path, {"train.py": ""}) / "weights.bin").open("wb") as file:
        file.truncate(code_archive.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"weights\.bin.*\.rayignore"):
        pack(tmp_path)


def test_a_job_runs_what_was_sent_and_a_resume_at_home_runs_the_original(tmp_path):
    project, folder = write(tmp_path / "project", {"train.py": "sent"}), RunFolder(tmp_path / "run")
    (archive := tmp_path / "code.zip").write_bytes(pack(project))
    keep_shipped(folder, {project: archive})
    (project / "train.py").write_text("mended")

    def used(submitted):
        with using_shipped(folder, submitted):
            return local_path(project / "train.py").read_text()

    assert (used({}), used(None)) == ("sent", "mended")
    project.rename(tmp_path / "moved")
    assert used(None) == "sent"


@pytest.mark.parametrize(("table", "notes"), [("s3://bucket/t.parquet", 0), ("/only/the/cluster/t.parquet", 1)])
def test_a_table_that_only_the_cluster_sees_goes_by_name(tmp_path, table, notes):
    bundle = build_bundle("search", write(tmp_path, {"a.yaml": f"data: {{table: '{table}'}}"}) / "a.yaml", {})
    assert (bundle.shipped, len(bundle.notes)) == ({}, notes)
    assert table in zipfile.ZipFile(io.BytesIO(bundle.files)).read(bundle.config).decode()


def test_a_misspelt_table_is_refused_at_home(tmp_path):
    with pytest.raises(InputError, match=r"data\.table: .*absent\.parquet is not a file"):
        build_bundle("search", write(tmp_path, {"a.yaml": "data: {table: absent.parquet}"}) / "a.yaml", {})
