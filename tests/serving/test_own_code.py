"""Each winner runs the code that it was trained with, whatever else the process has loaded."""

import shutil
import sys
from types import ModuleType

import mlflow.pyfunc
import numpy as np
import pyarrow.parquet as pq
import pytest
from mlflow.models import Model

from flocktune.orchestrator import Classifier
from flocktune.orchestrator.serving.model_folder import write_model_folder
from flocktune.trainer.errors import DataError
from flocktune.trainer.model_description import read_description
from flocktune.trainer.models.building import model_class
from flocktune.trainer.saved_model import SavedModel
from flocktune.trainer.user_code.resolver import Resolver
from tests.serving.runs import finished_run

MODEL = """
import torch
{imports}

class Mine(torch.nn.Module):
    def __init__(self, settings, shapes, classes):
        super().__init__()
        self.classes, self.unused = classes, torch.nn.Parameter(torch.zeros(1))

    def forward(self, inputs):
        {late}
        rows = len(next(iter(inputs.values())).lengths)
        return 9.0 * (torch.arange(self.classes) == ANSWER).repeat(rows, 1) + self.unused
"""
LAYOUTS = {
    "itself": ("model.py:Mine", "ANSWER = {answer}", "pass"),
    "a helper": ("model.py:Mine", "from helper import ANSWER", "pass"),
    "a late import": ("model.py:Mine", "", "import lab.helper; ANSWER = lab.helper.ANSWER"),
    "importlib": ("model.py:Mine", "import importlib; ANSWER = importlib.import_module('helper').ANSWER", "pass"),
    "a computed name": (
        "model.py:Mine",
        "import importlib; ANSWER = importlib.import_module('lab.' + 'helper').ANSWER",
        "pass",
    ),
    "a package": ("lab.model:Mine", "from .helper import ANSWER", "pass"),
}


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_project(folder, answer, imports, late="pass"):
    for place in (folder, folder / "lab"):
        place.mkdir(exist_ok=True)
        (place / "model.py").write_text(MODEL.format(imports=imports.format(answer=answer), late=late))
        (place / "helper.py").write_text(f"ANSWER = {answer}")
    return folder


def answer_of(probabilities):
    (answer,) = set(np.asarray(probabilities).argmax(axis=1))
    return answer


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_searches_with_an_edit_between_them_keep_their_own_code(layout, table, tmp_path, monkeypatch):
    name, imports, late = LAYOUTS[layout]
    monkeypatch.setitem(sys.modules, "helper", hosts := ModuleType("helper"))
    sys.path.append(str(project := tmp_path / "project"))
    runs, packed = [tmp_path / "run0", tmp_path / "run1"], [tmp_path / "mlflow0", tmp_path / "mlflow1"]
    for answer, (run, model) in enumerate(zip(runs, packed, strict=True)):
        shutil.move(finished_run(write_project(project, answer, imports, late), table, {"name": name}), run)
        weights = (run / "winner/model.safetensors").read_bytes()
        write_model_folder(model, Model(), read_description(run / "winner"), weights, run / "winner")
        for module in [each for each in sys.modules if each.startswith(("lab.", "flocktune_model_")) or each == "lab"]:
            del sys.modules[module]  # a search's workers are new processes
    saved = [SavedModel.load(run / "winner") for run in runs]
    served = [mlflow.pyfunc.load_model(str(model)) for model in packed]
    shutil.rmtree(project)
    rows = pq.read_table(table).slice(0, 3).to_pandas()
    assert [answer_of(model.predict(table)) for model in saved] == [0, 1]
    assert [answer_of(Classifier(run).predict(table, contributions=False).probabilities) for run in runs] == [0, 1]
    assert [answer_of(model.predict(rows).drop(columns="class")) for model in served] == [0, 1]
    assert sys.modules["helper"] is hosts


def test_winners_that_keep_no_code_run_their_own_projects_files(table, tmp_path):
    imports = "import sys, os; sys.path.append(os.path.dirname(__file__) + '/lab'); from inner import ANSWER"
    winners = []
    for answer in (0, 1):
        project = write_project(tmp_path / str(answer), answer, imports)
        (project / "lab/helper.py").rename(project / "lab/inner.py")
        winners.append(finished_run(project, table, {"name": "model.py:Mine"}) / "winner")
        (winners[-1] / "own_code.zip").unlink()
    assert [answer_of(model.predict(table)) for model in list(map(SavedModel.load, winners))] == [0, 1]
    assert answer_of(SavedModel.load(winners[0], f"{project}/model.py:Mine").predict(table)) == 1


def test_a_file_from_a_folder_that_the_model_adds_to_the_path_is_kept(table, tmp_path):
    imports = "import sys, os; sys.path.append(os.path.dirname(__file__) + '/lab'); from inner import ANSWER"
    (inner := write_project(tmp_path, 1, imports) / "lab/inner.py").write_text("ANSWER = 1")
    winner = finished_run(tmp_path, table, {"name": "model.py:Mine"}) / "winner"
    inner.write_text("ANSWER = 0")
    assert answer_of(SavedModel.load(winner).predict(table)) == 1


@pytest.mark.parametrize("module", ["helper", "lab.helper"])
def test_a_library_that_imports_by_name_gets_the_models_own_modules(module, table, tmp_path):
    lookup = f"pickle.loads(b'c{module}\\nANSWER\\n.')"
    winners = []
    for answer in (0, 1):
        project = write_project(tmp_path / str(answer), answer, f"import pickle; assert {lookup} == {answer}")
        (project / "lab/__init__.py").touch()
        source = (project / "model.py").read_text().replace("ANSWER)", "self.answer)")
        (project / "model.py").write_text(source.replace("__init__()", f"__init__(); self.answer = {lookup}"))
        winners.append(finished_run(project, table, {"name": "model.py:Mine"}) / "winner")
    assert [answer_of(model.predict(table)) for model in list(map(SavedModel.load, winners))] == [0, 1]
    assert module not in sys.modules


def test_a_repository_that_torch_hub_loads_keeps_its_own_modules(tmp_path):
    hub = write_project(tmp_path / "hub", 0, "")
    (hub / "hubconf.py").write_text("def answer(): import helper; return helper.ANSWER")
    imports = f"from helper import ANSWER; THEIRS = torch.hub.load({str(hub)!r}, 'answer', source='local')"
    model = model_class(f"{write_project(tmp_path / 'project', 1, imports)}/model.py:Mine")
    sys.modules.pop("helper")
    assert (sys.modules[model.__module__].THEIRS, sys.modules[model.__module__].ANSWER) == (0, 1)


def test_a_model_that_registers_an_operator_loads_where_it_has_run(table, tmp_path):
    imports = "ANSWER = 1; torch.library.define('registered_once::same', '(Tensor x) -> Tensor')"
    winner = finished_run(write_project(tmp_path, 1, imports), table, {"name": "model.py:Mine"}) / "winner"
    assert [answer_of(SavedModel.load(winner).predict(table)) for _ in range(2)] == [1, 1]
    write_project(tmp_path, 0, imports.replace("1", "0"))
    with pytest.raises(ValueError, match="multiple times"):
        model_class(f"{tmp_path}/model.py:Mine")


def test_a_broken_file_matters_only_if_it_is_imported(tmp_path):
    (write_project(tmp_path, 0, "def unused(): import old") / "old.py").write_text("print 'Python 2'")
    assert model_class(f"{tmp_path}/model.py:Mine").__name__ == "Mine"
    with pytest.raises(ValueError, match=r"SyntaxError.*old\.py"):
        model_class(f"{write_project(tmp_path, 0, 'import old')}/model.py:Mine")


def test_an_edit_does_not_reach_a_running_worker(tmp_path):
    name = f"{write_project(tmp_path, 0, 'ANSWER = {answer}')}/model.py:Mine"
    first = (resolver := Resolver()).model(name)
    (tmp_path / "model.py").write_text("half saved (")
    assert resolver.model(name) is first


@pytest.mark.parametrize("files", [{"helper.py": "ANSWER = 1\nAPI_KEY = 'made-up-17'"}, {".gitignore": "helper.py"}])
def test_a_private_helper_is_neither_kept_nor_logged_until_it_is_listed(files, table, tmp_path):
    project = write_project(tmp_path, 1, "from helper import ANSWER")
    for file, text in files.items():
        (project / file).write_text(text)
    winner, name = finished_run(project, table, {"name": "model.py:Mine"}) / "winner", f"{project}/model.py:Mine"
    assert list(Resolver().kept_code(winner, name).files) == ["model.py"]
    assert answer_of(SavedModel.load(winner).predict(table)) == 1
    with pytest.raises(DataError, match=r"without helper\.py.*\.flocktune-include"):
        Resolver().whole_code(name, winner)
    (project / ".flocktune-include").write_text("helper.py")
    (project / "model.py").write_text("edited = True")
    assert b"class Mine" in (code := Resolver().whole_code(name, winner)).files["model.py"]
    assert sorted(code.files) == ["helper.py", "model.py"]
