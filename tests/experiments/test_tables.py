import csv
import io

from flocktune.orchestrator.analysis.tables import Table, as_csv


def test_a_name_stays_text_in_markdown_and_on_a_terminal():
    table = Table("title", ["", "Accuracy"], [["a|b\n<b>*c*\x1b", "0.500"]])
    assert table.markdown().splitlines()[-1] == r"| a\|b \<b\>\*c\*  | 0.500 |"
    assert table.text().splitlines()[-1].split() == ["a|b", "<b>*c*", "0.500"]


def test_a_name_stays_text_in_csv_and_a_negative_figure_stays_a_number():
    content = as_csv(
        [{"name": '=1+1,"a"', "difference": None}, {"name": "b", "difference": {"mean": -0.25}}], synthetic=False
    )
    assert list(csv.DictReader(io.StringIO(content))) == [
        {"name": '\'=1+1,"a"', "difference.mean": ""},
        {"name": "b", "difference.mean": "-0.25"},
    ]
