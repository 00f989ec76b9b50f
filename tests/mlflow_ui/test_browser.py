"""MLflow's real UI in Chromium, on one experiment: a real search, and one of 3,000 synthetic evaluations."""

import re
import shutil
from statistics import fmean
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from benchmarks.harness import journal
from benchmarks.mlflow_ui import CHROMIUM, chromium, served, synthetic_search
from flocktune.orchestrator.analysis.summary import search_status
from flocktune.orchestrator.analysis.tables import Table
from flocktune.orchestrator.analysis.verdict import verdict
from flocktune.orchestrator.tracking.runs import as_description
from flocktune.orchestrator.tracking.ui import run_page
from tests.mlflow_ui.stores import builtin_search, project, runs_of

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=90_000)

MARKUP = "<img src=x> *a* [b](c) `d` &lt; www.e.org http://f.org @g :smile: | \\"
# Without a GPU, the UI's spinners keep a core busy.
STILL = """const sheet = new CSSStyleSheet();
sheet.replaceSync('*, ::before, ::after {animation: none !important; transition: none !important}');
document.adoptedStyleSheets = [sheet];"""


@pytest.fixture(scope="module")
def ui(tmp_path_factory, empty_store):
    runs = tmp_path_factory.mktemp("runs")
    shutil.copy(empty_store, runs)
    real = builtin_search(runs / "real")
    large = synthetic_search(runs / "large", 3000, 2, name="fixture", objective={"metric": MARKUP, "mode": "min"})
    assert (project(real), project(large)) == (None, None)
    with served(runs) as address, chromium(address) as context:
        yield SimpleNamespace(context=context, real=real, large=large)


@pytest.fixture(scope="module")
def page(ui):
    """One tab, since the UI's scripts take seconds to load."""
    with ui.context.new_page() as page:
        page.add_init_script(STILL)
        yield page


def open_run(page, folder):
    mlflow = search_status(folder.path)["mlflow"]
    page.goto(run_page(mlflow["experiment_id"], mlflow["run_id"]))


def follow(page, title):
    """In this tab. The link must be one that can be clicked, and not lie folded away."""
    link = page.get_by_role("link", name=title, exact=True)
    link.click(trial=True)
    page.goto(link.get_attribute("href"))


def chart(page, title):
    return page.get_by_test_id("experiment-view-compare-runs-card").filter(has_text=title).first


def lines_in(chart):
    """The UI draws each twice, as it is and smoothed."""
    lines = chart.locator(".js-line")
    lines.first.wait_for(state="attached")
    return len({line.get_attribute("d") for line in lines.all()})


def test_a_search_states_its_result_and_shows_its_dataset_and_report(ui, page):
    open_run(page, ui.real)
    result = verdict(ui.real, ui.real.read()[0])
    expect(page.get_by_text(result)).to_be_visible()
    expect(page.get_by_role("link", name="winner", exact=True).first).to_be_visible()
    page.get_by_text("synthetic.parquet (").click()
    expect(page.get_by_role("dialog")).to_contain_text("visual")
    page.keyboard.press("Escape")
    follow(page, "Report")
    report = page.frame_locator("iframe#html")
    expect(report.get_by_text(result.partition(". ")[0])).to_be_visible()
    expect(report.locator("svg").first).to_be_visible()


def test_finalists_show_their_learning_curves(ui, page):
    open_run(page, ui.real)
    follow(page, "Learning curves")
    expect(page.get_by_text("2 matching runs")).to_be_visible()
    assert lines_in(chart(page, "held_out_loss/fold_0")) == 2
    assert lines_in(chart(page, "held_out_loss/final")) == 1


def test_of_3000_evaluations_the_best_come_first_and_their_parameters_are_numbers(ui, page):
    scores = {}
    for record in journal(ui.large.path, "tell"):
        scores.setdefault(record["evaluation"], []).append(record["score"])
    ranked = sorted(scores, key=lambda number: fmean(scores[number]))
    open_run(page, ui.large)
    follow(page, "Evaluations")
    for place, number in enumerate(ranked[:5]):
        expect(page.locator(f".ag-row[row-index='{place}'] a").first).to_have_text(f"evaluation-{number:05}")
    best = journal(ui.large.path, "move")[ranked[0]]["move"]
    for tag in ("particle", "iteration"):
        cell = page.locator(f".ag-row[row-index='0'] [col-id='tags.`flocktune.{tag}`']")
        expect(cell).to_have_text(str(best[tag]))

    page.go_back()
    follow(page, "Parallel coordinates")
    axes = chart(page, "Parallel Coordinates").locator(".dimension")
    expect(axes).to_have_count(5)
    for index, name in enumerate(["weights.a", "weights.b", "weights.c", "log10/rate"]):
        expect(axes.nth(index).locator(".label").first).to_contain_text(name)
        ticks = [
            float(each.replace("\N{MINUS SIGN}", "-")) for each in axes.nth(index).locator(".tick").all_text_contents()
        ]
        # Text would get a tick for each value, where numbers get a few even ones.
        assert 2 < len(ticks) < 15
        assert ticks[2] - ticks[1] == pytest.approx(ticks[1] - ticks[0])


def test_two_searches_compare_by_their_parents(ui, page):
    page.goto("#/experiments/1?workflowType=machine_learning")
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_role("menu").get_by_text("Searches").click()
    expect(page.get_by_text("2 matching runs")).to_be_visible()
    expect(page.locator(".ag-cell[col-id='metrics.`evaluations`']")).to_have_text(["3000", "12"])
    for box in page.locator(".ag-row input[type=checkbox]:visible").all():
        box.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
    expect(page.get_by_role("row", name=re.compile("search.strategy"))).to_contain_text(re.compile("classic.*guided"))
    scores = [f"{search_status(each.path)['best']['score']:.3f}".rstrip("0") for each in (ui.large, ui.real)]
    expect(page.get_by_role("grid").first).to_contain_text(re.compile("^best_score"))
    expect(page.get_by_role("grid").last).to_contain_text(re.compile(f"^{''.join(scores)}"))

    open_run(page, ui.real)
    follow(page, "Compare searches")
    for title in ("best_so_far", "swarm_spread"):
        assert lines_in(chart(page, title)) == 2


def test_names_stay_text_in_descriptions(ui, page):
    open_run(page, ui.large)
    result = page.get_by_text("3,000 evaluations")
    expect(result).to_contain_text(MARKUP)
    expect(result.locator("*")).to_have_count(0)

    client, _, children = runs_of(ui.real)
    table = Table("An experiment", ["", "Accuracy"], [[MARKUP, "0.500"]])
    client.set_tag(children[1].info.run_id, "mlflow.note.content", as_description(table.markdown()))
    page.goto(run_page("1", children[1].info.run_id))
    cells = page.locator("table").filter(has_text="0.500").first.locator("td")
    expect(cells).to_have_text([MARKUP, "0.500"])
    expect(cells.locator("*")).to_have_count(0)
