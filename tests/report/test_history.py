"""`search.history`, and a resume that changes the space, in whole searches."""

import optuna
import pyarrow.parquet as pq
import pytest

from flocktune.orchestrator import InputError, export_folds, search_status
from flocktune.orchestrator.analysis.series import swarm_spread
from flocktune.orchestrator.core.budget import Budget
from flocktune.orchestrator.core.study import Study
from flocktune.orchestrator.service.changed_space import space_record
from flocktune.orchestrator.storage.run_folder import RunFolder
from flocktune.search_spaces.space import space_from_spec
from flocktune.trainer.data.synthetic import write_synthetic_table
from tests.report.searches import OBJECTIVE, Page, run
from tests.swarm.driving import drive, recorded

SPACE = {
    "net": {"kind": {"choice": ["deep", "wide"]}, "depth": {"integer": [1, 9], "when": {"net.kind": "deep"}}},
    "bias": {"choice": [True, False, None]},
    "mix": {"simplex": ["a", "b"]},
    "rate": {"loguniform": [1e-4, 1]},
    "epochs": 10,
}


def score(params, fold):
    return params["net"].get("depth", 4) - params["rate"] + params["mix"]["a"] + fold / 100


def config(space=SPACE, **search):
    return {"objective": OBJECTIVE, "space": space, "search": {"max_evaluations": 1, "folds": 2, **search}}


def taken(state):
    return [
        (each.params, {fold: each.scores[fold] for fold in each.given_folds})
        for each in state.history.evaluations
        if each.given_folds
    ]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder, state = run(tmp_path_factory.mktemp("runs") / "first", config(max_evaluations=15), score)
    for suffix in ("csv", "parquet"):
        export_folds(folder.path, folder.path.with_name(f"folds.{suffix}"))
    return folder.path, [(each.params, each.scores) for each in state.history.evaluations]


@pytest.mark.parametrize("source", ["first", "folds.csv", "folds.parquet"])
def test_a_run_folder_and_its_exports_give_every_score(earlier, tmp_path, source):
    folder, state = run(tmp_path / "run", config(history=str(earlier[0].with_name(source))), lambda *_: -5)
    assert taken(state) == earlier[1]
    summary = search_status(folder.path)
    assert (summary["evaluations"], summary["history_evaluations"]) == (1, 15)
    assert summary["best"]["params"] == search_status(earlier[0])["best"]["params"]
    assert "The winner among 16 evaluations" in Page(folder.path).text
    export_folds(folder.path, tmp_path / "folds.parquet")
    stages = pq.read_table(tmp_path / "folds.parquet")["stage"].to_pylist()
    assert (stages.count("history"), stages.count("search")) == (
        sum(len(each) for _, each in earlier[1]),
        summary["folds_trained"],
    )


def test_scores_outside_the_space_are_counted_and_left_out(earlier, tmp_path):
    narrow = SPACE | {"bias": {"choice": [True, None]}}
    state = run(tmp_path / "run", config(narrow, history=str(earlier[0])), score)[1]
    assert taken(state) == [each for each in earlier[1] if each[0]["bias"] is not False] != earlier[1]
    assert "the first since bias: False is not one of" in state.prepared["notes"][0]


@pytest.mark.parametrize("source", ["first", "folds.csv"])
@pytest.mark.parametrize(
    ("space", "message"),
    [
        (SPACE | {"epochs": 20}, "epochs: was '?10'?, and would be 20"),
        ({key: entry for key, entry in SPACE.items() if key != "rate"}, "rate: was .*, and would be left out"),
        (SPACE | {"decay": {"uniform": [0, 1]}}, "decay: no value given"),
    ],
)
def test_scores_of_other_settings_are_refused(earlier, tmp_path, source, space, message):
    with pytest.raises(InputError, match=f"search.history: .*has no score in this search's space.*{message}"):
        run(tmp_path / "run", config(space, history=str(earlier[0].with_name(source))), score)


def test_a_sheet_as_people_save_it(tmp_path):
    text = "My runs\n\nKind;Learning Rate;Score;Notes\ndeep;0,01;0,5;fine\n\nwide;1e-3;0,75;\nwide;0,1;;crashed\n"
    (path := tmp_path / "runs.csv").write_text(text, encoding="utf-8-sig")
    space = {"kind": {"choice": ["deep", "wide"]}, "learning_rate": {"loguniform": [1e-4, 1]}}
    state = run(tmp_path / "run", config(space, history=str(path), folds=1), lambda *_: 0)[1]
    assert taken(state) == [
        ({"kind": "deep", "learning_rate": 0.01}, {0: 0.5}),
        ({"kind": "wide", "learning_rate": 0.001}, {0: 0.75}),
    ]
    with pytest.raises(InputError, match=r"no column 'fold'.*set search\.folds to 1"):
        run(tmp_path / "folds", config(space, history=str(path)), score)


@pytest.mark.parametrize("source", ["my study.db", "journal.log", "trials.csv"])
def test_optunas_completed_trials_are_read(tmp_path, source):
    def objective(trial):
        kind = trial.suggest_categorical("net.kind", ["deep", "wide"])
        value = trial.suggest_float("rate", 1e-4, 1, log=True) + (
            trial.suggest_int("net.depth", 1, 9) if kind == "deep" else 0
        )
        trial.report(value, 1)
        if trial.number == 2:
            raise optuna.TrialPruned
        return value

    path = tmp_path / source
    storage = {".db": f"sqlite:///{path}", ".csv": None}.get(path.suffix, ...)
    if storage is ...:
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    study = optuna.create_study(
        storage=storage, study_name="a", direction="maximize", sampler=optuna.samplers.RandomSampler(0)
    )
    study.optimize(objective, n_trials=8)
    if not storage:
        study.trials_dataframe().to_csv(path)
    values, before = (
        config({key: SPACE[key] for key in ("net", "rate", "epochs")}, history=str(path), folds=1),
        path.read_bytes(),
    )
    found = taken(run(tmp_path / "run", values, lambda *_: 0)[1])
    expected = [
        (each.params["rate"], each.params.get("net.depth"), each.value) for each in study.trials if each.number != 2
    ]
    assert [(params["rate"], params["net"].get("depth"), scores[0]) for params, scores in found] == expected
    assert path.read_bytes() == before
    if storage:
        optuna.create_study(storage=storage, study_name="b")
        for name, message in [
            (None, r"holds the studies \['a', 'b'\]"),
            ("b", "is to minimize, and this search to maximize"),
        ]:
            values["search"]["history_study"] = name
            with pytest.raises(InputError, match=message):
                run(tmp_path / f"refused-{name}", values, score)


def test_the_built_in_trainer_takes_only_scores_of_its_own_split(earlier, tmp_path):
    write_synthetic_table(table := tmp_path / "table.parquet", rows=360)
    values = {"data": {"table": str(table)}, "model": {"width": 8}, "training": {"max_epochs": 2}}
    search = {"max_evaluations": 3, "folds": 2, "finalists": 1, "test_seeds": 1}
    first = run(tmp_path / "first", values | {"search": search})[0].path
    values["search"] = search | {"history": str(first)}
    assert (
        search_status(run(tmp_path / "second", values)[0].path)["history_evaluations"] == 2
    )  # both begin with the defaults
    with pytest.raises(InputError, match=r"another data\.split_fingerprint"):
        run(tmp_path / "reseeded", values | {"seed": 1})
    with pytest.raises(InputError, match="is no run folder"):
        run(tmp_path / "sheet", values | {"search": search | {"history": str(earlier[0].with_name("folds.csv"))}})


@pytest.mark.parametrize("strategy", ["guided", "classic"])
def test_a_widened_space_keeps_every_score_and_is_searched(strategy):
    def objective(job):
        return score(job.params, job.fold) + job.params["net"].get("heads", 0) + job.params["epochs"] / 10

    study, records = recorded(space_from_spec(SPACE), strategy=strategy, budget=Budget(30))
    before = [(each.params, each.scores) for each in drive(study, objective).history.evaluations]
    net = {"kind": {"choice": ["attention", "deep", "wide"]}, "depth": SPACE["net"]["depth"] | {"integer": [1, 40]}}
    net["heads"] = {"integer": [1, 4], "when": {"net.kind": "attention"}}
    wide = {"epochs": {"integer": [10, 20]}} | SPACE | {"net": net, "epochs": {"integer": [10, 20]}}
    record = space_record({"space": SPACE, "points": []}, study.history.evaluations, wide)
    space = space_from_spec(wide)
    resumed = drive(Study(space, strategy=strategy, budget=Budget(90), records=[*records, record]), objective)
    evaluations = resumed.history.evaluations
    assert [(each.params, each.scores) for each in evaluations[:30]] == before
    assert all(each.position == space.encode(each.params).tolist() for each in evaluations[:30])
    assert resumed.best.params["net"]["depth"] > 15
    with pytest.raises(InputError, match=r"space\.epochs: was 10, and would be 20.*evaluation 0"):
        space_record({"space": SPACE, "points": []}, study.history.evaluations, SPACE | {"epochs": 20})


def sheet(tmp_path, text, space, **objective):
    (path := tmp_path / "runs.csv").write_text(text)
    values = config(space, history=str(path), folds=1) | {"objective": OBJECTIVE | objective}
    return run(tmp_path / "run", values, lambda params, fold: 0)[1]


@pytest.mark.parametrize(
    "options",
    [["sqrt", 0.5, None, "none"], [True, False, 1, 0, 2], [{"a": 1, "b": "x"}, {"a": 1}, None], [[1, 2], [3]]],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_options_of_any_type_keep_their_own_scores(tmp_path, options, suffix):
    space, texts = {"x": {"choice": options}, "y": {"integer": [1, 2]}}, list(map(repr, options))
    values = config(space, folds=1, max_evaluations=2 * len(options) - 1)
    folder, state = run(tmp_path / "first", values, lambda params, fold: texts.index(repr(params["x"])))
    export_folds(folder.path, path := tmp_path / f"folds.{suffix}")
    found = taken(run(tmp_path / "run", config(space, folds=1, history=str(path)), lambda *_: 0)[1])
    assert repr(found) == repr([(each.params, each.scores) for each in state.history.evaluations])


def test_rows_that_lack_a_value_or_have_one_too_many_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_abcdefghijklmnopqrstuvwx")
    space = {"k": {"choice": ["a", "b"]}, "d": {"integer": [1, 9], "when": {"k": "a"}}}
    state = sheet(tmp_path, f"k,d,params_db,score,state\na,1,{secret},1,\na,,,2,\nb,3,,3,\nb,,,4,finished\n", space)
    assert taken(state) == [({"k": "b"}, {0: 4})]
    assert "left out: 3" in state.prepared["notes"][0] and secret not in state.prepared["notes"][0]


def test_an_export_gives_the_metric_that_is_asked_for(tmp_path):
    text, space = (
        "params.x,params.y,score,metrics.loss\n0.5,1,0.9,0.1\n0.3,,0.8,0.2\n",
        dict.fromkeys("xy", SPACE["rate"]),
    )
    assert taken(sheet(tmp_path, text, space, metric="loss")) == [({"x": 0.5, "y": 1}, {0: 0.1})]
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match=r"no column metrics\.latency"):
        sheet(tmp_path / "other", text, space, metric="latency")


def test_a_changed_space_keeps_the_first_points_and_the_logged_spread(earlier):
    narrow = SPACE | {"rate": {"loguniform": [0.1, 1]}}
    point = {"net.kind": "wide", "bias": None, "mix": {"a": 1, "b": 0}, "rate": 0.01}
    with pytest.raises(InputError, match=r"space\.rate: .* its first points"):
        space_record({"space": SPACE, "points": [point]}, [], narrow)
    state = RunFolder(earlier[0]).read()[0]
    before, wide = list(swarm_spread(state)), SPACE | {"epochs": {"integer": [1, 99]}, "rate": {"uniform": [0, 9]}}
    state.apply(space_record(state.prepared, state.history.evaluations, wide) | {"time": state.updated})
    assert list(swarm_spread(state)) == before != []
