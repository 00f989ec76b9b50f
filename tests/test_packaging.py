import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv

from benchmarks.harness import write_config
from flocktune.trainer.data.synthetic import write_synthetic_table

FOLDERS = ("cluster", "orchestrator", "search_spaces", "trainer")


def test_every_package_is_listed(pytestconfig):
    root = pytestconfig.rootpath
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {path.parent.relative_to(root) for folder in FOLDERS for path in (root / folder).rglob("*.py")}
    assert sorted(listed) == sorted(".".join(["flocktune", *path.parts]) for path in found)


def test_a_wheel_runs_outside_the_checkout_beside_a_users_own_modules(tmp_path, pytestconfig):
    source, environment, project = tmp_path / "source", tmp_path / "venv", tmp_path / "project"
    for folder in FOLDERS:
        shutil.copytree(pytestconfig.rootpath / folder, source / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(pytestconfig.rootpath / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", tmp_path, source], check=True
    )
    venv.create(environment)
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run(
        [*pip, "--python", environment / "bin/python", "install", "--no-deps", "--no-index", wheel], check=True
    )
    # A path file lends the libraries, but doesn't run the editable install's own path file.
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    project.mkdir()
    for name in FOLDERS:
        (project / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')\n")
    write_synthetic_table(project / "table.parquet", rows=360)
    small = {"model": {"width": 8}, "training": {"max_epochs": 2}, "search": {"max_evaluations": 3, "folds": 2}}
    command = [environment / "bin/flocktune", "search", write_config(project, data={"table": "table.parquet"}, **small)]
    result = subprocess.run(command, cwd=project, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "test accuracy" in result.stdout
    assert "Open MLflow" in result.stdout
    assert {path.name for path in project.iterdir()} - {f"{name}.py" for name in FOLDERS} == {
        "runs",
        "search.yaml",
        "table.parquet",
    }
