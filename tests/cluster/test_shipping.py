"""What of a user's folder is sent, and which copy is used."""

import io
import shutil
import subprocess
import zipfile

import pytest

from flocktune.orchestrator import InputError
from flocktune.orchestrator.remote.bundle import build_bundle
from flocktune.orchestrator.storage import code_selection
from flocktune.orchestrator.storage.code_archive import pack, source_fingerprint, unpacked
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.orchestrator.storage.shipped import keep_shipped, name_by_content, resolver_of
from flocktune.trainer.errors import DataError


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def sent(folder, **options):
    return set(zipfile.ZipFile(io.BytesIO(pack(folder, **options).content)).namelist())


def test_source_and_the_files_that_it_names_are_sent_and_the_rest_is_named(tmp_path):
    code = """'Put notes.txt here.'  # and old.csv
open("conf/params.yaml"), open(f"fold{n}.json"), glob("*.npy"), glob("*.json"), listdir("clips"), run("sh tool.sh")
tokenizer(pad_token="<pad>", key="accuracy", api_key=os.environ["API_KEY"], uri=f"pg://{user}:{password}@db")"""
    needed = dict.fromkeys(["lib/a.py", "fold1.json", "x.npy", "clips/a.wav", "tool.sh", "vocab.txt", "b.csv"], "")
    needed |= {"train.py": code, "conf/params.yaml": "words: vocab.txt\npassword: ${DB_PASS}"}
    others = "id_rsa server.key credentials.json kaggle.json secrets.yaml prod.toml notes.txt old.csv clips/a.toml .env"
    unseen = [".git/config", "env/pyvenv.cfg", "env/x.py", "runs/a/driver.lock", "runs/a/b.csv"]
    project = write(tmp_path / "project", needed | dict.fromkeys([*others.split(), *unseen], ""))
    (project / "tool.sh").chmod(0o755)
    archive = pack(project, config='{"table": "b.csv"}')
    assert set(map(str, archive.left_out)) == set(others.split())
    assert all(name in " ".join(archive.notes) for name in [*others.split(), ".flocktune-include"])
    copy = unpacked("key", project / "lib/..", lambda: archive.content)
    assert {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()} == set(needed)
    assert (copy / "tool.sh").stat().st_mode & 0o100
    assert pack(copy).content == archive.content


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"username": "ann", "key": "0a1b2c3d4e5f60718293a4b5c6d7e8f9"}'),
        ("a.yaml", "db:\n  password: sesame"),
        ("a.yaml", "uri: http://a:pw@host"),
        ("a.txt", "q7Zp2LxV9mKd4TfB\n"),
        ("a.txt", "-----BEGIN OPENSSH PRIVATE KEY-----\nbWFkZSB1cA==\n"),
        ("secrets.yaml", "db: sesame"),
        ("a.sh", "curl -u the-value-of-a-variable"),
        ("a.py", "DB_PASSWORD = 'sesame'"),
        ("a.py", "DB_PASS = 'sesame22'"),
        ("a.py", "os.environ.setdefault('DB_PASSWORD', 'sesame')"),
        ("a.py", "os.getenv('API_KEY', 'q7Zp2LxV9mKd4TfB')"),
        ("a.py", "connect('host=db user=ann password=sesame')"),
        ("a.yaml", "db:\n  pass: sesame22"),
        ("a.ini", "[db]\npwd = sesame22"),
        ("a.xml", "<password>sesame</password>"),
        ("a.csv", "Access key ID,Secret access key\nann,sesame"),
        ("a.csv", "url,username,password\ndb,ann,sesame"),
        ("token.pickle", "anything"),
        ("session.pkl", "anything"),
        ("server.key", "anything"),
    ],
)
def test_a_credential_stays_though_the_code_names_it_unless_it_is_listed_by_name(name, text, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASS", "the-value-of-a-variable")
    assert sent(write(tmp_path, {"train.py": f"open('{name}')", name: text})) == {"train.py"}
    assert sent(write(tmp_path, {".flocktune-include": name})) == {"train.py", name}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "OpenAI(api_key='EMPTY'), Client(api_key='dummy', access_token='changeme')"),
        ("a.py", "cache_key = 'a1b2c3d4e5f6a7b8'; first_pass = 'layer12'; file_pat = 'fold1_*'"),
        ("a.py", "connect(user=name, password=password2); key = os.getenv('API_KEY', 'your-key')"),
        ("id2token.json", '{"0": "a"}'),
        ("answer_key.json", '{"a": 1}'),
        ("clips.json", '["dQw4w9WgXcQ","a"]'),
        ("words.csv", "token,key,label\na,b,c"),
        *((name, "anything") for name in ("last.ckpt", "spm.model", "prompt.md", "fast.so")),
    ],
)
def test_an_ordinary_file_that_the_code_names_is_sent(name, text, tmp_path):
    assert sent(write(tmp_path, {"train.py": f"open('{name}')", name: text})) == {"train.py", name}


def test_what_a_library_finds_in_a_named_folder_is_sent_but_a_sentence_names_no_folder(tmp_path):
    code = 'compose(config_path="conf", config_name="base"), from_pretrained("words"), print("loading data now")'
    needed = {"train.py": code, "conf/base.yaml": "defaults:\n  - model: small", "conf/model/small.yaml": ""}
    needed |= dict.fromkeys(["words/tokenizer_config.json", "words/vocab.txt", "words/spiece.model"], "")
    others = dict.fromkeys(["conf/production.yaml", "base.yaml", "data/patients.csv", "a/tokenizer_config.json"], "")
    assert sent(write(tmp_path, needed | others)) == set(needed)


def test_a_fingerprint_looks_at_no_data_file(tmp_path, monkeypatch):
    looked_at = []
    monkeypatch.setattr(code_selection.Privacy, "why_not_this_path", lambda _, path: looked_at.append(path.name))
    assert source_fingerprint(write(tmp_path, {"train.py": "", "clips/a.wav": ""}))
    assert looked_at == ["clips", "train.py"]


def test_every_ignore_file_counts_as_it_does_for_git(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    write(tmp_path, {"gitconfig": f"[core]\nexcludesFile={tmp_path}/ignore", "ignore": "personal.py"})
    subprocess.run(["git", "init", "-q", repository := tmp_path / "repository"], check=True)
    rules = {".gitignore": "local_*.py\n/a/code/top.py\nprivate/\ncode/", ".git/info/exclude": "clone.py"}
    write(repository, rules | {"a/.gitignore": "!local_ok.py", "a/code/lib/.rayignore": "big.py"})
    names = ["train", "local_ok", "lib/top", "local_x", "top", "private/x", "clone", "personal", "lib/big"]
    project = write(repository / "a/code", {f"{name}.py": "" for name in names})
    assert sent(project) == {"train.py", "local_ok.py", "lib/top.py"}
    (tmp_path / "link").symlink_to(project)
    assert sent(tmp_path / "link") == sent(project)
    shutil.rmtree(repository / ".git")
    assert sent(project) == {"train.py", "local_ok.py", "lib/top.py", "clone.py"}


def test_a_link_is_followed_only_to_what_could_be_sent_itself(tmp_path):
    files = ["out.py", "repo/.git/HEAD", "repo/shared.py", "repo/.hidden/a.py", "repo/id_rsa", "repo/lib/a.py"]
    write(tmp_path, dict.fromkeys(files, "") | {"repo/code/train.py": ""})
    project = tmp_path / "repo/code"
    links = {"shared.py": "../shared.py", "a.py": "../../out.py", "b.py": "../.hidden/a.py", "c.py": "../id_rsa"}
    for name, target in (links | {"lib": "../lib", "loop.py": "loop.py"}).items():
        (project / name).symlink_to(target)
    assert sent(project) == {"train.py", "shared.py"}
    assert sent(write(project, {".flocktune-include": "lib/\na.py"})) == {"train.py", "shared.py", "lib/a.py", "a.py"}


def test_a_listed_folder_brings_no_credential_and_a_slip_in_the_list_is_refused(tmp_path):
    files = {"data/a.bin": "", "data/.env": "", "data/b.yaml": "password: sesame", ".gitignore": "data/"}
    assert sent(write(tmp_path, files | {".flocktune-include": "# ours\ndata/\n"})) == {"data/a.bin"}
    with pytest.raises(DataError, match=r"line 1: no file .* matches dta/"):
        pack(write(tmp_path, {".flocktune-include": "dta/"}))


def test_too_much_code_names_the_largest_file(tmp_path):
    with (write(tmp_path, {"train.py": "load('weights.npy')"}) / "weights.npy").open("wb") as file:
        file.truncate(code_selection.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"weights\.npy.*\.rayignore"):
        pack(tmp_path)


def test_what_was_sent_stands_in_for_an_original_that_has_changed_or_gone(tmp_path):
    project, folder = write(tmp_path / "project", {"train.py": "sent"}), RunFolder(tmp_path / "run")
    content = pack(project).content
    (archive := tmp_path / name_by_content(content, ".zip")).write_bytes(content)
    keep_shipped(folder, {project: archive})
    (project / "train.py").write_text("edited")

    def used(run):
        return resolver_of(RunFolder(tmp_path / run)).path(project / "train.py").read_text()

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
